"""What each experiment of a study measured, and the figures that follow from all of them.

Measurements are stored, so that the report never needs the weights again. Test predictions are pooled over folds, and
then scores are averaged over seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import group_hashes
from soup_hub.data.leaks import Scorable
from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.options.frozen import Record
from soup_hub.options.shared import SelectBy
from soup_hub.scoring.assessment import least_trusted, pool_predictions
from soup_hub.store.results import Difference, Metrics, Scope
from soup_hub.store.soups import Candidate, Cost
from soup_hub.studies.experiments import Experiment
from soup_hub.studies.friedman import Friedman, friedman
from soup_hub.studies.interpolation import Interpolation
from soup_hub.studies.members import Group, measure_group
from soup_hub.studies.plans import Ensembles
from soup_hub.studies.subsets import DEFAULT_SIZES
from soup_hub.tasks.classification import CLASSIFICATION

Probabilities = tuple[tuple[float, ...], ...]  # (N, C)

BEST_SINGLE, DDWA_ENSEMBLE, DDWA_SOUP = "CLR-Best-Single", "CLR-DDWA-Ensemble", "CLR-DDWA-Soup"


def stored(probabilities: NDArray[np.float64], name: str) -> Probabilities:
    if not np.isfinite(probabilities).all():
        raise SoupError(f"The outputs of {name} are NaN or infinite, so it cannot be scored.")
    return tuple(map(tuple, probabilities.tolist()))


class Samples(Record):
    """The test samples, by hash."""

    scope: Scope
    ids: tuple[int, ...]
    labels: tuple[int, ...]
    label_names: tuple[str, ...]
    groups: tuple[int, ...] | None

    @classmethod
    def of(cls, part: Scorable) -> Self:
        cohort = part.cohort
        return cls(
            scope=part.scope,
            ids=cohort.ids.tolist(),
            labels=cohort.labels.tolist(),
            label_names=cohort.label_names,
            groups=None if cohort.groups is None else group_hashes(cohort).tolist(),
        )


class Strategy(Record):
    name: str
    members: tuple[str, ...]  # snapshots
    refreshed: bool
    probabilities: Probabilities


class SizedSoup(Record):
    """Scores of the first `size` snapshots of the ranking."""

    size: int
    validation: float
    test: float
    ensemble_validation: float


class Pair(Record):
    name: str
    ends: tuple[str, str]  # at g = 0 and at g = 1
    scope: Scope
    path: Interpolation


class SoupMeasurements(Record):
    kind: Literal["soups"] = "soups"
    runs: tuple[str, ...]  # the cyclic run's folder and the constant one's, by name
    select_by: SelectBy
    test: Samples
    validation: Scope
    strategies: tuple[Strategy, ...]
    ranking: tuple[Candidate, ...]
    sizes: tuple[SizedSoup, ...]
    pairs: tuple[Pair, ...]
    cost: Cost


class GroupMeasurements(Record):
    name: str
    gamma: float | None
    members: tuple[str, ...]
    probabilities: tuple[Probabilities, ...]
    soup: Probabilities | None
    notes: tuple[str, ...]


class EnsembleMeasurements(Record):
    kind: Literal["ensembles"] = "ensembles"
    test: Samples
    groups: tuple[GroupMeasurements, ...]
    pairs: tuple[Pair, ...]


Measurements = SoupMeasurements | EnsembleMeasurements


@dataclass(frozen=True)
class StrategyRow:
    """One strategy's figures."""

    strategy: str
    metrics: tuple[Metrics, ...] = field(repr=False)  # by seed
    probabilities: NDArray[np.float64] = field(repr=False)  # (seeds, N, C)
    members: tuple[int, ...]  # how many snapshots it took, by experiment
    refreshed: tuple[bool, ...]  # by experiment
    soup_gain: Difference | None  # the DDWA soup's score less this one's; None for the soup itself

    def mean(self, metric: str) -> float:
        return fmean(getattr(each, metric) for each in self.metrics)

    def std(self, metric: str) -> float | None:
        return stdev(getattr(each, metric) for each in self.metrics) if len(self.metrics) > 1 else None


@dataclass(frozen=True)
class SoupComparison:
    """Soups, ensembles and single models on one data set and architecture."""

    dataset: str
    architecture: str
    seeds: tuple[int, ...]
    test: Samples
    rows: tuple[StrategyRow, ...]
    sizes: tuple[SizedSoup, ...]  # over seeds and folds
    experiments: tuple[tuple[Experiment, SoupMeasurements], ...] = field(repr=False)

    @property
    def select_by(self) -> SelectBy:
        return self.experiments[0][1].select_by

    @property
    def pairs(self) -> tuple[Pair, ...]:
        return self.experiments[0][1].pairs

    @property
    def scores(self) -> list[float]:
        """Each row's, over seeds."""
        return [row.mean(metric_name(self.select_by)) for row in self.rows]

    def row(self, strategy: str) -> StrategyRow:
        return {row.strategy: row for row in self.rows}[strategy]


@dataclass(frozen=True)
class EnsembleComparison:
    """Ensembles from each kind of start, on one data set and architecture."""

    dataset: str
    architecture: str
    test: Samples
    groups: tuple[Group, ...]
    pairs: tuple[Pair, ...]
    experiments: tuple[tuple[Experiment, EnsembleMeasurements], ...] = field(repr=False)


Comparison = SoupComparison | EnsembleComparison


@dataclass(frozen=True)
class RankTest:
    strategies: tuple[str, ...]
    blocks: int
    result: Friedman


