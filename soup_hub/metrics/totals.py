"""Findings, measurements and grades in a federation: histograms and errors that add up over the sites.

Every cutoff is an edge of a histogram, so the counts on either side of it are exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from soup_hub.metrics.estimates import complement, error_interval, margin_of
from soup_hub.metrics.findings import FEW
from soup_hub.metrics.intervals import MIN_GROUPS, Values, proportion
from soup_hub.options.shared import TaskName
from soup_hub.store.joint import Counts, Totals
from soup_hub.store.results import Interval, Limits

COVERAGE = 0.95  # that prediction intervals aim for

Figures = dict[str, tuple[float, Interval | None]]  # the task's score comes first; one that is undefined is left out


def _short(values: Values) -> Values:
    """So that every machine has the same."""
    return np.array([float(f"{value:.6g}") for value in values])


_PROBABILITIES = _short(expit(np.arange(-60, 41) / 5))
_ERRORS = _short(2.0 ** (np.arange(-30 * 12, 50 * 12) / 12))
_MOMENTS = 4  # the errors' sum, absolute sum and sum of squares; and the absolute sum of guessing the site's median


def summed_totals(parts: Sequence[Totals]) -> Totals:
    """Of sites that have no patient in common, in their order."""
    counts = {name: sum(getattr(each, name) for each in parts) for name in ("patients", "samples", "squares")}
    cells = np.cumsum([each.cells for each in parts], axis=0)[-1]
    return Totals(**counts, by_patient=all(each.by_patient for each in parts), cells=cells.tolist())


def conformal_rank(samples: int, patients: int) -> int:
    """Of the error that bounds a prediction interval, from 1. It is past the last where patients are too few."""
    return int(np.ceil(round(COVERAGE * (patients + 1) / patients * samples, 9)))


@dataclass(frozen=True)
class Tally(ABC):
    """One task's use of the cells. Intervals take a patient's images to be all alike, so they are on the wide side."""

    outputs: int

    @abstractmethod
    def cells(self, probabilities: Values, decisions: NDArray[Any], labels: NDArray[Any]) -> Values: ...

    @abstractmethod
    def fits(self, totals: Totals) -> bool:
        """Whether a stranger's totals could be true."""

    @abstractmethod
    def _figures(self, cells: Values, worth: float, limits: Limits | None) -> Figures:
        """`worth` is that of a sample, in independent ones."""

    def limits(self, totals: Totals) -> Limits | None:
        return None

    def figures(self, totals: Totals, limits: Limits | None = None) -> Figures:
        found = self._figures(np.array(totals.cells), totals.samples / totals.squares, limits)
        return found if totals.patients >= MIN_GROUPS else {name: (value, None) for name, (value, _) in found.items()}


def _margin(variance: float, count: float) -> float:
    """Of the mean of `count` values."""
    return margin_of(max(0, variance) / count, max(2, count))


def _are_counts(cells: Values) -> bool:
    return bool((cells >= 0).all() and (cells == cells.round()).all())


class GradeTally(Tally):
    """The confusion matrix."""

    def cells(self, probabilities: Values, decisions: NDArray[Any], labels: NDArray[Any]) -> Values:
        return np.bincount(labels * self.outputs + decisions, minlength=self.outputs**2).astype(np.float64)

    def fits(self, totals: Totals) -> bool:
        cells = np.array(totals.cells)
        return len(cells) == self.outputs**2 and _are_counts(cells) and cells.sum() == totals.samples

    def _figures(self, cells: Values, worth: float, limits: Limits | None) -> Figures:
        (labels, answers), shares, count = (
            np.divmod(np.arange(len(cells)), self.outputs),
            cells / cells.sum(),
            cells.sum() * worth,
        )
        squared, (label, answer) = (labels - answers) ** 2, (shares @ labels, shares @ answers)
        chance = labels**2 + answers**2 - 2 * (labels * answer + answers * label - label * answer)
        found: Figures = {}
        if len(set(labels[cells > 0])) > 1:
            left = shares @ squared / (shares @ chance)
            margin = _margin(shares @ (squared - left * chance) ** 2, count) / (shares @ chance)
            span = complement(error_interval(left, margin, 1 / (count * shares @ chance)))
            found["kappa"] = 1 - left, Interval(low=max(-1, span.low), high=span.high)
        for name, happened in (("within_one", squared <= 1), ("accuracy", squared == 0)):
            found[name] = (rate := cells @ happened / cells.sum()), proportion(rate, count)
        return found


