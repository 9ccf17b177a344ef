"""Grades: classes in an order, which the loss and the decision both use."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from soup_hub.data.label_kinds import Grades
from soup_hub.metrics.closeness import disagreement, of_grades
from soup_hub.metrics.estimates import MeanGain
from soup_hub.metrics.intervals import Gain, Indices, Values, units
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import Decisions, Metrics, SiteFigures
from soup_hub.tasks.classification import Classification, CrossEntropy
from soup_hub.tasks.regression import ridges
from soup_hub.tasks.task import Shown, Task, mean_gain, vote_diversity

_LEAST_VARIANCE = 0.1  # of a probe's grades around its guess

Figures = TypeVar("Figures", Metrics, Decisions)


@dataclass(frozen=True)
class GradedCrossEntropy(CrossEntropy):
    weight: float  # of the squared error of the mean grade

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        grades = torch.arange(outputs.shape[1], dtype=outputs.dtype, device=outputs.device)
        mean = (outputs + self.offsets).softmax(dim=1) @ grades
        return super().loss(outputs, rows) + self.weight * (mean - self.labels[rows]).square().mean()


@dataclass(frozen=True)
class Ordinal(Grades, Classification):
    metrics = ("kappa", *Classification.metrics)

    def balances(self, metric: SelectBy) -> bool:
        return metric != "accuracy"

    def decide(self, probabilities: ArrayLike) -> Indices:
        """The median grade. The arg max ignores the order, and the mean seldom reaches the lowest or the highest."""
        return (np.cumsum(probabilities, axis=-1)[..., :-1] < 0.5).sum(axis=-1)

    def objective(
        self, labels: Indices, outputs: int, *, balanced: bool, smoothing: float = 0, federated: bool = False
    ) -> GradedCrossEntropy:
        plain = super().objective(labels, outputs, balanced=balanced, smoothing=smoothing, federated=federated)
        return GradedCrossEntropy(plain.labels, plain.offsets, smoothing, 1 / max(labels.var(), _LEAST_VARIANCE))

    def probes(
        self, features: Values, labels: Indices, outputs: int, penalties: Iterable[float], *, balanced: bool
    ) -> Iterator[Values]:
        """A bell curve around a ridge regression's guess s. Its logit k (s - k / 2) / variance is linear in s."""
        grades, counts = np.arange(outputs) - (outputs - 1) / 2, np.bincount(labels, minlength=outputs)
        for guess, variance in ridges(features, grades[labels].astype(np.float64), penalties):
            head = np.outer(grades, guess)
            head[:, -1] -= grades**2 / 2
            head /= max(variance, _LEAST_VARIANCE)
            for _ in range(10):  # the bell does not know how common each grade is
                expected = self.probabilities(features @ head[:, :-1].T + head[:, -1]).sum(axis=0)
                head[:, -1] += np.log((counts + 0.5) / (expected + 0.5))
            head[:, -1] -= balanced * np.log(counts + 0.5)
            yield head - head.mean(axis=0)

    def correct(self, logits: ArrayLike, labels: ArrayLike) -> Values:
        """The share of the steps between grades on whose right side the answer lies."""
        values = np.asarray(logits)
        errors = abs(self.decide(self.probabilities(values)) - np.asarray(labels)) / max(1, values.shape[-1] - 1)
        return np.where(np.isnan(values).any(axis=-1), 0, 1 - errors)

    def diversity(self, logits: ArrayLike, labels: Indices, weights: Values) -> Values:
        """A model votes on each step between grades."""
        steps = np.arange(np.shape(logits)[-1] - 1)
        votes = self.decide(self.probabilities(logits))[..., None] > steps
        return vote_diversity(votes, (labels[:, None] > steps).astype(np.int64), weights)

    def wrong_where_broken(self, logits: ArrayLike, labels: Indices) -> Values:
        scores, count = self.probabilities(logits), np.shape(logits)[-1]
        furthest = np.eye(count)[np.where(2 * labels < count - 1, count - 1, 0)]
        return np.where(np.isnan(scores).any(axis=1, keepdims=True), furthest, scores)

    def figure(self, metric: str, probabilities: ArrayLike, labels: ArrayLike) -> float:
        if metric != "kappa":
            return super().figure(metric, probabilities, labels)
        truth = np.asarray(labels)
        left = disagreement(self.decide(probabilities), truth, np.zeros(len(truth), np.int64))
        return 1 - left.value if np.ptp(truth) else np.nan

    def measure(
        self, probabilities: ArrayLike, labels: ArrayLike, label_names: Sequence[str], groups: ArrayLike | None = None
    ) -> Metrics:
        found, truth = super().measure(probabilities, labels, label_names, groups), np.asarray(labels)
        return self._with_order(found, self.decide(probabilities), truth, units(len(truth), groups))

    def measure_decisions(
        self, probabilities: Values, labels: Indices, unit: Indices, shown: Shown, cutoffs: Values | None
    ) -> Decisions:
        found = super().measure_decisions(probabilities, labels, unit, shown, cutoffs)
        return self._with_order(found, self._decided(probabilities, shown, cutoffs), labels, unit)

    def _with_order(self, found: Figures, answers: Indices, labels: Indices, unit: Indices) -> Figures:
        more: dict[str, Any] = of_grades(answers, labels, unit)
        return found.model_copy(update=more | {"task": self.name, "intervals": found.intervals | more["intervals"]})

    def measure_sites(
        self, probabilities: Values, labels: Indices, sites: Indices, unit: Indices, metric: SelectBy
    ) -> SiteFigures:
        kind = Task if metric == "kappa" else Classification
        return kind.measure_sites(self, probabilities, labels, sites, unit, metric)

    def two_sided(self, probabilities: Values, labels: Indices) -> tuple[Values, Indices]:
        return _mean_grade(probabilities)[:, None], (labels > labels.mean()).astype(np.int64)[:, None]

    def explained(self, probabilities: Values, decided: Indices) -> Values:
        """The higher grades against the lower."""
        return np.tile(np.arange(outputs := probabilities.shape[1]) - (outputs - 1) / 2, (len(decided), 1))

    def usual(self, labels: Indices, outputs: int) -> Values:
        return np.bincount(labels, minlength=outputs) / len(labels)

    def gain(
        self, metric: SelectBy, pairs: Iterable[tuple[Values, Values]], labels: Indices, unit: Indices
    ) -> Gain | MeanGain:
        if metric != "kappa":
            return super().gain(metric, pairs, labels, unit)
        return mean_gain(metric, pairs, lambda each: disagreement(self.decide(each), labels, unit))


ORDINAL = Ordinal()


def _mean_grade(probabilities: Values) -> Values:
    return probabilities @ np.arange(probabilities.shape[-1])
