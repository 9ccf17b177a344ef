"""Which split counts: the data's own, that of `--split-from`, that of a model of this data, or a new cut."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import choices
from soup_hub.data.naming import SPLITS, TEST, TRAIN, VALIDATION
from soup_hub.data.origins import Origin
from soup_hub.data.roles.private_names import with_real_names
from soup_hub.data.roles.split_column import check_split_names
from soup_hub.data.splits.cutting import Assignment, assign_splits
from soup_hub.data.splits.histories import History, history_of
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import SplitSpec
from soup_hub.store.files import NO_HASHES, Hashes

log = logging.getLogger("soup_hub")

_OWN_SHARE = 0.1  # a few shared tiles do not make another cohort a model's own

# A cut could score a model without a record on its own training images. "ask" offers brew's flags; "cut" is --unseen.
WithoutRecord = Literal["score all", "ask", "cut"]


def choose_split(
    cohort: Cohort,
    histories: Mapping[Origin, History],
    wanted: str,
    asked: SplitSpec | None,
    *,
    split_from: Origin | None,
    without_record: WithoutRecord,
    whole_if_new: bool,
    as_stored: bool,
) -> tuple[Cohort, str, SplitSpec]:
    """The cohort with its splits, the split to use ("all" where a cut would mislead), and how it was cut.

    `asked` is the cut that the options ask for. The keywords are those of `open_data`.
    """
    given = cohort.split_names
    own = [
        (with_real_names(origin.data, cohort.ids, cohort.columns), history.assignment)
        for origin, history in histories.items()
        if origin.record and (history.overlaps(cohort) or (cohort.hub_id and origin.data.hub_id == cohort.hub_id))
    ]
    # Repeating a model's seed does not undo its folds, sites or strata.
    another = None if own and asked == SplitSpec(seed=own[0][0].split.seed) else asked
    spec = another or (own[0][0].split if own else SplitSpec())
    stored = [assignment for data, assignment in own if assignment is not None and another in (None, data.split)]

    # Nothing shows what these were trained on. A run that only withholds its hashes goes by its team's split.
    unknown = [o.shown for o, each in histories.items() if each.assignment is None and not (o.record and stored)]
    if without_record == "cut":
        unknown = []
    elif without_record == "ask":
        if unknown and given == {TRAIN, TEST} and wanted == VALIDATION:
            log.warning("Choosing on a part of train, which the ingredients may have been trained on.")
        unknown = [] if TEST in given else unknown  # its own test split is never cut
    elif as_stored or wanted == TRAIN or stored or asked:
        unknown = []

    is_new = not own or 0 < max(history.lists(cohort).mean() for history in histories.values()) < _OWN_SHARE
    may_score_all = without_record == "score all" and given <= {TRAIN} and wanted in SPLITS
    if split_from:
        spec, assignment = _split_of(split_from, cohort, asked)
        stored, unknown = [assignment], [] if assignment.lists(cohort).all() else unknown
    elif may_score_all and (unknown or (whole_if_new and is_new and not asked)):
        log.warning("The data has no splits and is not known as the model's own, so all of it is scored.")
        if wanted == VALIDATION:  # `basin` also measures BatchNorm statistics, which take no labels, on these
            cohort = replace(cohort, splits=np.full(len(cohort), TRAIN))
        wanted = "all"
    elif whole_if_new and TEST not in given and any(data.sizes.keys() == {TRAIN} for data, _ in own):
        wanted = "all"  # no split was kept for it, so only samples that it has not seen can be scored

    split = _with_split(cohort, wanted, spec, stored)
    if unknown and np.isin(split.splits[split.splits != cohort.splits], list({wanted, TEST} - {TRAIN})).any():
        raise _blind_cut(unknown, has_test=TEST in given, for_brew=without_record == "ask")
    if split_from and wanted == TRAIN and (untaught := split.split(TRAIN).missing_classes):
        raise SoupError(
            f"Under --split-from, no sample of {first_few(untaught)} is for training. Add some, or cut anew."
        )
    return split, wanted, spec


def resumed_split(run: Origin, cohort: Cohort, asked: SplitSpec | None) -> Cohort | None:
    """The data as this run split it, unless the data has changed or another cut is `asked` for."""
    data, assignment = run.data, history_of(run, cohort).assignment
    if assignment is None or not _allows(asked, data.split):
        return None
    try:
        split = assign_splits(cohort, data.split, [assignment])
    except SoupError:  # other data: cutting it anew will say what differs
        return None
    names = {TRAIN, *data.digests} - {VALIDATION}
    return split if all(split.split(name).digest == data.digests.get(name) for name in names) else None


def shares_samples(ids: Hashes, stored: Mapping[str, Hashes]) -> bool:
    """Whether a model's samples are a fair part of the data, or mostly in it."""
    listed = np.concatenate(list(stored.values()))
    return bool(np.isin(ids, listed).mean() >= _OWN_SHARE or np.isin(listed, ids).mean() >= 0.5)


def _allows(asked: SplitSpec | None, stored: SplitSpec) -> bool:
    return asked in (None, stored, SplitSpec(seed=stored.seed))


def _split_of(origin: Origin, cohort: Cohort, asked: SplitSpec | None) -> tuple[SplitSpec, Assignment]:
    """How the run of --split-from was cut, and where its samples and patients went."""
    shown, assignment = origin.shown, history_of(origin, cohort).assignment
    assert assignment is not None
    spec = with_real_names(origin.data, cohort.ids, cohort.columns).split
    if not _allows(asked, spec):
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


def _with_split(cohort: Cohort, wanted: str, spec: SplitSpec, stored: Sequence[Assignment]) -> Cohort:
    """Cut only if `wanted` needs it."""
    if wanted == "all" or wanted in cohort.split_names - {TRAIN}:
        return cohort
    if wanted == TRAIN and not (cohort.has_classes or cohort.partial):  # for pretraining alone: nothing will be scored
        if spec.test_sites or spec.folds:
            raise SoupError(
                "Data without classes is not split, so --test-sites and --folds would hold nothing out. "
                "Leave those samples out of the data, or give it labels."
            )
        return replace(cohort, splits=np.where(cohort.splits == "", TRAIN, cohort.splits))
    check_split_names(cohort.split_names, {}, (), wanted)
    cohort = assign_splits(cohort, spec, stored) if wanted in SPLITS else cohort
    if wanted not in cohort.split_names:
        names = cohort.split_names if cohort.split_names - {TRAIN} else SPLITS
        anew = ", or cut anew with --split-column none" * (wanted == TRAIN)
        raise SoupError(f"The data has no split {wanted!r}. Choose from {', '.join(sorted(names))} and all{anew}.")
    return cohort


def _blind_cut(models: Sequence[str], *, has_test: bool, for_brew: bool) -> SoupError:
    readings: dict[tuple[str, ...], str] = {("--unseen",): "none of these was trained on this data"} if for_brew else {}
    if not has_test:
        readings["--split", "all"] = f"{'choose and score on' if for_brew else 'score'} all of it; nothing is held out"
    else:
        readings["--split", TEST] = "score the data's own test split"
    return choices(
        f"No record shows what {first_few(models, 3)} saw in training, and the data has no "
        f"{'validation split' if has_test else 'splits'} of its own. A cut could score the models on their training "
        "images. Best is to give the data the splits that they were trained with, as folders or as a `split` column. "
        "A run's repo has such a record only if it was pushed with --share-hashes.",
        readings,
    )
