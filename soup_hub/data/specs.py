"""The stored settings of the data pipeline."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from soup_hub.record import Record


class IntensityScale(Record):
    """The value that counts as white in images deeper than 8 bits. None: no such image has been seen."""

    integer: PositiveFloat | None = None
    floating: PositiveFloat | None = None


class Preprocessing(Record):
    """What turns a sample into a model's input. All but the last two fields are timm's data config."""

    input_size: tuple[PositiveInt, ...] = Field(min_length=3, max_length=4)  # (C, H, W), or (1, X, Y, Z) for volumes
    interpolation: Literal["bicubic", "bilinear", "nearest", "lanczos", "box", "hamming"] = "bicubic"
    crop_pct: float = Field(default=1.0, ge=0.1, le=2)
    crop_mode: Literal["center", "squash", "border"] = "center"
    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]
    intensity_scale: IntensityScale = IntensityScale()
    volume_normalization: Literal["z-score"] | None = None  # per volume; None for images


class Augmentation(Record):
    """What is done to training images after the random square crop. Volumes have their own fixed set."""

    operations: NonNegativeInt = 2  # RandAugment's N
    magnitude: int = Field(default=9, ge=0, le=10)  # RandAugment's M
    dihedral: bool = False  # flips and right-angle rotations
    stain_jitter: float = Field(default=0.0, ge=0, le=1)


class SplitSpec(Record):
    """How missing splits are cut."""

    seed: NonNegativeInt = 0
    stratify: tuple[str, ...] = ()  # columns to balance besides the label; numbers are put in bins
    site_column: str | None = None
    test_sites: tuple[str, ...] = ()  # held out whole, as the test split
    folds: int | None = Field(default=None, ge=3)  # cross-validation: fold `fold` is the test split
    fold: NonNegativeInt = 0
