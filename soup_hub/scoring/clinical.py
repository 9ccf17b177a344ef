"""The figures that a clinical paper reports: for images, for patients and by subgroup, under each decision rule."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.label_kinds import Labels
from soup_hub.data.naming import column_key, fold, is_placeholder, require_column, tidy
from soup_hub.errors import SoupError
from soup_hub.metrics.intervals import Indices, Values, units
from soup_hub.scoring.thresholds import cutoffs_by_fold, decide, for_each
from soup_hub.store.results import Clinical, Cutoff, Rules, Subgroup, Threshold, cutoff_fields, members_of
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Shown, Task

MOST_SUBGROUPS = 100
MOST_NUMBERS = 10  # more different ones are a measurement, such as age
NOT_KNOWN = "(not known)"
_NAMES_PLACES = re.compile(r"site|cent(er|re)|hospital|clinic|scanner|(id|code)$")  # whose numbers are names


def figures_on(
    cohort: Cohort,
    probabilities: NDArray,
    positive: str | None,
    threshold: Cutoff | None,
    *,
    picked_here: bool,
    subgroups: Sequence[str] = (),
    cutoffs: NDArray | None = None,
) -> Clinical:
    """A threshold that was `picked_here`, on these very samples, is tested fold by fold, or at given `cutoffs`."""
    if threshold and picked_here and cutoffs is None:
        cutoffs = cutoffs_by_fold(cohort, probabilities, threshold)
    return clinical_figures(
        task_of(cohort),
        probabilities,
        cohort.labels,
        cohort.label_names,
        cohort.groups,
        positive=positive,
        threshold=threshold,
        cutoffs=cutoffs,
        columns={require_column(cohort.columns, name): cohort.column(name) for name in subgroups},
    )


def decisions_on(cohort: Cohort, probabilities: NDArray, clinical: Clinical) -> Labels:
    """Those that `figures_on` counted: at the threshold, where there is one."""
    cutoffs = cutoffs_by_fold(cohort, probabilities, rule) if (rule := clinical.cutoff) and clinical.by_fold else None
    return decide(task_of(cohort), probabilities, cohort.label_names, rule, cutoffs)


def clinical_figures(
    task: Task,
    probabilities: Values,
    labels: Labels,
    label_names: Sequence[str],
    groups: ArrayLike | None = None,
    *,
    positive: str | None = None,
    threshold: Cutoff | None = None,
    cutoffs: Values | None = None,
    columns: Mapping[str, NDArray[np.str_]] | None = None,
) -> Clinical:
    """From (N, C) probabilities. `columns` hold each sample's subgroup.

    A threshold must come from other samples. If it came from these, pass `cutoffs`: for each sample, the
    threshold that other patients give for the same aim.
    """
    positive = threshold.positive if isinstance(threshold, Threshold) else positive
    by_fold = cutoffs is not None
    if threshold is not None and not by_fold:
        cutoffs = for_each(threshold, len(labels))
    images = _Cases(probabilities, labels, units(len(labels), groups), cutoffs)
    shown = (
        {positive: members_of(positive, label_names)}
        if positive
        else {name: [at] for at, name in enumerate(label_names)}
    )

    patients, mixed = (None, 0) if groups is None or not task.exclusive else _patients(images)
    subgroups = [
        Subgroup(
            column=column,
            value=value,
            groups=None if groups is None else len(np.unique(images.unit[rows])),
            **_by_rule(task, images.take(rows), shown),
        )
        for column, values in (columns or {}).items()
        for value, rows in subgroups_of(column, values).items()
    ]
    return Clinical(
        positive=positive,
        **cutoff_fields(threshold),
        by_fold=by_fold,
        images=Rules(**_by_rule(task, images, shown)),
        patients=None if patients is None else Rules(**_by_rule(task, patients, shown)),
        mixed_patients=mixed,
        subgroups=tuple(subgroups),
    )


def pool_patients(probabilities: Values, groups: ArrayLike) -> tuple[NDArray, Values]:
    """The patients' ids, sorted, and the (patients, C) means of their samples' probabilities."""
    patients, unit, counts = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
    sums = np.zeros((len(patients), probabilities.shape[1]))
    np.add.at(sums, unit, probabilities)
    return patients, sums / counts[:, None]


def subgroups_of(column: str, values: NDArray[np.str_]) -> dict[str, NDArray[np.bool_]]:
    """Each subgroup's rows. A measurement is cut at its quartiles, and words among its numbers stand alone."""
    distinct, codes = np.unique(values, return_inverse=True)
    numbers = pd.to_numeric(np.char.replace(distinct, ",", "."), errors="coerce").astype(np.float64)
    numeric = np.isfinite(numbers)
    spelling: dict[str, str] = {}
    names = [NOT_KNOWN if is_placeholder(text) else spelling.setdefault(fold(text), tidy(text)) for text in distinct]
    if numeric.sum() > MOST_NUMBERS and not _NAMES_PLACES.search(column_key(column)):
        quarters = np.quantile(numbers[codes][numeric[codes]], [0.25, 0.5, 0.75]).searchsorted(numbers)
        for quarter in np.unique(quarters[numeric]):
            members = np.flatnonzero(numeric & (quarters == quarter))
            for member in members:
                names[member] = " to ".join(dict.fromkeys(f"{end(numbers[members]):g}" for end in (min, max)))
    ordered = dict.fromkeys(names[index] for index in np.lexsort([numbers, np.equal(names, NOT_KNOWN)]))
    if len(ordered) > MOST_SUBGROUPS:
        raise SoupError(
            f"--subgroup {column} would give {len(ordered):,} subgroups, and the limit is {MOST_SUBGROUPS}. "
            "Name a column with fewer values."
        )
    by_row = np.array(names)[codes]
    return {name: by_row == name for name in ordered}


@dataclass(frozen=True)
class _Cases:
    """Images or patients."""

    probabilities: Values  # (N, C)
    labels: Labels
    unit: Indices
    cutoffs: Values | None

    def take(self, rows: NDArray) -> "_Cases":
        unit, cutoffs = self.unit[rows], None if self.cutoffs is None else self.cutoffs[rows]
        return _Cases(self.probabilities[rows], self.labels[rows], units(len(unit), unit), cutoffs)


def _patients(images: _Cases) -> tuple[_Cases | None, int]:
    """Those with one label, and how many have several. Where most have several, a label is no diagnosis."""
    first = np.unique(images.unit, return_index=True)[1]
    differs = (images.labels != images.labels[first][images.unit]).reshape(len(images.unit), -1).any(axis=1)
    mixed = np.bincount(images.unit, differs) > 0
    pooled = replace(images.take(first), probabilities=pool_patients(images.probabilities, images.unit)[1])
    return (None if mixed.mean() > 0.5 else pooled.take(~mixed)), int(mixed.sum())


def _by_rule(task: Task, cases: _Cases, shown: Shown) -> dict[str, Any]:
    rules = {"arg_max": None} if cases.cutoffs is None else {"arg_max": None, "at_threshold": cases.cutoffs}
    return {
        rule: task.measure_decisions(cases.probabilities, cases.labels, cases.unit, shown, cutoffs)
        for rule, cutoffs in rules.items()
    }
