"""The one image decoder: from encoded bytes to 8-bit RGB. Errors give the cause; the caller adds the file's name."""

import io
import math
from dataclasses import dataclass
from typing import Any, Literal

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from soup_hub.data.images.dicom import Slice, is_dicom, through_windows
from soup_hub.data.images.nifti import is_volume
from soup_hub.errors import SoupError
from soup_hub.store.config import IntensityScale

MAX_PIXELS = 64_000_000
SCALE_TOLERANCE = 0.1  # values this share of the scale beyond black or white are clipped without a note
_STRAY_PIXELS = 0.001  # the share at either end that says nothing of an image's range, as with a faulty sensor

Depth = Literal["integer", "floating"]  # the field of IntensityScale that applies

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "WEBP", "AVIF", "JPEG2000", "PPM")
_PILLOW_COMPRESSIONS = {"NONE", "LZW", "JPEG", "OJPEG", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "CCITT_T4", "CCITT_T6"}
_SLIDE_FORMATS = {"svs", "ndpi", "scn", "bif", "philips", "qpi"}  # as tifffile calls them
_TILE_ADVICE = f"over the limit of {MAX_PIXELS:,} pixels; cut a whole slide into tiles"


@dataclass(frozen=True)
class Raster:
    """Pixels as a scientific format stores them, before any scale is applied."""

    values: NDArray[Any]  # (H, W, 1) or (H, W, 3)
    alpha: NDArray[Any] | None = None  # (H, W, 1)
    inverted: bool = False  # zero is white
    orientation: int = 1  # as in EXIF
    is_ct: bool = False  # then they are Hounsfield units

    @property
    def usual_range(self) -> tuple[float, float]:
        """Its least and greatest values, but for a few stray pixels."""
        values = np.nan_to_num(self.values.ravel(), posinf=0, neginf=0)
        stray = min(
            self.values.shape[2] * math.ceil(_STRAY_PIXELS * math.prod(self.values.shape[:2])), values.size // 4
        )
        low, high = np.partition(values, (stray, -1 - stray))[[stray, -1 - stray]]
        return float(low), float(high)


def decode_image(content: bytes, scale: IntensityScale) -> Image.Image:
    return decode_with_notes(content, scale)[0]


def decode_with_notes(content: bytes, scale: IntensityScale) -> tuple[Image.Image, list[str]]:
    """Upright 8-bit RGB, and what the user should know about it."""
    image, notes = read_image(content), list[str]()
    if isinstance(image, Raster):
        image, notes = _to_8_bits(image, scale)
    return upright_rgb(image), notes