def pool_experiments(
    experiments: Sequence[tuple[Experiment, Measurements]],
) -> tuple[tuple[SoupComparison, ...], tuple[EnsembleComparison, ...]]:
    soups: dict[tuple[str, str], list[tuple[Experiment, SoupMeasurements]]] = {}
    ensembles: dict[tuple[str, str], list[tuple[Experiment, EnsembleMeasurements]]] = {}
    for experiment, found in experiments:
        if isinstance(found, SoupMeasurements):
            soups.setdefault((experiment.dataset, experiment.architecture), []).append((experiment, found))
        else:
            ensembles.setdefault((experiment.dataset, experiment.architecture), []).append((experiment, found))
    return tuple(map(_pool_soups, soups.values())), tuple(map(_pool_ensembles, ensembles.values()))


def strategy_names(comparisons: Sequence[SoupComparison]) -> tuple[str, ...]:
    """Constant rates that differ between blocks are known by their place, from the lowest."""
    columns = zip(*([row.strategy for row in comparison.rows] for comparison in comparisons), strict=True)
    return tuple(names[0] if len(set(names)) == 1 else f"LR no. {place}" for place, names in enumerate(columns, 1))


def rank_test(comparisons: Sequence[SoupComparison]) -> RankTest | None:
    """Seeds share their test samples, so they are averaged rather than counted as blocks."""
    if len(comparisons) < 2:
        return None
    # Rounded, because equal counts of errors, summed in another order, must tie.
    scores = [[round(score, 12) for score in comparison.scores] for comparison in comparisons]
    return RankTest(strategy_names(comparisons), len(comparisons), friedman(scores))


def _pool_samples(folds: Sequence[Samples]) -> Samples:
    """Fold after fold. The least trusted sets the status, and a patient who was seen at two sites counts once."""
    scopes, lists = [fold.scope for fold in folds], ["ids", "labels"] + ([] if folds[0].groups is None else ["groups"])
    joined = {name: tuple(value for fold in folds for value in getattr(fold, name)) for name in lists}
    totals = {name: sum(getattr(each, name) for each in scopes) for name in ("samples", "left_out", "unlabelled")}
    totals |= {"groups": len(set(joined["groups"]))} if "groups" in joined else {}
    missing = tuple(name for name in folds[0].label_names if all(name in each.missing_classes for each in scopes))
    scope = least_trusted(scopes).model_copy(update={**totals, "missing_classes": missing})
    return folds[0].model_copy(update={**joined, "scope": scope})


def _pool_soups(experiments: Sequence[tuple[Experiment, SoupMeasurements]]) -> SoupComparison:
    first, found = experiments[0]
    seeds = tuple(dict.fromkeys(experiment.seed for experiment, _ in experiments))
    by_seed = [[each for experiment, each in experiments if experiment.seed == seed] for seed in seeds]
    test = _pool_samples([fold.test for fold in by_seed[0]])
    groups = None if test.groups is None else np.array(test.groups, dtype=np.uint64)
    pooled = [
        pool_predictions([dict(enumerate(np.array(each.probabilities) for each in fold.strategies)) for fold in folds])
        for folds in by_seed
    ]
    scores = {each.name: np.stack([seed[index] for seed in pooled]) for index, each in enumerate(found.strategies)}
    rows = [
        StrategyRow(
            name,
            tuple(CLASSIFICATION.measure(seed, test.labels, test.label_names, groups) for seed in each),
            each,
            tuple(len(measured.strategies[index].members) for _, measured in experiments),
            tuple(measured.strategies[index].refreshed for _, measured in experiments),
            None
            if name == DDWA_SOUP
            else CLASSIFICATION.difference(scores[DDWA_SOUP], each, test.labels, groups, found.select_by),
        )
        for index, (name, each) in enumerate(scores.items())
    ]
    sizes = _mean_sizes([measured for _, measured in experiments])
    return SoupComparison(first.dataset, first.architecture, seeds, test, tuple(rows), sizes, tuple(experiments))


def _mean_sizes(experiments: Sequence[SoupMeasurements]) -> tuple[SizedSoup, ...]:
    """Weighted by samples, so that a size's plain accuracy is that of the pooled predictions."""
    tested, validated = (
        [experiment.test.scope.samples for experiment in experiments],
        [experiment.validation.samples for experiment in experiments],
    )
    tables = [{soup.size: soup for soup in experiment.sizes} for experiment in experiments]
    return tuple(
        SizedSoup(
            size=size,
            validation=fmean([table[size].validation for table in tables], validated),
            test=fmean([table[size].test for table in tables], tested),
            ensemble_validation=fmean([table[size].ensemble_validation for table in tables], validated),
        )
        for size in tables[0]
        if all(size in table for table in tables)
    )


def _pool_ensembles(experiments: Sequence[tuple[Experiment, EnsembleMeasurements]]) -> EnsembleComparison:
    """Over folds, a member is one seed's model of each fold."""
    first, found = experiments[0]
    section = first.section
    assert isinstance(section, Ensembles)
    test = _pool_samples([each.test for _, each in experiments])
    groups = []
    for folds in zip(*(each.groups for _, each in experiments), strict=True):
        soups = [fold.soup for fold in folds if fold.soup is not None]
        notes = [
            note if all(note in other.notes for other in folds) else f"Fold {number}: {note}"
            for number, fold in enumerate(folds)
            for note in fold.notes
        ]
        groups.append(
            measure_group(
                folds[0].name,
                [name.partition("/")[0] for name in folds[0].members] if len(folds) > 1 else folds[0].members,
                np.concatenate([fold.probabilities for fold in folds], axis=1),
                np.concatenate(soups) if len(soups) == len(folds) else None,
                np.array(test.labels),
                list(dict.fromkeys(notes)),
                sizes=section.sizes or DEFAULT_SIZES,
                subsets=section.subsets,
            )
        )
    return EnsembleComparison(first.dataset, first.architecture, test, tuple(groups), found.pairs, tuple(experiments))
