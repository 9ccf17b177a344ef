"""Predictions of one class a sample, as the rates that metrics, intervals and paired differences are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from soup_hub.metrics.curves import placements, roc_auc
from soup_hub.metrics.intervals import Gain, Indices, Rates, Values
from soup_hub.options.shared import SelectBy

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class ClassRates:
    probabilities: Values  # (N, C)
    predicted: Indices  # (N,) by any rule
    labels: Indices  # (N,)
    unit: Indices  # (N,)

    @cached_property
    def right(self) -> Values:
        return ((self.predicted == self.labels) & ~np.isnan(self.probabilities).any(axis=1)).astype(np.float64)

    @cached_property
    def accuracy(self) -> Rates:
        return _one_rate(self.right, self.unit)

    @cached_property
    def group_accuracy(self) -> Rates:
        by_unit = np.bincount(self.unit, self.right) / np.bincount(self.unit)
        return _one_rate(by_unit, np.arange(len(by_unit)))

    @cached_property
    def recall(self) -> Rates:
        held = np.bincount(self.labels, minlength=self.probabilities.shape[1]) > 0
        return Rates(self.right, self.labels, self.unit, held / held.sum())

    @cached_property
    def precision(self) -> Rates:
        return Rates(self.right, self.predicted, self.unit, self.recall.weights, unit_size=self._unit_size)

    @cached_property
    def f1(self) -> Rates:
        """Each sample counts twice: in its true class, and in its predicted one."""
        right, unit, classes = np.tile(self.right, 2), np.tile(self.unit, 2), np.append(self.labels, self.predicted)
        return Rates(right, classes, unit, self.recall.weights, unit_size=2 * self._unit_size)

    @cached_property
    def areas(self) -> Values:
        """(C,) ROC-AUC of each class against the rest; NaN where it is undefined."""
        areas = np.full(self.probabilities.shape[1], np.nan)
        held = np.flatnonzero(self.recall.samples)
        if len(held) > 1 and np.isfinite(self.probabilities).all():
            areas[held] = [roc_auc(self.probabilities[:, index], self.labels == index) for index in held]
        return areas

    @cached_property
    def ordering(self) -> Rates:
        """What moves the mean ROC-AUC: each sample's placements, as a positive of its class and a negative of the rest.

        A pair has two samples, so the weights add up to 2.
        """
        samples, held = self.recall.samples, np.flatnonzero(self.recall.samples)
        scores, (weights, centres, mistaken) = np.zeros(len(self.labels)), np.zeros((3, len(samples)))
        for index in held:
            own = np.arange(len(samples)) == index
            weight = np.where(own, 1, samples / (len(self.labels) - samples[index])) / len(held)
            scores += weight[self.labels] * placements(self.probabilities[:, index], self.labels == index)
            centres += weight * self.areas[index]
            weights += weight
            mistaken = np.maximum(mistaken, weight * ~own)
        total = np.where(samples, weights, 1)
        reach = (1 / len(held) + mistaken) / total  # at worst a sample is last in its class, and first in one other
        scores /= total[self.labels]
        return Rates(scores, self.labels, self.unit, weights, unit_reach=reach, centres=centres / total)

    @cached_property
    def loss(self) -> float:
        """Cross-entropy in nats."""
        given = self.probabilities[np.arange(len(self.labels)), self.labels]
        return float(-np.log(given.clip(min=np.finfo(np.float64).tiny)).mean())

    @cached_property
    def calibration_error(self) -> Rates:
        """Confidence less correctness, with the sign that makes each bin's sum positive."""
        bins, gaps = self._gaps
        return _one_rate(gaps * np.sign(np.bincount(bins, gaps))[bins], self.unit, floor=-1.0)

    @cached_property
    def calibration_noise(self) -> float:
        """How much of the calibration error chance could explain: a bin's gap counts whichever way it falls."""
        bins, gaps = self._gaps
        sums = np.bincount(self.unit * CALIBRATION_BINS + bins, gaps, (self.unit.max() + 1) * CALIBRATION_BINS)
        by_unit = sums.reshape(-1, CALIBRATION_BINS) / len(gaps)
        gap, variance = abs(by_unit.sum(axis=0)), np.sum(by_unit**2, axis=0)
        # Taking the variance off once would make the square unbiased, but would leave its clipped root too high.
        return float(np.sum(gap - np.sqrt((gap**2 - 2 * variance).clip(min=0))))

    @cached_property
    def _gaps(self) -> tuple[Indices, Values]:
        confidence = self.probabilities.max(axis=1)
        bins = np.clip(np.ceil(confidence * CALIBRATION_BINS).astype(np.int64) - 1, 0, CALIBRATION_BINS - 1)
        return bins, confidence - self.right

    @property
    def _unit_size(self) -> Values:
        """(C,) a typical unit's samples of each class. A missed unit's may all get the same prediction."""
        return (self.recall.samples * self.recall.concentration).clip(min=1)


def _one_rate(scores: Values, unit: Indices, floor: float = 0.0) -> Rates:
    return Rates(scores, np.zeros_like(unit), unit, np.ones(1), floor)


# (N,) gains from -1 to 1, (N,) the class that each counts in, and (K,) what a class's mean gain weighs.
_Parts = tuple[Values, Indices, Values]


def class_gain(metric: SelectBy, pairs: Sequence[tuple[ClassRates, ClassRates]]) -> Gain:
    """The first of a pair less the second. Several pairs, such as one for each seed, are averaged."""
    gains, (classes, *_), weights = zip(*(_GAINS[metric](*pair) for pair in pairs), strict=True)
    held, numbers = np.unique(classes, return_inverse=True)
    scores = np.average(gains, axis=0, weights=np.array(weights)[:, classes]) if pairs[1:] else gains[0]
    first = pairs[0][0]
    reach = np.asarray(first.ordering.unit_reach)[held] if metric == "roc-auc" else np.inf
    return Gain(metric, Rates(scores, numbers, first.unit, np.mean(weights, axis=0)[held], -1.0, unit_reach=reach))


def _of_rates(a: Rates, b: Rates) -> _Parts:
    return a.scores - b.scores, a.classes, a.weights


def _of_f1(a: ClassRates, b: ClassRates) -> _Parts:
    """A class's F1 is a ratio T / D, whose change is exactly (dT - mean F1 x dD) / mean D."""
    mean = (a.f1.by_class + b.f1.by_class) / 2
    step = a.f1.weights / ((a.f1.samples + b.f1.samples) / 2).clip(min=1)
    ours, theirs = (
        ((rates.scores - mean[rates.classes]) * step[rates.classes]).reshape(2, -1).sum(axis=0)
        for rates in (a.f1, b.f1)
    )
    # At most, a sample is won for its own class and taken from the other class where it does the most harm.
    harm = mean * step
    second, first = np.sort(np.append(harm, 0))[-2:]
    reach = (2 - mean) * step + np.where(harm == first, second, first)
    return ((ours - theirs) / reach[a.labels]).clip(-1, 1), a.labels, reach * a.recall.samples


_GAINS: dict[SelectBy, Callable[[ClassRates, ClassRates], _Parts]] = {
    "accuracy": lambda a, b: _of_rates(a.accuracy, b.accuracy),
    "balanced-accuracy": lambda a, b: _of_rates(a.recall, b.recall),
    "roc-auc": lambda a, b: _of_rates(a.ordering, b.ordering),
    "f1": _of_f1,
}
