"""Ranking ingredients by their validation score and their diversity, and choosing among scored blends."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.errors import SoupError
from soup_hub.methods.pool import Pool
from soup_hub.metrics.intervals import Values
from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.task import Logits


@dataclass(frozen=True)
class Ranking:
    """(M,) arrays by ingredient, except `order`. Ranks and fronts count from 1; equal values share the better rank."""

    score: NDArray[np.float64]
    loss: NDArray[np.float64]
    diversity: NDArray[np.float64]
    score_rank: NDArray[np.int64]
    diversity_rank: NDArray[np.int64]
    front: NDArray[np.int64]
    order: NDArray[np.int64]  # the ingredients' indices, best first


def pareto_fronts(score: ArrayLike, diversity: ArrayLike) -> NDArray[np.int64]:
    """(M,) each item's front, from 1, with both objectives maximised. Equal items share a front."""
    points, item = np.unique(-np.column_stack([score, diversity]).astype(np.float64), axis=0, return_inverse=True)
    # The points come by falling score, so a front dominates one if it already holds as much diversity.
    bests: list[float] = []  # each front's highest diversity, negated, which keeps the list sorted
    fronts = []
    for negated in points[:, 1]:
        front = bisect_right(bests, negated)
        bests[front : front + 1] = [negated]
        fronts.append(front + 1)
    return np.array(fronts, dtype=np.int64)[item.ravel()]


def rank(logits: ArrayLike, criterion: Criterion, ranking: Literal["nds", "rank-sum"] = "nds") -> Ranking:
    return rank_figures(*_scores(logits, criterion), criterion.diversity(logits), ranking)


def rank_figures(
    scores: Values, losses: Values, diversities: Values, ranking: Literal["nds", "rank-sum"] = "nds"
) -> Ranking:
    """Order by front (`nds` only), then the sum of the two ranks, score, loss and index."""
    score_rank, diversity_rank = ranks_of(scores), ranks_of(diversities)
    front = pareto_fronts(scores, diversities)
    keys = [losses, -scores, score_rank + diversity_rank]  # lexsort is stable, and its last key leads
    order = np.lexsort({"nds": [*keys, front], "rank-sum": keys}[ranking])
    return Ranking(scores, losses, diversities, score_rank, diversity_rank, front, order)


def by_score(logits: ArrayLike, criterion: Criterion) -> list[int]:
    """Indices from the best score down; ties go to the lower loss, then the lower index."""
    scores, losses = _scores(logits, criterion)
    return np.lexsort([losses, -scores]).tolist()


def best_single(logits: ArrayLike, criterion: Criterion) -> int:
    return by_score(logits, criterion)[0]


def eligible(pool: Pool) -> list[int]:
    """The ingredients that a method may use: all, or the first `pool.top` of the ranking."""
    if pool.top is None:
        return list(range(len(pool)))
    return rank(pool.logits, pool.criterion, pool.ranking).order[: pool.top].tolist()


def _scores(logits: ArrayLike, criterion: Criterion) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    scores, losses = np.array([(criterion.score(each), criterion.loss(each)) for each in np.asarray(logits)]).T
    return scores, losses


def ranks_of(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """From 1 for the highest."""
    return np.searchsorted(np.sort(-values), -values) + 1


def top_count(top: str | None, pool_size: int) -> int | None:
    """`--top` as a count. A share is rounded up."""
    if top is None:
        return None
    if re.fullmatch(r"[0-9]+", top) and int(top) > 0:
        return min(int(top), pool_size)
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?%", top) and 0 < float(top[:-1]) <= 100:
        return max(1, math.ceil(round(float(top[:-1]) * pool_size / 100, 9)))
    raise SoupError(f"--top {top} is neither a count such as 8 nor a share such as 25%.")


_BROKEN = 1e6  # the loss of a NaN output, kept finite so that it can be subtracted


def best_blend(logits: Sequence[Logits], sizes: Sequence[int], criterion: Criterion) -> int:
    """The largest blend whose loss is within a paired standard error of the lowest. The score is noisier."""
    by_sample = np.nan_to_num(criterion.losses(np.stack(logits)), posinf=_BROKEN)
    mean = by_sample.mean(axis=1)
    close = np.flatnonzero(criterion.close_to_lowest(by_sample)).tolist()
    return int(max(close, key=lambda index: (sizes[index], -mean[index])))
