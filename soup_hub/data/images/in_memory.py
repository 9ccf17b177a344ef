"""Pillow images and arrays as the bytes of a file, so that the one decoder reads them too. Errors give the cause."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps

from soup_hub.errors import SoupError

_CHANNELS = (1, 3, 4)
_UNLOADABLE = (OSError, ValueError, SyntaxError, AttributeError, AssertionError)  # damaged, gone or closed
_SHAPES = "(H, W), (H, W, C) or (C, H, W), with 1 or 3 channels"


def as_numpy(array: Any) -> NDArray[Any]:
    """Tensors may be on any device, and of a type that NumPy lacks."""
    if hasattr(array, "columns"):
        raise SoupError("it is a table; pass its column of paths or images")
    try:
        if hasattr(array, "detach"):
            array = array.detach().cpu()
            array = array.float() if array.is_floating_point() else array
        values = np.asarray(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SoupError(f"its values cannot be read ({error})") from error
    if values.dtype.kind not in "buif" or not values.size:
        raise SoupError(f"it holds no pixels: its shape is {values.shape} and its type {values.dtype}")
    return values


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """One image, as a view of shape (H, W, 1) or (H, W, 3)."""
    if array.ndim == 2:
        return array[..., None]
    axes = [axis for axis in (0, 2) if array.ndim == 3 and array.shape[axis] in _CHANNELS]
    if len(axes) > 1:
        raise SoupError(f"its shape {array.shape} does not show which axis holds the colours; pass a Pillow image")
    if not axes:
        raise SoupError(
            f"its shape is {array.shape}, and an image has {_SHAPES}. For a stack of grey images pass list(array), "
            "and save a volume as NIfTI"
        )
    pixels = np.moveaxis(array, axes[0], 2)
    if pixels.shape[2] == 4 and not (pixels[..., 3] == (1 if array.dtype.kind == "f" else 255)).all():
        raise SoupError("its fourth channel may be transparency or a stain; pass three channels, or a Pillow image")
    return pixels[..., :3]


def loaded(image: Image.Image) -> Image.Image:
    """Ask once: after some faults, Pillow's second try gives half an image and no error."""
    try:
        image.load()
    except _UNLOADABLE as error:
        raise SoupError(f"it is damaged, or its file was closed before it was loaded ({error})") from error
    if not image.width * image.height:
        raise SoupError("it has no pixels")
    return image


def file_of(image: Image.Image) -> str | None:
    """The file that it was opened from, unless one of the two has changed since."""
    name = getattr(image, "filename", None)
    with suppress(*_UNLOADABLE):
        if isinstance(name, str) and name:
            with Image.open(name) as stored:
                return name if _content(stored) == _content(image) else None
    return None


def pixels_of(image: Image.Image) -> NDArray[Any]:
    """(H, W, C), upright, with its transparency and its depth."""
    image = ImageOps.exif_transpose(image)
    if not image.mode.startswith(("I", "F")):
        image = image.convert("RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB")
    return np.atleast_3d(np.asarray(image))


def encode(sample: Image.Image | NDArray[Any]) -> bytes:
    """An unchanged image is its file. Any other, or an (H, W, C) array, is a TIFF of its pixels alone."""
    if isinstance(sample, Image.Image):
        if file := file_of(sample):
            return Path(file).read_bytes()
        sample = pixels_of(sample)
    if sample.dtype.kind in "bf":
        sample = sample.astype(np.float32) if sample.dtype.kind == "f" else sample * np.uint8(255)
    grey, content = sample.shape[2] == 1, io.BytesIO()
    tifffile.imwrite(
        content,
        sample[..., 0] if grey else sample,
        photometric="minisblack" if grey else "rgb",
        planarconfig=None if grey else "contig",
        byteorder="<",
        metadata=None,
        software=False,
    )
    return content.getvalue()


def _content(image: Image.Image) -> tuple[Any, ...]:
    pixels = image.tobytes()  # first: loading turns some formats upright
    return pixels, image.mode, image.size, image.getpalette(), image.getexif(), image.info.get("transparency")
