"""The figures that a clinical paper reports: for images, for patients and by subgroup, under each decision rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.scoring.average_precision import average_precision
from soup_hub.scoring.decisions import cutoffs_by_fold, decide_at, pool_patients
from soup_hub.scoring.intervals import MIN_GROUPS, Indices, Values, interval, predictive_interval, units
from soup_hub.scoring.metrics import METRICS, finite
from soup_hub.scoring.rates import Tallies
from soup_hub.scoring.subgroups import subgroups_of
from soup_hub.store.results import Clinical, Decisions, Finding, Rules, Subgroup, Threshold


def clinical_figures(
    probabilities: Values,
    labels: Indices,
    label_names: Sequence[str],
    groups: ArrayLike | None = None,
    *,
    positive: str | None = None,
    threshold: Threshold | None = None,
    folds: ArrayLike | None = None,
    cutoffs: Values | None = None,
    columns: Mapping[str, NDArray[np.str_]] | None = None,
) -> Clinical:
    """From (N, C) probabilities. `columns` hold each sample's subgroup, and `positive` is one of two classes.

    A threshold must come from other samples. If it came from these, pass their (N,) `folds` of whole patients: each
    fold is then decided by the threshold that the other folds give for the same aim. Or pass those (N,) `cutoffs`.
    """
    positive = threshold.positive if threshold else positive
    if threshold is not None and folds is not None:
        cutoffs = cutoffs_by_fold(probabilities, labels, label_names, threshold, folds)
    by_fold = cutoffs is not None
    if threshold is not None and not by_fold:
        cutoffs = np.full(len(labels), threshold.value)
    images = _Cases(probabilities, labels, units(len(labels), groups), cutoffs)
    shown = {index: name for index, name in enumerate(label_names) if positive in (None, name)}

    patients, mixed = (None, 0) if groups is None else _patients(images)
    subgroups = [
        Subgroup(
            column=column,
            value=value,
            groups=None if groups is None else len(np.unique(images.unit[rows])),
            **_by_rule(images.take(rows), shown),
        )
        for column, values in (columns or {}).items()
        for value, rows in subgroups_of(column, values).items()
    ]
    return Clinical(
        positive=positive,
        threshold=threshold,
        by_fold=by_fold,
        images=Rules(**_by_rule(images, shown)),
        patients=None if patients is None else Rules(**_by_rule(patients, shown)),
        mixed_patients=mixed,
        subgroups=tuple(subgroups),
    )


@dataclass(frozen=True)
class _Cases:
    """Images or patients."""

    probabilities: Values  # (N, C)
    labels: Indices
    unit: Indices
    cutoffs: Values | None

    def take(self, rows: NDArray) -> "_Cases":
        unit, cutoffs = self.unit[rows], None if self.cutoffs is None else self.cutoffs[rows]
        return _Cases(self.probabilities[rows], self.labels[rows], units(len(unit), unit), cutoffs)


def _patients(images: _Cases) -> tuple[_Cases | None, int]:
    """Those with one label, and how many have several. Where most have several, a label is no diagnosis."""
    first = np.unique(images.unit, return_index=True)[1]
    mixed = np.bincount(images.unit, images.labels != images.labels[first][images.unit]) > 0
    pooled = replace(images.take(first), probabilities=pool_patients(images.probabilities, images.unit)[1])
    return (None if mixed.mean() > 0.5 else pooled.take(~mixed)), int(mixed.sum())


def _by_rule(cases: _Cases, shown: Mapping[int, str]) -> dict[str, Any]:
    rules = {"arg_max": cases.probabilities.argmax(axis=1)}
    if cases.cutoffs is not None:
        (positive,) = shown
        rules["at_threshold"] = decide_at(cases.probabilities, positive, cases.cutoffs)
    return {rule: _decisions(cases, predicted, shown) for rule, predicted in rules.items()}


def _decisions(cases: _Cases, predicted: Indices, shown: Mapping[int, str]) -> Decisions:
    scored = Tallies(cases.probabilities, cases.labels, cases.unit)
    decided = _tallied(predicted, cases.labels, cases.unit, cases.probabilities.shape[1])
    tallies = {"accuracy": decided, "balanced_accuracy": decided, "roc_auc": scored}
    values: dict[str, Any] = {name: finite(METRICS[name].of(each)) for name, each in tallies.items()}
    intervals = {
        name: bounds(each)
        for name, each in tallies.items()
        if (bounds := METRICS[name].interval) and values[name] is not None and _has_intervals(cases)
    }
    findings = tuple(_finding(cases, predicted, index, label) for index, label in shown.items())
    values |= {"samples": len(predicted), "classes": len(np.unique(cases.labels)), "right": int(decided.right.sum())}
    return Decisions(**values, intervals=intervals, findings=findings)


def _finding(cases: _Cases, predicted: Indices, index: int, label: str) -> Finding:
    has = cases.labels == index
    binary = _tallied((predicted == index).astype(np.int64), has.astype(np.int64), cases.unit, 2)
    rates = {
        "sensitivity": binary.recall.of_class(1),
        "specificity": binary.recall.of_class(0),
        "ppv": binary.precision.of_class(1),
        "npv": binary.precision.of_class(0),
    }
    if has.all() or not has.any():  # at a prevalence of 0 or 1, a predictive value says nothing of the model
        rates["ppv"] = rates["npv"] = None
    values: dict[str, Any] = {name: each.value for name, each in rates.items() if each}
    intervals = {name: interval(each) for name, each in rates.items() if each and _has_intervals(cases)}
    for name, other in (("ppv", "specificity"), ("npv", "sensitivity")):
        if name in intervals and (calls := rates[name]) and (others := rates[other]):
            intervals[name] = predictive_interval(calls, others)
    if has.any() and not has.all():
        values["average_precision"], span = average_precision(cases.probabilities[:, index], has, cases.unit)
        intervals |= {"average_precision": span} if intervals else {}
    return Finding(label=label, samples=int(has.sum()), **values, intervals=intervals)


def _tallied(predicted: Indices, labels: Indices, unit: Indices, classes: int) -> Tallies:
    return Tallies((predicted[:, None] == np.arange(classes)).astype(np.float64), labels, unit)


def _has_intervals(cases: _Cases) -> bool:
    return bool(cases.unit.max() + 1 >= MIN_GROUPS)
