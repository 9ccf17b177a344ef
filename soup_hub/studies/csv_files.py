"""A study's numbers as CSV files and DataFrames, unrounded."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pandas import DataFrame

from soup_hub.report.frames import Frames
from soup_hub.report.text import write_csv
from soup_hub.report.wording import Table
from soup_hub.studies.interpolation import POINT_COLUMNS
from soup_hub.studies.members import CURVE_COLUMNS
from soup_hub.studies.study_results import EnsembleComparison, Pair, RankTest, SoupComparison
from soup_hub.studies.summaries import COMPARED
from soup_hub.tasks.classification import CLASSIFICATION

Rows = Iterator[tuple[object, ...]]

_COMPARISON, _EXPERIMENT = ("dataset", "architecture"), ("seed", "fold")
_SCORES = (*COMPARED, "balanced_accuracy", "roc_auc", "loss", "group_accuracy")
_RANKING = ("name", "rank", "accuracy", "loss", "diversity", "accuracy_rank", "diversity_rank", "front", "coefficient")
_RANKING_BY = ("score", "score_rank")
_SIZES = ("size", "validation", "test", "ensemble_validation")
_COST = ("parameters", "soup_ms_per_sample", "ensemble_ms_per_sample", "device")
_FRIEDMAN = ("statistic", "tie_corrected", "p_chi_square", "p_tie_corrected", "p_permutation", "critical_difference")


def write_csv_files(
    folder: Path, soups: Sequence[SoupComparison], ensembles: Sequence[EnsembleComparison], test: RankTest | None
) -> None:
    for name, header, rows in csv_tables(soups, ensembles, test):
        write_csv(folder / f"{name}.csv", header, rows)


def study_frames(
    soups: Sequence[SoupComparison], ensembles: Sequence[EnsembleComparison], test: RankTest | None, work: Table
) -> Frames:
    for name, header, rows in csv_tables(soups, ensembles, test):
        yield name, DataFrame(rows, columns=header)
    frame = DataFrame(work[1], columns=[title.lower() for title in work[0]])
    counts = frame.columns[1:-1]
    frame[counts] = frame[counts].replace(",", "", regex=True).astype(int)
    yield "work", frame


def csv_tables(
    soups: Sequence[SoupComparison], ensembles: Sequence[EnsembleComparison], test: RankTest | None
) -> Iterator[tuple[str, list[str], Iterable[tuple[object, ...]]]]:
    """Name, header and rows. Take a table's rows before the next table."""
    spreads = [f"{metric}_{part}" for metric in COMPARED for part in ("mean", "std")]
    if soups:
        for name, header, rows in (
            ("table", ["strategy", "seeds", "samples", *spreads, "soup_gain", "gain_low", "gain_high"], _table),
            ("scores", ["strategy", "seed", *_SCORES], _scores),
            ("choices", [*_EXPERIMENT, "strategy", "snapshots", "batchnorm_refreshed"], _choices),
            ("predictions", ["strategy", "seed", "sample", "label", "predicted"], _predictions),
            ("rankings", [*_EXPERIMENT, *_RANKING, *_RANKING_BY], _rankings),
            ("sizes", [*_EXPERIMENT, *_SIZES], _sizes),
            ("cost", [*_EXPERIMENT, *_COST], _cost),
        ):
            lines = (
                (b.dataset, b.architecture, *row, b.test.scope.status, b.select_by) for b in soups for row in rows(b)
            )
            yield name, [*_COMPARISON, *header, "status", "select_by"], lines
    if ensembles:
        for name, header, parts in (
            ("curves", list(CURVE_COLUMNS), _curves),
            ("members", ["group", "member", "roc_auc"], _members),
        ):
            lines = ((b.dataset, b.architecture, *row, b.test.scope.status) for b in ensembles for row in parts(b))
            yield name, [*_COMPARISON, *header, "status"], lines
    pairs: list[tuple[SoupComparison | EnsembleComparison, Pair]] = [
        (b, pair) for b in soups for pair in b.experiments[0][1].pairs
    ]
    pairs += [(comparison, pair) for comparison in ensembles for pair in comparison.pairs]
    if pairs:
        yield (
            "paths",
            [*_COMPARISON, "pair", "start", "end", "split", *POINT_COLUMNS, "status"],
            (
                (
                    comparison.dataset,
                    comparison.architecture,
                    pair.name,
                    *pair.ends,
                    pair.scope.split,
                    *row,
                    pair.scope.status,
                )
                for comparison, pair in pairs
                for row in pair.path.rows
            ),
        )
    if test:
        ranks = zip(test.strategies, test.result.mean_ranks, strict=True)
        shared = (test.blocks, *_fields(test.result, _FRIEDMAN))
        header = ["strategy", "mean_rank", "blocks", *_FRIEDMAN]
        yield "friedman", header, [(*row, *shared) for row in ranks]


def _fields(record: object, names: Sequence[str]) -> list[object]:
    return [getattr(record, name) for name in names]


def _table(comparison: SoupComparison) -> Rows:
    for row in comparison.rows:
        figures = [figure for metric in COMPARED for figure in (row.mean(metric), row.std(metric))]
        gain = row.soup_gain
        span = (gain.interval.low, gain.interval.high) if gain and gain.interval else (None, None)
        yield row.strategy, len(comparison.seeds), comparison.test.scope.samples, *figures, gain and gain.value, *span


def _scores(comparison: SoupComparison) -> Rows:
    for row in comparison.rows:
        for seed, metrics in zip(comparison.seeds, row.metrics, strict=True):
            yield row.strategy, seed, *_fields(metrics, _SCORES)


def _choices(comparison: SoupComparison) -> Rows:
    for experiment, measured in comparison.experiments:
        for strategy in measured.strategies:
            yield experiment.seed, experiment.fold, strategy.name, " ".join(strategy.members), strategy.refreshed


def _predictions(comparison: SoupComparison) -> Rows:
    test, names = comparison.test, comparison.test.label_names
    for row in comparison.rows:
        for seed, votes in zip(comparison.seeds, CLASSIFICATION.decide(row.probabilities), strict=True):
            for sample, label, vote in zip(test.ids, test.labels, votes, strict=True):
                yield row.strategy, seed, f"0x{sample:016x}", names[label], names[vote]


def _rankings(comparison: SoupComparison) -> Rows:
    return (
        (experiment.seed, experiment.fold, *_fields(item, (*_RANKING, *_RANKING_BY)))
        for experiment, found in comparison.experiments
        for item in found.ranking
    )


def _sizes(comparison: SoupComparison) -> Rows:
    return (
        (experiment.seed, experiment.fold, *_fields(item, _SIZES))
        for experiment, found in comparison.experiments
        for item in found.sizes
    )


def _cost(comparison: SoupComparison) -> Rows:
    return (
        (experiment.seed, experiment.fold, *_fields(found.cost, _COST)) for experiment, found in comparison.experiments
    )


def _curves(comparison: EnsembleComparison) -> Rows:
    return (row for group in comparison.groups for row in group.rows)


def _members(comparison: EnsembleComparison) -> Rows:
    return ((g.name, *member) for g in comparison.groups for member in zip(g.members, g.member_roc_auc, strict=True))
