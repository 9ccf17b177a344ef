"""The one place where options, an earlier attempt, the recipe, the model and the data become a run's settings."""

import logging
from typing import Any, Literal, NamedTuple, get_args

from accelerate import Accelerator

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError, checked_options
from soup_hub.models.batchnorm import has_batchnorm
from soup_hub.models.blocks import depth_of
from soup_hub.models.building import argument
from soup_hub.models.outline import outline
from soup_hub.options import recipes
from soup_hub.options.keywords import several
from soup_hub.options.shared import CROP_MODES
from soup_hub.options.training import TrainOptions
from soup_hub.scoring.passes import has_bfloat16
from soup_hub.sources.base_model import Base
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import Cut, Flip, TrainSettings
from soup_hub.tasks import task_of
from soup_hub.training.centring import can_centre
from soup_hub.training.launcher import precision_was_chosen
from soup_hub.training.optimiser import decay_for_depth

log = logging.getLogger("soup_hub")

Undecided = Literal["depth", "pooling", "freezing", "head", "flips", "warp", "stain", "lr"]
# The values that make up `Augmentation`, and its names for them. All but `mirror` are options.
_AUGMENTATION = {
    "randaugment_ops": "operations",
    "randaugment_magnitude": "magnitude",
    "dihedral": "dihedral",
    "mirror": "mirror",
    "stain_jitter": "stain_jitter",
    "warp": "warp",
}


class Resolved(NamedTuple):
    settings: TrainSettings
    undecided: tuple[Undecided, ...]  # left to the trials; until then `settings` has stand-ins


def check_options(options: TrainOptions) -> None:
    """What can be refused without the model and the data."""
    if options.recipe not in recipes.RECIPES:
        raise SoupError(f"There is no recipe {options.recipe!r}. Choose from {', '.join(recipes.RECIPES)}.")
    if (options.workers or 0) < 0:
        raise SoupError("--workers cannot be negative.")
    for flag, what in (("lr", "leg"), ("seed", "leg"), ("model", "model")):
        values = several(getattr(options, flag))
        if any(values.count(value) > 1 for value in values):
            raise SoupError(f"--{flag} repeats a value, which would train the same {what} twice.")
    if len(several(options.model)) > 1 and (options.encoder is not None or options.objective == "contrastive"):
        raise SoupError("--encoder and contrastive pretraining take one --model.")
    if options.freeze_backbone and options.freeze_blocks is not None:
        raise SoupError("--freeze-backbone freezes every block. Leave out --freeze-blocks.")
    if options.lora and options.depth not in (None, "full"):
        raise SoupError("An adapter fits only the whole base model. Leave out --depth or --lora.")
    for name in ("lora", "freeze_backbone", "probe", "layer_decay", "label_smoothing"):
        if options.objective == "contrastive" and getattr(options, name):
            flag = name.replace("_", "-")
            raise SoupError(f"Contrastive pretraining trains the whole backbone, and no head. Leave out --{flag}.")


