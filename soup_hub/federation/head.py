"""A head from the sites' summed features: each class's mean, and a variance for each feature.

Every operation is elementwise in float64, and every sum runs in order, so all machines get the same bits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from soup_hub.metrics.intervals import Indices, Values
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys, shapes
from soup_hub.models.outline import outline
from soup_hub.store.config import ModelConfig

START_MARGIN = 3.0  # nats by which a class's mean image leads the other classes, on average
_SHRINKING = 0.1  # of each variance towards the mean one


def total(values: ArrayLike, axis: int = 0) -> Values:
    """NumPy's own sums are grouped by the processor's vector width."""
    return np.asarray(np.cumsum(values, axis=axis, dtype=np.float64).take(-1, axis=axis))


@dataclass(frozen=True)
class ClassSums:
    counts: Indices  # (C,)
    sums: Values  # (C, D)
    squares: Values  # (D,) over all classes

    @classmethod
    def of(cls, features: NDArray[np.float32], labels: Indices, classes: int) -> Self:
        sums = np.zeros((classes, features.shape[1]))
        np.add.at(sums, labels, features)
        return cls(np.bincount(labels, minlength=classes), sums, np.square(features, dtype=np.float64).sum(axis=0))

    @classmethod
    def added(cls, parts: Sequence[Self]) -> Self:
        counts = np.sum([each.counts for each in parts], axis=0)
        return cls(counts, total([each.sums for each in parts]), total([each.squares for each in parts]))

    def refitted(self, state: State, config: ModelConfig, share: float = 1, margin: float | None = None) -> State:
        """The head's tensors, moved by this `share` to those of the sums. A class without sums keeps its row.

        Features are not independent, so that head is far too sure. It is scaled to the `margin`, or the old head's.
        """
        head, known = head_of(state, config), self.counts > 0
        if known.sum() > 1:
            counts = self.counts[known, None]
            means = self.sums[known] / counts
            variance = (self.squares - total(means * means * counts)).clip(min=0) / counts.sum()
            variance = (1 - _SHRINKING) * variance + _SHRINKING * total(variance) / len(variance) + 1e-12
            centre = total(means) / len(means)
            weight = (means - centre) / variance
            new = _less_mean(np.column_stack([weight, -total(weight * (means + centre), axis=1) / 2]))
            old = _less_mean(head[known])
            wanted, reached = margin or _margin(old, means), _margin(new, means)
            if min(wanted, reached) > 0:
                head[known] += share * (new * (wanted / reached) - old)
        return as_head(head, config)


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


def _margin(rows: Values, means: Values) -> float:
    return float(total(total(rows[:, :-1] * means, axis=1) + rows[:, -1])) / (len(rows) - 1)
