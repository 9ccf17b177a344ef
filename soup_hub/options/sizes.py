"""The size of a model's input, and how an image is fitted to it, as users give them."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator
from pydantic_core import PydanticCustomError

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


def sides(size: ImageSize) -> tuple[int, int]:
    """Height and width."""
    return (size, size) if isinstance(size, int) else size


def as_typed(size: tuple[int, ...]) -> str:
    """What `--image-size` takes for this height and width."""
    return "x".join(map(str, size[:1] if len(set(size)) == 1 else size))
