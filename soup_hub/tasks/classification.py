"""One class a sample, under a softmax."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, softmax
from torch.nn import functional

from soup_hub.data.label_kinds import Classes
from soup_hub.metrics.class_metrics import METRICS, all_metrics, decision_metrics, metric_name, within_sites
from soup_hub.metrics.class_rates import ClassRates, class_gain
from soup_hub.metrics.estimates import MeanGain
from soup_hub.metrics.intervals import Gain, Indices, Values, units
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import Decisions, Metrics, SiteFigures
from soup_hub.tasks.task import Objective, Shown, Task, check_finite

_NEVER = -20.0  # a probe's logit for a class that has no training sample
# The samples that a class counts as, at a site that lacks it. Adam would turn any gradient above its epsilon into a
# full step against that class.
_ELSEWHERE = 1e-12


@dataclass(frozen=True)
class CrossEntropy(Objective):
    labels: torch.Tensor  # by training row
    offsets: torch.Tensor  # (C,) added to the logits in the loss alone
    smoothing: float

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        adjusted = outputs + self.offsets
        loss = functional.cross_entropy(adjusted, self.labels[rows])
        if not self.smoothing:
            return loss
        # Towards what outputs of 0 give. Even targets would turn every common sample into a bit of a rare one.
        undecided = self.offsets.softmax(dim=0).expand_as(adjusted)
        return torch.lerp(loss, functional.cross_entropy(adjusted, undecided), self.smoothing)


@dataclass(frozen=True)
class Classification(Classes, Task):
    final_function = "softmax(dim=1)"
    metrics: ClassVar[tuple[SelectBy, ...]] = ("balanced-accuracy", "accuracy", "roc-auc", "f1")

    def balances(self, metric: SelectBy) -> bool:
        return metric != "accuracy"

    def probabilities(self, logits: ArrayLike) -> Values:
        # In float32, confident predictions all round to 1, and ROC-AUC counts them as ties.
        return softmax(np.asarray(logits, dtype=np.float64), axis=-1)

    def logits(self, probabilities: Values) -> Values:
        return np.log(probabilities.clip(min=np.finfo(np.float64).tiny))

    def decide(self, probabilities: ArrayLike) -> Indices:
        return np.asarray(probabilities).argmax(axis=-1)

    def decide_at(self, probabilities: Values, members: Sequence[int], cutoffs: Values | float) -> Indices:
        """The likeliest of the `members` where together they reach the cutoff, and elsewhere of the other classes."""
        own = np.isin(np.arange(probabilities.shape[1]), members)
        called = probabilities[:, own].sum(axis=1) >= cutoffs
        return np.where(called[:, None] == own, probabilities, -1).argmax(axis=1)

    def objective(
        self, labels: Indices, outputs: int, *, balanced: bool, smoothing: float = 0, federated: bool = False
    ) -> CrossEntropy:
        """With `balanced`, the offsets hold how common each class is, so the model need not (logit adjustment).

        A class without samples gets no offset, so that it is still pushed down, unless another site teaches it.
        """
        counts = np.bincount(labels, minlength=outputs) if balanced else np.ones(outputs)
        offsets = np.log(np.where(counts, counts, _ELSEWHERE if federated else counts.max()) / counts.max())
        return CrossEntropy(torch.tensor(labels), torch.tensor(offsets, dtype=torch.float32), smoothing)

    def summed_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, labels, reduction="sum")

    def losses(self, logits: ArrayLike, labels: ArrayLike, doubt: float = 0) -> Values:
        """Cross-entropy in nats."""
        logs = log_softmax(np.asarray(logits, dtype=np.float64), axis=-1)
        values = -logs[..., np.arange(logs.shape[-2]), np.asarray(labels)]
        if doubt:
            others = (-logs.sum(axis=-1) - values) / max(1, logs.shape[-1] - 1)
            values = (1 - doubt) * values + doubt * others
        return np.where(np.isnan(values), np.inf, values)

    def probes(
        self, features: Values, labels: Indices, outputs: int, penalties: Iterable[float], *, balanced: bool
    ) -> Iterator[Values]:
        """Logistic regressions, each begun from the one before."""
        from sklearn.exceptions import ConvergenceWarning  # slow to import, and only training needs it
        from sklearn.linear_model import LogisticRegression

        regression = LogisticRegression(class_weight="balanced" if balanced else None, warm_start=True, max_iter=200)
        present = np.unique(labels)
        for penalty in penalties:
            head = np.zeros((outputs, features.shape[1] + 1))
            head[:, -1], head[present] = _NEVER, 0
            if len(present) > 1:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # validation judges it
                    regression.set_params(C=1 / penalty).fit(features, labels)
                rows = np.column_stack([regression.coef_, regression.intercept_])
                head[present] = np.concatenate([-rows, rows]) / 2 if len(rows) == 1 else rows
            yield head

    def correct(self, logits: ArrayLike, labels: ArrayLike) -> NDArray[Any]:
        return (self.decide(logits) == np.asarray(labels)) & ~np.isnan(logits).any(axis=-1)

    def diversity(self, logits: ArrayLike, labels: Indices, weights: Values) -> Values:
        """The weighted mean over samples of |own vote - mean vote|^2 / 2, counted where the model is right."""
        count, samples, classes = np.shape(logits)
        # Scaled by M the votes are integers, so that equal diversities are exactly equal.
        gaps = np.zeros((samples, classes), dtype=np.int64)
        np.add.at(gaps, (np.arange(samples), self.decide(logits)), 1)
        gaps[np.arange(samples), labels] -= count  # every right vote is the label's one-hot vector
        totals = self.correct(logits, labels) @ ((gaps**2).sum(axis=1) * weights)
        return totals.round(6) / (2 * count**2 * samples)

    def wrong_where_broken(self, logits: ArrayLike, labels: Indices) -> Values:
        scores = self.probabilities(logits)
        broken = np.isnan(scores).any(axis=1)
        scores[broken] = labels[broken, None] != np.arange(scores.shape[1])
        return scores

    def figure(self, metric: str, probabilities: ArrayLike, labels: ArrayLike) -> float:
        truth = np.asarray(labels)
        return METRICS[metric].of(self._rates(np.asarray(probabilities), truth, np.zeros_like(truth)))

    def measure(
        self, probabilities: ArrayLike, labels: ArrayLike, label_names: Sequence[str], groups: ArrayLike | None = None
    ) -> Metrics:
        scores, truth = np.asarray(probabilities, dtype=np.float64), np.asarray(labels, dtype=np.int64)
        _check(scores, truth, len(label_names))
        rates = self._rates(scores, truth, units(len(truth), groups))
        return all_metrics(rates, label_names, grouped=groups is not None)

    def measure_decisions(
        self, probabilities: Values, labels: Indices, unit: Indices, shown: Shown, cutoffs: Values | None
    ) -> Decisions:
        decisions = self._decided(probabilities, shown, cutoffs)
        return decision_metrics(ClassRates(probabilities, decisions, labels, unit), shown)

    def _decided(self, probabilities: Values, shown: Shown, cutoffs: Values | None) -> Indices:
        if cutoffs is None:
            return self.decide(probabilities)
        (members,) = shown.values()
        return self.decide_at(probabilities, members, cutoffs)

    def measure_sites(
        self, probabilities: Values, labels: Indices, sites: Indices, unit: Indices, metric: SelectBy
    ) -> SiteFigures:
        counts = np.zeros((sites.max() + 1, probabilities.shape[1]))
        np.add.at(counts, (sites, labels), 1)
        odds = counts if metric == "accuracy" else counts / counts.sum(axis=0).clip(min=1)
        alone = self.figure(metric_name(metric), (odds / odds.sum(axis=1, keepdims=True))[sites], labels)
        within = within_sites(self._rates(probabilities, labels, unit), sites)
        return SiteFigures(sites=len(counts), alone=alone, **within)

    def gain(
        self, metric: SelectBy, pairs: Iterable[tuple[Values, Values]], labels: Indices, unit: Indices
    ) -> Gain | MeanGain:
        return class_gain(metric, [(self._rates(a, labels, unit), self._rates(b, labels, unit)) for a, b in pairs])

    def _rates(self, probabilities: Values, labels: Indices, unit: Indices) -> ClassRates:
        return ClassRates(probabilities, self.decide(probabilities), labels, unit)


CLASSIFICATION = Classification()


def _check(scores: Values, truth: Indices, classes: int) -> None:
    check_finite(scores)
    if truth.ndim != 1 or scores.shape != (len(truth), classes):
        raise ValueError(f"Probabilities of shape {scores.shape} do not fit {truth.shape} labels of {classes} classes.")
    if truth.min() < 0 or truth.max() >= classes:
        raise ValueError(f"Labels must lie from 0 to {classes - 1}. Leave unlabelled samples out.")
    if scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=1e-3):
        raise ValueError("Each row must be probabilities that sum to 1, not logits.")