class ErrorTally(Tally):
    """Sums of the errors, and a histogram of their sizes."""

    def cells(self, probabilities: Values, decisions: NDArray[Any], labels: NDArray[Any]) -> Values:
        errors = decisions - labels
        sums = errors.sum(), abs(errors).sum(), (errors**2).sum(), abs(labels - np.median(labels)).sum()
        return np.append(sums, np.bincount(_ERRORS[:-1].searchsorted(abs(errors)), minlength=len(_ERRORS)))

    def fits(self, totals: Totals) -> bool:
        sums, sizes = np.split(np.array(totals.cells), [_MOMENTS])
        is_whole = len(sizes) == len(_ERRORS) and _are_counts(sizes) and sizes.sum() == totals.samples
        return is_whole and bool((sums[1:] >= 0).all() and (abs(sums) < 1e60).all())

    def limits(self, totals: Totals) -> Limits | None:
        if (rank := conformal_rank(totals.samples, totals.patients)) > totals.samples:
            return None
        reach = _ERRORS[np.cumsum(totals.cells[_MOMENTS:]).searchsorted(rank)]
        return Limits(values=(reach,), aim=COVERAGE, groups=(totals.patients,))

    def _figures(self, cells: Values, worth: float, limits: Limits | None) -> Figures:
        sizes = cells[_MOMENTS:]
        (bias, absolute, squared, guessed), count = cells[:_MOMENTS] / sizes.sum(), sizes.sum() * worth
        found: Figures = {"mae": (absolute, error_interval(absolute, _margin(squared - absolute**2, count)))}
        found |= {"median_mae": (guessed, None), "rmse": (np.sqrt(squared), None), "bias": (bias, None)}
        if limits:
            within = sizes[limits.values[0] >= _ERRORS].sum() / sizes.sum()
            found["coverage"] = within, proportion(within, count)
        return found


class FindingTally(Tally):
    """For each finding, a histogram of its probability without it, and one with it."""

    def cells(self, probabilities: Values, decisions: NDArray[Any], labels: NDArray[Any]) -> Values:
        places = (2 * np.arange(self.outputs) + labels) * len(_PROBABILITIES)
        places += _PROBABILITIES[1:].searchsorted(probabilities, "right")
        return np.bincount(places[labels >= 0], minlength=2 * self.outputs * len(_PROBABILITIES)).astype(np.float64)

    def histograms(self, cells: Sequence[float] | Values) -> Values:
        """(C, 2, bins)."""
        return np.reshape(cells, (self.outputs, 2, -1))

    def fits(self, totals: Totals) -> bool:
        is_whole = len(totals.cells) == 2 * self.outputs * len(_PROBABILITIES) and _are_counts(np.array(totals.cells))
        return is_whole and bool((self.histograms(totals.cells).sum(axis=(1, 2)) <= totals.samples).all())

    def limits(self, totals: Totals) -> Limits:
        """Youden's. A finding of too few images is called in the tenth where it is likeliest."""
        values, counts = [], []
        for without, with_it in self.histograms(totals.cells):
            below, missed = np.cumsum(without) - without, np.cumsum(with_it) - with_it
            counts.append(int(with_it.sum()))
            if with_it.sum() >= FEW and without.any():
                best = np.flatnonzero((gains := below * with_it.sum() - missed * without.sum()) == gains.max())
                values.append(_PROBABILITIES[best[len(best) // 2]])
            else:
                everyone = np.cumsum(without + with_it)
                values.append(_PROBABILITIES[everyone.searchsorted(0.9 * everyone[-1])] if everyone[-1] else 0.5)
        return Limits(values=tuple(values), aim=None, groups=tuple(counts))

    def by_finding(self, totals: Totals, limits: Limits | None) -> list[Figures]:
        found = self._each(np.array(totals.cells), totals.samples / totals.squares, limits)
        return (
            found if totals.patients >= MIN_GROUPS else [{k: (v, None) for k, (v, _) in each.items()} for each in found]
        )

    def _each(self, cells: Values, worth: float, limits: Limits | None) -> list[Figures]:
        rows: list[Figures] = []
        for at, (without, with_it) in enumerate(self.histograms(cells)):
            row: Figures = {}
            rows.append(row)
            if not (without.any() and with_it.any()):
                continue
            negatives, positives = without.sum(), with_it.sum()
            area = with_it @ (np.cumsum(without) - without / 2) / (negatives * positives)
            row["roc_auc"] = area, proportion(area, worth * min(negatives, positives))  # the most that it can vary
            found, called = (np.cumsum(each[::-1])[::-1] for each in (with_it, with_it + without))
            row["average_precision"] = with_it @ (found / called.clip(min=1)) / positives, None
            if limits:
                above = limits.values[at] <= _PROBABILITIES
                for name, right, count in (
                    ("sensitivity", with_it @ above, positives),
                    ("specificity", without @ ~above, negatives),
                ):
                    row[name] = right / count, proportion(right / count, worth * count)
        return rows

    def _figures(self, cells: Values, worth: float, limits: Limits | None) -> Figures:
        """Histograms do not show how far findings move together, so the mean's interval is the mean of theirs."""
        if not (rows := [*filter(None, self._each(cells, worth, None))]):
            return {}
        area, low, high = np.mean(
            [(value, span.low, span.high) for value, span in (row["roc_auc"] for row in rows) if span], axis=0
        )
        precision = float(np.mean([row["average_precision"][0] for row in rows]))
        return {"roc_auc": (area, Interval(low=low, high=high)), "average_precision": (precision, None)}


TALLIES: dict[TaskName, type[Tally]] = {"multi-label": FindingTally, "regression": ErrorTally, "ordinal": GradeTally}


def fits_task(test: Counts | Totals, task: TaskName, outputs: int) -> bool:
    if isinstance(test, Counts):
        return task == "classes" and len(test.samples) == outputs
    return task != "classes" and TALLIES[task](outputs).fits(test)
