"""A model's tensors, found without allocating them, so that a config past the limits costs next to nothing."""

import math
import re
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import timm
import torch
from timm.models import build_model_with_cfg
from torch import nn
from torch.overrides import TorchFunctionMode

from soup_hub.errors import SoupError
from soup_hub.store.config import ModelConfig

MAX_PARAMETERS = 10**10  # timm's largest model has 6.7e9
MAX_BUFFER_VALUES = 5 * 10**8  # tables that a model computes for itself, which no weights file vouches for
# A constructor's work. A layer takes calls of Python functions; filling a table takes far cheaper ones of built-ins.
_STEPS, _MAX_STEPS = {"call": 40, "c_call": 1}, 4 * 10**7
_FILLS = re.compile(r"(\w*uniform|\w*normal|constant|fill|zero|erfinv|mul|div|add|clamp|copy)_")


@dataclass(frozen=True)
class Outline:
    shapes: Mapping[str, tuple[int, ...]]  # of the state dict
    parameters: tuple[str, ...]
    arguments: Mapping[str, Any]  # what the model's class was given, its defaults included
    kind: type[nn.Module]
    patch: int | None  # the side of the patches into which the first layer cuts an image, if it does
    linear_head: bool  # its classifiers are single layers
    model: nn.Module  # on the meta device
    checkpoint_filter: Callable[..., Any] | None  # timm's, for the files of the architecture's authors


def outline(config: ModelConfig) -> Outline:
    return _outline(constructor_key(config))


def constructor_key(config: ModelConfig) -> str:
    """The config as text, for a cache of what is built from it."""
    return config.model_dump_json(exclude={"task", "label_names", "license"})


def create(key: str) -> nn.Module:
    """The model of a `constructor_key`, on the default device."""
    config = ModelConfig.model_validate_json(key)
    try:
        with torch.random.fork_rng(devices=[]):
            arguments: dict = config.model_args
            # timm takes the channels, and a fixed image size, from here when the arguments leave them out.
            overlay = {"input_size": config.preprocessing.input_size[:3]}
            return timm.create_model(
                config.architecture, num_classes=config.num_classes, pretrained_cfg_overlay=overlay, **arguments
            )
    except Exception as error:  # arguments of the wrong kind make a constructor fail with errors of any type
        raise SoupError(f"timm cannot build {config.architecture} with {config.model_args}: {error}") from error


def classifier_modules(model: Any) -> list[nn.Module]:
    """A timm model's last layers: distilled models have two."""
    classifier = model.get_classifier()
    return list(classifier) if isinstance(classifier, tuple) else [classifier]


class _WithoutValues(TorchFunctionMode):
    """Skips the operations that fill a tensor in place, which are most of the time that the meta device takes."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        if getattr(target, "is_meta", False) and _FILLS.fullmatch(function.__name__):
            return target
        return function(*args, **kwargs or {})


@lru_cache(maxsize=16)
def _outline(key: str) -> Outline:
    with ThreadPoolExecutor(1) as thread:  # its own, so that the caller's profiler stays in place
        return thread.submit(_outline_within_limits, key).result()


def _outline_within_limits(key: str) -> Outline:
    """Counting the constructor's calls bounds layers, stages and tables alike, whichever argument asks for them."""
    steps, arguments, checkpoint_filter = 0, dict[str, Any](), None

    def count(frame: Any, event: str, argument: Any) -> None:
        nonlocal steps, checkpoint_filter
        steps += _STEPS.get(event, 0)
        if (
            event == "call"
            and frame.f_back.f_code is build_model_with_cfg.__code__
            and frame.f_code.co_name == "__init__"
        ):
            code = frame.f_code
            names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
            arguments.update((name, frame.f_locals[name]) for name in names)
            checkpoint_filter = frame.f_back.f_locals["pretrained_filter_fn"]
        if steps > _MAX_STEPS:
            raise SoupError("it is too large; the limit is a few times the layers of timm's deepest model")

    sys.setprofile(count)
    with torch.device("meta"), _WithoutValues():
        model = create(key)
    sys.setprofile(None)
    limits = ("parameters", model.parameters(), MAX_PARAMETERS), ("buffer values", model.buffers(), MAX_BUFFER_VALUES)
    for what, tensors, limit in limits:
        if (size := sum(tensor.numel() for tensor in tensors)) > limit:
            raise SoupError(f"the model would have {size:,} {what}, and the limit is {limit:,}; check its arguments")
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    heads = classifier_modules(model) if model.num_classes else []  # some cannot be asked for a head that they lack
    linear = bool(heads) and all(isinstance(layer, nn.Linear | nn.Conv2d) for layer in heads)
    parameters = tuple(name for name, _ in model.named_parameters())
    return Outline(shapes, parameters, arguments, type(model), _patch(model), linear, model, checkpoint_filter)


def _patch(model: nn.Module) -> int | None:
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d)), None)
    if first is None or first.kernel_size != first.stride or first.padding != (0, 0) or first.stride == (1, 1):
        return None
    return math.lcm(*first.stride)
