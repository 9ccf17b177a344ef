"""Thresholds: a model's own, picking one for a sensitivity, and testing one on the samples that it came from."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.data.cohort import Cohort, Labels, Mask
from soup_hub.errors import SoupError
from soup_hub.metrics.intervals import Indices, Values, units
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.results import Threshold
from soup_hub.store.soups import SoupRecord
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Task

log = logging.getLogger("soup_hub")

FOLDS = 5


def as_soup(models: Sequence[Ingredient]) -> SoupRecord | None:
    """The record, if these are one soup with the weights that it lists."""
    record = models[0].origin.record if len(models) == 1 else None
    return record if isinstance(record, SoupRecord) and record.digest == models[0].digest else None


def decision_rule(models: Sequence[Ingredient]) -> Threshold | None:
    """For `decide`. None leaves it to the task. A threshold holds only for the very model that it was picked for."""
    soup, config = as_soup(models), models[0].config
    own = config.threshold if len(models) == 1 and config.threshold_digest == models[0].digest else None
    if soup and own and own != soup.threshold:
        log.warning("The threshold in config.json is not used, as soup.json states another. `brew` sets both.")
    if (threshold := soup.threshold if soup else own) is None:
        if not soup and any(each.config.threshold or getattr(each.origin.record, "threshold", None) for each in models):
            log.warning("A stored threshold is not used, as it was picked for other weights or for one model alone.")
        return None
    names = config.label_names or ()
    if not task_of(config).takes_threshold(names) or threshold.positive not in names:
        raise SoupError(f"The threshold of {models[0].shown} does not fit the classes in its config. Brew it again.")
    return threshold


def decide(task: Task, probabilities: Values, label_names: Sequence[str], threshold: Threshold | None) -> Labels:
    if threshold is None:
        return task.decide(probabilities)
    return task.decide_at(probabilities, label_names.index(threshold.positive), threshold.value)


def positive_units(cohort: Cohort, positive: str) -> int:
    """How many patients have the finding, or samples where there are no groups."""
    found = cohort.take(cohort.has(positive))
    return len(found) if found.group_count is None else found.group_count


def pick_threshold(cohort: Cohort, probabilities: NDArray, positive: str, sensitivity: float) -> Threshold:
    scores = probabilities[:, cohort.label_names.index(positive)]
    threshold = fit_threshold(scores, cohort.has(positive), positive, sensitivity)
    return threshold.model_copy(update={"groups": None if cohort.groups is None else positive_units(cohort, positive)})


def fit_threshold(scores: Values, has: Mask, positive: str, sensitivity: float) -> Threshold:
    """A new positive falls below the k-th lowest of n with a chance of k / (n + 1), so that sets k.

    The threshold lies halfway down to the next sample, where rounding on other hardware moves none across it.
    """
    found = np.sort(scores[has])
    if not len(found):
        raise SoupError(f"--sensitivity needs samples of {positive} to pick its threshold on, and there are none.")
    k = min(len(found), max(1, math.floor(round((1 - sensitivity) * (len(found) + 1), 9))))
    upper = float(found[k - 1])
    lower = float(scores[scores < upper].max(initial=0))
    short = (float(f"{(lower + upper) / 2:.{digits}g}") for digits in range(2, 18))
    value = next((each for each in short if abs(each - (lower + upper) / 2) < (upper - lower) / 4), upper)
    return Threshold(positive=positive, value=value, sensitivity=sensitivity, positives=len(found))


def cutoffs_by_fold(scores: Values, has: Mask, aim: Threshold, folds: ArrayLike) -> Values:
    """(N,) for each sample, the threshold that the other folds give for the class and sensitivity of `aim`."""
    cutoffs = np.empty(len(scores))
    for fold in np.unique(np.asarray(folds)):
        own = np.asarray(folds) == fold
        if not has[~own].any():
            raise SoupError(
                f"Every sample of {aim.positive} is in one fold or from one patient, so no threshold can be picked "
                "on some and tested on others. Leave out --sensitivity, or add data."
            )
        cutoffs[own] = fit_threshold(scores[~own], has[~own], aim.positive, aim.sensitivity).value
    return cutoffs


def patient_folds(has: Mask, groups: ArrayLike | None) -> Indices:
    """(N,) folds of whole patients, who are dealt out in the order of their first samples, the positive ones first."""
    unit = units(len(has), groups)
    first_rows = np.unique(unit, return_index=True)[1]
    order = np.lexsort([first_rows, np.bincount(unit, has) == 0])
    return (order.argsort() % FOLDS)[unit]
