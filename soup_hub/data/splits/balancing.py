"""Dealing whole groups into parts of given sizes, with the classes in proportion.

scikit-learn's StratifiedGroupKFold makes only equal parts, cannot promise that a part holds every class, and with
uneven groups often gives a part a single patient.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Codes = NDArray[np.int64]

_FEW_UNITS = 500  # above this, one deal is as good as another
_DEALS = 24


def scramble(keys: NDArray[np.uint64], *seed: int) -> NDArray[np.uint64]:
    """A seeded hash of each key (SplitMix64's finaliser), which does not depend on the other keys."""
    mixed: NDArray[Any] = keys ^ np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = (mixed ^ (mixed >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> 27)) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> 31)


def deal(
    keys: NDArray[np.uint64],
    classes: Codes,
    strata: Sequence[Codes],
    sizes: Sequence[int],
    penalties: Sequence[float],
    seed: Sequence[int],
) -> Codes:
    """Each row's part. Rows with one key form a unit, which is never divided.

    `sizes` are the parts' ratios, such as (8, 1, 1). `penalties` is what it costs each part to lack a class.
    """
    distinct, units = np.unique(keys, return_inverse=True)
    counts = _crosstab(units, classes)
    holds = sparse.csr_array(counts > 0, dtype=float)
    tables = [_crosstab(units, stratum * (classes.max() + 1) + classes) for stratum in strata]
    # Balancing patients as well as images keeps one large patient from being a whole split.
    features = sparse.hstack([_weighted(table) for table in (counts, holds, *tables)], format="csr")
    commonest = [(-table).argmin(axis=1) for table in (*tables, counts)]  # the first column among equals
    pattern = np.repeat(np.arange(len(sizes)), sizes)
    shares = np.array(sizes) / sum(sizes)

    deals = []
    for attempt in range(_DEALS if len(distinct) <= _FEW_UNITS else 1):
        draw = scramble(distinct, *seed, attempt)
        order = np.lexsort((draw, *commonest))
        start = pattern[(np.arange(len(order)) + int(draw.min() % len(pattern))) % len(pattern)]
        parts = np.empty_like(start)
        parts[order], imbalance, penalty = _improve(start, features[order], holds[order], shares, np.array(penalties))
        deals.append((penalty, imbalance, parts))
    # The first good deal, not the best: with few patients the best is the same for every seed.
    least, best = min(found[:2] for found in deals)
    return next(parts for penalty, imbalance, parts in deals if penalty == least and imbalance <= 1.5 * best + 0.01)[
        units
    ]


def _crosstab(units: Codes, codes: Codes) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(units)), (units, np.unique(codes, return_inverse=True)[1])))


def _weighted(table: sparse.csr_array) -> sparse.csr_array:
    """Scaled so that squared errors add up to a chi-square statistic divided by the table's total."""
    return table @ sparse.diags_array(1 / np.sqrt(table.sum(axis=0) * table.sum()))


def _improve(
    parts: Codes,
    features: sparse.csr_array,
    holds: sparse.csr_array,
    shares: NDArray[np.float64],
    penalties: NDArray[np.float64],
) -> tuple[Codes, float, float]:
    """Move one unit at a time, the most helpful first. Returns the parts, their imbalance and their penalty."""
    parts, every = parts.copy(), np.arange(len(parts))
    targets = np.outer(features.sum(axis=0), shares)
    weight = features.power(2).sum(axis=1)[:, None] / shares
    moves_left = 200 + len(shares) * holds.shape[1]
    while True:
        member = np.eye(len(shares))[parts]  # (units, parts)
        excess, holders = features.T @ member - targets, holds.T @ member
        slope = 2 * (features @ (excess / shares))
        joining = weight + slope - (holds @ (holders == 0)) * penalties
        leaving = weight - slope + (holds @ (holders == 1)) * penalties
        change = joining + leaving[every, parts][:, None]
        change[every, parts] = 0
        # Rounding makes ties exact, so that they fall to the seeded order and not to a machine's last digit.
        unit, part = np.unravel_index(change.round(12).argmin(), change.shape)
        if change[unit, part] > -1e-12 or not moves_left:
            return parts, float((excess**2 / shares).sum()), float(((holders == 0) * penalties).sum())
        parts[unit] = part
        moves_left -= 1
