"""A measurement. The model's one output is in the user's units, and stands where other tasks have probabilities."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional

from soup_hub.data.label_kinds import Measurements
from soup_hub.errors import SoupError
from soup_hub.metrics.closeness import absolute_error, fields_of, of_measurements, share
from soup_hub.metrics.estimates import MeanGain
from soup_hub.metrics.intervals import Indices, Values, units
from soup_hub.metrics.totals import COVERAGE, conformal_rank
from soup_hub.options.shared import Rule, SelectBy
from soup_hub.store.results import ClassMetrics, Decisions, Limits, Metrics
from soup_hub.tasks.task import Objective, Shown, Task, check_finite, mean_gain


@dataclass(frozen=True)
class Huber(Objective):
    targets: torch.Tensor  # by training row, standardised
    centre: float
    spread: float

    @property
    def scale(self) -> tuple[float, float]:
        return self.spread, self.centre

    def mean_output(self, rows: torch.Tensor) -> torch.Tensor:
        return self.targets[rows].mean()

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return functional.huber_loss(outputs[:, 0], self.targets[rows])


@dataclass(frozen=True)
class Regression(Measurements, Task):
    final_function = ""
    metrics = ("mae",)
    takes_temperature = False
    learns_slowly = True

    def balances(self, metric: SelectBy) -> bool:
        return False

    def probabilities(self, logits: ArrayLike) -> Values:
        return np.asarray(logits, dtype=np.float64)

    def logits(self, probabilities: Values) -> Values:
        return probabilities

    def decide(self, probabilities: ArrayLike) -> Values:
        return np.asarray(probabilities, dtype=np.float64)[..., 0]

    def decide_at(self, probabilities: Values, members: Sequence[int], cutoffs: Values | float) -> Values:
        return self.decide(probabilities)

    def combine(self, logits: ArrayLike, rule: Rule = "mean") -> Values:
        if rule != "mean":
            raise SoupError("Measurements are averaged, and have no vote. Leave out --combine.")
        return self.probabilities(logits).mean(axis=0)

    def fit_limits(self, probabilities: Values, labels: Values, unit: Indices, aim: float | None) -> Limits:
        """Split conformal: a new error stays within the k-th of n patients' with a chance of k / (n + 1)."""
        errors, patients = np.sort(abs(self.decide(probabilities) - labels)), len(np.unique(unit))
        reach = errors[min(len(errors), conformal_rank(len(errors), patients)) - 1]
        return Limits(values=(float(f"{reach * 1.0005:.4g}"),), aim=COVERAGE, groups=(patients,))  # rounded up

    def objective(
        self, labels: Values, outputs: int, *, balanced: bool, smoothing: float = 0, federated: bool = False
    ) -> Huber:
        """The spread is a power of two, so that weights go in and out of the user's units without rounding."""
        centre, spread = float(labels.mean()), 2.0 ** round(math.log2(labels.std() or 1))
        return Huber(torch.tensor((labels - centre) / spread, dtype=torch.float32), centre, spread)

    def summed_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        spread = float(labels.std(correction=0)) or 1
        return ((logits[:, 0] - labels.to(logits.dtype)) / spread).square().sum() / 2

    def losses(self, logits: ArrayLike, labels: ArrayLike, doubt: float = 0) -> Values:
        """Half the squared error, in variances of these labels."""
        values = (self.decide(logits) - np.asarray(labels)) ** 2 / (2 * np.var(np.asarray(labels)) or 2)
        return np.nan_to_num(values, nan=np.inf, posinf=np.inf)

    def probes(
        self, features: Values, labels: Values, outputs: int, penalties: Iterable[float], *, balanced: bool
    ) -> Iterator[Values]:
        return (head[None] for head, _ in ridges(features, labels, penalties))

    def correct(self, logits: ArrayLike, labels: ArrayLike) -> Values:
        """One less the error, in errors of guessing the median. Its mean is 0 for that guess."""
        truth = np.asarray(labels)
        errors = abs(self.decide(self.wrong_where_broken(logits, truth)) - truth)
        return 1 - errors / (abs(truth - np.median(truth)).mean() or 1)

    def diversity(self, logits: ArrayLike, labels: Values, weights: Values) -> Values:
        """How far a model's residuals lie from the mean of all models', counted by how near it is to the label."""
        residuals = (self.decide(self.wrong_where_broken(logits, labels)) - labels) / (np.ptp(labels) or 1)
        spread = (1 - abs(residuals)).clip(min=0) * (residuals - residuals.mean(axis=0)) ** 2
        return (spread @ weights / len(labels)).round(14)

    def wrong_where_broken(self, logits: ArrayLike, labels: Values) -> Values:
        return np.where(np.isfinite(logits), self.probabilities(logits), (labels + (np.ptp(labels) or 1))[:, None])

    def figure(self, metric: str, probabilities: ArrayLike, labels: ArrayLike) -> float:
        return float(abs(self.decide(probabilities) - np.asarray(labels)).mean()) if metric == "mae" else np.nan

    def measure(
        self, probabilities: ArrayLike, labels: ArrayLike, label_names: Sequence[str], groups: ArrayLike | None = None
    ) -> Metrics:
        answers, truth = self.decide(probabilities), np.asarray(labels)
        check_finite(answers)
        row = ClassMetrics(label=label_names[0], samples=len(truth))
        return Metrics(task=self.name, **of_measurements(answers, truth, units(len(truth), groups)), classes=(row,))

    def measure_decisions(
        self, probabilities: Values, labels: Values, unit: Indices, shown: Shown, cutoffs: Values | None
    ) -> Decisions:
        answers = self.decide(probabilities)
        found = of_measurements(answers, labels, unit)
        within = abs(answers - labels) <= (0 if cutoffs is None else cutoffs[:, 0])
        if cutoffs is not None:
            covered = fields_of({"coverage": share(within, unit)}, unit)
            found |= covered | {"intervals": found["intervals"] | covered["intervals"]}
        return Decisions(task=self.name, samples=len(labels), classes=1, right=within.sum(), **found)

    def two_sided(self, probabilities: Values, labels: Values) -> tuple[Values, Indices]:
        return probabilities, (self.strata(labels) > 1).astype(np.int64)[:, None]

    def explained(self, probabilities: Values, decided: Values) -> Values:
        return np.ones_like(probabilities)

    def usual(self, labels: Values, outputs: int) -> Values:
        return np.median(labels, keepdims=True)

    def gain(self, metric: SelectBy, pairs: Iterable[tuple[Values, Values]], labels: Values, unit: Indices) -> MeanGain:
        return mean_gain(metric, pairs, lambda each: absolute_error(self.decide(each), labels, unit))


REGRESSION = Regression()


def ridges(features: Values, targets: Values, penalties: Iterable[float]) -> Iterator[tuple[Values, float]]:
    """On centred features: the weights with the bias last, and the mean squared error of leaving one out."""
    left, singular, right = np.linalg.svd(features, full_matrices=False)
    centred = targets - targets.mean()
    along = left.T @ centred
    for penalty in penalties:
        kept = singular**2 / (singular**2 + penalty)
        errors = (centred - left @ (kept * along)) / (1 - left**2 @ kept - 1 / len(targets)).clip(min=1e-6)
        weights = right.T @ (singular / (singular**2 + penalty) * along)
        yield np.append(weights, targets.mean()), float(np.mean(errors**2))
