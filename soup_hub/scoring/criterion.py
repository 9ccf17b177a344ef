"""How models are judged on the samples that choose among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.data.label_kinds import Labels
from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.metrics.estimates import MeanGain
from soup_hub.metrics.intervals import Gain, Indices, Values, units
from soup_hub.options.shared import SelectBy
from soup_hub.tasks.task import Logits, Task

_LARGE_GAIN = 0.1  # is not put down to the few patients of a small split
_ROUNDING = 1e-8


@dataclass(frozen=True, eq=False)
class Criterion:
    """A metric on labelled samples. If it is `balanced`, each class weighs the same in losses and error rates."""

    task: Task
    labels: Labels
    select_by: SelectBy
    groups: NDArray[np.str_] | None = None  # the samples' patients

    @property
    def balanced(self) -> bool:
        return self.task.balances(self.select_by)

    @cached_property
    def weights(self) -> Values:
        """(N,) with a mean of 1."""
        return self.task.balancing_weights(self.labels) if self.balanced else np.ones(len(self.labels))

    def score(self, logits: ArrayLike) -> float:
        """What ranks and chooses, from (N, C) logits. Higher is better, so an error is negated."""
        value = self.task.figure(metric_name(self.select_by), self._probabilities(logits), self.labels)
        if np.isnan(value):
            advice = "Pass another --select-by." if self.task.exclusive else "Add data."
            name = "Kappa" if self.select_by == "kappa" else "ROC-AUC"
            raise SoupError(f"{name} needs two classes, and the split that chooses holds one. {advice}")
        if self.select_by == "mae":
            return -value
        return value if self.select_by == "accuracy" else round(value, 12)  # equal means over classes must tie

    def figures(self, logits: ArrayLike) -> dict[str, float]:
        """What records hold of a model. Its accuracy and loss are not weighted."""
        accuracy = float(self.task.correct(logits, self.labels).mean())
        return {"accuracy": accuracy, "loss": self.task.loss(logits, self.labels), "score": self.score(logits)}

    def losses(self, logits: ArrayLike) -> Values:
        """(..., N) weighted."""
        return self.task.losses(logits, self.labels) * self.weights

    def loss(self, logits: ArrayLike) -> float:
        return float(self.losses(logits).mean())

    def errors(self, logits: ArrayLike) -> Values:
        """(..., N) weighted."""
        return (1 - self.task.correct(logits, self.labels)) * self.weights

    def diversity(self, logits: ArrayLike) -> Values:
        """(M,) of (M, N, C) logits, weighted."""
        return self.task.diversity(logits, self.labels, self.weights)

    def close_to_lowest(self, losses: Values) -> NDArray[np.bool_]:
        """Which rows of (M, N) losses have a mean within one standard error over patients of the lowest."""
        excess = losses - losses[losses.mean(axis=1).argmin()]
        return np.array([each.mean() <= self._error_over_patients(each) * (1 + _ROUNDING) for each in excess])

    def clearly_better(self, first: Logits, second: Logits) -> bool:
        """Whether `first` scores higher on these samples, by more than two standard errors of the paired difference."""
        gain = self._gain(first, second)
        return gain.value > 2 * _standard_error(gain.by_unit)

    def better_for_patients(self, first: Logits, second: Logits, errors: int) -> bool:
        """Whether `first` gains more than so many standard errors over patients.

        A few patients can hardly show that, so a clear gain of ten points counts too.
        """
        gain = self._gain(first, second)
        large = _LARGE_GAIN * (-self.score(second) if self.select_by == "mae" else 1)
        needed = min(errors * self._error_over_patients(gain.by_unit), max(large, 2 * _standard_error(gain.by_unit)))
        return gain.value > needed + _ROUNDING * large

    @cached_property
    def patients(self) -> Indices:
        return units(len(self.labels), self.groups)

    def _error_over_patients(self, differences: Values) -> float:
        """Of their mean, if they could as well have had the other sign. One patient's can never exceed it."""
        return float(np.linalg.norm(np.bincount(self.patients, differences))) / len(differences)

    def _gain(self, first: Logits, second: Logits) -> Gain | MeanGain:
        """With each sample for a unit."""
        pair = self._probabilities(first), self._probabilities(second)
        return self.task.gain(self.select_by, [pair], self.labels, np.arange(len(self.labels)))

    def _probabilities(self, logits: ArrayLike) -> Values:
        return self.task.wrong_where_broken(logits, self.labels)


def _standard_error(values: Values) -> float:
    return float(values.std() / np.sqrt(len(values)))
