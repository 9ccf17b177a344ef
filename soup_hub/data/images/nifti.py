"""NIfTI volumes: from bytes to voxels and their place in space."""

import gzip
import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from soup_hub.errors import SoupError

MAX_VOXELS = 512**3
_GZIP = b"\x1f\x8b"
_MOST_COMPRESSION = 1032  # that gzip can reach
# A scan does not shrink a hundredfold. A mask may, so small volumes are let through.
_BLANK_COMPRESSION, _BLANK_VOXELS = 100, 256**3
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's code for metres and microns; it is mm or unknown otherwise


class Geometry(NamedTuple):
    """Of a scan whose axes have been swapped and flipped to lie closest to right, forward and up."""

    shape: tuple[int, ...]
    axes: NDArray[np.float64]  # (3, 3): each column is the step to the next voxel along one axis, in mm
    doubt: str | None  # why the header cannot be relied on

    @property
    def voxel_size(self) -> NDArray[np.float64]:
        return np.linalg.norm(self.axes, axis=0)

    @property
    def extent(self) -> NDArray[np.float64]:
        return self.voxel_size * self.shape

    @property
    def upright_extent(self) -> NDArray[np.float64]:
        """Of the upright box around it, which is larger if it is tilted."""
        return np.abs(self.axes) @ self.shape

    def misfit(self, shape: tuple[int, ...]) -> str | None:
        """Why a model that stores a shape and no grid cannot take it."""
        cause = f"its shape is {self.shape}, but the model takes {shape} and stores no voxel size; resample it"
        return None if self.shape == shape else cause


def is_volume(content: bytes) -> bool:
    return content.startswith(_GZIP) or content[344:348] == b"n+1\0" or content[4:8] == b"n+2\0"


def require_nibabel() -> Any:
    try:
        import nibabel
    except ImportError as error:
        raise SoupError('Reading NIfTI volumes needs nibabel: pip install ".[volumes]"') from error
    return nibabel


def read_volume(content: bytes) -> tuple[NDArray[np.float32], Geometry]:
    """(X, Y, Z) voxels in RAS+ orientation, with the header's slope applied. NaNs are kept."""
    nibabel = require_nibabel()
    if content[128:132] == b"DICM":
        raise SoupError("it is one slice of a DICOM series; give the folder that holds them all")
    if not is_volume(content):
        raise SoupError("it is not a NIfTI volume" if content else "the file is empty")
    stream = gzip.GzipFile(fileobj=io.BytesIO(content)) if content.startswith(_GZIP) else io.BytesIO(content)
    kind = nibabel.Nifti2Image if stream.read(8)[4:] == b"n+2\0" else nibabel.Nifti1Image
    stream.seek(0)
    image = kind.from_stream(stream)
    if len(image.shape) < 3 or math.prod(image.shape[3:]) != 1:
        raise SoupError(f"its shape is {image.shape}, not one 3D volume; save each volume as a file of its own")
    _check_size(image, content)
    voxels = image.get_fdata(dtype=np.float32).reshape(image.shape[:3])
    while stream.read(2**20):  # gzip checks its CRC only at the end
        pass
    if not np.isfinite(image.affine).all() or np.linalg.matrix_rank(image.affine[:3, :3]) < 3:
        raise SoupError("its header gives its voxels no size or no direction; convert the scan again")
    turn = nibabel.io_orientation(image.affine)
    axes = (image.affine @ nibabel.orientations.inv_ornt_aff(turn, voxels.shape))[:3, :3]
    voxels, unit = nibabel.apply_orientation(voxels, turn), _MILLIMETRES.get(int(image.header["xyzt_units"]) % 8, 1)
    return voxels, Geometry(voxels.shape, axes * unit, _doubt(image.header))


def _doubt(header: Any) -> str | None:
    """A header has two transforms. nibabel takes the sform, else the qform, and else mirrors the first axis."""
    if not header["sform_code"] and not header["qform_code"]:
        return (
            "it states no orientation (its qform and sform codes are 0), so left cannot be told from right; "
            "convert it again, or save it with nibabel.Nifti1Image(voxels, affine)"
        )
    if header["sform_code"] and header["qform_code"] and np.linalg.det(header.get_sform()) * header["pixdim"][0] < 0:
        return (
            "its qform and sform disagree on which side is left; "
            "set the code of the wrong one to 0, as with nibabel's set_qform(None)"
        )
    return None


def _check_size(image: Any, content: bytes) -> None:
    """From the header alone, since nibabel sets aside memory for whatever that claims."""
    voxels = math.prod(image.shape)
    if voxels > MAX_VOXELS:
        raise SoupError(f"its shape is {image.shape}, over the limit of {MAX_VOXELS:,} voxels; resample it")
    claimed = image.dataobj.offset + voxels * image.dataobj.dtype.itemsize
    sizes = f"its shape {image.shape} takes {claimed:,} bytes, but the file has only {len(content):,}"
    if claimed > len(content) * (_MOST_COMPRESSION if content.startswith(_GZIP) else 1):
        raise SoupError(f"{sizes}: it is truncated; copy or export it again")
    if voxels > _BLANK_VOXELS and claimed > len(content) * _BLANK_COMPRESSION:
        raise SoupError(f"{sizes}: it is truncated or nearly blank; export it again, or crop it")


def without_spikes(voxels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Clips a few voxels that lie beyond the others' range by more than its length. With none, it is `voxels`."""
    few = min(max(8, voxels.size // 10_000), voxels.size // 2)
    low, high = np.partition(voxels, [few, -few - 1], axis=None)[[few, -few - 1]].tolist()
    least, most = 2 * low - high, 2 * high - low
    return voxels.clip(least, most) if low < high and (voxels.min() < least or voxels.max() > most) else voxels


def z_score(voxels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Zero mean and unit variance over the whole volume."""
    mean, deviation = voxels.mean(dtype=np.float64), voxels.std(dtype=np.float64)
    return ((voxels - mean) / (deviation or 1.0)).astype(np.float32)
