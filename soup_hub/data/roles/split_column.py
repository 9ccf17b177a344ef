"""The splits that the data comes with: in its folders, its files or a column."""

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import takewhile

import numpy as np

from soup_hub.data.columns import YES, Column, Columns, choices, distinct, without
from soup_hub.data.listing import TABLE_NAME, Listing
from soup_hub.data.naming import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    find_column,
    fold,
    held_out_in,
    require_column,
    split_in,
    split_word,
    words,
)
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

FILE_NAME = "file name split"  # the column that names such as `test_17.png` give

_NAMED = ("split", "partition", "set", "subset")
_NO_SPLIT = ("--split-column", "none")
_MOST_SPLITS = 6
_MOST_FOLDS = 12  # values of a column in which some are folds and one is `test`


def check_split_names(names: Collection[str], split_map: Mapping[str, str], typed: Iterable[str], wanted: str) -> None:
    """Refuse a --split-map that misses, and splits of which none can give the `wanted` one."""
    if missed := [name for name in typed if fold(name) not in map(fold, names)]:
        raise SoupError(
            f"--split-map names {missed[0]!r}, but the data's splits are: {first_few(names, 20) or 'none'}."
        )
    roles = set(_standard(names, split_map).values()) - {""}
    if wanted in SPLITS and roles - set(SPLITS) and not roles & {TRAIN, wanted}:
        raise SoupError(
            f"The data's splits are {first_few(names, 20)}, and none is known as {wanted}. Give each one that is to be "
            f"used its role, as in: {shlex.join(_map_flags(list(names), {}))}"
        )


def splits_in_names(file_names: Sequence[str]) -> Column | None:
    """If every name speaks of one, and they are not all for training."""
    splits = list(takewhile(bool, map(split_in, file_names)))
    return np.array(splits) if len(splits) == len(file_names) and {TRAIN} < set(splits) else None


def find_splits(listing: Listing, columns: Columns, levels: Columns, roles: Roles) -> tuple[str | None, Column]:
    """The column that gives the splits, if one does, and each sample's split.

    `columns` and `levels` are those that are not the label.
    """
    if fold(roles.split_column or "") == "none":
        return "none", np.full(len(listing.ids), "")
    everything = {**levels, **columns}
    stored = _splits(np.array(listing.splits, dtype=str), roles.split_map, loosely=False)
    if roles.split_column:
        column = require_column(everything, roles.split_column)
        found = _stated(column, everything[column], stored, roles)
        if not set(found.tolist()) & set(SPLITS):
            raise _unknown_values(column, everything[column])
        return column, found if TRAIN in found else np.where(found == "", TRAIN, found)

    readings = {
        name: _stated(name, values, stored, roles)
        for name, values in everything.items()
        if _holds_splits(name, values, roles, is_level=name in levels)
    }
    if _holds_out(stored):
        _refuse_disagreement(listing, stored, without(readings, FILE_NAME))
    readings = {name: found for name, found in readings.items() if _holds_out(found)}
    if _holds_out(stored) or len(readings) > 1:  # files keep their names when they are split anew
        readings = without(readings, FILE_NAME)
    if len({tuple(found.tolist()) for found in readings.values()}) > 1:
        options = {("--split-column", name): first_few(distinct(everything[name])) for name in readings}
        raise choices("Several columns hold splits, and they differ.", {**options, _NO_SPLIT: "cut the data anew"})
    if readings:
        return next(iter(readings.items()))
    if not (_holds_out(stored) or roles.plain_layout):
        _refuse_doubtful(listing, columns, levels)
    return None, stored


def _holds_out(splits: Column) -> bool:
    """A lone `train` is only where unsplit data is kept."""
    return bool(set(splits.tolist()) - {"", TRAIN})


def _stated(column: str, values: Column, stored: Column, roles: Roles) -> Column:
    """The splits by this column. Where it is silent, they are as the samples are stored."""
    stated = _splits(values, roles.split_map, loosely=True)
    for folder in distinct(stored) if column == TABLE_NAME else ():
        # A list can hold out a part of a split folder. A table of the whole folder only describes it, by any name.
        rows = stored == folder
        describes = any((stated[rows] == split).mean() > 0.9 for split in set(distinct(stated)) - {TRAIN})
        stated = np.where(rows & ((stated == TRAIN) | describes), "", stated)
    return np.where(stated == "", stored, stated)


def _holds_splits(column: str, values: Column, roles: Roles, *, is_level: bool) -> bool:
    names = distinct(values)
    if len(names) > _MOST_SPLITS:
        return False
    if set(map(fold, names)) & set(map(fold, roles.split_map)):
        return True
    exact, loose = ({read(each) for each in names} for read in (split_word, split_in))
    if find_column([column], _NAMED) and exact - {None}:
        return True
    if roles.plain_layout:
        return False
    all_speak_of_one = TRAIN in loose and None not in loose and len(loose) > 1
    are_split_names = TRAIN in exact or (bool(exact) and None not in exact)
    return all_speak_of_one or (are_split_names and not is_level)


