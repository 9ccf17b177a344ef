"""A study's numbers, unrounded: the tables of `to_pandas`, each of which is also a CSV file."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from pandas import DataFrame, concat

from soup_hub.report.frames import Frames, text_column
from soup_hub.studies.members import curve_frame, member_frame
from soup_hub.studies.study_results import (
    Comparison,
    EnsembleComparison,
    Pair,
    RankTest,
    SoupComparison,
    SoupMeasurements,
)
from soup_hub.tasks.classification import CLASSIFICATION

COMPARED = ("accuracy", "precision", "recall", "f1")

_SCORES = (*COMPARED, "balanced_accuracy", "roc_auc", "loss", "group_accuracy")
_RANKING = ("name", "rank", "accuracy", "loss", "diversity", "accuracy_rank", "diversity_rank", "front", "coefficient")
_SIZES = ("size", "validation", "test", "ensemble_validation")
_COST = ("parameters", "soup_ms_per_sample", "ensemble_ms_per_sample", "device")
_FRIEDMAN = ("statistic", "tie_corrected", "p_chi_square", "p_tie_corrected", "p_permutation", "critical_difference")


def study_frames(
    soups: Sequence[SoupComparison], ensembles: Sequence[EnsembleComparison], test: RankTest | None
) -> Frames:
    for name, table in _SOUP_TABLES.items() if soups else ():
        yield (
            name,
            _stacked(
                (each, table(each).assign(status=each.test.scope.status, select_by=each.select_by)) for each in soups
            ),
        )
    for name, frame in (("curves", curve_frame), ("members", member_frame)) if ensembles else ():
        yield name, _stacked((each, frame(each.groups).assign(status=each.test.scope.status)) for each in ensembles)
    comparisons: list[Comparison] = [*soups, *ensembles]
    if paths := [(each, _path(pair)) for each in comparisons for pair in each.pairs]:
        yield "paths", _stacked(paths)
    if test:
        ranks = {"strategy": test.strategies, "mean_rank": test.result.mean_ranks, "blocks": test.blocks}
        yield "friedman", DataFrame(ranks | {name: getattr(test.result, name) for name in _FRIEDMAN})


def _stacked(parts: Iterable[tuple[Comparison, DataFrame]]) -> DataFrame:
    frames = [_after(frame, dataset=each.dataset, architecture=each.architecture) for each, frame in parts]
    return concat(frames, ignore_index=True).infer_objects()


def _after(frame: DataFrame, **first_columns: object) -> DataFrame:
    return frame.assign(**first_columns)[[*first_columns, *frame]]


def _path(pair: Pair) -> DataFrame:
    points = pair.path.frame().assign(status=pair.scope.status)
    return _after(points, pair=pair.name, start=pair.ends[0], end=pair.ends[1], split=pair.scope.split)


def _table(comparison: SoupComparison) -> DataFrame:
    rows = []
    for row in comparison.rows:
        figures = [figure for metric in COMPARED for figure in (row.mean(metric), row.std(metric))]
        gain = row.soup_gain
        span = (gain.interval.low, gain.interval.high) if gain and gain.interval else (None, None)
        rows.append(
            [row.strategy, len(comparison.seeds), len(comparison.test.ids), *figures, gain and gain.value, *span]
        )
    spreads = [f"{metric}_{part}" for metric in COMPARED for part in ("mean", "std")]
    return DataFrame(rows, columns=["strategy", "seeds", "samples", *spreads, "soup_gain", "gain_low", "gain_high"])


def _scores(comparison: SoupComparison) -> DataFrame:
    return DataFrame(
        {"strategy": row.strategy, "seed": seed} | {name: getattr(metrics, name) for name in _SCORES}
        for row in comparison.rows
        for seed, metrics in zip(comparison.seeds, row.metrics, strict=True)
    )


def _predictions(comparison: SoupComparison) -> DataFrame:
    test, names = comparison.test, np.array(text_column(comparison.test.label_names))
    samples = {"sample": [f"0x{sample:016x}" for sample in test.ids], "label": names[list(test.labels)]}
    return concat(
        DataFrame({"strategy": row.strategy, "seed": seed, **samples, "predicted": names[votes]})
        for row in comparison.rows
        for seed, votes in zip(comparison.seeds, CLASSIFICATION.decide(row.probabilities), strict=True)
    )


def _choices(comparison: SoupComparison) -> DataFrame:
    frame = _by_experiment(comparison, lambda found: found.strategies, ("name", "members", "refreshed"))
    frame["members"] = frame["members"].map(" ".join)
    return frame.rename(columns={"name": "strategy", "members": "snapshots", "refreshed": "batchnorm_refreshed"})


def _by_experiment(
    comparison: SoupComparison, records: Callable[[SoupMeasurements], Iterable[object]], fields: Sequence[str]
) -> DataFrame:
    rows = [
        [experiment.seed, experiment.fold, *(getattr(record, name) for name in fields)]
        for experiment, found in comparison.experiments
        for record in records(found)
    ]
    return DataFrame(rows, columns=["seed", "fold", *fields]).astype({"fold": "Int64"})


_SOUP_TABLES: dict[str, Callable[[SoupComparison], DataFrame]] = {
    "table": _table,
    "scores": _scores,
    "choices": _choices,
    "predictions": _predictions,
    "rankings": lambda each: _by_experiment(each, lambda found: found.ranking, (*_RANKING, "score", "score_rank")),
    "sizes": lambda each: _by_experiment(each, lambda found: found.sizes, _SIZES),
    "cost": lambda each: _by_experiment(each, lambda found: [found.cost], _COST),
}
