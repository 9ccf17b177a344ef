"""Everything about the data that is settled, and can be refused, before the first step."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.intensities import check_scale
from soup_hub.data.inputs import Geometries, check_readable
from soup_hub.data.naming import tidy
from soup_hub.data.roles.assigning import refuse_without_classes
from soup_hub.data.split_data import SplitData
from soup_hub.data.splits.histories import History
from soup_hub.errors import SoupError, first_few
from soup_hub.models.averaging import State
from soup_hub.models.blocks import cut_config, most_frozen
from soup_hub.models.building import build, head_keys, rescaled_head, shapes
from soup_hub.options.training import TrainOptions
from soup_hub.publishing.terms import choose_terms, terms_beside
from soup_hub.scoring.site_effects import predictive_site
from soup_hub.sources.base_model import Base
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import ModelConfig
from soup_hub.store.disk import is_utf8
from soup_hub.store.licenses import license_id
from soup_hub.store.runs import BaseTerms, OwnLoop, RunRecord, TrainSettings, versions
from soup_hub.tasks import task_of
from soup_hub.tasks.contrastive import Contrastive, read_ages
from soup_hub.tasks.task import Objective
from soup_hub.training.input_size import adapt_to_data
from soup_hub.training.loop import trainable
from soup_hub.training.lora import check_adapter, with_factors
from soup_hub.training.settings import Resolved, Undecided

log = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class Job:
    base: Base
    settings: TrainSettings
    uncut: ModelConfig  # with every block of the base model
    data: SplitData
    train: Cohort
    validation: Cohort | None  # None for contrastive pretraining, and for a run on all patients
    history: History
    undecided: tuple[Undecided, ...] = ()  # left to the trials; until then `settings` has stand-ins
    federated: bool = False  # other sites teach the classes that this one lacks, and try the moves too

    @cached_property
    def config(self) -> ModelConfig:
        """That of the run's snapshots."""
        return cut_config(self.uncut, self.settings.cut)

    @cached_property
    def objective(self) -> Objective:
        settings, train = self.settings, self.train
        if settings.age_column is not None:
            return Contrastive(read_ages(train, settings.age_column), settings.sigma, settings.temperature)
        how = {"balanced": settings.balanced, "federated": self.federated}
        task = task_of(self.config)
        return task.objective(train.labels, self.config.num_classes, smoothing=settings.label_smoothing, **how)

    def with_settings(self, **changes: object) -> "Job":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def own_part(self, state: State) -> State:
        """Of the uncut model's tensors."""
        return {key: state[key] for key in shapes(self.config)}

    def initial_state(self, seed: int) -> State:
        """A new head gives outputs around the targets' mean."""
        state, scale = self.own_part(self.base.initial_state(self.uncut, seed)), self.objective.scale
        state = with_factors(state, self.base, self.config, self.settings)
        is_new = not self.base.keeps_head(self.config.label_names)
        return rescaled_head(state, self.config, *scale) if scale and is_new else state

    def record(self, run_id: str, license: str | None) -> RunRecord:
        return run_record(
            run_id, license, self.base, self.config, self.data, self.validation, self.history, self.settings
        )


def run_record(
    run_id: str,
    license: str | None,
    base: Base,
    config: ModelConfig,
    data: SplitData,
    validation: Cohort | None,
    history: History,
    settings: TrainSettings | OwnLoop,
) -> RunRecord:
    """Before its first snapshot."""
    return RunRecord(
        id=run_id,
        architecture=config.architecture,
        base_model=base.hub_id,
        base_digest=base.digest,
        **choose_terms(license, _parents(base), data.cohort)._asdict(),
        history_complete=history.complete,
        data=data.record(validation, history.trained),
        site=predictive_site(data.cohort, column=data.spec.site_column),
        settings=settings,
        snapshots=(),
        versions=versions(),
    )


def with_classes_of(base: Base, cohort: Cohort, stored: ModelConfig | None) -> Cohort:
    """Data that lacks some of a snapshot's classes takes them all, so that its head is kept.

    `stored` is from a run that goes on, which keeps the classes that it has.
    """
    names = (base.config.label_names if base.snapshot else None) or ()
    lacking = [name for name in names if tidy(name) not in cohort.label_names]
    if (
        base.config.task != cohort.label_kind.name
        or not lacking
        or len(names) - len(lacking) < len(cohort.label_names)
        or not cohort.has_classes
    ):
        return cohort
    if stored and stored.num_classes != len(names):
        return cohort
    log.warning(
        "The data has no samples of %s. The snapshot's head is kept, but training here makes it forget those classes "
        "in part, and nothing here tests them. For a new head, give the snapshot as --encoder too.",
        first_few(lacking),
    )
    return cohort.with_labels(names)


