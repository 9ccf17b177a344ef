"""How near (N,) answers come to (N,) labels that are measurements or grades."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from soup_hub.metrics.estimates import Estimate, complement, error_interval
from soup_hub.metrics.intervals import Indices, Rates, enough_units, finite, interval
from soup_hub.store.results import Interval

Numbers = NDArray[Any]


def absolute_error(answers: Numbers, labels: Numbers, unit: Indices) -> Estimate:
    return Estimate.mean(abs(answers - labels).astype(np.float64), unit)


def disagreement(answers: Numbers, labels: Numbers, unit: Indices) -> Estimate:
    """One less the quadratic weighted kappa: the squared error, over that of the same answers in a random order."""
    by_chance = answers**2 + labels**2 - 2 * (answers * labels.mean() + labels * answers.mean())
    chance = Estimate.mean(by_chance + 2 * answers.mean() * labels.mean(), unit)
    return Estimate.mean((answers - labels) ** 2.0, unit) / chance


def share(happened: np.ndarray, unit: Indices) -> tuple[float, Interval]:
    rates = Rates(happened.astype(np.float64), np.zeros_like(unit), unit, np.ones(1))
    return rates.value, interval(rates)


def of_measurements(answers: Numbers, labels: Numbers, unit: Indices) -> dict[str, Any]:
    """Fields of `Closeness`, and their `intervals`."""
    absolute, squared = absolute_error(answers, labels, unit), Estimate.mean((answers - labels) ** 2, unit)
    bias, squares = Estimate.mean(answers - labels, unit), error_interval(squared.value, squared.margin)
    found = {
        "mae": (absolute.value, error_interval(absolute.value, absolute.margin)),
        "rmse": (np.sqrt(squared.value), Interval(low=np.sqrt(squares.low), high=np.sqrt(squares.high))),
        "bias": (bias.value, bias.interval),
    }
    if np.ptp(labels):
        left = squared / Estimate.mean((labels - labels.mean()) ** 2, unit)
        found["r2"] = 1 - left.value, complement(error_interval(left.value, left.margin))
    return fields_of(found, unit) | {"median_mae": float(abs(labels - np.median(labels)).mean())}


def of_grades(answers: Numbers, labels: Numbers, unit: Indices) -> dict[str, Any]:
    """Likewise."""
    absolute, left, one = (
        absolute_error(answers, labels, unit),
        disagreement(answers, labels, unit),
        1 / (unit.max() + 1),
    )
    found = {
        "mae": (absolute.value, error_interval(absolute.value, absolute.margin, one)),
        "within_one": share(abs(answers - labels) <= 1, unit),
    }
    if np.ptp(labels):
        span = complement(error_interval(left.value, left.margin, one / (2 * labels.var())))
        found["kappa"] = 1 - left.value, Interval(low=max(-1, span.low), high=span.high)
    return fields_of(found, unit)


def fields_of(found: dict[str, tuple[float, Interval]], unit: Indices) -> dict[str, Any]:
    intervals = {name: span for name, (_, span) in found.items() if enough_units(unit)}
    return {name: finite(value) for name, (value, _) in found.items()} | {"intervals": intervals}
