"""A sample as a person sees it, plain or under a heat map. These show the data, so they stay local."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.decoding import decode_image
from soup_hub.data.inputs import EvalSet
from soup_hub.scoring.heat_maps import Heat
from soup_hub.store.config import Preprocessing

SIDE = 256  # pixels, of a slice or a small picture

_OPAQUE = 0.7  # where it is hottest
_UNSEEN = np.array([0.25, 0.3, 0.55])  # tints what a crop left out


def picture(sample: Cohort, preprocessing: Preprocessing) -> Image.Image:
    """The whole image, or a scan's three middle slices."""
    if not sample.volumes:
        return decode_image(sample.read(0), preprocessing.intensity_scale)
    shades = _shades(sample, preprocessing)
    return _slices(np.stack([shades] * 3, axis=-1), [side // 2 for side in shades.shape])


def heat_picture(sample: Cohort, heats: Sequence[Heat]) -> Image.Image:
    """In grey, under the mean of the models' maps, from red to yellow. A scan is cut through its hottest voxel."""
    preprocessing = heats[0].preprocessing
    if sample.volumes:
        heat = np.mean([each.values for each in heats if each.preprocessing == preprocessing], axis=0)
        return _slices(_coloured(_shades(sample, preprocessing), heat), [*np.unravel_index(heat.argmax(), heat.shape)])
    image = picture(sample, preprocessing).convert("L")
    heat = np.mean([_on_image(each.values, each.preprocessing, image.size) for each in heats], axis=0)
    seen = np.max([_on_image(np.ones_like(each.values), each.preprocessing, image.size) for each in heats], axis=0)
    pixels = _coloured(np.asarray(image, dtype=np.float32), heat) * np.where(seen[..., None] > 0, 1, _UNSEEN)
    return Image.fromarray(pixels.round().astype(np.uint8))


def _on_image(values: NDArray[np.float32], preprocessing: Preprocessing, size: tuple[int, int]) -> NDArray[np.float32]:
    """Undoes timm's resize and its central crop or border."""
    sides, whole = np.array(values.shape[::-1]), np.array(size)
    scale = np.floor(sides / preprocessing.crop_pct) / whole
    scale = {"squash": scale, "center": scale.max(), "border": scale.min()}[preprocessing.crop_mode]
    box = (*(sides - whole * scale) / 2, *(sides + whole * scale) / 2)
    return np.asarray(Image.fromarray(values).transform(size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR))


def _coloured(grey: NDArray, heat: NDArray) -> NDArray:
    heat = (heat / max(heat.max(), 1e-30))[..., None]
    colour = 255 * np.concatenate([np.ones_like(heat), heat**2, np.zeros_like(heat)], axis=-1) * [1, 0.85, 1]
    return grey[..., None] * (1 - _OPAQUE * heat) + _OPAQUE * heat * colour


def _shades(sample: Cohort, preprocessing: Preprocessing) -> NDArray[np.float32]:
    voxels = EvalSet(sample, preprocessing).batch([0])[0, 0].numpy()
    low, high = np.quantile(voxels, [0.005, 0.995])
    low, high = (low, high) if high > low else (voxels.min(), voxels.max() + 1e-6)
    return ((voxels - low) / (high - low)).clip(0, 1) * 255


def _slices(colours: NDArray, through: Sequence[int | np.integer]) -> Image.Image:
    """Sagittal, coronal and axial, of (X, Y, Z, 3)."""
    row = Image.new("RGB", (3 * SIDE, SIDE))
    for axis, place in enumerate(through):
        cut = np.rot90(colours.take(place, axis)).round().astype(np.uint8)
        row.paste(ImageOps.pad(Image.fromarray(cut), (SIDE, SIDE)), (axis * SIDE, 0))
    return row
