"""The views of evaluations, and of the soups and cross-validations that hold one."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from soup_hub.report import caveats, folds, statements, wording
from soup_hub.report import clinical_tables as clinical
from soup_hub.report.numbers import plural
from soup_hub.report.view import Block, View, doubts, of_scope, with_lines
from soup_hub.store.results import Evaluation
from soup_hub.store.soups import Candidate, Folds, SoupRecord

if TYPE_CHECKING:
    from soup_hub.commands.brew import Soup
    from soup_hub.commands.cross_validate import CrossValidation
    from soup_hub.commands.demo import Demo


def of_evaluation(
    evaluation: Evaluation, *, classes: bool = True, against: Sequence[statements.Statement] | None = None
) -> View:
    """`against` are the caveats, if they are not just the evaluation's own."""
    known = _said(*(caveats.of_evaluation(evaluation) if against is None else against))
    by_class, baseline = wording.class_rows(evaluation.model), statements.baseline(evaluation)
    findings = _said(statements.finding(evaluation), statements.diagnoses(evaluation))
    verdict = wording.verdict_sentence(evaluation)
    body: list[Block] = [wording.metric_rows(evaluation), *[by_class] * classes, *_clinical(evaluation)]
    if evaluation.versus_best_single:
        body.append(wording.difference_rows(evaluation))
    body += [*findings, *[str(baseline)] * (not baseline.alert), *known, verdict]
    view = of_scope("Evaluation", evaluation, body, [verdict, *findings])
    return replace(
        view,
        warnings=[*known, *view.warnings],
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

    names, caption = [row.label for row in evaluation.model.classes], wording.decision_caption(evaluation, "\n")
    with tempfile.TemporaryDirectory(prefix="soup_hub-") as folder:
        file = Path(folder, "confusion.png")
        confusion_figure(file, clinical.reported_confusion(evaluation), names, f"Confusion matrix\n{caption}")
        return {file.name: file.read_bytes()}


def of_soup(soup: "Soup") -> View:
    if soup.record is None:
        usable, rejections = _screened(soup.candidates)
        rows = [[item.name, (item.commit or "local")[:10]] for item in usable]
        caveat = "Dry run: basins and weights are checked only in a real brew."
        title = f"Dry run, {len(usable):,} of {plural(len(soup.candidates), 'candidate')} would be scored"
        return View(title, [(["Would be scored", "Commit"], rows), *rejections, caveat], warnings=[caveat])
    place = f"The soup is in {soup.folder}" + (f" and at {soup.url}" if soup.url else ".")
    return replace(with_lines(of_record(soup.record, soup.candidates), place), figures=lambda: soup.figures)


def of_record(record: SoupRecord, candidates: Sequence[Candidate] = ()) -> View:
    """`candidates` are the record's, under the names that the user typed."""
    if record.cross_validation:
        return _cross_validated(record, record.cross_validation)
    usable, rejections = _screened(candidates or record.candidates)
    scored, probe = of_evaluation(record.evaluation, classes=False), statements.probe(record)
    recipe = [] if record.probe_won else [_recipe(record, len(usable))]
    ranked = f"These scores, on the {record.settings.split} split, chose the soup and so are optimistic."
    ranking = wording.ranking_rows(usable, "Ingredient", record.settings.select_by)
    body: list[Block] = [ranking, ranked, *rejections, *_said(probe), *recipe]
    if refreshed := sum(item.refreshed for item in record.candidates):
        body.append(f"In the figures below, BatchNorm statistics are refreshed for {plural(refreshed, 'ingredient')}.")
    if record.temperature != 1:
        body += _said(statements.temperature(record))
    return replace(
        scored,
        title=f"Soup of {record.architecture}",
        body=[*body, *scored.body],
        headline=[*recipe, *scored.headline],
        warnings=[*scored.warnings, *_unrecorded(record), *_alerts(probe)],
    )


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


def of_demo(demo: "Demo") -> View:
    return with_lines(
        of_soup(demo.soup),
        f"Reloaded with plain timm.create_model, it scores {demo.reloaded_accuracy:.1%} on the test images.",
        f"Its card is {demo.soup.folder}/README.md",
    )


def of_cross_validation(result: "CrossValidation") -> View:
    soup = result.soup
    assert soup.record and soup.record.cross_validation
    view = with_lines(
        _cross_validated(soup.record, soup.record.cross_validation),
        f"Each sample's prediction is in {result.predictions}",
        f"The final model is in {soup.folder}" + (f" and at {soup.url}" if soup.url else "."),
    )
    return replace(view, figures=lambda: soup.figures)


def _cross_validated(record: SoupRecord, made: Folds) -> View:
    of_test = caveats.of_final_test(record)
    others = [each for each in caveats.of_soup(record) if each not in of_test]
    pooled = of_evaluation(record.evaluation, classes=False, against=others)
    procedure, final = folds.procedure(record), folds.final(record)
    body = [*pooled.body, "", folds.fold_rows(record, named=True), *_said(folds.spread(record), procedure, final)]
    if record.temperature != 1:
        body += _said(folds.temperature(record))
    warnings = [*_said(*of_test), *pooled.warnings, *_alerts(procedure), *_alerts(final), *_unrecorded(record)]
    if made.test:
        tested = of_evaluation(made.test, classes=False, against=of_test)
        body += ["", "The final model itself:", *tested.body]
        warnings += [f"The final model itself: {line}" for line in doubts(made.test)]
    return replace(
        pooled,
        title=f"Cross-validated soup of {record.architecture}",
        body=body,
        headline=[*pooled.headline, *_said(folds.test(record))],
        warnings=warnings,
    )


def _unrecorded(record: SoupRecord) -> list[str]:
    return [wording.UNRECORDED] * (not record.history_complete and record.evaluation.status != "unverified")


def _said(*found: statements.Statement | None) -> list[str]:
    return [str(each) for each in found if each]


def _alerts(statement: statements.Statement | None) -> list[str]:
    return [str(statement)] if statement and statement.alert else []
