"""The types and the options that several commands have."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

from pydantic import BeforeValidator, Field, JsonValue, PlainValidator, ValidateAs
from pydantic_core import PydanticCustomError

from soup_hub.errors import SoupError
from soup_hub.options.checking import instance, plain, text_or_path
from soup_hub.options.keywords import Help, several

Item = TypeVar("Item")
Several: TypeAlias = Item | Sequence[Item]  # a repeatable option


# What only Python can pass is known by its methods, so that its library need not be imported.
@runtime_checkable
class TorchModule(Protocol):
    def named_modules(self) -> Any: ...
    def state_dict(self) -> Any: ...


@runtime_checkable
class PillowImage(Protocol):
    def getbands(self) -> Any: ...


@runtime_checkable
class Array(Protocol):
    def __array__(self) -> Any: ...


@runtime_checkable
class Tracker(Protocol):
    def store_init_configuration(self, values: dict) -> Any: ...


Source = Annotated[str | os.PathLike[str], PlainValidator(text_or_path)]
Weights = (
    Annotated[TorchModule, instance(TorchModule, "a torch module")]
    | Annotated[Mapping[str, Any], instance(Mapping, "a dict")]
)
Pixels = Annotated[PillowImage, instance(PillowImage, "a Pillow image")] | Annotated[Array, instance(Array, "an array")]
Trackers = Several[str | Annotated[Tracker, instance(Tracker, "a tracker", named=False)]]
Sources = Several[Source | Weights]
Texts = Several[str]
ModelArguments = Mapping[str, Annotated[JsonValue, BeforeValidator(plain)]]
Share = Annotated[float, Field(ge=0, le=1)]
SelectBy = Literal["balanced-accuracy", "accuracy", "roc-auc", "f1", "kappa", "mae"]
LoraAlpha = Annotated[float, Field(gt=0, le=1e6)]
TaskName = Literal["classes", "multi-label", "regression", "ordinal"]
Windows = tuple[tuple[float, Annotated[float, Field(ge=1)]], ...]  # centres and widths, in Hounsfield units
WINDOWS = {
    "lung": (-600, 1500),
    "mediastinum": (50, 350),
    "soft-tissue": (40, 400),
    "liver": (30, 150),
    "brain": (40, 80),
    "subdural": (80, 200),
    "bone": (400, 1800),
}
BatchNorm = Literal["auto", "average", "refresh"]
Effort = Literal["normal", "high"]
Rule = Literal["mean", "vote"]


Fit = Literal["squash", "pad", "crop"]
CropMode = Literal["squash", "border", "center"]  # timm's names for the same
CROP_MODES: dict[Fit, CropMode] = {"squash": "squash", "pad": "border", "crop": "center"}


def _read_size(given: Any) -> int | tuple[int, int]:
    """A square is always one number, so that equal sizes compare equal."""
    parts = given if isinstance(given, list | tuple) else re.split("[xX\N{MULTIPLICATION SIGN}]", str(given))
    found = [re.fullmatch(r"\s*([1-9][0-9]{0,8})(\.0)?\s*", str(part)) for part in parts]
    numbers = [int(number[1]) for number in found if number]
    if len(numbers) != len(parts) or len(numbers) not in (1, 2):
        raise PydanticCustomError("image_size", "Write one number for a square, or height x width, as in 96x288")
    return numbers[0] if numbers[0] == numbers[-1] else (numbers[0], numbers[1])


ImageSize = Annotated[int | tuple[int, int], BeforeValidator(_read_size)]


def _read_seconds(given: Any) -> float:
    """A number without a unit is refused, since it could be seconds or minutes."""
    found = re.fullmatch(r"\s*" + "".join(rf"(?:(\d+(?:\.\d+)?) *{unit}\s*)?" for unit in _UNITS), str(given).lower())
    seconds = (
        sum(float(count or 0) * each for count, each in zip(found.groups(), _UNITS.values(), strict=True))
        if found
        else 0
    )
    if not seconds:
        raise PydanticCustomError("duration", "Write a time above zero with its unit, as in 90s, 10m or 1h30m")
    return seconds


def _as_duration(given: Any) -> str:
    text = f"{given.total_seconds():f}s" if isinstance(given, timedelta) else given
    _read_seconds(text)
    return text


_UNITS = {"d(?:ays?)?": 86400, "h(?:ours?)?": 3600, "m(?:in(?:ute)?s?)?": 60, "s(?:ec(?:ond)?s?)?": 1}
Duration = Annotated[str | timedelta, PlainValidator(_as_duration)]


def seconds_of(duration: Duration | None) -> float | None:
    return None if duration is None else _read_seconds(_as_duration(duration))


def sides(size: ImageSize) -> tuple[int, int]:
    """Height and width."""
    return (size, size) if isinstance(size, int) else size


data_help, hub_help, method_help = (partial(Help, panel=title) for title in ("Data", "Hub", "Method"))
clinical_help = partial(Help, panel="Clinical figures")
argument_help = partial(Help, argument=True)

_DATASET = "A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object."
Dataset = Annotated[Any, data_help(_DATASET)]
TrainingData = Annotated[Any, data_help(_DATASET, required=True)]
Split = Annotated[str, data_help("The split to score, or all.")]
KeepLeaked = Annotated[bool, data_help("Also score samples that a model has seen, and mark the figures leaked.")]
ExtraMetrics = Annotated[Texts, Help("Also compute this `evaluate` module.")]
Combine = Annotated[Rule, Help("For several models: mean probability, or majority vote.")]
BatchNormChoice = Annotated[BatchNorm, method_help("A blend's BatchNorm statistics. auto lets validation decide.")]
SelectByChoice = Annotated[
    SelectBy, method_help("The metric that chooses and judges. Under all but accuracy, each class weighs the same.")
]
BY_TASK = "balanced-accuracy; roc-auc for findings, mae for a measurement, kappa for grades"
TAU = method_help(
    "The largest rise in error rate halfway between two models of one basin.", "0.02, or two standard errors"
)


_checkpoint = partial(Help, panel="Checkpoints that do not describe themselves")
_normalisation = partial(_checkpoint, metavar="X|R,G,B")
_Channels = Several[float] | None


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """What holds for the data and for a model alike."""

    task: Annotated[
        TaskName | None, data_help("What is predicted.", "as the model was trained, or found from the data")
    ] = None
    window: Annotated[
        Texts,
        data_help(f"For CT: {', '.join(WINDOWS)}, or CENTRE,WIDTH. Three make three channels.", metavar="WINDOW"),
    ] = ()

    @property
    def windows(self) -> Windows:
        found = tuple(map(_read_window, several(self.window)))
        if len(found) not in (0, 1, 3):
            raise SoupError(f"--window is given {len(found)} times. Give one, or three for three channels.")
        return found


def _read_window(text: str) -> tuple[float, float]:
    numbers = re.fullmatch(r"\s*(-?\d{1,5}(?:\.\d+)?)\s*,\s*([1-9]\d{0,4}(?:\.\d+)?)\s*", text)
    if not (found := numbers.groups() if numbers else WINDOWS.get(re.sub("[ _]", "-", text.lower()))):
        raise SoupError(f"There is no window {text!r}. Choose from {', '.join(WINDOWS)}, or write CENTRE,WIDTH.")
    return float(found[0]), float(found[1])


@dataclass(frozen=True, kw_only=True)
class CheckpointOptions(TaskOptions):
    """What a checkpoint may not say of itself."""

    model: Annotated[
        Source | None,
        _checkpoint("The checkpoints' timm name, a model whose config they share, or an adapter's base model."),
    ] = None
    labels: Annotated[
        Source | Annotated[Iterable[str | int], ValidateAs(list[str | int], tuple)] | None,
        _checkpoint("A text file with one class name a line, in the head's order. In Python, also a list."),
    ] = None
    image_size: Annotated[
        ImageSize | None, _checkpoint("The image size that the checkpoints were trained at.", metavar="N|HxW")
    ] = None
    fit: Annotated[Fit | None, _checkpoint("How their images were brought to that size.", "squash")] = None
    mean: Annotated[_Channels, _normalisation("What the checkpoints' training subtracted from pixels of 0 to 1.")] = (
        None
    )
    std: Annotated[_Channels, _normalisation("What their training then divided pixels by.")] = None
    preprocessing: Annotated[
        Literal["base"] | None,
        _checkpoint("base: what is neither stored nor given is the base model's size, crop and normalisation."),
    ] = None
    model_args: Annotated[
        ModelArguments | None, _checkpoint("Arguments for timm's constructor.", metavar="KEY=VALUE")
    ] = None
    ema: Annotated[bool, _checkpoint("Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.")] = False
    lora_alpha: Annotated[
        LoraAlpha | None,
        _checkpoint("The lora_alpha of unmerged peft state dicts.", "from the adapter_config.json beside them"),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ClinicalOptions:
    """The clinical figures that a command reports beside its usual ones."""

    positive: Annotated[
        Texts | None,
        clinical_help("The class that is the finding. Several count as one.", "each is shown", metavar="CLASS"),
    ] = None
    sensitivity: Annotated[
        Annotated[float, Field(gt=0, le=1)] | None,
        clinical_help("Pick thresholds for this sensitivity, such as 0.95, on other samples.", metavar="P"),
    ] = None
    subgroup: Annotated[
        Texts, clinical_help("Also give figures by this column. They are never pushed.", metavar="COLUMN")
    ] = ()
    mistakes: Annotated[
        Source | None, clinical_help("Write the most confident mistakes to this local page.", metavar="FILE.html")
    ] = None
