"""An evaluation's figures in words and in tables, as plain text."""

from collections.abc import Iterable

from soup_hub.metrics.class_metrics import METRICS, metric_name
from soup_hub.options.shared import SelectBy
from soup_hub.report.numbers import UNDEFINED, decimal, percent, plural, points, signed
from soup_hub.report.text import Link
from soup_hub.store.results import (
    OUT_OF_FOLD,
    Decisions,
    Difference,
    Evaluation,
    Finding,
    Metrics,
    Scope,
    SiteFigures,
)
from soup_hub.store.soups import Candidate, SoupRecord

Table = tuple[list[str], list[list[str]]]  # header, rows

_COMPARED = {"best_single": "Best single", "ensemble": "Ensemble", "probe": "Linear probe"}
BY_IMAGE = "If a patient gave several images, the figures may be too high and too certain for new patients."
UNRECORDED = "Some earlier training of these weights has no record, so it may have included validation or test samples."


def score_sentence(evaluation: Evaluation) -> str:
    """The model's score. It is never quoted without its interval, or without what is wrong with it."""
    model, metric = evaluation.model, evaluation.select_by
    stated = f"{score_title(metric)} is {score_of(model, metric)}"
    if interval := model.intervals.get(metric_name(metric)):
        ends = f"{score(interval.low, metric)} to {score(interval.high, metric)}"
        return f"{stated} (95% interval {ends}){_caveat(evaluation)}."
    reason = f"it would mislead with only {_units(evaluation)} (it takes ten)"
    return f"{stated}{_caveat(evaluation)}, with no interval: {reason}."


def verdict_sentence(evaluation: Evaluation) -> str | None:
    """Whether the soup beats its best single ingredient, if it has one."""
    difference, metric = evaluation.versus_best_single, evaluation.select_by
    if difference is None or evaluation.best_single is None:
        return None
    scores = " against ".join(score_of(each, metric) for each in (evaluation.model, evaluation.best_single))
    gap = f"{scores}, or {change(difference.value, metric)}{' points' if _in_points(metric) else ''}"
    if difference.interval and difference.verdict:
        verdict = f"{difference.verdict}{_caveat(evaluation)} ({gap}; 95% interval {span(difference)})."
    elif evaluation.model.intervals:
        verdict = f"no verdict ({gap}). That is from its card; an interval needs the ingredients."
    else:
        verdict = f"no verdict ({gap}), as there is no interval."
    return f"Compared with its best single ingredient: {verdict}"


def score_title(metric: SelectBy) -> str:
    return METRICS[metric_name(metric)].title


def score_name(metric: SelectBy) -> str:
    """As it is written inside a sentence."""
    title = score_title(metric)
    return title if title.isupper() else title.lower()


def score(value: float | None, metric: SelectBy) -> str:
    return percent(value) if _in_points(metric) else decimal(value)


def score_of(metrics: Metrics, metric: SelectBy) -> str:
    return score(getattr(metrics, metric_name(metric)), metric)


def change(value: float, metric: SelectBy) -> str:
    """With its sign: in percentage points, unless the metric is no percentage."""
    return points(value) if _in_points(metric) else signed(value)


def change_unit(metric: SelectBy) -> str:
    return "Points" if _in_points(metric) else "Difference"


def span(difference: Difference) -> str:
    ends = (difference.interval.low, difference.interval.high) if difference.interval else ()
    return " to ".join(change(end, difference.metric) for end in ends) or UNDEFINED


def split_sentence(scope: Scope) -> str:
    """What was scored, and every reason to doubt the figures."""
    where = {"all": "all of the data", OUT_OF_FOLD: "out-of-fold predictions"}.get(
        scope.split, f"the {scope.split} split"
    )
    size = plural(scope.samples, "sample")
    if scope.group_column is None:
        sentences = [f"Scored on {where}: {size}, split by image.", BY_IMAGE]
    else:
        sentences = [f"Scored on {where}: {size} in {_units(scope)}."]
    sentences.append(f"The figures are {scope.status}. {scope.status_reason.rstrip('.')}.")
    if scope.used_for_selection:
        sentences.append("These samples also chose the model, so the figures are optimistic.")
    if scope.left_out:
        left_out = plural(scope.left_out, "sample")
        sentences.append(f"Left out: {left_out} seen in training or selection, or from a patient who was.")
    if scope.unlabelled:
        sentences.append(f"Not scored: {plural(scope.unlabelled, 'unlabelled sample')}.")
    if scope.missing_classes:
        sentences.append(f"Classes missing from this split, and so untested: {', '.join(scope.missing_classes)}.")
    return " ".join(sentences)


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
            *(estimate(metrics, name, METRICS[name].percent) for metrics in columns.values()),
        ]
        for name in METRICS
        if (name != "recall" or recall) and (name != "group_accuracy" or evaluation.model.group_accuracy is not None)
    ]
    extras = dict.fromkeys(name for metrics in columns.values() for name in metrics.extra)
    rows += [[name, *(decimal(metrics.extra.get(name)) for metrics in columns.values())] for name in extras]
    return ["Metric", *columns], rows


