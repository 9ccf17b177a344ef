"""Adding constructor arguments to a config, in a form from which plain timm builds the same model."""

from collections.abc import Mapping
from typing import Any

import timm.layers
from pydantic import JsonValue

from soup_hub.errors import SoupError
from soup_hub.models.outline import outline
from soup_hub.store.config import ModelConfig

# timm takes no name for `mlp_layer`, so a ViT with gated layers is stored as this one, which has them by default.
_GATED_VIT = "vit_giant_patch14_dinov2"
_NOT_STORED = ("num_classes", "img_size", "mlp_layer", "act_layer")


def with_arguments(config: ModelConfig, arguments: Mapping[str, JsonValue]) -> ModelConfig:
    """`in_chans` and `img_size` change the input too. The class count stays."""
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
