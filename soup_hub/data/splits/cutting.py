"""One split everywhere: keep what is given, follow what a run stored, cut what is still missing."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from soup_hub.data.cohort import Cohort, group_hashes, linking_copies
from soup_hub.data.naming import TEST, TRAIN, VALIDATION, fold, is_placeholder
from soup_hub.data.splits.balancing import Codes, deal, scramble
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import SplitSpec
from soup_hub.store.files import NO_HASHES, Hashes

logger = logging.getLogger("soup_hub")

EXCLUDED = "excluded"  # a test patient's samples from sites that are not held out
SITE = "site"  # the column, unless another is named
_SIZES = {TRAIN: 8, VALIDATION: 1, TEST: 1}
_MISSING_CLASS_COST = {TRAIN: 1024.0, VALIDATION: 512.0, TEST: 2.0}
_BINS = 4

_Splits = NDArray[np.object_]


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


def assign_splits(cohort: Cohort, spec: SplitSpec, stored: Sequence[Assignment] = ()) -> Cohort:
    """Fill `splits`. The result follows from the content, `spec` and `stored` (where the earlier one wins)."""
    given = cohort.split_names - {TRAIN}
    _check_spec(spec, given)
    splits = cohort.splits.astype(object)
    following = any(assignment.overlaps(cohort) for assignment in stored)
    if VALIDATION not in given:
        splits[splits == TRAIN] = ""
    if spec.test_sites:
        splits = _hold_out_sites(cohort, spec)
        given = {TEST}
    open_rows = splits == ""
    if open_rows.any():
        pool = cohort.take(open_rows)
        known = [assignment for assignment in stored if assignment.overlaps(pool)]
        following = bool(known)
        wanted = [split for split in _SIZES if split not in given]
        splits[open_rows] = _follow_stored(pool, spec, wanted, known) if known else _cut(pool, spec, wanted)
    result = replace(cohort, splits=splits.astype(str))
    if not (following or cohort.partial) and (open_rows.any() or TRAIN in splits):
        _check_classes(result, was_cut=bool(open_rows.any()))
    return result


def without_validation(cohort: Cohort, spec: SplitSpec) -> Cohort:
    """Nothing is cut: the data's own test split, or the test sites, stay out, and the rest is for training."""
    _check_spec(spec.model_copy(update={"stratify": ()}), cohort.split_names - {TRAIN})
    splits = _hold_out_sites(cohort, spec) if spec.test_sites else cohort.splits
    return replace(cohort, splits=np.where(np.isin(splits, ["", VALIDATION]), TRAIN, splits).astype(str))


def _check_spec(spec: SplitSpec, given: set[str]) -> None:
    if spec.stratify and VALIDATION in given:
        raise SoupError("The data comes with its own splits, so there is no cut to balance. Leave out --stratify.")
    if spec.folds and spec.test_sites:
        raise SoupError("Folds and test sites both choose the test split. Use one of them.")
    if spec.site_column and not spec.test_sites:
        raise SoupError("A site column alone holds no site out. Name the sites for test with --test-sites.")
    if spec.fold >= (spec.folds or 1):
        raise SoupError(f"There is no fold {spec.fold}: folds count from 0, and there are {spec.folds or 'none'}.")
    if given and (spec.folds or spec.test_sites):
        raise SoupError(
            f"The data has its own splits ({', '.join(sorted(given))}), which are kept, so "
            f"{'folds' if spec.folds else 'test sites'} cannot be used. Pass the data without splits."
        )


def linked_units(cohort: Cohort) -> Codes:
    """Rows that must stay together, through a shared group or as copies, get one number."""
    samples, groups = (
        np.unique(hashes, return_inverse=True)[1] for hashes in (linking_copies(cohort), group_hashes(cohort))
    )
    count = len(cohort)
    links = sparse.coo_array((np.ones(count), (samples, count + groups)), shape=(2 * count, 2 * count))
    return connected_components(links, directed=False)[1][samples].astype(np.int64)


