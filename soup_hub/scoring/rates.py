"""A model's predictions on a split, tallied as the rates that the metrics and their intervals are made of."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from soup_hub.scoring.intervals import Indices, Rates, Values
from soup_hub.scoring.logits import correct
from soup_hub.scoring.roc import placements, roc_auc

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Tallies:
    probabilities: Values  # (N, C)
    labels: Indices  # (N,)
    unit: Indices  # (N,)

    @cached_property
    def predicted(self) -> Indices:
        return self.probabilities.argmax(axis=1)

    @cached_property
    def right(self) -> Values:
        return correct(self.probabilities, self.labels).astype(np.float64)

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
