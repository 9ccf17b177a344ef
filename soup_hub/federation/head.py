"""Heads from the sites' summed features: each class's mean at each site, and a variance for each feature.

Every operation is elementwise in float64, and every sum runs in order, so all machines get the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from soup_hub.metrics.intervals import Indices, Values
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys, shapes
from soup_hub.models.outline import outline
from soup_hub.store.config import ModelConfig

_START_MARGIN = 3.0  # nats by which a class's mean image leads the other classes, on average
_SHRINKING = 0.1  # of each variance towards the mean one
_PENALTY, _BIAS_SHARE = 1 / 192, 1 / 16  # for each standardised feature
_LEAN = 0.2  # nats for each factor of e between two classes' sizes
_STEPS, _SQUARINGS = 150, 16


def total(values: ArrayLike, axis: int = 0) -> Values:
    """NumPy's own sums are grouped by the processor's vector width."""
    return np.asarray(np.cumsum(values, axis=axis, dtype=np.float64).take(-1, axis=axis))


@dataclass(frozen=True)
class ClassSums:
    counts: Indices  # (sites, C)
    sums: Values  # (sites, C, D)
    squares: Values  # (D,) over all sites and classes

    @classmethod
    def of(cls, features: NDArray[np.float32], labels: Indices, classes: int) -> Self:
        """At one site."""
        sums = np.zeros((1, classes, features.shape[1]))
        np.add.at(sums[0], labels, features)
        squares = np.square(features, dtype=np.float64).sum(axis=0)
        return cls(np.bincount(labels, minlength=classes)[None], sums, squares)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        counts, sums = np.concatenate([each.counts for each in parts]), np.concatenate([each.sums for each in parts])
        return cls(counts, sums, total([each.squares for each in parts]))

    def first_head(self, config: ModelConfig) -> State:
        """It sends an image to the nearest class mean. A class without sums has a row of zeros.

        Features are not independent, so that head would be far too sure. It is scaled to a fixed margin.
        """
        head = np.zeros((config.num_classes, len(self.squares) + 1))
        if self._known.sum() > 1:
            means, centre = self._class_means, total(self._class_means) / self._known.sum()
            weight = (means - centre) / self._variance(means, self.counts.sum(axis=0)[self._known])
            rows = _less_mean(np.column_stack([weight, -total(weight * (means + centre), axis=1) / 2]))
            if (reached := self._margin(rows)) > 0:
                head[self._known] = rows * (_START_MARGIN / reached)
        return as_head(head, config)

    def refitted(self, state: State, config: ModelConfig) -> State:
        """The tensors of a head that is right about each class's mean at each site.

        The mean of the sites' heads is not: a site's pictures shift all of its outputs. Means are easier than images,
        so the new head is scaled back to the old one's margin. It leans to the small classes, since training has
        learned their few images by heart, and new ones lie nearer the others. A class without sums keeps its row.
        """
        head, counts = head_of(state, config), self.counts[:, self._known]
        if self._known.sum() > 1:
            old, labels, sizes = _less_mean(head[self._known]), counts.nonzero()[1], counts[counts > 0]
            means = self.sums[:, self._known][counts > 0] / sizes[:, None]
            weights = sizes / (counts.sum(axis=0)[labels] * len(old))  # each class weighs the same
            new = _less_mean(old + _correction(old, means, labels, weights, self._variance(means, sizes)))
            if min(wanted := self._margin(old), reached := self._margin(new)) > 0:
                head[self._known] += new * (wanted / reached) - old
            # Rounded, since a logarithm's last digit differs between machines.
            head[self._known, -1] -= _LEAN * _less_mean(np.log(counts.sum(axis=0)).round(3))
        return as_head(head, config)

    @property
    def _known(self) -> NDArray[np.bool_]:
        return self.counts.sum(axis=0) > 0

    @property
    def _class_means(self) -> Values:
        return total(self.sums)[self._known] / self.counts.sum(axis=0)[self._known, None]

    def _variance(self, means: Values, sizes: Indices) -> Values:
        """(D,) within groups of these means and sizes, which hold all samples."""
        variance = (self.squares - total(means * means * sizes[:, None])).clip(min=0) / sizes.sum()
        return (1 - _SHRINKING) * variance + _SHRINKING * total(variance) / len(variance) + 1e-12

    def _margin(self, rows: Values) -> float:
        return float(total(total(rows[:, :-1] * self._class_means, axis=1) + rows[:, -1])) / (len(rows) - 1)


def _correction(rows: Values, means: Values, labels: Indices, weights: Values, variance: Values) -> Values:
    """What a logistic regression on the `means` adds to these `rows`, under a penalty on the addition.

    The answer is a mixture of the means, so Nesterov's gradient descent runs on its few coefficients.
    """
    width, centre, spread = len(variance), total(means * weights[:, None]), np.sqrt(variance)
    points = (means - centre) / spread
    constant, penalty = _BIAS_SHARE * width, _PENALTY * width  # the first is the square of the bias's feature
    products = _product(points, points.T) + constant
    before, truth = _product(means, rows[:, :-1].T) + rows[:, -1], np.eye(len(rows))[labels]
    curvature = total(weights * products.diagonal()) / 2 + penalty  # at most
    momentum = 1 - 2 / (np.sqrt(curvature / penalty) + 1)
    mixture = ahead = np.zeros_like(before)
    for _ in range(_STEPS):
        gradient = weights[:, None] * (_softmax(before + _product(products, ahead)) - truth) + penalty * ahead
        last, mixture = mixture, ahead - gradient / curvature
        ahead = mixture + momentum * (mixture - last)
    weight = _product(mixture.T, points) / spread
    return np.column_stack([weight, constant * total(mixture) - total(weight * centre, axis=1)])


def _product(left: Values, right: Values) -> Values:
    """Of matrices. Each BLAS has its own order of the sums."""
    return reduce(add, (column[:, None] * row for column, row in zip(left.T, right, strict=True)))


def _softmax(logits: Values) -> Values:
    """With (1 + x / n) ** n for the exponential, whose last digit differs between machines."""
    powers = (1 + (logits - logits.max(axis=1, keepdims=True)) / 2**_SQUARINGS).clip(min=0)
    for _ in range(_SQUARINGS):
        powers = powers * powers
    return powers / total(powers, axis=1)[:, None]


def feature_count(config: ModelConfig) -> int | None:
    """None unless the head is one linear layer with a bias."""
    sizes = [shapes(config)[key] for key in head_keys(config)]
    return sizes[0][1] if outline(config).linear_head and [len(each) > 1 for each in sizes] == [True, False] else None


def head_of(state: State, config: ModelConfig) -> Values:
    """(C, D + 1), with the bias last."""
    return np.column_stack([state[key].double().reshape(config.num_classes, -1).numpy() for key in head_keys(config)])


def as_head(head: Values, config: ModelConfig) -> State:
    parts = torch.from_numpy(head).float().tensor_split([-1], dim=1)
    return {key: part.reshape(shapes(config)[key]).clone() for key, part in zip(head_keys(config), parts, strict=True)}


def _less_mean(rows: Values) -> Values:
    """What all classes' outputs have in common decides nothing."""
    return rows - total(rows) / len(rows)