def _refuse_disagreement(listing: Listing, stored: Column, readings: Columns) -> None:
    for name, stated in readings.items():
        # Another column may well cut the train folder further, but one called `split` claims to be the splits.
        binding = (stored != TRAIN) | (find_column([name], _NAMED) is not None)
        if (differs := binding & (stated != stored)).any():
            raise SoupError(
                f"Column {name!r} disagrees with the split that these samples are stored in: "
                f"{first_few(np.array(listing.names)[differs])}. Correct or remove it, or follow it with "
                f"--split-column {shlex.quote(name)}."
            )


def _refuse_doubtful(listing: Listing, columns: Columns, levels: Columns) -> None:
    """Training on a split that the user meant for testing cannot be undone."""
    for column, values in {**levels, **columns}.items():
        cells = set(values.tolist())
        if not 1 < len(cells) <= _MOST_FOLDS:
            continue
        is_named = find_column([column], _NAMED) or set(words(column)) & set(_NAMED[:2])
        # In a table, `pap test` is only a value.
        telling = (cell for cell in cells if column in levels or split_word(cell) or not split_in(cell))
        if (is_named and len(cells) <= _MOST_SPLITS) or _flagged(column, values) or any(map(held_out_in, telling)):
            raise _unknown_values(column, values)
    unread = [
        name for name, gave in listing.split_tables.items() if gave is not None and (not gave or TABLE_NAME in gave)
    ]
    if unread and not any(listing.splits) and TABLE_NAME not in columns:
        raise SoupError(
            f"{first_few(unread)} may give the data's own splits, but not as one split for each file. "
            "Put them in a table with the columns file_name and split, or cut anew with --split-column none."
        )


def _flagged(column: str, values: Column) -> str | None:
    """The split that a column such as `is_valid` marks with a yes."""
    names, name = distinct(values), column.removeprefix("is")
    if len(names) > 2 or set(map(fold, names)).isdisjoint(YES):
        return None
    return split_in(name) or (held_out_in(name) and TEST)


def _unknown_values(column: str, values: Column) -> SoupError:
    names = sorted(distinct(values), key=lambda name: -int((values == name).sum()))
    flagged = _flagged(column, values)
    yes, no = (TRAIN, TEST) if flagged == TRAIN else (flagged or "", TRAIN)
    flags = _map_flags(names, {name: yes if fold(name) in YES else no for name in names if flagged})
    return choices(
        f"{column!r} may give the data's own splits, but not by their usual names: {first_few(names)}.",
        {("--split-column", column, *flags): "keep them, with these roles or others", _NO_SPLIT: "they are no splits"},
    )


def _map_flags(names: Sequence[str], known: Mapping[str, str]) -> list[str]:
    """A proposal: roles by name where a name has one, and otherwise the first for training and the last for test."""
    roles = dict(known) or {name: role for name in names if (role := split_in(name)) in SPLITS}
    roles |= {name: TEST for name in names if name not in roles and held_out_in(name) and TEST not in roles.values()}
    unknown = [name for name in names if name not in roles]
    if set(roles.values()) <= {TRAIN} and unknown and len(names) > 1:
        roles[unknown.pop()] = TEST
    if TRAIN not in roles.values():
        roles |= dict.fromkeys(unknown, TRAIN)  # the folds beside a test split
        if len(unknown) == 2 and not any(map(held_out_in, names)):  # 0, 1 and 2
            roles[unknown[1]] = VALIDATION
    return [word for name, role in roles.items() for word in ("--split-map", f"{name}={role}")]


def _splits(values: Column, split_map: Mapping[str, str], *, loosely: bool) -> Column:
    names, inverse = np.unique(values, return_inverse=True)
    standard = _standard(names.tolist(), split_map, split_in if loosely else split_word)
    return np.array([standard[name] for name in names.tolist()], dtype=str)[inverse]


def _standard(
    names: Iterable[str], split_map: Mapping[str, str], read: Callable[[str], str | None] = split_word
) -> dict[str, str]:
    """Each name's role. Names that are not known stay, in lower case."""
    mapped = {fold(name): role for name, role in split_map.items()}
    names = set(names)
    # A longer name gives a role only where every name has one: `test_external` beside `test` stays apart.
    if not all(map(read, names - {""})) or len(set(map(split_word, names)) - {None}) > 1:
        read = split_word
    roles = {name: mapped.get(fold(name)) or read(name) or fold(name) for name in names}
    # `eval` means either; read as test, it at least never takes part in a choice.
    free = next((split for split in (TEST, VALIDATION) if split not in roles.values()), "eval")
    return {name: free if role == "eval" else role for name, role in roles.items()}
