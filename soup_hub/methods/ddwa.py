"""DDWA: the mean of the ingredients that rank highest by score and diversity."""

import numpy as np

from soup_hub.methods.pool import Pool
from soup_hub.methods.ranking import rank
from soup_hub.models.averaging import Blend
from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.task import Logits

LARGEST = 12  # unless --top asks for more; each further member is a download


def propose(pool: Pool) -> list[Blend]:
    """With --top, the paper's rule. Otherwise two soups that the stored logits show to be worth a real pass.

    The mean of some ingredients' logits stands in for their soup (RADIN).
    """
    order = rank(pool.logits, pool.criterion, pool.ranking).order.tolist()
    if pool.top is not None:
        return [Blend.uniform(order[: pool.top])]
    leading = order[: good_size(pool.logits[order[:LARGEST]], pool.criterion)]
    helping = [order[place] for place in helpful(pool.logits[order], pool.criterion)]
    return [Blend.uniform(members) for members in dict.fromkeys([tuple(helping), tuple(leading)])]


def reads(pool: Pool) -> list[int]:
    return [*dict.fromkeys(member for blend in propose(pool) for member in blend.members)]


def good_size(ranked: Logits, criterion: Criterion) -> int:
    """From (M, N, C) logits: the largest k above 1 whose first k lose within a paired standard error of the lowest."""
    if len(ranked) == 1:
        return 1
    sizes = np.arange(2, len(ranked) + 1)
    by_sample = criterion.losses(ranked.cumsum(axis=0, dtype=np.float64)[1:] / sizes[:, None, None])  # (sizes, N)
    return int(sizes[criterion.close_to_lowest(by_sample)].max(initial=2))


def helpful(ranked: Logits, criterion: Criterion) -> list[int]:
    """Going down the ranking, those that lower the loss.

    An early snapshot ranks high for its diversity alone. The first k have to take it in, where a greedy soup skips it.
    """
    kept, total = [0], ranked[0].astype(np.float64)
    for place in range(1, len(ranked)):
        joined = total + ranked[place]
        if len(kept) < LARGEST and criterion.loss(joined / (len(kept) + 1)) < criterion.loss(total / len(kept)):
            kept, total = [*kept, place], joined
    return kept