def resolve_settings(
    options: TrainOptions, base: Base, cohort: Cohort, stored: TrainSettings | None = None
) -> Resolved:
    """Given options win. The others are those `stored` with the run, or else the recipe's."""
    accelerator, contrastive = Accelerator(), options.objective == "contrastive"
    given = {name: value for name, value in vars(options).items() if value is not None}
    if cohort.volumes and (options.fit or isinstance(options.image_size, tuple)):
        raise SoupError("--fit and --image-size HxW are for images, and the data holds volumes. Use --voxel-size.")
    undecided: tuple[Undecided, ...] = ()
    if stored and options.recipe == "default":
        sizes = ("image_size", "voxel_size")  # two ways to say one thing
        values = _as_options(stored) | (dict.fromkeys(sizes) if given.keys() & sizes else {}) | given
    else:
        values, undecided = _from_recipe(options, ({"fit": stored.fit} if stored else {}) | given, base, cohort)
    if options.depth is not None:
        values["cut"] = _given_cut(options.depth, base, cohort, stored.cut if stored else None)
    asked = {*(get_args(Flip) if options.dihedral else ()), *["stain"] * bool(options.stain_jitter)}
    left_out = [move for move in (stored.augmentation.left_out if stored else ()) if move not in asked]
    values |= {
        "lr": several(values["lr"]),
        "seed": several(options.seed),
        "augmentation": {field: values[name] for name, field in _AUGMENTATION.items()}
        | (stored.augmentation.model_dump(include={"tones", "close_ups"}) if stored else {})
        | {"left_out": left_out},
        "pretrained": base.pretrained,
        "lora": values.get("lora", 0),
        "cycles_may_end": values["cycles_may_end"] and options.cycles is None,
        "age_column": options.age_column if contrastive else None,
        "mixed_precision": _precision(options, accelerator, stored),
        "gradient_accumulation": accelerator.gradient_accumulation_steps,
        "processes": accelerator.num_processes,
    }
    with checked_options():
        settings = TrainSettings.model_validate({name: values.get(name) for name in TrainSettings.model_fields})
    if settings.probe and not _can_probe(options, base, cohort):
        raise SoupError("--probe needs pretrained weights, and a new head of one linear layer. Leave it out.")
    if settings.effort == "high" and (options.independent or contrastive or not _has_learned(base)):
        raise SoupError(
            "--effort high fine-tunes pretrained weights, in legs that share a start. It does not go with "
            "--independent, --no-pretrained or contrastive pretraining; more --cycles does."
        )
    if settings.lora and (settings.freeze_backbone or settings.effort == "high" or not _has_learned(base)):
        raise SoupError(
            "--lora adapts pretrained weights. It does not go with --no-pretrained, --freeze-backbone or --effort high."
        )
    if "lr" not in undecided:
        check_rates(settings)
    return Resolved(settings, undecided)


def check_rates(settings: TrainSettings) -> None:
    if settings.min_lr is not None and settings.min_lr > min(settings.lr):
        raise SoupError(f"--min-lr {settings.min_lr:g} is above --lr {min(settings.lr):g}.")


def _as_options(stored: TrainSettings) -> dict[str, Any]:
    augmentation = {name: getattr(stored.augmentation, field) for name, field in _AUGMENTATION.items()}
    return dict(stored) | augmentation


def _from_recipe(
    options: TrainOptions, given: dict[str, Any], base: Base, cohort: Cohort
) -> tuple[dict[str, Any], tuple[Undecided, ...]]:
    adapts, classifies = options.recipe == "default", options.objective == "classification"
    defaults, learned, task = dict(recipes.RECIPES[options.recipe]), _has_learned(base), task_of(cohort)
    defaults["probe"] &= _can_probe(options, base, cohort)
    augments = any(given.get(name) for name in (["dihedral"] if cohort.volumes else _AUGMENTATION))
    cached = adapts and options.freeze_backbone and not augments and _has_linear_head(base)
    depth = depth_of(base.config) if adapts and learned and classifies else None
    if adapts:
        defaults |= recipes.TRANSFORMERS if depth and not task.learns_slowly else {}
        defaults |= {} if (defaults | given)["probe"] else recipes.UNPROBED
        defaults |= {} if learned and classifies else recipes.FROM_SCRATCH
        defaults |= recipes.VOLUMES if cohort.volumes else {}
        defaults |= recipes.VOLUMES_FROM_SCRATCH if cohort.volumes and not learned else {}
        defaults |= recipes.FROZEN if options.freeze_backbone else {}
        defaults |= recipes.PROBED_AND_FROZEN if options.freeze_backbone and (defaults | given)["probe"] else {}
        defaults |= {} if classifies and not cohort.volumes else {"stain_jitter": 0.0}
        defaults |= recipes.UNAUGMENTED if cached else {}
    if options.randaugment_magnitude is not None:  # or it would have no effect
        defaults["randaugment_ops"] = max(1, defaults["randaugment_ops"])
    if cohort.volumes:
        defaults |= {"image_size": None, "fit": "crop"}  # a grid has no fit; this is how it is stored
    if classifies and base.keeps_head(cohort.label_names):  # the snapshot is the start, and stays fit to mix with
        fits = {mode: fit for fit, mode in CROP_MODES.items()}
        defaults |= {"warmup_epochs": 0, "fit": fits[base.config.preprocessing.crop_mode]}
    if defaults["layer_decay"] < 1 and options.layer_decay is None:
        defaults["layer_decay"] = decay_for_depth(base.config, defaults["layer_decay"])
    defaults["select_by"] = defaults["select_by"] if task.name == "classes" else None
    defaults |= {"stain_jitter": 0.0} if cohort.roles.windows else {}  # their colours are no stains
    values = defaults | given
    values["select_by"] = task.metric(values["select_by"])
    own_statistics = has_batchnorm(outline(base.config).shapes) and not options.lora
    depth = None if options.lora else depth  # it is never cut
    values |= {
        "balanced": adapts and classifies and task.balances(values["select_by"]),
        "cached_features": cached,
        "mirror": adapts and cohort.volumes and classifies and values["dihedral"],
        "centred": adapts
        and learned
        and classifies
        and not options.freeze_backbone
        and not own_statistics
        and can_centre(_with_head(base)),
        "warmup_may_end": False,
        "fixed_statistics": bool(options.lora),  # an adapter could not hold them
        "fixed_a": False,
        "cycles_may_end": adapts and learned and classifies,
        "adapted_statistics": adapts and values["probe"] and own_statistics and not options.freeze_backbone,
    }
    stated = {"depth", "global_pool"} & {*(options.model_args or ())}
    may_cut = bool(depth) and _can_probe(options, base, cohort) and not base.is_ours and options.depth != "full"
    is_open: dict[Undecided, bool] = {
        "depth": may_cut and options.depth is None and "depth" not in stated,
        "pooling": may_cut and argument(base.config, "global_pool") == "token" and not stated,
        "freezing": bool(depth) and options.freeze_blocks is None and not options.freeze_backbone,
        "head": values["probe"] or cached,
        "flips": adapts and classifies and values["dihedral"] and options.dihedral is None,
        "warp": adapts and classifies and values["warp"] > 0 and not cohort.volumes,
        "stain": values["stain_jitter"] > 0 and options.stain_jitter is None,
        "lr": values["lr"] is None,
    }
    values["lr"] = values["lr"] or recipes.FROM_SCRATCH["lr"]
    return values, tuple(name for name, undecided in is_open.items() if undecided)


