"""What the data must know about labels to match, count and cut them. There is a kind for each task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from soup_hub.options.shared import TaskName

Labels = NDArray[Any]  # N rows, of any shape and type
Mask = NDArray[np.bool_]

NO_FINDING, MASKED = "No Finding", -1
_QUARTERS = 4


class LabelKind(ABC):
    name: ClassVar[TaskName]
    exclusive: ClassVar[bool] = False  # whether each sample has just one of the label names
    overlapping: ClassVar[bool] = False  # whether a sample can have several
    ordered: ClassVar[bool] = False  # whether labels lie on a scale

    @property
    def nominal(self) -> bool:
        """Whether the labels are plain classes: one for each sample, in no order."""
        return self.exclusive and not self.ordered

    @abstractmethod
    def labelled(self, labels: Labels) -> Mask:
        """(N,) False where a sample has no label."""

    @abstractmethod
    def has(self, labels: Labels, output: int) -> Mask:
        """(N,) whether each sample has what this label name stands for."""

    @abstractmethod
    def strata(self, labels: Labels) -> NDArray[np.int64]:
        """(N,) kinds of sample from 0, or -1 without a label. A cut balances them; no augmentation may mix them up."""

    @abstractmethod
    def renumbered(self, labels: Labels, places: NDArray[np.int64], outputs: int) -> Labels:
        """For a head of so many `outputs`, which has name i at `places[i]`, or lacks it where that is -1."""

    @abstractmethod
    def names(self, labels: Labels, label_names: Sequence[str]) -> list[str]:
        """As a person reads them, and "" without a label. Digests hold them, so the names' order must play no part."""


@dataclass(frozen=True)
class Classes(LabelKind):
    """One class a sample: (N,) indices into the label names, and -1 where there is none."""

    name: ClassVar[TaskName] = "classes"
    exclusive = True

    def labelled(self, labels: Labels) -> Mask:
        return labels >= 0

    def has(self, labels: Labels, output: int) -> Mask:
        return labels == output

    def strata(self, labels: Labels) -> NDArray[np.int64]:
        return labels

    def renumbered(self, labels: Labels, places: NDArray[np.int64], outputs: int) -> Labels:
        return np.append(places, -1)[labels]

    def names(self, labels: Labels, label_names: Sequence[str]) -> list[str]:
        return [label_names[index] if index >= 0 else "" for index in labels]


@dataclass(frozen=True)
class Grades(Classes):
    """Classes whose label names run from the lowest to the highest."""

    name = "ordinal"
    ordered = True


@dataclass(frozen=True)
class Findings(LabelKind):
    """(N, C): 1 where a sample has a finding, 0 where it has not, and `MASKED` where that is not known."""

    name = "multi-label"
    overlapping = True

    def labelled(self, labels: Labels) -> Mask:
        return np.asarray((labels != MASKED).any(axis=1))

    def has(self, labels: Labels, output: int) -> Mask:
        return labels[..., output] == 1

    def strata(self, labels: Labels) -> NDArray[np.int64]:
        """By each sample's rarest finding."""
        rarity = 1 + np.argsort(np.argsort(-(labels == 1).sum(axis=0), kind="stable"))
        return np.where(self.labelled(labels), ((labels == 1) * rarity).max(axis=1, initial=0), -1)

    def renumbered(self, labels: Labels, places: NDArray[np.int64], outputs: int) -> Labels:
        """Data that never mentions a finding does not show that it is absent."""
        moved = np.full((len(labels), outputs), MASKED)
        moved[:, places[places >= 0]] = labels[:, places >= 0]
        return moved

    def names(self, labels: Labels, label_names: Sequence[str]) -> list[str]:
        """As in `Effusion|Mass?`, where the second is not known."""
        told = [index for index in np.argsort(label_names) if (labels[:, index] != MASKED).any()]
        lists = ("|".join(label_names[i] + "?" * (row[i] == MASKED) for i in told if row[i]) for row in labels.tolist())
        return [(text or NO_FINDING) if known else "" for text, known in zip(lists, self.labelled(labels), strict=True)]


@dataclass(frozen=True)
class Measurements(LabelKind):
    """(N,) numbers in the user's units, and NaN where there is none. The one label name is the quantity's."""

    name = "regression"
    ordered = True

    def labelled(self, labels: Labels) -> Mask:
        return ~np.isnan(labels)

    def has(self, labels: Labels, output: int) -> Mask:
        return self.labelled(labels)

    def strata(self, labels: Labels) -> NDArray[np.int64]:
        """By quarter. Equal numbers share that of their middle rank."""
        ordered = np.sort(labels[self.labelled(labels)])
        ranks = ordered.searchsorted(labels, "left") + ordered.searchsorted(labels, "right")
        return np.where(self.labelled(labels), ranks * _QUARTERS // max(1, 2 * len(ordered)), -1)

    def renumbered(self, labels: Labels, places: NDArray[np.int64], outputs: int) -> Labels:
        return labels

    def names(self, labels: Labels, label_names: Sequence[str]) -> list[str]:
        return ["" if np.isnan(value) else f"{value:.7g}" for value in labels]


CLASSES = Classes()
