"""The tables of an evaluation, a soup, its folds and a run, as text. Those by class are in `class_tables`."""

from collections.abc import Iterable

from soup_hub.options.shared import SelectBy
from soup_hub.report.description import Table
from soup_hub.report.text import Link
from soup_hub.report.wording import (
    REPORTED,
    UNDEFINED,
    change,
    change_unit,
    decimal,
    estimate,
    group_noun,
    metric_title,
    percent,
    score,
    score_name,
    score_title,
    span,
)
from soup_hub.store.results import (
    Evaluation,
)
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import Candidate, Folds, SoupRecord

_COMPARED = {"best_single": "Best single", "ensemble": "Ensemble", "probe": "Linear probe"}


def metric_rows(evaluation: Evaluation, *, recall: bool = False) -> Table:
    """The model, and what a soup is compared with, side by side with 95% intervals in brackets.

    The mean `recall` repeats the balanced accuracy, and only earlier cards have it.
    """
    compared = {title: getattr(evaluation, name) for name, title in _COMPARED.items()}
    columns = {"Soup" if any(compared.values()) else "Model": evaluation.model}
    columns |= {title: metrics for title, metrics in compared.items() if metrics}
    rows = [
        [
            metric_title(name, evaluation),
            *(estimate(metrics, name) for metrics in columns.values()),
        ]
        for name in REPORTED[evaluation.model.task]
        if (name != "recall" or recall) and (name != "group_accuracy" or evaluation.model.group_accuracy is not None)
    ]
    extras = dict.fromkeys(name for metrics in columns.values() for name in metrics.extra)
    rows += [[name, *(decimal(metrics.extra.get(name)) for metrics in columns.values())] for name in extras]
    return ["Metric", *columns], rows


def difference_rows(evaluation: Evaluation) -> Table:
    metric = evaluation.select_by
    rows = [
        [f"Soup minus {title.lower()}", change(found.value, metric), span(found), found.verdict or "no verdict"]
        for name, title in _COMPARED.items()
        if (found := getattr(evaluation, f"versus_{name}"))
    ]
    return [f"Paired difference in {score_name(metric)}", change_unit(metric), "95% interval", "Verdict"], rows


def ranking_rows(candidates: Iterable[Candidate], title: str, metric: SelectBy) -> Table:
    """`title` heads the names."""
    return [title, score_title(metric), "Diversity", "Score rank", "Div. rank", "Sum", "Front", "Chosen"], [
        [
            item.name,
            score(item.score, metric) if metric == "mae" else decimal(item.score),
            decimal(item.diversity, 4),
            *map(str, (item.score_rank, item.diversity_rank)),
            str((item.score_rank or 0) + (item.diversity_rank or 0)),
            str(item.front),
            "" if item.coefficient is None else "yes",
        ]
        for item in candidates
    ]


def ingredient_rows(record: SoupRecord, usable: Iterable[Candidate]) -> Table:
    """The recipe: the `usable` candidates by rank, then any probe, and the shared start if the soup draws on it."""
    metric = record.settings.select_by
    ranked = [
        *((str(item.rank or UNDEFINED), item) for item in usable),
        ("Probe", record.probe),
        ("Start", record.start),
    ]
    return ["Rank", "Ingredient", score_title(metric), "Pinned to", "Coefficient"], [
        [rank, item.name, score(item.score, metric), _pin(item), coefficient(item)] for rank, item in ranked if item
    ]


def _pin(candidate: Candidate) -> str:
    if candidate.repo and candidate.commit:  # both are validated, and hold no markup
        return Link(candidate.commit[:10], f"https://huggingface.co/{candidate.repo}/tree/{candidate.commit}")
    return f"SHA-256 {candidate.digest[:10]}" if candidate.digest else UNDEFINED


def coefficient(candidate: Candidate) -> str:
    if candidate.tensor_coefficients:
        values = [*candidate.tensor_coefficients.values()]
        values += [] if candidate.coefficient is None else [candidate.coefficient]
        return f"{decimal(min(values))} to {decimal(max(values))}, by tensor"
    return "" if candidate.coefficient is None else decimal(candidate.coefficient)


def cost_rows(record: SoupRecord) -> Table:
    cost, size = record.cost, len(record.chosen)
    return ["Model", "Forward passes", "Parameters", "Milliseconds a sample"], [
        ["Soup", "1", f"{cost.parameters:,}", decimal(cost.soup_ms_per_sample, 2)],
        ["Ensemble", str(size), f"{cost.parameters * size:,}", decimal(cost.ensemble_ms_per_sample, 2)],
    ]


def fold_rows(record: SoupRecord, made: Folds, *, named: bool = False) -> Table:
    """Sites are `named` except on a card."""
    metric = record.evaluation.select_by
    counts = ["Samples", f"{group_noun(record.evaluation).capitalize()}s", "Classes", "Ingredients"]
    return ["Site" if made.by_site else "Fold", *counts, score_title(metric), "Best single", "Linear probe"], [
        [
            fold.site if named and fold.site else str(number),
            f"{fold.samples:,}",
            UNDEFINED if fold.groups is None else f"{fold.groups:,}",
            str(fold.classes),
            str(fold.ingredients or "probe"),
            *(score(value, metric) for value in (fold.score, fold.best_single, fold.probe)),
        ]
        for number, fold in enumerate(made.folds)
    ]


def recipe_rows(record: SoupRecord) -> Table:
    return ["No.", "Ingredient", "Coefficient"], [
        [str(number), item.name, coefficient(item)] for number, item in enumerate(record.chosen, 1)
    ]


def model_rows(record: RunRecord | SoupRecord) -> Table:
    metric = record.model_trials[0].select_by
    return ["Model", f"Probe's {score_name(metric)}", "After a short training", "Chosen"], [
        [
            each.base_model or each.architecture,
            score(each.probe, metric),
            score(each.trained, metric),
            "yes" * each.chosen,
        ]
        for each in record.model_trials
    ]


def snapshot_rows(record: RunRecord) -> Table:
    metric, snapshots = record.settings.select_by, record.snapshots
    columns = {
        "Snapshot": [each.name for each in snapshots],
        "Epoch": [str(each.epoch) for each in snapshots],
        "Training loss": [decimal(each.train_loss) for each in snapshots],
        "Validation loss": [decimal(each.loss) for each in snapshots],
    }
    if record.settings.objective != "contrastive":
        if record.data.roles.task in (None, "classes"):
            columns["Validation accuracy"] = [percent(each.accuracy) for each in snapshots]
        if metric != "accuracy":  # or a class that is never found would not show
            scores = [score(each.score, metric) for each in snapshots]
            columns[f"Validation {score_name(metric)}"] = scores
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]
