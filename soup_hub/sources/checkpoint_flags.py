"""What the user's flags say about checkpoints, and how that ranks against what they store."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from statistics import fmean
from typing import Any

import timm
from pydantic import JsonValue

from soup_hub.errors import SoupError
from soup_hub.options.data import ReadingOptions
from soup_hub.options.keywords import several
from soup_hub.options.shared import CROP_MODES, CheckpointOptions, Fit, ImageSize, Source, TaskName
from soup_hub.store.config import ModelConfig, Preprocessing
from soup_hub.store.disk import read_text


class Provenance(Enum):
    """Where a setting came from, as it is printed."""

    STORED = "what it stores"
    FLAG = "the flags"
    TEMPLATE = "--model"
    BASE = "its base model"
    UNKNOWN = "nowhere"  # the base model's value stands in, and no command scores with it


Provenances = Mapping[str, Provenance]  # of `size`, `mean` and `std`; empty for a config of ours, which is complete
Fields = Mapping[str, Any]  # of `Preprocessing`, with `size` for the input's without its channels


@dataclass(frozen=True)
class GivenSettings:
    """What the user tells us about checkpoints that do not describe themselves."""

    model: str | None = None
    template: ModelConfig | None = None
    labels: tuple[str, ...] | None = None
    image_size: ImageSize | None = None
    model_args: Mapping[str, JsonValue] = field(default_factory=dict)
    ema: bool = False
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    fit: Fit | None = None
    base: bool = False  # the base model's preprocessing is right
    task: TaskName | None = None
    template_known: bool = True  # False: the template holds only its own base model's preprocessing
    recorded: bool = False  # the template is the config of a soup of these very models, and stands for its flags
    start: Mapping[str, JsonValue] | None = None  # the constructor arguments for a model that training leaves from
    base_model: str | None = None  # --model as it was given, for an adapter
    fault: SoupError | None = None  # why that is no template. An adapter's base need not be one
    lora_alpha: float | None = None

    @classmethod
    def of(cls, options: CheckpointOptions) -> "GivenSettings":
        """`--model` is a timm name, or a model whose config the checkpoints share."""
        from soup_hub.sources.loading import Unusable, open_model  # which takes these settings

        mean, std = _shares(options.mean, "--mean"), _shares(options.std, "--std")
        if std and not all(std):
            raise SoupError("--std cannot be 0: pixels are divided by it. For none, pass --mean 0 --std 1.")
        model, labels, base = options.model, label_names(options.labels), options.preprocessing == "base"
        arguments, task = options.model_args or {}, options.task
        if isinstance(options, ReadingOptions):  # whose other flags may imply it
            task, labels = options.roles.task, labels or options.roles.grades or None
        given = cls(None, None, labels, options.image_size, arguments, options.ema, mean, std, options.fit, base, task)
        given = replace(given, base_model=os.fspath(model) if model else None, lora_alpha=options.lora_alpha)
        if model is None or (isinstance(model, str) and timm.is_model(model) and not Path(model).exists()):
            return replace(given, model=model)
        try:
            template = open_model(model, cls(base=base))
        except Unusable as error:
            return replace(given, fault=error)
        return replace(given, template=template.config, template_known=not template.unknown)

    def template_for(self, architecture: str) -> ModelConfig | None:
        """None if it describes some other model of the same command."""
        if self.fault:
            raise self.fault
        return self.template if self.template and self.template.architecture == architecture else None

    def layers(self, architecture: str, classes: int | None) -> list[tuple[Provenance, Fields]]:
        """The flags, then the template. One with another number of classes is the checkpoint's base model."""
        flags = {"size": self.image_size or self.model_args.get("img_size"), "mean": self.mean, "std": self.std}
        if self.fit:
            flags |= {"crop_mode": CROP_MODES[self.fit], "crop_pct": None if self.fit == "crop" else 1.0}
        layers: list[tuple[Provenance, Fields]] = [(Provenance.FLAG, flags)]
        if template := self.template_for(architecture):
            shared = self.template_known and classes in (None, template.num_classes)
            provenance = Provenance.FLAG if self.recorded else Provenance.TEMPLATE if shared else self.of_base
            layers.append((provenance, fields_of(template.preprocessing.model_dump())))
        return layers

    @property
    def of_base(self) -> Provenance:
        """What a base model's setting is worth."""
        return Provenance.BASE if self.base else Provenance.UNKNOWN


