"""Coefficients for each block, fitted on validation by gradient descent, with a few ingredients in memory at a time.

In a block, ingredient i's coefficient is the softmax of scores s_i. A standard normal prior on the scores pulls the
soup toward the uniform one, and pulls harder the smaller the validation split is.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from soup_hub.methods.pool import Pool
from soup_hub.methods.ranking import eligible
from soup_hub.models.averaging import Blend, State

HELD = 4  # ingredients in memory; the others' scores wait their turn (MEHL-Soup)
RATES = (0.2, 0.1)  # Adam's rate in each round; a round reads every ingredient once
STEPS = 5  # for each set of held ingredients, in each round
BATCH = 32
SEED = 0


def block_of(key: str) -> str:
    """The first two levels of the tensor's module, such as `layer1.0`, `blocks.3` or `fc`."""
    return ".".join(key.split(".")[:-1][:2]) or key


@dataclass
class Mixture:
    """The soup as a running sum, so that changing one ingredient's scores needs no other's tensors."""

    blocks: dict[str, int]  # each floating-point tensor's block
    weights: torch.Tensor  # (M, blocks) exp(scores)
    total: dict[str, torch.Tensor]  # the sum of weight x tensor, in float64; other tensors are the first's

    @classmethod
    def empty(cls, state: State, count: int) -> "Mixture":
        keys = [key for key, tensor in state.items() if tensor.is_floating_point()]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(map(block_of, keys)))}
        zeros = {key: torch.zeros(state[key].shape, dtype=torch.float64) for key in keys}
        weights = torch.zeros(count, len(numbers), dtype=torch.float64)
        return cls({key: numbers[block_of(key)] for key in keys}, weights, {**state, **zeros})

    def set_scores(self, position: int, state: State, scores: torch.Tensor) -> None:
        change = (scores.exp() - self.weights[position]).tolist()
        for key, block in self.blocks.items():
            self.total[key].add_(state[key], alpha=change[block])
        self.weights[position] = scores.exp()

    def coefficients(self) -> torch.Tensor:
        return self.weights / self.weights.sum(dim=0)

    def soup(self) -> State:
        sums = self.weights.sum(dim=0).tolist()
        return {**self.total, **{key: (self.total[key] / sums[block]).float() for key, block in self.blocks.items()}}

    def slopes(self, position: int, state: State, soup: State, gradient: State) -> torch.Tensor:
        """(blocks,) the loss's derivative by s_i: coefficient_i <gradient, w_i - soup>, exactly 0 in a frozen block."""
        dots = torch.zeros(self.weights.shape[1], dtype=torch.float64)
        for key, tensor in gradient.items():
            dots[self.blocks[key]] += float((tensor * (state[key] - soup[key])).sum())
        return self.coefficients()[position] * dots


def propose(pool: Pool) -> list[Blend]:
    members = eligible(pool)
    if len(members) == 1:
        return [Blend.uniform(members)]
    mixture = fit(pool, members)
    rows = dict(zip(members, mixture.coefficients().tolist(), strict=True))
    per_tensor = {index: {key: row[block] for key, block in mixture.blocks.items()} for index, row in rows.items()}
    # Every tensor has an override, so the plain coefficient is only a summary: the mean over blocks.
    return [Blend({index: sum(row) / len(row) for index, row in rows.items()}, per_tensor)]


def fit(pool: Pool, members: list[int]) -> Mixture:
    mixture = Mixture.empty(pool.read(members[0]), len(members))
    scores = [torch.zeros_like(row) for row in mixture.weights]
    for position, index in enumerate(members):
        mixture.set_scores(position, pool.read(index), scores[position])
    weights, rng = pool.criterion.weights, np.random.default_rng(SEED)
    samples = len(weights) / np.mean(weights**2)  # as many equal ones are worth as much (Kish)
    optimizer = torch.optim.Adam(scores, weight_decay=1 / samples)  # the prior, set against a mean loss
    for rate in RATES:
        optimizer.param_groups[0]["lr"] = rate
        for turn in np.array_split(rng.permutation(len(members)), math.ceil(len(members) / HELD)):
            held = {position: pool.read(members[position]) for position in turn.tolist()}
            for _ in range(STEPS):
                soup = mixture.soup()
                gradient = pool.gradient(soup, _batch(weights, rng))
                optimizer.zero_grad()  # Adam passes over the scores that have no gradient
                for position in held:
                    scores[position].grad = mixture.slopes(position, held[position], soup, gradient)
                optimizer.step()
                for position in held:
                    mixture.set_scores(position, held[position], scores[position])
            del held
    return mixture


def _batch(weights: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Rows whose plain mean loss estimates the weighted one."""
    size = min(BATCH, len(weights))
    if np.ptp(weights) == 0:
        return np.sort(rng.choice(len(weights), size, replace=False))
    return np.sort(rng.choice(len(weights), size, p=weights / weights.sum()))
