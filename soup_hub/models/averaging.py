"""Weighted sums of state dicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from soup_hub.errors import SoupError

State = Mapping[str, torch.Tensor]

START = -1  # in a blend, the index of the weights that all ingredients left from


@dataclass(frozen=True)
class Blend:
    """A recipe: each ingredient's index and coefficient, in the order of summing."""

    coefficients: Mapping[int, float]
    per_tensor: Mapping[int, Mapping[str, float]] = field(default_factory=dict)  # overrides, by ingredient and key

    @classmethod
    def uniform(cls, members: Sequence[int]) -> "Blend":
        return cls({int(member): 1 / len(members) for member in members})

    @property
    def members(self) -> tuple[int, ...]:
        return tuple(index for index in self.coefficients if index != START)

    def coefficient(self, index: int, key: str) -> float:
        return self.per_tensor.get(index, {}).get(key, self.coefficients[index])


def fuse(blend: Blend, read: Callable[[int], State]) -> dict[str, torch.Tensor]:
    """Sum in float64, one ingredient at a time, and cast once to float32. Other tensors come from the first."""
    total: dict[str, torch.Tensor] = {}
    for position, index in enumerate(blend.coefficients):
        state = read(index)
        if position == 0:
            total = {
                key: torch.zeros(tensor.shape, dtype=torch.float64) if tensor.is_floating_point() else tensor.clone()
                for key, tensor in state.items()
            }
            # One buffer for every product: allocating each afresh takes longer than the arithmetic.
            scratch = torch.empty(max(tensor.numel() for tensor in total.values()), dtype=torch.float64)
        if state.keys() != total.keys() or any(state[key].shape != total[key].shape for key in total):
            raise SoupError("Ingredients must have the same tensors with the same shapes.")
        for key, tensor in total.items():
            if tensor.is_floating_point():
                # Not add_(alpha=): a fused multiply-add rounds differently from one processor to the next.
                product = scratch[: tensor.numel()].view(tensor.shape).copy_(state[key])
                tensor += product.mul_(blend.coefficient(index, key))
        del state
    return {key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in total.items()}
