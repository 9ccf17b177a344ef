"""From a cohort to a model's input tensors. Each sample is decoded once, and then waits on disk."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from timm.data import create_transform
from timm.data.transforms import str_to_pil_interp
from torchvision.transforms import Compose

from soup_hub.data.cohort import Cohort
from soup_hub.data.disk_buffer import SharedDecodings
from soup_hub.data.images.augmenting import ImageAugmenter, augment_volume
from soup_hub.data.images.decoding import decode_with_notes, read_image, upright_size
from soup_hub.data.images.grids import decode_volume
from soup_hub.data.images.nifti import Geometry, read_volume, require_nibabel
from soup_hub.data.images.scanning import decode_all, names_by_note, raise_faults, scan
from soup_hub.errors import SoupError, first_few
from soup_hub.store.config import Preprocessing
from soup_hub.store.runs import Augmentation

logger = logging.getLogger("soup_hub")

_MOST_NOTES = 3  # batches whose odd samples are named, for each kind of oddity

Geometries = Mapping[int, Geometry]  # by sample id


def image_sizes(cohort: Cohort, rows: Sequence[int]) -> NDArray[np.int64]:
    """(N, 2): the height and width of these images when they are upright."""
    return np.array(decode_all(cohort, rows, upright_size))


def check_readable(cohort: Cohort) -> Geometries | None:
    """Decode everything, and name every sample that fails. Returns the volumes' geometries, or None for images."""
    rows = range(len(cohort))
    if not cohort.volumes:
        raise_faults(cohort, scan(cohort, rows, read_image, lambda row, image: None, "Checking images"))
        return None
    require_nibabel()
    geometries = decode_all(cohort, rows, lambda content: read_volume(content)[1], "Checking volumes")
    return dict(zip(cohort.ids.tolist(), geometries, strict=True))


class _Decoded:
    """A cohort's samples on disk: images as (H, W, C) uint8 after `resize`, volumes as (X, Y, Z) float32."""

    def __init__(
        self, cohort: Cohort, preprocessing: Preprocessing, resize: Callable[[Any], Image.Image], use: str
    ) -> None:
        """`use` tells one `resize` from another."""
        self._cohort, self._preprocessing, self._resize = cohort, preprocessing, resize
        decodings = cohort.decodings or SharedDecodings(cohort.ids)
        kept, self._slots = decodings.of(cohort.ids, (preprocessing, cohort.volumes or use))
        self._buffer, self._shapes, self._noted = kept.buffer, kept.shapes, kept.noted

    def fill(self, rows: Sequence[int], title: str | None = None) -> None:
        if not (missing := [row for row in dict.fromkeys(rows) if self._lacks(row)]):
            return
        notes: dict[int, list[str]] = {}

        def keep(row: int, decoded: tuple[NDArray[Any], list[str]]) -> None:
            sample, notes[row] = decoded
            self._shapes[self._slots[row]] = sample.shape
            self._buffer.write(self._slots[row], sample.tobytes())

        if faults := scan(self._cohort, missing, self._decode, keep, title):
            # Go through the rest too, so that one run names every faulty file.
            rest = [row for row in range(len(self._cohort)) if self._lacks(row) and row not in faults]
            raise_faults(self._cohort, faults | scan(self._cohort, rest, self._decode, keep, "Checking samples"))
        for note, names in names_by_note(self._cohort, notes.items()).items():
            self._noted[note] += 1
            if self._noted[note] <= _MOST_NOTES:
                others = ", and perhaps others" * (self._noted[note] == _MOST_NOTES)
                logger.warning("%s: %s%s.", note, first_few(names), others)

    def __getitem__(self, row: int) -> NDArray[Any]:
        dtype = np.float32 if self._cohort.volumes else np.uint8
        slot = self._slots[row]
        return np.frombuffer(self._buffer.read(slot), dtype=dtype).reshape(self._shapes[slot])

    def _lacks(self, row: int) -> bool:
        return self._slots[row] not in self._buffer

    def _decode(self, content: bytes) -> tuple[NDArray[Any], list[str]]:
        if self._cohort.volumes:
            return decode_volume(content, self._preprocessing)
        channels = self._preprocessing.input_size[0]
        image, notes = decode_with_notes(content, self._preprocessing.intensity_scale)
        return np.atleast_3d(np.asarray(self._resize(image.convert("L") if channels == 1 else image))), notes


