"""Each fold's predictions for the patients that it held out, and the figures of all folds together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from soup_hub.brewing.comparisons import stored_comparisons
from soup_hub.data.cohort import Cohort
from soup_hub.data.inputs import EvalSet
from soup_hub.data.label_kinds import Labels
from soup_hub.data.leaks import Scorable
from soup_hub.data.naming import TEST, TRAIN
from soup_hub.data.split_data import SplitData
from soup_hub.data.splits.cutting import EXCLUDED, linked_units
from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.metrics.intervals import finite
from soup_hub.models.averaging import State
from soup_hub.options.shared import SelectBy
from soup_hub.scoring.assessment import assess, least_trusted, pool_predictions
from soup_hub.scoring.clinical import figures_on
from soup_hub.scoring.evaluator import ingredient_logits
from soup_hub.scoring.passes import Scorer
from soup_hub.scoring.temperature import fit_temperature, tempered, tempered_by_fold
from soup_hub.scoring.thresholds import decide, for_each, pick_cutoff, pick_like, pick_threshold, positive_scores
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.pinned import compared_candidates, find_ingredients
from soup_hub.store.disk import write_bytes
from soup_hub.store.files import FINAL_RUN, HELD_OUT, NO_HASHES, SAMPLES
from soup_hub.store.results import COMPARED_NAMES, OUT_OF_FOLD, Cutoff, Evaluation, Threshold
from soup_hub.store.soups import BrewSettings, Fold, SoupRecord, ThresholdCheck
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits

Scores = Mapping[str, NDArray]  # (N, C) probabilities, of the "soup" and of each model that it is compared with


@dataclass(frozen=True)
class HeldOut:
    soup: SoupRecord
    part: Scorable
    rows: NDArray[np.int64]  # of `part`, in the whole data
    scores: Scores
    stored: bool  # the others' scores were read, as their weights are gone


@dataclass(frozen=True)
class Pooled:
    """Rows go fold after fold."""

    cohort: Cohort
    numbers: NDArray[np.int64]  # (N,) each sample's fold
    probabilities: NDArray  # (N, C), each under a temperature from other folds
    predicted: Labels  # each at a threshold from other folds, if there is one
    evaluation: Evaluation
    folds: tuple[Fold, ...]
    # From all folds, for the final model. No pooled figure rests on them.
    temperature: float
    threshold: Cutoff | None


def soup_record(soup: Ingredient) -> SoupRecord:
    if not (isinstance(record := soup.origin.record, SoupRecord) and record.digest == soup.digest):
        raise SoupError(f"{soup.shown} is not the soup that was brewed there. Delete it, and cross-validate again.")
    return record


def predict_folds(soups: Iterable[Ingredient], whole: Cohort, *, look_up: bool = True) -> Iterator[HeldOut]:
    """From the saved files of each fold's soup and comparisons. The folds shared out the train split of `whole`."""
    unscored = whole.splits == TRAIN
    for soup in soups:
        record, (part, rows) = soup_record(soup), _held_out_by(soup, whole, unscored)
        unscored[rows] = False  # a record lists files by content, and two sites may have the same one
        yield HeldOut(record, part, rows, *_scores(soup, record, part.cohort, look_up))


def store_scores(run: Path, held_out: HeldOut) -> None:
    """Those of what a fold's soup is compared with, so that its run's snapshots can go."""
    prefix = _prefix(held_out.soup, held_out.part.cohort)
    scores = {prefix + name: np.ascontiguousarray(each) for name, each in held_out.scores.items() if name != "soup"}
    write_bytes(run / HELD_OUT, safetensors.numpy.save(scores))


def _stored_scores(run: Path, soup: SoupRecord, cohort: Cohort) -> Scores:
    with suppress(OSError, SafetensorError):
        stored, prefix = safetensors.numpy.load((run / HELD_OUT).read_bytes()), _prefix(soup, cohort)
        found: Scores = {name: stored[prefix + name] for name in COMPARED_NAMES if prefix + name in stored}
        if all(each.shape == (len(cohort), len(cohort.label_names)) for each in found.values()):
            return found
    return {}


def _prefix(soup: SoupRecord, cohort: Cohort) -> str:
    return f"{soup.digest}/{cohort.digest}/"


def _held_out_by(soup: Ingredient, whole: Cohort, among: NDArray[np.bool_]) -> tuple[Scorable, NDArray[np.int64]]:
    """The samples that it kept for test and that its history clears, and their rows."""
    if soup.origin.hashes is None:
        raise SoupError(f"{soup.shown} has lost its {SAMPLES}. Delete that folder, and cross-validate again.")
    tested = among & np.isin(whole.ids, soup.origin.hashes.samples.get(TEST, NO_HASHES))
    cohort = replace(whole, splits=np.where(tested, TEST, EXCLUDED))
    part = SplitData.of(cohort, [soup.origin]).part(TEST)
    return part, np.flatnonzero(tested & np.isin(whole.positions, part.cohort.positions))


def _scores(soup: Ingredient, record: SoupRecord, cohort: Cohort, look_up: bool) -> tuple[Scores, bool]:
    """And whether the others' were stored ones. A fold's soup lies in the folder of its run."""
    folder, scorer, inputs = soup.fetch().parents[1], Scorer(soup.config), EvalSet(cohort, soup.config.preprocessing)

    def run(model: Ingredient, statistics: State | None = None) -> Logits:
        return ingredient_logits(model, scorer, inputs, statistics=statistics, look_up=look_up)

    own = {"soup": scorer.task.probabilities(run(soup))}
    try:
        snapshots = find_ingredients(soup, compared_candidates(record), [folder])
    except SoupError as error:
        if stored := _stored_scores(folder, record, cohort):
            return {**own, **stored}, True
        raise SoupError(
            f"The run of {soup.shown} has neither the snapshots that the soup is compared with nor their {HELD_OUT}. "
            f"Restore them, or delete that fold's folder and {FINAL_RUN}, and cross-validate again."
        ) from error
    return dict([*own.items(), *stored_comparisons(soup, record, snapshots).probabilities(run).items()]), False


