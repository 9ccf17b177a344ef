"""Starting a classifier from a pretrained encoder, with an account of every tensor."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

import torch
from torch import nn

from soup_hub.errors import SoupError, first_few
from soup_hub.models.averaging import State
from soup_hub.models.outline import Outline, classifier_modules, outline
from soup_hub.store.config import ModelConfig

_LAST_NORM = re.compile(r"(\w+\.)?\w*norm\w*\.(weight|bias|running_mean|running_var)")  # not one inside a block
_TABLE = re.compile(r"index$|mask$|^total_")  # rebuilt by timm, or left by a profiler

_WRAPPERS = re.compile(r"^((module|_orig_mod|model|backbone|encoder|teacher|student)\.)+")
_DOTTED_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")  # early torchvision wrote norm.1 for norm1
_CHUNK = re.compile(r"^blocks\.\d+\.(?=\d+\.)")  # DINOv2's training groups the blocks, which keep their numbers


def load_encoder(
    model: nn.Module, offered: State, resample: Callable[[State], State], with_head: Collection[str] = ()
) -> str:
    """Copy a whole backbone, under timm's names, into a timm model. The classifier stays as it is.

    `resample` fits a whole state dict to the model's input, or raises. `with_head` are the tensors that only a model
    with a classifier has. Returns a line for each group of tensors, where `name.*` stands for all under that name.
    """
    own = model.state_dict()
    heads = classifier_modules(model)
    head_prefixes = tuple(f"{name}." for name, module in model.named_modules() if module in heads)
    loaded = {key: offered[key] for key in own if key in offered and not key.startswith(head_prefixes)}
    misshaped = [key for key, tensor in loaded.items() if tensor.shape != own[key].shape]
    # Counters and norm vectors are no evidence: a 2D DenseNet shares all of them with the 3D one.
    if not any(tensor.ndim > 1 and key not in misshaped for key, tensor in loaded.items()):
        raise SoupError(
            f"No layer's weights in the encoder match the model by name and shape: the encoder has {_example(offered)} "
            f"and the model has {_example(own)}. Check that --model is the architecture that was pretrained."
        )
    if unused := [key for key in offered if key not in own and _is_switched_off(model, key)]:
        raise SoupError(
            f"The encoder has {first_few(unused, 3)}, but the model is built without, so it would compute other "
            "features. Give the encoder's constructor arguments with --model-args, such as init_values=1e-5."
        )
    backbone = {key: own[key] for key in own if not key.startswith(head_prefixes) and key not in with_head}
    if lacking := left_random(backbone, loaded):
        spare = [key for key in offered if key not in own]
        raise SoupError(
            f"The encoder lacks {len(lacking)} of the backbone's {len(backbone)} tensors, which would stay as "
            f"initialised: {first_few(lacking, 4)}. "
            + f"It has {len(spare)} that the model has no place for: {first_few(spare, 4)}. " * bool(spare)
            + "Check that --model and --model-args build the network that was pretrained."
        )
    model.load_state_dict(resample(own | loaded))
    dropped, new = ([key for key in state if key not in loaded] for state in (offered, own))
    lines = [
        _account("Loaded", loaded, dropped + new),
        _account("Dropped", dropped, loaded),
        _account("New", new, loaded),
    ]
    return "\n".join([*lines, _account("Resampled", misshaped, loaded)] if misshaped else lines)


def left_random(backbone: State, loaded: Collection[str]) -> list[str]:
    """The tensors that pretrained weights may not lack: all but counters, and the constants of a last norm."""
    keys = list(backbone)
    last_layer = max((place for place, key in enumerate(keys) if backbone[key].ndim > 1), default=0)
    last_norm = {key for key in keys[last_layer:] if _LAST_NORM.fullmatch(key)}
    return [key for key in keys if key not in loaded and key not in last_norm and backbone[key].is_floating_point()]


def _is_switched_off(model: nn.Module, key: str) -> bool:
    """Whether the model has no place for a tensor of its own layers: a layer scale, a bias or register tokens."""
    path, _, name = key.rpartition(".")
    parent = dict(model.named_modules()).get(path)
    if isinstance(parent, nn.Identity):
        return "." in path  # a final norm may well go when the pooling changes
    if parent is None or name in parent._buffers:
        return False
    in_block, is_token = bool(re.search(r"\.\d+\b", path)), "token" in name and name != "mask_token"
    return getattr(parent, name, False) is None or is_token or (in_block and not _TABLE.search(name))


def _example(state: State) -> str:
    return next((f"{key} {list(tensor.shape)}" for key, tensor in state.items() if tensor.ndim > 1), "no weights")


def _account(title: str, keys: Collection[str], others: Collection[str]) -> str:
    """Keys go by their shortest prefix that covers none of `others`."""
    mixed = {prefix for key in others for prefix in _prefixes(key)}
    covers = {key: next((f"{prefix}*" for prefix in _prefixes(key) if prefix not in mixed), key) for key in keys}
    sizes = Counter(covers.values())
    names = dict.fromkeys(cover if sizes[cover] > 1 else key for key, cover in covers.items())
    return f"{title} {len(keys)} tensors" + (f": {', '.join(names)}" if keys else "")


def _prefixes(key: str) -> list[str]:
    return [key[: dot.end()] for dot in re.finditer(r"\.", key)]


def under_timm_names(state: State, config: ModelConfig) -> State:
    """From the names that a model's authors gave its tensors.

    timm's checkpoint filter is applied where it finds more of the model. It may resample position embeddings.
    """
    own = outline(config)
    chunked = not any(map(_CHUNK.match, own.shapes))

    def plain(key: str) -> str:
        key = _DOTTED_LAYER.sub(r"\1\2", _WRAPPERS.sub("", key))
        return _CHUNK.sub("blocks.", key) if chunked else key

    named = {key if key in own.shapes else plain(key): tensor for key, tensor in state.items()}
    if len(named) < len(state):
        raise SoupError("The encoder checkpoint holds several networks. Save the one you mean to a file of its own.")

    def agreement(offered: State) -> tuple[int, int]:
        """A filter that goes by the tensors' order gives any file the right names, so their shapes count too."""
        found = [key for key in offered if key in own.shapes]
        fitting = sum(offered[key] is named.get(key) or offered[key].shape == own.shapes[key] for key in found)
        return fitting, len(found) - len(offered)

    # Some filters look for the authors' prefix.
    return max([named, _filtered(named, own), _filtered(state, own)], key=agreement)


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
