"""From the best ingredient down, keep each one that does not lower the soup's validation score."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from soup_hub.methods.pool import Pool
from soup_hub.methods.ranking import by_score, eligible
from soup_hub.models.averaging import Blend, State
from soup_hub.scoring.criterion import Criterion


def propose(pool: Pool) -> list[Blend]:
    members = eligible(pool)
    kept = select(pool, pool.logits[members], lambda position: pool.read(members[position]))
    return [Blend.uniform([members[position] for position in kept])]


def select(pool: Pool, logits: NDArray[np.float32], read: Callable[[int], State]) -> list[int]:
    """The candidates to average, in the order of joining: one read and one pass each. Loss breaks ties."""
    first, *others = by_score(logits, pool.criterion)
    kept, best = [first], _score_then_loss(logits[first], pool.criterion)
    if not others:
        return kept
    total = {key: tensor.double() if tensor.is_floating_point() else tensor for key, tensor in read(first).items()}
    for position in others:
        state = read(position)
        trial = {key: tensor + state[key] if tensor.is_floating_point() else tensor for key, tensor in total.items()}
        result = _score_then_loss(pool.run(_mean(trial, len(kept) + 1)), pool.criterion)
        if result >= best:
            kept, best, total = [*kept, position], result, trial
        del state, trial
    return kept


def _score_then_loss(logits: NDArray[np.float32], criterion: Criterion) -> tuple[float, float]:
    return criterion.score(logits), -criterion.loss(logits)


def _mean(total: State, count: int) -> State:
    return {key: (tensor / count).float() if tensor.is_floating_point() else tensor for key, tensor in total.items()}
