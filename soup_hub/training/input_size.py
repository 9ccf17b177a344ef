"""The input of a run's model: the size of its images or the grid of its volumes, from the data and the model."""

import logging
import math

import numpy as np
from timm import get_pretrained_cfg
from timm.models import Eva, VisionTransformer

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.grids import Grid, choose_grid, grid_of, has_voxels_of, objection, with_cubes
from soup_hub.data.images.intensities import fit_preprocessing
from soup_hub.data.images.nifti import Geometry
from soup_hub.data.images.scanning import raise_faults
from soup_hub.data.inputs import Geometries, image_sizes
from soup_hub.errors import SoupError
from soup_hub.models.outline import outline
from soup_hub.options.shared import CROP_MODES, sides
from soup_hub.sources.base_model import Base
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import TrainSettings

log = logging.getLogger("soup_hub")

_MEASURED = 64  # images; rows are in the order of their hashes, so the first are a fair draw
_GEOMETRY = ("input_size", "voxel_size")
_STRIDE = 32  # of a convolutional network
_LEAST_SIDE = 112  # below this, a pretrained network's last feature map has next to no cells
# A transformer that was trained at one size loses accuracy at a smaller one. DINOv2 was trained on small crops too.
_LEAST_TRANSFORMER_SIDE, _USUAL_SIDE = 224, 256
_FINER = 1.35  # under high effort; with the rounding up, that is about twice the pixels
_NEARLY_SQUARE = 1.2  # up to this aspect, quarter turns are worth more than a true shape


def adapt_to_data(
    base: Base,
    cohort: Cohort,
    label_names: tuple[str, ...] | None,
    volumes: Geometries | None,
    settings: TrainSettings,
    stored: ModelConfig | None = None,
) -> ModelConfig:
    """The config of a run's snapshots. `volumes` is from `check_readable`, and `stored` from a run that goes on."""
    kept = stored or (base.config if base.keeps_head(label_names) and not base.size_given else None)
    if volumes is not None:
        side = sides(settings.image_size)[0] if settings.image_size else None
        kept = stored if side or settings.voxel_size else kept  # a run that goes on has its grid, whatever chose it
        config = base.adapted(label_names, *_grid(base, cohort, volumes, side, settings.voxel_size, kept))
    elif settings.voxel_size:
        raise SoupError("--voxel-size is for volumes, and the data holds images. Use --image-size.")
    else:
        config = base.adapted(label_names, _image_size(base, cohort.split("train"), settings, kept))
    preprocessing, mode = config.preprocessing, CROP_MODES[settings.fit]
    if stored and all(getattr(stored.preprocessing, name) == getattr(preprocessing, name) for name in _GEOMETRY):
        preprocessing = stored.preprocessing
    elif volumes is None and preprocessing.crop_mode != mode:
        preprocessing = preprocessing.model_copy(update={"crop_mode": mode, "crop_pct": 1.0})
    elif volumes is None and mode == "center" and base.keeps_head(label_names):
        log.warning("Images are cut to their centre, as the snapshot's were. With --fit squash, all of each is seen.")
    task = cohort.label_kind.name if label_names else "classes"
    return config.model_copy(update={"preprocessing": fit_preprocessing(cohort, preprocessing), "task": task})


def _grid(
    base: Base,
    cohort: Cohort,
    volumes: Geometries,
    image_size: int | None,
    voxel_size: float | None,
    kept: ModelConfig | None,
) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
    adopted = grid_of((kept or base.config).preprocessing)
    if kept and adopted is None:
        _check_shapes(cohort, volumes, kept.preprocessing.input_size[1:])
        return kept.preprocessing.input_size[1:], None
    grid, sentence = settle_grid(cohort, volumes, adopted, image_size, voxel_size)
    log.info("%s --voxel-size changes it.", sentence)
    return grid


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
    scans = _scans(cohort, geometries)
    raise_faults(cohort, {row: scan.doubt for row, scan in enumerate(scans) if scan.doubt})
    if not (train := _scans(cohort.split("train"), geometries)):
        raise SoupError("The data has no train split.")
    grid = adopted or choose_grid(train)
    if side := (grid.extent.max() / image_size if image_size else voxel_size):
        grid = with_cubes(grid, side)
    raise_faults(cohort, {row: cause for row, scan in enumerate(scans) if (cause := objection(scan, grid))})
    resampled = sum(scan.shape != grid.shape or not has_voxels_of(scan, grid) for scan in scans)
    origin = "from the model" if adopted else "from the training scans"
    return grid, f"Grid: {grid} ({origin}); {resampled:,} of {len(scans):,} scans are resampled."


