"""timm models from our configs: their constructor arguments, their classifier heads and their input."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import timm
import timm.layers
import torch
from pydantic import JsonValue
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.outline import constructor_key, create, outline
from soup_hub.store.config import ModelConfig

_template = lru_cache(maxsize=2)(create)

# timm takes no name for `mlp_layer`, so a ViT with gated layers is stored as this one, which has them by default.
_GATED_VIT = "vit_giant_patch14_dinov2"
_NOT_STORED = ("num_classes", "img_size", "mlp_layer", "act_layer")


def build(config: ModelConfig) -> nn.Module:
    """A model of this architecture, with arbitrary weights."""
    outline(config)  # refuses one that is past the limits
    return copy.deepcopy(_template(constructor_key(config)))


def build_with(config: ModelConfig, state: State) -> nn.Module:
    """In evaluation mode, holding these weights."""
    model = build(config).eval()
    model.load_state_dict(state)
    return model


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


def with_arguments(config: ModelConfig, arguments: Mapping[str, JsonValue]) -> ModelConfig:
    """With more constructor arguments, in a form from which plain timm builds the same model.

    `in_chans` and `img_size` change the input too. The class count stays.
    """
    merged: dict[str, Any] = {**config.model_args, **arguments}
    merged.pop("num_classes", None)
    if isinstance(merged.get("act_layer"), str):  # cards write torch.nn.SiLU, and timm takes SiLU
        merged["act_layer"] = merged["act_layer"].rpartition(".")[2]
    layer = merged.pop("mlp_layer", None)

    channels, *size = config.preprocessing.input_size
    if (channels := merged.get("in_chans", channels)) not in (1, 3):
        raise SoupError(f"The model takes {channels} channels; images are read with 1 or 3, and volumes with 1.")
    side = arguments.get("img_size", size)
    preprocessing = with_channels(config.preprocessing.model_dump(), channels)
    preprocessing["input_size"] = (channels, *(side if isinstance(side, list) else [side] * len(size)))
    config = ModelConfig.model_validate(config.model_dump() | {"model_args": merged, "preprocessing": preprocessing})
    return config if layer is None else _with_mlp(config, str(layer))


def as_img_size(sides: Sequence[int]) -> JsonValue:
    return sides[0] if len(set(sides)) == 1 else [*sides]


def with_channels(preprocessing: Mapping[str, Any], channels: int) -> dict[str, Any]:
    """Fields of `Preprocessing`, with a mean and a std that suit this many channels."""
    unfit = [name for name in ("mean", "std") if len(preprocessing[name]) != channels]
    return {**preprocessing, **{name: (sum(preprocessing[name]) / len(preprocessing[name]),) for name in unfit}}


def _with_mlp(config: ModelConfig, name: str) -> ModelConfig:
    layer, own = getattr(timm.layers, name.rpartition(".")[2], None), outline(config)
    if layer is not None and layer is own.arguments.get("mlp_layer"):
        return config
    gated = config.model_copy(update={"architecture": _GATED_VIT, "model_args": {}})
    if layer is not timm.layers.SwiGLUPacked or own.kind is not outline(gated).kind:
        raise SoupError(
            f"timm could not load {config.architecture} with mlp_layer={name} from a config.json. "
            "Only SwiGLUPacked in a plain ViT can be stored; otherwise name an architecture that has the layer."
        )
    if "act_layer" not in config.model_args:  # timm would gate with GELU, and the weights would fit all the same
        raise SoupError(f"mlp_layer={name} needs its activation too. Add --model-args act_layer=SiLU, for SwiGLU.")
    defaults = outline(gated).arguments
    differing = {key: value for key, value in own.arguments.items() if value != defaults.get(key)}
    arguments = config.model_args | {key: value for key, value in differing.items() if key not in _NOT_STORED}
    if "init_values" in arguments:
        arguments["init_values"] = arguments["init_values"] or 0  # timm ignores an argument that is None
    if unwritable := [key for key, value in arguments.items() if not isinstance(value, str | int | float | list)]:
        raise SoupError(f"{config.architecture} with mlp_layer={name} cannot be stored, for its {unwritable[0]}.")
    return gated.model_copy(update={"model_args": arguments})


def rescaled_head(state: State, config: ModelConfig, factor: float, offset: float) -> State:
    """So that every output is multiplied by `factor`, and then has `offset` added."""
    head = {key: state[key].double() * factor + offset * (state[key].ndim == 1) for key in head_keys(config)}
    return {**state, **{key: tensor.float() for key, tensor in head.items()}}
