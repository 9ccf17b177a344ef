"""Which samples and patients shaped a model, all known by hash.

A repo without hashes gives them by repeating its cut, and images that were saved again by their fingerprints.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort, group_hashes
from soup_hub.data.columns import group_kind
from soup_hub.data.copies.search import fingerprints, resembles, with_copies
from soup_hub.data.naming import SPLITS
from soup_hub.data.origins import Origin
from soup_hub.data.roles.private_names import real_split_name, with_real_names
from soup_hub.data.splits.cutting import Assignment, assign_splits, without_validation
from soup_hub.errors import SoupError
from soup_hub.store.files import NO_HASHES, Hashes, StoredHashes
from soup_hub.store.runs import DataRecord, RunRecord
from soup_hub.store.soups import SoupRecord


@dataclass(frozen=True)
class Seen:
    """Samples that shaped a model, and their patients where those are known."""

    samples: Hashes = field(default_factory=NO_HASHES.copy)
    groups: Hashes = field(default_factory=NO_HASHES.copy)

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        return cls(np.unique(cohort.ids), NO_HASHES if cohort.groups is None else np.unique(group_hashes(cohort)))

    @classmethod
    def union(cls, parts: Iterable["Seen"]) -> Self:
        parts = [cls(), *parts]
        return cls(
            np.unique(np.concatenate([part.samples for part in parts])),
            np.unique(np.concatenate([part.groups for part in parts])),
        )


@dataclass(frozen=True)
class History:
    """What a model and its ancestors have seen."""

    name: str  # for the terminal only
    assignment: Assignment | None = None  # None: there is no record
    trained: Seen = field(default_factory=Seen)
    selected: Seen = field(default_factory=Seen)  # what chose a soup's ingredients
    complete: bool = False  # False if an ancestor has no record
    cleared: Hashes = field(default_factory=NO_HASHES.copy)  # shown, when the model was made, to be unrelated to those
    grouping: str | None = None  # the kind of group that it was split by
    fingerprinted: Hashes = field(default_factory=NO_HASHES.copy)
    fingerprints: Hashes = field(default_factory=NO_HASHES.copy)  # a row for each of those

    @classmethod
    def read(cls, name: str, stored: StoredHashes, *, complete: bool) -> Self:
        samples, groups = stored.samples, stored.groups
        splits = ({split: hashes[split] for split in SPLITS if split in hashes} for hashes in (samples, groups))
        trained, selected = (Seen(samples[key], groups.get(key, NO_HASHES)) for key in ("trained", "selected"))
        history = cls(name, Assignment(*splits), trained, selected, complete, samples.get("cleared", NO_HASHES))
        ids, prints = (groups.get(key, NO_HASHES) for key in ("fingerprinted", "fingerprints"))
        if not len(ids) or len(prints) % len(ids):
            return history
        return replace(history, fingerprinted=ids, fingerprints=prints.reshape(len(ids), -1))

    def stored(self) -> StoredHashes:
        assert self.assignment is not None
        samples, groups = (
            {split: hashes[split] for split in SPLITS if split in hashes}
            for hashes in (self.assignment.samples, self.assignment.groups)
        )
        samples |= {"trained": self.trained.samples, "selected": self.selected.samples, "cleared": self.cleared}
        groups |= {"trained": self.trained.groups, "selected": self.selected.groups}
        groups |= {"fingerprinted": self.fingerprinted, "fingerprints": self.fingerprints.ravel()}
        return StoredHashes(samples, groups)

    def overlaps(self, cohort: Cohort) -> bool:
        if self.assignment is not None and self.assignment.overlaps(cohort):
            return True
        return any(np.isin(cohort.ids, seen.samples).any() for seen in (self.trained, self.selected))

    def without_patients(self) -> Self:
        return replace(self, trained=Seen(self.trained.samples), selected=Seen(self.selected.samples))

    def lists(self, cohort: Cohort) -> NDArray[np.bool_]:
        assigned = self.assignment.samples.values() if self.assignment else ()
        return np.isin(cohort.ids, np.concatenate([*assigned, self.trained.samples, self.cleared]))

    def in_doubt(self, cohort: Cohort) -> NDArray[np.bool_]:
        """The rows that could be copies, or of patients, that shaped the model, without that showing here."""
        if not self.complete:
            return np.ones(len(cohort), dtype=bool)
        grouping = cohort.grouping
        all_here = all(np.isin(seen.samples, cohort.ids).all() for seen in (self.trained, self.selected))
        if all_here and self.grouping in (None, grouping):
            return np.zeros(len(cohort), dtype=bool)
        return ~np.isin(cohort.ids, self.cleared if all_here or grouping in (None, self.grouping) else NO_HASHES)


def history_of(origin: Origin, cohort: Cohort) -> History:
    history, record = History(origin.shown), origin.record
    if record is None:
        return history
    data = with_real_names(record.data, cohort.ids, cohort.columns)
    if origin.hashes:
        history = _with_resaved(History.read(origin.shown, origin.hashes, complete=record.history_complete), cohort)
    elif (cut := _repeated_cut(cohort, data)) is not None:
        history = _from_cut(origin.shown, record, cut)
    if history.assignment is None:
        return history
    trained, selected = history.trained, history.selected
    if origin.picked_on_validation:
        stored = history.assignment.samples, history.assignment.groups
        selected = Seen.union([selected, Seen(*(hashes.get("validation", NO_HASHES) for hashes in stored))])
    # Patient ids are never pushed, so they are found through the samples.
    trained, selected = (
        Seen.union([seen, Seen.of(cohort.take(np.isin(cohort.ids, seen.samples)))]) for seen in (trained, selected)
    )
    grouping = None if data.group_column is None else group_kind(data.group_column)
    lists_none_cleared = origin.hashes and "cleared" not in origin.hashes.samples
    if lists_none_cleared and data.train_is_all_seen and (grouping is None or data.groups_apart):
        # Its train split was all that it saw, which clears the others.
        held_out = [hashes for split, hashes in history.assignment.samples.items() if split != "train"]
        history = replace(history, cleared=np.concatenate([NO_HASHES, *held_out]))
    return replace(history, trained=trained, selected=selected, grouping=grouping)


def gives_digests(cohort: Cohort, origin: Origin, data: DataRecord) -> bool:
    """Whether some split has the very samples and labels that the record lists."""
    if origin.hashes is None:
        return _repeated_cut(cohort, data) is not None
    stored = origin.hashes.samples
    return any(
        cohort.take(np.isin(cohort.ids, stored[split])).digest == digest
        for split, digest in data.digests.items()
        if split in stored
    )


def _with_resaved(history: History, cohort: Cohort) -> History:
    """Unknown samples that look like missing ones take their place in the record, but are not cleared."""
    unknown = cohort.take(~history.lists(cohort))
    gone = ~np.isin(history.fingerprinted, cohort.ids)
    if not (len(unknown) and gone.any()):
        return history
    prints = fingerprints(unknown)
    if history.fingerprints.shape[1] * 8 != prints.itemsize:  # images and volumes
        return history
    stored = history.fingerprints.view(prints.dtype).ravel()

    @cache
    def like(key: bytes) -> Hashes:
        rows = np.frombuffer(key, dtype=bool)
        return unknown.ids[resembles(prints, stored[rows])] if rows.any() else NO_HASHES

    def grown(hashes: Hashes) -> Hashes:
        return np.union1d(hashes, like((gone & np.isin(history.fingerprinted, hashes)).tobytes()))

    assert history.assignment is not None
    samples = {split: grown(hashes) for split, hashes in history.assignment.samples.items()}
    trained, selected = (replace(seen, samples=grown(seen.samples)) for seen in (history.trained, history.selected))
    return replace(history, assignment=replace(history.assignment, samples=samples), trained=trained, selected=selected)


def _repeated_cut(cohort: Cohort, data: DataRecord) -> Cohort | None:
    """The recorded cut, made again, if that gives the recorded training digest."""
    if not 0 < data.sizes.get("train", 0) <= len(cohort):
        return None
    if data.roles.literal != cohort.roles.literal:
        cohort = replace(cohort, copies=None, roles=cohort.roles.model_copy(update={"literal": data.roles.literal}))
    cutter = assign_splits if "validation" in data.sizes else without_validation
    try:
        cut = cutter(with_copies(cohort.regrouped(data.group_column)), data.split)
    except SoupError:  # other data, which that cut does not fit
        return None
    return cut if cut.split("train").digest == data.digests.get("train") else None


def _from_cut(name: str, record: RunRecord | SoupRecord, cut: Cohort) -> History:
    # The digests say nothing of what an ancestor or an ingredient saw beyond this training split.
    digests, selected = record.data.digests, Seen()
    complete = record.history_complete and record.data.train_is_all_seen
    if isinstance(record, SoupRecord):
        choosing = cut if record.settings.split == "all" else cut.split(real_split_name(record.settings.split, cut))
        selected = Seen.of(choosing)
        # With both changed, samples that chose the soup may have moved into test.
        complete &= choosing.digest == digests.get("validation") or cut.split("test").digest == digests.get("test")
    return History(name, Assignment.of(cut), Seen.of(cut.split("train")), selected, complete)
