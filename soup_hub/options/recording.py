"""The keywords of the recorder, and of the callbacks that make one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, ValidateAs

from soup_hub.options.data import ReadingOptions
from soup_hub.options.hub import HubOptions
from soup_hub.options.keywords import Help
from soup_hub.options.shared import BY_TASK, Fit, ImageSize, LoraAlpha, ModelArguments, SelectBy, Several, Source

_SAMPLES = "a folder, a table, a list of files, a DataFrame, or a data set of torchvision, `datasets` or `split()`"
_SHOWN = "as the transform shows"


@dataclass(frozen=True, kw_only=True)
class RecordOptions(HubOptions, ReadingOptions):
    train: Annotated[Any, Help(f"All that the loop trains on: {_SAMPLES}.", required=True)] = None
    validation: Annotated[Any, Help("What each snapshot is scored on, in any of those forms.", required=True)] = None
    labels: Annotated[
        Source | Annotated[Iterable[str | int], ValidateAs(list[str | int], tuple)] | None,
        Help("The name of each of the model's outputs, in order.", "the data set's classes"),
    ] = None
    transform: Annotated[Any, Help("From a Pillow image to the model's input, for validation.", "the data set's")] = (
        None
    )
    image_size: Annotated[ImageSize | None, Help("The input's side, or its height and width.", _SHOWN)] = None
    fit: Annotated[Fit | None, Help("How an image is brought to that size.", f"{_SHOWN}, or squash")] = None
    crop_pct: Annotated[
        Annotated[float, Field(ge=0.1, le=2)] | None, Help("The input's side, over that of the resized image.", _SHOWN)
    ] = None
    interpolation: Annotated[
        Literal["bicubic", "bilinear", "nearest", "lanczos", "box", "hamming"] | None,
        Help("The filter of the resize.", f"{_SHOWN}, or bicubic"),
    ] = None
    mean: Annotated[Several[float] | None, Help("What is subtracted from pixels of 0 to 1.", _SHOWN)] = None
    std: Annotated[Several[float] | None, Help("What they are then divided by.", _SHOWN)] = None
    architecture: Annotated[str | None, Help("The timm name of a model that timm did not build.")] = None
    model_args: Annotated[ModelArguments | None, Help("The arguments that timm's constructor was given.")] = None
    lora_alpha: Annotated[LoraAlpha | None, Help("That of an adapter inside the model, unless it is a PeftModel.")] = (
        None
    )
    start: Annotated[
        Source | None, Help("The run or model that its first weights were loaded from.", "where timm loaded them")
    ] = None
    select_by: Annotated[SelectBy | None, Help("What @best goes by.", BY_TASK)] = None
