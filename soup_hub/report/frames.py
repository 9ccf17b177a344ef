"""Each result's tables as DataFrames, with numbers unrounded. The first that a function yields is the main one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pandas import Categorical, DataFrame, factorize

from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import METRICS
from soup_hub.report.clinical_tables import by_rule, diagnosed
from soup_hub.report.text import encodable, one_line
from soup_hub.report.views import for_class, view_of
from soup_hub.store.results import RIVALS, Decisions, Evaluation, Finding, Interval, Rules
from soup_hub.store.runs import RunRecord, Snapshot
from soup_hub.store.soups import Candidate, Folds, SoupRecord
from soup_hub.studies.csv_files import csv_tables
from soup_hub.studies.interpolation import POINT_COLUMNS
from soup_hub.studies.members import CURVE_COLUMNS

if TYPE_CHECKING:
    from soup_hub.commands.brew import Soup
    from soup_hub.commands.export import Export
    from soup_hub.commands.inspect import Inspection
    from soup_hub.commands.predict import Predictions
    from soup_hub.commands.verify import Verification
    from soup_hub.studies.basin import Basin
    from soup_hub.studies.ensemble import EnsembleCurves
    from soup_hub.studies.study import Study

Frames = Iterator[tuple[str, DataFrame]]

_DECIDED = ("accuracy", "balanced_accuracy", "roc_auc")
_FOUND = ("sensitivity", "specificity", "ppv", "npv", "average_precision")


def as_frame(result: object, table: str | None) -> DataFrame:
    """Status and warnings are columns, since a frame's `attrs` are neither shown nor saved."""
    view, names = view_of(result), []
    for name, frame in for_class(_FRAMES, result)(result):
        if table is None or (isinstance(table, str) and table == name):
            if view.status and "status" not in frame:
                frame["status"] = view.status
            if view.warnings:  # categorical, so that the text is held once
                frame["warnings"] = Categorical.from_codes(
                    np.zeros(len(frame), int), [one_line(" ".join(view.warnings))]
                )
            return frame
        names.append(name)
    raise SoupError(f"This result has no table {table!r}. Choose from {', '.join(names)}.")


def _inspection(found: "Inspection") -> Frames:
    cohort = found.cohort
    assert cohort.copies is not None
    order = np.argsort(cohort.names)
    columns = {"file": cohort.names, "label": cohort.label_texts, "group": cohort.groups, "split": cohort.splits}
    texts = {name: None if values is None else _texts(values[order].tolist()) for name, values in columns.items()}
    yield "samples", DataFrame(texts | {"copies": factorize(cohort.copies[order])[0] + 1})


def _run_record(record: RunRecord) -> Frames:
    frame = DataFrame(map(dict, record.snapshots), columns=list(Snapshot.model_fields))
    figures = dict.fromkeys(("rate", "train_loss", "accuracy", "loss", "score"), float)
    yield "snapshots", frame.astype(figures).assign(select_by=record.settings.select_by)


def _soup_record(record: SoupRecord, candidates: Sequence[Candidate] = ()) -> Frames:
    if record.cross_validation:
        yield from _cross_validated(record, record.cross_validation)
        return
    scores = {"select_by": record.settings.select_by, "split": record.settings.split}
    yield "ingredients", _ingredients(candidates or record.candidates).assign(**scores, status=record.validation_status)
    yield from _evaluation(record.evaluation)


def _soup(soup: "Soup") -> Frames:
    if soup.record is None:
        yield "ingredients", _ingredients(soup.candidates)
    else:
        yield from _soup_record(soup.record, soup.candidates)


def _cross_validated(record: SoupRecord, made: Folds) -> Frames:
    """The pooled tables, then any of the final model's own test."""
    yield from _evaluation(record.evaluation)
    frame = DataFrame(map(dict, made.folds)).astype(dict.fromkeys(("score", "best_single", "probe"), float))
    yield "folds", frame.drop(columns="digest").reset_index(names="fold").assign(select_by=record.evaluation.select_by)
    yield "ingredients", _ingredients(record.candidates)[["name", "coefficient"]]
    if made.test:
        for name, frame in _evaluation(made.test):
            yield f"test_{name}", frame.assign(status=made.test.status)


def _ingredients(candidates: Iterable[Candidate]) -> DataFrame:
    figures = ("score", "accuracy", "loss", "diversity", "coefficient")
    places = ("rank", "score_rank", "diversity_rank", "front")
    rows = [
        dict(item)
        | {"name": encodable(item.name), "rejection": item.rejection and encodable(item.rejection)}
        | {"chosen": item.position is not None, "score": item.merit, "score_rank": item.merit_rank}
        for item in candidates
    ]
    frame = DataFrame(rows, columns=["name", "chosen", *figures, *places, "rejection", "repo", "commit"])
    return frame.astype(dict.fromkeys(figures, float) | dict.fromkeys(places, "Int64"))


