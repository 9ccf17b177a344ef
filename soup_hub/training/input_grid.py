"""The grid of a run's volumes, and the check that every scan can be put on it."""

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.grids import Grid, choose_grid, has_voxels_of, objection, with_cubes
from soup_hub.data.images.nifti import Geometry
from soup_hub.data.images.scanning import raise_faults
from soup_hub.data.inputs import Geometries
from soup_hub.errors import SoupError


def settle_grid(
    cohort: Cohort,
    geometries: Geometries,
    adopted: Grid | None = None,
    image_size: int | None = None,
    voxel_size: float | None = None,
) -> tuple[Grid, str]:
    """The adopted grid, or that of the train split, at the resolution that is asked for; and a sentence on it."""
    if image_size and voxel_size:
        raise SoupError("--image-size and --voxel-size both set the size of the voxels. Give one of them.")
    scans = _of(cohort, geometries)
    raise_faults(cohort, {row: scan.doubt for row, scan in enumerate(scans) if scan.doubt})
    if not (train := _of(cohort.split("train"), geometries)):
        raise SoupError("The data has no train split.")
    grid = adopted or choose_grid(train)
    if side := (grid.extent.max() / image_size if image_size else voxel_size):
        grid = with_cubes(grid, side)
    raise_faults(cohort, {row: cause for row, scan in enumerate(scans) if (cause := objection(scan, grid))})
    resampled = sum(scan.shape != grid.shape or not has_voxels_of(scan, grid) for scan in scans)
    origin = "from the model" if adopted else "from the training scans"
    return grid, f"Grid: {grid} ({origin}); {resampled:,} of {len(scans):,} scans are resampled."


def check_shapes(cohort: Cohort, geometries: Geometries, shape: tuple[int, ...]) -> None:
    """For a model that stores no grid, and so takes scans as they are."""
    faults = {row: scan.misfit(shape) for row, scan in enumerate(_of(cohort, geometries))}
    raise_faults(cohort, {row: cause for row, cause in faults.items() if cause})


def _of(cohort: Cohort, geometries: Geometries) -> list[Geometry]:
    return [geometries[sample] for sample in cohort.ids.tolist()]
