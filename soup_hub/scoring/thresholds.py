"""The clinical options, checked against a model and its data, and a model's own decision rule."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.naming import fold, require_column
from soup_hub.errors import SoupError, first_few
from soup_hub.options.keywords import several
from soup_hub.options.shared import ClinicalOptions
from soup_hub.report.mistakes import check_page
from soup_hub.scoring.clinical import clinical_figures
from soup_hub.scoring.decisions import cutoffs_by_fold, decide, decide_at, fit_threshold, patient_folds
from soup_hub.scoring.subgroups import subgroups_of
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.results import Clinical, Threshold
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")


def as_soup(models: Sequence[Ingredient]) -> SoupRecord | None:
    """The record, if these are one soup with the weights that it lists."""
    record = models[0].origin.record if len(models) == 1 else None
    return record if isinstance(record, SoupRecord) and record.digest == models[0].digest else None


def decision_rule(models: Sequence[Ingredient]) -> Threshold | None:
    """For `decide`. None is the arg max. A threshold holds only for the very model that it was picked for."""
    soup, config = as_soup(models), models[0].config
    own = config.threshold if len(models) == 1 and config.threshold_digest == models[0].digest else None
    if soup and own and own != soup.threshold:
        log.warning("The threshold in config.json is not used, as soup.json states another. `brew` sets both.")
    if (threshold := soup.threshold if soup else own) is None:
        if not soup and any(each.config.threshold or getattr(each.origin.record, "threshold", None) for each in models):
            log.warning("A stored threshold is not used, as it was picked for other weights or for one model alone.")
        return None
    names = config.label_names or ()
    if len(names) != 2 or threshold.positive not in names:
        raise SoupError(f"The threshold of {models[0].shown} does not fit the classes in its config. Brew it again.")
    return threshold


def check_clinical(options: ClinicalOptions, cohort: Cohort, stored: str | None = None) -> str | None:
    """Refuse now what would fail after the work. Returns the positive class, which is `stored` unless one is given."""
    if options.mistakes is not None:
        check_page(Path(options.mistakes))
    for column, values in _columns(cohort, several(options.subgroup)).items():
        subgroups_of(column, values)
    names, positive = cohort.label_names, stored if options.positive is None else options.positive
    if len(names) != 2 and (options.positive is not None or options.sensitivity is not None):
        raise SoupError(
            f"--positive and --sensitivity are for two classes, and the model has {len(names)}. "
            "Leave them out: each class is then reported against the rest."
        )
    if positive is None and options.sensitivity is not None:
        raise SoupError(f"--sensitivity needs --positive, to say whether the finding is {names[0]} or {names[1]}.")
    if positive is None or positive in names:
        return positive
    if len(alike := [name for name in names if fold(name) == fold(positive)]) != 1:
        raise SoupError(f"--positive {positive} is not one of the model's classes: {first_few(names)}.")
    return alike[0]


def pick_threshold(cohort: Cohort, probabilities: NDArray, positive: str, sensitivity: float) -> Threshold:
    threshold = fit_threshold(probabilities, cohort.labels, cohort.label_names, positive, sensitivity)
    return threshold.model_copy(update={"groups": None if cohort.groups is None else positive_units(cohort, positive)})


def positive_units(cohort: Cohort, positive: str) -> int:
    """How many patients have the finding, or samples where there are no groups."""
    found = cohort.take(cohort.labels == cohort.label_names.index(positive))
    return len(found) if found.group_count is None else found.group_count


def figures_on(
    cohort: Cohort,
    probabilities: NDArray,
    positive: str | None,
    threshold: Threshold | None,
    *,
    picked_here: bool,
    subgroups: Sequence[str] = (),
    cutoffs: NDArray | None = None,
) -> Clinical:
    """A threshold that was `picked_here`, on these very samples, is tested fold by fold, or at given `cutoffs`."""
    folds = _folds(cohort, threshold) if threshold and picked_here and cutoffs is None else None
    return clinical_figures(
        probabilities,
        cohort.labels,
        cohort.label_names,
        cohort.groups,
        positive=positive,
        threshold=threshold,
        folds=folds,
        cutoffs=cutoffs,
        columns=_columns(cohort, subgroups),
    )


def decisions_on(cohort: Cohort, probabilities: NDArray, clinical: Clinical) -> NDArray[np.int64]:
    """(N,) the classes that `figures_on` counted: at the threshold where there is one, and else the arg max."""
    names, rule = cohort.label_names, clinical.threshold
    if rule is None or not clinical.by_fold:
        return decide(probabilities, names, rule)
    cutoffs = cutoffs_by_fold(probabilities, cohort.labels, names, rule, _folds(cohort, rule))
    return decide_at(probabilities, names.index(rule.positive), cutoffs)


def _folds(cohort: Cohort, threshold: Threshold) -> NDArray[np.int64]:
    return patient_folds(cohort.labels == cohort.label_names.index(threshold.positive), cohort.groups)


def _columns(cohort: Cohort, names: Sequence[str]) -> dict[str, NDArray[np.str_]]:
    return {require_column(cohort.columns, name): cohort.column(name) for name in names}
