"""AdamW's groups of parameters."""

import math
from typing import Any

import torch
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import nn

from soup_hub.models.outline import constructor_key, create
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import TrainSettings

_LEAST_SCALE = 0.25  # what a decay of 0.9 leaves the stem of a transformer of twelve blocks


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
