"""The way in: data, under the split that the models were trained with."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import choices
from soup_hub.data.copies import fingerprints
from soup_hub.data.cutting import assign_splits
from soup_hub.data.histories import Assignment, History, Seen
from soup_hub.data.leaks import Scorable, cleared, scorable
from soup_hub.data.naming import SPLITS, TEST, TRAIN, VALIDATION
from soup_hub.data.origins import Origin
from soup_hub.data.own_splits import check_split_names
from soup_hub.data.reading import read_data
from soup_hub.data.stored_splits import OWN_SHARE, begun_split, kept_split
from soup_hub.data.tracing import history_of, with_copies
from soup_hub.data.withholding import revealed, revealed_split
from soup_hub.errors import SoupError, first_few
from soup_hub.options.brewing import BrewOptions
from soup_hub.options.data import DataOptions, SplitSpec
from soup_hub.store.runs import DataRecord

log = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class SplitData:
    """A cohort with its splits, and what each model's history says about it."""

    cohort: Cohort
    wanted: str  # the split that was asked for, or "all"
    spec: SplitSpec
    histories: Mapping[Origin, History]

    @property
    def has_test(self) -> bool:
        """Whether labelled test samples stay out of the wanted split."""
        return self.wanted != "all" and bool((self.cohort.split("test").labels >= 0).any())

    def part(
        self, split: str, origins: Sequence[Origin] | None = None, *, selecting: bool = False, keep_leaked: bool = False
    ) -> Scorable:
        """The samples of `split` that none of these models has seen."""
        histories = [self.histories[origin] for origin in (self.histories if origins is None else origins)]
        split = revealed_split(split, self.cohort)
        return scorable(self.cohort, split, histories, selecting=selecting, keep_leaked=keep_leaked)

    def history(self, name: str, origins: Sequence[Origin], trained: Cohort | None, selected: Cohort | None) -> History:
        """That of a new model, which is made from these and has itself seen the given samples."""
        parents = [self.histories[origin] for origin in origins]
        cohort = self.cohort
        # Unrelated cohorts all have a patient `1`, so ids pass on only from a model of this data.
        parents = [each if each.overlaps(cohort) else each.without_patients() for each in parents]
        history = History(
            name,
            Assignment.of(cohort),
            trained=Seen.union([*(each.trained for each in parents), Seen.of(trained) if trained else Seen()]),
            selected=Seen.union([*(each.selected for each in parents), Seen.of(selected) if selected else Seen()]),
            complete=all(each.complete and each.overlaps(cohort) for each in parents),
            grouping=cohort.grouping,
        )
        ids, prints = cohort.ids, fingerprints(cohort).view(np.uint64).reshape(len(cohort), -1)
        for parent in parents:
            if parent.fingerprints.shape[1:] == prints.shape[1:]:
                ids, prints = np.concatenate([ids, parent.fingerprinted]), np.concatenate([prints, parent.fingerprints])
                ids, first = np.unique(ids, return_index=True)
                prints = prints[first]
        return replace(history, cleared=cleared(cohort, history, parents), fingerprinted=ids, fingerprints=prints)

    def record(self, validation: Cohort | None, trained: Seen) -> DataRecord:
        """`validation` is the part that was scored, which stored logits belong to."""
        parts = {split: self.cohort.split(split) for split in ("train", "validation", "test")}
        parts |= {} if validation is None else {"validation": validation}
        groups, in_train = self.cohort.groups, self.cohort.splits == "train"
        selected = Seen.union(history.selected for history in self.histories.values())
        return DataRecord(
            hub_id=self.cohort.hub_id,
            config_name=self.cohort.config_name,
            group_column=self.cohort.group_column,
            roles=self.cohort.roles,
            groups_declined=self.cohort.roles.group_column == "none",
            groups_apart=groups is not None and not np.isin(groups[~in_train], groups[in_train]).any(),
            split=self.spec,
            train_is_all_seen=bool(
                np.isin(trained.samples, parts["train"].ids).all()
                and np.isin(selected.samples, self.cohort.split("validation").ids).all()
            ),
            sizes={split: len(part) for split, part in parts.items() if len(part)},
            digests={split: part.digest for split, part in parts.items() if len(part)},
        )