def upright_rgb(image: Image.Image) -> Image.Image:
    """Transparency is shown over white."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(content: bytes) -> Image.Image | Raster:
    """All of the pixels, so that a truncated file fails here."""
    if is_dicom(content):  # whose first bytes may be a TIFF's
        return _read_dicom(Slice(content))
    if content.startswith(_TIFF_MAGIC):
        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            if not _is_ordinary(tiff):
                return _read_tiff(tiff)
    image = _open(content)
    if image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False):
        raise SoupError("it is an animation; save the frame to classify as a file of its own")
    if _is_deep_colour_png(content):
        return _with_alpha(imagecodecs.png_decode(content))  # Pillow keeps only the high byte
    image.load()
    if image.mode.startswith(("I", "F")):
        return Raster(np.asarray(image)[..., None], orientation=image.getexif().get(ExifTags.Base.Orientation, 1))
    return image


def upright_size(content: bytes) -> tuple[int, int]:
    """Height and width."""
    if isinstance(image := read_image(content), Raster):
        (height, width), orientation = image.values.shape[:2], image.orientation
    else:
        (width, height), orientation = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def depth_of(content: bytes) -> Depth | Literal["ct"] | None:
    """Which intensity scale an image needs, judged from its header. None for 8 bits."""
    if is_dicom(content):
        return Slice(content).depth
    if content.startswith(b"\xff\xd8"):
        return None
    if content.startswith(_TIFF_MAGIC):
        with tifffile.TiffFile(io.BytesIO(content)) as tiff:
            return _depth(tiff.series[0].dtype)
    mode = _open(content).mode
    return "floating" if mode == "F" else "integer" if mode.startswith("I") or _is_deep_colour_png(content) else None


def scale_for(depth: Depth, peak: float) -> float:
    """The value that counts as white in a data set whose images reach `peak`."""
    if depth == "floating" and peak < 64:
        return 1.0 if peak <= 1 + SCALE_TOLERANCE else float(math.ceil(peak))
    # Cameras have 8, 10, 12, 14 or 16 bits.
    bits = max(8, 2 * math.ceil(math.log2(peak + 1) / 2))
    return float(2**bits - 1)


def _depth(dtype: np.dtype[Any]) -> Depth | None:
    return None if dtype in (np.uint8, np.bool_) else "floating" if dtype.kind == "f" else "integer"


def _open(content: bytes) -> Image.Image:
    try:
        Image.init()
        image = Image.open(io.BytesIO(content), formats=[name for name in _PILLOW_FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError as error:
        raise SoupError(f"it is {_TILE_ADVICE}") from error
    except UnidentifiedImageError as error:
        raise SoupError(_what_it_is(content)) from error
    _check_size(*image.size)
    return image


def _what_it_is(content: bytes) -> str:
    if not content:
        return "the file is empty"
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    if content[:2] in (b"\x02\0", b"\x08\0"):
        return "it looks like DICOM without the file header; save it again with one, as dcmconv does"
    return "it is a NIfTI volume or an archive, not an image" if is_volume(content) else "it is not a readable image"


def _read_dicom(image: Slice) -> Image.Image | Raster:
    _check_size(*image.size)
    if (pixels := image.pixels()).dtype == np.uint8:
        return Image.fromarray(pixels)
    return Raster(pixels[..., None], inverted=image.is_inverted, is_ct=image.is_ct)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise SoupError(f"it is {width} x {height}, {_TILE_ADVICE}")


def _is_deep_colour_png(content: bytes) -> bool:
    return content.startswith(b"\x89PNG") and content[24] == 16 and content[25] != 0


def _planes(tiff: tifffile.TiffFile) -> list[Any]:
    """The series that make up the image: some writers save each channel as a series. Thumbnails are left out."""
    if not tiff.series:
        raise SoupError("the TIFF file holds no image; it may be truncated")
    return [series for series in tiff.series if series.shape == tiff.series[0].shape]


def _is_ordinary(tiff: tifffile.TiffFile) -> bool:
    """Whether Pillow reads it rightly. Pillow also knows palettes and CMYK."""
    planes = _planes(tiff)
    page = planes[0].keyframe
    _check_size(page.imagewidth, page.imagelength)
    if page.is_tiled and (planes[0].is_pyramidal or tiff.flags & _SLIDE_FORMATS):
        raise SoupError("it is a whole slide; cut it into tiles")
    return (
        len(planes) == 1
        and planes[0].size == page.size
        and _depth(page.dtype) is None
        and getattr(page.compression, "name", "") in _PILLOW_COMPRESSIONS
        and (page.samplesperpixel == 1 or page.photometric > tifffile.PHOTOMETRIC.MINISBLACK)
        and tifffile.EXTRASAMPLE.UNSPECIFIED not in page.extrasamples
    )


def _read_tiff(tiff: tifffile.TiffFile) -> Raster:
    planes = _planes(tiff)
    page, axes = planes[0].keyframe, planes[0].axes
    channels = len(planes) * planes[0].size // (page.imagewidth * page.imagelength)
    has_alpha = any(kind != tifffile.EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
    stacked = any(axis in "ZT" and length > 1 for axis, length in zip(axes, planes[0].shape, strict=True))
    if stacked or channels - has_alpha not in (1, 3):
        raise SoupError(f"it has {channels} planes (axes {axes}); save one grey plane or three colour channels")
    if page.photometric in (tifffile.PHOTOMETRIC.PALETTE, tifffile.PHOTOMETRIC.SEPARATED, tifffile.PHOTOMETRIC.CIELAB):
        raise SoupError(f"its colours are stored as {page.photometric.name}; save it as RGB")
    stack = np.stack([series.asarray(maxworkers=1).reshape(series.shape) for series in planes])
    pixels = np.moveaxis(stack, (axes.index("Y") + 1, axes.index("X") + 1), (0, 1))
    raster = _with_alpha(pixels.reshape(*pixels.shape[:2], channels))
    inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    return Raster(raster.values, raster.alpha, inverted, int(page.tags.valueof("Orientation", 1)))


def _with_alpha(pixels: NDArray[Any]) -> Raster:
    return Raster(pixels[..., :-1], pixels[..., -1:]) if pixels.shape[-1] in (2, 4) else Raster(pixels)


def _to_8_bits(raster: Raster, scale: IntensityScale) -> tuple[Image.Image, list[str]]:
    if raster.is_ct:
        if not scale.windows:
            raise SoupError("it is CT, and the model stores no window; pass --window")
        shown = through_windows(raster.values[..., 0], scale.windows)
        shown = 255 - shown if raster.inverted else shown
        return Image.fromarray(shown if scale.windows[1:] else shown[..., 0]), []
    depth = _depth(raster.values.dtype)
    white = getattr(scale, depth) if depth else 1 if raster.values.dtype == bool else 255
    if white is None:
        raise SoupError("it has more than 8 bits, and the model stores no intensity scale; convert it to 8 bits")
    low, high = float(raster.values.min()), float(raster.values.max())
    if not math.isfinite(low + high):
        raise SoupError("it holds NaN or infinite pixels")
    is_below, is_above = low < -SCALE_TOLERANCE * white, high > (1 + SCALE_TOLERANCE) * white
    if is_below and raster.usual_range[0] < -SCALE_TOLERANCE * white:
        raise SoupError(f"its values go down to {low:g}; window or rescale the images so that 0 is black")
    shades = (raster.values.astype(np.float32) / np.float32(white)).clip(0, 1)
    if raster.inverted:
        shades = 1 - shades
    if raster.alpha is not None:
        # A 12-bit image may store opaque as 4095 or as 65535.
        opacity = raster.alpha.astype(np.float32) / max(white, float(raster.alpha.max()))
        shades = shades * opacity + (1 - opacity)
    pixels = np.rint(shades.clip(0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = raster.orientation
    return image, [f"Values outside the model's scale, of 0 to {white:g}, are clipped"] * (is_below or is_above)