def _evaluation(evaluation: Evaluation) -> Frames:
    for name, frame in _figures(evaluation):
        yield name, frame.assign(split=evaluation.split)


def _figures(evaluation: Evaluation) -> Frames:
    models = {name: metrics for name in ("model", *RIVALS) if (metrics := getattr(evaluation, name))}
    rows: list[Any] = [
        (model, name, value, *_ends(metrics.intervals.get(name)))
        for model, metrics in models.items()
        for name, value in ({name: getattr(metrics, name) for name in METRICS} | metrics.extra).items()
    ]
    yield "metrics", DataFrame(rows, columns=["model", "metric", "value", "low", "high"]).astype({"value": float})

    classes, labels = evaluation.model.classes, [row.label for row in evaluation.model.classes]
    rates = dict.fromkeys(("precision", "recall", "f1", "roc_auc"), float)
    yield "classes", DataFrame(map(dict, classes)).astype(rates)

    counts = enumerate(evaluation.model.sparse_confusion)
    rows = [(labels[true], labels[called], count) for true, row in counts for called, count in row.items()]
    yield "confusion", DataFrame(rows, columns=["label", "predicted", "samples"])

    found = {name: each for name in RIVALS if (each := getattr(evaluation, f"versus_{name}"))}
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
        for finding in decisions.findings:
            counts = {"samples": decisions.samples, "with_finding": finding.samples, "right": decisions.right}
            figures = _estimates(finding, _FOUND) | _estimates(decisions, _DECIDED)
            yield keys | {"decision": rule, "finding": finding.label} | counts | figures


def _estimates(figures: Decisions | Finding, names: Iterable[str]) -> dict[str, float]:
    found = {}
    for name in names:
        found[name] = np.nan if (value := getattr(figures, name)) is None else value
        found[f"{name}_low"], found[f"{name}_high"] = _ends(figures.intervals.get(name))
    return found


def _ends(interval: Interval | None) -> tuple[float, float]:
    return (interval.low, interval.high) if interval else (np.nan, np.nan)


def _predictions(found: "Predictions") -> Frames:
    """A class that is named like another column gets its name in `p(...)`."""
    key = found.header[0]
    names = [f"p({name})" if name in (key, "label", "failure", "warnings") else name for name in found.label_names]
    frame = DataFrame(found.probabilities, columns=names, copy=True)
    frame.insert(0, key, _texts(found.files))
    frame.insert(1, "label", found.labels)
    if found.failures:
        frame["failure"] = _texts(found.failures.get(file) for file in found.files)
    yield "predictions", frame


def _export(written: "Export") -> Frames:
    files = _texts(map(str, written.files))
    yield "files", DataFrame({"file": files, "difference": written.difference})


def _verification(verification: "Verification") -> Frames:
    rows = [(check.name, check.passed, check.detail) for check in verification.checks]
    yield "checks", DataFrame(rows, columns=["check", "passed", "detail"]).astype({"passed": "boolean"})


def _basin(result: "Basin") -> Frames:
    yield "path", DataFrame(result.path.rows, columns=POINT_COLUMNS)


def _ensembles(result: "EnsembleCurves") -> Frames:
    yield "curves", DataFrame([row for group in result.groups for row in group.rows], columns=CURVE_COLUMNS)
    rows = [(g.name, *each) for g in result.groups for each in zip(_texts(g.members), g.member_roc_auc, strict=True)]
    yield "members", DataFrame(rows, columns=["group", "member", "roc_auc"])


def _study(result: "Study") -> Frames:
    for name, header, rows in csv_tables(result.soups, result.ensembles, result.ranks):
        yield name, DataFrame(rows, columns=header)
    frame = DataFrame(result.work[1], columns=[title.lower() for title in result.work[0]])
    counts = frame.columns[1:-1]
    frame[counts] = frame[counts].replace(",", "", regex=True).astype(int)
    yield "work", frame


def _texts(values: Iterable[str | None]) -> list[str | None]:
    """Blanks are missing, and a file's name that is not UTF-8 is spelt as in the CSV files."""
    return [encodable(value) if value else None for value in values]


_FRAMES: dict[str, Callable[[Any], Frames]] = {
    "Basin": _basin,
    "CrossValidation": lambda result: _soup(result.soup),
    "Demo": lambda demo: _soup(demo.soup),
    "EnsembleCurves": _ensembles,
    "Evaluation": _evaluation,
    "Export": _export,
    "Inspection": _inspection,
    "Predictions": _predictions,
    "Run": lambda run: _run_record(run.record),
    "RunRecord": _run_record,
    "Soup": _soup,
    "SoupRecord": _soup_record,
    "Study": _study,
    "Verification": _verification,
}
