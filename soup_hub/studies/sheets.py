"""A study's numbers as CSV files, unrounded."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from soup_hub.report.text import write_csv
from soup_hub.studies.blocks import EnsembleBlock, RankTest, SoupBlock
from soup_hub.studies.findings import Pair
from soup_hub.studies.groups import CURVE_COLUMNS
from soup_hub.studies.interpolation import POINT_COLUMNS
from soup_hub.studies.tables import METRICS

Rows = Iterator[tuple[object, ...]]

_BLOCK, _CELL = ("dataset", "architecture"), ("seed", "fold")
_SCORES = (*METRICS, "balanced_accuracy", "roc_auc", "loss", "group_accuracy")
_RANKING = ("name", "rank", "accuracy", "loss", "diversity", "accuracy_rank", "diversity_rank", "front", "coefficient")
_SIZES = ("size", "validation", "test", "ensemble_validation")
_COST = ("parameters", "soup_ms_per_sample", "ensemble_ms_per_sample", "device")
_FRIEDMAN = ("statistic", "tie_corrected", "p_chi_square", "p_tie_corrected", "p_permutation", "critical_difference")


def write_sheets(
    folder: Path, soups: Sequence[SoupBlock], ensembles: Sequence[EnsembleBlock], test: RankTest | None
) -> None:
    spreads = [f"{metric}_{part}" for metric in METRICS for part in ("mean", "std")]
    if soups:
        for name, header, rows in (
            ("table", ["strategy", "seeds", "samples", *spreads, "soup_gain", "gain_low", "gain_high"], _table),
            ("scores", ["strategy", "seed", *_SCORES], _scores),
            ("choices", [*_CELL, "strategy", "snapshots", "batchnorm_refreshed"], _choices),
            ("predictions", ["strategy", "seed", "sample", "label", "predicted"], _predictions),
            ("rankings", [*_CELL, *_RANKING], _rankings),
            ("sizes", [*_CELL, *_SIZES], _sizes),
            ("cost", [*_CELL, *_COST], _cost),
        ):
            lines = ((b.dataset, b.architecture, *row, b.test.scope.status) for b in soups for row in rows(b))
            write_csv(folder / f"{name}.csv", [*_BLOCK, *header, "status"], lines)
    if ensembles:
        for name, header, parts in (
            ("curves", list(CURVE_COLUMNS), _curves),
            ("members", ["group", "member", "roc_auc"], _members),
        ):
            lines = ((b.dataset, b.architecture, *row, b.test.scope.status) for b in ensembles for row in parts(b))
            write_csv(folder / f"{name}.csv", [*_BLOCK, *header, "status"], lines)
    pairs: list[tuple[SoupBlock | EnsembleBlock, Pair]] = [(b, pair) for b in soups for pair in b.cells[0][1].pairs]
    pairs += [(block, pair) for block in ensembles for pair in block.pairs]
    if pairs:
        write_csv(
            folder / "paths.csv",
            [*_BLOCK, "pair", "start", "end", "split", *POINT_COLUMNS, "status"],
            (
                (block.dataset, block.architecture, pair.name, *pair.ends, pair.scope.split, *row, pair.scope.status)
                for block, pair in pairs
                for row in pair.path.rows
            ),
        )
    if test:
        ranks = zip(test.strategies, test.result.mean_ranks, strict=True)
        shared = (test.blocks, *_fields(test.result, _FRIEDMAN))
        header = ["strategy", "mean_rank", "blocks", *_FRIEDMAN]
        write_csv(folder / "friedman.csv", header, [(*row, *shared) for row in ranks])


def _fields(record: object, names: Sequence[str]) -> list[object]:
    return [getattr(record, name) for name in names]


def _table(block: SoupBlock) -> Rows:
    for row in block.rows:
        figures = [figure for metric in METRICS for figure in (row.mean(metric), row.std(metric))]
        gain = row.soup_gain
        span = (gain.interval.low, gain.interval.high) if gain and gain.interval else (None, None)
        yield row.strategy, len(block.seeds), block.test.scope.samples, *figures, gain and gain.value, *span


def _scores(block: SoupBlock) -> Rows:
    for row in block.rows:
        for seed, metrics in zip(block.seeds, row.metrics, strict=True):
            yield row.strategy, seed, *_fields(metrics, _SCORES)


def _choices(block: SoupBlock) -> Rows:
    for cell, findings in block.cells:
        for strategy in findings.strategies:
            yield cell.seed, cell.fold, strategy.name, " ".join(strategy.members), strategy.refreshed


def _predictions(block: SoupBlock) -> Rows:
    test, names = block.test, block.test.label_names
    for row in block.rows:
        for seed, votes in zip(block.seeds, row.probabilities.argmax(axis=-1), strict=True):
            for sample, label, vote in zip(test.ids, test.labels, votes, strict=True):
                yield row.strategy, seed, f"0x{sample:016x}", names[label], names[vote]


def _rankings(block: SoupBlock) -> Rows:
    return ((cell.seed, cell.fold, *_fields(item, _RANKING)) for cell, found in block.cells for item in found.ranking)


def _sizes(block: SoupBlock) -> Rows:
    return ((cell.seed, cell.fold, *_fields(item, _SIZES)) for cell, found in block.cells for item in found.sizes)


def _cost(block: SoupBlock) -> Rows:
    return ((cell.seed, cell.fold, *_fields(found.cost, _COST)) for cell, found in block.cells)


def _curves(block: EnsembleBlock) -> Rows:
    return (row for group in block.groups for row in group.rows)


def _members(block: EnsembleBlock) -> Rows:
    return ((g.name, *member) for g in block.groups for member in zip(g.members, g.member_roc_auc, strict=True))
