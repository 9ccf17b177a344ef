"""The metrics of classes, by name, and the records that hold them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soup_hub.metrics.class_rates import ClassRates
from soup_hub.metrics.curves import area_within, average_precision
from soup_hub.metrics.intervals import Indices, Rates, Values, enough_units, finite, interval, predictive_interval
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import ClassMetrics, Decisions, Finding, Interval, Metrics


@dataclass(frozen=True)
class Metric:
    of: Callable[[ClassRates], float]  # NaN where it is undefined
    interval: Callable[[ClassRates], Interval] | None


def _rate(pick: Callable[[ClassRates], Rates]) -> Metric:
    return Metric(lambda rates: pick(rates).value, lambda rates: interval(pick(rates)))


def _mean_area(rates: ClassRates) -> float:
    return float(rates.areas[rates.recall.samples > 0].mean())


def _calibration_interval(rates: ClassRates) -> Interval:
    """Chance only raises the measured error, so only the lower end allows for that."""
    span = interval(rates.calibration_error)
    return Interval(low=max(0.0, span.low - rates.calibration_noise), high=span.high)


METRICS = {
    "accuracy": _rate(lambda rates: rates.accuracy),
    "balanced_accuracy": _rate(lambda rates: rates.recall),
    "precision": _rate(lambda rates: rates.precision),
    "recall": _rate(lambda rates: rates.recall),
    "f1": _rate(lambda rates: rates.f1),
    "roc_auc": Metric(_mean_area, lambda rates: interval(rates.ordering, _mean_area(rates))),
    "loss": Metric(lambda rates: rates.loss, None),
    "calibration_error": Metric(lambda rates: rates.calibration_error.value, _calibration_interval),
    "group_accuracy": _rate(lambda rates: rates.group_accuracy),
}


def metric_name(select_by: SelectBy) -> str:
    """Its key in `METRICS`."""
    return select_by.replace("-", "_")


def all_metrics(rates: ClassRates, label_names: Sequence[str], *, grouped: bool) -> Metrics:
    """Means over classes take those that the split holds.

    One that is held but never predicted has no precision of its own, and counts as 0 in the mean.
    """
    figures = _figures(rates, [name for name in METRICS if grouped or name != "group_accuracy"])
    figures.setdefault("group_accuracy", None)
    confusion: list[dict[int, int]] = [{} for _ in label_names]
    pairs = Counter(zip(rates.labels.tolist(), rates.predicted.tolist(), strict=True))
    for (true, predicted), count in sorted(pairs.items()):
        confusion[true][predicted] = count
    return Metrics(
        **figures,
        classes=tuple(_class_metrics(rates, index, name) for index, name in enumerate(label_names)),
        sparse_confusion=tuple(confusion),
    )


def decision_metrics(rates: ClassRates, shown: Mapping[str, Sequence[int]]) -> Decisions:
    """With each of the `shown` findings, of one class or several, against the rest."""
    findings = tuple(
        finding(
            label,
            rates.probabilities[:, own].sum(axis=1),
            np.isin(rates.predicted, own),
            np.isin(rates.labels, own),
            rates.unit,
        )
        for label, own in shown.items()
    )
    return Decisions(
        **_figures(rates, ("accuracy", "balanced_accuracy", "roc_auc")),
        samples=len(rates.labels),
        classes=len(np.unique(rates.labels)),
        right=int(rates.right.sum()),
        findings=findings,
    )


def finding(label: str, scores: Values, called: NDArray[np.bool_], has: NDArray[np.bool_], unit: Indices) -> Finding:
    """From its (N,) probabilities, where the model `called` it, and where a sample `has` it."""
    binary = ClassRates(np.column_stack([1 - scores, scores]), called.astype(np.int64), has.astype(np.int64), unit)
    rates = {"sensitivity": binary.recall.of_class(1), "specificity": binary.recall.of_class(0)}
    mixed = has.any() and not has.all()  # at a prevalence of 0 or 1, a predictive value says nothing of the model
    if mixed:
        rates |= {"ppv": binary.precision.of_class(1), "npv": binary.precision.of_class(0)}
    values: dict[str, Any] = {name: each.value for name, each in rates.items() if each}
    intervals = {name: interval(each) for name, each in rates.items() if each and enough_units(unit)}
    for name, other in (("ppv", "specificity"), ("npv", "sensitivity")):
        if name in intervals and (calls := rates[name]) and (others := rates[other]):
            intervals[name] = predictive_interval(calls, others)
    if mixed:
        values["average_precision"], span = average_precision(scores, has, unit)
        intervals |= {"average_precision": span} if intervals else {}
    return Finding(label=label, samples=int(has.sum()), **values, intervals=intervals)


def within_sites(rates: ClassRates, sites: Indices) -> dict[str, Any]:
    """The fields of `SiteFigures` that are the model's."""
    curves = {"roc_auc": rates.probabilities}
    if rates.probabilities.shape[1] == 2:  # the area under a decision's two-point curve is its balanced accuracy
        curves["balanced_accuracy"] = np.eye(2)[rates.predicted]
    found = {
        name: area for name, each in curves.items() if (area := area_within(each, rates.labels, sites, rates.unit))
    }
    intervals = {name: span for name, (_, span) in found.items() if enough_units(rates.unit)}
    return {name: value for name, (value, _) in found.items()} | {"intervals": intervals}


def _figures(rates: ClassRates, names: Iterable[str]) -> dict[str, Any]:
    """These metrics, and their `intervals`."""
    values = {name: finite(METRICS[name].of(rates)) for name in names}
    intervals = {
        name: bounds(rates)
        for name, value in values.items()
        if (bounds := METRICS[name].interval) and value is not None and enough_units(rates.unit)
    }
    return {**values, "intervals": intervals}


def _class_metrics(rates: ClassRates, index: int, label: str) -> ClassMetrics:
    samples = int(rates.recall.samples[index])
    precision, recall, f1 = (
        float(each.by_class[index]) if samples and each.samples[index] else None
        for each in (rates.precision, rates.recall, rates.f1)
    )
    area = finite(rates.areas[index])
    return ClassMetrics(label=label, samples=samples, precision=precision, recall=recall, f1=f1, roc_auc=area)
