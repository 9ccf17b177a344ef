"""How figures, metrics and splits are written, in cards and in the terminal alike."""

import math

from soup_hub.metrics.class_metrics import metric_name
from soup_hub.options.shared import SelectBy, TaskName
from soup_hub.store.results import (
    OUT_OF_FOLD,
    ClassMetrics,
    Decisions,
    Difference,
    Evaluation,
    Finding,
    Interval,
    Metrics,
    Scope,
    SiteFigures,
)

UNDEFINED = "n/a"
BY_IMAGE = "If a patient gave several images, the figures may be too high and too certain for new patients."
UNRECORDED = "Some earlier training of these weights has no record, so it may have included validation or test samples."


_OF_CLASSES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "roc_auc": "ROC-AUC",
    "loss": "Loss",
    "calibration_error": "Calibration error",
    "group_accuracy": "Image accuracy, averaged by patient",
}
TITLES = _OF_CLASSES | {
    "average_precision": "Average precision",
    "kappa": "Weighted kappa",
    "within_one": "Within one grade",
    "mae": "Mean absolute error",
    "median_mae": "Mean absolute error of guessing the median",
    "rmse": "RMSE",
    "r2": "R²",
    "bias": "Mean difference",
    "coverage": "Within the prediction interval",
}
REPORTED: dict[TaskName, tuple[str, ...]] = {
    "classes": (*_OF_CLASSES,),
    "ordinal": ("kappa", "within_one", "mae", *_OF_CLASSES),
    "multi-label": ("roc_auc", "average_precision", "loss"),
    "regression": ("mae", "median_mae", "rmse", "r2", "bias"),
}
_DECIMALS = {"roc_auc", "loss", "calibration_error", "average_precision", "kappa", "r2"}
_AMOUNTS = {"mae", "median_mae", "rmse", "bias"}  # in the label's units


def write(value: float | None, name: str) -> str:
    """A figure of this name. Those that are not listed are rates."""
    return (amount if name in _AMOUNTS else decimal if name in _DECIMALS else percent)(value)


def amount(value: float | None) -> str:
    """To three digits, or to the unit."""
    if not value:
        return UNDEFINED if value is None else "0"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def percent(rate: float | None) -> str:
    """A rate from 0 to 1, as in `93.1%`."""
    return UNDEFINED if rate is None else f"{rate * 100:.{_places(rate * 100, 1, (0, 100))}f}%"


def decimal(value: float | None, places: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:.{_places(value, places, (0, 1))}f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _places(value: float, least: int, landmarks: tuple[int, ...]) -> int:
    """Enough decimals that a near miss is not rounded to "perfect" or to "none"."""
    return next((places for places in range(least, least + 4) if round(value, places) not in landmarks), least)


def score_title(metric: SelectBy) -> str:
    return TITLES[metric_name(metric)]


def score_name(metric: SelectBy) -> str:
    """As it is written inside a sentence."""
    title = score_title(metric)
    return title if title.isupper() else title.lower()


def score(value: float | None, metric: SelectBy) -> str:
    """Records hold an error negated, so that a higher score is always better."""
    return write(abs(value) if value and metric == "mae" else value, metric_name(metric))


def score_of(metrics: Metrics, metric: SelectBy) -> str:
    return score(getattr(metrics, metric_name(metric)), metric)


def estimate(figures: Metrics | ClassMetrics | Decisions | Finding | SiteFigures, name: str) -> str:
    """With its interval in brackets, if it has one."""
    return with_interval(getattr(figures, name), figures.intervals.get(name), name)


def with_interval(value: float | None, interval: Interval | None, name: str) -> str:
    return write(value, name) + (f" ({write(interval.low, name)} to {write(interval.high, name)})" if interval else "")


def change(value: float, metric: SelectBy) -> str:
    """With its sign: in percentage points, unless the metric is no percentage."""
    if metric == "mae":
        return "+" * (value > 0) + amount(value)
    value, places = (round(value * 100, 9), 1) if in_points(metric) else (round(value, 11), 3)
    return f"{value:+.{_places(value, places, (0,))}f}" if value else f"{0:.{places}f}"


def change_unit(metric: SelectBy) -> str:
    return "Points" if in_points(metric) else "Difference"


def span(difference: Difference) -> str:
    ends = (difference.interval.low, difference.interval.high) if difference.interval else ()
    return " to ".join(change(end, difference.metric) for end in ends) or UNDEFINED


def metric_title(name: str, evaluation: Evaluation) -> str:
    if name == "group_accuracy":
        return f"Image accuracy, averaged by {evaluation.group_column}"
    return TITLES[name]


def group_noun(scope: Scope) -> str:
    """A patient may give several slides or cases, so those are not called patients."""
    column = (scope.group_column or "").lower()
    nouns = {"patient": "patient", "subject": "patient", "slide": "slide", "lesion": "lesion"}
    return next((noun for word, noun in nouns.items() if word in column), "group")


def split_caption(scope: Scope) -> str:
    """For a figure's title, since a picture travels without its card."""
    optimistic = ", optimistic" if scope.used_for_selection else ""
    where = {"all": "all data", OUT_OF_FOLD: "out of fold"}.get(scope.split, f"{scope.split} split")
    return f"{where}, {plural(scope.samples, 'sample')}, {scope.status}{optimistic}"


def decision_caption(evaluation: Evaluation, gap: str = ", ") -> str:
    """For what shows decisions. Those are the threshold's, where there is one."""
    at_threshold = bool(evaluation.clinical and evaluation.clinical.cutoff) and evaluation.model.task != "regression"
    return split_caption(evaluation) + f"{gap}decided at the threshold" * at_threshold


def in_points(metric: SelectBy) -> bool:
    return metric_name(metric) not in _DECIMALS | _AMOUNTS


def confusion_caption(evaluation: Evaluation) -> str:
    """Only the matrix of two classes follows a threshold."""
    return decision_caption(evaluation, "\n") if len(evaluation.model.classes) == 2 else split_caption(evaluation)
