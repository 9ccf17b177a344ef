"""Choosing among blends that have been scored on validation."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from soup_hub.scoring.logits import correct, loss

Logits = NDArray[np.float32]


def best_blend(logits: Sequence[Logits], labels: NDArray[np.int64]) -> int:
    """By loss, which a small split measures with less noise than accuracy."""
    return int(np.argmin(np.nan_to_num([loss(each, labels) for each in logits], nan=np.inf)))


def clearly_better(first: Logits, second: Logits, labels: NDArray[np.int64], standard_errors: float = 1.0) -> bool:
    """Whether `first` is more accurate by more than this many standard errors of the paired difference."""
    lead = correct(first, labels).astype(float) - correct(second, labels)
    return bool(lead.mean() > standard_errors * lead.std() / np.sqrt(len(lead)))


def single_wins(single: Logits, soup: Logits, labels: NDArray[np.int64]) -> bool:
    """The best single ingredient was picked on these samples, which flatters it, so it needs a clear lead."""
    return clearly_better(single, soup, labels)
