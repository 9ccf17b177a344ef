"""A few hundred bytes that stay the same when an image or a volume is saved again, resized, flipped or turned."""

import math
from functools import cache
from itertools import permutations, product

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.copies.neighbours import nearest, quantised, unit

# The cosine frequencies kept along each axis. The lowest show what all the samples of a kind have in common.
_FREQUENCIES = {2: np.arange(1, 17), 3: np.arange(3, 9)}

# A distance is 1 less the cosine between two fingerprints, at their best flip and turn.
_EVIDENCE = 350  # two unrelated vectors of n free values lie within d of each other about (2 d)^(n / 2) of the time
_RUNNER_UP = 5  # a match has to stand out from the neighbour of this rank ...
_STANDS_OUT = 10  # ... by being this many times as near,
_SAME = 0.002  # unless it is as near as this
_NEIGHBOURS = 16
_BATCH = 256


def fingerprints_of(thumbnails: NDArray[np.void]) -> NDArray[np.void]:
    """A record for each thumbnail: its `pixels` digest, and a `spectrum` in which each frequency counts about alike."""
    side, dimensions = thumbnails["grey"].shape[1], thumbnails["grey"].ndim - 1
    frequencies = _FREQUENCIES[dimensions]
    cosines = np.cos(np.pi / side * np.outer(np.arange(side) + 0.5, frequencies))
    weights = np.linalg.norm(np.meshgrid(*[frequencies] * dimensions), axis=0)
    prints = np.zeros(len(thumbnails), dtype=[("pixels", "<u8"), ("spectrum", "i1", weights.shape)])
    prints["pixels"] = thumbnails["pixels"]
    for start in range(0, len(prints), _BATCH):
        spectra = thumbnails["grey"][start : start + _BATCH].astype(np.float64)
        for _ in range(dimensions):
            spectra = np.moveaxis(spectra, 1, -1) @ cosines
        spectra *= weights
        peaks = np.abs(spectra).max(axis=tuple(range(1, spectra.ndim)), keepdims=True)
        prints["spectrum"][start : start + _BATCH] = np.rint(127 * spectra / np.maximum(peaks, 1))
    return prints


def matching_pairs(prints: NDArray[np.void], others: NDArray[np.void] | None = None) -> NDArray[np.int64]:
    """(P, 2) rows of `prints` and of `others`, or else of `prints` again, whose spectra show them to be copies."""
    base = prints if others is None else others
    usable = np.flatnonzero(_flat(base).any(axis=1))  # a blank picture has no spectrum
    asking = np.flatnonzero(_flat(prints).any(axis=1))
    queries, spectra = _flat(prints)[asking], _flat(base)[usable]
    orders, signs = _symmetries(prints["spectrum"].ndim - 1)
    neighbours = nearest(_invariants(queries, orders), _invariants(spectra, orders), _NEIGHBOURS)
    pairs = [np.empty((0, 2), dtype=np.int64)]
    for start in range(0, len(queries) if len(spectra) else 0, _BATCH):
        own, near = unit(queries[start : start + _BATCH].astype(np.float64)), neighbours[start : start + _BATCH]
        turned = (own[:, orders][:, :, None] * signs).reshape(len(own), -1, own.shape[1])  # (B, symmetries, values)
        distances = 1 - (unit(spectra[near].astype(np.float64)) @ turned.mT).max(axis=2)
        distances[near < 0] = 1
        if others is None:
            distances[near == start + np.arange(len(own))[:, None]] = 1
        free_values = np.abs(own).sum(axis=1) ** 2  # few in a simple picture, which has to match all the better
        runner_up = np.sort(distances)[:, _RUNNER_UP - 1]
        limit = np.minimum(np.exp(-_EVIDENCE / free_values) / 2, np.maximum(runner_up / _STANDS_OUT, _SAME))
        rows, ranks = np.nonzero(distances.round(6) <= limit[:, None])
        pairs.append(np.column_stack([asking[start + rows], usable[near[rows, ranks]]]))
    return np.concatenate(pairs)


def _flat(prints: NDArray[np.void]) -> NDArray[np.int8]:
    return prints["spectrum"].reshape(len(prints), math.prod(prints["spectrum"].shape[1:]))


@cache
def _symmetries(dimensions: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """What swapping axes does to the order of a flat spectrum, and what flipping them does to its signs."""
    grid = np.array(np.meshgrid(*[_FREQUENCIES[dimensions]] * dimensions, indexing="ij"))
    places = np.arange(grid[0].size).reshape(grid[0].shape)
    orders = [places.transpose(axes).ravel() for axes in permutations(range(dimensions))]
    flips = np.array(list(product((0, 1), repeat=dimensions)))
    return np.array(orders), (-1.0) ** (flips @ grid.reshape(dimensions, -1))


def _invariants(spectra: NDArray[np.int8], orders: NDArray[np.int64]) -> NDArray[np.int8]:
    """Magnitudes, summed over the places that swapping axes mixes: no flip or turn changes them."""
    distinct = orders[:, np.unique(orders.min(axis=0))]
    sums = sum((np.abs(spectra[:, order]).astype(np.float32) for order in distinct), start=np.float32(0))
    return quantised(sums - sums.mean(axis=1, keepdims=True))
