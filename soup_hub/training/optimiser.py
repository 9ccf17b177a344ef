"""AdamW's groups of parameters."""

from typing import Any

from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import nn

from soup_hub.records.runs import TrainSettings


def parameter_groups(model: nn.Module, settings: TrainSettings) -> list[dict[str, Any]]:
    """Each has an `lr_scale` for its depth. Biases and norms are not decayed."""
    if settings.layer_decay == 1:
        return [group | {"lr_scale": 1.0} for group in param_groups_weight_decay(model, settings.weight_decay)]
    return param_groups_layer_decay(model, settings.weight_decay, layer_decay=settings.layer_decay)
