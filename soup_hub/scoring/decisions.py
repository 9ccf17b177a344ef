"""From probabilities to decisions: by a threshold, and for a patient as a whole."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.errors import SoupError
from soup_hub.scoring.intervals import Indices, Values, units
from soup_hub.store.results import Threshold

FOLDS = 5


def decide(probabilities: Values, label_names: Sequence[str], threshold: Threshold | None = None) -> Indices:
    """(N,) classes, from (N, C) probabilities. Without a threshold, the arg max."""
    if threshold is None:
        return probabilities.argmax(axis=1)
    return decide_at(probabilities, label_names.index(threshold.positive), threshold.value)


def decide_at(probabilities: Values, positive: int, cutoffs: Values | float) -> Indices:
    """Between two classes, with one cutoff or one for each sample."""
    return np.where(probabilities[:, positive] >= cutoffs, positive, 1 - positive)


def pool_patients(probabilities: Values, groups: ArrayLike) -> tuple[NDArray, Values]:
    """The patients' ids, sorted, and the (patients, C) means of their samples' probabilities."""
    patients, unit, counts = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    sums = np.zeros((len(patients), probabilities.shape[1]))
    np.add.at(sums, unit, probabilities)
    return patients, sums / counts[:, None]


def fit_threshold(
    probabilities: Values, labels: Indices, label_names: Sequence[str], positive: str, sensitivity: float
) -> Threshold:
    """A new positive falls below the k-th lowest of n with a chance of k / (n + 1), so that sets k.

    The threshold lies halfway down to the next sample, where rounding on other hardware moves none across it.
    """
    index = label_names.index(positive)
    scores = probabilities[:, index]
    found = np.sort(scores[labels == index])
    if not len(found):
        raise SoupError(f"--sensitivity needs samples of {positive} to pick its threshold on, and there are none.")
    k = min(len(found), max(1, math.floor(round((1 - sensitivity) * (len(found) + 1), 9))))
    upper = float(found[k - 1])
    lower = float(scores[scores < upper].max(initial=0))
    short = (float(f"{(lower + upper) / 2:.{digits}g}") for digits in range(2, 18))
    value = next((each for each in short if abs(each - (lower + upper) / 2) < (upper - lower) / 4), upper)
    return Threshold(positive=positive, value=value, sensitivity=sensitivity, positives=len(found))


def cutoffs_by_fold(
    probabilities: Values, labels: Indices, label_names: Sequence[str], aim: Threshold, folds: ArrayLike
) -> Values:
    """(N,) for each sample, the threshold that the other folds give for the class and sensitivity of `aim`."""
    cutoffs = np.empty(len(labels))
    for fold in np.unique(np.asarray(folds)):
        own = np.asarray(folds) == fold
        if not (labels[~own] == label_names.index(aim.positive)).any():
            raise SoupError(
                f"Every sample of {aim.positive} is in one fold or from one patient, so no threshold can be picked "
                "on some and tested on others. Leave out --sensitivity, or add data."
            )
        cutoffs[own] = fit_threshold(
            probabilities[~own], labels[~own], label_names, aim.positive, aim.sensitivity
        ).value
    return cutoffs


def patient_folds(is_positive: NDArray[np.bool_], groups: ArrayLike | None) -> Indices:
    """(N,) folds of whole patients, who are dealt out in the order of their first samples, the positive ones first."""
    unit = units(len(is_positive), groups)
    first_rows = np.unique(unit, return_index=True)[1]
    order = np.lexsort([first_rows, np.bincount(unit, is_positive) == 0])
    return (order.argsort() % FOLDS)[unit]
