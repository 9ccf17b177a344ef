"""Training an adapter through peft: which layers get one, how it starts, and whether each really learns."""

from typing import Any

import torch
from timm import get_pretrained_cfg
from torch import nn

from soup_hub.errors import SoupError, first_few
from soup_hub.models.adapters import A, B, beyond_plain_lora, fingerprint, is_factor
from soup_hub.models.averaging import State
from soup_hub.models.blocks import changing_keys
from soup_hub.models.building import head_keys, shapes
from soup_hub.models.outline import outline
from soup_hub.sources.adapters import base_state
from soup_hub.sources.base_model import Base
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import TrainSettings


def layers_to_adapt(config: ModelConfig, settings: TrainSettings) -> list[str]:
    """Those of attention. A model without any has all of its dense layers adapted, but for the stem and the head."""
    first = getattr(get_pretrained_cfg(config.architecture), "first_conv", None)
    free = {*changing_keys(config, settings.freeze_blocks)} - {*head_keys(config), f"{first}.weight"}
    layers = [
        name for name, each in outline(config).model.named_modules() if f"{name}.weight" in free and _merges(each)
    ]
    return [name for name in layers if ".attn." in name] or layers


def _merges(module: Any) -> bool:
    """A subclass may pad or standardise in a way that its adapter does not."""
    is_plain_convolution = type(module) in (nn.Conv2d, nn.Conv3d) and {module.groups, *module.dilation} == {1}
    return type(module) is nn.Linear or (is_plain_convolution and module.padding_mode == "zeros")


def factor_shapes(config: ModelConfig, settings: TrainSettings) -> dict[str, tuple[int, ...]]:
    sizes, found = shapes(config), dict[str, tuple[int, ...]]()
    for layer in layers_to_adapt(config, settings) if settings.lora else ():
        rows, *rest = sizes[f"{layer}.weight"]
        found |= {layer + A: (settings.lora, *rest), layer + B: (rows, settings.lora, *[1] * len(rest[1:]))}
    return found


def with_factors(state: State, base: Base, config: ModelConfig, settings: TrainSettings) -> State:
    """The unmerged first weights. A starts as in peft, but follows no --seed. A snapshot's adapter is trained on."""
    if not (sizes := factor_shapes(config, settings)):
        return state
    if (snapshot := base.snapshot) and (adapter := snapshot.adapter):
        theirs = {key: shape for key, shape in adapter.header.items() if is_factor(key)}
        if theirs != sizes or beyond_plain_lora(adapter.header, snapshot.config):
            raise SoupError(
                f"{snapshot.shown} is an adapter of rank {next(theirs[key][0] for key in theirs if key.endswith(A))}, "
                "which can be trained on only with the same --lora and layers. Otherwise brew it, and start from that."
            )
        assert adapter.base
        factors = {key: tensor for key, tensor in snapshot.unmerged().items() if key in sizes}
        return {**base_state(adapter.base, config)[0], **factors, **{key: state[key] for key in head_keys(config)}}
    factors, generator = {key: torch.zeros(shape) for key, shape in sizes.items()}, torch.Generator().manual_seed(0)
    for tensor in (tensor for key, tensor in factors.items() if key.endswith(A)):
        tensor.uniform_(-(bound := tensor[0].numel() ** -0.5), bound, generator=generator)
    return {**state, **factors}


def add_adapter(model: nn.Module, config: ModelConfig, settings: TrainSettings) -> None:
    """Afterwards only the adapter and the head train."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise SoupError("""--lora needs peft. In soup_hub's folder, run: pip install ".[lora]".""") from error
    if not (layers := layers_to_adapt(config, settings)):
        raise SoupError(f"{config.architecture} has no layer that LoRA can adapt. Leave out --lora.")
    for module in model.modules():
        if hasattr(module, "qkv_bias_separate"):  # else EVA-02, BEiT and DINOv3 read qkv's weight, past its adapter
            vars(module)["qkv_bias_separate"] = True
    with torch.random.fork_rng(devices=[]):
        inject_adapter_in_model(LoraConfig(r=settings.lora, lora_alpha=settings.lora, target_modules=layers), model)
    head = head_keys(config)
    for key, parameter in model.named_parameters():
        parameter.requires_grad_(key in head or ".lora_B." in key or (".lora_A." in key and not settings.fixed_a))


def check_adapter(model: nn.Module, base: Base, config: ModelConfig) -> None:
    """Refuse one with a layer that would not learn, or whose base model could not be found again."""
    with torch.enable_grad():
        model.eval()(torch.zeros(1, *config.preprocessing.input_size)).sum().backward()
    if idle := [
        key.partition(".lora_B.")[0] for key, p in model.named_parameters() if ".lora_B." in key and p.grad is None
    ]:
        raise SoupError(
            f"LoRA would not train {first_few(idle, 3)}: {config.architecture} reads those layers' weights directly, "
            "or does not use them. Leave out --lora, or choose another --model."
        )
    if base.encoder and fingerprint(base_state(base.name, config)[0], config) != fingerprint(
        base.initial_state(config, 0), config
    ):
        raise SoupError("An adapter needs a base model that loads by itself. Give the encoder as --model.")
