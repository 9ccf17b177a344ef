"""All that depends on the kind of target. Other packages pass labels and outputs on, and ask the task what they mean.

A model's head is one linear layer with an output for each of its C label names, so logits and probabilities are
(..., N, C). Labels have N rows, of any shape and type. So have decisions, which are what the labels are guessed to be.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from soup_hub.data.classes import LabelCells, Targets
from soup_hub.data.cohort import LabelKind, Labels
from soup_hub.metrics.intervals import Gain, Indices, Values, units
from soup_hub.options.shared import Rule, SelectBy
from soup_hub.store.results import Decisions, Difference, Interval, Metrics, SiteFigures

Logits = NDArray[np.float32]

_TIE_BREAK = 1e-3  # what the mean probability weighs in a vote, in votes


@dataclass(frozen=True)
class Objective(ABC):
    """What the training loop minimises. It holds the targets of the training rows."""

    views: ClassVar[int] = 1  # of each sample, in a batch

    def to(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {name: each.to(device) for name, each in vars(self).items() if torch.is_tensor(each)}
        return replace(self, **moved)

    def wrap(self, backbone: nn.Module) -> nn.Module:
        """The network that is trained."""
        return backbone

    @abstractmethod
    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """The mean over a batch of these training rows."""


class Task(LabelKind):
    final_function: ClassVar[str]  # `probabilities`, as a card's snippet calls it on a tensor
    exclusive: ClassVar[bool]  # whether each sample has just one of the label names

    # The labels

    @abstractmethod
    def read_targets(self, cells: LabelCells) -> Targets:
        """For `open_data`: labels and their names from the cells of the label column, with this task as their kind."""

    def balancing_weights(self, labels: Labels) -> Values:
        """(N,) with a mean of 1, under which each stratum that is present weighs the same."""
        _, strata, counts = np.unique(self.strata(labels), return_inverse=True, return_counts=True)
        return (len(strata) / (len(counts) * counts))[strata]

    # The head, and the decision

    @abstractmethod
    def probabilities(self, logits: ArrayLike) -> Values:
        """The head's final function."""

    @abstractmethod
    def logits(self, probabilities: Values) -> Values:
        """Its inverse, kept finite."""

    @abstractmethod
    def decide(self, probabilities: ArrayLike) -> Labels:
        """Without a threshold."""

    def takes_threshold(self, label_names: Sequence[str]) -> bool:
        """Whether `decide_at` is defined for a head of these outputs."""
        return False

    def decide_at(self, probabilities: Values, output: int, cutoffs: Values | float) -> Labels:
        """For this output where its probability reaches the cutoff, which may be one for each sample."""
        raise NotImplementedError

    def combine(self, logits: ArrayLike, rule: Rule = "mean") -> Values:
        """An ensemble's (N, C) probabilities from its members' (M, N, C) logits: their mean, or shares of votes."""
        members = self.probabilities(logits)
        mean = members.mean(axis=0)
        if rule == "mean":
            return mean
        decisions = self.decide(members)
        votes = np.stack([self.has(decisions, output).sum(axis=0) for output in range(mean.shape[-1])], axis=-1)
        return (votes + _TIE_BREAK * mean) / (len(members) + _TIE_BREAK)

    # The loss, and the probe

    @abstractmethod
    def objective(
        self, labels: Labels, outputs: int, *, balanced: bool, smoothing: float = 0, federated: bool = False
    ) -> Objective:
        """With `balanced`, the model is to take all strata for equally common. If `federated`, others have the rest."""

    @abstractmethod
    def summed_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The sum of `losses`, with a gradient."""

    @abstractmethod
    def losses(self, logits: ArrayLike, labels: ArrayLike, doubt: float = 0) -> Values:
        """(..., N), if a label is wrong with a chance of `doubt`. A NaN gives infinity, and loses every comparison."""

    def loss(self, logits: ArrayLike, labels: ArrayLike) -> float:
        return float(self.losses(logits, labels).mean())

    @abstractmethod
    def probes(
        self, features: Values, labels: Labels, outputs: int, penalties: Iterable[float], *, balanced: bool
    ) -> Iterator[Values]:
        """For each penalty, a linear head on (N, D) standardised features, as (C, D + 1) with the bias last."""

    # DDWA's two objectives

    @abstractmethod
    def correct(self, logits: ArrayLike, labels: ArrayLike) -> NDArray[Any]:
        """(..., N) how right each answer is, from 0 to 1. One with a NaN is wrong."""

    @abstractmethod
    def diversity(self, logits: ArrayLike, labels: Labels, weights: Values) -> Values:
        """(M,) how much each of (M, N, C) models is right where the others are not. Equal ones must be exactly so."""

    # The metrics

    @abstractmethod
    def wrong_where_broken(self, logits: ArrayLike, labels: Labels) -> Values:
        """(N, C) probabilities, in which a row with a NaN is sure of the wrong answer."""

    @abstractmethod
    def figure(self, metric: str, probabilities: ArrayLike, labels: ArrayLike) -> float:
        """One field of `Metrics`; NaN where it is undefined."""

    @abstractmethod
    def measure(
        self, probabilities: ArrayLike, labels: ArrayLike, label_names: Sequence[str], groups: ArrayLike | None = None
    ) -> Metrics:
        """Every metric, with intervals over the `groups`."""

    @abstractmethod
    def measure_decisions(
        self, probabilities: Values, decisions: Labels, labels: Labels, unit: Indices, shown: Mapping[int, str]
    ) -> Decisions:
        """The clinical figures, with a finding for each output that is `shown`."""

    @abstractmethod
    def measure_sites(
        self, probabilities: Values, labels: Labels, sites: Indices, unit: Indices, metric: SelectBy
    ) -> SiteFigures:
        """What the site alone scores, and what the model shows within sites."""

    @abstractmethod
    def gain(self, metric: SelectBy, pairs: Iterable[tuple[Values, Values]], labels: Labels, unit: Indices) -> Gain:
        """The score of a pair's first probabilities less that of its second, averaged over the pairs."""

    def difference(
        self, model: Values, other: Values, labels: ArrayLike, groups: ArrayLike | None, metric: SelectBy
    ) -> Difference:
        """The score of `model` less that of `other`, from (N, C) probabilities, or (seeds, N, C) to be averaged."""
        truth = np.asarray(labels)
        ours, theirs = (each.reshape(-1, *each.shape[-2:]) for each in (model, other))
        found = self.gain(metric, zip(ours, theirs, strict=True), truth, units(len(truth), groups)).difference
        if found.interval and np.array_equal(model, other):  # as in a soup of one: no patient can differ
            return found.model_copy(update={"interval": Interval(low=0, high=0)})
        return found
