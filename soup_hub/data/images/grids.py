"""The grid of voxels that a 3D model takes: choosing it from scans, and resampling a scan to it.

A grid's axes point right, forward and up. It has no place of its own, since scanners put their origins anywhere: it is
laid on each scan. The card's snippet repeats `decode_volume`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import uniform_filter

from soup_hub.data.images.nifti import MAX_VOXELS, Geometry, read_volume, require_nibabel, without_spikes, z_score
from soup_hub.errors import SoupError
from soup_hub.store.config import Preprocessing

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
    """The median voxel size, and along each axis the longest upright field of view that is no outlier."""
    voxel_size = np.quantile([scan.voxel_size for scan in scans], 0.5, axis=0, method="lower")
    extent = np.array([_longest(lengths) for lengths in np.transpose([scan.upright_extent for scan in scans])])
    while math.prod(np.rint(extent / voxel_size)) > MAX_CHOSEN_VOXELS:
        voxel_size = np.maximum(voxel_size, voxel_size.min() * 1.05)  # thick slices are coarse enough
    return _covering(extent, voxel_size)


def _longest(lengths: NDArray[np.float64]) -> float:
    plausible = lengths[lengths <= _MOST_RATIO * np.quantile(lengths, 0.5, method="lower")]
    plausible = np.sort(plausible)[: max(1, len(plausible) - 1)]  # no one scan decides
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
    if max(*(scan.extent / grid.extent), *(grid.extent / np.maximum(scan.extent, scan.upright_extent))) > _MOST_RATIO:
        return (
            f"its field of view is {_by(scan.extent, 3)} mm, and the model's {_by(grid.extent, 3)} mm, so they hardly "
            "overlap; check its header's voxel size and units, and that it shows the same part of the body"
        )
    return None


def has_voxels_of(scan: Geometry, grid: Grid) -> bool:
    """Whether it needs no interpolation."""
    return np.allclose(np.linalg.solve(scan.axes, np.diag(grid.voxel_size)), np.eye(3), rtol=0, atol=_SAME)


def decode_volume(content: bytes, preprocessing: Preprocessing) -> tuple[NDArray[np.float32], list[str]]:
    """A model's input, and what the user should know about it."""
    (voxels, scan), grid = read_volume(content), grid_of(preprocessing)
    if cause := objection(scan, grid) if grid else scan.misfit(preprocessing.input_size[1:]):
        raise SoupError(cause)
    notes = [] if np.isfinite(voxels).all() else ["NaN or infinite voxels are set to 0"]
    voxels = np.nan_to_num(np.ascontiguousarray(voxels), nan=0.0, posinf=0.0, neginf=0.0)
    for centre, width in preprocessing.intensity_scale.windows:
        voxels = voxels.clip(centre - width / 2, centre + width / 2)
    if (clipped := without_spikes(voxels)) is not voxels:
        clips = preprocessing.volume_normalization == "clipped z-score"
        result = "are clipped" if clips else "cost the scan contrast. A newly trained model would clip them"
        voxels, notes = clipped if clips else voxels, [*notes, f"A few voxels lie far beyond all others, and {result}"]
    if grid is None:
        return z_score(voxels), notes + [f"The model may see it mirrored, as {scan.doubt}"] * bool(scan.doubt)
    if np.minimum(scan.upright_extent / grid.extent, 1).prod() < 0.5:
        notes.append(f"Over half of the grid ({grid}) is padding")
    whole = preprocessing.volume_fit == "whole"
    voxels, fits = on_grid(voxels, scan, grid, whole=whole)
    if not fits:
        result = "is squeezed to fit" if whole else "is cut off. A newly trained model would see all of it"
        notes.append(f"The anatomy reaches past the grid of {_by(grid.extent, 3)} mm, and {result}")
    return z_score(voxels), notes


def on_grid(
    voxels: NDArray[np.float32], scan: Geometry, grid: Grid, *, whole: bool = True
) -> tuple[NDArray[np.float32], bool]:
    """Finite `voxels`, upright; and whether their anatomy is on the grid at its true size, to within a voxel.

    With `whole`, anatomy that is longer than the grid is squeezed along that axis. Otherwise it is cut off.
    """
    aligned = has_voxels_of(scan, grid)
    if aligned and scan.shape == grid.shape:
        return voxels, True
    centre, half = np.subtract(scan.shape, 1) / 2, np.subtract(grid.shape, 1) / 2
    room = np.maximum(scan.extent - grid.extent, 0) / scan.voxel_size / 2
    if room.any():  # what has to be cut off should be margin, and a head is seldom in the middle
        centre = moments(voxels)[0].clip(centre - room, centre + room)
    steps = np.eye(3) if aligned else np.linalg.solve(scan.axes, np.diag(grid.voxel_size))

    low, high = _anatomy(voxels, centre, np.linalg.inv(steps))
    below, above = -half - low, high - half  # by how many of the grid's voxels it sticks out
    excess = np.round(below + above if whole else np.maximum(below, above), 6)
    if whole:  # slide no further than it takes; and where no place holds it, centre it and take longer steps
        centre = centre + steps @ np.where(excess > 0, (low + high) / 2, np.clip(0, above, -below))
        steps = steps * (1 + np.maximum(excess, 0) / grid.shape)
    first = centre - steps @ half
    if np.array_equal(steps, np.eye(3)):  # whole voxels; rounding at a quarter is not upset by an odd difference
        first = np.floor(first + 0.25)
    return resample(voxels, steps, first, grid.shape), bool(excess.max() <= 1)


def _anatomy(
    voxels: NDArray[np.float32], centre: NDArray[np.float64], to_grid: NDArray[np.floating]
) -> NDArray[np.float64]:
    """(2, 3): the least and the greatest place of what differs from the background, in grid voxels from `centre`."""
    contrast = np.abs(voxels - _background(voxels))
    typical = _typical(contrast)
    # Among its neighbours, a speck of noise fades, however bright.
    found = (contrast > _NOISE * typical) & (uniform_filter(np.minimum(contrast, typical), 3) > _NOISE * typical)
    if not found.any():
        return np.zeros((2, 3))
    x, y = np.nonzero(found.any(axis=2))  # the extremes lie at the ends of the columns
    empty = ~found[x, y]
    ends = empty.argmin(axis=1), found.shape[2] - 1 - empty[:, ::-1].argmin(axis=1)
    places = (np.concatenate([np.stack([x, y, z], axis=1) for z in ends]) - centre) @ to_grid.T
    return np.stack([places.min(axis=0), places.max(axis=0)])


def _typical(contrast: NDArray[np.float32]) -> float:
    """The mean of the values, weighted by themselves, so that margins do not count."""
    return float(np.square(contrast, dtype=np.float64).sum() / (contrast.sum(dtype=np.float64) or 1))


def moments(voxels: NDArray[np.float32]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The centre (3,) and the covariance (3, 3), in voxels, of what stands out from the background."""
    mass = np.maximum(voxels - _background(voxels), 0)
    mass = np.maximum(mass - np.float32(_NOISE * _typical(mass)), 0)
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
