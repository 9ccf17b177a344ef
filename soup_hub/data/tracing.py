"""What a model has seen of the data at hand, including what its repo withholds and what was saved again since."""

from dataclasses import replace
from functools import cache

import numpy as np

from soup_hub.data.cohort import Cohort, group_kind
from soup_hub.data.copies import find_copies, fingerprints, resembles
from soup_hub.data.cutting import assign_splits, without_validation
from soup_hub.data.histories import Assignment, History, Seen
from soup_hub.data.origins import Origin
from soup_hub.data.withholding import revealed, revealed_split
from soup_hub.errors import SoupError
from soup_hub.store.hashes import NO_HASHES, Hashes
from soup_hub.store.runs import DataRecord, RunRecord
from soup_hub.store.soups import SoupRecord


def history_of(origin: Origin, cohort: Cohort) -> History:
    history, record = History(origin.shown), origin.record
    if record is None:
        return history
    data = revealed(record.data, cohort.ids, cohort.columns)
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
    if data.roles is None and data.train_is_all_seen and (grouping is None or data.groups_apart):
        # Format 1 lists no cleared samples, but says that its train split was all that it saw.
        held_out = [hashes for split, hashes in history.assignment.samples.items() if split != "train"]
        history = replace(history, cleared=np.concatenate([NO_HASHES, *held_out]) if origin.hashes else NO_HASHES)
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


def with_copies(cohort: Cohort) -> Cohort:
    if cohort.copies is not None:
        return cohort
    return replace(cohort, copies=cohort.ids if cohort.roles.literal else find_copies(cohort))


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
    if data.reading.literal != cohort.roles.literal:
        cohort = replace(cohort, copies=None, roles=cohort.roles.model_copy(update={"literal": data.reading.literal}))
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
        choosing = cut if record.settings.split == "all" else cut.split(revealed_split(record.settings.split, cut))
        selected = Seen.of(choosing)
        # With both changed, samples that chose the soup may have moved into test.
        complete &= choosing.digest == digests.get("validation") or cut.split("test").digest == digests.get("test")
    return History(name, Assignment.of(cut), Seen.of(cut.split("train")), selected, complete)
