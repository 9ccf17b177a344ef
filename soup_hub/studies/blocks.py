"""From cells to a study's figures: test predictions are pooled over folds, then scores are averaged over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray

from soup_hub.analysis.subsets import PAPER_SIZES
from soup_hub.scoring.intervals import difference
from soup_hub.scoring.metrics import measure
from soup_hub.store.results import Difference, Metrics
from soup_hub.studies.cells import Cell
from soup_hub.studies.findings import DDWA_SOUP, EnsembleFindings, Findings, Pair, Samples, SizedSoup, SoupFindings
from soup_hub.studies.friedman import Friedman, friedman
from soup_hub.studies.groups import Group, measure_group
from soup_hub.studies.plans import Ensembles
from soup_hub.studies.scope import Scope


@dataclass(frozen=True)
class Row:
    """One strategy of Table 3."""

    strategy: str
    metrics: tuple[Metrics, ...]  # by seed
    probabilities: NDArray[np.float64]  # (seeds, N, C)
    members: tuple[int, ...]  # how many snapshots it took, by cell
    refreshed: tuple[bool, ...]  # by cell
    soup_gain: Difference | None  # the DDWA soup's accuracy less this one's; None for the soup itself

    def mean(self, metric: str) -> float:
        return fmean(getattr(each, metric) for each in self.metrics)

    def std(self, metric: str) -> float | None:
        return stdev(getattr(each, metric) for each in self.metrics) if len(self.metrics) > 1 else None


@dataclass(frozen=True)
class SoupBlock:
    """Paper A's comparison on one data set and architecture."""

    dataset: str
    architecture: str
    seeds: tuple[int, ...]
    test: Samples
    rows: tuple[Row, ...]
    sizes: tuple[SizedSoup, ...]  # over seeds and folds
    cells: tuple[tuple[Cell, SoupFindings], ...]

    def row(self, strategy: str) -> Row:
        return {row.strategy: row for row in self.rows}[strategy]


@dataclass(frozen=True)
class EnsembleBlock:
    """Paper B's experiment on one data set and architecture."""

    dataset: str
    architecture: str
    test: Samples
    groups: tuple[Group, ...]
    pairs: tuple[Pair, ...]
    cells: tuple[tuple[Cell, EnsembleFindings], ...]


@dataclass(frozen=True)
class RankTest:
    strategies: tuple[str, ...]
    blocks: int
    result: Friedman


def pool(cells: Sequence[tuple[Cell, Findings]]) -> tuple[tuple[SoupBlock, ...], tuple[EnsembleBlock, ...]]:
    soups: dict[tuple[str, str], list[tuple[Cell, SoupFindings]]] = {}
    ensembles: dict[tuple[str, str], list[tuple[Cell, EnsembleFindings]]] = {}
    for cell, found in cells:
        if isinstance(found, SoupFindings):
            soups.setdefault((cell.dataset, cell.architecture), []).append((cell, found))
        else:
            ensembles.setdefault((cell.dataset, cell.architecture), []).append((cell, found))
    return tuple(map(_soup_block, soups.values())), tuple(map(_ensemble_block, ensembles.values()))


def strategy_names(blocks: Sequence[SoupBlock]) -> tuple[str, ...]:
    """Constant rates that differ between blocks are known by their place, from the lowest."""
    columns = zip(*([row.strategy for row in block.rows] for block in blocks), strict=True)
    return tuple(names[0] if len(set(names)) == 1 else f"LR no. {place}" for place, names in enumerate(columns, 1))


def rank_test(blocks: Sequence[SoupBlock]) -> RankTest | None:
    """Seeds share their test samples, so they are averaged rather than counted as blocks."""
    if len(blocks) < 2:
        return None
    # Rounded, because equal counts of errors, summed in another order, must tie.
    scores = [[round(row.mean("accuracy"), 12) for row in block.rows] for block in blocks]
    return RankTest(strategy_names(blocks), len(blocks), friedman(scores))


def _joined(folds: Sequence[Samples]) -> Samples:
    lists = ["ids", "labels"] + ([] if folds[0].groups is None else ["groups"])
    joined = {name: tuple(value for fold in folds for value in getattr(fold, name)) for name in lists}
    return folds[0].model_copy(update={**joined, "scope": Scope.pooled([fold.scope for fold in folds])})


def _soup_block(cells: Sequence[tuple[Cell, SoupFindings]]) -> SoupBlock:
    first, found = cells[0]
    seeds = tuple(dict.fromkeys(cell.seed for cell, _ in cells))
    by_seed = [[each for cell, each in cells if cell.seed == seed] for seed in seeds]
    test = _joined([fold.test for fold in by_seed[0]])
    groups = None if test.groups is None else np.array(test.groups, dtype=np.uint64)
    scores = {
        strategy.name: np.stack(
            [np.concatenate([fold.strategies[index].probabilities for fold in folds]) for folds in by_seed]
        )
        for index, strategy in enumerate(found.strategies)
    }
    right = {name: (each.argmax(axis=-1) == test.labels).mean(axis=0) for name, each in scores.items()}
    rows = [
        Row(
            name,
            tuple(measure(seed, test.labels, test.label_names, groups) for seed in each),
            each,
            tuple(len(findings.strategies[index].members) for _, findings in cells),
            tuple(findings.strategies[index].refreshed for _, findings in cells),
            None if name == DDWA_SOUP else difference(right[DDWA_SOUP], right[name], groups),
        )
        for index, (name, each) in enumerate(scores.items())
    ]
    sizes = _mean_sizes([findings for _, findings in cells])
    return SoupBlock(first.dataset, first.architecture, seeds, test, tuple(rows), sizes, tuple(cells))


def _mean_sizes(cells: Sequence[SoupFindings]) -> tuple[SizedSoup, ...]:
    """Weighted by samples, so that a size's test accuracy is that of the pooled predictions."""
    tested, validated = [cell.test.scope.samples for cell in cells], [cell.validation.samples for cell in cells]
    tables = [{soup.size: soup for soup in cell.sizes} for cell in cells]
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


def _ensemble_block(cells: Sequence[tuple[Cell, EnsembleFindings]]) -> EnsembleBlock:
    """Over folds, a member is one seed's model of each fold."""
    first, found = cells[0]
    section = first.section
    assert isinstance(section, Ensembles)
    test = _joined([each.test for _, each in cells])
    groups = []
    for folds in zip(*(each.groups for _, each in cells), strict=True):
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
                sizes=section.sizes or PAPER_SIZES,
                subsets=section.subsets,
            )
        )
    return EnsembleBlock(first.dataset, first.architecture, test, tuple(groups), found.pairs, tuple(cells))