def open_split(
    dataset: Any,
    options: DataOptions,
    origins: Sequence[Origin],
    wanted: str,
    label_names: Sequence[str] | None = None,
    *,
    whole_if_new: bool = False,
    as_stored: bool = False,
    begun: Sequence[Origin] = (),
) -> SplitData:
    """Open the data with the `wanted` split, and its classes numbered as `label_names`.

    The first model that was trained on this data sets the roles and the cut, unless the options do. With
    `whole_if_new`, unsplit data that is no model's own is not cut, and "all" is wanted instead.
    `begun` is a run that goes on, with the split that it has.
    """
    cohort = read_data(dataset, options, origins, wanted, label_names, as_stored=as_stored)
    cohort = with_copies(cohort if label_names is None else cohort.with_labels(label_names))
    wanted = revealed_split(wanted, cohort)
    histories = {origin: history_of(origin, cohort) for origin in origins}
    if resumed := begun and not options.split_from and begun_split(begun[0], cohort, options.cut):
        return SplitData(resumed[0], wanted, resumed[1], histories)
    own = [
        (revealed(origin.record.data, cohort.ids, cohort.columns), history.assignment)
        for origin, history in histories.items()
        if origin.record
        and (history.overlaps(cohort) or (cohort.hub_id and origin.record.data.hub_id == cohort.hub_id))
    ]
    familiar = [(data.split, assignment) for data, assignment in own]
    asked = options.cut
    if familiar and asked == SplitSpec(seed=familiar[0][0].seed):
        asked = None  # repeating its seed does not undo its folds, sites or strata
    spec = asked or (familiar[0][0] if familiar else SplitSpec())
    stored = [assignment for cut, assignment in familiar if assignment is not None and asked in (None, cut)]

    is_new = not familiar or 0 < max(history.lists(cohort).mean() for history in histories.values()) < OWN_SHARE
    brewing, unsplit = isinstance(options, BrewOptions), _given(cohort) <= {TRAIN}
    # Nothing shows what these were trained on. A run that only withholds its hashes goes by its team's split.
    unknown = [o.shown for o, each in histories.items() if each.assignment is None and not (o.record and stored)]
    if isinstance(options, BrewOptions):
        if unknown and not options.unseen and _given(cohort) == {TRAIN, TEST} and wanted == VALIDATION:
            log.warning("Choosing on a part of train, which the ingredients may have been trained on.")
        unknown = [] if options.unseen or TEST in _given(cohort) else unknown  # its own test split is never cut
    elif as_stored or wanted == TRAIN or stored or options.cut:
        unknown = []

    if options.split_from:
        spec, assignment = kept_split(options.split_from, cohort, options.cut)
        stored, unknown = [assignment], [] if assignment.lists(cohort).all() else unknown
    elif unsplit and wanted in SPLITS and not brewing and (unknown or (whole_if_new and is_new and not options.cut)):
        log.warning("The data has no splits and is not known as the model's own, so all of it is scored.")
        if wanted == VALIDATION:  # `basin` also measures BatchNorm statistics, which take no labels, on these
            cohort = replace(cohort, splits=np.full(len(cohort), TRAIN))
        wanted = "all"
    elif whole_if_new and "test" not in _given(cohort) and any(data.sizes.keys() == {TRAIN} for data, _ in own):
        wanted = "all"  # no split was kept for it, so only samples that it has not seen can be scored
    split = _with_split(cohort, wanted, spec, stored)
    if unknown and np.isin(split.splits[split.splits != cohort.splits], list({wanted, TEST} - {TRAIN})).any():
        raise _blind_cut(unknown, has_test=TEST in _given(cohort), brewing=brewing)
    if options.split_from and wanted == TRAIN and (untaught := split.split(TRAIN).missing_classes):
        raise SoupError(
            f"Under --split-from, no sample of {first_few(untaught)} is for training. Add some, or cut anew."
        )
    return SplitData(split, wanted, spec, histories)


def _blind_cut(models: Sequence[str], *, has_test: bool, brewing: bool) -> SoupError:
    readings: dict[tuple[str, ...], str] = {("--unseen",): "none of these was trained on this data"} if brewing else {}
    if not has_test:
        readings["--split", "all"] = f"{'choose and score on' if brewing else 'score'} all of it; nothing is held out"
    else:
        readings["--split", TEST] = "score the data's own test split"
    return choices(
        f"No record shows what {first_few(models, 3)} saw in training, and the data has no "
        f"{'validation split' if has_test else 'splits'} of its own. A cut could score the models on their training "
        "images. Best is to give the data the splits that they were trained with, as folders or as a `split` column. "
        "A run's repo has such a record only if it was pushed with --share-hashes.",
        readings,
    )


def _with_split(cohort: Cohort, wanted: str, spec: SplitSpec, stored: Sequence[Assignment]) -> Cohort:
    """Cut only if `wanted` needs it."""
    if wanted == "all" or wanted in _given(cohort) - {TRAIN}:
        return cohort
    if wanted == TRAIN and not cohort.has_classes:  # for pretraining alone: nothing will be scored
        if spec.test_sites or spec.folds:
            raise SoupError(
                "Data without classes is not split, so --test-sites and --folds would hold nothing out. "
                "Leave those samples out of the data, or give it labels."
            )
        return replace(cohort, splits=np.where(cohort.splits == "", TRAIN, cohort.splits))
    check_split_names(_given(cohort), {}, (), wanted)
    cohort = assign_splits(cohort, spec, stored) if wanted in SPLITS else cohort
    if wanted not in _given(cohort):
        names = _given(cohort) if _given(cohort) - {TRAIN} else SPLITS
        anew = ", or cut anew with --split-column none" * (wanted == TRAIN)
        raise SoupError(f"The data has no split {wanted!r}. Choose from {', '.join(sorted(names))} and all{anew}.")
    return cohort


def _given(cohort: Cohort) -> set[str]:
    return set(cohort.splits.tolist()) - {""}
