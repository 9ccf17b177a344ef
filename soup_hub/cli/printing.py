"""Results on stdout."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from soup_hub.cli import is_main
from soup_hub.data.naming import first_few
from soup_hub.report import clinical, folds, statements, wording
from soup_hub.report.numbers import decimal, percent, plural
from soup_hub.report.text import one_line

if TYPE_CHECKING:
    from soup_hub.brewing.pipeline import Soup
    from soup_hub.brewing.verification import Verification
    from soup_hub.cli.digits import Demo
    from soup_hub.records.results import Evaluation
    from soup_hub.records.soups import SoupRecord
    from soup_hub.studies.basins import Basin
    from soup_hub.studies.ensembles import EnsembleCurves
    from soup_hub.studies.pipeline import Study
    from soup_hub.training.inspection import Inspection
    from soup_hub.training.pipeline import Run
    from soup_hub.validation.pipeline import CrossValidation


def say(text: str = "") -> None:
    if is_main():
        print(one_line(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in header:
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*(one_line(str(value)) for value in row))
    # Labels and repo names are text, not markup; and a pipe gets whole lines.
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width, quiet=not is_main()).print(grid)
    say()


def show_inspection(found: "Inspection") -> None:
    for line in (*found.reading, *found.notes, ""):
        say(line)
    table(*found.table)
    for sets, title in ((found.copies, "Near-copies"), (found.disagreeing, "Copies whose labels disagree")):
        examples = first_few((" = ".join(names[:3]) + " = ..." * (len(names) > 3) for names in sets), 3)
        say(
            f"{title}: {sum(map(len, sets)):,} files in {plural(len(sets), 'set')}: {examples}."
            if sets
            else f"{title}: none."
        )
    for split, count in found.left_out.items():
        if count:
            say(f"Never scored: {plural(count, 'sample')} of the {split} split, whose copy or patient is in train.")
    if (site := found.site) is None:
        say("Sites: no column with several was found. --site-column names one.")
    else:
        finding = "predicts" if site.predicts_label else "is not shown to predict"
        say(
            f"Sites: {site.column!r} {finding} the label. Alone it gives a balanced accuracy of "
            f"{percent(site.balanced_accuracy)}, where chance is {percent(site.chance)} (p = {site.p:.2g})."
        )
        if site.predicts_label:
            say("A model may learn the site instead of the class. --test-sites holds one out.")


def show_run(run: "Run") -> None:
    rows = [(s.name, s.epoch, *map(decimal, (s.train_loss, s.loss, s.accuracy))) for s in run.record.snapshots]
    table(["Snapshot", "Epoch", "Training loss", "Validation loss", "Validation accuracy"], rows)
    say(f"The run is in {run.folder}" + (f" and in the repo {run.repo}." if run.repo else "."))


def show_soup(soup: "Soup") -> None:
    usable = [item for item in soup.candidates if item.rejection is None]
    if soup.record is None:
        table(["Would be scored", "Commit"], [(item.name, (item.commit or "local")[:10]) for item in usable])
    else:
        table(*wording.ranking_rows(usable, "Ingredient", soup.record.settings.select_by))
    if rejected := [item for item in soup.candidates if item.rejection is not None]:
        for item in rejected:
            say(f"Rejected {item.name}: {item.rejection}")
        say()
    if (record := soup.record) is None:
        say("Dry run: basins and weights are checked only in a real brew.")
        return
    if probe := statements.probe(record):
        say(str(probe))
    if not record.probe_won:
        say(_recipe(record, len(usable)))
    if refreshed := sum(item.refreshed for item in record.candidates):
        say(f"In the figures below, BatchNorm statistics are refreshed for {plural(refreshed, 'ingredient')}.")
    if record.temperature != 1:
        say(str(statements.temperature(record)))
    show_evaluation(record.evaluation, classes=False)
    say(f"The soup is in {soup.folder}" + (f" and at {soup.url}" if soup.url else "."))


def _recipe(record: "SoupRecord", usable: int) -> str:
    if len(record.chosen) == 1 and record.chosen[0].name == record.best_single:
        contested = any(trial.size > 1 for trial in record.trials)
        why = "it beat the soups on validation" if contested else "no other was chosen"
        return f"This is a soup of one, the best single ingredient: {why}."
    treatment = {"average": ", with averaged BatchNorm statistics", "refresh": ", with refreshed BatchNorm statistics"}
    return f"{record.method_title}: {len(record.chosen)} of {usable} ingredients{treatment.get(record.batchnorm, '')}."


def show_evaluation(evaluation: "Evaluation", *, classes: bool = True) -> None:
    say(wording.split_sentence(evaluation))
    say()
    table(*wording.metric_rows(evaluation))
    if classes:
        table(*wording.class_rows(evaluation.model))
    _show_clinical(evaluation)
    if evaluation.versus_best_single:
        table(*wording.difference_rows(evaluation))
    for statement in filter(None, (statements.finding(evaluation), statements.diagnoses(evaluation))):
        say(str(statement))
    say(str(statements.baseline(evaluation)))
    say(wording.verdict_sentence(evaluation))


def _show_clinical(evaluation: "Evaluation") -> None:
    if (figures := evaluation.clinical) is None:
        return
    for header, rows in (clinical.overall_rows(evaluation), *clinical.finding_tables(evaluation)):
        if rows:
            table(header, rows)
    if threshold := statements.threshold(figures.threshold, figures.by_fold):
        say(str(threshold))
    say(clinical.PREVALENCE_NOTE)
    say()
    for content in clinical.subgroup_tables(evaluation):
        table(*content)


def show_cross_validation(result: "CrossValidation") -> None:
    record = result.soup.record
    assert record is not None
    show_evaluation(result.evaluation, classes=False)
    say()
    table(*folds.fold_rows(record, named=True))
    for statement in filter(None, (each(record) for each in (folds.spread, folds.procedure, folds.final))):
        say(str(statement))
    if record.temperature != 1:
        say(str(folds.temperature(record)))
    if result.test:
        say()
        say("The final model itself:")
        show_evaluation(result.test, classes=False)
    say(f"Each sample's prediction is in {result.predictions}")
    say(f"The final model is in {result.soup.folder}" + (f" and at {result.soup.url}" if result.soup.url else "."))


def show_pooled_json(result: "CrossValidation") -> None:
    by_fold = [fold.model_dump(mode="json") | {"site": fold.site} for fold in result.folds]
    say(json.dumps(_as_json(result.evaluation) | {"folds": by_fold, "test": result.test and _as_json(result.test)}))


def show_json(evaluation: "Evaluation") -> None:
    say(json.dumps(_as_json(evaluation)))


def _as_json(evaluation: "Evaluation") -> dict[str, object]:
    figures = evaluation.model_dump(mode="json")
    model = evaluation.model
    derived = {"baseline": model.baseline.model_dump(), "never_found": [row.label for row in model.never_found]}
    if evaluation.clinical:
        figures["clinical"]["subgroups"] = [each.model_dump(mode="json") for each in evaluation.clinical.subgroups]
    return figures.pop("model") | figures | derived


def show_verification(verification: "Verification") -> None:
    outcomes = {True: "ok", False: "FAILED", None: "not checked"}
    table(["Check", "Result", "Detail"], [(c.name, outcomes[c.passed], c.detail) for c in verification.checks])
    say("The soup matches its recipe." if verification.ok else "The soup does NOT match its recipe.")


def show_demo(demo: "Demo") -> None:
    show_soup(demo.soup)
    say(f"Reloaded with plain timm.create_model, it scores {demo.reloaded_accuracy:.1%} on the test images.")
    say(f"Its card is {demo.soup.folder}/README.md")


def show_basin(result: "Basin") -> None:
    say(wording.split_sentence(result.scope))
    say()
    table(*result.point_table)
    table(*result.barrier_table)
    say(result.path.verdict)
    say(f"The report is {result.folder / 'report.md'}")


def show_ensembles(result: "EnsembleCurves") -> None:
    say(wording.split_sentence(result.scope))
    say()
    table(*result.curve_table)
    for group in result.groups:
        say(f"{group.name}: {' '.join(group.notes)}")
    say(f"The report is {result.folder / 'report.md'}")


def show_study(result: "Study", dry_run: bool) -> None:
    for heading, content in result.summary:
        say(heading)
        say()
        table(*content)
    say("Dry run: nothing was trained." if dry_run else f"The report is {result.folder / 'report.md'}")
