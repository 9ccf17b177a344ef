"""Starting a classifier from a pretrained encoder, with an account of every tensor."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from soup_hub.data.naming import first_few
from soup_hub.errors import SoupError
from soup_hub.models.averaging import State

_WRAPPERS = re.compile(r"^((module|_orig_mod|model|backbone|encoder)\.)+")
_DOTTED_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")  # early torchvision wrote norm.1 for norm1


@dataclass(frozen=True)
class Transfer:
    loaded: tuple[str, ...]
    dropped: tuple[str, ...]  # the encoder's, unused
    new: tuple[str, ...]  # the model's, left as initialised
    resampled: tuple[str, ...] = ()  # those of the loaded that had another shape

    def describe(self) -> str:
        """A line for each group. `name.*` stands for every tensor under that name."""
        groups = (
            ("Loaded", self.loaded, self.dropped + self.new),
            ("Dropped", self.dropped, self.loaded),
            ("New", self.new, self.loaded),
            ("Resampled", self.resampled, self.loaded),
        )
        return "\n".join(
            f"{title} {len(keys)} tensors" + (f": {_abbreviate(keys, others)}" if keys else "")
            for title, keys, others in groups[: None if self.resampled else -1]
        )


def classifier_modules(model: Any) -> list[nn.Module]:
    """A timm model's last layers: distilled models have two."""
    classifier = model.get_classifier()
    return list(classifier) if isinstance(classifier, tuple) else [classifier]


def load_encoder(model: nn.Module, state: State, resample: Callable[[State], State]) -> Transfer:
    """Copy into a timm model the tensors that it has names for, except its classifier's.

    `resample` gives a whole state dict the model's shapes, or raises.
    """
    own = model.state_dict()
    heads = classifier_modules(model)
    head_prefixes = tuple(f"{name}." for name, module in model.named_modules() if module in heads)
    offered = {
        key if key in own else _DOTTED_LAYER.sub(r"\1\2", _WRAPPERS.sub("", key)): tensor
        for key, tensor in state.items()
    }
    if len(offered) < len(state):
        raise SoupError("The encoder checkpoint holds several networks. Save the one you mean to a file of its own.")
    loaded = {key: offered[key] for key in own if key in offered and not key.startswith(head_prefixes)}
    misshaped = tuple(key for key, tensor in loaded.items() if tensor.shape != own[key].shape)
    # Counters and norm vectors are no evidence: a 2D DenseNet shares all of them with the 3D one.
    if not any(tensor.ndim > 1 and key not in misshaped for key, tensor in loaded.items()):
        raise SoupError(
            f"No layer's weights in the encoder match the model by name and shape: the encoder has {_example(offered)} "
            f"and the model has {_example(own)}. Check that --model is the architecture that was pretrained."
        )
    if broken := [key for key, tensor in loaded.items() if not tensor.isfinite().all()]:
        raise SoupError(f"The encoder's tensor {broken[0]} holds NaN or infinite values. Use an earlier checkpoint.")
    if unused := [key for key in offered if key not in own and _is_switched_off(model, key)]:
        raise SoupError(
            f"The encoder has {first_few(unused, 3)}, but the model is built without, so it would compute other "
            "features. Give the encoder's constructor arguments with --model-args, such as init_values=1e-5."
        )
    model.load_state_dict(resample(own | loaded) if misshaped else own | loaded)
    return Transfer(
        loaded=tuple(loaded),
        dropped=tuple(key for key in offered if key not in loaded),
        new=tuple(key for key in own if key not in loaded),
        resampled=misshaped,
    )


def _is_switched_off(model: nn.Module, key: str) -> bool:
    """Whether the model has an empty place for this tensor, as for layer scales, biases and register tokens."""
    path, _, name = key.rpartition(".")
    parent = dict(model.named_modules()).get(path)
    if isinstance(parent, nn.Identity):
        return "." in path  # a final norm may well go when the pooling changes
    return parent is not None and getattr(parent, name, False) is None and name not in parent._buffers


def _example(state: State) -> str:
    return next((f"{key} {list(tensor.shape)}" for key, tensor in state.items() if tensor.ndim > 1), "no weights")


def _abbreviate(keys: Sequence[str], others: Sequence[str]) -> str:
    """Replace keys by their shortest prefix that covers none of `others`."""
    mixed = {prefix for key in others for prefix in _prefixes(key)}
    covers = {key: next((f"{prefix}*" for prefix in _prefixes(key) if prefix not in mixed), key) for key in keys}
    sizes = Counter(covers.values())
    return ", ".join(dict.fromkeys(cover if sizes[cover] > 1 else key for key, cover in covers.items()))


def _prefixes(key: str) -> list[str]:
    return [key[: dot.end()] for dot in re.finditer(r"\.", key)]
