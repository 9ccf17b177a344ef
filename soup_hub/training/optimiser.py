"""AdamW's groups of parameters, and its peak rate, from the model and the data.

One rate cannot suit all models: the same AdamW step moves DINOv2's features forty times as far as resnet18.a1's. So
take one tiny step, measure how far the features of a few training samples move, and choose the rate at which every
model's move equally far.
"""

import math
from typing import Any

import torch
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.models.batchnorm import batchnorms
from soup_hub.models.outline import constructor_key, create
from soup_hub.scoring.passes import true_float32
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import TrainSettings
from soup_hub.training.probe import Features

_LEAST_SCALE = 0.25  # what a decay of 0.9 leaves the stem of a transformer of twelve blocks
_REACH, _REACH_WITH_BATCHNORM = 2.0, 4.0
_SMALL_STEP = 1e-6  # features still follow it linearly
_LIMITS = 1e-6, 1e-2
_MOST_FOR_ADAPTER = 4e-3  # its first step understates the later ones, in which A moves too


def decay_for_depth(config: ModelConfig, decay: float) -> float:
    """`decay`, or more where it would all but freeze the stem. timm counts 60 layers in DenseNet-121."""
    with torch.device("meta"):
        groups = param_groups_layer_decay(create(constructor_key(config)), layer_decay=0.5)
    steps = -math.log2(min(group["lr_scale"] for group in groups))
    return max(decay, round(_LEAST_SCALE ** (1 / max(steps, 1)), 3))


def parameter_groups(model: nn.Module, settings: TrainSettings) -> list[dict[str, Any]]:
    """Each has an `lr_scale` for its depth. Biases and norms are not decayed."""
    if settings.layer_decay == 1:
        return [group | {"lr_scale": 1.0} for group in param_groups_weight_decay(model, settings.weight_decay)]
    return param_groups_layer_decay(model, settings.weight_decay, layer_decay=settings.layer_decay)


@true_float32()
def choose_rate(model: nn.Module, batch: torch.Tensor, settings: TrainSettings) -> float:
    """To two digits. `model` is changed."""
    reach = _REACH_WITH_BATCHNORM if batchnorms(model) and not settings.fixed_statistics else _REACH
    measured = sensitivity(model, batch, settings)
    if not 0 < measured < math.inf:
        raise SoupError("No rate can be chosen, since the model's features are alike for all samples. Give --lr.")
    rate = min(reach / measured, _MOST_FOR_ADAPTER if settings.lora else math.inf)
    return float(f"{min(max(rate, _LIMITS[0]), _LIMITS[1]):.2g}")


def sensitivity(model: nn.Module, batch: torch.Tensor, settings: TrainSettings) -> float:
    """How far a step moves the features, over their spread between samples, for each unit of the rate."""
    features = Features(model.eval())
    for module in batchnorms(model):
        module.training = not settings.fixed_statistics  # as in training, but without dropout
    before = features(batch)
    direction = torch.randn(before.shape, generator=torch.Generator().manual_seed(0))
    before.backward(direction.to(before))
    with torch.no_grad():
        for group in parameter_groups(model, settings):
            for parameter in group["params"]:
                if parameter.grad is not None:  # Adam's first step is the gradient's sign
                    parameter += _SMALL_STEP * group["lr_scale"] * parameter.grad.sign()
        moved, spread = ((each - each.mean(dim=0)).norm() for each in (features(batch) - before, before))
    return float(moved / spread) / _SMALL_STEP
