"""The one place where options, the recipe, the model and the data become a run's settings."""

from accelerate import Accelerator

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError, checked_options
from soup_hub.keywords import several
from soup_hub.models.batchnorm import has_batchnorm
from soup_hub.models.building import shapes
from soup_hub.options.training import TrainOptions
from soup_hub.records.runs import TrainSettings
from soup_hub.training import recipes
from soup_hub.training.base_model import Base


def check_options(options: TrainOptions) -> None:
    """What can be refused without the model and the data."""
    if options.recipe not in recipes.RECIPES:
        raise SoupError(f"There is no recipe {options.recipe!r}. Choose from {', '.join(recipes.RECIPES)}.")
    if (options.workers or 0) < 0:
        raise SoupError("--workers cannot be negative.")
    for flag, values in (("--lr", several(options.lr or ())), ("--seed", several(options.seed))):
        if len(set(values)) < len(values):
            raise SoupError(f"{flag} repeats a value, which would train the same leg twice.")
    if options.freeze_backbone and options.objective == "contrastive":
        raise SoupError("Contrastive pretraining trains the backbone. Leave out --freeze-backbone.")


def resolve_settings(options: TrainOptions, base: Base, cohort: Cohort) -> TrainSettings:
    contrastive, train = options.objective == "contrastive", cohort.split("train")
    defaults = dict(recipes.RECIPES[options.recipe])
    if not has_batchnorm(shapes(base.config)):
        defaults["lr"] = defaults["lr_without_batchnorm"]
    elif (len(train) if contrastive else (train.labels >= 0).sum()) < recipes.SMALL_DATA:
        defaults["lr"] = defaults["lr_on_small_data"]
    if cohort.volumes:
        defaults["image_size"] = None
    if not contrastive and base.keeps_head(cohort.label_names):
        defaults["warmup_epochs"] = 0  # the snapshot is the start
    values = vars(options) | {name: value for name, value in defaults.items() if getattr(options, name, None) is None}

    accelerator = Accelerator()
    values |= {
        "lr": several(values["lr"]),
        "seed": several(options.seed),
        "augmentation": {
            "operations": values["randaugment_ops"],
            "magnitude": values["randaugment_magnitude"],
            "dihedral": values["dihedral"],
            "stain_jitter": values["stain_jitter"],
        },
        "pretrained": base.pretrained,
        "age_column": options.age_column if contrastive else None,
        "mixed_precision": accelerator.mixed_precision,
        "gradient_accumulation": accelerator.gradient_accumulation_steps,
        "processes": accelerator.num_processes,
    }
    with checked_options():
        settings = TrainSettings.model_validate(
            {name: values[name] for name in TrainSettings.model_fields if name in values}
        )
    if settings.min_lr is not None and settings.min_lr > min(settings.lr):
        raise SoupError(f"--min-lr {settings.min_lr:g} is above --lr {min(settings.lr):g}.")
    return settings
