"""The grid of voxels that a 3D model takes: choosing it from scans, and resampling a scan to it.

A grid's axes point right, forward and up. It has no place of its own, since scanners put their origins anywhere: it is
laid on each scan. The card's snippet repeats `on_grid`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.data.nifti import MAX_VOXELS, Geometry, require_nibabel
from soup_hub.errors import SoupError
from soup_hub.records.config import Preprocessing

MAX_CHOSEN_VOXELS = 256**3  # a finer grid has to be asked for
_MOST_RATIO = 4  # between a scan's length and the grid's, along any axis
_NOISE = 1 / 8  # of a scan's typical brightness. Fainter voxels would make its mass depend on its margins
_SAME = 1e-3  # voxels that differ by this share are the same, as after rounding to the digits of a stored size


class Grid(NamedTuple):
    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]  # in mm

    @property
    def extent(self) -> NDArray[np.float64]:
        return np.multiply(self.shape, self.voxel_size)

    def __str__(self) -> str:
        sides = self.voxel_size[:1] if len(set(self.voxel_size)) == 1 else self.voxel_size
        return f"{_by(self.shape)} voxels of {_by(sides)} mm"


def grid_of(preprocessing: Preprocessing) -> Grid | None:
    return Grid(preprocessing.input_size[1:], preprocessing.voxel_size) if preprocessing.voxel_size else None


def choose_grid(scans: Sequence[Geometry]) -> Grid:
    """The median voxel size, and along each axis the longest field of view that is no outlier."""
    voxel_size = np.quantile([scan.voxel_size for scan in scans], 0.5, axis=0, method="lower")
    extent = np.array([_longest(lengths) for lengths in np.transpose([scan.extent for scan in scans])])
    while math.prod(np.rint(extent / voxel_size)) > MAX_CHOSEN_VOXELS:
        voxel_size = np.maximum(voxel_size, voxel_size.min() * 1.05)  # thick slices are coarse enough
    return _covering(extent, voxel_size)


def _longest(lengths: NDArray[np.float64]) -> float:
    plausible = lengths[lengths <= _MOST_RATIO * np.quantile(lengths, 0.5, method="lower")]
    return float(plausible[plausible <= 1.25 * np.quantile(plausible, 0.9, method="higher")].max())


def with_cubes(grid: Grid, side: float) -> Grid:
    """The same field of view, in cubic voxels of `side` mm."""
    if side > grid.extent.min() or math.prod(grid.extent.tolist()) > MAX_VOXELS * side**3:
        raise SoupError(
            f"Voxels of {side:g} mm do not suit a field of view of {_by(grid.extent, 3)} mm: a grid has at least one "
            f"along each axis, and at most {MAX_VOXELS:,} in all. Change --voxel-size or --image-size."
        )
    return _covering(grid.extent, np.full(3, side))


def _covering(extent: NDArray[np.float64], voxel_size: NDArray[np.float64]) -> Grid:
    sides = tuple(float(f"{side:.4g}") for side in voxel_size)
    return Grid(tuple(max(1, round(count)) for count in (extent / voxel_size).tolist()), sides)


def objection(scan: Geometry, grid: Grid) -> str | None:
    """Why a scan cannot be put on the grid."""
    if scan.doubt:
        return scan.doubt
    if max(*(scan.extent / grid.extent), *(grid.extent / scan.extent)) > _MOST_RATIO:
        return (
            f"its field of view is {_by(scan.extent, 3)} mm, and the model's {_by(grid.extent, 3)} mm, so they hardly "
            "overlap; check its header's voxel size and units, and that it shows the same part of the body"
        )
    return None


def overlap(scan: Geometry, grid: Grid) -> float:
    """The share of the grid that the scan fills, or of the scan that the grid holds, whichever is less."""
    return float(np.minimum(scan.extent, grid.extent).prod() / max(scan.extent.prod(), grid.extent.prod()))


def has_voxels_of(scan: Geometry, grid: Grid) -> bool:
    """Whether it needs no interpolation."""
    return np.allclose(np.linalg.solve(scan.axes, np.diag(grid.voxel_size)), np.eye(3), rtol=0, atol=_SAME)


def on_grid(voxels: NDArray[np.float32], scan: Geometry, grid: Grid) -> NDArray[np.float32]:
    """Finite `voxels`, upright and at their true size."""
    if scan.shape == grid.shape and has_voxels_of(scan, grid):
        return voxels
    centre = np.subtract(scan.shape, 1) / 2
    room = np.maximum(scan.extent - grid.extent, 0) / scan.voxel_size / 2
    if room.any():  # what has to be cut off should be margin, and a head is seldom in the middle
        centre = moments(voxels)[0].clip(centre - room, centre + room)
    half = np.subtract(grid.shape, 1) / 2
    if has_voxels_of(scan, grid):  # whole voxels; rounding at a quarter is not upset by an odd difference in length
        return resample(voxels, np.eye(3), np.floor(centre - half + 0.25), grid.shape)
    steps = np.linalg.solve(scan.axes, np.diag(grid.voxel_size))
    return resample(voxels, steps, centre - steps @ half, grid.shape)


def moments(voxels: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The centre (3,) and the covariance (3, 3), in voxels, of what stands out from the background."""
    mass = np.maximum(voxels - _background(voxels), 0)
    if mass.any():
        typical = np.square(mass, dtype=np.float64).sum() / mass.sum(dtype=np.float64)
        mass = np.maximum(mass - np.float32(_NOISE * typical), 0)
    centre, covariance = np.zeros(3), np.zeros((3, 3))
    for axis in range(3):
        plane, others = mass.sum(axis=axis, dtype=np.float64), np.delete(np.arange(3), axis)
        places, weights = np.indices(plane.shape).reshape(2, -1), plane.ravel() if plane.any() else None
        centre[others] = np.average(places, axis=1, weights=weights)
        covariance[np.ix_(others, others)] = np.cov(places, aweights=weights, bias=True)
    return centre, covariance + np.eye(3) / 12  # a voxel is a filled cube


def resample(
    voxels: NDArray[np.float32], steps: NDArray[np.floating], first: ArrayLike, shape: tuple[int, ...]
) -> NDArray[np.float32]:
    """The values at the indices `first + steps @ (i, j, k)`. Around the scan lies its background."""
    nibabel = require_nibabel()
    from nibabel.processing import resample_from_to, smooth_image

    widths = np.sqrt(np.maximum(np.square(steps).sum(axis=1) - 1, 0))  # blur a voxel to the width of a step
    smooth = smooth_image(nibabel.Nifti1Image(voxels, np.eye(4)), widths)
    background, target = _background(voxels), (shape, nibabel.affines.from_matvec(steps, first))
    return np.asarray(resample_from_to(smooth, target, order=1, mode="grid-constant", cval=background).dataobj)


def _background(voxels: NDArray[np.float32]) -> np.floating:
    """Not always 0, nor the least value: air is -1000 in CT, and lies mid-range in a scan that was z-scored."""
    return np.median(voxels[np.ix_([0, -1], [0, -1], [0, -1])])


def _by(numbers: ArrayLike, digits: int = 4) -> str:
    rounded = (np.format_float_positional(x, digits, fractional=False, trim="-") for x in np.asarray(numbers, float))
    return " x ".join(rounded)
