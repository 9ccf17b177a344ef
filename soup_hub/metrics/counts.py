"""Figures and intervals from counts by class alone, which is all that the sites of a federation report."""

from collections.abc import Sequence

import numpy as np

from soup_hub.metrics.intervals import MIN_GROUPS, Rates, Values, interval
from soup_hub.store.joint import Counts
from soup_hub.store.results import Interval

_MOST_UNITS = 100_000  # of a class; an interval from more would be no narrower to the eye


def summed(parts: Sequence[Counts]) -> Counts:
    """Of sites that have no patient in common."""
    samples, right, squares = np.sum([(each.samples, each.right, each.squares) for each in parts], axis=0).tolist()
    patients, by_patient = sum(each.patients for each in parts), all(each.by_patient for each in parts)
    return Counts(patients=patients, by_patient=by_patient, samples=samples, right=right, squares=squares)


def recalls(counts: Counts) -> Values:
    """(C,), and NaN for a class without samples."""
    return np.divide(counts.right, np.where(counts.samples, counts.samples, np.nan))


def balanced_accuracy(counts: Counts) -> float:
    return float(np.nanmean(recalls(counts)))


def recall_interval(counts: Counts, only: int | None = None) -> Interval | None:
    """Of the balanced accuracy, or of the recall of `only` one class.

    Counts do not show how far a patient's images agree, so they are taken to be all right or all wrong. A class then
    has as many equal units as its unequal patients are worth (Kish).
    """
    held = [index for index, samples in enumerate(counts.samples) if samples and only in (None, index)]
    if counts.patients < MIN_GROUPS or not held:
        return None
    sizes = [min(_MOST_UNITS, counts.samples[index] ** 2 // counts.squares[index]) for index in held]
    scores = [
        (rate * size - np.arange(size)).clip(0, 1) for rate, size in zip(recalls(counts)[held], sizes, strict=True)
    ]
    # Where there are more units than patients, patients have several classes, and may fail in all of them at once.
    shared = sum(sizes) > counts.patients
    unit = np.concatenate([np.arange(size)[::-1] for size in sizes]) if shared else np.arange(sum(sizes))
    classes = np.repeat(np.arange(len(held)), sizes)
    return interval(Rates(np.concatenate(scores), classes, unit, np.full(len(held), 1 / len(held))))
