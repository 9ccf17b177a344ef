"""The soup's temperature and threshold, and its rivals' temperatures. Only validation has a say."""

from dataclasses import dataclass, replace

from numpy.typing import NDArray

from soup_hub.brewing.comparisons import Rivals, Treated
from soup_hub.brewing.prevalence import assumed_prevalence
from soup_hub.brewing.selection import Choice
from soup_hub.data.cohort import Cohort
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys
from soup_hub.options.brewing import BrewOptions
from soup_hub.scoring.logits import probabilities
from soup_hub.scoring.temperature import fit_temperature, tempered
from soup_hub.scoring.thresholds import pick_threshold, positive_units
from soup_hub.store.config import ModelConfig
from soup_hub.store.results import Threshold
from soup_hub.store.soups import Prevalence


@dataclass(frozen=True)
class Calibration:
    prevalence: Prevalence
    temperature: float
    rivals: Rivals  # with their own temperatures
    positive: str | None
    threshold: Threshold | None  # on the tempered probabilities


def calibrate(choice: Choice, data: SplitData, positive: str | None, options: BrewOptions) -> Calibration:
    """Without a test split the figures are validation's, so no temperature is fitted."""
    cohort, rivals = choice.validation.inputs.cohort, choice.rivals
    prevalence = assumed_prevalence(choice.members, data.cohort.split("train"))

    def fit(scores: NDArray) -> float:
        if not (options.calibrate and data.has_test):
            return 1.0
        return fit_temperature(scores, cohort.labels, cohort.groups, balanced=prevalence.assumed == "equal")

    soup = probabilities(choice.winner.logits)
    logits = {each.ingredient.digest: each.logits for each in rivals.distinct if isinstance(each, Treated)}
    others = {name: fit(scores) for name, scores in rivals.probabilities(lambda item, _: logits[item.digest]).items()}
    temperature, threshold = fit(soup), None
    if positive is not None and options.sensitivity is not None:
        threshold = pick_threshold(cohort, tempered(soup, temperature), positive, options.sensitivity)
    return Calibration(prevalence, temperature, replace(rivals, temperatures=others), positive, threshold)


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
