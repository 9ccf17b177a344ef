"""95% intervals for figures that are means of rates, and for paired differences.

The independent units are patients where there are groups, and samples otherwise. Every interval is built from
Clopper-Pearson bounds, and is exactly theirs for a plain proportion. Nothing is drawn at random.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv

from soup_hub.options.shared import SelectBy
from soup_hub.store.results import Difference, Interval, Verdict

MIN_GROUPS = 10  # fewer units give no interval and no verdict
TAIL = 0.025
Values = NDArray[np.float64]
Indices = NDArray[np.int64]
# (K,) how far each class's bound lies from its rate, given a factor on the variances and one on the numbers of units.
Margins = Callable[[float, float], Values]


def units(samples: int, groups: ArrayLike | None) -> Indices:
    """(N,) each sample's unit, numbered from 0."""
    if groups is None:
        return np.arange(samples)
    if np.shape(groups) != (samples,):
        raise ValueError(f"Expected one group for each of {samples} samples, got shape {np.shape(groups)}.")
    return np.unique(np.asarray(groups), return_inverse=True)[1]


def enough_units(unit: Indices) -> bool:
    return bool(unit.max() + 1 >= MIN_GROUPS)


def finite(value: float) -> float | None:
    """Records hold None where a figure is undefined."""
    return float(value) if np.isfinite(value) else None


@dataclass(frozen=True)
class Rates:
    """A figure that is a weighted mean over K classes of each one's mean score. Accuracy has K = 1."""

    scores: Values  # (N,) from `floor` to 1
    classes: Indices  # (N,) the rate that each score counts in
    unit: Indices  # (N,)
    weights: Values  # (K,) how far the figure moves with each rate
    floor: float = 0.0
    unit_size: Values | float = 1.0  # (K,) a unit that the split missed would bring at least this many scores
    unit_reach: Values | float = np.inf  # (K,) and they would lie at most this far from the rate
    centres: Values | None = None  # (K,) the score that leaves the figure unmoved, if that is not the rate

    @cached_property
    def samples(self) -> Indices:
        return np.bincount(self.classes, minlength=len(self.weights))

    @cached_property
    def by_class(self) -> Values:
        """(K,), and 0 for a class without scores."""
        return np.bincount(self.classes, self.scores, len(self.weights)) / self.samples.clip(min=1)

    @property
    def value(self) -> float:
        return float(np.average(self.by_class, weights=self.weights))

    def of_class(self, index: int) -> "Rates | None":
        """That class's rate alone, unless it has no scores."""
        own = self.classes == index
        size = np.broadcast_to(self.unit_size, self.weights.shape)[[index]]
        classes = np.zeros(own.sum(), dtype=np.int64)
        return Rates(self.scores[own], classes, self.unit[own], np.ones(1), self.floor, size) if own.any() else None

    @cached_property
    def clusters(self) -> tuple[Indices, Indices, Indices]:
        """A cluster is one unit's scores in one class: each cluster's class and unit, and (N,) each score's cluster."""
        keys, cluster = np.unique(self.unit * len(self.weights) + self.classes, return_inverse=True)
        return keys % len(self.weights), keys // len(self.weights), cluster

    def by_cluster(self, values: Values | float) -> Values:
        """What each cluster adds to its class's mean of (N,) values."""
        return np.bincount(self.clusters[2], values / self.samples[self.classes]).astype(np.float64)

    def squares(self, by_cluster: Values) -> Values:
        return np.bincount(self.clusters[0], by_cluster**2, len(self.weights)).astype(np.float64)

    @cached_property
    def shares(self) -> Values:
        return self.by_cluster(1.0)

    @cached_property
    def residuals(self) -> Values:
        return self.by_cluster(self.scores - (self.by_class if self.centres is None else self.centres)[self.classes])

    @cached_property
    def concentration(self) -> Values:
        """(K,) one over the number of equal units that a class's unequal ones are worth (Kish)."""
        return self.squares(self.shares)


def interval(rates: Rates, value: float | None = None) -> Interval:
    """Around `value`, which is the rates' own unless given."""
    value = rates.value if value is None else value
    below, above = (_combined(rates, _margins(rates, end)) for end in (rates.floor, 1.0))
    above += rates.weights[rates.samples == 0].sum()  # a rate without scores counts as 0, and could be anything
    return Interval(low=max(rates.floor, value - below), high=min(1.0, value + above))


def proportion(value: float, trials: float) -> Interval:
    low, high = _lowest_share(trials * np.array([value, 1 - value]), np.full(2, trials))
    return Interval(low=min(value, float(low)), high=max(value, 1 - float(high)))


def predictive_interval(calls: Rates, others: Rates) -> Interval:
    """Of a predictive value, from whether each of the `calls` is right, and each of the `others`, the other class.

    The calls alone do not show a large patient who happened to get none. The others' rate counts every patient who
    could give false calls, so each end also allows for as many as that rate's bound does.
    """
    own, rate = interval(calls), interval(others)
    true, false = calls.scores.sum(), len(others.scores) * (1 - np.array([rate.low, rate.high]))
    low, high = true / (true + false).clip(min=1e-12)
    return Interval(low=min(own.low, low), high=max(own.high, high))


