"""The figures of several findings an image. Each is scored where it is known, and their figures are averaged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from soup_hub.metrics.class_rates import ClassRates, class_gain
from soup_hub.metrics.closeness import fields_of
from soup_hub.metrics.curves import average_precision, precision_influence, roc_auc
from soup_hub.metrics.intervals import Gain, Indices, Rates, Values, interval, units
from soup_hub.store.results import ClassMetrics, Interval

FEW = 5  # patients with a finding, below which its own figures say little


def scorable(labels: Indices) -> Indices:
    """The findings that some samples have and some have not. Labels are (N, C), and negative where not known."""
    return np.flatnonzero((labels == 1).any(axis=0) & (labels == 0).any(axis=0))


def mean_area(scores: Values, labels: Indices) -> float:
    areas = [roc_auc(scores[labels[:, at] >= 0, at], labels[labels[:, at] >= 0, at]) for at in scorable(labels)]
    return float(np.mean(areas)) if areas else np.nan


def binary(scores: Values, labels: Indices, unit: Indices, at: int, called: Indices | None = None) -> ClassRates:
    """One finding against its absence. Its units keep their numbers."""
    known = labels[:, at] >= 0
    pairs = np.column_stack([1 - scores[known, at], scores[known, at]])
    return ClassRates(pairs, labels[known, at] if called is None else called[known, at], labels[known, at], unit[known])


def averaged(parts: Sequence[Rates]) -> Rates:
    """The mean of figures on the same patients."""
    starts = np.cumsum([0, *(len(each.weights) for each in parts[:-1])])

    def joined(values: Sequence[Any]) -> Values:
        return np.concatenate([np.broadcast_to(v, each.weights.shape) for v, each in zip(values, parts, strict=True)])

    unit = np.concatenate([each.unit for each in parts])
    return Rates(
        np.concatenate([each.scores for each in parts]),
        np.concatenate([each.classes + start for each, start in zip(parts, starts, strict=True)]),
        units(len(unit), unit),
        joined([each.weights / len(parts) for each in parts]),
        parts[0].floor,
        unit_reach=joined([each.unit_reach for each in parts]),
        centres=joined([each.by_class if each.centres is None else each.centres for each in parts]),
    )


def area_gain(pairs: Sequence[tuple[Values, Values]], labels: Indices, unit: Indices) -> Gain:
    def of(at: int) -> Rates:
        rates = [(binary(a, labels, unit, at), binary(b, labels, unit, at)) for a, b in pairs]
        return class_gain("roc-auc", rates).rates

    unchanged = Rates(np.zeros(1), np.zeros(1, np.int64), np.zeros(1, np.int64), np.ones(1), -1.0)
    return Gain("roc-auc", averaged([*map(of, scorable(labels))] or [unchanged]))


def area_interval(scores: Values, labels: Indices, unit: Indices) -> tuple[float, Interval]:
    value = mean_area(scores, labels)
    return value, interval(averaged([binary(scores, labels, unit, at).ordering for at in scorable(labels)]), value)


def precision_interval(scores: Values, labels: Indices, unit: Indices) -> tuple[float, Interval]:
    """The findings' margins are added in squares, and widened by as much as their patients move them together."""
    rates = [binary(scores, labels, unit, at) for at in scorable(labels)]
    cases = [(each.probabilities[:, 1], each.labels == 1, each.unit) for each in rates]
    values, spans = zip(*(average_precision(*case) for case in cases), strict=True)
    moved = np.array([np.bincount(own, precision_influence(a, b), unit.max() + 1) for a, b, own in cases])
    together = max(1.0, np.sum(moved.sum(axis=0) ** 2) / (np.sum(moved**2) + 1e-18))
    margins = np.array([(value - span.low, span.high - value) for value, span in zip(values, spans, strict=True)])
    mean, (below, above) = float(np.mean(values)), np.sqrt(together * np.sum(margins**2, axis=0)) / len(values)
    return mean, Interval(low=max(0, mean - below), high=min(1, mean + above))


def curve_figures(scores: Values, labels: Indices, unit: Indices) -> dict[str, Any]:
    """The means of ROC-AUC and average precision, and their `intervals`."""
    kinds = {"roc_auc": area_interval, "average_precision": precision_interval} if len(scorable(labels)) else {}
    return fields_of({name: of(scores, labels, unit) for name, of in kinds.items()}, unit)


def by_finding(scores: Values, labels: Indices, unit: Indices, names: Sequence[str]) -> tuple[ClassMetrics, ...]:
    return tuple(
        ClassMetrics(
            label=name,
            samples=(labels[:, at] == 1).sum(),
            groups=len(np.unique(unit[labels[:, at] == 1])),
            masked=(labels[:, at] < 0).sum(),
            **curve_figures(scores[:, [at]], labels[:, [at]], unit),
        )
        for at, name in enumerate(names)
    )
