"""What `predict` is given: files, folders, images and arrays. No file is read here, so none can stop the others."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.decoding import Depth
from soup_hub.data.images.dicom import series_as_nifti
from soup_hub.data.images.in_memory import as_numpy, channels_last, encode, file_of, loaded, pixels_of
from soup_hub.data.listing.dicom_files import DicomFiles, holds_dicom
from soup_hub.data.listing.sample_files import VOLUME_SUFFIXES, is_sample, masks_among, read_file, skip_note, walk
from soup_hub.errors import SoupError
from soup_hub.options.checking import Named
from soup_hub.options.data import Roles
from soup_hub.store.config import IntensityScale

logger = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class _Reader:
    samples: Sequence[
        Any
    ]  # paths, DICOM series, Pillow images, (H, W, C) arrays, and the errors of images that did not load
    floats_are_shades: bool  # from 0 to 1

    def __call__(self, position: int) -> bytes:
        sample = self.samples[position]
        if isinstance(sample, SoupError):
            raise sample
        if isinstance(sample, tuple):
            return series_as_nifti(sample)
        if isinstance(sample, str):
            return read_file(sample)
        if self.floats_are_shades and isinstance(sample, np.ndarray) and sample.dtype.kind == "f":
            sample = np.rint(sample.astype(np.float32) * 255).astype(np.uint8)
        return encode(sample)


def open_unlabelled(
    given: Iterable[Any], scales: Sequence[IntensityScale] = (IntensityScale(),), roles: Roles | None = None
) -> Cohort:
    """Samples in the order given, named as typed. A folder stands for its images, sorted. `scales` are the models'."""
    roles = roles or Roles()
    stored = {depth for depth in get_args(Depth) if all(getattr(scale, depth) for scale in scales)}
    names, samples = [], []
    for each in given:
        for name, sample in (
            _in_memory(each, stored) if isinstance(each, Named) else _on_disk(os.fspath(each), roles.series)
        ):
            names.append(name)
            samples.append(sample)
    if not names:
        raise SoupError("No files were given. Name at least one image, volume or folder.")
    volumes = sum(name.lower().endswith(VOLUME_SUFFIXES) for name in names) + sum(isinstance(e, tuple) for e in samples)
    return Cohort(
        ids=np.arange(len(names), dtype=np.uint64),  # no hashes, so nothing may be cached under them
        labels=np.full(len(names), -1, dtype=np.int64),
        label_names=(),
        names=np.array(names, dtype=object),  # of a fixed width, each would be as long as the longest
        splits=np.full(len(names), ""),
        reader=_Reader(samples, "floating" not in stored),
        positions=np.arange(len(names)),
        volumes=2 * volumes > len(names),
        roles=roles,
    )


def _on_disk(typed: str, series: bool) -> Iterator[tuple[str, str | tuple[Path, ...]]]:
    """A DICOM series goes by the name of its first file."""
    if not os.path.isdir(typed):  # noqa: PTH112  (Path's methods raise on names that are too long)
        yield typed, (Path(typed),) if series and holds_dicom(typed) else typed
        return
    dicom = DicomFiles.among(root := Path(typed), files := walk(root), series=series)
    found = [parts for parts in files if is_sample(parts[-1]) or parts in dicom.tags]
    if masks := masks_among(found):
        logger.warning(skip_note(sorted("/".join(parts) for parts in masks), "that are masks of other images"))
    if len(found) == len(masks):
        raise SoupError(f"{typed} holds no images or NIfTI volumes.")
    for parts in (parts for parts in found if parts not in masks):
        name = "/".join((typed.rstrip("/"), *parts))
        yield name, tuple(root.joinpath(*each) for each in dicom.slices.get(parts, ())) or name


def _in_memory(given: Named, stored: set[str]) -> list[tuple[str, Any]]:
    """An array of doubtful shape or range is a mistake in the call, and stops it."""
    try:
        value = loaded(given.value) if isinstance(given.value, Image.Image) else given.value
    except SoupError as error:  # as a broken file is
        return [(given.name, error)]
    try:
        if isinstance(value, Image.Image):
            is_deep = value.mode.startswith(("I", "F")) and not file_of(value)
            return [(given.name, _in_known_range(pixels_of(value), stored) if is_deep else value)]
        array = _in_known_range(as_numpy(value), stored)
        if array.ndim == 4:
            return [(f"{given.name}[{index}]", channels_last(each)) for index, each in enumerate(array)]
        if array.ndim == 3 and len(array) in (3, 4) and not given.name.endswith("]"):
            raise SoupError(
                f"its shape {array.shape} may be one colour image or {len(array)} grey ones; "
                "pass [array] for the first, and list(array) for the second"
            )
        return [(given.name, channels_last(array))]
    except SoupError as error:
        raise SoupError(f"{given.name}: {error}.") from error


def _in_known_range(array: NDArray[Any], stored: set[str]) -> NDArray[Any]:
    depth = "floating" if array.dtype.kind == "f" else "integer"
    if array.dtype in (np.uint8, np.bool_) or depth in stored:
        return array
    low, high = array.min(), array.max()
    if depth == "floating" and 0 <= low <= high <= 1:
        return array
    raise SoupError(
        f"it holds {array.dtype} from {low:g} to {high:g}, and the model stores no white for those. Pass uint8 from 0 "
        "to 255 or floats from 0 to 1, without subtracting a mean"
    )
