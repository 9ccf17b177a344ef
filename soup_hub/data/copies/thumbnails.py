"""Each sample as a small grey picture and a digest of its pixels, decoded once and then kept in the cache."""

import hashlib
import io
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.decoding import MAX_PIXELS, Raster, read_image, upright_rgb
from soup_hub.data.images.grids import moments, resample
from soup_hub.data.images.nifti import read_volume
from soup_hub.data.images.scanning import scan
from soup_hub.store import disk

SIDE = 64
VERSION = 2  # raise it whenever the same file would give another thumbnail

# `pixels` is 0 where the file cannot be decoded. `grey` is stretched to fill 0 to 255, whatever the file's scale.
_IMAGE = np.dtype([("pixels", "<u8"), ("grey", "u1", (SIDE, SIDE))])
_VOLUME = np.dtype([("pixels", "<u8"), ("grey", "u1", (16, 16, 16))])
_REACH = 2.0  # standard deviations of a scan's mass, to each side: an evenly filled box ends at 1.7, a ball at 2.2
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def read_thumbnails(cohort: Cohort) -> NDArray[np.void]:
    """A record of `pixels` and `grey` for each row."""
    thumbnails = np.zeros(len(cohort), dtype=_VOLUME if cohort.volumes else _IMAGE)
    keys = [f"{'volume' if cohort.volumes else 'image'} {sample:016x}".encode() for sample in cohort.ids.tolist()]
    with suppress(OSError, sqlite3.Error), _cache() as cache:
        for row, key in enumerate(keys):
            match cache.execute("SELECT record, crc FROM thumbnails WHERE key = ?", (key,)).fetchone():
                case (bytes(record), crc) if crc == zlib.crc32(key + record):
                    thumbnails[row] = np.frombuffer(record, thumbnails.dtype)[0]
    if missing := np.flatnonzero(thumbnails["pixels"] == 0).tolist():
        decode = _of_volume if cohort.volumes else _of_image
        faults = scan(cohort, missing, decode, thumbnails.__setitem__, "Looking for copies")
        records = ((keys[row], thumbnails[row].tobytes()) for row in missing if row not in faults)
        with suppress(OSError, sqlite3.Error), _cache() as cache:
            entries = ((key, record, zlib.crc32(key + record)) for key, record in records)
            cache.executemany("INSERT OR REPLACE INTO thumbnails VALUES (?, ?, ?)", entries)
    return thumbnails


@contextmanager
def _cache() -> Iterator[sqlite3.Connection]:
    file = disk.cache_folder("copies") / f"thumbnails-{VERSION}.sqlite"
    file.touch(mode=0o600)  # these are pictures of patients
    try:
        with closing(sqlite3.connect(file)) as cache, cache:
            cache.execute("PRAGMA synchronous = OFF")  # each record has its own checksum
            cache.execute("CREATE TABLE IF NOT EXISTS thumbnails (key BLOB PRIMARY KEY, record BLOB, crc INTEGER)")
            yield cache
    except sqlite3.DatabaseError as error:
        if not isinstance(error, sqlite3.OperationalError):  # damaged, rather than busy or full
            file.unlink()
        raise


def _of_image(content: bytes) -> tuple[int, NDArray[np.uint8]]:
    if content.startswith(b"\xff\xd8") and (drafted := _of_large_jpeg(content)):
        return drafted
    image = read_image(content)
    if isinstance(image, Raster):
        values = _finite(image.values)
        values = (255 if image.values.dtype == np.uint8 else values.max()) - values if image.inverted else values
        if image.alpha is not None:
            opacity = _finite(image.alpha) / (float(image.alpha.max()) or 1)
            values = values * opacity + values.max() * (1 - opacity)
        colours = np.broadcast_to(values, (*values.shape[:2], 3))
        image = Image.fromarray(colours @ _LUMA)
    else:
        image = upright_rgb(image)
        colours = np.asarray(image)
    if min(image.size) < 3:  # once enlarged and stretched, unrelated ones would look the same
        image = Image.new("F", (1, 1))
    return _digest(colours), _stretched(_shrunk(image, SIDE, SIDE))


def _of_large_jpeg(content: bytes) -> tuple[int, NDArray[np.uint8]] | None:
    """Decoded at a fraction of its size, unless it is so plain that only its exact pixels can tell its copies."""
    image = Image.open(io.BytesIO(content), formats=["JPEG"])
    if min(image.size) < 4 * SIDE or image.width * image.height > MAX_PIXELS:
        return None
    draft = image.draft("L", (2 * SIDE, 2 * SIDE))
    grey = _shrunk(image, SIDE, SIDE, box=draft and draft[1])
    detail = np.abs(np.diff(np.diff(grey, axis=0), axis=1)).mean()  # in grey levels
    return (_digest(np.asarray(image)), _stretched(grey)) if detail >= 1 else None


def _of_volume(content: bytes) -> tuple[int, NDArray[np.uint8]]:
    """An upright box around what the scan shows, which is the same whatever its voxel size, margins and tilt."""
    voxels, geometry = read_volume(content)
    voxels, shape = _finite(voxels), tuple(2 * side for side in _VOLUME["grey"].shape)
    centre, covariance = moments(voxels)
    spread = np.sqrt(np.diag(geometry.axes @ covariance @ geometry.axes.T))  # in mm
    steps = np.linalg.solve(geometry.axes, np.diag(2 * _REACH * spread / shape))
    small = resample(voxels, steps, centre - steps @ np.subtract(shape, 1) / 2, shape)
    for side in _VOLUME["grey"].shape:
        rows = Image.fromarray(small.reshape(len(small), -1))
        small = np.moveaxis(_shrunk(rows, rows.width, side).reshape(side, *small.shape[1:]), 0, -1)
    return _digest(voxels), _stretched(small)


def _finite(values: NDArray[Any]) -> NDArray[np.float32]:
    return np.nan_to_num(values.astype(np.float32, order="C"), copy=False, nan=0, posinf=0, neginf=0)


def _digest(values: NDArray[Any]) -> int:
    """The same for the same numbers, whatever their type."""
    if values.dtype != np.uint8 and values.min() >= 0 and values.max() <= 255 and (values == values.round()).all():
        values = values.astype(np.uint8)
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(np.ascontiguousarray(values).data)
    return int.from_bytes(digest.digest()[:8]) or 1


def _shrunk(image: Image.Image, width: int, height: int, box: Any = None) -> NDArray[np.float32]:
    return np.asarray(image.convert("F").resize((width, height), Image.Resampling.LANCZOS, box))


def _stretched(grey: NDArray[np.float32]) -> NDArray[np.uint8]:
    low, high = float(grey.min()), float(grey.max())
    is_flat = high - low <= 1e-6 * max(high, -low)  # all that varies is rounding
    return np.rint((grey - low) * (0 if is_flat else 255 / (high - low))).astype(np.uint8)