def pool_folds(
    folds: Sequence[HeldOut],
    whole: Cohort,
    settings: BrewSettings,
    positive: str | None,
    sensitivity: float | None,
    subgroups: Sequence[str] = (),
    extra: Sequence[str] = (),
    site_column: str | None = None,
) -> Pooled:
    """A patient's own labels have no say in the temperature or the threshold that they are scored under."""
    task, scope = task_of(whole), least_trusted(fold.part.scope for fold in folds)
    cohort = whole.take(np.concatenate([fold.rows for fold in folds]))
    labelled = whole.split(TRAIN).labelled
    unscored = int(labelled.sum()) - len(cohort), int((~labelled).sum())
    patients = f", nor on any of the same {cohort.group_column}" if cohort.group_column else ""
    clean = f"Training hashes show that no fold was trained on the samples that it scored or their copies{patients}."
    reason = clean if scope.status == "clean" else scope.status_reason
    part = Scorable(OUT_OF_FOLD, cohort, *unscored, scope.status, reason)
    numbers = np.repeat(np.arange(len(folds)), [len(fold.rows) for fold in folds])
    apart, balanced = _of_whole_patients(numbers, cohort), folds[0].soup.prevalence.assumed == "equal"
    raw = pool_predictions([fold.scores for fold in folds])

    def temperature(rows: NDArray[np.bool_]) -> float:
        if not settings.calibrate:
            return 1.0
        return fit_temperature(
            task, raw["soup"][rows], cohort.labels[rows], cohort.take(rows).groups, balanced=balanced
        )

    scores = raw
    if settings.calibrate:
        scores = {
            name: tempered_by_fold(task, each, cohort.labels, cohort.groups, apart, balanced=balanced)
            for name, each in raw.items()
        }
    final_temperature, cutoffs = temperature(np.ones(len(cohort), dtype=bool)), None
    if threshold := pick_cutoff(cohort, tempered(task, raw["soup"], final_temperature), positive, sensitivity):
        cutoffs = for_each(threshold, len(cohort))
        for others in (apart != fold for fold in np.unique(apart)):
            # Under this fold's temperature: the others' own ones have seen its labels.
            known = tempered(task, raw["soup"][others], temperature(others))
            cutoffs[~others] = for_each(pick_like(threshold, cohort.take(others), known), (~others).sum())
    predicted = decide(task, scores["soup"], cohort.label_names, threshold, cutoffs)
    clinical = figures_on(
        cohort, scores["soup"], positive, threshold, picked_here=True, subgroups=subgroups, cutoffs=cutoffs
    )
    compared = {name: scores[name] for name in COMPARED_NAMES if name in scores}
    evaluation = assess(
        part,
        scores["soup"],
        compared,
        select_by=settings.select_by,
        extra=extra,
        clinical=clinical,
        site_column=site_column,
    )
    spread = tuple(
        _figures(fold, {name: each[numbers == number] for name, each in scores.items()}, evaluation.select_by)
        for number, fold in enumerate(folds)
    )
    return Pooled(cohort, numbers, scores["soup"], predicted, evaluation, spread, final_temperature, threshold)


def suit_threshold(pooled: Pooled, learned: Callable[[], NDArray]) -> tuple[Pooled, ThresholdCheck | None]:
    """With a threshold for the final model, whose (N, C) probabilities on the pooled samples `learned` gives.

    The folds' soups gave the threshold, and other weights may give lower probabilities. Samples that a model has
    learned flatter it, so they cannot show that the aim is met. But a threshold that misses it even there is too high.
    """
    rule, clinical, cohort = pooled.threshold, pooled.evaluation.clinical, pooled.cohort
    if not isinstance(rule, Threshold) or clinical is None:
        return pooled, None
    scores = learned()
    found = float(
        np.mean(positive_scores(scores, cohort.label_names, rule.positive)[cohort.has(rule.positive)] >= rule.value)
    )
    check = ThresholdCheck(value=rule.value, sensitivity=found)
    if round(found, 9) >= rule.sensitivity:
        return pooled, check
    rule = pick_threshold(cohort, scores, rule.positive, rule.sensitivity)
    evaluation = pooled.evaluation.model_copy(update={"clinical": clinical.model_copy(update={"threshold": rule})})
    return replace(pooled, threshold=rule, evaluation=evaluation), check


def _of_whole_patients(numbers: NDArray[np.int64], cohort: Cohort) -> NDArray[np.int64]:
    """A patient who was seen at several sites goes with the first of them."""
    units = linked_units(cohort)
    first = np.full(units.max() + 1, numbers.max())
    np.minimum.at(first, units, numbers)
    return first[units]


def _figures(fold: HeldOut, scores: Scores, select_by: SelectBy) -> Fold:
    cohort, task = fold.part.cohort, task_of(fold.part.cohort)
    scored = {name: finite(task.figure(metric_name(select_by), each, cohort.labels)) for name, each in scores.items()}
    return Fold(
        digest=fold.soup.digest,
        ingredients=0 if fold.soup.is_probe else len(fold.soup.chosen),
        samples=len(cohort),
        groups=cohort.group_count,
        classes=len(cohort.label_names) - len(cohort.missing_classes),
        accuracy=finite(task.figure("accuracy", scores["soup"], cohort.labels)),
        score=scored["soup"],
        best_single=scored.get("best_single"),
        probe=scored.get("probe"),
    )
