"""What each result says, in plain text. The terminal prints a view's body, and a notebook shows all of it."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soup_hub.data.naming import first_few
from soup_hub.records.results import Evaluation, Scope, Status
from soup_hub.records.runs import RunRecord
from soup_hub.records.soups import Candidate, SoupRecord
from soup_hub.report import clinical, statements, wording
from soup_hub.report.numbers import decimal, percent, plural
from soup_hub.report.wording import Table

if TYPE_CHECKING:
    from soup_hub.brewing.pipeline import Soup
    from soup_hub.brewing.verification import Verification
    from soup_hub.cli.digits import Demo
    from soup_hub.inference.exporting import Export
    from soup_hub.inference.prediction import Predictions
    from soup_hub.studies.basins import Basin
    from soup_hub.studies.ensembles import EnsembleCurves
    from soup_hub.studies.pipeline import Study
    from soup_hub.training.inspection import Inspection
    from soup_hub.training.pipeline import Run

Block = str | Table  # a line, which may be blank, or a table

_PREVIEW = 10  # predictions, and classes beside them


@dataclass(frozen=True)
class View:
    title: str
    body: Sequence[Block]
    headline: Sequence[str] = ()  # this and the warnings may be lines of the body
    warnings: Sequence[str] = ()
    status: Status | None = None  # of its figures
    details: Sequence[Table] = ()  # too long for a terminal
    figures: Callable[[], Mapping[str, bytes]] = dict  # PNGs, by file name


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
    return View(
        f"Run of {record.architecture}, {plural(len(rows), 'snapshot')}",
        [(header, rows)],
        warnings=[*_by_image(record.data.group_column), *[wording.UNRECORDED] * (not record.history_complete)],
    )


def _run(run: "Run") -> View:
    place = f"The run is in {run.folder}" + (f" and in the repo {run.repo}." if run.repo else ".")
    return _ending(_run_record(run.record), place)


def _soup_record(record: SoupRecord, candidates: Sequence[Candidate] = ()) -> View:
    """`candidates` are the record's, under the names that the user typed."""
    usable, rejections = _screened(candidates or record.candidates)
    scored, probe = _evaluation(record.evaluation, classes=False), statements.probe(record)
    recipe = [] if record.probe_won else [_recipe(record, len(usable))]
    body: list[Block] = [wording.ranking_rows(usable, "Ingredient", record.settings.select_by), *rejections]
    body += [*_said(probe), *recipe]
    if refreshed := sum(item.refreshed for item in record.candidates):
        body.append(f"In the figures below, BatchNorm statistics are refreshed for {plural(refreshed, 'ingredient')}.")
    if record.temperature != 1:
        body += _said(statements.temperature(record))
    unrecorded = [wording.UNRECORDED] * (not record.history_complete and scored.status != "unverified")
    return replace(
        scored,
        title=f"Soup of {record.architecture}",
        body=[*body, *scored.body],
        headline=[*recipe, *scored.headline],
        warnings=[*scored.warnings, *unrecorded, *_alerts(probe)],
    )


def _soup(soup: "Soup") -> View:
    if soup.record is None:
        usable, rejections = _screened(soup.candidates)
        rows = [[item.name, (item.commit or "local")[:10]] for item in usable]
        caveat = "Dry run: basins and weights are checked only in a real brew."
        title = f"Dry run, {len(usable):,} of {plural(len(soup.candidates), 'candidate')} would be scored"
        return View(title, [(["Would be scored", "Commit"], rows), *rejections, caveat], warnings=[caveat])
    place = f"The soup is in {soup.folder}" + (f" and at {soup.url}" if soup.url else ".")
    return replace(_ending(_soup_record(soup.record, soup.candidates), place), figures=lambda: soup.figures)


def _screened(candidates: Sequence[Candidate]) -> tuple[list[Candidate], list[str]]:
    """The usable ones, and lines on the others."""
    lines = [f"Rejected {item.name}: {item.rejection}" for item in candidates if item.rejection is not None]
    return [item for item in candidates if item.rejection is None], [*lines, ""] if lines else []


def _recipe(record: SoupRecord, usable: int) -> str:
    if len(record.chosen) == 1 and record.chosen[0].name == record.best_single:
        contested = any(trial.size > 1 for trial in record.trials)
        why = "it beat the soups on validation" if contested else "no other was chosen"
        return f"This is a soup of one, the best single ingredient: {why}."
    treatment = {"average": ", with averaged BatchNorm statistics", "refresh": ", with refreshed BatchNorm statistics"}
    return f"{record.method_title}: {len(record.chosen)} of {usable} ingredients{treatment.get(record.batchnorm, '')}."


def _demo(demo: "Demo") -> View:
    return _ending(
        _soup(demo.soup),
        f"Reloaded with plain timm.create_model, it scores {demo.reloaded_accuracy:.1%} on the test images.",
        f"Its card is {demo.soup.folder}/README.md",
    )


