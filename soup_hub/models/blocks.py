"""A model as a row of blocks: cutting a transformer, and freezing the first blocks of any."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import takewhile
from typing import Any

import torch
from timm.models import Beit, Eva, VisionTransformer, group_parameters
from timm.models.vision_transformer import Block
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.models.building import argument, shapes
from soup_hub.models.outline import outline
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import Cut


def cut_config(config: ModelConfig, cut: Cut | None) -> ModelConfig:
    """With the constructor's arguments from which plain timm builds the cut model."""
    if cut is None:
        return config
    arguments: dict[str, Any] = {"depth": cut.depth}
    if cut.mean_of_patches:  # timm would move the last norm behind the pooling, and rename it
        arguments |= {"global_pool": "avg"} | dict.fromkeys(
            {"fc_norm", "use_fc_norm"} & {*outline(config).arguments}, False
        )
    return config.with_arguments(**arguments)


def depth_of(config: ModelConfig) -> int | None:
    """The number of blocks of a model that can be cut: its constructor takes `depth`, and only a norm follows them."""
    depth = argument(config, "depth")
    if not issubclass(outline(config).kind, VisionTransformer | Eva | Beit) or not isinstance(depth, int):
        return None
    return depth if fits(config, Cut(depth=max(1, depth - 1))) else None


def fits(config: ModelConfig, cut: Cut) -> bool:
    """Whether the cut model's tensors are among the whole one's."""
    with suppress(SoupError):
        return shapes(cut_config(config, cut)).items() <= shapes(config).items()
    return False


def skip_unread_patches(model: Any) -> None:
    """Under a head on the class token, the last block's MLP runs for that token alone. The outputs stay the same."""
    if type(model) is VisionTransformer and model.global_pool == "token" and type(last := model.blocks[-1]) is Block:
        last.mlp.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])


class FeaturesAtCuts(nn.Module):
    """From one pass of a model, what the classifier of each of its cuts would be given, as (B, cuts, D)."""

    def __init__(self, model: Any, cuts: Sequence[Cut | None]) -> None:
        super().__init__()
        self.model, self._cuts = model, cuts

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        model, tokens = self.model, dict[int, torch.Tensor]()

        def keep(depth: int, block: nn.Module, inputs: object, output: torch.Tensor) -> None:
            tokens[depth] = model.norm(output)

        with ExitStack() as hooks:
            for depth in {cut.depth for cut in self._cuts if cut}:
                hooks.enter_context(model.blocks[depth - 1].register_forward_hook(partial(keep, depth)))
            last = model.forward_features(batch)
        pooled = [
            tokens[cut.depth][:, model.num_prefix_tokens :].mean(dim=1)
            if cut and cut.mean_of_patches
            else model.forward_head(tokens[cut.depth] if cut else last, pre_logits=True).flatten(1)
            for cut in self._cuts
        ]
        return torch.stack([each.float() for each in pooled], dim=1)


def most_frozen(config: ModelConfig) -> int:
    """The blocks between the stem and the last layer, as timm counts them for layer decay."""
    return max(0, len(_layers(outline(config).model)) - 2)


def freeze(model: Any, blocks: int) -> list[nn.Module]:
    """Fix the stem and the first `blocks`. Returns the modules that are left without anything to train."""
    if not blocks:
        return []
    # By the model's own order, since timm puts any tensor that its patterns miss in the last layer.
    trained = set(_layers(model)[blocks + 1])
    for _, parameter in takewhile(lambda named: named[0] not in trained, model.named_parameters()):
        parameter.requires_grad_(False)
    return [each for each in model.modules() if {p.requires_grad for p in each.parameters()} == {False}]


def changing_keys(config: ModelConfig, frozen_blocks: int) -> list[str]:
    """The weights and statistics that training can change."""
    model = copy.deepcopy(outline(config).model)
    fixed = {id(buffer) for module in freeze(model, frozen_blocks) for buffer in module.buffers()}
    return [
        key
        for key, tensor in model.state_dict(keep_vars=True).items()
        if (
            tensor.requires_grad
            if isinstance(tensor, nn.Parameter)
            else tensor.is_floating_point() and id(tensor) not in fixed
        )
    ]


def _layers(model: Any) -> list[list[str]]:
    matcher = getattr(model, "group_matcher", None)
    return list(group_parameters(model, matcher(coarse=False)).values()) if matcher else []
