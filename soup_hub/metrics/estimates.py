"""Figures that are smooth functions of means, with intervals from how far each patient moves them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from soup_hub.metrics.intervals import TAIL, Indices, Values, enough_units, verdict_of
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import Difference, Interval


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: Values  # (N,) how far each sample has moved it; they add up to 0
    unit: Indices  # (N,)

    @classmethod
    def mean(cls, values: Values, unit: Indices) -> Self:
        return cls(float(values.mean()), (values - values.mean()) / len(values), unit)

    def __sub__(self, other: Self) -> Self:
        return replace(self, value=self.value - other.value, influence=self.influence - other.influence)

    def __truediv__(self, other: Self) -> Self:
        """NaN over 0."""
        divisor = other.value or np.nan
        ratio = self.value / divisor
        return replace(self, value=ratio, influence=(self.influence - ratio * other.influence) / divisor)

    @property
    def margin(self) -> float:
        """Student's, over as many equal units as the unequal ones are worth (Kish)."""
        count = max(2.0, len(self.unit) ** 2 / np.sum(np.bincount(self.unit) ** 2))
        return margin_of(float(np.sum(np.bincount(self.unit, self.influence) ** 2)), count)

    @property
    def interval(self) -> Interval:
        return Interval(low=self.value - self.margin, high=self.value + self.margin)


def margin_of(variance: float, count: float) -> float:
    return float(stdtrit(count - 1, 1 - TAIL) * np.sqrt(variance * count / (count - 1)))


def error_interval(value: float, margin: float, least: float = 0) -> Interval:
    """Of a mean error, which rare large errors skew upwards.

    It is bounded as a count of equal errors with the same spread, as by Fay and Feuer. The upper end allows for one
    more, of at least the size `least`.
    """
    if not value or not margin:
        return Interval(low=value, high=value + least * float(gammaincinv(1, 1 - TAIL)))
    size = (margin / ndtri(1 - TAIL)) ** 2 / value
    larger = max(size, least)
    low, high = size * gammaincinv(value / size, TAIL), larger * gammaincinv(value / larger + 1, 1 - TAIL)
    return Interval(low=min(value, low), high=high)


def complement(span: Interval) -> Interval:
    return Interval(low=1 - span.high, high=1 - span.low)


@dataclass(frozen=True)
class MeanGain:
    """How much lower one model's error is than another's, as `Gain` is for rates."""

    metric: SelectBy
    estimate: Estimate

    @property
    def value(self) -> float:
        return self.estimate.value

    @property
    def by_unit(self) -> Values:
        moved = np.bincount(self.estimate.unit, self.estimate.influence)
        return (self.value + moved * len(moved)).astype(np.float64)

    @property
    def difference(self) -> Difference:
        """In the metric itself, so a gain in the mean absolute error is negative."""
        gain = self.estimate
        if not np.isfinite(gain.value):
            return Difference(metric=self.metric, value=0, interval=None, verdict=None)
        shown = replace(gain, value=-gain.value) if self.metric == "mae" else gain
        if not enough_units(gain.unit):
            return Difference(metric=self.metric, value=shown.value, interval=None, verdict=None)
        return Difference(
            metric=self.metric, value=shown.value, interval=shown.interval, verdict=verdict_of(gain.interval)
        )
