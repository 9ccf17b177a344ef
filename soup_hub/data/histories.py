"""Which split each sample and patient went to, and which of them shaped a model. All are known by hash."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort, group_kind
from soup_hub.data.hashing import hash_bytes
from soup_hub.data.naming import SPLITS, fold
from soup_hub.store.hashes import NO_HASHES, Hashes, StoredHashes

_MOST_LINKED = 3  # patients


@dataclass(frozen=True, eq=False)
class Assignment:
    """Split name to sorted hashes. `groups` is empty where the data had none."""

    samples: Mapping[str, Hashes]
    groups: Mapping[str, Hashes] = field(default_factory=dict)

    @classmethod
    def of(cls, cohort: Cohort) -> "Assignment":
        masks = {str(name): cohort.splits == name for name in np.unique(cohort.splits) if name}
        samples = {name: np.unique(cohort.ids[mask]) for name, mask in masks.items()}
        if cohort.groups is None:
            return cls(samples)
        hashes = group_hashes(cohort)
        return cls(samples, {name: np.unique(hashes[mask]) for name, mask in masks.items()})

    def lists(self, cohort: Cohort) -> NDArray[np.bool_]:
        return np.isin(cohort.ids, np.concatenate([NO_HASHES, *self.samples.values()]))

    def overlaps(self, cohort: Cohort) -> bool:
        """Whether a sample is in common. Groups do not count: unrelated cohorts all have a patient `1`."""
        return bool(self.lists(cohort).any())


def group_hashes(cohort: Cohort) -> Hashes:
    """For each row, a hash of the group column's name and the id. Without groups, each sample is its own group."""
    if cohort.groups is None:
        return cohort.ids
    kind = group_kind(cohort.group_column or "")
    distinct, inverse = np.unique(cohort.groups, return_inverse=True)
    hashes = [hash_bytes(f"{kind}\0{fold(group)}".encode(errors="surrogateescape")) for group in distinct]
    return np.array(hashes, dtype=np.uint64)[inverse]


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


def linking_copies(cohort: Cohort) -> Hashes:
    """For each row, an id that it shares with its copies, where they show that their patients are one.

    A picture that many patients have, such as a blank tile, shows nothing of the kind. Its rows get ids of their own.
    """
    copies = cohort.ids if cohort.copies is None else cohort.copies
    if cohort.groups is None or cohort.roles.literal:
        return copies
    groups = group_hashes(cohort)
    sets, patients = np.unique(np.unique(np.column_stack([copies, groups]), axis=0)[:, 0], return_counts=True)
    return np.where(np.isin(copies, sets[patients > _MOST_LINKED]), copies ^ groups, copies)
