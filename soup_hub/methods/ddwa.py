"""DDWA: the mean of the ingredients that rank highest by score and diversity."""

import numpy as np
from numpy.typing import NDArray

from soup_hub.methods.pool import Pool
from soup_hub.methods.ranking import close_to_lowest, rank
from soup_hub.models.averaging import Blend
from soup_hub.scoring.criterion import Criterion

LARGEST = 12  # unless --top asks for more; each further member is a download


def propose(pool: Pool) -> list[Blend]:
    order = rank(pool.logits, pool.criterion, pool.ranking).order
    sizes = shortlist(pool.logits[order[:LARGEST]], pool.criterion) if pool.top is None else [pool.top]
    return [Blend.uniform(order[:size].tolist()) for size in sizes]


def reads(pool: Pool) -> list[int]:
    return list(propose(pool)[-1].members)


def shortlist(ranked: NDArray[np.float32], criterion: Criterion) -> list[int]:
    """At most three sizes that are worth a real pass, rising, from (M, N, C) logits in the ranking's order.

    The mean of the first k logits stands in for their soup (RADIN). Of the sizes from 2 up, take the one with the
    lowest loss, the highest score, and the largest whose loss is within one paired standard error of the lowest.
    """
    if len(ranked) == 1:
        return [1]
    sizes = np.arange(2, len(ranked) + 1)
    means = ranked.cumsum(axis=0, dtype=np.float64)[1:] / sizes[:, None, None]
    by_sample = criterion.losses(means)  # (sizes, N)
    mean_loss = by_sample.mean(axis=1)
    lowest = mean_loss.argmin()
    highest = np.lexsort([mean_loss, [-criterion.score(each) for each in means]])[0]
    close = close_to_lowest(by_sample)
    return sorted({int(sizes[lowest]), int(sizes[highest]), int(sizes[close].max(initial=sizes[lowest]))})