def _check_shapes(cohort: Cohort, geometries: Geometries, shape: tuple[int, ...]) -> None:
    """For a model that stores no grid, and so takes scans as they are."""
    faults = {row: scan.misfit(shape) for row, scan in enumerate(_scans(cohort, geometries))}
    raise_faults(cohort, {row: cause for row, cause in faults.items() if cause})


def _scans(cohort: Cohort, geometries: Geometries) -> list[Geometry]:
    return [geometries[sample] for sample in cohort.ids.tolist()]


def _image_size(base: Base, train: Cohort, settings: TrainSettings, kept: ModelConfig | None) -> tuple[int, ...]:
    own = base.config.preprocessing.input_size[1:]
    asked = sides(settings.image_size) if settings.image_size else own if base.size_given else None
    if kept and asked in (None, kept.preprocessing.input_size[1:]):
        return kept.preprocessing.input_size[1:]
    if asked:
        return _in_whole_patches(base.config, asked)
    found = image_sizes(train, range(min(len(train), _MEASURED)))
    low, aspect, high = np.quantile(found[:, 1] / found[:, 0], (0.25, 0.5, 0.75), method="lower").tolist()
    if settings.fit == "crop" or low <= 1 <= high or max(aspect, 1 / aspect) < _NEARLY_SQUARE:
        aspect = 1  # upright and lying images together are best served by a square too
    typical = min(np.quantile(found.min(axis=1), 0.5, method="lower"), base.largest_side)
    size = default_size(base.config, int(typical), aspect, _FINER if settings.effort == "high" else 1)
    log.info(
        "Image size: %s, for training images of about %s; %s. --image-size changes it.",
        _text(size),
        _text(tuple(np.quantile(found, 0.5, axis=0, method="lower").tolist())),
        "that is the model's own" if size == own else f"the model's own is {_text(own)}",
    )
    return size


def default_size(config: ModelConfig, typical: int, aspect: float = 1, zoom: float = 1) -> tuple[int, ...]:
    """For images whose short side is `typical`, and whose width is `aspect` times their height."""
    own = config.preprocessing.input_size[1:]
    if (step := side_step(config)) is None:
        return own
    registered, side = get_pretrained_cfg(config.architecture), math.sqrt(math.prod(own))
    if _is_plain_transformer(config):
        narrowest, least = 2 * step, _LEAST_SIDE if "dinov2" in config.architecture else _LEAST_TRANSFORMER_SIDE
        least = least if side > _USUAL_SIDE else _USUAL_SIDE
    else:
        narrowest = max(2 * step, *((registered and registered.min_input_size) or [0]))
        least = max(_LEAST_SIDE, narrowest)
    side = min(side, step * math.ceil(zoom * max(typical, least) / step))
    if aspect == 1:
        return (round(side),) * 2 if own[0] == own[1] else (step * round(side / step),) * 2
    short = step * max(round(side / math.sqrt(max(aspect, 1 / aspect)) / step), math.ceil(narrowest / step))
    long = max(short, step * round(side**2 / short / step))
    return (short, long) if aspect > 1 else (long, short)


def side_step(config: ModelConfig) -> int | None:
    """Of which an input's sides should be multiples. None if its windows or its token mixing are made for one size."""
    patch, registered = outline(config).patch, get_pretrained_cfg(config.architecture)
    if _is_plain_transformer(config):
        return patch
    if registered and not registered.fixed_input_size and "img_size" not in config.model_args:
        return patch if patch and _STRIDE % patch else _STRIDE
    return None


def _is_plain_transformer(config: ModelConfig) -> bool:
    return issubclass(outline(config).kind, VisionTransformer | Eva) and bool(outline(config).patch)


def _in_whole_patches(config: ModelConfig, asked: tuple[int, ...]) -> tuple[int, ...]:
    """A model that cuts its input into patches never sees the strip that is left over."""
    patch = outline(config).patch or 1
    size = tuple(side if side < patch else patch * math.floor(side / patch + 0.5) for side in asked)
    if size != asked:
        log.warning(
            "Image size: %s, not %s, whose edge would be cut off by the model's patches of %d px.",
            *(_text(size), _text(asked), patch),
        )
    return size


def _text(size: tuple[int, ...]) -> str:
    return " x ".join(map(str, size[:1] if len(set(size)) == 1 else size)) + " px"
