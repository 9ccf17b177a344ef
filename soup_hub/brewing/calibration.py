"""What a soup's probabilities mean: the prevalence that they assume, their temperature, and a threshold on them.

Only validation has a say. The models that the soup is compared with get temperatures of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from numpy.typing import NDArray

from soup_hub.brewing.comparisons import Comparisons
from soup_hub.brewing.selection import Choice
from soup_hub.data.cohort import Cohort
from soup_hub.data.naming import fold, require_column
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError, first_few
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys
from soup_hub.options.brewing import BrewOptions
from soup_hub.options.keywords import several
from soup_hub.options.shared import ClinicalOptions
from soup_hub.report.mistakes import check_page
from soup_hub.scoring.clinical import subgroups_of
from soup_hub.scoring.temperature import fit_temperature, tempered
from soup_hub.scoring.thresholds import pick_cutoff, positive_units
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import ModelConfig
from soup_hub.store.results import Cutoff, members_of
from soup_hub.store.runs import OwnLoop
from soup_hub.store.soups import Prevalence, SoupRecord
from soup_hub.tasks import task_of


@dataclass(frozen=True)
class Calibration:
    prevalence: Prevalence
    temperature: float
    comparisons: Comparisons  # with their own temperatures
    positive: str | None
    threshold: Cutoff | None  # on the tempered probabilities


def calibrate(choice: Choice, data: SplitData, positive: str | None, options: BrewOptions) -> Calibration:
    """Without a test split the figures are validation's, so no temperature is fitted."""
    cohort, comparisons = choice.validation.inputs.cohort, choice.comparisons
    task, prevalence = choice.validation.task, assumed_prevalence(choice.members, data.cohort.split("train"))

    def fit(scores: NDArray) -> float:
        if not (options.calibrate and data.has_test):
            return 1.0
        return fit_temperature(task, scores, cohort.labels, cohort.groups, balanced=prevalence.assumed == "equal")

    soup = task.probabilities(choice.winner.logits)
    rivals = comparisons.probabilities(lambda item, _: comparisons.validation_logits(item))
    others = {name: fit(scores) for name, scores in rivals.items()}
    temperature = fit(soup)
    threshold = pick_cutoff(cohort, tempered(task, soup, temperature), positive, options.sensitivity)
    return Calibration(prevalence, temperature, replace(comparisons, temperatures=others), positive, threshold)


def check_clinical(options: ClinicalOptions, cohort: Cohort, stored: str | None = None) -> str | None:
    """Refuse now what would fail after the work. Returns the positive class, which is `stored` unless one is given."""
    if options.mistakes is not None:
        check_page(Path(options.mistakes))
    for column in several(options.subgroup):
        subgroups_of(require_column(cohort.columns, column), cohort.column(column))
    names, task, given = cohort.label_names, task_of(cohort), several(options.positive or ())
    if given and not task.exclusive:
        raise SoupError(f"--positive is for classes and grades, and the task is {task.name}. Leave it out.")
    if options.sensitivity is not None and task.name == "regression":
        raise SoupError("--sensitivity is for findings, and this is a measurement. Leave it out.")
    members = sorted({at for name in given for at in _positive_classes(name, names)})
    if len(members) == len(names):
        raise SoupError("--positive names every class, which leaves none to tell the finding from.")
    positive = "|".join(names[at] for at in members) or stored
    if members and members_of(positive or "", names) != members:
        raise SoupError("A class whose name holds | cannot be one of several --positive. Name it alone.")
    if positive is None and options.sensitivity is not None and task.exclusive:
        raise SoupError(f"--sensitivity needs --positive, to say which of {first_few(names, 8)} is the finding.")
    return positive


def _positive_classes(given: str, names: Sequence[str]) -> list[int]:
    alike = [at for at, name in enumerate(names) if fold(name) == fold(given)]
    if not (members := members_of(given, names) or (alike if len(alike) == 1 else [])):
        raise SoupError(f"--positive {given} is not one of the model's classes: {first_few(names)}.")
    return members


def check_threshold(choosing: Cohort, positive: str, has_test: bool) -> None:
    """Without a test split, the threshold is picked on some patients and tested on others."""
    needed = 1 if has_test else 2
    if (count := positive_units(choosing, positive)) < needed:
        raise SoupError(
            f"--sensitivity needs {positive} in {needed} or more patients of the split that chooses, and it is in "
            f"{count}. Leave it out, or add data."
        )


def with_temperature(state: State, config: ModelConfig, temperature: float) -> State:
    """Folded into the head, so that plain timm gives the tempered logits. Division rounds alike on any processor."""
    if temperature == 1:
        return state
    return {**state, **{key: (state[key].double() / temperature).float() for key in head_keys(config)}}


def assumed_prevalence(members: Sequence[Ingredient], train: Cohort) -> Prevalence:
    """The training data's shares are known only where every member was trained on `train`."""
    first, *others = {assumed_by(member) for member in members}
    if others:
        return Prevalence(assumed="unknown")
    records = [member.origin.record for member in members]
    if (
        first != "training"
        or train.label_kind.name == "regression"
        or any(not record or record.data.digests.get("train") != train.digest for record in records)
    ):
        return Prevalence.model_validate({"assumed": first})
    shares = tuple(float(train.has(name)[train.labelled].mean()) for name in train.label_names)
    return Prevalence(assumed="training", shares=shares)


def assumed_by(model: Ingredient) -> str:
    record = model.origin.record
    if isinstance(record, SoupRecord):
        return record.prevalence.assumed if record.digest == model.digest else "unknown"
    if record is None or all(snapshot.digest != model.digest for snapshot in record.snapshots):
        return "unknown"
    if isinstance(record.settings, OwnLoop):
        return "unknown"
    return "equal" if record.settings.balanced else "training"
