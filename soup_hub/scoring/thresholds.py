"""Thresholds: a model's own, picking one for a sensitivity, and testing one on the samples that it came from."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.label_kinds import Labels, Mask
from soup_hub.errors import SoupError
from soup_hub.metrics.curves import sensitive_cutoff
from soup_hub.metrics.intervals import Indices, Values, units
from soup_hub.metrics.totals import conformal_rank
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.results import Cutoff, Limits, Threshold, members_of
from soup_hub.store.soups import SoupRecord
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Task

log = logging.getLogger("soup_hub")

FOLDS = 5


def as_soup(models: Sequence[Ingredient]) -> SoupRecord | None:
    """The record, if these are one soup with the weights that it lists."""
    record = models[0].origin.record if len(models) == 1 else None
    return record if isinstance(record, SoupRecord) and record.digest == models[0].digest else None


def decision_rule(models: Sequence[Ingredient]) -> Cutoff | None:
    """For `decide`. None leaves it to the task. A cutoff holds only for the very model that it was picked for."""
    soup, config = as_soup(models), models[0].config
    own = config.cutoff if len(models) == 1 and config.threshold_digest == models[0].digest else None
    if soup and own and own != soup.cutoff:
        log.warning("The threshold in config.json is not used, as soup.json states another. `brew` sets both.")
    if (rule := soup.cutoff if soup else own) is None:
        if not soup and any(each.config.cutoff or getattr(each.origin.record, "cutoff", None) for each in models):
            what = "prediction interval" if config.task == "regression" else "threshold"
            log.warning("A stored %s is not used, as it was picked for other weights or for one model alone.", what)
        return None
    names, exclusive = config.label_names or (), task_of(config).exclusive
    if isinstance(rule, Limits):
        fits = not exclusive and len(rule.values) == len(rule.groups) == len(names)
    else:
        fits = exclusive and 0 < len(members_of(rule.positive, names)) < len(names)
    if not fits:
        raise SoupError(f"The threshold of {models[0].shown} does not fit the classes in its config. Brew it again.")
    return rule


def decide(
    task: Task, probabilities: Values, label_names: Sequence[str], rule: Cutoff | None, cutoffs: Values | None = None
) -> Labels:
    """At the rule's own value, unless each sample has other `cutoffs`."""
    if rule is None:
        return task.decide(probabilities)
    members = members_of(rule.positive, label_names) if isinstance(rule, Threshold) else ()
    return task.decide_at(probabilities, members, for_each(rule, len(probabilities)) if cutoffs is None else cutoffs)


def for_each(rule: Cutoff, samples: int) -> Values:
    """(N,) of a threshold, or (N, C) of limits."""
    return np.repeat([rule.values if isinstance(rule, Limits) else rule.value], samples, axis=0)


def positive_scores(probabilities: Values, label_names: Sequence[str], positive: str) -> Values:
    return probabilities[:, members_of(positive, label_names)].sum(axis=1)


def positive_units(cohort: Cohort, positive: str) -> int:
    """How many patients have the finding, or samples where there are no groups."""
    found = cohort.take(cohort.has(positive))
    return len(found) if found.group_count is None else found.group_count


def pick_cutoff(
    cohort: Cohort, probabilities: Values, positive: str | None, sensitivity: float | None
) -> Cutoff | None:
    """What these held-out samples give: a threshold that is asked for, or the limits of a task that has them."""
    if positive is not None and sensitivity is not None:
        return pick_threshold(cohort, probabilities, positive, sensitivity)
    unit = units(len(cohort), cohort.groups)
    if cohort.label_kind.name == "regression" and conformal_rank(len(unit), unit.max() + 1) > len(unit):
        return None  # not even the largest error would reach the coverage
    return task_of(cohort).fit_limits(probabilities, cohort.labels, unit, sensitivity)


def pick_like(rule: Cutoff, cohort: Cohort, probabilities: Values) -> Cutoff:
    """For the same aim, from other samples."""
    if isinstance(rule, Threshold):
        return pick_threshold(cohort, probabilities, rule.positive, rule.sensitivity)
    return task_of(cohort).fit_limits(probabilities, cohort.labels, units(len(cohort), cohort.groups), rule.aim) or rule


def pick_threshold(cohort: Cohort, probabilities: NDArray, positive: str, sensitivity: float) -> Threshold:
    scores = positive_scores(probabilities, cohort.label_names, positive)
    threshold = fit_threshold(scores, cohort.has(positive), positive, sensitivity)
    return threshold.model_copy(update={"groups": None if cohort.groups is None else positive_units(cohort, positive)})


def fit_threshold(scores: Values, has: Mask, positive: str, sensitivity: float) -> Threshold:
    if not has.any():
        raise SoupError(f"--sensitivity needs samples of {positive} to pick its threshold on, and there are none.")
    value = min(1.0, sensitive_cutoff(scores, has, sensitivity))
    return Threshold(positive=positive, value=value, sensitivity=sensitivity, positives=has.sum())


def cutoffs_by_fold(cohort: Cohort, probabilities: Values, rule: Cutoff) -> Values:
    """For each sample, what the other folds of patients give for the aim of `rule`."""
    has = cohort.has(rule.positive) if isinstance(rule, Threshold) else cohort.labelled
    cutoffs, folds = for_each(rule, len(cohort)), patient_folds(has, cohort.groups)
    for own in (folds == fold for fold in np.unique(folds)):
        if not has[~own].any():
            raise SoupError(
                f"Every sample{f' of {rule.positive}' if isinstance(rule, Threshold) else ''} is in one fold or from "
                "one patient, so no threshold can be picked on some and tested on others. Leave out --sensitivity, or "
                "add data."
            )
        cutoffs[own] = for_each(pick_like(rule, cohort.take(~own), probabilities[~own]), own.sum())
    return cutoffs


def patient_folds(has: Mask, groups: ArrayLike | None) -> Indices:
    """(N,) folds of whole patients, who are dealt out in the order of their first samples, the positive ones first."""
    unit = units(len(has), groups)
    first_rows = np.unique(unit, return_index=True)[1]
    order = np.lexsort([first_rows, np.bincount(unit, has) == 0])
    return (order.argsort() % FOLDS)[unit]
