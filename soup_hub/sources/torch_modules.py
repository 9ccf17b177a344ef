"""Torch modules and state dicts from a user's own loop, read as their checkpoints would be, and never changed."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import timm
import torch
from torch import nn

from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.building import build_with, shapes
from soup_hub.models.weights import state_digest
from soup_hub.options.checking import Named
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.checkpoints import describe_checkpoint, read_checkpoint
from soup_hub.sources.ingredients import Ingredient, Unusable
from soup_hub.sources.matching import weights_for
from soup_hub.store.config import ModelConfig

# Of the outputs' length. Half precision also rounds the tables that a model builds for itself.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 5e-2


def open_object(source: Named, given: GivenSettings, alias: str) -> Ingredient:
    value = (
        copy.deepcopy(source.value).merge_and_unload() if hasattr(source.value, "merge_and_unload") else source.value
    )
    networks = list(timm_models(value)) if isinstance(value, nn.Module) else []
    try:
        checkpoint = read_checkpoint(_contents(value, networks, given), ema=given.ema, lora_alpha=given.lora_alpha)
        _check_whole(checkpoint.state)
        config, provenances, notes, conversions = describe_checkpoint(checkpoint, given)
        state = {key: tensor.cpu() for key, tensor in weights_for(config, checkpoint.state, conversions).items()}
        notes += _compare(networks, config, state)
    except SoupError as error:
        raise Unusable(alias, source.name, _of_object(str(error))) from error
    digest = state_digest(state)
    model = Ingredient(Origin(source.name), alias, source.name, config, digest, shapes(config), state=state)
    return replace(
        model,
        is_checkpoint=True,
        lora=checkpoint.lora,
        ema=given.ema,
        provenances=provenances,
        notes=tuple(map(_of_object, notes)),
    )


def _of_object(message: str) -> str:
    return message.replace("the file", "the object")


def timm_models(module: nn.Module) -> Iterator[Any]:
    """The outermost ones. A wrapper may pass on their attributes, but does not own them."""
    if "architecture" in vars(module).get("pretrained_cfg", ()):
        yield module
    else:
        yield from chain.from_iterable(map(timm_models, module.children()))


def _contents(value: Any, networks: list[Any], given: GivenSettings) -> Mapping[str, Any]:
    """A timm model's config gives its name alone: the rest is its base model's, whatever the loop then did."""
    if isinstance(value, Mapping):
        return value
    names = {(each.pretrained_cfg["architecture"], each.pretrained_cfg.get("tag")) for each in networks}
    architecture, tag = names.pop() if len(names) == 1 else (None, None)
    tagged = not given.model and f"{architecture}.{tag}" in timm.list_pretrained()
    return {"state_dict": value.state_dict(), "architecture": f"{architecture}.{tag}" if tagged else architecture}


def _check_whole(state: State) -> None:
    for key, tensor in state.items():
        plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout is torch.strided
        if not plain or tensor.is_meta or tensor.is_quantized:
            raise SoupError(f"tensor {key} is sharded, sparse, quantised or without values; pass a full state dict")


@torch.no_grad()
def _compare(networks: list[Any], config: ModelConfig, state: State) -> tuple[str, ...]:
    """Tensors do not show a pooling or an activation, but outputs do. Returns a note if they cannot be compared."""
    if not networks:
        return ()
    ours: Any = build_with(config, state)
    probe = torch.randn(1, *config.preprocessing.input_size, generator=torch.Generator().manual_seed(0))

    def features(network: Any) -> torch.Tensor:
        return network.forward_head(network.forward_features(probe), pre_logits=True)

    for network in networks:  # several, where a module holds its own average
        try:
            expected, found = features(ours), features(_float_copy(network))
            apart = torch.dist(found.reshape(expected.shape), expected)
        except Exception:  # a user's code may fail in any way, as where the owner does the pooling
            return (f"it could not be run beside timm's {config.architecture}, so only its tensors are matched",)
        halved = any(parameter.element_size() < 4 for parameter in network.parameters())
        if apart <= (_HALF_TOLERANCE if halved else _TOLERANCE) * expected.norm():
            return ()
    raise SoupError(
        f"it computes other features than timm's {config.architecture} does with the same weights. Pass the "
        "arguments that it was built with, as in model_args={'global_pool': 'max'}"
    )


def _float_copy(network: nn.Module) -> nn.Module:
    """On the CPU and in evaluation mode, without a second copy on its own device."""
    done: dict[int, Any] = {id(vars(network).get("forward")): None}  # Accelerate's wrapper, which cannot be copied
    for tensor in chain(network.parameters(), network.buffers()):
        done[id(tensor)] = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True)
    return copy.deepcopy(network, done).eval()
