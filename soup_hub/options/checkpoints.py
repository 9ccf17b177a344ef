"""What a checkpoint may not say of itself."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import JsonValue

from soup_hub.options.keywords import Help
from soup_hub.options.shared import Source
from soup_hub.options.sizes import Fit, ImageSize

_checkpoint = partial(Help, panel="Checkpoints that do not describe themselves")
_normalisation = partial(_checkpoint, metavar="X|R,G,B")
_Channels = float | Sequence[float] | None


@dataclass(frozen=True, kw_only=True)
class CheckpointOptions:
    model: Annotated[Source | None, _checkpoint("The checkpoints' timm name, or a model whose config they share.")] = (
        None
    )
    labels: Annotated[
        Source | Iterable[str | int] | None,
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
        Mapping[str, JsonValue] | None, _checkpoint("Arguments for timm's constructor.", metavar="KEY=VALUE")
    ] = None
    ema: Annotated[bool, _checkpoint("Take checkpoints' averaged (EMA or SWA) weights, not the raw ones.")] = False
