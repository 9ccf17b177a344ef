"""Several findings an image, each under a sigmoid of its own. Where one is not known, it counts for nothing."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from torch.nn.functional import binary_cross_entropy_with_logits

from soup_hub.data.label_kinds import MASKED, Findings
from soup_hub.metrics.class_metrics import finding
from soup_hub.metrics.closeness import fields_of
from soup_hub.metrics.curves import balanced_cutoff, placements, sensitive_cutoff
from soup_hub.metrics.findings import FEW, area_gain, area_interval, by_finding, curve_figures, mean_area, scorable
from soup_hub.metrics.intervals import Gain, Indices, Values, finite, units
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import Decisions, Finding, Limits, Metrics
from soup_hub.tasks.task import Objective, Shown, Task, check_finite, vote_diversity


@dataclass(frozen=True)
class BinaryCrossEntropy(Objective):
    targets: torch.Tensor  # (N, C) by training row, from 0 to 1, or negative where not known

    def loss(self, outputs: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return MULTI_LABEL.summed_loss(outputs, self.targets[rows]) / len(rows)


@dataclass(frozen=True)
class MultiLabel(Findings, Task):
    final_function = "sigmoid()"
    metrics = ("roc-auc",)

    def balances(self, metric: SelectBy) -> bool:
        return False

    def probabilities(self, logits: ArrayLike) -> Values:
        return expit(np.asarray(logits, dtype=np.float64))

    def logits(self, probabilities: Values) -> Values:
        return logit(probabilities.clip(np.finfo(np.float64).tiny, 1 - 1e-16))

    def decide(self, probabilities: ArrayLike) -> Indices:
        return self.decide_at(np.asarray(probabilities), (), 0.5)

    def decide_at(self, probabilities: Values, members: Sequence[int], cutoffs: Values | float) -> Indices:
        return (probabilities >= cutoffs).astype(np.int64)

    def fit_limits(self, probabilities: Values, labels: Indices, unit: Indices, aim: float | None) -> Limits:
        """A finding of too few patients is called where it is likelier than it is on average."""
        values, patients = [], [len(np.unique(unit[column == 1])) for column in labels.T]
        for scores, column, count in zip(probabilities.T, labels.T, patients, strict=True):
            known, has = scores[column != MASKED], column[column != MASKED] == 1
            if aim and count:
                values.append(sensitive_cutoff(known, has, aim))
            elif count >= FEW and not has.all():
                values.append(balanced_cutoff(known, has))
            else:
                values.append(float(f"{scores.mean():.3g}"))
        return Limits(values=tuple(values), aim=aim, groups=tuple(patients))

    def objective(
        self, labels: Indices, outputs: int, *, balanced: bool, smoothing: float = 0, federated: bool = False
    ) -> BinaryCrossEntropy:
        """Smoothing is towards each finding's share, so that a rare one stays rare."""
        targets = np.where(labels == MASKED, MASKED, (1 - smoothing) * labels + smoothing * _shares(labels))
        return BinaryCrossEntropy(torch.tensor(targets, dtype=torch.float32))

    def summed_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        targets = labels.to(logits.dtype)
        return binary_cross_entropy_with_logits(logits, targets.clamp(min=0), (targets >= 0) * 1.0, reduction="sum")

    def losses(self, logits: ArrayLike, labels: ArrayLike, doubt: float = 0) -> Values:
        """In nats, summed over the findings."""
        values, truth = np.asarray(logits, dtype=np.float64), np.asarray(labels)
        cells = (np.logaddexp(0, values) - abs(truth - doubt) * values) * (truth != MASKED)
        return np.nan_to_num(cells.sum(axis=-1), nan=np.inf, posinf=np.inf)

    def probes(
        self, features: Values, labels: Indices, outputs: int, penalties: Iterable[float], *, balanced: bool
    ) -> Iterator[Values]:
        """A logistic regression for each finding, begun from the one before."""
        from sklearn.exceptions import ConvergenceWarning  # slow to import, and only training needs it
        from sklearn.linear_model import LogisticRegression

        fits = {at: LogisticRegression(warm_start=True, max_iter=200) for at in scorable(labels)}
        for penalty in penalties:
            head = np.column_stack([np.zeros((outputs, features.shape[1])), logit(_shares(labels))])
            for at, fit in fits.items():
                known = labels[:, at] != MASKED
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # validation judges it
                    fit.set_params(C=1 / penalty).fit(features[known], labels[known, at])
                head[at] = np.append(fit.coef_, fit.intercept_)
            yield head

    def correct(self, logits: ArrayLike, labels: ArrayLike) -> Values:
        """Each sample's part in the mean ROC-AUC. At any one threshold, a model that finds nothing would look right."""
        values, truth = np.asarray(logits), np.asarray(labels)
        if values.ndim > 2:
            return np.stack([self.correct(each, truth) for each in values])
        scores, held, errors = self.wrong_where_broken(values, truth), scorable(truth), np.zeros(len(truth))
        for at in held:
            known = truth[:, at] != MASKED
            side = truth[known, at]
            weights = len(truth) / (2 * len(held) * np.bincount(side)[side])
            errors[known] += weights * (1 - placements(scores[known, at], side == 1))
        return 1 - errors

    def diversity(self, logits: ArrayLike, labels: Indices, weights: Values) -> Values:
        """A model votes for a finding where it takes it to be likelier than its share."""
        return vote_diversity(self.probabilities(logits) > _shares(labels), labels, weights)

    def wrong_where_broken(self, logits: ArrayLike, labels: Indices) -> Values:
        return np.where(np.isnan(logits), labels != 1, self.probabilities(logits))

    def figure(self, metric: str, probabilities: ArrayLike, labels: ArrayLike) -> float:
        return mean_area(np.asarray(probabilities), np.asarray(labels)) if metric == "roc_auc" else np.nan

    def measure(
        self, probabilities: ArrayLike, labels: ArrayLike, label_names: Sequence[str], groups: ArrayLike | None = None
    ) -> Metrics:
        scores, truth = np.asarray(probabilities, dtype=np.float64), np.asarray(labels)
        check_finite(scores)
        unit, loss = units(len(truth), groups), finite(self.loss(self.logits(scores), truth))
        rows = by_finding(scores, truth, unit, label_names)
        return Metrics(task=self.name, **curve_figures(scores, truth, unit), loss=loss, classes=rows)

    def measure_decisions(
        self, probabilities: Values, labels: Indices, unit: Indices, shown: Shown, cutoffs: Values | None
    ) -> Decisions:
        called = self.decide(probabilities) if cutoffs is None else self.decide_at(probabilities, (), cutoffs)

        def of(name: str, at: int) -> Finding:
            if not (known := labels[:, at] != MASKED).any():
                return Finding(label=name, samples=0, intervals={})
            own = units(int(known.sum()), unit[known])
            return finding(name, probabilities[known, at], called[known, at] == 1, labels[known, at] == 1, own)

        area = {"roc_auc": area_interval(probabilities, labels, unit)} if len(scorable(labels)) else {}
        return Decisions(
            task=self.name,
            samples=len(labels),
            classes=(labels == 1).any(axis=0).sum(),
            right=((called == labels) | (labels == MASKED)).all(axis=1).sum(),
            findings=tuple(of(name, at) for name, (at,) in shown.items()),
            **fields_of(area, unit),
        )

    def two_sided(self, probabilities: Values, labels: Indices) -> tuple[Values, Indices]:
        return probabilities, labels

    def explained(self, probabilities: Values, decided: Indices) -> Values:
        """The findings that are called, or else the likeliest."""
        likeliest = np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)]
        return np.where((decided == 1).any(axis=1, keepdims=True), decided == 1, likeliest)

    def usual(self, labels: Indices, outputs: int) -> Values:
        return _shares(labels)

    def gain(self, metric: SelectBy, pairs: Iterable[tuple[Values, Values]], labels: Indices, unit: Indices) -> Gain:
        return area_gain(list(pairs), labels, unit)


MULTI_LABEL = MultiLabel()


def _shares(labels: Indices) -> Values:
    """(C,), and never 0 or 1."""
    return ((labels == 1).sum(axis=0) + 0.5) / ((labels != MASKED).sum(axis=0) + 1)
