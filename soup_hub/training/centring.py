"""Training a head on outputs whose mean over the batch is taken off.

A step of Adam shifts the features of all samples alike, and a probe's head turns that shift into one answer for all
of them. A short run then spends its steps on undoing the last one. Without the mean, only differences between samples
reach the loss. BatchNorm does the same, so this is for models that train without it.
"""

from collections.abc import Callable, Iterable

import torch
from accelerate import Accelerator
from torch import nn

from soup_hub.models.averaging import State
from soup_hub.models.outline import classifier_modules, outline
from soup_hub.store.config import ModelConfig

LEAST_BATCH = 16  # the mean of fewer samples is too noisy
_LEVEL_RATE = 0.02  # at the peak of a cycle
MEASURED_BATCHES = 4


def can_centre(config: ModelConfig) -> bool:
    """Of a model with a head."""
    head, *others = classifier_modules(outline(config).model)
    return isinstance(head, nn.Linear) and head.bias is not None and not others


class Centring:
    """While the model trains, its head's bias is the `level`: the outputs' mean. `plain` makes it a bias again."""

    def __init__(self, model: nn.Module, accelerator: Accelerator) -> None:
        (head,) = classifier_modules(model)
        self.level, self._weight = head.get_parameter("bias"), head.get_parameter("weight")
        self._key = next(key for key, parameter in model.named_parameters() if parameter is self.level)
        self._accelerator, self._is_bias = accelerator, True
        self._removed = torch.empty(0)  # from the latest batch
        head.register_forward_hook(self._centred)

    def peaks(self, head_rate: float | None) -> list[tuple[nn.Parameter, float]]:
        """The parameters that have a peak rate of their own."""
        return [(self.level, _LEVEL_RATE), *([(self._weight, head_rate)] if head_rate else [])]

    def stored(self) -> torch.Tensor | None:
        return None if self._is_bias else self.level.detach().clone()

    def restore(self, stored: torch.Tensor | None) -> None:
        """After a plain model's weights were loaded. Without a `stored` level, the next batch gives one."""
        self._is_bias = stored is None
        if stored is not None:
            self.level.data.copy_(stored)

    @torch.no_grad()
    def plain(
        self,
        state: State,
        forward: Callable[[torch.Tensor], object],
        batches: Iterable[torch.Tensor],
        mean: torch.Tensor | None,
    ) -> State:
        """With the bias that gives the outputs of these batches this `mean`, or else the `level`."""
        removed = []
        for batch in batches:
            forward(batch)
            removed.append(self._removed)
        shift = self._accelerator.reduce(
            torch.stack(removed).mean(dim=0) + (0 if mean is None else self.level - mean), "mean"
        )
        return {**state, self._key: state[self._key] - shift}

    def _centre(self, features: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.mean(dim=0)

    def _centred(self, head: nn.Module, inputs: tuple[torch.Tensor], outputs: torch.Tensor) -> torch.Tensor:
        centre = self._centre(inputs[0], outputs := outputs.float())
        self._removed = (centre - self.level).detach()
        if self._is_bias:
            self.level.data.add_(self._accelerator.reduce(self._removed, "mean"))
            self._is_bias = False
        return outputs - centre + self.level


class Anchoring(Centring):
    """For the classes of a federation. The centre is the output for one fixed point: the first batch's mean features.

    A batch's own mean would hide from the loss how this site's images differ from the other sites'. Here the loss sees
    the plain model's outputs, and the head's weights can still take large steps without shifting them all.
    """

    def stored(self) -> None:
        """Each round takes its level from the soup."""

    @torch.no_grad()
    def plain(
        self,
        state: State,
        forward: Callable[[torch.Tensor], object],
        batches: Iterable[torch.Tensor],
        mean: torch.Tensor | None,
    ) -> State:
        return {**state, self._key: state[self._key] - (self._weight * self._anchor).sum(dim=1)}

    def _centre(self, features: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        if self._is_bias:
            self._anchor = self._accelerator.reduce(features.detach().float().mean(dim=0), "mean")
        return (self._weight * self._anchor).sum(dim=1) + self.level  # not a matmul, which autocast would round