@dataclass(frozen=True)
class Gain:
    """One model's score less another's on the same samples, as a sum of what each sample adds to it."""

    metric: SelectBy
    rates: Rates  # of gains from -1 to 1

    @property
    def value(self) -> float:
        counted = 2 if self.metric == "roc-auc" else 1  # a pair is counted by both of its samples
        return float(self.rates.weights @ self.rates.by_class) / counted

    @property
    def by_unit(self) -> Values:
        """A value for each unit, however many scores it has. The standard error of their mean is the gain's."""
        rates, count = self.rates, self.rates.unit.max() + 1
        parts = rates.scores * (rates.weights * count / rates.samples)[rates.classes]
        return np.bincount(rates.unit, parts).astype(np.float64)

    @property
    def difference(self) -> Difference:
        """With its interval and verdict."""
        rates, value = self.rates, self.value
        if not enough_units(rates.unit):
            return Difference(metric=self.metric, value=value, interval=None, verdict=None)
        below, above = (
            max(_combined(rates, _paired_margins(rates, side)), _missed_failures(rates, side)) for side in (1, -1)
        )
        span = Interval(low=max(-1.0, value - below), high=min(1.0, value + above))
        return Difference(metric=self.metric, value=value, interval=span, verdict=verdict_of(span))


def verdict_of(gain: Interval) -> Verdict:
    return "gain" if gain.low > 0 else "loss" if gain.high < 0 else "no demonstrated gain"


def _lowest_share(successes: Values, trials: Values) -> Values:
    """The lower Clopper-Pearson bound, for counts that need not be whole."""
    return betaincinv(successes.clip(min=1e-3), trials - successes + 1, TAIL)  # no success gives 0


def _margins(rates: Rates, end: float) -> Margins:
    """Towards `end`, the lowest or the highest score.

    A few units may all miss the rare one that scores `end`, however well they agree. So they are taken for the worst
    population with their mean and variance: each unit scores either `end` or one other value. That is a proportion.
    """
    distance = abs(rates.by_class - end) * (rates.samples > 0)
    room = np.minimum(distance, rates.unit_reach).clip(min=1e-12)
    count = rates.samples / np.maximum(rates.samples * rates.concentration, rates.unit_size)
    seen = rates.squares(rates.residuals)
    # Units lie closer to their own rate than to the true one. One bound allows for that, but a sum of many would not.
    hidden = distance * max(0.0, 1 - np.average(distance, weights=rates.weights)) * rates.concentration**2

    def margins(spread: float, pooled: float) -> Values:
        trials = count * pooled
        other = room + trials * spread * (seen + (1 - 1 / pooled) * hidden) / room
        return room - other * _lowest_share(trials * room / other, trials)

    return margins


def _paired_margins(gains: Rates, side: int) -> Margins:
    """Downwards for `side` 1, and upwards for -1.

    A difference is how much the units' results differ, times which way they lean, from -1 to 1. The lean's bound is
    that of a sign test, which is McNemar's exact test when the units are samples.
    """
    net = gains.by_cluster(gains.scores)
    differing = replace(gains, scores=abs(net / gains.shares)[gains.clusters[2]], floor=0.0)
    size, value = differing.by_class, side * gains.by_class
    less, more = _margins(differing, 0.0), _margins(differing, 1.0)
    step = (gains.squares(net) / size.clip(min=1e-12)).clip(min=1e-12)  # what a typical unit that differs adds

    def margins(spread: float, pooled: float) -> Values:
        lean = 2 * _lowest_share((size + value) / 2 / (step * spread), size / (step * spread)) - 1
        return np.hypot(value - lean * size, lean * np.where(lean > 0, less(spread, pooled), more(spread, pooled)))

    return margins


def _missed_failures(gains: Rates, side: int) -> float:
    """The least margin. Units that differ a little say nothing of a rare kind on which one model fails outright.

    n units miss a kind whose share is q with a chance of (1 - q)^n, so the margin allows for the q that gives `TAIL`.
    """
    classes, unit, _ = gains.clusters
    shares = np.bincount(unit, gains.shares * gains.weights[classes]) / gains.weights.sum()
    harm = gains.weights @ np.minimum(1 + side * gains.by_class, gains.unit_reach)
    return float(harm * (1 - TAIL ** np.sum(shares**2)))  # Kish


def _combined(rates: Rates, margins: Margins) -> float:
    """The figure's margin, from its classes' added in squares (MOVER), with an allowance for units that they share.

    A bound's allowance for a missed unit is needed once, not once for each class. So where several classes are as
    unsure as the least sure, each is bounded as if it had all their units, and its margin is scaled back.
    """
    alone = rates.weights * margins(1.0, 1.0)
    if len(alone) == 1 or not alone.any():
        return float(alone.sum())
    classes = rates.clusters[0]
    overlap = _inflation(rates, rates.shares * alone[classes] / np.sqrt(rates.concentration[classes]))
    pooled = max(1.0, np.sum(alone**2) / alone.max() ** 2 / overlap)
    spread = _inflation(rates, rates.residuals * rates.weights[classes]) / (pooled * overlap)
    return float(np.sqrt(pooled * overlap * np.sum((rates.weights * margins(spread, pooled)) ** 2)))


def _inflation(rates: Rates, by_cluster: Values) -> float:
    """By what factor a sum of squares grows when each unit's clusters move together."""
    tiny = 1e-18  # so that rounding errors alone give 1
    return float((np.sum(np.bincount(rates.clusters[1], by_cluster) ** 2) + tiny) / (np.sum(by_cluster**2) + tiny))
