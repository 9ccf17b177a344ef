"""Ranking ingredients by accuracy and diversity (paper A, Eq. 9-11 and Algorithm 1)."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.methods.pool import Pool
from soup_hub.scoring.logits import accuracy, correct, loss


@dataclass(frozen=True)
class Ranking:
    """(M,) arrays by ingredient, except `order`. Ranks and fronts count from 1; equal values share the better rank."""

    accuracy: NDArray[np.float64]
    loss: NDArray[np.float64]
    diversity: NDArray[np.float64]
    accuracy_rank: NDArray[np.int64]
    diversity_rank: NDArray[np.int64]
    front: NDArray[np.int64]
    order: NDArray[np.int64]  # the ingredients' indices, best first


def diversity(logits: ArrayLike, labels: ArrayLike) -> NDArray[np.float64]:
    """(M,) the mean over samples of |own vote - mean vote|^2 / 2, counted where the ingredient is right (Eq. 10)."""
    values = np.asarray(logits)
    count, samples, classes = values.shape
    # Scaled by M the votes are integers, so that equal diversities are exactly equal.
    gaps = np.zeros((samples, classes), dtype=np.int64)
    np.add.at(gaps, (np.arange(samples), values.argmax(axis=-1)), 1)
    gaps[np.arange(samples), np.asarray(labels)] -= count  # every right vote is the label's one-hot vector
    return correct(values, labels) @ (gaps**2).sum(axis=1) / (2 * count**2 * samples)


def pareto_fronts(accuracy: ArrayLike, diversity: ArrayLike) -> NDArray[np.int64]:
    """(M,) each item's front, from 1, with both objectives maximised. Equal items share a front."""
    points, item = np.unique(-np.column_stack([accuracy, diversity]).astype(np.float64), axis=0, return_inverse=True)
    # The points come by falling accuracy, so a front dominates one if it already holds as much diversity.
    bests: list[float] = []  # each front's highest diversity, negated, which keeps the list sorted
    fronts = []
    for negated in points[:, 1]:
        front = bisect_right(bests, negated)
        bests[front : front + 1] = [negated]
        fronts.append(front + 1)
    return np.array(fronts, dtype=np.int64)[item.ravel()]


def rank(logits: ArrayLike, labels: ArrayLike, ranking: Literal["nds", "rank-sum"] = "nds") -> Ranking:
    """Order by front (`nds` only), then the sum of the two ranks, accuracy, loss and index."""
    accuracies, losses = _scores(logits, labels)
    diversities = diversity(logits, labels)
    accuracy_rank, diversity_rank = _ranks(accuracies), _ranks(diversities)
    front = pareto_fronts(accuracies, diversities)
    keys = [losses, -accuracies, accuracy_rank + diversity_rank]  # lexsort is stable, and its last key leads
    order = np.lexsort({"nds": [*keys, front], "rank-sum": keys}[ranking])
    return Ranking(accuracies, losses, diversities, accuracy_rank, diversity_rank, front, order)


def by_accuracy(logits: ArrayLike, labels: ArrayLike) -> list[int]:
    """Indices from the most accurate down; ties go to the lower loss, then the lower index."""
    accuracies, losses = _scores(logits, labels)
    return np.lexsort([losses, -accuracies]).tolist()


def best_single(logits: ArrayLike, labels: ArrayLike) -> int:
    return by_accuracy(logits, labels)[0]


def eligible(pool: Pool) -> list[int]:
    """The ingredients that a method may use: all, or the first `pool.top` of the ranking."""
    if pool.top is None:
        return list(range(len(pool)))
    return rank(pool.logits, pool.labels, pool.ranking).order[: pool.top].tolist()


def _scores(logits: ArrayLike, labels: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    members = np.asarray(logits)
    return np.array([accuracy(each, labels) for each in members]), np.array([loss(each, labels) for each in members])


def _ranks(values: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.searchsorted(np.sort(-values), -values) + 1