def _unit_keys(units: Codes, hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each row, the least hash in its unit."""
    least = np.full(units.max() + 1, np.iinfo(np.uint64).max, dtype=np.uint64)
    np.minimum.at(least, units, hashes)
    return least[units]


def sites_of(cohort: Cohort, column: str) -> NDArray[np.str_]:
    """Each row's, in one spelling."""
    values, spelling = cohort.column(column), dict[str, str]()
    if (blank := np.array([is_placeholder(value) for value in values])).any():
        raise SoupError(f"Column {column!r} gives no site for {first_few(cohort.names[blank])}. Fill it in.")
    return np.array([spelling.setdefault(fold(value), value) for value in values])


def _hold_out_sites(cohort: Cohort, spec: SplitSpec) -> _Splits:
    column = spec.site_column or SITE
    values = sites_of(cohort, column)
    sites = np.array([fold(value) for value in values])
    if unknown := [site for site in spec.test_sites if fold(site) not in sites]:
        raise SoupError(f"Column {column!r} has no site {unknown[0]!r}. It has {first_few(np.unique(values), 30)}.")
    held_out = np.isin(sites, [fold(site) for site in spec.test_sites])
    units = linked_units(cohort)
    linked = np.isin(units, units[held_out])
    if linked.all():
        raise SoupError("Holding out these sites and their patients leaves nothing to train on. Hold out fewer.")
    if (elsewhere := linked & ~held_out).any():
        logger.warning(
            "Leaving out %d samples from other sites, because their patient or image is also at a test site: %s.",
            elsewhere.sum(),
            first_few(cohort.names[elsewhere]),
        )
    return np.where(held_out, TEST, np.where(linked, EXCLUDED, "")).astype(object)


def _cut(pool: Cohort, spec: SplitSpec, wanted: list[str]) -> _Splits:
    units = linked_units(pool)
    voting = pool.labelled if pool.labelled.any() else np.ones(len(pool), dtype=bool)
    kind, by_name = pool.label_kind, np.argsort(np.argsort(pool.label_names))  # the order of a model's head has no say
    classes = kind.strata(kind.renumbered(pool.labels[voting], by_name, len(by_name)))
    keys = _unit_keys(units[voting], pool.ids[voting])
    strata = [_stratum_codes(pool.column(name)[voting]) for name in spec.stratify]
    unlabelled_draw = scramble(_unit_keys(units, group_hashes(pool)), spec.seed)

    cut = np.full(len(keys), TEST, dtype=object)
    rest = np.ones(len(keys), dtype=bool)
    if spec.folds:
        if (count := len(np.unique(keys))) < spec.folds:
            raise SoupError(f"{spec.folds} folds need as many {_unit_name(pool)}, but there are {count}. Use fewer.")
        costs = [_MISSING_CLASS_COST[TEST]] * spec.folds
        rest = deal(keys, classes, strata, [1] * spec.folds, costs, [spec.seed]) != spec.fold
        wanted = [TRAIN, VALIDATION]
    sizes, costs = [_SIZES[split] for split in wanted], [_MISSING_CLASS_COST[split] for split in wanted]
    parts = deal(keys[rest], classes[rest], [codes[rest] for codes in strata], sizes, costs, [spec.seed, spec.fold])
    cut[rest] = np.array(wanted, dtype=object)[parts]

    splits = np.full(len(pool), "", dtype=object)
    splits[voting] = cut
    _follow_units(splits, units)
    drawn = _draw(unlabelled_draw, wanted)
    if spec.folds:
        drawn[(unlabelled_draw >> 32) % spec.folds == spec.fold] = TEST
    return np.where(splits == "", drawn, splits)


def _stratum_codes(values: NDArray[np.str_]) -> Codes:
    distinct, codes = np.unique([fold(value) for value in values], return_inverse=True)
    numbers = np.array([_number(value) for value in distinct])
    numeric = np.isfinite(numbers)
    if numeric.sum() <= _BINS:
        return codes
    # Words among the numbers, such as "NA" or "90+", are strata of their own.
    edges = np.quantile(numbers[codes][numeric[codes]], np.arange(1, _BINS) / _BINS)
    return np.where(numeric, np.searchsorted(edges, numbers), _BINS + np.arange(len(distinct)))[codes]


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return np.nan


def _follow_stored(pool: Cohort, spec: SplitSpec, wanted: list[str], stored: Sequence[Assignment]) -> _Splits:
    units, groups = linked_units(pool), group_hashes(pool)
    splits = np.full(len(pool), "", dtype=object)
    for assignment in stored:
        for hashes, known in ((pool.ids, assignment.samples), (groups, assignment.groups)):
            _look_up(splits, hashes, known)
            _follow_units(splits, units)
    if TEST not in wanted:
        splits[splits == TEST] = TRAIN  # the data's own test split stays as it was given
    if spec.given:
        wanted = [TEST if TEST in wanted else TRAIN]
    return np.where(splits == "", _draw(scramble(_unit_keys(units, groups), spec.seed), wanted), splits)


def _by_caution(names: set[str]) -> list[str]:
    """Train first: whatever touches training data must not be scored."""
    return [split for split in _SIZES if split in names] + sorted(names - {"", *_SIZES})


def _look_up(splits: _Splits, hashes: NDArray[np.uint64], known: Mapping[str, NDArray[np.uint64]]) -> None:
    for split in _by_caution(set(known)):
        splits[(splits == "") & np.isin(hashes, known[split])] = split


def _follow_units(splits: _Splits, units: Codes) -> None:
    for split in _by_caution(set(splits)):
        splits[(splits == "") & np.isin(units, units[splits == split])] = split


def _draw(hashes: NDArray[np.uint64], wanted: list[str]) -> _Splits:
    pattern = np.repeat(np.array(wanted, dtype=object), [_SIZES[split] for split in wanted])
    return pattern[hashes % len(pattern)]


def _unit_name(cohort: Cohort) -> str:
    return f"groups (by {cohort.group_column!r})" if cohort.group_column else "different samples"


def _check_classes(cohort: Cohort, was_cut: bool) -> None:
    in_use = cohort.take(np.isin(cohort.splits, list(_SIZES)))
    for split in (TRAIN, VALIDATION):
        part = cohort.split(split)
        if not len(part) and not in_use.labelled.any():
            raise SoupError(f"There are too few {_unit_name(cohort)} to cut a {split} split. Add data.")
        missing = [name for name in part.missing_classes if cohort.label_kind.exclusive and in_use.has(name).any()]
        if missing and not was_cut:
            names = first_few(map(repr, missing), 20)
            raise SoupError(
                f"The data's {split} split has no sample of {names}. Training and validation must hold every class: "
                "add samples, remove the class, or pass the data without splits."
            )
        if missing:
            units, outside_test = linked_units(cohort), np.isin(cohort.splits, [TRAIN, VALIDATION])
            counts = [f"{name!r} has {len(set(units[outside_test & cohort.has(name)]))}" for name in missing]
            regroup = ", or choose a finer --group-column (`none` splits by image, which inflates scores)"
            raise SoupError(
                f"Training and validation cannot both hold every class. That takes at least two {_unit_name(cohort)} "
                f"per class outside the test split, counting those that share an image or a copy of it as one, and "
                f"{first_few(counts, 20)}. Add data, remove or merge the class{regroup if cohort.group_column else ''}."
            )
