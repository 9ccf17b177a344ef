"""From the names that a model's authors gave its tensors to timm's."""

import inspect
import re
from contextlib import suppress

import torch

from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.outline import Outline, outline
from soup_hub.store.config import ModelConfig

_WRAPPERS = re.compile(r"^((module|_orig_mod|model|backbone|encoder|teacher|student)\.)+")
_DOTTED_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")  # early torchvision wrote norm.1 for norm1
_CHUNK = re.compile(r"^blocks\.\d+\.(?=\d+\.)")  # DINOv2's training groups the blocks, which keep their numbers


def under_timm_names(state: State, config: ModelConfig) -> State:
    """Through timm's checkpoint filter, where that finds more of the model. It may resample position embeddings."""
    own = outline(config)
    chunked = not any(map(_CHUNK.match, own.shapes))

    def plain(key: str) -> str:
        key = _DOTTED_LAYER.sub(r"\1\2", _WRAPPERS.sub("", key))
        return _CHUNK.sub("blocks.", key) if chunked else key

    named = {key if key in own.shapes else plain(key): tensor for key, tensor in state.items()}
    if len(named) < len(state):
        raise SoupError("The encoder checkpoint holds several networks. Save the one you mean to a file of its own.")

    def merit(offered: State) -> tuple[int, int]:
        """A filter that goes by the tensors' order gives any file the right names, so their shapes count too."""
        found = [key for key in offered if key in own.shapes]
        fitting = sum(offered[key] is named.get(key) or offered[key].shape == own.shapes[key] for key in found)
        return fitting, len(found) - len(offered)

    return max([named, _filtered(named, own), _filtered(state, own)], key=merit)  # some look for the authors' prefix


def _filtered(state: State, own: Outline) -> State:
    state, has_values = dict(state), not any(tensor.is_meta for tensor in state.values())
    if any(key == "register_tokens" or ".mlp.w12." in key for key in state):
        state.setdefault("mask_token", torch.empty(0))  # by which timm knows DINOv2's names
    if own.checkpoint_filter:
        with suppress(Exception):  # on a file that it was not written for, a filter may fail in any way
            takes_model = len(inspect.signature(own.checkpoint_filter).parameters) > 1
            filtered = own.checkpoint_filter(state, *[own.model] * takes_model)
            # What a filter fills in from the model is not the encoder's.
            return {key: tensor for key, tensor in filtered.items() if not (has_values and tensor.is_meta)}
    return {}
