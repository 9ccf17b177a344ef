"""A second task, which shows that the rest of the package assumes nothing about classes.

A cell lists its findings as `a|b`, or says `none`. Labels are (N, C) of 0 and 1, and a row of -1 is unlabelled.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import binary_cross_entropy_with_logits

from soup_hub.data.classes import Targets
from soup_hub.metrics.class_metrics import METRICS, finding, metric_name
from soup_hub.metrics.class_rates import ClassRates, class_gain
from soup_hub.metrics.intervals import Gain, Rates, enough_units, finite, interval, units
from soup_hub.store.results import Baseline, Decisions, Metrics, SiteFigures
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.tasks.task import Objective, Task

NONE = "none"


@dataclass(frozen=True)
class BinaryCrossEntropy(Objective):
    labels: torch.Tensor
    offsets: torch.Tensor

    def loss(self, outputs, rows):
        return SEVERAL_LABELS.summed_loss(outputs + self.offsets, self.labels[rows]) / len(rows)


@dataclass(frozen=True)
class SeveralLabels(Task):
    """Each figure is the mean over the findings of that of "has it" against "has not"."""

    final_function = "sigmoid()"
    exclusive = False

    def read_targets(self, cells):
        rows = [set(cell.split("|")) - {NONE, ""} for cell in cells.values.tolist()]
        names = tuple(sorted(set().union(*rows)))
        labels = np.array([[name in row for name in names] for row in rows], dtype=np.int64)
        return Targets(np.where((cells.values == "")[:, None], -1, labels), names, self)

    def labelled(self, labels):
        return (labels >= 0).all(axis=-1)

    def has(self, labels, output):
        return labels[..., output] == 1

    def strata(self, labels):
        """By each sample's rarest finding."""
        rarity = 1 + np.argsort(np.argsort(-(labels == 1).sum(axis=0), kind="stable"))
        return np.where(self.labelled(labels), (labels * rarity).max(axis=1, initial=0), -1)

    def renumbered(self, labels, places, outputs):
        moved = np.zeros((len(labels), outputs), dtype=np.int64)
        moved[:, places[places >= 0]] = labels[:, places >= 0]
        return np.where(self.labelled(labels)[:, None], moved, -1)

    def names(self, labels, label_names):
        listed = ["|".join(sorted(np.array(label_names)[row == 1])) or NONE for row in labels]
        return np.where(self.labelled(labels), listed, "").tolist()

    def probabilities(self, logits):
        return expit(np.asarray(logits, dtype=np.float64))

    def logits(self, probabilities):
        return logit(probabilities.clip(1e-15, 1 - 1e-15))

    def decide(self, probabilities):
        return (np.asarray(probabilities) > 0.5).astype(np.int64)

    def objective(self, labels, outputs, *, balanced, smoothing=0, federated=False):
        shares = (labels.sum(axis=0) + 1) / (len(labels) + 2)
        return BinaryCrossEntropy(torch.tensor(labels), torch.tensor(logit(shares) * balanced, dtype=torch.float32))

    def summed_loss(self, logits, labels):
        return binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="sum")

    def losses(self, logits, labels, doubt=0):
        logits, targets = np.asarray(logits, dtype=np.float64), abs(np.asarray(labels) - doubt)
        return np.nan_to_num((np.logaddexp(0, logits) - targets * logits).sum(axis=-1), nan=np.inf)

    def probes(self, features, labels, outputs, penalties, *, balanced):
        for penalty in penalties:
            weights = "balanced" if balanced else None
            fits = [LogisticRegression(C=1 / penalty, class_weight=weights).fit(features, each) for each in labels.T]
            yield np.array([[*fit.coef_[0], *fit.intercept_] for fit in fits])

    def correct(self, logits, labels):
        return (self.decide(self.wrong_where_broken(logits, labels)) == labels).mean(axis=-1)

    def diversity(self, logits, labels, weights):
        pairs = _two_classes(self.probabilities(logits))
        return np.mean([CLASSIFICATION.diversity(pairs[:, :, i], each, weights) for i, each in enumerate(labels.T)], 0)

    def wrong_where_broken(self, logits, labels):
        return np.where(np.isnan(logits), 1 - labels, self.probabilities(logits))

    def figure(self, metric, probabilities, labels):
        values = [METRICS[metric].of(each) for each in self._rates(probabilities, labels, np.arange(len(labels)))]
        return float(np.sum(values) if metric == "loss" else np.nanmean(values))

    def measure(self, probabilities, labels, label_names, groups=None):
        rates = self._rates(probabilities, labels, units(len(labels), groups))
        rows = [
            CLASSIFICATION.measure(each.probabilities, each.labels, [NONE, name]).classes[1]
            for each, name in zip(rates, label_names, strict=True)
        ]
        figures = {name: finite(self.figure(name, probabilities, labels)) for name in METRICS}
        commonest = np.maximum(labels.mean(axis=0), 1 - labels.mean(axis=0)).mean()
        return Metrics(
            **figures | {"group_accuracy": None},
            intervals=_intervals(rates),
            classes=tuple(rows),
            sparse_confusion=(),
            stated_baseline=Baseline(label=NONE, accuracy=commonest, balanced_accuracy=0.5),
        )

    def measure_decisions(self, probabilities, decisions, labels, unit, shown):
        return Decisions(
            **{name: self.figure(name, probabilities, labels) for name in ("accuracy", "balanced_accuracy", "roc_auc")},
            samples=len(labels),
            classes=int(labels.any(axis=0).sum()),
            right=int((decisions == labels).all(axis=1).sum()),
            intervals=_intervals(self._rates(probabilities, labels, unit)),
            findings=tuple(
                finding(name, probabilities[:, i], self.has(decisions, i), self.has(labels, i), unit)
                for i, name in shown.items()
            ),
        )

    def measure_sites(self, probabilities, labels, sites, unit, metric):
        shares = np.array([labels[sites == site].mean(axis=0) for site in range(sites.max() + 1)])
        return SiteFigures(
            sites=len(shares), alone=self.figure(metric_name(metric), shares[sites], labels), intervals={}
        )

    def gain(self, metric, pairs, labels, unit):
        by_pair = [zip(self._rates(a, labels, unit), self._rates(b, labels, unit), strict=True) for a, b in pairs]
        return Gain(metric, _mean([class_gain(metric, each).rates for each in zip(*by_pair, strict=True)]))

    def _rates(self, probabilities, labels, unit):
        pairs, called = _two_classes(probabilities), self.decide(probabilities)
        return [ClassRates(pairs[:, i], called[:, i], labels[:, i], unit) for i in range(labels.shape[1])]


SEVERAL_LABELS = SeveralLabels()


def _two_classes(probabilities):
    return np.stack([1 - probabilities, probabilities], axis=-1)


def _intervals(rates):
    if not enough_units(rates[0].unit):
        return {}
    return {"balanced_accuracy": interval(_mean([each.recall for each in rates]))}


def _mean(parts):
    starts = np.cumsum([0, *(len(each.weights) for each in parts[:-1])])
    return Rates(
        np.concatenate([each.scores for each in parts]),
        np.concatenate([each.classes + start for each, start in zip(parts, starts, strict=True)]),
        np.concatenate([each.unit for each in parts]),
        np.concatenate([each.weights for each in parts]) / len(parts),
        parts[0].floor,
    )
