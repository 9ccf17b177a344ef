"""What each record says: an evaluation, the soups and cross-validations that hold one, and a run."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from soup_hub.report import caveats, class_tables, statements, tables, task_statements, wording
from soup_hub.report.description import Block, Description, Figure, Section, Sentence, Statement, present
from soup_hub.report.wording import decimal, plural
from soup_hub.store.results import Evaluation, Scope
from soup_hub.store.runs import PROBE, RunRecord, ingredients_of
from soup_hub.store.soups import Candidate, Folds, SoupRecord

_REJECTIONS = 3  # that are named outside their table
_CURVES = (
    Figure("roc.png", "ROC curves"),
    Figure("precision-recall.png", "Precision against recall"),
    Figure("reliability.png", "Reliability diagram"),
    Figure("predictions.png", "Predictions against labels"),
)
_SELECTION = (Figure("diversity.png", "Score against diversity"), Figure("soup-size.png", "Score against soup size"))
_BATCHNORM = {
    "average": "BatchNorm statistics are averaged like the weights.",
    "refresh": "BatchNorm statistics were refreshed: measured again on training data, after averaging.",
}


def describe_scope(title: str, scope: Scope, headline: Sequence[Sentence]) -> Description:
    """The sentence on what was scored follows the headline, and is a warning if it holds a reason for doubt."""
    doubts = caveats.of_scope(scope)
    return Description(
        title, [*headline, *([] if doubts else [statements.scored_on(scope)])], doubts, status=scope.status
    )


def describe_evaluation(evaluation: Evaluation) -> Description:
    return replace(
        _scored("Evaluation", evaluation, caveats.of_evaluation(evaluation)),
        sections=[
            _results(evaluation, _intervals(evaluation, "training seeds")),
            _classes(evaluation),
            *_subgroups(evaluation),
        ],
    )


def describe_soup(record: SoupRecord, candidates: Sequence[Candidate] = (), *, card: bool = False) -> Description:
    """`candidates` are the record's, under the names that the user typed.

    A `card` may be published, so it names no site or subgroup. It also leaves out the ranks and the timings.
    """
    evaluation, made = record.evaluation, record.cross_validation
    title = f"{'Cross-validated soup' if made else 'Soup'} of {record.architecture}"
    scored = _scored(title, evaluation, caveats.of_soup(record), record.probe_won)
    own = _cross_validated(record, made, card) if made else _brewed(record, candidates or record.candidates, card)
    unrecorded = [] if record.history_complete or evaluation.status == "unverified" else [wording.UNRECORDED]
    old = present(statements.old_intervals(record))
    temperature = statements.temperature(record)
    uncovered = "training seeds" + ", or the cut into folds" * bool(made)
    intervals = None if record.earlier_intervals else _intervals(evaluation, uncovered)
    sections = [
        _results(evaluation, *_comparators(record, candidates), temperature, intervals),
        _classes(evaluation, *(each for each in _CURVES if each.file in record.figures)),
        *own.sections,
        *_model_trials(record, ", the mean of the folds" * bool(made)),
    ]
    if not card:
        cost = present(tables.cost_rows(record), f"Forward time in float32, measured on {record.cost.device}.")
        sections += [*_subgroups(evaluation), Section("Inference cost", cost)]
    return replace(
        scored,
        warnings=[*own.warnings, *scored.warnings, *old, *unrecorded],
        summary=[*scored.summary, *own.summary],
        sections=sections,
    )


def describe_dry_run(candidates: Sequence[Candidate]) -> Description:
    rows = [[item.name, (item.commit or "local")[:10]] for item in candidates if item.rejection is None]
    return Description(
        f"Dry run, {len(rows):,} of {plural(len(candidates), 'candidate')} would be scored",
        warnings=["Dry run: basins and weights are checked only in a real brew."],
        summary=[(["Would be scored", "Commit"], rows), *_rejections(candidates)],
    )


def _scored(title: str, evaluation: Evaluation, against: Sequence[Statement], probe_won: bool = False) -> Description:
    facts = (statements.headline, statements.finding, statements.weakest_class, statements.diagnoses)
    covered = task_statements.coverage(evaluation)
    scoped = describe_scope(
        title,
        evaluation,
        present(*(each(evaluation) for each in facts), covered if covered and not covered.alert else None),
    )
    return replace(
        scoped,
        warnings=[*against, *scoped.warnings] if evaluation.status == "clean" else [*scoped.warnings, *against],
        summary=present(statements.comparison(evaluation, probe_won), statements.loss_to_probe(evaluation)),
        pictures=lambda: _confusion(evaluation) if evaluation.model.exclusive else {},
    )


def _results(evaluation: Evaluation, *notes: Block | None) -> Section:
    baseline, column = statements.baseline(evaluation), evaluation.group_column
    by_group = column and evaluation.model.group_accuracy is not None
    blocks = present(
        tables.metric_rows(evaluation),
        tables.difference_rows(evaluation),
        *notes,
        None if baseline and baseline.alert else baseline,  # then it is a warning
        task_statements.FIGURES[evaluation.model.task],
        f"Image accuracy, averaged by {column}, counts each one equally. It is not a share of right diagnoses."
        if by_group
        else None,
    )
    return Section("Results", blocks)


def _intervals(evaluation: Evaluation, uncovered: str) -> str | None:
    if not evaluation.model.intervals:
        return None
    column = evaluation.group_column
    counted = f"count patients (groups by {column}), not images" if column else "treat images as independent"
    rule = " A gain or a loss needs an interval that excludes zero." if evaluation.versus_best_single else ""
    return f"Brackets hold 95% intervals. They {counted}, and do not cover other hospitals or {uncovered}.{rule}"


def _classes(evaluation: Evaluation, *figures: Figure) -> Section:
    blocks: list[Block] = present(class_tables.class_rows(evaluation.model))
    task = evaluation.model.task
    if found := evaluation.clinical:
        noun = wording.group_noun(evaluation)
        blocks += present(
            f"That table is by the {task_statements.DECISIONS[task]}." if found.threshold else None,
            class_tables.overall_rows(evaluation),
            *class_tables.finding_tables(evaluation),
            statements.threshold(found.threshold, found.by_fold),
            task_statements.how_limits_were_set(found, evaluation.model),
            f"A diagnosis comes from the mean probabilities of a {noun}'s images, by the same rule as an image."
            if class_tables.diagnosed(evaluation)
            else None,
            class_tables.PREVALENCE_NOTE if task != "regression" else None,
        )
    title = f"By {'finding' if task == 'multi-label' else 'class'}" + ", and clinical figures" * bool(found)
    return Section("Predictions" if task == "regression" else title, [*blocks, *figures])


def _subgroups(evaluation: Evaluation) -> list[Section]:
    found = class_tables.subgroup_tables(evaluation)
    return [Section("Subgroups", found)] if found else []


def _comparators(record: SoupRecord, candidates: Sequence[Candidate]) -> Iterator[Sentence]:
    """What each column of the results is."""
    evaluation = record.evaluation
    if record.cross_validation:
        yield (
            "Soup is each fold's soup, on the samples that the fold held out. Best single is the snapshot that did "
            "best on that fold's validation split."
        )
    else:
        refreshed = {item.name for item in record.candidates if item.refreshed}
        how = ", with refreshed BatchNorm statistics" if record.best_single in refreshed else ""
        typed = {stored.name: item.name for stored, item in zip(record.candidates, candidates, strict=False)}
        best = typed.get(record.best_single, record.best_single)
        yield f"Best single is the ingredient that did best on validation, {best}{how}."
    if evaluation.ensemble:
        count = sum(item.refreshed for item in record.chosen)
        how = f" Refreshed BatchNorm statistics: {count} of {len(record.chosen)}." if count else ""
        yield f"Ensemble runs each of the soup's ingredients and averages their outputs.{how}"
    if record.settings.batchnorm == "auto" and any(item.refreshed for item in record.candidates):
        yield "Validation decided for the soup and for each of these, by one rule, whether it is refreshed."
    if evaluation.probe:
        same = " Here the soup is this model." if record.probe_won else ""
        yield f"Linear probe is the base model, unchanged, under a head that was fitted on its features.{same}"
    yield "The soup was scored from its saved files, in float32."


def _brewed(record: SoupRecord, candidates: Sequence[Candidate], card: bool) -> Description:
    """What only a brewed soup says."""
    usable = [item for item in candidates if item.rejection is None]
    rejected = [[item.name, item.rejection] for item in candidates if item.rejection is not None]
    probe, named = statements.probe(record), [] if card else _rejections(candidates)
    if len(named) > _REJECTIONS:
        named[_REJECTIONS:] = [f"Rejected {len(named) - _REJECTIONS:,} more."]
    recipe = present(
        *_method(record),
        tables.ingredient_rows(record, usable),
        "The coefficient is the share in the average. A model without one is not in the soup.",
        statements.selection(record),
        "These scores are with each ingredient's own BatchNorm statistics."
        if any(item.refreshed for item in usable)
        else None,
        None if record.probe_won else probe,
        (["Rejected", "Reason"], rejected),
        *(each for each in _SELECTION if each.file in record.figures),
    )
    ranking: list[Block] = [
        tables.ranking_rows(usable, "Ingredient", record.settings.select_by),
        "Diversity is high for a model that is right where the others are wrong. The first front holds the models "
        "that no other beats on both score and diversity.",
    ]
    return Description(
        "",
        warnings=present(probe) if record.probe_won else [],
        summary=[*present(statements.recipe(record)), *named],
        sections=[Section("Recipe", recipe), *[Section("Ranking", ranking)] * (not card)],
    )


def _rejections(candidates: Sequence[Candidate]) -> list[str]:
    return [f"Rejected {item.name}: {item.rejection}" for item in candidates if item.rejection is not None]


def _method(record: SoupRecord) -> list[Block]:
    settings = record.settings
    flags = f"--method {settings.method} --select-by {settings.select_by}"
    flags += f" --top {settings.top}" if settings.top else ""
    return present(
        f"Method: {record.method_title} ({flags}). Reference: {record.method_reference.rstrip('.')}.",
        "Its soup lost to the linear probe, so nothing was averaged."
        if record.probe_won
        else _BATCHNORM.get(record.batchnorm),
    )


def _cross_validated(record: SoupRecord, made: Folds, card: bool) -> Description:
    """What only a cross-validation says."""
    final = statements.final_model(record, made)
    recipe = present(
        "In each fold, a run was trained and its snapshots were brewed, on a validation split of its own. The final "
        "model is the weighted average below.",
        *_method(record),
        tables.recipe_rows(record),
        "It was checked only for collapse: on the samples that it learned, it does not do clearly worse than the "
        "folds did without them."
        if made.final != "fold"
        else None,
    )
    sections = [Section(f"By {'site' if made.by_site else 'fold'}", [tables.fold_rows(record, made, named=not card)])]
    warnings = [statements.procedure(made), *[final] * bool(final.alert)]
    if tested := made.test:
        doubts = caveats.of_scope(tested)
        warnings += [replace(each, alert="The test of these weights:") for each in doubts]
        scores = tables.metric_rows(tested), class_tables.overall_rows(tested), *class_tables.finding_tables(tested)
        sections.append(
            Section("Test of these weights", present(None if doubts else statements.scored_on(tested), *scores))
        )
    return Description(
        "",
        warnings=warnings,
        summary=present(
            statements.fold_spread(record, made), None if final.alert else final, statements.final_test(made)
        ),
        sections=[*sections, Section("Recipe", recipe)],
    )


def _confusion(evaluation: Evaluation) -> dict[str, bytes]:
    """The one figure that needs no probabilities, which a record does not keep."""
    from soup_hub.report.class_figures import confusion_figure  # the terminal needs no Matplotlib

    names, caption = [row.label for row in evaluation.model.classes], wording.confusion_caption(evaluation)
    with tempfile.TemporaryDirectory(prefix="soup_hub-") as folder:
        file = Path(folder, "confusion.png")
        confusion_figure(file, class_tables.reported_confusion(evaluation), names, f"Confusion matrix\n{caption}")
        return {file.name: file.read_bytes()}


def _model_trials(record: RunRecord | SoupRecord, whose: str = "") -> list[Section]:
    note = (
        f"These are scores on validation{whose}. Each model got a linear probe and two epochs of training, and the "
        "highest score won. They rank the models, and are not what a whole run reaches."
    )
    return [Section("Choice of model", [tables.model_rows(record), note])] if record.model_trials else []


def describe_run(record: RunRecord) -> Description:
    unrecorded = [] if record.history_complete else [wording.UNRECORDED]
    probe = "probe is the base model, frozen, under a linear probe. A soup has to match it."
    has_probe = any(each.name == PROBE for each in record.snapshots)
    snapshots = Section("Snapshots", present(tables.snapshot_rows(record), probe if has_probe else None))
    return Description(
        f"Run of {record.architecture}, {plural(len(record.snapshots), 'snapshot')}",
        present(_best_snapshot(record), _chosen_model(record)),
        [
            *caveats.of_run(record),
            *([] if record.data.split.given else caveats.by_image(record.data.group_column)),
            *unrecorded,
        ],
        sections=[*[snapshots] * bool(record.snapshots), *_model_trials(record)],
    )


def _chosen_model(record: RunRecord) -> str | None:
    count, name = len(record.model_trials), record.base_model or record.architecture
    return f"Of {count} models, {name} did best in a short trial." if count else None


def _best_snapshot(record: RunRecord) -> str:
    trained = ingredients_of(record.snapshots)
    if not trained:
        return "No cycle of training has ended yet."
    best, metric = max(trained, key=lambda snapshot: snapshot.rank_key), record.settings.select_by
    if record.settings.objective == "contrastive":
        return f"The latest snapshot, {trained[-1].name}, has a validation loss of {decimal(trained[-1].loss)}."
    if best.score is None:
        return f"The latest snapshot is {trained[-1].name}. The validation samples had no labels, so brew scores them."
    samples = plural(record.data.sizes.get("validation", 0), "validation sample")
    apart = f", split by {record.data.group_column}" if record.data.group_column else ""
    ahead = [each.score for each in record.snapshots if each.name == PROBE and each.rank_key > best.rank_key]
    probe = "".join(f" The linear probe does better, with {wording.score(score, metric)}." for score in ahead)
    return (
        f"The best snapshot is {best.name}: its {wording.score_name(metric)} is {wording.score(best.score, metric)} "
        f"on {samples}{apart}. That is optimistic, as those samples chose it.{probe} brew gives figures with intervals."
    )
