"""Whether the site predicts the label, what it alone scores, and what a model shows within sites."""

import re

import numpy as np
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import SITE_NAMES
from soup_hub.data.naming import column_key, fold, is_placeholder, require_column
from soup_hub.options.shared import SelectBy
from soup_hub.scoring.intervals import MIN_GROUPS, Indices, Values, proportion, units
from soup_hub.scoring.metrics import figure, metric_name
from soup_hub.scoring.roc import placements
from soup_hub.store.results import Interval, SiteFigures
from soup_hub.store.sites import SiteEffect

# `body_site` and `tumour_site` are places on the patient.
_SITE = re.compile(
    r"(acquisition|imaging|study|source|data|medical|clinical|collection)?"
    rf"({'|'.join(SITE_NAMES)}|clinic|lab|laboratory|device|source)(id|name|code|no|number)?"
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
    counts = np.zeros((sites.max() + 1, scores.shape[1]))
    np.add.at(counts, (sites, labels), 1)
    odds = counts if select_by == "accuracy" else counts / counts.sum(axis=0).clip(min=1)
    alone = figure(metric_name(select_by), (odds / odds.sum(axis=1, keepdims=True))[sites], labels)
    found = {"roc_auc": area_within(scores, labels, sites, unit)}
    if scores.shape[1] == 2:  # the area under a decision's two-point curve is its balanced accuracy
        found["balanced_accuracy"] = area_within(np.eye(2)[scores.argmax(axis=1)], labels, sites, unit)
    return SiteFigures(
        sites=len(counts),
        alone=alone,
        **{name: each[0] for name, each in found.items() if each},
        intervals={name: each[1] for name, each in found.items() if each and unit.max() + 1 >= MIN_GROUPS},
    )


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


def _sites(cohort: Cohort, column: str) -> np.ndarray:
    """Each row's in one spelling, and "" where it is not known."""
    values, rows = np.unique(cohort.columns[column], return_inverse=True)
    return np.array(["" if is_placeholder(value) else fold(value) for value in values], dtype=str)[rows]


def _effect(cohort: Cohort, column: str) -> SiteEffect | None:
    if column == cohort.roles.label_column:
        return None
    sites = _sites(cohort, column)
    rows = np.column_stack([units(len(cohort), cohort.groups), units(len(cohort), sites), cohort.labels])
    _, site, label = np.unique(rows[(cohort.labels >= 0) & (sites != "")], axis=0).T
    if len(set(site)) < 2 or len(set(label)) < 2:
        return None
    counts = crosstab(site, label).count
    return SiteEffect(
        column=column,
        balanced_accuracy=float((counts / counts.sum(axis=0)).max(axis=1).sum() / counts.shape[1]),
        chance=1 / counts.shape[1],
        p=float(chi2_contingency(counts).pvalue),
    )
