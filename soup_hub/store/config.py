"""A timm model's `config.json`, validated on the way in and complete on the way out."""

import json
import math
from collections.abc import Iterator, Mapping
from itertools import islice
from operator import not_
from typing import Any, Literal, Self

import timm
from pydantic import Field, JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

import soup_hub.volumes  # noqa: F401  (registers the 3D architectures)
from soup_hub.errors import SoupError
from soup_hub.options.frozen import Record
from soup_hub.options.shared import TaskName, Windows
from soup_hub.store.files import CONFIG, parsing
from soup_hub.store.migrations import check_format
from soup_hub.store.results import Cutoff, HasCutoff, Limits, Task, Threshold, cutoff_fields
from soup_hub.store.runs import Digest

# What a reader must not overlook, and the format that added it. A config is written in the oldest that holds it.
_ADDED_IN = {"voxel_size": 2, "volume_fit": 3, "threshold": 3, "limits": 3, "task": 3, "windows": 3}
_FORMAT_VERSION = max(_ADDED_IN.values())
_PROBLEMS: dict[TaskName, str] = {"multi-label": "multi_label_classification", "regression": "regression"}
_TIMM_FIELDS = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
_OUR_FIELDS = ("input_size", "intensity_scale", "volume_normalization", "voxel_size", "volume_fit")
_TIMM_DEFAULTS = {
    "input_size": (3, 224, 224),
    "crop_pct": 0.875,
    "mean": IMAGENET_DEFAULT_MEAN,
    "std": IMAGENET_DEFAULT_STD,
}
# Arguments with which a stranger's config could make timm read a file or a URL, or allocate before it is checked.
_LOADING_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir", "kwargs_filter", "model_name", "device", "dtype")

NEW_VOLUME_RULES = {"volume_normalization": "clipped z-score", "volume_fit": "whole"}  # for a new model

MAX_SIDE = 4096  # pixels, before cropping
MAX_INPUT_VALUES = 512**3
MAX_CLASSES = 100_000
MAX_ARGUMENT = 100_000  # of any number in model_args
MAX_ARGUMENT_VALUES = 1000


class IntensityScale(Record):
    """The value that counts as white in images deeper than 8 bits. None: no such image has been seen."""

    integer: PositiveFloat | None = None
    floating: PositiveFloat | None = None
    windows: Windows = Field(default=(), exclude_if=not_, max_length=3)  # through which CT is seen


