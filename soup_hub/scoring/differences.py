"""One model's lead over another on the same samples, as a sum of what each sample adds to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from soup_hub.options.shared import SelectBy
from soup_hub.scoring.intervals import Indices, Rates, Values, paired_difference
from soup_hub.scoring.rates import Tallies
from soup_hub.store.results import Difference

# (N,) gains from -1 to 1, (N,) the class that each counts in, and (K,) what a class's mean gain weighs.
Gains = tuple[Values, Indices, Values]


@dataclass(frozen=True)
class Lead:
    metric: SelectBy
    gains: Rates

    @property
    def value(self) -> float:
        counted = 2 if self.metric == "roc-auc" else 1  # a pair is counted by both of its samples
        return float(self.gains.weights @ self.gains.by_class) / counted

    @property
    def by_sample(self) -> Values:
        """(N,) the standard error of their mean is the lead's."""
        gains = self.gains
        return gains.scores * (gains.weights * len(gains.scores) / gains.samples)[gains.classes]

    @property
    def difference(self) -> Difference:
        return paired_difference(self.gains, self.value, self.metric)


def lead(metric: SelectBy, pairs: Sequence[tuple[Tallies, Tallies]]) -> Lead:
    """The first of a pair less the second. Several pairs, such as one for each seed, are averaged."""
    gains, (classes, *_), weights = zip(*(_GAINS[metric](*pair) for pair in pairs), strict=True)
    held, numbers = np.unique(classes, return_inverse=True)
    scores = np.average(gains, axis=0, weights=np.array(weights)[:, classes]) if pairs[1:] else gains[0]
    first = pairs[0][0]
    reach = np.asarray(first.ordering.unit_reach)[held] if metric == "roc-auc" else np.inf
    return Lead(metric, Rates(scores, numbers, first.unit, np.mean(weights, axis=0)[held], -1.0, unit_reach=reach))


def _of_rates(a: Rates, b: Rates) -> Gains:
    return a.scores - b.scores, a.classes, a.weights


def _of_f1(a: Tallies, b: Tallies) -> Gains:
    """A class's F1 is a ratio T / D, whose change is exactly (dT - mean F1 x dD) / mean D."""
    mean = (a.f1.by_class + b.f1.by_class) / 2
    step = a.f1.weights / ((a.f1.samples + b.f1.samples) / 2).clip(min=1)
    ours, theirs = (
        ((rates.scores - mean[rates.classes]) * step[rates.classes]).reshape(2, -1).sum(axis=0)
        for rates in (a.f1, b.f1)
    )
    # At most, a sample is won for its own class and taken from the other class where it does the most harm.
    harm = mean * step
    second, first = np.sort(np.append(harm, 0))[-2:]
    reach = (2 - mean) * step + np.where(harm == first, second, first)
    return ((ours - theirs) / reach[a.labels]).clip(-1, 1), a.labels, reach * a.recall.samples


_GAINS: dict[SelectBy, Callable[[Tallies, Tallies], Gains]] = {
    "accuracy": lambda a, b: _of_rates(a.accuracy, b.accuracy),
    "balanced-accuracy": lambda a, b: _of_rates(a.recall, b.recall),
    "roc-auc": lambda a, b: _of_rates(a.ordering, b.ordering),
    "f1": _of_f1,
}
