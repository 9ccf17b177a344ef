"""Which samples a model may be scored on, and how far the figure can be trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort, group_hashes, linking_copies
from soup_hub.data.splits.histories import History, Seen
from soup_hub.errors import SoupError
from soup_hub.store.files import Hashes
from soup_hub.store.results import Scope, Status

MIN_SAMPLES = 10  # fewer than this, after leaving some out, is a refusal


@dataclass(frozen=True)
class Scorable:
    """The part of a split that may be scored."""

    split: str
    cohort: Cohort
    left_out: int
    unlabelled: int
    status: Status
    reason: str

    @property
    def scope(self) -> Scope:
        return Scope(
            split=self.split,
            samples=len(self.cohort),
            status=self.status,
            status_reason=self.reason,
            left_out=self.left_out,
            unlabelled=self.unlabelled,
            group_column=self.cohort.group_column,
            groups=self.cohort.group_count,
            missing_classes=self.cohort.missing_classes,
        )


def scorable(
    cohort: Cohort, split: str, histories: Sequence[History], *, selecting: bool = False, keep_leaked: bool = False
) -> Scorable:
    """Leave out of `split` what any of the models has seen. `selecting`: the scores will choose, not be reported."""
    rows = np.ones(len(cohort), bool) if split == "all" else cohort.splits == split
    labelled = rows & cohort.labelled
    if not labelled.any():
        raise SoupError(f"The {split} split has no labelled samples, so there is nothing to score.")
    seen_by: dict[str, NDArray[np.bool_]] = {}
    for history in histories:  # a folder and a repo can go by one name
        seen_by[history.name] = seen_by.get(history.name, False) | (labelled & _seen(cohort, history, selecting))
    if split not in ("all", "train"):
        seen_by["the train split"] = labelled & with_relatives(cohort, cohort.splits == "train")
    leaked = np.any(list(seen_by.values()), axis=0) if seen_by else np.zeros(len(cohort), bool)
    count, unlabelled = int(leaked.sum()), int((rows & ~labelled).sum())
    if count and keep_leaked:
        reason = f"{count} of these samples, their copies or their patients were seen in training or selection."
        return Scorable(split, cohort.take(labelled), 0, unlabelled, "leaked", reason)

    kept = labelled & ~leaked
    lost_classes = cohort.take(labelled).has_classes and not cohort.take(kept).has_classes
    if count and (kept.sum() < MIN_SAMPLES or lost_classes):
        culprits = ", ".join(f"{name} ({seen.sum()})" for name, seen in seen_by.items() if seen.any())
        where = "data" if split == "all" else f"{split} split"
        relatives = f", or share a {cohort.group_column} with such samples" if cohort.group_column else ""
        raise SoupError(
            f"The {where} has leaked: {count} of its {labelled.sum()} samples were "
            "seen in training or selection, as they are or as copies"
            f"{relatives}, which leaves too few to score. Seen by: {culprits}. Use data that no model has seen, or "
            "train every run on one split."
            + (" To accept a split by image, pass --group-column none." if cohort.group_column else "")
        )
    return Scorable(split, cohort.take(kept), count, unlabelled, *_status(cohort, kept, histories))


def _status(cohort: Cohort, rows: NDArray[np.bool_], histories: Sequence[History]) -> tuple[Status, str]:
    if any(history.assignment is None for history in histories):
        return "unverified", (
            "A model has no training record, or withholds it, so it may have seen these samples. "
            "A repo lists its samples only if it was pushed with --share-hashes."
        )
    if not all(history.overlaps(cohort) for history in histories):
        return "unverified", (
            "A model's training record has no hash in common with this data, which may be new to it or its "
            "training images saved again."
        )
    if not all(history.complete for history in histories):
        return "unverified", (
            "Part of a model's training cannot be checked against these samples or their patients, as when an "
            "ancestor has no record, or a repo was pushed without --share-hashes."
        )
    if doubtful := int((rows & np.any([history.in_doubt(cohort) for history in histories], axis=0)).sum()):
        return "unverified", (
            f"A model's record does not clear {doubtful:,} of these samples, and some of its training images or its "
            "patient ids are missing here, so they may be copies of those images or from the same patients."
        )
    if cohort.patients_unchecked:
        return "unverified", (
            "The data seems to name its patients, and the model's training did not keep them apart. Name the "
            "patients with --group-column, or pass --group-column none if every image is of another patient."
        )
    patients = f", nor on any sample of the same {cohort.group_column}" if cohort.group_column else ""
    return "clean", f"Training hashes show that no model was trained on these samples or their copies{patients}."


def _seen(cohort: Cohort, history: History, selecting: bool) -> NDArray[np.bool_]:
    seen = history.trained if selecting else Seen.union([history.trained, history.selected])
    rows = np.isin(cohort.ids, seen.samples)
    # Ids such as "P1" recur in unrelated cohorts, so they count only in data that the record is about.
    if cohort.groups is not None and history.overlaps(cohort):
        rows |= np.isin(group_hashes(cohort), seen.groups)
    return with_relatives(cohort, rows)


def seen_rows(cohort: Cohort, histories: Iterable[History]) -> NDArray[np.bool_]:
    """Those that any of the models was trained on, with their copies and patients."""
    return np.any([_seen(cohort, history, True) for history in histories], axis=0)


def with_relatives(cohort: Cohort, rows: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """These rows, their copies, every row of their patients, and the copies of those."""
    links, groups = linking_copies(cohort), group_hashes(cohort)
    patients = np.isin(groups, groups[np.isin(links, links[rows])])
    if cohort.roles.literal:
        return patients
    copies = cohort.ids if cohort.copies is None else cohort.copies
    return np.isin(copies, copies[patients])


def cleared(cohort: Cohort, history: History, parents: Sequence[History]) -> Hashes:
    """The samples that are now known to be unrelated to all that shaped a new model, but for having chosen it."""
    related = _seen(cohort, history, False) & (
        _seen(cohort, history, True) | ~np.isin(cohort.ids, history.selected.samples)
    )
    doubtful = np.any([related, *(parent.in_doubt(cohort) for parent in parents)], axis=0)
    return np.unique(cohort.ids[~doubtful])
