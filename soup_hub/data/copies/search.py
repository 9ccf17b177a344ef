"""Which samples are copies of one another, judged from their content alone."""

import hashlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from soup_hub.data.cohort import Cohort
from soup_hub.data.copies import aligning
from soup_hub.data.copies.fingerprints import fingerprints_of, matching_pairs
from soup_hub.data.copies.thumbnails import VERSION as THUMBNAIL_VERSION
from soup_hub.data.copies.thumbnails import read_thumbnails
from soup_hub.store import disk

VERSION = 1  # raise it whenever the same thumbnails would give other copies
_FAILURES = 2  # alignments that may fail for an image before its other proposals are dropped


def with_copies(cohort: Cohort) -> Cohort:
    if cohort.copies is not None:
        return cohort
    return replace(cohort, copies=cohort.ids if cohort.roles.literal else find_copies(cohort))


def find_copies(cohort: Cohort) -> NDArray[np.uint64]:
    """For each row, the least sample id among its copies (its own id if it has none)."""
    ids, rows, inverse = np.unique(cohort.ids, return_index=True, return_inverse=True)
    name = hashlib.sha256(repr((VERSION, THUMBNAIL_VERSION, cohort.volumes)).encode() + ids.astype("<u8").tobytes())
    if (cached := disk.read_cached("copies", name.hexdigest())) is not None:
        return np.frombuffer(cached, dtype="<u8")[inverse]
    thumbnails, least = read_thumbnails(cohort.take(rows)), ids.copy()
    decoded = thumbnails["pixels"] != 0
    least[decoded] = ids[decoded][_first_copies(thumbnails if decoded.all() else thumbnails[decoded])]
    if decoded.all():  # a file that fails today may decode once its codec is installed
        disk.write_cached("copies", name.hexdigest(), least.astype("<u8").tobytes())
    return least[inverse]


def fingerprints(cohort: Cohort) -> NDArray[np.void]:
    """At most 264 bytes for each row, which `np.save` can store. They hold a blurred picture: keep them local."""
    return fingerprints_of(read_thumbnails(cohort))


def resembles(prints: NDArray[np.void], stored: NDArray[np.void]) -> NDArray[np.bool_]:
    """Which of `prints` are copies of any of `stored`. Without pixels to align, crops and free turns are missed."""
    if prints.dtype != stored.dtype:  # images and volumes
        return np.zeros(len(prints), dtype=bool)
    found = np.isin(prints["pixels"], stored["pixels"]) & (prints["pixels"] != 0)
    found[matching_pairs(prints, stored[np.unique(stored["pixels"], return_index=True)[1]])[:, 0]] = True
    return found


def _first_copies(thumbnails: NDArray[np.void]) -> NDArray[np.int64]:
    """For each thumbnail, the first row that is a copy of it: by its pixels, its fingerprint, or an alignment."""
    _, distinct, inverse = np.unique(thumbnails["pixels"], return_index=True, return_inverse=True)
    first = _joined(distinct[inverse], distinct[matching_pairs(fingerprints_of(thumbnails)[distinct])])
    grey, rows = thumbnails["grey"], np.unique(first)
    if grey.ndim == 4 or len(rows) < 2:
        return first
    proposals = aligning.propose(grey, rows)
    pairs, waiting, failures = proposals.pairs, np.arange(len(proposals.pairs)), np.zeros(len(first), dtype=np.int64)
    # In each round, every image tries its likeliest partner among those that it has not yet been joined to.
    while len(waiting):
        chosen = waiting[np.unique(pairs[waiting, 0], return_index=True)[1]]
        confirmed = aligning.confirm(grey, proposals, chosen)
        first = _joined(first, pairs[chosen[confirmed]])
        failures[pairs[chosen[~confirmed], 0]] += 1
        waiting = np.setdiff1d(waiting, chosen, assume_unique=True)
        one, other = pairs[waiting].T
        waiting = waiting[(first[one] != first[other]) & (failures[one] < _FAILURES)]
    return first


def _joined(first: NDArray[np.int64], pairs: NDArray[np.int64]) -> NDArray[np.int64]:
    """`first`, once the units of each pair are one."""
    links = sparse.coo_array((np.ones(len(pairs)), first[pairs].T), shape=(len(first),) * 2)
    units = connected_components(links, directed=False)[1]
    return np.unique(units, return_index=True)[1][units[first]]
