"""Areas under the ROC and precision-recall curves, of one class against the rest. A tie counts as half a pair."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import rankdata

from soup_hub.metrics.intervals import Indices, Values, proportion
from soup_hub.store.results import Interval


def roc_auc(scores: ArrayLike, positives: ArrayLike) -> float:
    """Mann and Whitney's U over the pairs. Selection takes thousands, and scikit-learn's checks cost 30 times more."""
    positive = np.asarray(positives, dtype=bool)
    count = int(positive.sum())
    return float(rankdata(scores)[positive].sum() - count * (count + 1) / 2) / (count * (len(positive) - count))


def placements(scores: Values, positive: NDArray[np.bool_]) -> Values:
    """(N,) the share of the other side that each sample is rightly ordered against (DeLong)."""
    shares = np.empty(len(scores))
    for side, values in ((positive, scores), (~positive, -scores)):
        own, others = values[side], np.sort(values[~side])
        shares[side] = (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / (2 * len(others))
    return shares


def average_precision(scores: Values, positive: NDArray[np.bool_], unit: Indices) -> tuple[float, Interval]:
    """The mean, over the positives, of the precision among the samples that score at least as high.

    Its interval is that of a proportion of the positive units, or of fewer where units move it more than that allows.
    """
    from sklearn.metrics import average_precision_score  # slow to import, and most commands never get here

    value = min(1.0, float(average_precision_score(positive, scores)))
    variance = np.sum(np.bincount(unit, precision_influence(scores, positive)) ** 2)
    trials = positive.sum() ** 2 / np.sum(np.bincount(unit[positive]) ** 2)  # Kish
    return value, proportion(value, min(trials, value * (1 - value) / variance) if variance > 1e-18 else trials)


def precision_influence(scores: Values, positive: NDArray[np.bool_]) -> Values:
    """(N,): a sample counts in the precision of each positive that scores no higher, which it raises or lowers."""
    own = np.sort(scores[positive])
    called = len(scores) - np.sort(scores).searchsorted(own)
    precision = (len(own) - own.searchsorted(own)) / called
    reached = own.searchsorted(scores, "right")
    raises, lowers = (np.append(0, np.cumsum(each / called))[reached] for each in (1 - precision, precision))
    return np.where(positive, precision[reached - 1] - precision.mean() + raises, -lowers) / len(own)


def sensitive_cutoff(scores: Values, positive: NDArray[np.bool_], sensitivity: float) -> float:
    """A new positive falls below the k-th lowest of n with a chance of k / (n + 1), so that sets k."""
    found = np.sort(scores[positive])
    return _below(float(found[sensitive_rank(len(found), sensitivity) - 1]), scores)


def sensitive_rank(positives: int, sensitivity: float) -> int:
    return min(positives, max(1, math.floor(round((1 - sensitivity) * (positives + 1), 9))))


def balanced_cutoff(scores: Values, positive: NDArray[np.bool_]) -> float:
    """Of the highest sensitivity plus specificity (Youden)."""
    own, others = np.sort(scores[positive]), np.sort(scores[~positive])
    gains = others.searchsorted(own) / len(others) - own.searchsorted(own) / len(own)
    return _below(float(own[gains.argmax()]), scores)


def _below(upper: float, scores: Values) -> float:
    """A short number about halfway down to the next score, where rounding on other hardware moves none across it."""
    lower = float(scores[scores < upper].max(initial=0))
    short = (float(f"{(lower + upper) / 2:.{digits}g}") for digits in range(2, 18))
    return next((each for each in short if abs(each - (lower + upper) / 2) < (upper - lower) / 4), upper)


def area_within(scores: Values, labels: Indices, sites: Indices, unit: Indices) -> tuple[float, Interval] | None:
    """ROC-AUC over pairs from one site, which is 0.5 for a model that knows only the site. None without such pairs.

    It is a mean over sites and classes, in which m samples against n others weigh mn / (m + n), as in van Elteren's
    test. It is bounded as a proportion: of as many trials as give the variance that it would have by chance if each
    unit's samples moved together, or of fewer where units move it more than that.
    """
    weight = total = 0.0
    reach, influence = np.zeros((2, len(labels)))
    for site in np.unique(sites):
        rows = np.flatnonzero(sites == site)
        held = np.unique(labels[rows])
        for index in held if len(held) > 1 else ():
            own = labels[rows] == index
            placed, parts = placements(scores[rows, index], own), abs(own - own.mean())
            area, size = placed[own].mean(), parts[own].sum()
            weight, total = weight + size, total + size * area
            reach[rows] += parts
            influence[rows] += parts * (placed - area)
    if not weight:
        return None
    value = min(1.0, float(total / weight))
    by_chance, seen = (np.sum(np.bincount(unit, each / weight) ** 2) for each in (reach / np.sqrt(12), influence))
    trials = min(0.25 / by_chance, value * (1 - value) / seen if seen > 1e-18 else np.inf)
    return value, proportion(value, trials)
