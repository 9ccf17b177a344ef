"""LoRA's arithmetic. A layer's weight is its base model's, plus B times A.

An *unmerged* state has the base model's tensors, the trained head, and each adapted layer's A and B under peft's
names, with the scale folded into B. Only such products may be averaged: a mean B times a mean A is something else.
"""

import hashlib
import re
from collections.abc import Callable, Iterable

import torch
from torch.nn import functional

from soup_hub.errors import SoupError
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.building import head_keys
from soup_hub.store.config import ModelConfig

A, B, _B_BIAS, _MAGNITUDE = ".lora_A.weight", ".lora_B.weight", ".lora_B.bias", ".lora_magnitude_vector"
PREFIX = "base_model.model."  # of every tensor in peft's file

_FACTOR = re.compile(r"\.lora_(?:[AB]\.weight|B\.bias|magnitude_vector)$")
# As a live model names them. `name` is the adapter's, usually "default".
_LIVE = re.compile(
    r"\.base_layer(?=\.)|(?:\.modules_to_save|(?<=\.lora_[AB]))\.(?P<name>[^.]+)(?=\.)"
    r"|\.modules_to_save(?=\.\w+$)|(?<=\.lora_magnitude_vector)\.[^.]+\.weight$"
)
_FINGERPRINTED = 256  # values of each tensor


def plain_name(key: str) -> str:
    return _LIVE.sub("", key)


def from_live(state: State) -> State:
    """The state dict of a model that peft has wrapped, under the names of an unmerged state."""
    if len({found["name"] for key in state for found in _LIVE.finditer(key)} - {None}) > 1:
        raise SoupError("it holds several adapters. Save the one you mean with save_pretrained()")
    return {plain_name(key): tensor for key, tensor in state.items() if ".original_module." not in key}


def is_factor(key: str) -> bool:
    return _FACTOR.search(key) is not None


def adapted_layers(keys: Iterable[str]) -> list[str]:
    return [key.removesuffix(A) for key in keys if key.endswith(A)]


def own_tensors(state: State, config: ModelConfig) -> State:
    """Those of an unmerged state that are not the base model's."""
    head = head_keys(config)
    return {key: tensor for key, tensor in state.items() if is_factor(key) or key in head}


def beyond_plain_lora(keys: Iterable[str], config: ModelConfig) -> str | None:
    """One of an adapter's own tensors that is neither an A, a B, nor the head's."""
    head = head_keys(config)
    return next((key for key in keys if key not in head and not key.endswith((A, B))), None)


def scaled(state: State, scale: Callable[[str, int], float]) -> State:
    """`scale` takes a layer's name within the model that peft wrapped, and its rank."""
    changed = dict(state)
    for layer in adapted_layers(state):
        _check_factors(state, layer)
        factor = scale(layer.rpartition(PREFIX)[2], len(state[layer + A]))
        changed |= {key: state[key].float() * factor for key in (layer + B, layer + _B_BIAS) if key in state}
    return changed


def merged(state: State) -> State:
    """The plain model's tensors. A state without an adapter comes back as it is."""
    if not (layers := adapted_layers(state)):
        return state
    own = {layer + part for layer in layers for part in (A, B, _B_BIAS, _MAGNITUDE)}
    plain = {key: tensor for key, tensor in state.items() if key not in own}
    for layer in layers:
        _check_factors(state, layer)
        base = state[f"{layer}.weight"]
        if base.is_meta:
            continue
        weight = base.to(torch.float64, copy=True).flatten(1).contiguous()
        # A product of two float32 numbers is exact here, so in this order every processor gets the same sum.
        for column, row in zip(
            state[layer + B].flatten(1).double().T, state[layer + A].flatten(1).double(), strict=True
        ):
            weight.addr_(column, row)
        if layer + _MAGNITUDE in state:  # DoRA
            weight *= state[layer + _MAGNITUDE].reshape(-1, 1) / weight.norm(dim=1, keepdim=True)
        plain[f"{layer}.weight"] = weight.float().view(base.shape)
        if layer + _B_BIAS in state:
            plain[f"{layer}.bias"] = state[f"{layer}.bias"] + state[layer + _B_BIAS]
    return plain


def _check_factors(state: State, layer: str) -> None:
    base, a, b = state.get(f"{layer}.weight"), state[layer + A], state.get(layer + B)
    if base is None:
        raise SoupError(f"its adapter is for {layer[:200]}, and timm's model has no such layer")
    rows = [state[layer + part].numel() for part in (_B_BIAS, _MAGNITUDE) if layer + part in state]
    if not (
        b is not None
        and base.ndim == a.ndim == b.ndim > 1
        and a.shape[1:] == base.shape[1:]
        and b.shape[:2] == (len(base), len(a))
        and b.numel() == len(base) * len(a) > 0
        and set(rows) <= {len(base)}
        and (layer + _B_BIAS not in state or f"{layer}.bias" in state)
    ):
        raise SoupError(f"its adapter does not fit {layer}, which is {list(base.shape)} in the base model")


def stacked(blend: Blend, read: Callable[[int], State], config: ModelConfig) -> State:
    """The blend of unmerged states, as one. Side by side, their A's and B's give the sum of their products."""
    parts, bases = {}, set()
    for index in blend.coefficients:
        parts[index] = own_tensors(state := read(index), config)
        bases.add(fingerprint(state, config))
    if len(bases) > 1:
        raise SoupError(
            "The adapters have different base models, so their soup is no adapter. Leave out --adapter-only."
        )
    head = fuse(blend, lambda index: {key: parts[index][key] for key in head_keys(config)})
    factors = {}
    for layer in dict.fromkeys(layer for part in parts.values() for layer in adapted_layers(part)):
        having = [index for index, part in parts.items() if layer + A in part]
        shares = [parts[at][layer + B] * blend.coefficient(at, f"{layer}.weight") for at in having]
        factors[layer] = torch.cat([parts[at][layer + A] for at in having]), torch.cat(shares, dim=1)
    rank = max(len(a) for a, _ in factors.values())  # one for all layers, so that the scale is 1 in each
    soup = {key: tensor for key, tensor in state.items() if not is_factor(key)} | head
    for layer, (a, b) in factors.items():
        soup[layer + A] = functional.pad(a, [0, 0] * (a.ndim - 1) + [0, rank - len(a)])
        soup[layer + B] = functional.pad(b, [0, 0] * (b.ndim - 2) + [0, rank - len(a)])
    return soup


def fingerprint(state: State, config: ModelConfig) -> str:
    """Of the base model. It leaves out what is resampled for an input, whose last digits depend on the processor."""
    digest, head = hashlib.sha256(), head_keys(config)
    for key in sorted(state):
        if state[key].ndim in (1, 2) and "pos" not in key and key not in head and not is_factor(key):
            digest.update(state[key].flatten()[:_FINGERPRINTED].float().numpy().tobytes())
    return digest.hexdigest()