class Normaliser:
    """From samples as they are kept, to a model's input on its device. Images travel as uint8, which is smaller."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device) -> None:
        self._device = device
        self._mean, self._std = (
            torch.tensor(values, dtype=torch.float32).view(-1, 1, 1).to(device)
            for values in (preprocessing.mean, preprocessing.std)
        )

    def __call__(self, samples: torch.Tensor) -> torch.Tensor:
        """(N, H, W, C) uint8 to (N, C, H, W), with the very arithmetic of ToTensor and Normalize.

        Volumes and features are only moved.
        """
        samples = samples.to(self._device, non_blocking=True)
        if samples.dtype != torch.uint8:
            return samples
        return samples.permute(0, 3, 1, 2).contiguous().float().div_(255).sub_(self._mean).div_(self._std)


def _check_fit(cohort: Cohort, preprocessing: Preprocessing) -> None:
    channels, *size = preprocessing.input_size
    if cohort.volumes != (len(size) == 3):
        if cohort.volumes:
            raise SoupError("The data holds 3D volumes, but the model takes images. Use one such as densenet121_3d.")
        raise SoupError("The data holds images, but the model takes 3D volumes. Give it .nii or .nii.gz files.")
    if channels not in ((1,) if cohort.volumes else (1, 3)):
        raise SoupError(f"The model takes {channels} channels; images are read with 1 or 3, and volumes with 1.")
    if cohort.volumes:
        require_nibabel()
    elif not {len(preprocessing.mean), len(preprocessing.std)} <= {1, channels}:
        raise SoupError(f"The model's mean and std do not fit its {channels} input channels. Correct its config.json.")


class EvalSet:
    """Samples as timm's evaluation transform gives them, decoded when first asked for."""

    def __init__(self, cohort: Cohort, preprocessing: Preprocessing) -> None:
        _check_fit(cohort, preprocessing)
        self.cohort, self.preprocessing = cohort, preprocessing
        self._decoded = _Decoded(cohort, preprocessing, _fitting(preprocessing), "scoring")

    def __len__(self) -> int:
        return len(self.cohort)

    def samples(self, rows: ArrayLike) -> torch.Tensor:
        """For a `Normaliser`: images as (N, H, W, C) uint8, and volumes as (N, 1, X, Y, Z) float32."""
        chosen = np.asarray(rows, dtype=np.int64).tolist()
        self._decoded.fill(chosen)
        samples = np.stack([self._decoded[row] for row in chosen])
        return torch.from_numpy(samples[:, None] if self.cohort.volumes else samples)

    def batch(self, rows: ArrayLike) -> torch.Tensor:
        """(N, *input_size) float32, on the CPU."""
        return Normaliser(self.preprocessing, torch.device("cpu"))(self.samples(rows))


class TrainSet(torch.utils.data.Dataset[tuple[NDArray[Any], int]]):
    """Augmented samples. The key is (row, seed), so that a sample is the same in any worker and after a restart."""

    def __init__(
        self, cohort: Cohort, preprocessing: Preprocessing, augmentation: Augmentation, *, crops: bool, views: int = 1
    ) -> None:
        """Unless it `crops`, every view but a close-up holds all that scoring would see."""
        _check_fit(cohort, preprocessing)
        self.cohort, self.preprocessing, self.views = cohort, preprocessing, views
        self._augmentation = augmentation
        self._augment = None if cohort.volumes else ImageAugmenter(preprocessing, augmentation, crops=crops)
        resize, use = (partial(_cover, preprocessing), "cropping") if crops else (_fitting(preprocessing), "scoring")
        self._decoded = _Decoded(cohort, preprocessing, resize, use)
        self._decoded.fill(range(len(cohort)), "Decoding")

    def __len__(self) -> int:
        return len(self.cohort)

    def __getitem__(self, key: tuple[int, int]) -> tuple[NDArray[Any], int]:
        """Its views, stacked as `EvalSet.samples` are; and its row."""
        row, seed = map(int, key)
        sample, rng = self._decoded[row], np.random.default_rng(seed % 2**64)
        return np.stack([self._view(sample, rng) for _ in range(self.views)]), row

    def _view(self, sample: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
        if self._augment is None:
            whole = self.preprocessing.volume_fit == "whole" and self.views == 1  # pretraining has no finding to lose
            return augment_volume(sample, self._augmentation, rng, whole=whole)[None]
        return np.atleast_3d(np.asarray(self._augment(as_image(sample), rng)))


def as_image(sample: NDArray[np.uint8]) -> Image.Image:
    """From (H, W, C)."""
    return Image.fromarray(sample[..., 0] if sample.shape[-1] == 1 else sample)


def _fitting(preprocessing: Preprocessing) -> Callable[[Image.Image], Image.Image]:
    """timm's evaluation transform, without its last step, which makes a tensor."""
    if len(preprocessing.input_size) == 4:
        return Compose([])
    config = preprocessing.model_dump(include={"input_size", "interpolation", "crop_pct", "crop_mode", "mean"})
    return Compose(create_transform(**config, normalize=False).transforms[:-1])


def _cover(preprocessing: Preprocessing, image: Image.Image) -> Image.Image:
    """The smallest copy from which the input size can be cropped."""
    height, width = preprocessing.input_size[1:]
    factor = max(height / image.height, width / image.width)
    size = max(width, round(image.width * factor)), max(height, round(image.height * factor))
    return image.resize(size, str_to_pil_interp(preprocessing.interpolation))
