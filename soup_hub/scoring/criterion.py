"""How models are judged on the samples that choose among them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.options.shared import SelectBy
from soup_hub.scoring.differences import Lead, lead
from soup_hub.scoring.intervals import Indices, Values, units
from soup_hub.scoring.logits import Logits, class_weights, correct, losses
from soup_hub.scoring.metrics import selection_score, tallied

RUIN = 0.1  # a lead this large is not put down to the few patients of a small split


@dataclass(frozen=True, eq=False)
class Criterion:
    """A metric on labelled samples. Unless it is accuracy, each class weighs the same in losses and error rates."""

    labels: Indices  # (N,)
    select_by: SelectBy

    @property
    def balanced(self) -> bool:
        return self.select_by != "accuracy"

    @cached_property
    def weights(self) -> Values:
        """(N,) with a mean of 1."""
        return class_weights(self.labels) if self.balanced else np.ones(len(self.labels))

    def score(self, logits: ArrayLike) -> float:
        return selection_score(logits, self.labels, self.select_by)

    def losses(self, logits: ArrayLike) -> Values:
        """(..., N) weighted."""
        return losses(logits, self.labels) * self.weights

    def loss(self, logits: ArrayLike) -> float:
        return float(self.losses(logits).mean())

    def errors(self, logits: ArrayLike) -> Values:
        """(..., N) weighted."""
        return ~correct(logits, self.labels) * self.weights

    def clearly_better(self, first: Logits, second: Logits) -> bool:
        """Whether `first` scores higher by more than two standard errors of the paired difference."""
        found = self._lead(first, second)
        return found.value > 2 * _standard_error(found.by_sample)

    def probably_better(self, first: Logits, second: Logits, groups: NDArray | None) -> bool:
        """Whether `first` leads by more than one standard error over patients, which no single patient can bring about.

        Two or three patients can hardly show even that, so a clear lead of ten points counts too.
        """
        found = self._lead(first, second)
        by_unit = np.bincount(units(len(self.labels), groups), found.by_sample) / len(self.labels)
        needed = min(float(np.linalg.norm(by_unit)), max(RUIN, 2 * _standard_error(found.by_sample)))
        return round(found.value - needed, 9) > 0

    def _lead(self, first: Logits, second: Logits) -> Lead:
        return lead(self.select_by, [(tallied(first, self.labels), tallied(second, self.labels))])


def _standard_error(values: Values) -> float:
    return float(values.std() / np.sqrt(len(values)))
