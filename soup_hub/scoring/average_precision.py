"""Average precision, the area under the precision-recall curve, of one class against the rest."""

import numpy as np
from numpy.typing import NDArray

from soup_hub.scoring.intervals import Indices, Values, proportion
from soup_hub.store.results import Interval


def average_precision(scores: Values, positive: NDArray[np.bool_], unit: Indices) -> tuple[float, Interval]:
    """The mean, over the positives, of the precision among the samples that score at least as high.

    Its interval is that of a proportion of the positive units, or of fewer where units move it more than that allows.
    """
    own = np.sort(scores[positive])
    called = len(scores) - np.sort(scores).searchsorted(own)
    precision = (len(own) - own.searchsorted(own)) / called
    value = float(precision.mean())

    # A sample counts in the precision of each positive that scores no higher, which it raises or lowers.
    reached = own.searchsorted(scores, "right")
    raises, lowers = (np.append(0, np.cumsum(each / called))[reached] for each in (1 - precision, precision))
    influence = np.where(positive, precision[reached - 1] - value + raises, -lowers) / len(own)
    variance = np.sum(np.bincount(unit, influence) ** 2)
    trials = len(own) ** 2 / np.sum(np.bincount(unit[positive]) ** 2)  # Kish
    return value, proportion(value, min(trials, value * (1 - value) / variance) if variance > 1e-18 else trials)
