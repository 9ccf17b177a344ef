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

from soup_hub.store.config import Preprocessing
from soup_hub.store.runs import Augmentation, Flip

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
_TONES = ["AutoContrast", "Equalize", "Invert", "SolarizeAdd"]
_TONES += [f"{name}Increasing" for name in ("Posterize", "Solarize", "Contrast", "Brightness", "Sharpness")]
_ZOOM, _STRETCH = 0.35, 0.2  # at full strength: the share of the area that a crop may lose, and the log of its aspect
_TILT, _SHEAR = np.radians(27), 0.27  # at full strength, as far as timm's operations go
_WARPED = 0.75  # the share of whole views that are warped; the others fill the frame, as scored images do
_CLOSE_UPS = 0.85  # the same share, where close-ups take the place of that warp
_CLOSE_AREAS, _CLOSE_TILT, _CLOSE_SHIFT = (0.35, 1.4), np.radians(45), 0.05  # the last is the least, of each side
_GLOBAL_RANDOM = threading.Lock()

_VOLUME_SHIFT = 0.05  # of each side, at most
_VOLUME_NOISE = 0.1  # standard deviations, at most
_VOLUME_CUTOUT = 0.25  # of each side
_ANATOMY = 0.5  # standard deviations from the background


class ImageAugmenter:
    """Warp, dihedral, stain jitter, RandAugment.

    If it `crops`, it takes an image that covers the input size. Otherwise the image has that size, and the warp keeps
    all of it in view, so that no view has lost its finding. Close-ups, which replace it, do not.
    """

    def __init__(self, preprocessing: Preprocessing, augmentation: Augmentation, *, crops: bool) -> None:
        channels, self._height, self._width = preprocessing.input_size
        self._settings, self._crops = augmentation, crops
        self._shifts, self._zooms = (move not in augmentation.left_out for move in ("shift", "zoom"))
        barred = {*augmentation.left_out, *["diagonal"] * (self._height != self._width)}
        self._turns = [turn for turn, flips in _MADE_OF.items() if not flips & barred]
        self._fill = tuple(min(255, max(0, round(255 * mean))) for mean in np.resize(preprocessing.mean, channels))
        drawing = {"img_mean": self._fill, "interpolation": str_to_pil_interp(preprocessing.interpolation)}
        self._operations = rand_augment_transform(f"rand-m{augmentation.magnitude}-mstd0.5-inc1", {**drawing}).ops
        self._tones = rand_augment_transform("rand-m7-mstd0.5", {**drawing}, _TONES).ops
        self._slants = rand_augment_transform(f"rand-m{round(9 * augmentation.warp)}-mstd0.5", drawing, _SLANTS).ops

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        if self._crops:
            spare = image.width - self._width, image.height - self._height
            left, top = (int(rng.integers(each + 1)) if self._shifts else each // 2 for each in spare)
            image = image.crop((left, top, left + self._width, top + self._height))
        if self._settings.close_ups:
            image = self.close_up(image, rng) if rng.random() < _CLOSE_UPS else image
        elif self._settings.warp and self._zooms and (self._crops or rng.random() < _WARPED):
            image = self.warped(image, rng)
        if self._settings.dihedral and (turn := self._turns[rng.integers(len(self._turns))]) is not None:
            image = image.transpose(turn)
        if "stain" not in self._settings.left_out:
            image = self.recoloured(image, rng)
        return _apply(self._operations, self._settings.operations, image, rng) if self._settings.operations else image

    def recoloured(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        if self._settings.stain_jitter and image.mode == "RGB":
            image = Image.fromarray(jitter_stains(np.asarray(image), self._settings.stain_jitter, rng))
        return _apply(self._tones, 2, image, rng) if self._settings.tones else image

    def close_up(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """A box of random size, shape and place, tilted half the time, fills the view. Past the edge is a mirror."""
        size, strength = np.array(image.size), self._settings.warp
        area = np.exp(strength * rng.uniform(*np.log(_CLOSE_AREAS)))
        sides = self._sides(area, rng)
        tilt = strength * _CLOSE_TILT * rng.uniform(-1, 1) * (rng.random() < 0.5)
        back = _rotation(tilt) * sides
        shift = size * rng.uniform(-1, 1, 2) * max(abs(1 - np.sqrt(area)) / 2, strength * _CLOSE_SHIFT)
        pixels, overhang = np.asarray(image), (np.abs(back) @ size - size) / 2 + np.abs(shift)
        margin = int(max(0, *overhang)) + 3  # interpolation reads two pixels further
        mirrored = Image.fromarray(np.pad(pixels, [[margin], [margin], [0]][: pixels.ndim], "reflect"))
        affine = np.column_stack([back, (size - back @ size) / 2 + shift + margin]).ravel().tolist()
        return mirrored.transform(image.size, Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC)

    def warped(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        """A random box of a crop is enlarged, and a whole view shrinks into one. Either may be slanted."""
        size, strength = np.array(image.size), self._settings.warp
        sides = size * self._sides(1 - strength * rng.uniform(0, _ZOOM), rng).clip(max=1)
        if self._crops:
            corner = self._place(size - sides, rng)
            image = image.resize(image.size, Image.Resampling.BICUBIC, (*corner, *np.minimum(corner + sides, size)))
            return _apply(self._slants, 1, image, rng) if self._shifts else image
        forward = np.diag(sides / size)
        if self._shifts and rng.random() < 0.5:  # less for a long image, whose ends would need much room
            forward = _slant(strength * rng.uniform(-1, 1) * size.min() / size.max(), rng) @ forward
        forward /= max(1, *(np.abs(forward) @ size / size))
        taken = np.abs(forward) @ size
        centre, back = self._place((size - taken).clip(min=0), rng) + taken / 2, np.linalg.inv(forward)
        affine = np.column_stack([back, size / 2 - back @ centre]).ravel().tolist()
        return image.transform(image.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR, 1, self._fill)

    def _sides(self, area: float, rng: np.random.Generator) -> NDArray[np.float64]:
        """Of a box of this area and a random shape, as shares of the image's."""
        aspect = np.exp(self._settings.warp * rng.uniform(-_STRETCH, _STRETCH))
        return np.sqrt([area * aspect, area / aspect])

    def _place(self, room: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
        return rng.uniform(0, room) if self._shifts else room / 2


def _rotation(angle: float) -> NDArray[np.float64]:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _slant(amount: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """A tilt, or a shear along either axis. `amount` runs from -1 to 1."""
    shear = amount * _SHEAR
    return rng.choice(np.array([_rotation(amount * _TILT), [[1, shear], [0, 1]], [[1, 0], [shear, 1]]]))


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
    voxels: NDArray[np.float32], augmentation: Augmentation, rng: np.random.Generator, *, whole: bool
) -> NDArray[np.float32]:
    """A small shift; and half the time each, a swap of left and right if that is allowed, noise and a cutout.

    A `whole` view loses nothing: it has no cutout, and shifts only into its margins.
    """
    if augmentation.mirror and "left-right" not in augmentation.left_out and rng.random() < 0.5:
        voxels = voxels[::-1]
    shape = np.array(voxels.shape)
    reach = np.maximum(1, np.rint(shape * _VOLUME_SHIFT)).astype(int)
    padded = np.pad(voxels, np.stack([reach, reach], axis=1), mode="edge")
    before, after = np.minimum(_margins(voxels), reach) if whole else (reach, reach)
    result = padded[_box(rng.integers(reach - after, reach + before + 1), shape)].copy()
    if rng.random() < 0.5:
        result += rng.uniform(0, _VOLUME_NOISE) * rng.standard_normal(result.shape, dtype=np.float32)
    if not whole and rng.random() < 0.5:
        size = (shape * _VOLUME_CUTOUT).astype(int)
        result[_box(rng.integers(shape - size + 1), size)] = 0
    return result


def _margins(voxels: NDArray[np.float32]) -> NDArray[np.int64]:
    """(2, 3): the empty slices before and after the anatomy of a z-scored scan, along each axis."""
    found = np.abs(voxels - voxels[0, 0, 0]) > _ANATOMY
    filled = [np.flatnonzero(found.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    ends = [
        (each[0], side - 1 - each[-1]) if found.any() else (0, 0)
        for each, side in zip(filled, found.shape, strict=True)
    ]
    return np.transpose(ends)


def _box(corner: NDArray[np.int64], size: NDArray[np.int64]) -> tuple[slice, ...]:
    return tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))
