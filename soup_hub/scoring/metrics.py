"""The metrics, by name."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from soup_hub.errors import SoupError
from soup_hub.options.shared import SelectBy
from soup_hub.scoring.intervals import Rates, interval
from soup_hub.scoring.logits import probabilities
from soup_hub.scoring.rates import Tallies
from soup_hub.store.results import Interval


@dataclass(frozen=True)
class Metric:
    title: str
    of: Callable[[Tallies], float]  # NaN where it is undefined
    interval: Callable[[Tallies], Interval] | None
    percent: bool = True  # how it is shown


def _rate(title: str, rates: Callable[[Tallies], Rates]) -> Metric:
    return Metric(title, lambda tallies: rates(tallies).value, lambda tallies: interval(rates(tallies)))


def _mean_area(tallies: Tallies) -> float:
    return float(tallies.areas[tallies.recall.samples > 0].mean())


def _calibration_interval(tallies: Tallies) -> Interval:
    """Chance only raises the measured error, so only the lower end allows for that."""
    span = interval(tallies.calibration_error)
    return Interval(low=max(0.0, span.low - tallies.calibration_noise), high=span.high)


METRICS = {
    "accuracy": _rate("Accuracy", lambda tallies: tallies.accuracy),
    "balanced_accuracy": _rate("Balanced accuracy", lambda tallies: tallies.recall),
    "precision": _rate("Precision", lambda tallies: tallies.precision),
    "recall": _rate("Recall", lambda tallies: tallies.recall),
    "f1": _rate("F1", lambda tallies: tallies.f1),
    "roc_auc": Metric("ROC-AUC", _mean_area, lambda tallies: interval(tallies.ordering, _mean_area(tallies)), False),
    "loss": Metric("Loss", lambda tallies: tallies.loss, None, False),
    "calibration_error": Metric(
        "Calibration error", lambda tallies: tallies.calibration_error.value, _calibration_interval, False
    ),
    "group_accuracy": _rate("Image accuracy, averaged by patient", lambda tallies: tallies.group_accuracy),
}


def metric_name(select_by: SelectBy) -> str:
    """Its key in `METRICS`."""
    return select_by.replace("-", "_")


def figure(metric: str, scores: ArrayLike, labels: ArrayLike) -> float:
    """One metric of (N, C) probabilities; NaN where it is undefined."""
    truth = np.asarray(labels)
    return METRICS[metric].of(Tallies(np.asarray(scores), truth, np.zeros_like(truth)))


def tallied(logits: ArrayLike, labels: ArrayLike) -> Tallies:
    """A row with a NaN counts as sure that its true class is not the one."""
    scores, truth = probabilities(logits), np.asarray(labels)
    broken = np.isnan(scores).any(axis=1)
    scores[broken] = truth[broken, None] != np.arange(scores.shape[1])
    return Tallies(scores, truth, np.arange(len(truth)))


def selection_score(logits: ArrayLike, labels: ArrayLike, select_by: SelectBy) -> float:
    """What ranks ingredients and chooses among soups, from (N, C) logits."""
    value = METRICS[metric_name(select_by)].of(tallied(logits, labels))
    if np.isnan(value):
        raise SoupError("ROC-AUC needs two classes, and the split that chooses holds one. Pass another --select-by.")
    return value if select_by == "accuracy" else round(value, 12)  # equal means over classes must tie


def finite(value: float) -> float | None:
    """Records hold None where a figure is undefined."""
    return float(value) if np.isfinite(value) else None
