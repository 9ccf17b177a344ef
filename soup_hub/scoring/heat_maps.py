"""Where in a sample a model finds what it answers: gradient times activation, at several depths.

One depth alone will not do. A convolutional network's last map has only a few cells, and a transformer's last patches
may have no say in its class token.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from numpy.typing import NDArray
from torch.nn import functional

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.intensities import fit_preprocessing
from soup_hub.data.inputs import EvalSet
from soup_hub.errors import SoupError
from soup_hub.metrics.intervals import Values
from soup_hub.models.building import build_with
from soup_hub.scoring.passes import true_float32
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import Preprocessing
from soup_hub.tasks import task_of

_BATCH_VALUES = 4 * 3 * 224 * 224
_FINEST = 8  # pixels a cell; finer maps show edges, whatever the answer


class NoHeatMaps(SoupError):
    """For this architecture."""


@dataclass(frozen=True)
class Heat:
    values: NDArray[np.float32]  # from 0 to 1, in the shape of the model's input
    preprocessing: Preprocessing  # by which the sample became that input


class HeatMaps:
    """Of one model, in this process alone."""

    def __init__(self, model: Ingredient, whole: Cohort, label_names: Sequence[str]) -> None:
        """`whole` is the data set, as for `Members`. Outputs are in the order of `label_names`."""
        self._preprocessing = fit_preprocessing(whole, model.config.preprocessing)
        self._either_way = task_of(model.config).ordered  # what lowers a quantity matters as much
        self._name, self._device = model.config.architecture, PartialState().device
        self._model: Any = build_with(model.config, model.read(label_names)).requires_grad_(False).to(self._device)

    def of(self, samples: Cohort, weights: Values) -> Iterator[Heat]:
        inputs, size = EvalSet(samples, self._preprocessing), np.prod(self._preprocessing.input_size)
        for rows in torch.arange(len(samples)).split(max(1, int(_BATCH_VALUES // size))):
            maps = self._maps(inputs.batch(rows).to(self._device), torch.tensor(weights[rows.numpy()]))
            yield from (Heat(each, self._preprocessing) for each in maps.cpu().numpy())

    @torch.enable_grad()
    @true_float32()
    def _maps(self, batch: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        stages, kept = list(getattr(self._model, "feature_info", ())), list[tuple[Any, torch.Tensor]]()
        with ExitStack() as hooks:
            for stage in (each for each in stages if each["reduction"] >= _FINEST or each is stages[-1]):

                def keep(module: object, inputs: object, output: Any, stage: Any = stage) -> Any:
                    if torch.is_tensor(output):
                        kept.append((stage, output))
                        return output.clone()  # the next layer may work in place

                hooks.enter_context(self._model.get_submodule(stage["module"]).register_forward_hook(keep))
            logits = self._model(batch.requires_grad_())
        if not kept:
            raise NoHeatMaps(f"timm lists no feature maps for {self._name}, so it has no heat maps.")
        gradients = torch.autograd.grad(
            (logits * weights.to(logits)).sum(), [each for _, each in kept], allow_unused=True
        )
        total, sides = torch.zeros_like(batch[:, :1]), batch.shape[2:]
        for (stage, activation), gradient in zip(kept, gradients, strict=True):
            if gradient is not None:
                values, slopes = (self._cells(each.detach(), stage, sides) for each in (activation, gradient))
                usual = values.flatten(2).mean(dim=2).view(*values.shape[:2], *[1] * len(sides))
                shares = ((values - usual) * slopes).sum(dim=1, keepdim=True)
                shares = shares.abs() if self._either_way else shares.relu()
                total += functional.interpolate(
                    shares * shares[0].numel(), sides, mode="bilinear" if len(sides) == 2 else "trilinear"
                )
        peaks = total.flatten(1).amax(dim=1).clamp(min=1e-30)
        return total[:, 0] / peaks.view(-1, *[1] * len(sides))

    def _cells(self, tensor: torch.Tensor, stage: Any, sides: torch.Size) -> torch.Tensor:
        """As (B, C, *grid), from tokens or from either order of the axes."""
        if tensor.ndim == 3:
            grid = [side // stage["reduction"] for side in sides]
            if not 0 <= tensor.shape[1] - grid[0] * grid[1] <= getattr(self._model, "num_prefix_tokens", 1):
                raise NoHeatMaps(f"The tokens of {self._name} lie on no grid, so it has no heat maps.")
            return tensor[:, -grid[0] * grid[1] :].unflatten(1, grid).movedim(-1, 1)
        is_last = getattr(self._model, "output_fmt", None) == "NHWC" or tensor.shape[1] != stage["num_chs"]
        return tensor.movedim(-1, 1) if is_last else tensor
