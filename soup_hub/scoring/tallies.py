"""Every figure as a function of how often each unit is drawn, so that a bootstrap is a few sparse products."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Tallies:
    """Sums over the samples of each of U units. Every table has one column per unit."""

    actual: csr_array  # (C, U) samples, by true class
    predicted: csr_array  # (C, U) samples, by predicted class
    hits: csr_array  # (C, U) correct samples, by class
    overconfidence: csr_array  # (bins, U) confidence less correctness, by bin of confidence
    ladders: tuple[tuple[csr_array, csr_array], ...]  # for each class that the split holds; see _ladder


def tally(probabilities: NDArray[np.float64], labels: NDArray[np.int64], unit: NDArray[np.int64]) -> Tallies:
    classes = probabilities.shape[1]
    predictions, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    right = predictions == labels
    bins = np.clip(np.ceil(confidence * CALIBRATION_BINS).astype(np.int64) - 1, 0, CALIBRATION_BINS - 1)
    return Tallies(
        actual=_table(1, labels, classes, unit),
        predicted=_table(1, predictions, classes, unit),
        hits=_table(right, labels, classes, unit),
        overconfidence=_table(confidence - right, bins, CALIBRATION_BINS, unit),
        ladders=tuple(_ladder(probabilities[:, index], labels == index, unit) for index in np.unique(labels)),
    )


def figures(tallies: Tallies, counts: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """(B,) values of each figure for (U, B) counts. Means over classes take those that each resample holds."""
    actual, predicted, hits = tallies.actual @ counts, tallies.predicted @ counts, tallies.hits @ counts
    samples, held = actual.sum(axis=0), (actual > 0).sum(axis=0)
    recall = (hits / np.maximum(actual, 1)).sum(axis=0) / held
    areas = np.nansum([_area(*ladder, counts) for ladder in tallies.ladders], axis=0)
    return {
        "accuracy": hits.sum(axis=0) / samples,
        "balanced_accuracy": recall,
        "precision": (hits / np.maximum(predicted, 1)).sum(axis=0) / held,
        "recall": recall,
        "f1": (2 * hits / np.maximum(actual + predicted, 1)).sum(axis=0) / held,
        "roc_auc": np.where(held > 1, areas / held, np.nan),
        "calibration_error": np.abs(tallies.overconfidence @ counts).sum(axis=0) / samples,
        "group_accuracy": (tallies.hits.sum(axis=0) / tallies.actual.sum(axis=0)) @ counts / counts.sum(axis=0),
    }


def _table(values: ArrayLike, rows: NDArray[np.int64], height: int, unit: NDArray[np.int64]) -> csr_array:
    cells = np.broadcast_to(np.asarray(values, dtype=np.float64), rows.shape)
    table = csr_array((cells, (rows, unit)), shape=(height, unit.max() + 1))  # repeated cells are summed
    table.eliminate_zeros()
    return table


def _ladder(
    scores: NDArray[np.float64], positive: NDArray[np.bool_], unit: NDArray[np.int64]
) -> tuple[csr_array, csr_array]:
    """With the positives' distinct scores as rungs: the positives on each rung, and the negatives just under it."""
    rungs = np.unique(scores[positive])
    at, above = np.searchsorted(rungs, scores, "left"), np.searchsorted(rungs, scores, "right")
    height, half = len(rungs) + 1, ~positive / 2  # a tied negative is half under its rung, half under the next
    return _table(positive, at, height, unit), _table(half, at, height, unit) + _table(half, above, height, unit)


def _area(positives: csr_array, negatives: csr_array, counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """(B,) ROC-AUC of one class against the rest; NaN where a resample lacks either."""
    on, under = positives @ counts, (negatives @ counts).cumsum(axis=0)
    with np.errstate(invalid="ignore"):
        return np.einsum("rb,rb->b", on, under) / (on.sum(axis=0) * under[-1])
