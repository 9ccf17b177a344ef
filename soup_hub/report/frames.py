"""The records' tables as DataFrames, with numbers unrounded. The first that a function yields is the main one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pandas import DataFrame

from soup_hub.report.class_tables import by_rule, decided_figures, diagnosed
from soup_hub.report.text import encodable
from soup_hub.report.wording import REPORTED
from soup_hub.store.results import COMPARED_NAMES, ClassMetrics, Decisions, Evaluation, Finding, Interval, Rules
from soup_hub.store.runs import RunRecord, Snapshot
from soup_hub.store.soups import Candidate, Folds, SoupRecord

Frames = Iterator[tuple[str, DataFrame]]

_FOUND = ("sensitivity", "specificity", "ppv", "npv", "average_precision")


def run_frames(record: RunRecord) -> Frames:
    frame = DataFrame(map(dict, record.snapshots), columns=list(Snapshot.model_fields))
    figures = dict.fromkeys(("rate", "train_loss", "accuracy", "loss", "score"), float)
    yield "snapshots", frame.astype(figures).assign(select_by=record.settings.select_by)


def soup_frames(record: SoupRecord, candidates: Sequence[Candidate] = ()) -> Frames:
    if record.cross_validation:
        yield from _cross_validated(record, record.cross_validation)
        return
    scores = {"select_by": record.settings.select_by, "split": record.settings.split}
    yield (
        "ingredients",
        ingredient_frame(candidates or record.candidates).assign(**scores, status=record.validation_status),
    )
    yield from evaluation_frames(record.evaluation)


def _cross_validated(record: SoupRecord, made: Folds) -> Frames:
    """The pooled tables, then any of the final model's own test."""
    yield from evaluation_frames(record.evaluation)
    frame = DataFrame(map(dict, made.folds)).astype(dict.fromkeys(("score", "best_single", "probe"), float))
    yield "folds", frame.drop(columns="digest").reset_index(names="fold").assign(select_by=record.evaluation.select_by)
    yield "ingredients", ingredient_frame(record.candidates)[["name", "coefficient"]]
    if made.test:
        for name, frame in evaluation_frames(made.test):
            yield f"test_{name}", frame.assign(status=made.test.status)


def ingredient_frame(candidates: Iterable[Candidate]) -> DataFrame:
    figures = ("score", "accuracy", "loss", "diversity", "coefficient")
    places = ("rank", "score_rank", "diversity_rank", "front")
    rows = [
        dict(item)
        | {"name": encodable(item.name), "rejection": item.rejection and encodable(item.rejection)}
        | {"chosen": item.position is not None, "score": item.score, "score_rank": item.score_rank}
        for item in candidates
    ]
    frame = DataFrame(rows, columns=["name", "chosen", *figures, *places, "rejection", "repo", "commit"])
    return frame.astype(dict.fromkeys(figures, float) | dict.fromkeys(places, "Int64"))


def evaluation_frames(evaluation: Evaluation) -> Frames:
    for name, frame in _figures(evaluation):
        yield name, frame.assign(split=evaluation.split)


def _figures(evaluation: Evaluation) -> Frames:
    models = {name: metrics for name in ("model", *COMPARED_NAMES) if (metrics := getattr(evaluation, name))}
    rows: list[Any] = [
        (model, name, value, *_ends(metrics.intervals.get(name)))
        for model, metrics in models.items()
        for name, value in ({name: getattr(metrics, name) for name in REPORTED[metrics.task]} | metrics.extra).items()
    ]
    yield "metrics", DataFrame(rows, columns=["model", "metric", "value", "low", "high"]).astype({"value": float})

    classes, labels = evaluation.model.classes, [row.label for row in evaluation.model.classes]
    rates = dict.fromkeys(("precision", "recall", "f1", "roc_auc"), float)
    if evaluation.model.task == "multi-label":
        rows = [
            {"label": row.label, "samples": row.samples} | _estimates(row, ("roc_auc", "average_precision"))
            for row in classes
        ]
        yield "classes", DataFrame(rows)
    else:
        yield "classes", DataFrame(map(dict, classes), columns=["label", "samples", *rates]).astype(rates)

    counts = enumerate(evaluation.model.sparse_confusion)
    rows = [(labels[true], labels[called], count) for true, row in counts for called, count in row.items()]
    yield "confusion", DataFrame(rows, columns=["label", "predicted", "samples"])

    found = {name: each for name in COMPARED_NAMES if (each := getattr(evaluation, f"versus_{name}"))}
    rows = [(name, each.metric, each.value, *_ends(each.interval), each.verdict) for name, each in found.items()]
    yield "differences", DataFrame(rows, columns=["versus", "metric", "value", "low", "high", "verdict"])

    if clinical := evaluation.clinical:
        units = {"images": clinical.images, "patients": diagnosed(evaluation)}
        yield "clinical", DataFrame(row for unit, rules in units.items() if rules for row in _decided(rules, unit=unit))
        rows = [
            row
            for each in clinical.subgroups
            for row in _decided(each, column=each.column, value=each.value, groups=each.groups)
        ]
        if rows:
            yield "subgroups", DataFrame(rows)


def _decided(rules: Rules, **keys: object) -> Iterator[dict[str, object]]:
    """A row for each rule and finding."""
    for rule, decisions in by_rule(rules):
        overall = _estimates(decisions, decided_figures(decisions))
        if not decisions.findings:
            yield keys | {"decision": rule, "samples": decisions.samples} | overall
        for finding in decisions.findings:
            counts = {"samples": decisions.samples, "with_finding": finding.samples, "right": decisions.right}
            figures = _estimates(finding, _FOUND) | overall
            yield keys | {"decision": rule, "finding": finding.label} | counts | figures


def _estimates(figures: Decisions | Finding | ClassMetrics, names: Iterable[str]) -> dict[str, float]:
    found = {}
    for name in names:
        found[name] = np.nan if (value := getattr(figures, name)) is None else value
        found[f"{name}_low"], found[f"{name}_high"] = _ends(figures.intervals.get(name))
    return found


def _ends(interval: Interval | None) -> tuple[float, float]:
    return (interval.low, interval.high) if interval else (np.nan, np.nan)


def text_column(values: Iterable[str | None]) -> list[str | None]:
    """Blanks are missing, and a file's name that is not UTF-8 is spelt as in the CSV files."""
    return [encodable(value) if value else None for value in values]
