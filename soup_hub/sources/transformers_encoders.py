"""Encoders in transformers' own format, as Phikon, Midnight and RAD-DINO are published: their timm equals."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt
from timm.layers import resample_abs_pos_embed

from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.building import as_img_size
from soup_hub.models.outline import outline
from soup_hub.sources.checkpoint_flags import Fields, Provenance, merge_preprocessing
from soup_hub.sources.checkpoints import Described
from soup_hub.store.config import ModelConfig

KINDS = ("vit", "dinov2", "dinov2_with_registers")

_SIZES = {192: "tiny", 384: "small", 1024: "large"}  # by width; the arguments make up for any other
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "quick_gelu": "quick_gelu", "relu": "relu"}
_TIMMS_EPSILON, _MOST_GAIN = 1e-6, 32.0
_UNUSED = re.compile(r"(pooler|classifier)\.|embeddings\.mask_token")
# In order. A file has the names before each bar, and a model's state dict in transformers 5 those after it.
_NAMES = {
    r"^(vit|dinov2|dinov2_with_registers)\.": "",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.register_tokens": "reg_token",
    r"^embeddings\.cls_token": "cls_token",
    r"^encoder\.layer\.|^layers\.": "blocks.",
    r"^layernorm\.": "norm.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense|attention\.o_proj": "attn.proj",
    r"attention\.attention\.([qkv])\w+|attention\.([qkv])_proj": r"attn.\1\2",
    r"intermediate\.dense|mlp\.weights_in": "mlp.fc1",
    r"output\.dense|mlp\.weights_out|mlp\.down_proj": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}
_JOINED = {"attn.qkv": ("attn.q", "attn.k", "attn.v"), "mlp.fc1": ("mlp.gate_proj", "mlp.up_proj")}


class _Encoder(BaseModel):
    """With transformers' defaults."""

    model_type: Literal["vit", "dinov2", "dinov2_with_registers"]
    hidden_size: PositiveInt = 768
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    mlp_ratio: PositiveFloat = 4
    use_swiglu_ffn: bool = False
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu"] = "gelu"
    layer_norm_eps: float | None = Field(default=None, gt=0, le=1)
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] = 224
    patch_size: PositiveInt
    num_channels: Literal[1, 3] = 3
    num_register_tokens: int = Field(default=4, ge=0)
    qkv_bias: bool = True


@dataclass(frozen=True)
class FromTransformers:
    """The conversion of the tensors, for the input size of the config that it is given.

    timm's config cannot state a norm's epsilon. But a norm whose input is `gain` times as large acts as if its
    epsilon were gain² times as small. So the embeddings, and the layer scales of every branch, are multiplied by that.
    """

    grid: tuple[int, int]  # of the stored position embedding
    gain: float
    registers: bool

    def __call__(self, state: State, config: ModelConfig) -> State:
        named = {name: tensor.float() for key, tensor in state.items() if not _UNUSED.match(name := _renamed(key))}
        for whole, parts in _JOINED.items():
            for key in [key for key in named if f".{parts[0]}." in key]:
                keys = [key.replace(parts[0], part) for part in parts]
                if len({named[each].shape if each in named else None for each in keys}) == 1:
                    named[key.replace(parts[0], whole)] = torch.cat([named.pop(each) for each in keys])
        own = outline(config)
        stored = (1, 1 + self.grid[0] * self.grid[1], own.shapes["cls_token"][2])
        if getattr(named.get("pos_embed"), "shape", None) != stored or "cls_token" not in named:
            raise SoupError("its embeddings do not fit its config.json")
        grid = [side // (own.patch or 1) for side in config.preprocessing.input_size[1:]]
        if tuple(grid) != self.grid:  # as transformers does it; timm would smooth more
            named["pos_embed"] = resample_abs_pos_embed(
                named["pos_embed"], grid, [*self.grid], antialias=self.registers
            )
        if self.registers:  # timm has no position for the class token there
            named["cls_token"] = named["cls_token"] + named["pos_embed"][:, :1]
            named["pos_embed"] = named["pos_embed"][:, 1:]
        scales = {key: torch.ones(shape) for key, shape in own.shapes.items() if key.endswith(".gamma")}
        named = named if any(key in named for key in scales) else named | scales
        enlarged = [key for key in named if key in scales or not key.startswith(("blocks.", "norm."))]
        return named | {key: named[key] * self.gain for key in enlarged}


def _renamed(key: str) -> str:
    for pattern, name in _NAMES.items():
        key = re.sub(pattern, name, key)
    return key


def describe_encoder(root: Mapping[str, Any], processor: Fields) -> Described:
    """From its config.json, and the fields of its image processor."""
    is_vit = root["model_type"] == "vit"
    found = _Encoder.model_validate({"patch_size": 16 if is_vit else 14, **root})
    width, patch, registers = found.hidden_size, found.patch_size, found.model_type.endswith("registers")
    stored = (found.image_size,) * 2 if isinstance(found.image_size, int) else found.image_size
    hidden = found.intermediate_size if is_vit else int(width * found.mlp_ratio)
    kind = _SIZES.get(width, "base")
    if found.use_swiglu_ffn:
        kind, hidden = "giant", 2 * ((int(hidden * 2 / 3) + 7) // 8 * 8)
    dinov2 = f"vit_{kind.replace('tiny', 'small')}_patch14{'_reg4' * registers}_dinov2"
    gain = min(_MOST_GAIN, (_TIMMS_EPSILON / (found.layer_norm_eps or (1e-12 if is_vit else 1e-6))) ** 0.5)

    usual = {"mean": [0.5], "std": [0.5]} if is_vit else {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    size = [max(patch, side // patch * patch) for side in stored if is_vit] or processor.get("size", stored)
    layers = [(Provenance.STORED, {**processor, "size": [max(patch, side // patch * patch) for side in size]})]
    preprocessing, provenances = merge_preprocessing([*layers, (Provenance.UNKNOWN, usual)], found.num_channels, 2)
    arguments: dict[str, Any] = {
        "img_size": as_img_size(preprocessing.input_size[1:]),
        "patch_size": patch,
        "embed_dim": width,
        "depth": found.num_hidden_layers,
        "num_heads": found.num_attention_heads,
        "mlp_ratio": hidden / width if int(hidden / width * width) == hidden else (hidden + 0.5) / width,
        "qkv_bias": found.qkv_bias,
        "in_chans": found.num_channels,
    }
    arguments |= {"init_values": 1.0} if is_vit and gain != 1 else {}
    arguments |= {"reg_tokens": found.num_register_tokens} if registers else {}
    if found.hidden_act != "gelu" and not found.use_swiglu_ffn:
        arguments["act_layer"] = _ACTIVATIONS[found.hidden_act]
    architecture = f"vit_{kind}_patch16_224" if is_vit else dinov2
    config = ModelConfig(architecture=architecture, model_args=arguments, num_classes=0, preprocessing=preprocessing)
    conversion = FromTransformers((stored[0] // patch, stored[1] // patch), gain, registers)
    return Described(config, provenances, conversions=(conversion,))
