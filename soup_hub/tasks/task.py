"""All that depends on the kind of target. Other packages pass labels and outputs on, and ask the task what they mean.

A model's head is one linear layer with an output for each of its C label names, so logits and probabilities are
(..., N, C). Labels have N rows, of any shape and type. So have decisions, which are what the labels are guessed to be.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from soup_hub.data.label_kinds import LabelKind, Labels
from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.metrics.closeness import fields_of
from soup_hub.metrics.curves import area_within
from soup_hub.metrics.estimates import Estimate, MeanGain
from soup_hub.metrics.intervals import Gain, Indices, Values, finite, units
from soup_hub.options.shared import Rule, SelectBy
from soup_hub.store.results import Decisions, Difference, Interval, Limits, Metrics, SiteFigures

Logits = NDArray[np.float32]

Shown = Mapping[str, Sequence[int]]  # findings, and the outputs that make up each

_TIE_BREAK = 1e-3  # what the mean probability weighs in a vote, in votes


@dataclass(frozen=True)
class Objective(ABC):
    """What the training loop minimises. It holds the targets of the training rows."""

    views: ClassVar[int] = 1  # of each sample, in a batch

    def to(self, device: torch.device) -> Self:
        moved: dict[str, Any] = {name: each.to(device) for name, each in vars(self).items() if torch.is_tensor(each)}
        return replace(self, **moved)

    @property
    def scale(self) -> tuple[float, float] | None:
        """The factor and the offset that turn the outputs which `loss` takes into those of a saved model."""
        return None

    def mean_output(self, rows: torch.Tensor) -> torch.Tensor | None:
        """What the outputs of these training rows have to average, if the targets say so."""
        return None

    def wrap(self, backbone: nn.Module) -> nn.Module:
        """The network that is trained."""
        return backbone

    @abstractmethod
    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """The mean over a batch of these training rows."""


class Task(LabelKind):
    final_function: ClassVar[str]  # `probabilities`, as a card's snippet calls it on a tensor
    metrics: ClassVar[tuple[SelectBy, ...]]  # that may choose; the first is the default
    takes_temperature: ClassVar[bool] = True
    learns_slowly: ClassVar[bool] = False

    def metric(self, given: SelectBy | None) -> SelectBy:
        if given not in (None, *self.metrics):
            raise SoupError(
                f"--select-by {given} is not for the task {self.name}. Choose from {', '.join(self.metrics)}."
            )
        return given or self.metrics[0]

    # The labels

    @abstractmethod
    def balances(self, metric: SelectBy) -> bool:
        """Whether all strata weigh the same when this metric chooses."""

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

    @abstractmethod
    def decide_at(self, probabilities: Values, members: Sequence[int], cutoffs: Values | float) -> Labels:
        """At a threshold for these outputs together, or at limits for every output. Each sample may have its own."""

    def explained(self, probabilities: Values, decided: Labels) -> Values:
        """(N, C) the weights of the outputs in a heat map. These are for a class against the others."""
        return np.eye(outputs := probabilities.shape[1])[decided] - 1 / outputs

    def fit_limits(self, probabilities: Values, labels: Labels, unit: Indices, aim: float | None) -> Limits | None:
        """From held-out samples, if every model of this task has them. `aim` is a sensitivity."""
        return None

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
        """(..., N) how right each answer is, up to 1. One with a NaN is wrong."""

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
        self, probabilities: Values, labels: Labels, unit: Indices, shown: Shown, cutoffs: Values | None
    ) -> Decisions:
        """The clinical figures, at the `cutoffs` if there are any."""

    def measure_sites(
        self, probabilities: Values, labels: Labels, sites: Indices, unit: Indices, metric: SelectBy
    ) -> SiteFigures:
        """What the site alone scores, and what the model shows within sites."""
        answers = np.array([self.usual(labels[sites == at], probabilities.shape[1]) for at in range(sites.max() + 1)])
        (scores, sides), areas = self.two_sided(probabilities, labels), list[tuple[float, Interval]]()
        for own, side in zip(scores.T, sides.T, strict=True):
            known = side >= 0
            areas += filter(None, [area_within(np.outer(own[known], [-1, 1]), side[known], sites[known], unit[known])])
        value, low, high = np.mean([(area, span.low, span.high) for area, span in areas] or [(np.nan,) * 3], axis=0)
        found = fields_of({"roc_auc": (value, Interval(low=low, high=high))} if areas else {}, unit)
        alone = finite(self.figure(metric_name(metric), answers[sites], labels))
        return SiteFigures(sites=len(answers), alone=alone or 0, **found)

    def usual(self, labels: Labels, outputs: int) -> Values:
        """For `measure_sites`: (C,) the probabilities of knowing only these labels."""
        raise NotImplementedError

    def two_sided(self, probabilities: Values, labels: Labels) -> tuple[Values, Indices]:
        """For `measure_sites`: (N, K) scores, and whether each should be high, which is negative if not known."""
        raise NotImplementedError

    @abstractmethod
    def gain(
        self, metric: SelectBy, pairs: Iterable[tuple[Values, Values]], labels: Labels, unit: Indices
    ) -> Gain | MeanGain:
        """The score of a pair's first probabilities less that of its second, averaged over the pairs."""

    def difference(
        self, model: Values, other: Values, labels: ArrayLike, groups: ArrayLike | None, metric: SelectBy
    ) -> Difference:
        """The score of `model` less that of `other`, from (N, C) probabilities, or (seeds, N, C) to be averaged."""
        truth = np.asarray(labels)
        ours, theirs = (each.reshape(-1, *each.shape[-2:]) for each in (model, other))
        found = self.gain(metric, zip(ours, theirs, strict=True), truth, units(len(truth), groups)).difference
        if found.interval and np.allclose(model, other, rtol=1e-5, atol=1e-6):  # as in a soup of one, but for rounding
            return found.model_copy(update={"interval": Interval(low=0, high=0)})
        return found


def check_finite(outputs: Values) -> None:
    if not outputs.size:
        raise SoupError("There are no labelled samples to score. Choose a split that has labels.")
    if not np.isfinite(outputs).all():
        raise SoupError("The model's outputs hold NaN or infinity. Check its weights and the images' intensity range.")


def vote_diversity(votes: NDArray[np.bool_], truth: Indices, weights: Values) -> Values:
    """The mean of Eq. 10 over K questions of yes or no. Votes are (M, N, K), and a negative truth is not known."""
    gaps = (votes.sum(axis=0) - len(votes) * truth) ** 2  # scaled by M they are integers, so that ties are exact
    totals = ((votes == truth) * gaps).sum(axis=2) @ weights
    return totals.round(6) / (len(votes) ** 2 * max(1, (truth >= 0).sum()))


def mean_gain(
    metric: SelectBy, pairs: Iterable[tuple[Values, Values]], error: Callable[[Values], Estimate]
) -> MeanGain:
    gains = [error(theirs) - error(ours) for ours, theirs in pairs]
    value, influence = np.mean([each.value for each in gains]), np.mean([each.influence for each in gains], axis=0)
    return MeanGain(metric, Estimate(float(value), influence, gains[0].unit))
