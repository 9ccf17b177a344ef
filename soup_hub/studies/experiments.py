"""A plan's grid of work, with everything that can be refused settled before the first step."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator

from soup_hub.data.cohort import Cohort, group_hashes
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.data.origins import Origin
from soup_hub.data.roles.assigning import refuse_other_tasks, refuse_without_classes
from soup_hub.data.splits.balancing import scramble
from soup_hub.errors import SoupError, checked_options
from soup_hub.methods import METHODS
from soup_hub.methods.ranking import top_count
from soup_hub.options.data import ReadingOptions
from soup_hub.options.shared import Source
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import Base, open_base
from soup_hub.store.plan_files import locate, locate_model
from soup_hub.store.runs import TrainSettings
from soup_hub.studies.plans import DataSet, Ensembles, Plan, Soups, merged
from soup_hub.training.preparation import check_samples, prepare
from soup_hub.training.settings import Resolved, Undecided, check_options, resolve_settings

ALWAYS_COMPARED = ("ddwa", "uniform")


@dataclass(frozen=True)
class Setup:
    """One model, its options and one cut of the data: what runs have in common besides seed and schedule."""

    options: TrainOptions  # its data set is the opened cohort
    given: Mapping[str, Any]  # the keywords that the plan sets
    base: Base
    settings: TrainSettings
    undecided: tuple[Undecided, ...]
    key: str  # changes with anything that changes the weights, but for `cycles`

    @property
    def epochs(self) -> int:
        """Of one leg, warm-up included."""
        return self.settings.warmup_epochs + self.settings.cycles * self.settings.cycle_epochs


@dataclass(frozen=True)
class Experiment:
    """The unit of resuming: one experiment on one data set, architecture, seed and fold."""

    section: Soups | Ensembles
    dataset: str
    architecture: str
    seed: int
    fold: int | None
    setups: Mapping[str, Setup]  # by group; soups have one, under ""
    path_points: int  # 0 but for the first seed and fold

    @property
    def key(self) -> str:
        measuring = self.section.model_dump(exclude={"train", "groups", "path_points", "sizes", "subsets"})
        setups = [(name, setup.key, setup.settings.cycles) for name, setup in self.setups.items()]
        return key_of(measuring, setups, self.seed, self.path_points, version("soup_hub"))

    @property
    def title(self) -> str:
        fold = "" if self.fold is None else f", fold {self.fold}"
        kind = f"soups, seed {self.seed}" if isinstance(self.section, Soups) else "ensembles"
        return f"{self.dataset}, {self.architecture}, {kind}{fold}"


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say which part of the plan an error is about."""
    try:
        with checked_options():
            yield
    except SoupError as error:
        raise SoupError(f"{place}: {error}") from error


def subset(cohort: Cohort, samples: int, seed: int) -> Cohort:
    """At most `samples` rows, by content and seed alone, with each class and given split keeping its share."""
    draw = scramble(cohort.ids, seed)
    depth = np.zeros(len(cohort))  # how far down its stratum's draw each row comes
    for split, label in set(zip(cohort.splits.tolist(), cohort.labels.tolist(), strict=True)):
        rows = np.flatnonzero((cohort.splits == split) & (cohort.labels == label))
        depth[rows[np.argsort(draw[rows], kind="stable")]] = np.arange(len(rows)) / len(rows)
    return cohort.take(np.sort(np.lexsort([draw, depth])[:samples]))


