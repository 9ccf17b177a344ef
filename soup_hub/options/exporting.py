"""The options of `export`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from soup_hub.options.checkpoints import CheckpointOptions
from soup_hub.options.keywords import Help
from soup_hub.options.objects import Weights
from soup_hub.options.shared import Source, argument_help

_wsinfer = partial(Help, panel="WSInfer")


@dataclass(frozen=True)
class ExportOptions(CheckpointOptions):
    """Write a model as ONNX, or as TorchScript for WSInfer and QuPath, and check the result against timm."""

    source: Annotated[Source | Weights, argument_help("A model folder, checkpoint or repo.", metavar="MODEL")]
    format: Annotated[Literal["onnx", "wsinfer"], Help("wsinfer is also what QuPath loads.")]
    output: Annotated[Source, Help("The folder for the files. None that is there is replaced.")]
    _: KW_ONLY
    spacing: Annotated[PositiveFloat | None, _wsinfer("Microns a pixel in the training tiles.", metavar="MICRONS")] = (
        None
    )
    patch_size: Annotated[
        Annotated[int, Field(gt=0, le=8000)] | None,
        _wsinfer("The training tiles' side as they were cut, before any resizing.", metavar="PIXELS"),
    ] = None
