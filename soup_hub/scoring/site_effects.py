"""Whether the site predicts the label, what it alone scores, and what a model shows within sites."""

import re

import numpy as np
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import SITE_NAMES
from soup_hub.data.naming import column_key, fold, is_placeholder, require_column
from soup_hub.metrics.intervals import Values, units
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import SiteEffect, SiteFigures
from soup_hub.tasks import task_of

# `body_site` and `tumour_site` are places on the patient.
_SITE = re.compile(
    r"(acquisition|imaging|study|source|data|medical|clinical|collection)?"
    rf"({'|'.join(SITE_NAMES)}|clinic|lab|laboratory|device|source|manufacturer)(id|name|code|no|number)?"
)


def site_effect(cohort: Cohort, column: str | None = None) -> SiteEffect | None:
    """That of `column`, or else the strongest of the columns that are named like sites."""
    named = (name for name in cohort.columns if _SITE.fullmatch(column_key(name)))
    effects = (_effect(cohort, name) for name in ([require_column(cohort.columns, column)] if column else named))
    return max(filter(None, effects), key=lambda each: (each.predicts_label, each.balanced_accuracy), default=None)


def predictive_site(*cohorts: Cohort, column: str | None = None) -> SiteEffect | None:
    """The effect in the first of these in which the site predicts the label."""
    effects = (site_effect(cohort, column if column in cohort.columns else None) for cohort in cohorts)
    return next((effect for effect in effects if effect and effect.predicts_label), None)


def site_figures(scores: Values, cohort: Cohort, column: str, select_by: SelectBy) -> SiteFigures | None:
    """From (N, C) probabilities. None for samples of one site or one class, whose score owes nothing to the site."""
    sites, labels, unit = units(len(cohort), _sites(cohort, column)), cohort.labels, units(len(cohort), cohort.groups)
    if not sites.any() or not cohort.has_classes:
        return None
    return task_of(cohort).measure_sites(scores, labels, sites, unit, select_by)


def _sites(cohort: Cohort, column: str) -> np.ndarray:
    """Each row's in one spelling, and "" where it is not known."""
    values, rows = np.unique(cohort.columns[column], return_inverse=True)
    return np.array(["" if is_placeholder(value) else fold(value) for value in values], dtype=str)[rows]


def _effect(cohort: Cohort, column: str) -> SiteEffect | None:
    if column in (cohort.roles.label_column, *map(fold, cohort.roles.finding_columns)):
        return None
    sites = _sites(cohort, column)
    rows = np.column_stack([units(len(cohort), cohort.groups), units(len(cohort), sites), cohort.strata])
    _, site, label = np.unique(rows[cohort.labelled & (sites != "")], axis=0).T
    if len(set(site)) < 2 or len(set(label)) < 2:
        return None
    counts = crosstab(site, label).count
    return SiteEffect(
        column=column,
        balanced_accuracy=float((counts / counts.sum(axis=0)).max(axis=1).sum() / counts.shape[1]),
        chance=1 / counts.shape[1],
        p=float(chi2_contingency(counts).pvalue),
    )
