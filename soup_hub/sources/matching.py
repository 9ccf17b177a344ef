"""Finding one architecture's tensors among everything that a training script saved."""

from collections import Counter
from collections.abc import Mapping

import timm
import torch

from soup_hub.errors import SoupError, first_few
from soup_hub.models.averaging import State
from soup_hub.models.weights import check_finite
from soup_hub.sources.names import cuts, is_bystander

Shapes = Mapping[str, tuple[int, ...]]

MAX_TENSORS, MAX_NAME = 20_000, 300  # in a header; timm's deepest model has about 3,000
_SHOWN = 8


class Misfit(SoupError):
    """Tensors are missing or have other shapes, as when the architecture is not the one that was trained."""


def match_state(state: State, expected: Shapes) -> dict[str, torch.Tensor]:
    """Exactly the expected tensors, finite and with floats as float32, or an error. Never a part of them."""
    prefix = find_prefix(state, expected)
    faults = {
        "missing": [key for key in expected if prefix + key not in state],
        "extra": [key.removeprefix(prefix) for key in surplus(state, expected, prefix)],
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


def surplus(state: State, expected: Shapes, prefix: str) -> list[str]:
    """The keys of tensors that are not the network's, under any name, and that could change its outputs."""
    network = {place + key for place in (prefix, *_copies(state, expected)[0]) for key in expected}
    used = [state[prefix + key] for key in expected if prefix + key in state]
    others = [key for key in state if key not in network and not is_bystander(key, state[key])]
    return [key for key in others if state[key].is_meta or not any(_tied(state[key], tensor) for tensor in used)]


def _copies(state: State, expected: Shapes) -> tuple[list[str], Counter[str]]:
    """The prefixes that hold the whole network, and how much of it each prefix holds."""
    hits = Counter(prefix for key in state for prefix, rest in cuts(key) if rest in expected)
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