def check_samples(cohort: Cohort, base: Base, options: TrainOptions) -> Geometries | None:
    """Decode every sample, and see that the model takes their kind. Returns the geometries of volumes."""
    if odd := [name for name in cohort.label_names if not is_utf8(name)]:
        raise SoupError(f"The name of the class {odd[0]} is not UTF-8, so a model cannot store it. Rename its folder.")
    volume_shape = check_readable(cohort)
    if cohort.volumes != (len(base.config.preprocessing.input_size) == 4):
        kind, other = ("volumes", "densenet121_3d") if cohort.volumes else ("images", "resnet18.a1_in1k")
        raise SoupError(f"The data holds {kind}, which {base.config.architecture} cannot take. Try --model {other}.")
    if options.objective != "contrastive" and not cohort.partial:
        refuse_without_classes(cohort)
    return volume_shape


def prepare(
    data: SplitData,
    base: Base,
    resolved: Resolved,
    volume_shape: Geometries | None,
    stored: ModelConfig | None = None,
    *,
    config: ModelConfig | None = None,
    validates: bool = True,
) -> Job:
    """`config` is given where several runs have to agree on it. Unless it `validates`, a run scores nothing."""
    settings, undecided = resolved
    cohort, contrastive = data.cohort, settings.objective == "contrastive"
    train, validation = cohort.split("train"), None
    if not contrastive:
        train = train.take(train.labelled)
    if validates and not contrastive:
        part = data.part("validation", selecting=True)
        validation = part.cohort
        if part.left_out:
            log.warning(
                "Left out of validation: %d samples that training sees, or whose patients it sees.", part.left_out
            )
    if not len(train):
        raise SoupError("The data has no train split.")
    if validates:
        _describe(cohort)

    if config is None:
        names = None if contrastive else cohort.label_names
        config = adapt_to_data(base, cohort, names, volume_shape, settings, stored)
        check_scale(cohort, config.preprocessing.intensity_scale)
        _check_runs(config, settings)
    history = data.history("this run", base.origins, train, None)
    job = Job(base, settings, config, data, train, validation, history, undecided)
    if settings.freeze_blocks > (most := most_frozen(job.config)):
        raise SoupError(
            f"--freeze-blocks can be {most} at most in this model. --freeze-backbone trains the head alone."
        )
    if settings.lora:
        check_adapter(trainable(job.config, settings)[0], base, job.config)
    _ = job.objective  # which refuses bad ages now
    return job


def _parents(base: Base) -> list[Ingredient | BaseTerms]:
    """Where the first weights come from, unless they are random."""
    if isinstance(model := base.snapshot or base.encoder, Ingredient):
        return [model]
    if base.pretrained:
        return [BaseTerms(repo=base.hub_id, license=license_id(base.config.license))]
    return [terms_beside(base.encoder)] if isinstance(base.encoder, Path) else []


@torch.no_grad()
def _check_runs(config: ModelConfig, settings: TrainSettings) -> None:
    size = config.preprocessing.input_size
    if config.task == "regression" and all(len(shapes(config)[key]) > 1 for key in head_keys(config)):
        raise SoupError(
            f"The head of {config.architecture} has no bias, which a measurement needs. Use another --model."
        )
    # BatchNorm cannot train on a batch of one whose feature maps have shrunk to a point.
    alone = settings.batch_size == 1 and settings.objective == "classification" and not settings.freeze_backbone
    try:
        build(config).train(alone)(torch.zeros(1, *size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise SoupError(
            f"{config.architecture} cannot train on inputs of {size}: {error}\n"
            f"Try larger inputs{', or a --batch-size above 1' if alone else ''}."
        ) from error


def _describe(cohort: Cohort) -> None:
    sizes = []
    for split in ("train", "validation", "test"):
        part = cohort.split(split)
        groups = "" if part.groups is None else f" ({part.group_count} groups)"
        sizes.append(f"{len(part)} {split}{groups}")
        missing = part.missing_classes
        if missing and part.labelled.any():
            log.warning("The %s split has no samples of: %s.", split, ", ".join(missing))
    log.info("Split by %s: %s.", cohort.group_column or "image", ", ".join(sizes))
