"""The input of a run's model: the size of its images or the grid of its volumes, from the data and the model."""

import logging
import math
from statistics import median_low

from timm import get_pretrained_cfg
from timm.models import Eva, VisionTransformer

from soup_hub.data.cohort import Cohort
from soup_hub.data.grids import grid_of
from soup_hub.data.inputs import Geometries, fit_preprocessing, short_sides
from soup_hub.errors import SoupError
from soup_hub.models.outline import outline
from soup_hub.records.config import ModelConfig
from soup_hub.training.base_model import Base
from soup_hub.training.input_grid import check_shapes, settle_grid

log = logging.getLogger("soup_hub")

_MEASURED = 64  # images; rows are in the order of their hashes, so the first are a fair draw
_GEOMETRY = ("input_size", "voxel_size")
_STRIDE = 32  # of a convolutional network
_LEAST_SIDE = 112  # below this, a pretrained network's last feature map has next to no cells
# A transformer that was trained at one size loses accuracy at a smaller one. DINOv2 was trained on small crops too.
_LEAST_TRANSFORMER_SIDE, _USUAL_SIDE = 224, 256


def adapt_to_data(
    base: Base,
    cohort: Cohort,
    label_names: tuple[str, ...] | None,
    volumes: Geometries | None,
    image_size: int | None = None,
    stored: ModelConfig | None = None,
    voxel_size: float | None = None,
) -> ModelConfig:
    """The config of a run's snapshots. `volumes` is from `check_readable`, and `stored` from a run that goes on."""
    kept = stored or (base.config if base.keeps_head(label_names) and not base.size_given else None)
    if volumes is None:
        if voxel_size:
            raise SoupError("--voxel-size is for volumes, and the data holds images. Use --image-size.")
        config = base.adapted(label_names, _image_size(base, cohort.split("train"), image_size, kept))
    else:
        config = base.adapted(label_names, *_grid(base, cohort, volumes, image_size, voxel_size, kept))
    preprocessing = config.preprocessing
    if stored and all(getattr(stored.preprocessing, name) == getattr(preprocessing, name) for name in _GEOMETRY):
        preprocessing = stored.preprocessing
    return config.model_copy(update={"preprocessing": fit_preprocessing(cohort, preprocessing)})


def _grid(
    base: Base,
    cohort: Cohort,
    volumes: Geometries,
    image_size: int | None,
    voxel_size: float | None,
    kept: ModelConfig | None,
) -> tuple[tuple[int, ...], tuple[float, ...] | None]:
    kept = None if image_size or voxel_size else kept
    adopted = grid_of((kept or base.config).preprocessing)
    if kept and adopted is None:
        check_shapes(cohort, volumes, kept.preprocessing.input_size[1:])
        return kept.preprocessing.input_size[1:], None
    grid, sentence = settle_grid(cohort, volumes, adopted, image_size, voxel_size)
    log.info("%s --voxel-size changes it.", sentence)
    return grid


def _image_size(base: Base, train: Cohort, side: int | None, kept: ModelConfig | None) -> tuple[int, ...]:
    own = base.config.preprocessing.input_size[1:]
    asked = (side, side) if side else own if base.size_given else None
    if kept and asked in (None, kept.preprocessing.input_size[1:]):
        return kept.preprocessing.input_size[1:]
    if asked:
        return _in_whole_patches(base.config, asked)
    typical = median_low(short_sides(train, range(min(len(train), _MEASURED))))
    side = default_side(base.config, typical)
    size = (side, side) if side else own
    log.info(
        "Image size: %s, for training images of about %d px%s. --image-size changes it.",
        _text(size),
        typical,
        f"; the model's own is {_text(own)}" if side else "; that is the model's own",
    )
    return size


def default_side(config: ModelConfig, typical: int) -> int | None:
    """For images whose short side is `typical`. None where the model's own size is best, or its only one."""
    own, model = config.preprocessing.input_size[1:], outline(config)
    registered = get_pretrained_cfg(config.architecture)
    if issubclass(model.kind, VisionTransformer | Eva) and model.patch and min(own) > _USUAL_SIDE:
        step, least = model.patch, _LEAST_SIDE if "dinov2" in config.architecture else _LEAST_TRANSFORMER_SIDE
    elif registered and not registered.fixed_input_size and "img_size" not in config.model_args:
        step = model.patch if model.patch and _STRIDE % model.patch else _STRIDE
        least = max(_LEAST_SIDE, *(registered.min_input_size or [0]))
    else:  # a transformer of the usual size, or a model whose windows or token mixing are made for one size
        return None
    side = step * math.ceil(max(typical, least) / step)
    return side if side < min(own) else None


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
