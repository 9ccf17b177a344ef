"""A site's own data. Its samples and its split are fixed when it joins."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.inputs import Geometries
from soup_hub.data.label_kinds import Mask
from soup_hub.data.naming import TEST, TRAIN
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.data.origins import Origin
from soup_hub.data.split_data import SplitData
from soup_hub.data.splits.cutting import linked_units
from soup_hub.errors import SoupError, nearest
from soup_hub.federation.messages import LEAST_PATIENTS
from soup_hub.federation.plan import Plan
from soup_hub.metrics.intervals import Indices
from soup_hub.options.data import CutOptions
from soup_hub.options.federation import FederateOptions
from soup_hub.options.keywords import keywords_of
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import Base, open_base
from soup_hub.sources.loading import open_split_from
from soup_hub.store.files import StoredHashes
from soup_hub.store.runs import DataRecord
from soup_hub.training.preparation import Job, check_samples
from soup_hub.training.running import check_start
from soup_hub.training.settings import check_options

log = logging.getLogger("soup_hub")

# Averaging the sites is like a larger batch, so each takes more and smaller steps than `train` would.
_DEFAULTS = {"cycles": 1, "batch_size": 16}
_JOINED = "joined"  # among the stored hashes: every sample, in whichever split


def training_options(plan: Plan, options: FederateOptions) -> TrainOptions:
    """The plan's keywords, and this site's flags for its data."""
    flags = {each.name: getattr(options, each.name) for each in keywords_of(CutOptions)}
    given = {
        each.name: flags[each.name] for each in keywords_of(CutOptions) if flags[each.name] not in (each.default, ())
    }
    keywords = _DEFAULTS | plan.train.model_dump(exclude_none=True) | given
    model = None if plan.model == Plan.model_fields["model"].default else plan.model
    check_options(training := TrainOptions(model, options.dataset, options.output, **keywords))
    return training


@dataclass(frozen=True)
class SiteData:
    base: Base
    data: SplitData
    volumes: Geometries | None  # when it joins

    @classmethod
    def open(cls, plan: Plan, options: TrainOptions, joined: Origin | None) -> Self:
        base, begun, kept = open_base(options), [joined] if joined else [], open_split_from(options)
        cohort = read_cohort(
            options.dataset,
            options,
            begun or base.origins,
            TRAIN,
            plan.labels,
            model=base.config,
            split_from=kept,
            as_stored=bool(begun),
        )
        if joined and joined.hashes:
            if not (known := np.isin(cohort.ids, joined.hashes.samples[_JOINED])).any():
                raise _changed()
            if not known.all():
                log.warning("%d samples are new since this site joined, and are not used.", (~known).sum())
            cohort, volumes = _with_labels(cohort.take(known), plan), None
        else:
            check_start(options)
            cohort = _with_labels(cohort, plan)
            volumes = check_samples(cohort, base, options)
        return cls(base, open_data(cohort, options, base.origins, TRAIN, split_from=kept, begun=begun), volumes)

    @property
    def base_name(self) -> str:
        """It differs between sites whose base models do."""
        return self.base.digest or self.base.timm_name or self.base.config.architecture

    @property
    def test(self) -> Cohort | None:
        return self.data.part(TEST).cohort if self.data.has_test else None


def hashes_of(job: Job) -> StoredHashes:
    stored = job.history.stored()
    return replace(stored, samples={**stored.samples, _JOINED: np.unique(job.data.cohort.ids)})


def check_unchanged(job: Job, then: DataRecord) -> None:
    now = job.data.record(job.validation, job.history.trained)
    if (now.digests, now.group_column) != (then.digests, then.group_column):
        raise _changed()


def patients_by_class(train: Cohort) -> Indices:
    """Patients who share an image, or a copy of one, count as one."""
    unit = linked_units(train)
    return np.array([len(np.unique(unit[train.has(name)])) for name in train.label_names])


def may_be_in_head(train: Cohort) -> Mask:
    """(C,) for tasks other than classes: the outputs whose fitted weights rest on enough patients."""
    unit = linked_units(train)
    if train.label_kind.name != "multi-label":
        return np.full(len(train.label_names), len(np.unique(unit)) >= LEAST_PATIENTS)
    sides = [[len(np.unique(unit[column == side])) for side in (0, 1)] for column in train.labels.T]
    return np.min(sides, axis=1) >= LEAST_PATIENTS


def may_be_summed(train: Cohort) -> Mask:
    return patients_by_class(train)[train.labels] >= LEAST_PATIENTS


def _with_labels(cohort: Cohort, plan: Plan) -> Cohort:
    if not cohort.labelled.any():
        raise SoupError("The data has no labels. Give it a folder for each class, or name the --label-column.")
    if cohort.roles.grades not in ((), plan.labels):
        raise SoupError("The plan's labels give the order of the grades. Leave out --grades.")
    present = [name for name in cohort.label_names if name not in cohort.missing_classes]
    if unknown := [name for name in present if name not in plan.labels]:
        raise SoupError(
            f"The data has the class {unknown[0]!r}, which the plan lacks. Did you mean "
            f"{nearest(unknown[0], plan.labels)!r}? Rename it, or leave its samples out."
        )
    return replace(cohort.with_labels(plan.labels), partial=True)


def _changed() -> SoupError:
    return SoupError(
        "This is not the data that the site joined with: samples are missing, or have other labels, patients or "
        "splits. Two sums that differ by one patient would reveal that patient, so nothing was sent. Restore the data "
        "and its flags, or end this site's part with 'until' in the plan."
    )