def estimate(figures: Metrics | Decisions | Finding | SiteFigures, name: str, as_percent: bool = True) -> str:
    """With its interval in brackets, if it has one."""
    write = percent if as_percent else decimal
    interval = figures.intervals.get(name)
    return write(getattr(figures, name)) + (f" ({write(interval.low)} to {write(interval.high)})" if interval else "")


def metric_title(name: str, evaluation: Evaluation) -> str:
    if name == "group_accuracy":
        return f"Image accuracy, averaged by {evaluation.group_column}"
    return METRICS[name].title


def group_noun(scope: Scope) -> str:
    """A patient may give several slides or cases, so those are not called patients."""
    column = (scope.group_column or "").lower()
    nouns = {"patient": "patient", "subject": "patient", "slide": "slide", "lesion": "lesion"}
    return next((noun for word, noun in nouns.items() if word in column), "group")


def difference_rows(evaluation: Evaluation) -> Table:
    metric = evaluation.select_by
    rows = [
        [f"Soup minus {title.lower()}", change(found.value, metric), span(found), found.verdict or "no verdict"]
        for name, title in _COMPARED.items()
        if (found := getattr(evaluation, f"versus_{name}"))
    ]
    return [f"Paired difference in {score_name(metric)}", change_unit(metric), "95% interval", "Verdict"], rows


def class_rows(metrics: Metrics) -> Table:
    """One row a class, numbered as the model's outputs are."""
    rows = []
    for index, row in enumerate(metrics.classes):
        figures = [percent(row.precision), percent(row.recall), percent(row.f1), decimal(row.roc_auc)]
        rows.append([str(index), row.label, f"{row.samples:,}", *(figures if row.samples else ["missing"] * 4)])
    return ["No.", "Class", "Samples", "Precision", "Recall", "F1", "ROC-AUC"], rows


def ranking_rows(candidates: Iterable[Candidate], title: str, metric: SelectBy) -> Table:
    """`title` heads the names."""
    return [title, score_title(metric), "Diversity", "Score rank", "Div. rank", "Sum", "Front", "Chosen"], [
        [
            item.name,
            decimal(item.score),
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


def split_caption(scope: Scope) -> str:
    """For a figure's title, since a picture travels without its card."""
    optimistic = ", optimistic" if scope.used_for_selection else ""
    where = {"all": "all data", OUT_OF_FOLD: "out of fold"}.get(scope.split, f"{scope.split} split")
    return f"{where}, {plural(scope.samples, 'sample')}, {scope.status}{optimistic}"


def decision_caption(evaluation: Evaluation, gap: str = ", ") -> str:
    """For what shows decisions. Those are the threshold's, where there is one."""
    at_threshold = bool(evaluation.clinical and evaluation.clinical.threshold)
    return split_caption(evaluation) + f"{gap}decided at the threshold" * at_threshold


def _caveat(evaluation: Evaluation) -> str:
    flaws = [] if evaluation.status == "clean" else [f"{evaluation.status} figures"]
    flaws += ["the samples that chose the soup"] if evaluation.used_for_selection else []
    return f", on {' from '.join(flaws)}" if flaws else ""


def _units(scope: Scope) -> str:
    """What an interval counts as independent."""
    if scope.group_column is None or scope.groups is None:
        return plural(scope.samples, "sample")
    return f"{plural(scope.groups, 'group')} by {scope.group_column}"


def _in_points(metric: SelectBy) -> bool:
    return METRICS[metric_name(metric)].percent