def expand(plan: Plan, folder: Path, places: Mapping[str, Source]) -> list[Experiment]:
    """`folder` is the plan's. `places` stand in for the paths of the data sets that they name."""
    if unknown := [name for name in places if name not in plan.datasets]:
        raise SoupError(f"--data names {unknown[0]!r}, but the plan's data sets are {', '.join(plan.datasets)}.")
    if plan.soups:
        top_count(plan.soups.top, 1)
        others = [name for name in METHODS if name not in ALWAYS_COMPARED]
        if unknown := [name for name in plan.soups.methods if name not in METHODS]:
            raise SoupError(f"soups.methods: there is no method {unknown[0]!r}. Choose from {', '.join(others)}.")
    sections: list[Soups | Ensembles | None] = [plan.soups, plan.ensembles]
    experiments = []
    for name, dataset in plan.datasets.items():
        place = locate(str(places[name]), Path()) if name in places else locate(dataset.path, folder)
        read = cache(partial(_open, name, place, dataset, merged(plan.train, dataset.train).get("split_seed", 0)))
        for architecture in plan.architectures:
            source = locate_model(architecture.model, folder)
            for section in filter(None, sections):
                layers = plan.train, section.train, dataset.train, architecture.train
                groups, seeds = {"": merged(*layers)}, plan.seeds
                folds = groups[""].get("folds")
                if isinstance(section, Ensembles):
                    groups, seeds = {key: merged(*layers, own) for key, own in section.groups.items()}, seeds[:1]
                for fold in range(folds) if folds else [None]:
                    with naming(f"{architecture.title} on {name}"):
                        setups = {key: _set_up(source, own, read, fold, folder) for key, own in groups.items()}
                    for seed in seeds:
                        points = section.path_points if seed == seeds[0] and not fold else 0
                        experiments.append(Experiment(section, name, architecture.title, seed, fold, setups, points))
    return experiments


def _open(
    name: str,
    place: Source,
    dataset: DataSet,
    seed: int,
    group_column: str,
    group_pattern: str | None,
    origins: tuple[Origin, ...],
) -> Cohort:
    if isinstance(place, Path) and not place.exists():
        raise SoupError(
            f"{name!r} names no folder or file {place}. Correct its path, which is relative to the plan, or pass "
            f"--data {name}=PATH. A data set on the Hub is written hf-hub:OWNER/NAME."
        )
    keywords = dataset.model_dump(exclude={"path", "samples", "train"})
    reading = ReadingOptions(group_column=group_column, group_pattern=group_pattern, **keywords)
    cohort = read_cohort(place, reading, origins, "train")
    refuse_without_classes(cohort)
    refuse_other_tasks(cohort, "study")
    return open_data(subset(cohort, dataset.samples, seed) if dataset.samples else cohort).cohort


def _set_up(model: Source, given: dict[str, Any], read: Callable[..., Cohort], fold: int | None, folder: Path) -> Setup:
    encoder = locate(given["encoder"], folder) if "encoder" in given else None
    # What is compared has to be equally deep and equally long.
    keywords: dict[str, Any] = {"split_seed": 0, "depth": "full", **given, "encoder": encoder, "fold": fold or 0}
    options = TrainOptions(model, None, "", **keywords)  # each run sets its own output, seed and schedule
    check_options(options)
    base = open_base(options)
    cohort = read(options.group_column, options.group_pattern, tuple(base.origins))
    options = replace(options, dataset=cohort)
    data = open_data(cohort, options, base.origins, "train")
    data.part("validation", selecting=True)
    data.part("test")
    options = replace(options, cycles=resolve_settings(options, base, data.cohort).settings.cycles)
    settings, undecided = resolve_settings(options, base, data.cohort)
    key = key_of(
        [base.digest or base.timm_name, base.timm_name, base.pretrained, base.config.model_dump(mode="json")],
        {name: value for name, value in given.items() if name not in ("encoder", "workers", "cycles")},
        [settings.model_dump(mode="json", exclude={"cycles", "mixed_precision"}), undecided],
        Accelerator().mixed_precision,  # not the hardware's choice, which a run keeps on another machine
        [cohort.digest, cohort.label_names, data.cohort.splits.tolist(), group_hashes(data.cohort).tolist(), fold],
    )
    return Setup(options, given, base, settings, undecided, key)


def check_runnable(experiments: Sequence[Experiment], *, weights: bool) -> None:
    """Fail now rather than days into a study, by preparing each kind of run. `weights` also fetches pretrained ones."""
    kinds = {(each.dataset, each.architecture, group): each for each in reversed(experiments) for group in each.setups}
    for (dataset, architecture, group), experiment in kinds.items():
        setup = experiment.setups[group]
        options, base = setup.options, setup.base
        with naming(f"{architecture} on {dataset}"):
            volume_shape = check_samples(options.dataset, base, options)
            data = open_data(options.dataset, options, base.origins, "train")
            job = prepare(data, base, Resolved(setup.settings, setup.undecided), volume_shape)
            if weights:
                job.initial_state(0)
        if (
            isinstance(experiment.section, Ensembles)
            and experiment.fold is None
            and not data.part("test").cohort.has_classes
        ):
            raise SoupError(f"The test split of {dataset!r} holds one class, and ROC-AUC needs two.")
