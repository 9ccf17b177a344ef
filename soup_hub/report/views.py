"""Which view each result has, and those of the results that hold no evaluation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from soup_hub.errors import first_few
from soup_hub.report import caveats, wording
from soup_hub.report.numbers import decimal, percent, plural
from soup_hub.report.soup_views import of_cross_validation, of_demo, of_evaluation, of_record, of_soup
from soup_hub.report.view import Block, View, doubts, of_scope, with_lines
from soup_hub.store.runs import RunRecord

if TYPE_CHECKING:
    from soup_hub.commands.export import Export
    from soup_hub.commands.inspect import Inspection
    from soup_hub.commands.predict import Predictions
    from soup_hub.commands.train import Run
    from soup_hub.commands.verify import Verification
    from soup_hub.studies.basin import Basin
    from soup_hub.studies.ensemble import EnsembleCurves
    from soup_hub.studies.study import Study

_PREVIEW = 10  # predictions, and classes beside them


def view_of(result: object) -> View:
    return for_class(_VIEWS, result)(result)


def for_class(functions: Mapping[str, Callable[[Any], Any]], result: object) -> Callable[[Any], Any]:
    """By name, so that showing one result does not import the code of all the others."""
    return next(functions[kind.__name__] for kind in type(result).__mro__ if kind.__name__ in functions)


def _inspection(found: "Inspection") -> View:
    cohort = found.cohort
    copies, disagreeing = _sets("Near-copies", found.copies), _sets("Copies whose labels disagree", found.disagreeing)
    unscored = [
        f"Never scored: {plural(count, 'sample')} of the {split} split, whose copy or patient is in train."
        for split, count in found.left_out.items()
        if count
    ]
    if (site := found.site) is None:
        sites = ["Sites: no column with several was found. --site-column names one."]
    else:
        finding = "predicts" if site.predicts_label else "is not shown to predict"
        sites = [
            f"Sites: {site.column!r} {finding} the label. Alone it gives a balanced accuracy of "
            f"{percent(site.balanced_accuracy)}, where chance is {percent(site.chance)} (p = {site.p:.2g}).",
            *["A model may learn the site instead of the class. --test-sites holds one out."] * site.predicts_label,
        ]
    warnings = [*_by_image(cohort.group_column), *(sites if site and site.predicts_label else ()), *unscored]
    return View(
        f"Inspection of {plural(len(cohort), 'sample')}",
        [*found.reading, *found.notes, "", found.table, copies, disagreeing, *unscored, *sites],
        found.reading,
        [*warnings, *[disagreeing] * bool(found.disagreeing), *found.notes],
    )


def _sets(title: str, sets: Sequence[Sequence[str]]) -> str:
    if not sets:
        return f"{title}: none."
    examples = first_few((" = ".join(names[:3]) + " = ..." * (len(names) > 3) for names in sets), 3)
    return f"{title}: {sum(map(len, sets)):,} files in {plural(len(sets), 'set')}: {examples}."


def _run_record(record: RunRecord) -> View:
    header = ["Snapshot", "Epoch", "Training loss", "Validation loss", "Validation accuracy"]
    rows = [[s.name, str(s.epoch), *map(decimal, (s.train_loss, s.loss, s.accuracy))] for s in record.snapshots]
    if record.settings.select_by != "accuracy":  # or a class that is never found would not show
        header.append(f"Validation {record.settings.select_by.replace('-accuracy', ' accuracy')}")
        rows = [[*row, decimal(snapshot.score)] for row, snapshot in zip(rows, record.snapshots, strict=True)]
    against = [str(each) for each in caveats.of_run(record)]
    return View(
        f"Run of {record.architecture}, {plural(len(rows), 'snapshot')}",
        [(header, rows), *against],
        warnings=[
            *against,
            *_by_image(record.data.group_column),
            *[wording.UNRECORDED] * (not record.history_complete),
        ],
    )


def _run(run: "Run") -> View:
    place = f"The run is in {run.folder}" + (f" and in the repo {run.repo}." if run.repo else ".")
    return with_lines(_run_record(run.record), place)


def _predictions(found: "Predictions") -> View:
    noun, failures, rule = found.header[0], found.failures, found.threshold
    first = islice(zip(found.files, found.labels, found.probabilities, strict=True), _PREVIEW)
    titles = found.label_names if len(found.label_names) <= _PREVIEW else ("Highest probability",)
    rows = [
        [file, label, *map(decimal, row if len(row) <= _PREVIEW else [row.max()])]
        if label is not None
        else [file, "no prediction", *[""] * len(titles)]
        for file, label, row in first
    ]
    causes = first_few((f"{file} ({cause})" for file, cause in failures.items()), 3)
    decided = f"{rule.positive} where its probability is at least {rule.value!r}" if rule else "the arg max"
    return View(
        f"Predictions for {plural(len(found.files), noun)}",
        [([noun, "label", *titles], rows), *[f"These are the first {_PREVIEW}."] * (len(found.files) > _PREVIEW)],
        [f"The label is {decided}."],
        [f"No prediction for {plural(len(failures), noun)}: {causes}."] * bool(failures),
    )


def _export(written: "Export") -> View:
    lines = [
        f"Wrote {' and '.join(map(str, written.files))}.",
        f"On the images of its check, its logits are within {written.difference:.1g} of timm's.",
    ]
    if written.threshold and not written.warnings:
        lines.append("Its metadata holds the soup's threshold, which the program that runs it has to apply.")
    return View("Export", lines, lines, written.warnings)


def _verification(verification: "Verification") -> View:
    outcomes = {True: "ok", False: "FAILED", None: "not checked"}
    rows = [[check.name, outcomes[check.passed], check.detail] for check in verification.checks]
    failed = {check.name for check in verification.checks if check.passed is False}
    if failed == {"Data"}:
        verdict = "The soup matches its recipe, but this is NOT the data that its card scored. Check --dataset."
    elif failed and failed <= {"Data", "Card", "Figures"}:
        verdict = "The weights match their recipe, but the card's figures are NOT confirmed."
    else:
        verdict = "The soup does NOT match its recipe." if failed else "The soup matches its recipe."
    return View(
        f"Verification, {'passed' if verification.ok else 'FAILED'}",
        [(["Check", "Result", "Detail"], rows), verdict],
        [verdict],
        [f"{name}, {outcome}: {detail}" for name, outcome, detail in rows if outcome != "ok"],
    )


def _basin(result: "Basin") -> View:
    verdict = result.path.verdict
    body: list[Block] = [result.point_table, result.barrier_table, verdict]
    return _reported(of_scope(f"Basin of {result.a} and {result.b}", result.scope, body, [verdict]), result)


def _ensembles(result: "EnsembleCurves") -> View:
    notes = [f"{group.name}: {' '.join(group.notes)}" for group in result.groups]
    view = of_scope("Ensemble curves", result.scope, [result.curve_table, *notes], notes)
    return _reported(view, result)


def _study(result: "Study") -> View:
    title = f"Study of {plural(len(result.work[1]), 'experiment')}"
    body: list[Block] = [block for heading, table in result.summary for block in (heading, "", table)]
    scopes = [(f"{each.dataset}, {each.architecture}", each.test.scope) for each in result.comparisons]
    if not scopes:
        return with_lines(View(title, body), "Dry run: nothing was trained.")
    scopes.sort(key=lambda named: ("leaked", "unverified", "clean").index(named[1].status))  # a repr shows the first
    warnings = [f"{name}: {line}" for name, scope in scopes for line in doubts(scope)]
    return _reported(View(title, body, warnings=warnings, status=scopes[0][1].status), result)


def _reported(view: View, result: "Basin | EnsembleCurves | Study") -> View:
    return replace(with_lines(view, f"The report is {result.folder / 'report.md'}"), figures=lambda: result.figures)


def _by_image(group_column: str | None) -> list[str]:
    return [] if group_column else [f"The data is split by image. {wording.BY_IMAGE}"]


_VIEWS: dict[str, Callable[[Any], View]] = {
    "Basin": _basin,
    "CrossValidation": of_cross_validation,
    "Demo": of_demo,
    "EnsembleCurves": _ensembles,
    "Evaluation": of_evaluation,
    "Export": _export,
    "Inspection": _inspection,
    "Predictions": _predictions,
    "Run": _run,
    "RunRecord": _run_record,
    "Soup": of_soup,
    "SoupRecord": of_record,
    "Study": _study,
    "Verification": _verification,
}