def fields_of(preprocessing: Mapping[str, Any]) -> dict[str, Any]:
    """As a layer holds them."""
    fields = dict(preprocessing)
    return fields | {"size": fields.pop("input_size")[1:]} if "input_size" in fields else fields


def merge_preprocessing(
    layers: Sequence[tuple[Provenance, Fields]], channels: Any, dimensions: int
) -> tuple[Preprocessing, Provenances]:
    """Each setting comes from the first layer that has it. Where no crop is known, none is made."""
    found = {
        name: (provenance, value)
        for provenance, layer in layers[::-1]
        for name, value in layer.items()
        if value is not None
    }
    fields = {name: value for name, (_, value) in found.items()}
    known = {name: value for name, (provenance, value) in found.items() if provenance is not Provenance.UNKNOWN}
    if dimensions == 2:
        fields["crop_pct"] = known.get("crop_pct", 1.0)
        fields["crop_mode"] = known.get("crop_mode", "center" if "crop_pct" in known else "squash")
    size = fields.pop("size")
    fields["input_size"] = (channels, *(size if isinstance(size, list | tuple) else [size] * dimensions))
    if len(fields["input_size"]) <= dimensions and found["size"][0] is Provenance.FLAG:
        raise SoupError("it takes volumes, so --image-size is one number: the side of a cube")
    for name in ("mean", "std"):
        provenance, values = found[name]
        if channels in (1, 2, 3, 4) and len(values) != channels:
            if provenance is Provenance.FLAG and len(set(values)) > 1:
                raise SoupError(f"--{name} has {len(values)} values, but the model's input has {channels} channels")
            fields[name] = (values[0] if len(set(values)) == 1 else fmean(values),) * channels  # as timm's loader does
    needed = ["size", "mean", "std"] if dimensions == 2 else ["size"]  # volumes are z-scored
    return Preprocessing.model_validate(fields), {name: found[name][0] for name in needed}


def _shares(given: float | Sequence[float] | None, flag: str) -> tuple[float, ...] | None:
    values = () if given is None else several(given)
    if any(not 0 <= value <= 1 for value in values):
        fix = f": {flag} {as_flag([value / 255 for value in values])}" if min(values) >= 0 else ""
        raise SoupError(f"{flag} is for pixels that run from 0 to 1. Divide values for 0 to 255 by 255{fix}.")
    return values or None


def as_flag(values: Sequence[float]) -> str:
    """A mean or a std, as its flag takes it."""
    return ",".join(f"{value:.6g}" for value in (values[:1] if len(set(values)) == 1 else values))


def label_names(given: Source | Iterable[str | int] | None) -> tuple[str, ...] | None:
    """In the order of the head's outputs, from a list or from a file with one a line."""
    if given is None or given == "":
        return None
    origin, lines = "The list of labels", given
    if isinstance(lines, str | os.PathLike):
        origin = f"The labels file {given}"
        try:
            lines = [line for line in read_text(Path(lines)).splitlines() if line.strip()]
        except OSError as error:
            raise SoupError(f"Cannot read the labels file {given}: {error.strerror}.") from error
    names = tuple(unicodedata.normalize("NFC", str(name)).strip() for name in lines)
    if not (names and all(names)):
        raise SoupError(f"{origin} is empty, or holds a blank name. Name each of the head's classes.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SoupError(f"{origin} repeats {', '.join(map(repr, repeated))}. Name each class once.")
    return names
