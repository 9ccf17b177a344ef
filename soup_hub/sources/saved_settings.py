"""What a training script saved about its model besides the weights."""

import argparse
import math
import types
from collections.abc import Mapping
from typing import Any

import timm
import torch
from pydantic import Field, JsonValue, PositiveInt, ValidationError
from timm.models import get_deprecated_models, split_model_name_tag

from soup_hub.errors import SoupError, describe_invalid
from soup_hub.options.frozen import Record

SECTIONS = ("args", "data_config", "hyper_parameters", "datamodule_hyper_parameters", "hparams", "config", "cfg")
_SUBSECTIONS = ("model", "data", "dataset")
_SIZES = ("val_crop_size", "eval_crop_size", "test_crop_size", "input_size", "img_size", "image_size")
_CROPS = ("crop_size", "train_crop_size")
_RESIZES = ("val_resize_size", "eval_resize_size", "test_resize_size", "resize_size", "resize")
_MODEL_NAMES = ("arch", "architecture", "model_name", "model", "backbone")
_LABEL_NAMES = ("label_names", "class_names", "classes", "class_to_idx")
_CONSTRUCTOR_NAMES = {"gp": "global_pool", "bn_eps": "bn_eps", "in_chans": "in_chans"}


class SavedSettings(Record):
    """None wherever the file is silent."""

    model: str | None = None  # a timm name, with its pretrained tag if one was given
    model_args: dict[str, JsonValue] = Field(default_factory=dict)
    labels: tuple[str, ...] | None = None
    size: tuple[PositiveInt, ...] | None = None  # without the channels
    other_size: tuple[PositiveInt, ...] | None = None  # a crop that may come before resizing to `size`, or after
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    crop_pct: float | None = None
    crop_mode: str | None = None
    interpolation: str | None = None
    from_timm: bool = False  # by timm's train.py, where silence means the model's own preprocessing


def timm_name(name: object) -> str | None:
    """The current name of a timm model, or None for anything else, such as a class name or a Hub address."""
    if not isinstance(name, str):
        return None
    current = get_deprecated_models().get(name) or name
    return current if timm.is_model(split_model_name_tag(current)[0]) else None


def read_saved_settings(root: Mapping[Any, Any]) -> SavedSettings:
    arguments = _fields(root.get("args"))
    top = {key: value for key, value in root.items() if not isinstance(value, torch.Tensor)}  # those are the model's
    sections = [*(_fields(root.get(name)) for name in SECTIONS)]
    sections += [top, *(_fields(section.get(name)) for section in sections for name in _SUBSECTIONS)]

    def stored(*names: str) -> list[Any]:
        values = (section.get(name) for section in sections for name in names)
        return [value for value in values if value is not None and not (isinstance(value, str) and not value)]

    def first(*names: str) -> Any:
        return next(map(_plain, stored(*names)), None)

    model_args = {ours: first(theirs) for theirs, ours in _CONSTRUCTOR_NAMES.items()} | _fields(first("model_kwargs"))
    crop, resize = (_sides(first(*names)) for names in (_CROPS, _RESIZES))
    crop, resize = (sides if sides and all(type(side) is int for side in sides) else None for sides in (crop, resize))
    size = _sides(first(*_SIZES)) or crop
    if size and len(size) > 2 and size[0] in (1, 2, 3, 4):
        model_args["in_chans"], *size = size
    settled = crop is None or crop == size or stored(*_SIZES[:3])
    geometry = {name: first(name) for name in ("crop_pct", "crop_mode", "interpolation")}
    if (
        geometry["crop_pct"] is None
        and size
        and resize
        and all(type(side) is int and side > 0 for side in size + resize)
    ):
        geometry["crop_pct"] = crop_share(size[0], resize[0])
    try:
        return SavedSettings.model_validate(
            {
                "model": next(filter(None, map(timm_name, stored(*_MODEL_NAMES))), None),
                "model_args": {key: value for key, value in model_args.items() if value is not None},
                "labels": next(filter(None, map(_labels, stored(*_LABEL_NAMES))), None),
                "size": size,
                "other_size": None if settled else crop,
                "from_timm": {"model", "crop_pct", "mean", "std"} <= arguments.keys(),
                **geometry,
                **{name: _flat(first(name)) for name in ("mean", "std") if first(name) not in (None, [])},
            }
        )
    except ValidationError as error:
        raise SoupError(
            f"the settings stored in the file cannot be used ({describe_invalid(error)}); "
            "save the model's state_dict() alone and describe it with --model"
        ) from error


def crop_share(crop: int, resized: int) -> float:
    """timm's `crop_pct`, from which it gets the resized side back by rounding down."""
    share = crop / resized
    return share if math.floor(crop / share) == resized else math.nextafter(share, 0)


def _sides(size: Any) -> list[Any] | None:
    sides = _as_list(size) if size else None
    return sides * 2 if sides and len(sides) == 1 else sides


def _fields(section: object) -> dict[str, Any]:
    if isinstance(section, argparse.Namespace | types.SimpleNamespace):
        return vars(section)
    return dict(section) if isinstance(section, Mapping) else {}


def _plain(value: Any) -> Any:
    """Tuples, arrays and NumPy scalars as the lists and numbers of JSON."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _flat(value: Any) -> list[Any]:
    return [number for item in value for number in _flat(item)] if isinstance(value, list) else [value]


def _labels(value: Any) -> list[str] | None:
    """Names in the head's order, from a list or from torchvision's `class_to_idx`. A class count is not names."""
    names = _plain(value)
    if isinstance(names, dict) and all(isinstance(index, int) for index in names.values()):
        names = sorted(names, key=names.__getitem__)
    return [str(name) for name in names] if isinstance(names, list) else None
