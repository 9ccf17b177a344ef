"""timm models from our configs, and their classifier heads."""

import copy
import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import timm
import torch
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.outline import constructor_key, create, outline
from soup_hub.store.config import ModelConfig


def build(config: ModelConfig) -> nn.Module:
    """A model of this architecture, with arbitrary weights."""
    outline(config)  # refuses one that is past the limits
    return copy.deepcopy(_template(constructor_key(config)))


def shapes(config: ModelConfig) -> dict[str, tuple[int, ...]]:
    return dict(outline(config).shapes)


def parameter_keys(config: ModelConfig) -> tuple[str, ...]:
    return outline(config).parameters


def argument(config: ModelConfig, key: str) -> object:
    """As the config states it, or else the value that timm builds the model with. None if that is not known."""
    try:
        if key in config.model_args:
            return config.model_args[key]
        value = outline(config).arguments.get(key)
    except SoupError:  # reported when the weights are matched
        return None
    return value if isinstance(value, str | int | float) else None


def head_keys(config: ModelConfig) -> tuple[str, ...]:
    """The tensors with one row per class, in every head: distilled models and VOLO have two."""
    ours, other = shapes(config), shapes(config.model_copy(update={"num_classes": 3 if config.num_classes == 2 else 2}))
    return tuple(key for key, shape in ours.items() if shape != other.get(key))


def new_head(config: ModelConfig) -> dict[str, torch.Tensor]:
    """Initial head weights. Each row follows from the architecture and its label alone, so that runs can be mixed."""
    head = {}
    for key in head_keys(config):
        head[key] = torch.zeros(shapes(config)[key])
        if head[key].ndim > 1:
            for row, label in zip(head[key], config.label_names or [""], strict=True):
                digest = hashlib.sha256(f"{config.architecture}\0{key}\0{label}".encode()).digest()
                row.normal_(std=0.01, generator=torch.Generator().manual_seed(int.from_bytes(digest[:4])))
    return head


def label_order(config: ModelConfig, label_names: Sequence[str]) -> list[int]:
    """For each of `label_names`, its row in this model's head."""
    return [(config.label_names or ()).index(name) for name in label_names]


def permute_head(state: State, config: ModelConfig, label_names: Sequence[str]) -> State:
    order = label_order(config, label_names)
    return {**state, **{key: state[key][order] for key in head_keys(config)}}


def resampled(state: State, config: ModelConfig, trained_on: tuple[int, ...]) -> State:
    """Weights for an input of `trained_on` (C, H, W), as timm adapts them to the size and the channels of `config`."""
    arguments: dict = {"in_chans": config.preprocessing.input_size[0], **config.model_args}
    overlay = {"state_dict": dict(state), "num_classes": config.num_classes, "input_size": trained_on[:3]}
    wanted = shapes(config)
    unfit = [key for key in wanted if key in state and state[key].shape != wanted[key]]
    (rows, columns), (height, width) = trained_on[1:3], config.preprocessing.input_size[1:3]
    # A grid of another shape may have as many patches, and then no tensor's shape shows the change.
    if not unfit and ("img_size" not in arguments or rows * width == columns * height):
        return state
    try:
        if trained_on[0] != arguments["in_chans"] and not any(state[key].ndim == 4 for key in unfit):
            raise ValueError("its first layer is no 2D convolution")  # timm would leave that layer random
        with torch.random.fork_rng(devices=[]):
            return timm.create_model(
                config.architecture, pretrained=True, pretrained_cfg_overlay=overlay | {"label_offset": 0}, **arguments
            ).state_dict()
    except (RuntimeError, AssertionError, ValueError) as error:
        cause = "; ".join(f"{key} is {list(state[key].shape)}, not {list(wanted[key])}" for key in unfit[:3]) or error
        raise SoupError(
            f"timm cannot fit the weights to this {config.architecture}: {cause}. "
            "Give the --image-size and the --model-args that they were trained with."
        ) from error


def load_with_timm(folder: Path) -> nn.Module:
    """Load a model folder as its users will."""
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


_template = lru_cache(maxsize=2)(create)
