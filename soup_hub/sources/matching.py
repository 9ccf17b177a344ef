"""Finding one architecture's tensors among all that a training script saved, and a head that its owner added."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import timm
import torch

from soup_hub.errors import SoupError, first_few
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys, shapes
from soup_hub.models.weights import check_finite
from soup_hub.sources.state_dicts import is_training_only, prefix_splits, words
from soup_hub.store.config import ModelConfig

Shapes = Mapping[str, tuple[int, ...]]
Conversion = Callable[[State, ModelConfig], State]  # from a file's tensors to those that a config describes

MAX_TENSORS, MAX_NAME = 20_000, 300  # in a header; timm's deepest model has about 3,000
_SHOWN = 8

_ANGULAR = {"arc", "arcface", "cos", "cosface", "cosine", "margin", "metric", "proto", "prototypes"}
_AFTER_POOLING = ("head.", "fc_norm.", "attn_pool.", "pre_logits.", "pre_classifier.")


class Misfit(SoupError):
    """Tensors are missing or have other shapes, as when the architecture is not the one that was trained."""


def weights_for(config: ModelConfig, state: State, conversions: Sequence[Conversion]) -> dict[str, torch.Tensor]:
    """The one way from any source's tensors to the model's."""
    for convert in conversions:
        state = convert(state, config)
    return match_state(state, shapes(config))


def match_state(state: State, expected: Shapes) -> dict[str, torch.Tensor]:
    """Exactly the expected tensors, finite and with floats as float32, or an error. Never a part of them."""
    prefix = find_prefix(state, expected)
    faults = {
        "missing": [key for key in expected if prefix + key not in state],
        "extra": [key.removeprefix(prefix) for key in extra_keys(state, expected, prefix)],
        "of another shape": _misshaped(state, expected, prefix),
    }
    listing = "; ".join(f"{len(keys)} {fault} ({first_few(keys, _SHOWN)})" for fault, keys in faults.items() if keys)
    if faults["missing"] or faults["of another shape"]:
        raise Misfit(f"the tensors do not fit the architecture: {listing}{_on_pooling(faults)}")
    if faults["extra"]:
        raise SoupError(
            f"the tensors do not fit the architecture: {listing}. Leaving them out could change the outputs. "
            "If they play no part in a prediction, save the state dict without them"
        )
    found = {key: state[prefix + key].detach() for key in expected}
    matched = {key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in found.items()}
    check_finite(matched)
    return matched


def _on_pooling(faults: Mapping[str, list[str]]) -> str:
    """A ViT's last norm is `fc_norm` if it follows the pooling. That shows that it pools, but not how."""
    if "fc_norm.weight" in faults["extra"]:
        return ". With fc_norm, it pools its patches. If it takes their mean, pass --model-args global_pool=avg"
    if "fc_norm.weight" in faults["missing"] and "norm.weight" in faults["extra"]:
        return ". If it predicts from its class token, pass --model-args global_pool=token"
    return ""


def match_header(header: Shapes, expected: Shapes) -> None:
    """What `match_state` can tell before the weights are read."""
    match_state(without_values(header), expected)


def without_values(header: Shapes) -> State:
    if len(header) > MAX_TENSORS or max(map(len, header), default=0) > MAX_NAME:
        raise SoupError(f"the weights are past the limit of {MAX_TENSORS:,} tensors, with names of {MAX_NAME} letters")
    try:
        return {key: torch.empty(shape, device="meta") for key, shape in header.items()}
    except (RuntimeError, TypeError) as error:
        raise SoupError("the weights' header holds a shape that no tensor can have") from error


def header_of(state: State) -> Shapes:
    return {key: tuple(tensor.shape) for key, tensor in state.items()}


def is_grey(header: Shapes, architecture: str) -> bool:
    """Whether the first layer takes images of one channel."""
    first = getattr(timm.get_pretrained_cfg(architecture), "first_conv", None)
    name = f".{first if isinstance(first, str | None) else first[0]}.weight"
    stem = min((key for key in header if f".{key}".endswith(name)), key=len, default=None)
    return stem is not None and len(header[stem]) == 4 and header[stem][1] == 1


def find_prefix(state: State, expected: Shapes) -> str:
    """The attribute path, such as `model.`, under which `state` holds the most of the network."""
    copies, hits = _copies(state, expected)
    prefix = max(copies or hits or [""], key=lambda candidate: (hits[candidate], len(candidate)))
    # One network registered under two attribute names is not a choice.
    if any(not _equal(state[prefix + key], state[other + key]) for other in set(copies) - {prefix} for key in expected):
        places = " and ".join(repr(copy) if copy else "no prefix" for copy in copies)
        raise SoupError(
            f"the file holds {len(copies)} different copies of the model, under {places}; "
            "save the state_dict() of the one you mean to a file of its own"
        )
    return prefix


def extra_keys(state: State, expected: Shapes, prefix: str) -> list[str]:
    """The keys of tensors that are not the network's, under any name, and that could change its outputs."""
    network = {place + key for place in (prefix, *_copies(state, expected)[0]) for key in expected}
    used = [state[prefix + key] for key in expected if prefix + key in state]
    others = [key for key in state if key not in network and not is_training_only(key, state[key])]
    return [key for key in others if state[key].is_meta or not any(_tied(state[key], tensor) for tensor in used)]


def _copies(state: State, expected: Shapes) -> tuple[list[str], Counter[str]]:
    """The prefixes that hold the whole network, and how much of it each prefix holds."""
    hits = Counter(prefix for key in state for prefix, rest in prefix_splits(key) if rest in expected)
    whole = [prefix for prefix, count in hits.items() if count == len(expected)]
    return [prefix for prefix in whole if not _misshaped(state, expected, prefix)], hits


def _tied(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Equal values show it too, unless they are all one number, as in any two norms that were never trained."""
    if first.shape != second.shape:
        return False
    return first.data_ptr() == second.data_ptr() or (first.equal(second) and bool(first.min() < first.max()))


def _equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return not first.is_meta and first.equal(second)


def _misshaped(state: State, expected: Shapes, prefix: str) -> list[str]:
    found = {key: tuple(state[prefix + key].shape) for key in expected if prefix + key in state}
    return [
        f"{key} is {list(shape[:8])}, not {list(expected[key])}"
        for key, shape in found.items()
        if shape != tuple(expected[key])
    ]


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
    spare = extra_keys(state, expected, prefix)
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


def with_placed_head(state: State, config: ModelConfig) -> State:
    return place_head(state, shapes(config), head_keys(config)).state


def with_two_logits(state: State, config: ModelConfig) -> State:
    """A head with one logit z gets a first row of zeros: the logits (0, z) give class 1 the sigmoid of z."""
    prefix = find_prefix(state, shapes(config))
    keys = [prefix + key for key in head_keys(config)]
    single = [key for key in keys if key in state and state[key].shape[:1] == (1,)]
    return {**state, **{key: torch.cat([torch.zeros_like(state[key]), state[key]]) for key in single}}


def _never_used(
    weight: torch.Tensor | None, bias: torch.Tensor | None, own_weight: torch.Tensor, own_bias: torch.Tensor | None
) -> bool:
    """Whether timm's head plainly had no part in training, given the owner's."""
    if weight is None or len(weight) == own_weight.shape[1]:  # it may feed the owner's
        return False
    return len(weight) != len(own_weight) or (is_untouched(weight, bias) and not is_untouched(own_weight, own_bias))


def is_untouched(weight: torch.Tensor, bias: torch.Tensor | None) -> bool:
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
