"""What `open_data` returns: the parts that may be scored, and the record of a new model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.copies.search import fingerprints
from soup_hub.data.leaks import Scorable, cleared, scorable
from soup_hub.data.naming import TRAIN
from soup_hub.data.origins import Origin
from soup_hub.data.roles.private_names import real_split_name
from soup_hub.data.splits.cutting import Assignment, without_validation
from soup_hub.data.splits.histories import History, Seen, history_of
from soup_hub.options.data import SplitSpec
from soup_hub.store.runs import DataRecord


@dataclass(frozen=True)
class SplitData:
    """A cohort with its splits, and what each model's history says about it."""

    cohort: Cohort
    wanted: str  # the split that was asked for, or "all"
    spec: SplitSpec
    histories: Mapping[Origin, History]

    @classmethod
    def of(cls, cohort: Cohort, origins: Iterable[Origin], spec: SplitSpec | None = None) -> "SplitData":
        """For an open cohort whose splits were set by hand, as a fold's are."""
        return cls(cohort, TRAIN, spec or SplitSpec(), {origin: history_of(origin, cohort) for origin in origins})

    def without_validation(self, spec: SplitSpec) -> "SplitData":
        """Nothing is cut: the data's own test split, or the test sites, stay out, and the rest is for training."""
        return self.of(without_validation(self.cohort, spec), self.histories, spec)

    @property
    def has_test(self) -> bool:
        """Whether labelled test samples stay out of the wanted split."""
        return self.wanted != "all" and bool(self.cohort.split("test").labelled.any())

    def part(
        self, split: str, origins: Sequence[Origin] | None = None, *, selecting: bool = False, keep_leaked: bool = False
    ) -> Scorable:
        """The samples of `split` that none of these models has seen."""
        histories = [self.histories[origin] for origin in (self.histories if origins is None else origins)]
        split = real_split_name(split, self.cohort)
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