def _given_cut(depth: int | Literal["full"], base: Base, cohort: Cohort, stored: Cut | None) -> Cut | None:
    if depth == "full":
        return None
    name, whole = base.config.architecture, depth_of(base.config)
    if whole is None:
        raise SoupError(f"--depth is for plain transformers, and timm cannot build {name} with fewer blocks.")
    if depth > whole:
        raise SoupError(f"--depth is {depth}, and this {name} has {whole} blocks.")
    if depth < whole and (base.is_ours or base.keeps_head(cohort.label_names)):
        raise SoupError(
            f"A run that leaves from a snapshot keeps its {whole} blocks, so that their runs can be mixed. "
            "Leave out --depth, or give the snapshot as --encoder."
        )
    if stored and stored.depth == depth:
        return stored
    return None if depth == whole else Cut(depth=depth)


def _has_learned(base: Base) -> bool:
    return base.pretrained or base.encoder is not None


def _with_head(base: Base) -> ModelConfig:
    """An encoder is published without any."""
    return base.adapted(("a", "b"), None)


def _has_linear_head(base: Base) -> bool:
    return outline(_with_head(base)).linear_head


def _can_probe(options: TrainOptions, base: Base, cohort: Cohort) -> bool:
    new_head = options.objective == "classification" and not base.keeps_head(cohort.label_names)
    return new_head and _has_learned(base) and _has_linear_head(base)


def _precision(options: TrainOptions, accelerator: Accelerator, stored: TrainSettings | None) -> str:
    """By Accelerate's names."""
    theirs, fast = accelerator.mixed_precision, has_bfloat16(accelerator.device)
    if options.precision:
        wanted = {"float32": "no", "bfloat16": "bf16"}[options.precision]
        if theirs not in ("no", wanted):
            raise SoupError(f"--precision is {options.precision}, but Accelerate is set to {theirs}. Drop one of them.")
        return wanted
    if theirs != "no" or options.recipe == "paper":
        return theirs
    if precision_was_chosen():
        if fast and not stored:
            log.info("Training in float32, as Accelerate is set to. --precision bfloat16 is faster on this hardware.")
        return theirs
    if stored and stored.mixed_precision in ("no", "bf16"):  # the others need Accelerate's loss scaling
        return stored.mixed_precision
    return "bf16" if fast else "no"
