"""Random changes to training samples. Each follows from the generator that is passed in, and from nothing else."""

import random
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from timm.data.auto_augment import rand_augment_transform
from timm.data.transforms import str_to_pil_interp

from soup_hub.records.config import Preprocessing
from soup_hub.records.runs import Augmentation, Flip

# The optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001), one stain a row.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_UNMIX = np.linalg.inv(_STAINS)
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
# The flips that each of Pillow's transpositions is made of.
_MADE_OF: dict[Image.Transpose | None, set[Flip]] = {
    None: set(),
    Image.Transpose.FLIP_LEFT_RIGHT: {"left-right"},
    Image.Transpose.FLIP_TOP_BOTTOM: {"up-down"},
    Image.Transpose.ROTATE_90: {"diagonal", "up-down"},
    Image.Transpose.ROTATE_180: {"left-right", "up-down"},
    Image.Transpose.ROTATE_270: {"diagonal", "left-right"},
    Image.Transpose.TRANSPOSE: {"diagonal"},
    Image.Transpose.TRANSVERSE: {"diagonal", "left-right", "up-down"},
}
_SLANTS = ["Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel"]
_ZOOM, _STRETCH = 0.35, 0.2  # at full strength: the share of the area that a crop may lose, and the log of its aspect
_GLOBAL_RANDOM = threading.Lock()

_VOLUME_SHIFT = 0.05  # of each side, at most
_VOLUME_NOISE = 0.1  # standard deviations, at most
_VOLUME_CUTOUT = 0.25  # of each side


class ImageAugmenter:
    """Random crop, warp, dihedral, stain jitter, RandAugment, on an image that already covers the input size."""

    def __init__(self, preprocessing: Preprocessing, augmentation: Augmentation) -> None:
        channels, self._height, self._width = preprocessing.input_size
        self._settings = augmentation
        barred = {*augmentation.left_out, *["diagonal"] * (self._height != self._width)}
        self._turns = [turn for turn, flips in _MADE_OF.items() if not flips & barred]
        fill = tuple(min(255, max(0, round(255 * mean))) for mean in np.resize(preprocessing.mean, channels))
        drawing = {"img_mean": fill, "interpolation": str_to_pil_interp(preprocessing.interpolation)}
        self._operations = rand_augment_transform(f"rand-m{augmentation.magnitude}-mstd0.5-inc1", {**drawing}).ops
        self._slants = rand_augment_transform(f"rand-m{round(9 * augmentation.warp)}-mstd0.5", drawing, _SLANTS).ops

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        left, top = int(rng.integers(image.width - self._width + 1)), int(rng.integers(image.height - self._height + 1))
        image = image.crop((left, top, left + self._width, top + self._height))
        if self._settings.warp:
            image = _apply(self._slants, 1, self._zoomed(image, rng), rng)
        if self._settings.dihedral and (turn := self._turns[rng.integers(len(self._turns))]) is not None:
            image = image.transpose(turn)
        if self._settings.stain_jitter and image.mode == "RGB":
            image = Image.fromarray(jitter_stains(np.asarray(image), self._settings.stain_jitter, rng))
        return _apply(self._operations, self._settings.operations, image, rng) if self._settings.operations else image

    def _zoomed(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        size, strength = np.array(image.size), self._settings.warp
        area, aspect = 1 - strength * rng.uniform(0, _ZOOM), np.exp(strength * rng.uniform(-_STRETCH, _STRETCH))
        sides = size * np.sqrt([area * aspect, area / aspect]).clip(max=1)
        corner = rng.uniform(0, size - sides)
        return image.resize(image.size, Image.Resampling.BICUBIC, (*corner, *np.minimum(corner + sides, size)))


def _apply(operations: Sequence[Any], count: int, image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Draw `count` of timm's operations. Each acts half the time."""
    # They draw from the `random` module, so its state is borrowed and put back.
    with _GLOBAL_RANDOM:
        state = random.getstate()
        random.seed(int(rng.integers(2**63)))
        try:
            for choice in rng.integers(len(operations), size=count):
                image = operations[choice](image)
        finally:
            random.setstate(state)
    return image


def jitter_stains(pixels: NDArray[np.uint8], strength: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Scale each stain's density by 1 ± strength and shift it by ± strength (HED jitter, Tellez et al., 2018)."""
    gain, shift = rng.uniform(-strength, strength, (2, 3))
    mixing = ((_UNMIX * (1 + gain)) @ _STAINS).astype(np.float32)
    density = _DENSITY.take(pixels).reshape(-1, 3) @ mixing + (shift @ _STAINS).astype(np.float32)
    return np.rint(256 * np.exp(-density) - 1).clip(0, 255).astype(np.uint8).reshape(pixels.shape)


def augment_volume(
    voxels: NDArray[np.float32], augmentation: Augmentation, rng: np.random.Generator
) -> NDArray[np.float32]:
    """A small shift; and half the time each, a swap of left and right if that is allowed, noise and a cutout."""
    if augmentation.mirror and not augmentation.left_out and rng.random() < 0.5:
        voxels = voxels[::-1]
    shape = np.array(voxels.shape)
    reach = np.maximum(1, np.rint(shape * _VOLUME_SHIFT)).astype(int)
    padded = np.pad(voxels, np.stack([reach, reach], axis=1), mode="edge")
    result = padded[_box(rng.integers(2 * reach + 1), shape)].copy()
    if rng.random() < 0.5:
        result += rng.uniform(0, _VOLUME_NOISE) * rng.standard_normal(result.shape, dtype=np.float32)
    if rng.random() < 0.5:
        size = (shape * _VOLUME_CUTOUT).astype(int)
        result[_box(rng.integers(shape - size + 1), size)] = 0
    return result


def _box(corner: NDArray[np.int64], size: NDArray[np.int64]) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))