def _evaluation(evaluation: Evaluation, *, classes: bool = True) -> View:
    by_class, baseline = wording.class_rows(evaluation.model), statements.baseline(evaluation)
    findings = _said(statements.finding(evaluation), statements.diagnoses(evaluation))
    verdict = wording.verdict_sentence(evaluation)
    body: list[Block] = [wording.metric_rows(evaluation), *[by_class] * classes, *_clinical(evaluation)]
    if evaluation.versus_best_single:
        body.append(wording.difference_rows(evaluation))
    view = _scored("Evaluation", evaluation, [*body, *findings, str(baseline), verdict], [verdict, *findings])
    return replace(
        view,
        warnings=[*view.warnings, *_alerts(baseline)],
        details=[] if classes else [by_class],
        figures=lambda: _confusion(evaluation),
    )


def _clinical(evaluation: Evaluation) -> Iterator[Block]:
    if figures := evaluation.clinical:
        yield from (
            each for each in (clinical.overall_rows(evaluation), *clinical.finding_tables(evaluation)) if each[1]
        )
        yield from _said(statements.threshold(figures.threshold, figures.by_fold))
        yield from (clinical.PREVALENCE_NOTE, "")
        yield from clinical.subgroup_tables(evaluation)


def _confusion(evaluation: Evaluation) -> dict[str, bytes]:
    """The one figure that needs no probabilities, which a record does not keep."""
    from soup_hub.report.class_figures import confusion_figure  # the terminal needs no Matplotlib

    names, caption = [row.label for row in evaluation.model.classes], wording.split_caption(evaluation)
    with tempfile.TemporaryDirectory(prefix="soup_hub-") as folder:
        file = Path(folder, "confusion.png")
        confusion_figure(file, evaluation.model.confusion, names, f"Confusion matrix\n{caption}")
        return {file.name: file.read_bytes()}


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
    verdict = "The soup matches its recipe." if verification.ok else "The soup does NOT match its recipe."
    return View(
        f"Verification, {'passed' if verification.ok else 'FAILED'}",
        [(["Check", "Result", "Detail"], rows), verdict],
        [verdict],
        [f"{name}, {outcome}: {detail}" for name, outcome, detail in rows if outcome != "ok"],
    )


def _basin(result: "Basin") -> View:
    verdict = result.path.verdict
    body: list[Block] = [result.point_table, result.barrier_table, verdict]
    return _reported(_scored(f"Basin of {result.a} and {result.b}", result.scope, body, [verdict]), result)


def _ensembles(result: "EnsembleCurves") -> View:
    notes = [f"{group.name}: {' '.join(group.notes)}" for group in result.groups]
    view = _scored("Ensemble curves", result.scope, [result.curve_table, *notes], notes)
    return _reported(view, result)


def _study(result: "Study") -> View:
    title = f"Study of {plural(len(result.work[1]), 'experiment')}"
    body: list[Block] = [block for heading, table in result.summary for block in (heading, "", table)]
    scopes = [(f"{each.dataset}, {each.architecture}", each.test.scope) for each in result.comparisons]
    if not scopes:
        return _ending(View(title, body), "Dry run: nothing was trained.")
    scopes.sort(key=lambda named: ("leaked", "unverified", "clean").index(named[1].status))  # a repr shows the first
    warnings = [f"{name}: {line}" for name, scope in scopes for line in _doubts(scope)]
    return _reported(View(title, body, warnings=warnings, status=scopes[0][1].status), result)


def _scored(title: str, scope: Scope, body: Iterable[Block], headline: Iterable[str]) -> View:
    """Figures come under the sentence on what was scored."""
    sentence = wording.split_sentence(scope)
    return View(title, [sentence, "", *body], [*headline, sentence], _doubts(scope), scope.status)


def _doubts(scope: Scope) -> list[str]:
    """The sentence on what was scored, if it holds a reason to doubt the figures."""
    flaws = scope.status != "clean", scope.group_column is None, scope.used_for_selection, scope.missing_classes
    return [wording.split_sentence(scope)] * any(flaws)


def _reported(view: View, result: "Basin | EnsembleCurves | Study") -> View:
    return replace(_ending(view, f"The report is {result.folder / 'report.md'}"), figures=lambda: result.figures)


def _ending(view: View, *lines: str) -> View:
    return replace(view, body=[*view.body, *lines], headline=[*view.headline, *lines])


def _by_image(group_column: str | None) -> list[str]:
    return [] if group_column else [f"The data is split by image. {wording.BY_IMAGE}"]


def _said(*found: statements.Statement | None) -> list[str]:
    return [str(each) for each in found if each]


def _alerts(statement: statements.Statement | None) -> list[str]:
    return [str(statement)] if statement and statement.alert else []


_VIEWS: dict[str, Callable[[Any], View]] = {
    "Basin": _basin,
    "Demo": _demo,
    "EnsembleCurves": _ensembles,
    "Evaluation": _evaluation,
    "Export": _export,
    "Inspection": _inspection,
    "Predictions": _predictions,
    "Run": _run,
    "RunRecord": _run_record,
    "Soup": _soup,
    "SoupRecord": _soup_record,
    "Study": _study,
    "Verification": _verification,
}
