"""Training on views of half the pixels. A close-up is mostly enlarged, so little of its detail is lost."""

import math

import torch
from torch import nn

from soup_hub.models.outline import outline
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import TrainSettings
from soup_hub.training.input_size import side_step

SMALL_STEPS = 0.75  # of each stage. Its last steps fit the model to the size at which it is used
_SHRUNK, _LEAST_SIDE = 0.7, 64  # of each side; pixels


def has_small_views(settings: TrainSettings) -> bool:
    return settings.augmentation.close_ups and not settings.freeze_backbone


def of_any_size(config: ModelConfig) -> ModelConfig:
    """The same tensors, in a transformer that resamples its position embeddings to each input."""
    return config.with_arguments(dynamic_img_size=True) if "dynamic_img_size" in outline(config).arguments else config


@torch.no_grad()
def small_size(model: nn.Module, config: ModelConfig) -> tuple[int, ...] | None:
    """In whole patches or strides. None if the input is small already, or if the model takes no other."""
    if (step := side_step(config)) is None:
        return None
    channels, *sides = config.preprocessing.input_size
    short = min(sides)
    steps = max(round(_SHRUNK * short / step), math.ceil(_LEAST_SIDE / step))
    if steps * step >= short:
        return None
    size = tuple(step * round(steps * side / short) for side in sides)
    try:
        model.eval()(torch.zeros(1, channels, *size))
    except (AssertionError, RuntimeError):  # timm does not list every limit
        return None
    return size


def shrunk(inputs: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    return nn.functional.interpolate(inputs, size, mode="bilinear", antialias=True)
