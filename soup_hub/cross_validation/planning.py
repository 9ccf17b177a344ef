"""The folds, and all that can be refused about any of them before the first is trained."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.disk_buffer import SharedDecodings
from soup_hub.data.leaks import Scorable, scorable
from soup_hub.data.naming import SPLITS, TEST, TRAIN
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.data.roles.split_column import check_split_names
from soup_hub.data.splits.cutting import EXCLUDED, SITE, assign_splits, sites_of
from soup_hub.errors import SoupError, first_few
from soup_hub.options.brewing import FOLDS, BrewOptions, CrossValidateOptions, MethodOptions
from soup_hub.options.data import SplitSpec
from soup_hub.options.keywords import several
from soup_hub.options.training import RunOptions, TrainOptions
from soup_hub.sources.base_model import open_base
from soup_hub.store.config import ModelConfig
from soup_hub.store.files import FOLD_RUN
from soup_hub.store.runs import TrainSettings
from soup_hub.training.preparation import Job, check_samples, prepare, with_classes_of
from soup_hub.training.running import check_comparable, check_start, each_model
from soup_hub.training.settings import Resolved, Undecided, check_options, resolve_settings

log = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class Plan:
    whole: Job  # its train split is what the folds share out; each decides what it leaves undecided
    folds: tuple[Job, ...]
    sites: tuple[str, ...]  # that the folds leave out, if they go by site
    test: Scorable | None  # in no fold
    training: TrainOptions  # each run sets its own output
    brewing: BrewOptions  # each fold sets its own source, split and output

    @property
    def cohort(self) -> Cohort:
        return self.whole.data.cohort


@dataclass(frozen=True)
class Begun:
    """How a cross-validation began. It goes on in that way, whatever the defaults are now."""

    settings: TrainSettings
    undecided: tuple[Undecided, ...]
    config: ModelConfig


def make_plans(options: CrossValidateOptions, begun: Sequence[Begun] = ()) -> list[Plan]:
    """One for each --model, on the same folds."""
    if options.by_site and options.folds:
        raise SoupError("--by-site and --folds both make the folds. Use one of them.")
    training = TrainOptions(options.model, None, "", **_part(options, RunOptions))
    check_options(training)
    models = each_model(training)
    if options.final == "average" and len(models) > 1:
        raise SoupError("--final average takes one --model, since each fold would choose its own.")
    if not begun:
        for each in models:
            check_start(each)
    plans = [_plan(options, each, earlier) for each, earlier in zip(models, chain(begun, repeat(None)), strict=False)]
    for jobs in zip(*(plan.folds for plan in plans), strict=True):
        check_comparable(jobs)
    return plans


def _plan(options: CrossValidateOptions, training: TrainOptions, begun: Begun | None) -> Plan:
    base = open_base(training)
    stored = begun.config if begun else None
    read = read_cohort(options.dataset, options, base.origins, TRAIN, model=base.config)
    read = with_classes_of(base, read, stored)
    check_split_names(read.split_names, {}, (), TRAIN)
    volumes = check_samples(read, base, training)
    spec = SplitSpec(
        seed=options.split_seed or 0,
        stratify=several(options.stratify),
        site_column=None if options.by_site and not options.test_sites else options.site_column,
        test_sites=several(options.test_sites),
    )
    data = open_data(replace(read, decodings=SharedDecodings(read.ids)), origins=base.origins).without_validation(spec)
    cohort = data.cohort
    if others := sorted(set(read.splits.tolist()) - {"", *SPLITS}):
        log.warning("Not used: the splits %s. --split-map gives them a role.", first_few(others))
    settings, undecided = resolve_settings(training, base, cohort, begun.settings if begun else None)
    if begun:
        given = {"lr": options.lr, "flips": options.dihedral, "depth": options.depth, "freezing": options.freeze_blocks}
        given |= {"stain": options.stain_jitter}
        undecided = tuple(name for name in begun.undecided if given.get(name) is None)
    elif options.final == "average":  # the folds' soups have to be alike
        undecided = tuple(name for name in undecided if name not in ("depth", "pooling"))
    whole = prepare(data, base, Resolved(settings, undecided), volumes, stored, validates=False)
    test = scorable(cohort, TEST, [*data.histories.values(), whole.history]) if data.has_test else None

    sites = _sites(whole.train, options.site_column or SITE) if options.by_site else ()
    cuts: list[dict[str, Any]] = [{"site_column": options.site_column, "test_sites": (site,)} for site in sites]
    count = options.folds or FOLDS
    cuts = cuts or [{"site_column": None, "test_sites": (), "folds": count, "fold": fold} for fold in range(count)]
    folds, is_uncut = [], not spec.test_sites and set(read.splits.tolist()) <= {"", TRAIN}
    for number, cut in enumerate(cuts):
        name = f"Fold {number}" + (f", which leaves out {sites[number]}" if sites else "")
        log.info("%s:", name)
        try:
            folds.append(_fold(whole, spec.model_copy(update=cut), keeps_spec=is_uncut))
        except SoupError as error:
            raise SoupError(f"{name}: {error}") from error
    brewing = BrewOptions(FOLD_RUN, cohort, **_part(options, MethodOptions))
    # Temperatures come from the other folds, which hold far more patients than a fold's validation split.
    brewing = replace(brewing, select_by=settings.select_by, calibrate=False)
    return Plan(whole, tuple(folds), sites, test, training, brewing)


def _part(options: CrossValidateOptions, kind: Any) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in fields(kind)}


def _sites(labelled: Cohort, column: str) -> tuple[str, ...]:
    sites = tuple(np.unique(sites_of(labelled, column)).tolist())
    if len(sites) < 2:
        raise SoupError(f"--by-site needs two sites or more, and column {column!r} has one. Use --folds instead.")
    return sites


def _fold(whole: Job, spec: SplitSpec, *, keeps_spec: bool) -> Job:
    """Cut as `train` would cut the samples that the folds share. `keeps_spec` where those are all of the data."""
    cohort = whole.data.cohort
    shared = cohort.splits == TRAIN
    splits = np.full(len(cohort), EXCLUDED, dtype=object)
    splits[shared] = assign_splits(cohort.take(shared), spec).splits
    data = replace(whole.data, cohort=replace(cohort, splits=splits.astype(str)))
    data = replace(data, spec=spec if keeps_spec else SplitSpec(seed=spec.seed))
    job = prepare(data, whole.base, Resolved(whole.settings, whole.undecided), None, config=whole.uncut)
    if left_out := data.part(TEST).left_out:
        log.warning("Never scored: %d samples that the start has seen, or that many patients share.", left_out)
    return job