class Preprocessing(Record):
    """What turns a sample into a model's input. The fields up to `std` are timm's data config."""

    input_size: tuple[PositiveInt, ...] = Field(min_length=3, max_length=4)  # (C, H, W), or (1, X, Y, Z) for volumes
    interpolation: Literal["bicubic", "bilinear", "nearest", "lanczos", "box", "hamming"] = "bicubic"
    crop_pct: float = Field(default=1.0, ge=0.1, le=2)
    crop_mode: Literal["center", "squash", "border"] = "center"
    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]
    intensity_scale: IntensityScale = IntensityScale()
    volume_normalization: Literal["z-score", "clipped z-score"] | None = None  # per volume; None for images
    # In mm. With `input_size`, it is the grid that scans are resampled to. None: they must have that shape already.
    voxel_size: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = Field(
        default=None, exclude_if=lambda value: value is None
    )
    # whole: anatomy that is longer than the grid is squeezed onto it. None: it is cut off.
    volume_fit: Literal["whole"] | None = Field(default=None, exclude_if=lambda value: value is None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.voxel_size and len(self.input_size) != 4:
            raise ValueError("a voxel size needs the input size of a volume")
        size = " x ".join(map(str, self.input_size))
        if math.prod(self.input_size) > MAX_INPUT_VALUES or max(self.input_size) > MAX_SIDE * min(self.crop_pct, 1):
            raise ValueError(
                f"the input size {size} is past the limit of {MAX_SIDE} pixels a side before cropping, "
                f"and {MAX_INPUT_VALUES:,} values in all"
            )
        return self


class ModelConfig(HasCutoff, Record):
    architecture: str
    model_args: dict[str, JsonValue] = {}  # for the constructor; never the class count
    num_classes: NonNegativeInt = Field(le=MAX_CLASSES)  # 0 only in an encoder that training leaves from
    label_names: tuple[str, ...] | None = None
    task: Task = "classes"
    preprocessing: Preprocessing
    license: str | None = None
    # A soup's threshold, and the weights that it was picked for. No dump holds them, so no other model inherits them.
    threshold: Threshold | None = Field(default=None, exclude=True)
    limits: Limits | None = Field(default=None, exclude=True)
    threshold_digest: Digest | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (timm.is_model(self.architecture) and self.architecture in timm.list_models(self.architecture)):
            raise ValueError(f"{self.architecture!r} is not an architecture of timm {timm.__version__}")
        if loading := [key for key in self.model_args if key.startswith(_LOADING_ARGUMENTS)]:
            raise ValueError(f"model_args may not hold {', '.join(loading)}")
        values = list(islice(_values(self.model_args), MAX_ARGUMENT_VALUES + 1))
        numbers = [abs(value) for value in values if isinstance(value, int | float)]
        if len(values) > MAX_ARGUMENT_VALUES or max(numbers, default=0) > MAX_ARGUMENT:
            raise ValueError(
                f"model_args are past the limit of {MAX_ARGUMENT_VALUES:,} values, none above {MAX_ARGUMENT:,}"
            )
        if self.task == "regression" and self.num_classes > 1:
            raise ValueError(f"a measurement has one output, not {self.num_classes}")
        names = self.label_names
        if names is not None and not len(names) == len(set(names)) == self.num_classes:
            raise ValueError(f"{self.num_classes} classes need as many distinct label names, not {len(set(names))}")
        return self

    def with_arguments(self, **arguments: JsonValue) -> Self:
        return self.model_copy(update={"model_args": self.model_args | arguments})


def _values(value: JsonValue) -> Iterator[JsonValue]:
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _values(item)


def parse_config(content: bytes, *, headless: bool = False) -> ModelConfig:
    """Read a config as timm does, which includes its defaults for missing preprocessing. `headless` allows no head."""
    with parsing(CONFIG, content) as root:
        if "architecture" not in root:
            raise SoupError(f"{CONFIG} names no architecture, so this is not a timm model")
        ours = root.get("soup_hub", {})
        check_format(ours, CONFIG, _FORMAT_VERSION)
        pretrained, arguments = _pretrained(root), root.get("model_args") or {}
        counts = [part["num_classes"] for part in (root, arguments, pretrained) if "num_classes" in part]
        classes: Any = counts[0] if counts else len(root.get("id2label") or ()) or None
        if classes == 0 and not headless:
            raise SoupError(
                "it is an encoder without a classifier head (num_classes is 0), so it predicts no classes. "
                "Train a head on it first: give it to soup-hub train as --model"
            )
        return ModelConfig(
            architecture=root["architecture"].partition(".")[0] if by_transformers(root) else root["architecture"],
            model_args={key: value for key, value in arguments.items() if key != "num_classes"},
            num_classes=classes,
            label_names=_label_names(root, classes) if classes else None,
            preprocessing=Preprocessing.model_validate(_TIMM_DEFAULTS | stated_preprocessing(root)),
            license=pretrained.get("license"),
            task=ours.get("task")
            or {name: task for task, name in _PROBLEMS.items()}.get(root.get("problem_type", ""), "classes"),
            threshold=ours.get("threshold"),
            limits=ours.get("limits"),
            threshold_digest=ours.get("threshold_digest"),
        )


def by_transformers(root: Mapping[str, Any]) -> bool:
    return root.get("model_type") == "timm_wrapper"


def stated_preprocessing(root: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `Preprocessing` that a config holds."""
    pretrained, ours = _pretrained(root), root.get("soup_hub", {})
    fields = {key: ours[key] for key in _OUR_FIELDS if key in ours}
    if len(fields.get("input_size", ())) != 4:  # for images, what timm reads is what counts
        fields.pop("input_size", None)
    side = (root.get("model_args") or {}).get("img_size")
    if side and pretrained.get("fixed_input_size") and pretrained.get("input_size"):  # which may be the base model's
        fields["input_size"] = [pretrained["input_size"][0], *(side if isinstance(side, list) else [side, side])]
    return {key: pretrained[key] for key in _TIMM_FIELDS if pretrained.get(key) is not None} | fields


def _pretrained(root: Mapping[str, Any]) -> Mapping[str, Any]:
    return root.get("pretrained_cfg", root)  # early timm configs are flat


def _label_names(root: Mapping[str, Any], classes: int) -> tuple[str, ...] | None:
    listed = root.get("label_names"), root.get("id2label"), _pretrained(root).get("label_names"), root.get("labels")
    for names in filter(None, listed):
        ordered = tuple(map(str, [names[key] for key in sorted(names, key=int)] if isinstance(names, dict) else names))
        # transformers keeps the names of the base model's classes, and makes up names where it was given none.
        if not by_transformers(root) or (len(ordered) == classes and ordered[0] != "LABEL_0"):
            return ordered
    return None


def dump_soup_config(config: ModelConfig, cutoff: Cutoff | None, digest: str) -> bytes:
    """With the threshold for the weights of this digest, and any input that transformers would not build for."""
    channels, *size = config.preprocessing.input_size
    own, needed = timm.get_pretrained_cfg(config.architecture), dict[str, JsonValue]()
    if own and channels != own.input_size[0]:
        needed["in_chans"] = channels
    if own and own.fixed_input_size and tuple(size) != tuple(own.input_size[1:]):
        needed["img_size"] = size[0] if len(set(size)) == 1 else list(size)
    decision = {name: each.model_dump(mode="json") for name, each in cutoff_fields(cutoff).items() if each}
    decision |= {"threshold_digest": digest} if decision else {}
    return dump_config(config.model_copy(update={"model_args": needed | config.model_args}), **decision)


def dump_config(config: ModelConfig, **added: Any) -> bytes:
    """The `config.json` that plain timm and transformers both load, with the preprocessing really used."""
    registered = timm.get_pretrained_cfg(config.architecture)
    preprocessing = config.preprocessing.model_dump(mode="json")
    pretrained = {key: preprocessing[key] for key in _TIMM_FIELDS}
    pretrained |= {key: getattr(registered, key, None) for key in ("first_conv", "classifier", "fixed_input_size")}
    pretrained |= {"num_classes": config.num_classes} | ({"license": config.license} if config.license else {})
    pretrained["input_size"] = pretrained["input_size"][:3]  # timm refuses a volume's fourth number
    ours = {key: preprocessing[key] for key in _OUR_FIELDS if key in preprocessing} | added
    ours |= config.model_dump(include={"task"})
    version = max(_ADDED_IN.get(key, 1) for key in [*ours, *ours["intensity_scale"]])
    root = {
        "architecture": config.architecture,
        "num_classes": config.num_classes,
        "label_names": config.label_names,
        "model_args": config.model_args,
        "pretrained_cfg": pretrained,
        "soup_hub": {"format_version": version} | ours,
    } | ({"problem_type": _PROBLEMS[config.task]} if config.task in _PROBLEMS else {})
    return json.dumps(root, indent=2).encode() + b"\n"
