"""Keeping a stored split without its model: that of `--split-from`, and that of a run that goes on."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.cutting import assign_splits
from soup_hub.data.histories import Assignment
from soup_hub.data.naming import SPLITS, TRAIN, VALIDATION
from soup_hub.data.origins import Origin
from soup_hub.data.tracing import history_of
from soup_hub.data.withholding import revealed
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import SplitSpec
from soup_hub.options.shared import Source
from soup_hub.sources.ingredients import Unusable
from soup_hub.sources.loading import open_source
from soup_hub.store.hashes import NO_HASHES, Hashes

log = logging.getLogger("soup_hub")

OWN_SHARE = 0.1  # a few shared tiles do not make another cohort a model's own


def shares_samples(ids: Hashes, stored: Mapping[str, Hashes]) -> bool:
    """Whether a model's samples are a fair part of the data, or mostly in it."""
    listed = np.concatenate(list(stored.values()))
    return bool(np.isin(ids, listed).mean() >= OWN_SHARE or np.isin(listed, ids).mean() >= 0.5)


def open_kept(source: Source) -> Origin:
    """The run or soup whose split is to be kept."""
    try:
        origin = open_source(source)[0].origin
    except Unusable as error:
        raise SoupError(f"--split-from takes a run or a soup. {error}") from error
    if origin.record is None:
        raise SoupError(f"--split-from takes a run or a soup, and {origin.shown} has no training record.")
    if origin.hashes is None:
        raise SoupError(
            f"{origin.shown} holds no sample hashes, so --split-from cannot tell its split. Name its local folder, or "
            "push it with --share-hashes."
        )
    if VALIDATION not in origin.hashes.samples:
        raise SoupError(
            f"{origin.shown} held no validation split out, so --split-from has none to keep. Name another run, such "
            "as one fold of a cross-validation."
        )
    return origin


def kept_split(source: Source, cohort: Cohort, asked: SplitSpec | None) -> tuple[SplitSpec, Assignment]:
    """How that run was cut, and where its samples and patients went. `asked` is what other options ask for."""
    origin, shown = open_kept(source), os.fspath(source)
    assignment = history_of(origin, cohort).assignment
    assert origin.record is not None
    assert assignment is not None
    spec = revealed(origin.record.data, cohort.ids, cohort.columns).split
    if asked not in (None, spec, SplitSpec(seed=spec.seed)):
        raise SoupError(
            f"--split-from keeps the split of {shown}, and --split-seed, --stratify, --test-sites or --folds asks for "
            "another. Leave one of them out."
        )
    known = assignment.lists(cohort)
    if not shares_samples(cohort.ids, assignment.samples):
        raise SoupError(
            f"{shown} knows {known.sum():,} of these {len(cohort):,} samples, so its split is not of this data. "
            "Leave out --split-from, or name a run on this data."
        )
    agrees = cohort.splits == ""
    for split in SPLITS:
        given = TRAIN if split == VALIDATION and VALIDATION not in cohort.splits else split  # it is cut from train
        agrees |= (cohort.splits == given) & np.isin(cohort.ids, assignment.samples.get(split, NO_HASHES))
    if (moved := known & np.isin(cohort.splits, SPLITS) & ~agrees).any():
        raise SoupError(
            f"The data's own splits put {moved.sum():,} samples elsewhere than {shown} does: "
            f"{first_few(sorted(cohort.names[moved]), 3)}. Leave out --split-from to keep the data's, or add "
            "--split-column none to keep the run's."
        )
    log.info("Keeping the split of %s for %s samples; %s are new.", shown, f"{known.sum():,}", f"{(~known).sum():,}")
    return spec, assignment


def begun_split(run: Origin, cohort: Cohort, asked: SplitSpec | None) -> tuple[Cohort, SplitSpec] | None:
    """The data as this run split it, unless the data has changed or another cut is `asked` for."""
    assert run.record is not None
    data, assignment = run.record.data, history_of(run, cohort).assignment
    if assignment is not None and asked in (None, data.split, SplitSpec(seed=data.split.seed)):
        with suppress(SoupError):  # other data: cutting it anew will say what differs
            split = assign_splits(cohort, data.split, [assignment])
            if all(
                split.split(name).digest == data.digests.get(name) for name in {TRAIN, *data.digests} - {VALIDATION}
            ):
                return split, data.split
    return None
