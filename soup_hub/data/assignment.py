"""Which split each sample and patient went to, by hash, so that a later command can adopt the cut."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort, group_kind
from soup_hub.data.hashing import hash_bytes
from soup_hub.data.naming import fold


@dataclass(frozen=True, eq=False)
class Assignment:
    """Split name to sorted hashes. `groups` is empty where the data had none."""

    samples: Mapping[str, NDArray[np.uint64]]
    groups: Mapping[str, NDArray[np.uint64]] = field(default_factory=dict)

    @classmethod
    def of(cls, cohort: Cohort) -> "Assignment":
        masks = {str(name): cohort.splits == name for name in np.unique(cohort.splits) if name}
        samples = {name: np.unique(cohort.ids[mask]) for name, mask in masks.items()}
        if cohort.groups is None:
            return cls(samples)
        hashes = group_hashes(cohort)
        return cls(samples, {name: np.unique(hashes[mask]) for name, mask in masks.items()})

    def overlaps(self, cohort: Cohort) -> bool:
        """Whether a sample is in common. Groups do not count: unrelated cohorts all have a patient `1`."""
        return any(np.isin(cohort.ids, hashes).any() for hashes in self.samples.values())


def group_hashes(cohort: Cohort) -> NDArray[np.uint64]:
    """For each row, a hash of the group column's name and the id. Without groups, each sample is its own group."""
    if cohort.groups is None:
        return cohort.ids
    kind = group_kind(cohort.group_column or "")
    distinct, inverse = np.unique(cohort.groups, return_inverse=True)
    hashes = [hash_bytes(f"{kind}\0{fold(group)}".encode(errors="surrogateescape")) for group in distinct]
    return np.array(hashes, dtype=np.uint64)[inverse]
