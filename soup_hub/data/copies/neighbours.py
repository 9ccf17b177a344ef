"""Near neighbours among many short vectors, in time that grows about as their number does."""

import numpy as np
from numpy.typing import NDArray

_CELL = 512  # vectors in a cell, on average
_PROBES = 8  # cells that a query searches; up to _PROBES * _CELL vectors, the search is exact
_BLOCK = 2**17  # distances held at a time
_NONE = np.iinfo(np.int64).max


def nearest(queries: NDArray[np.int8], base: NDArray[np.int8], count: int) -> NDArray[np.int64]:
    """(Q, count) rows of `base`, the nearest first, and -1 where there are too few.

    Sums of small integers are exact in float32, and the lower row wins a tie, so every machine finds the same.
    """
    if len(base) <= _PROBES * _CELL:
        return _rows(_ranked(queries, base, np.arange(len(base)), count))
    centres = base[::_CELL].copy()
    for _ in range(2):  # steps of k-means, which even out the cells
        cells = _members(_closest(base, centres, 1), len(centres))
        centres = np.array([base[cell].mean(axis=0).round() for cell in cells if len(cell)], dtype=np.int8)
    cells = _members(_closest(base, centres, 1), len(centres))
    visitors = _members(_closest(queries, centres, _PROBES), len(centres))
    best = np.full((len(queries), count), _NONE)
    for cell, asking in zip(cells, visitors, strict=True):
        found = _ranked(queries[asking], base[cell], cell, count)
        best[asking] = np.sort(np.hstack([best[asking], found]))[:, :count]
    return _rows(best)


def quantised(vectors: NDArray[np.floating]) -> NDArray[np.int8]:
    """Each row at a length of 127, so that distances rank as cosines do. Zero stays zero."""
    return np.rint(127 * unit(vectors)).astype(np.int8)


def unit(vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)


def _closest(queries: NDArray[np.int8], centres: NDArray[np.int8], count: int) -> NDArray[np.int64]:
    return _rows(_ranked(queries, centres, np.arange(len(centres)), count))


def _members(choices: NDArray[np.int64], cells: int) -> list[NDArray[np.int64]]:
    """For each cell, the rows of `choices` that name it."""
    order = np.argsort(choices, axis=None, kind="stable")
    return np.split(order // choices.shape[1], np.searchsorted(choices.ravel()[order], np.arange(cells + 1)))[1:-1]


def _ranked(
    queries: NDArray[np.int8], base: NDArray[np.int8], rows: NDArray[np.int64], count: int
) -> NDArray[np.int64]:
    """Each query's lowest keys. A key holds the squared distance, less the query's own length, above the row."""
    vectors = base.astype(np.float32)
    offsets = np.square(vectors).sum(axis=1).astype(np.int64) << 32 | rows
    best = np.full((len(queries), count), _NONE)
    step = max(16, _BLOCK // max(len(base), 1))
    for start in range(0, len(queries), step):
        keys = (queries[start : start + step].astype(np.float32) @ vectors.T * -(2.0**33)).astype(np.int64)
        keys += offsets
        if len(base) > count:
            keys.partition(count - 1)
        best[start : start + step, : len(base)] = np.sort(keys[:, :count])
    return best


def _rows(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.where(keys == _NONE, -1, keys & 0xFFFFFFFF)
