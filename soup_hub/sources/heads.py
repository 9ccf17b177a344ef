"""A linear head that a model's owner put on a timm backbone, moved to where timm keeps its own; and one-logit heads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys, shapes
from soup_hub.sources.matching import Shapes, find_prefix, surplus
from soup_hub.sources.names import words
from soup_hub.store.config import ModelConfig

_ANGULAR = {"arc", "arcface", "cos", "cosface", "cosine", "margin", "metric", "proto", "prototypes"}
_AFTER_POOLING = ("head.", "fc_norm.", "attn_pool.", "pre_logits.", "pre_classifier.")


class Headed(NamedTuple):
    state: State
    classes: int | None  # None: no head was found
    note: str | None = None


def place_head(state: State, expected: Shapes, head: Sequence[str]) -> Headed:
    """`expected` may be for any class count. Anything but one linear layer is left for `match_state` to name."""
    if not head:
        return Headed(state, None)
    body = {key: shape for key, shape in expected.items() if key not in head}
    prefix = find_prefix(state, body)
    timms = {key: state[prefix + key] for key in head if prefix + key in state}
    unchanged = Headed(state, next((len(tensor) for tensor in timms.values() if tensor.ndim), None))

    # Where timm keeps its head: one weight, and perhaps a bias.
    weight_key, *bias_key = head
    features = expected[weight_key][1]
    spare = surplus(state, expected, prefix)
    name = next((key.removesuffix("weight") for key in spare if key.endswith("weight")), None)
    if name is None or len(head) > 2 or not set(spare) <= {f"{name}weight", *[f"{name}bias"] * len(bias_key)}:
        return unchanged
    weight, bias = state[f"{name}weight"], state.get(f"{name}bias")
    if weight.shape[1:] not in ((features,), (features, 1, 1)) or (bias is None and words(name) & _ANGULAR):
        return unchanged

    note = f"{name}weight is read as a linear head on timm's pooled features"
    if timms:
        if not _never_used(timms.get(weight_key), timms.get(bias_key[0]) if bias_key else None, weight, bias):
            raise SoupError(
                f"the file holds two heads, {prefix}{weight_key} and {name}weight, and does not show which one "
                "predicts. Save the state dict without the other"
            )
        note += f"; {prefix}{weight_key} is not used"
    backbone = {key: state[prefix + key] for key in body if prefix + key in state}
    if not name.startswith(prefix + weight_key.removesuffix("weight")):
        _refuse_doubtful_layers(backbone, prefix, name, bool(timms))

    moved = {weight_key: weight.reshape(len(weight), *expected[weight_key][1:])}
    moved |= {key: weight.new_zeros(len(weight)) if bias is None else bias for key in bias_key}
    return Headed(backbone | moved, len(weight), note)


def with_two_logits(state: State, config: ModelConfig) -> State:
    """A head with one logit z gets a first row of zeros: the softmax of (0, z) is the sigmoid of z."""
    prefix = find_prefix(state, shapes(config))
    keys = [prefix + key for key in head_keys(config)]
    single = [key for key in keys if key in state and state[key].shape[:1] == (1,)]
    return {**state, **{key: torch.cat([torch.zeros_like(state[key]), state[key]]) for key in single}}


def one_logit_note(names: Sequence[str]) -> str:
    return f"its one output is read as the logit of {names[1]!r} against {names[0]!r}"


def _never_used(
    weight: torch.Tensor | None, bias: torch.Tensor | None, own_weight: torch.Tensor, own_bias: torch.Tensor | None
) -> bool:
    """Whether timm's head plainly had no part in training, given the owner's."""
    if weight is None or len(weight) == own_weight.shape[1]:  # it may feed the owner's
        return False
    return len(weight) != len(own_weight) or (_untouched(weight, bias) and not _untouched(own_weight, own_bias))


def _untouched(weight: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """As timm or torch initialise it: with one number for a bias, or filling a range that any training oversteps."""
    reach = weight.abs().max().item() * math.sqrt(weight.shape[1])
    return (bias is not None and _is_constant(bias)) or 0.9 < reach <= 1 + torch.finfo(weight.dtype).eps


def _refuse_doubtful_layers(body: State, prefix: str, name: str, beside_timms: bool) -> None:
    """Some models have layers between pooling and head, which an owner who pools `forward_features` leaves out."""
    between = [key for key in body if key.startswith(_AFTER_POOLING)]
    norms = [tensor for key, tensor in body.items() if tensor.ndim == 1 and key.endswith("weight")]
    skipped = all(_is_constant(body[key]) for key in between) and not all(map(_is_constant, norms))
    if between and (beside_timms or skipped):
        raise SoupError(
            f"the file does not show that {prefix}{between[0]} was applied before the head {name}weight, as timm would "
            "apply it. If it was, save the head in place of timm's own"
        )


def _is_constant(tensor: torch.Tensor) -> bool:
    return bool(tensor.min() == tensor.max())
