"""Which column or folder level gives the classes."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby

import numpy as np

from soup_hub.data.columns import (
    FEW,
    LABEL_NAMES,
    SETTING,
    SEVERAL,
    STORAGE,
    UNLABELLED,
    VISIT,
    Column,
    Columns,
    alike,
    are_answers,
    choices,
    counts_up,
    different,
    distinct,
    is_flag,
    is_measure,
    is_origin,
    label_readings,
    name_kind,
    name_patients,
    names_label,
    numbered,
    refines,
)
from soup_hub.data.naming import TRAIN, find_column, fold

ONE_HOT = "one-hot"  # the column that stands for several with a 1 in each row

FINDING_COLUMNS = "finding columns"  # and the one that stands for a column of 0 and 1 for each finding
_MANY = 12  # more numbered folders than this may well be people
_HASH = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f-]{8,}", re.IGNORECASE)
_CLASS_CODE = re.compile(rf"n\d{{8}}|({'|'.join(LABEL_NAMES)})[\W_]*\d+", re.IGNORECASE)  # WordNet's, or class_017
_FINDING = re.compile("diagnos|patholog|histol|disease|finding|outcome|grade|stage|severity|subtype|malig|class|label")


def table_labels(columns: Columns, class_label_columns: Collection[str]) -> list[str]:
    """The columns that may be the label: by their name, else by its last word, else by their type."""
    by_name = [found for name in LABEL_NAMES if (found := find_column(columns, [name]))]
    by_word = list(filter(names_label, columns))
    for candidates in (by_name, [ONE_HOT] * (ONE_HOT in columns), by_word, list(class_label_columns)):
        if varied := [name for name in candidates if len(distinct(columns[name])) > 1]:
            return varied
    return by_name[:1]


def with_folder_labels(from_table: list[str], levels: Columns, columns: Columns) -> list[str]:
    """All that may be the label, where no table outranks the folders."""
    varied = {name: values for name, values in levels.items() if len(distinct(values)) > 1}
    if not (varied or columns):
        return list(levels)[:1]  # a single class
    found = _class_levels(varied, list(levels), only_source=not from_table)
    if found and from_table == [ONE_HOT] and any(SEVERAL in name for name in distinct(columns[ONE_HOT])):
        return found  # beside class folders, columns of yes and no are only traits
    return found + (from_table or (_patient_traits(found[0], varied, columns) if found else []))


def choose_label(candidates: Sequence[str], columns: Columns, expected: Collection[str]) -> str | None:
    """`expected` are a model's classes, which settle the matter if they fit only one column."""
    if expected:
        fitting = [name for name, values in columns.items() if fits(values, expected)]
        # Any column of 0 and 1 fits a model with those classes.
        telling = [name for name in fitting if not all(each.isdigit() for each in distinct(columns[name]))]
        candidates = [name for name in candidates if name in fitting] or telling or candidates
    candidates = different(candidates, columns)
    if len(candidates) > 1:
        raise choices("The classes can be read in more than one way.", label_readings(candidates, columns))
    return candidates[0] if candidates else None


def by_likelihood(columns: Columns) -> list[str]:
    """Those that could be classes, the likeliest first."""

    def doubts(column: str) -> tuple[bool, ...]:
        names = distinct(columns[column])
        is_other = is_measure(column) or is_origin(column) or name_kind(names, STORAGE) or are_ids(names)
        return not _FINDING.search(column), is_other, len(names) > _MANY, "" in columns[column], are_answers(names)

    return sorted(columns, key=doubts)


def class_folders(levels: Columns, columns: Columns, splits: Column, expected: Collection[str]) -> dict[str, Column]:
    """The levels as labels. A held-out split's only folder, as in `val/images`, is no class unless training has it.

    `folder0+dx` is that level, completed by a column that gives the same classes to the files outside them.
    """
    found = {}
    for level, values in levels.items():
        classes = distinct(values[splits == TRAIN])
        for rows in (splits == split for split in distinct(splits) if classes):
            if len(distinct(values[rows])) == 1 and not fits(values[rows], [*classes, *expected]):
                values = np.where(rows, "", values)
        found[level] = values
        for name, cells in columns.items() if len(classes) > 1 else ():
            if fits(cells[values == ""], classes) and (names_label(name) or not classes[0].isdigit()):
                found[f"{level}+{name}"] = np.where(values == "", cells, values)
    return found


def fits(values: Column, expected: Collection[str]) -> bool:
    names = set(map(fold, distinct(values))) - UNLABELLED
    known = set(map(fold, expected))
    if any("|" in name for name in names - known):  # lists of findings, of which the model may know only some
        return not known.isdisjoint("|".join(names).split("|"))
    return bool(names) and names <= known


def finding_readings(columns: Columns, spelling: Mapping[str, str]) -> dict[tuple[str, ...], str]:
    """The columns of 0 and 1 as findings. Some may be traits such as sex, so that is never taken for granted."""
    names = [spelling.get(name, name) for name, values in columns.items() if is_flag(values)]
    flags = tuple(word for name in names for word in ("--label-column", name))
    return {flags: "several findings an image; leave out any column that is none"} if names[1:] else {}


def one_hot(columns: Columns, spelling: Mapping[str, str]) -> Column | None:
    """The classes of adjacent columns that hold one 1 in each row. A row of several gets them all."""
    runs = groupby(columns, lambda name: set() < set(columns[name].tolist()) - {""} <= {"0", "1", "0.0", "1.0"})
    flags: list[str] = max((list(names) for are_flags, names in runs if are_flags), key=len, default=[])
    if len(flags) < 2:
        return None
    ones = np.array([np.char.startswith(columns[name], "1") for name in flags])  # (columns, samples)
    listed = np.any([columns[name] != "" for name in flags], axis=0)
    # A column such as sex may stand at either end.
    spans = [slice(start, len(flags) - cut) for start, cut in ((0, 0), (1, 0), (0, 1), (1, 1))]
    exact = [span for span in spans if len(flags[span]) > 1 and (ones[span].sum(axis=0)[listed] == 1).all()]
    has_several = len(flags) > 2 and ones.sum(axis=0).max() > 1
    if not (exact or has_several):
        return None
    span = (exact or spans)[0]
    names = np.array([spelling[name] for name in flags[span]])
    return np.array([SEVERAL.join(names[row]) for row in ones[span].T], dtype=str)


def _class_levels(varied: Columns, order: list[str], *, only_source: bool) -> list[str]:
    """The highest level that can be the classes, and the next if it is as likely."""
    names = {level: distinct(values) for level, values in varied.items()}
    possible = [level for level in varied if not (are_ids(names[level]) or name_kind(names[level], STORAGE))]
    likely = [n for n in possible if _FINDING.match(fold(names[n][0])) or not name_kind(names[n], VISIT, SETTING)]
    if not likely:  # then the task may be to tell magnifications apart
        return [level for level in list(varied)[:1] if level in possible and only_source]
    if len(likely) == 1:
        return likely
    top, below = likely[:2]
    if refines(varied[below], varied[top]):  # subclasses, or else people
        adjacent = order.index(below) == order.index(top) + 1
        also_likely = adjacent and not numbered(names[below]) and len(names[below]) > len(names[top])
    else:  # it recurs under several parents, as classes do under sites or patients
        most = _MANY if len(_makes(names[below])) > 1 else max(FEW, len(names[top]))
        also_likely = not numbered(names[below]) or len(names[below]) <= most
    return [top, below] if also_likely else [top]


def _patient_traits(level: str, varied: Columns, columns: Columns) -> list[str]:
    """Where this level may be the patients, or lies below them, what a table says of each may be the label."""
    above = list(varied)[: list(varied).index(level)]
    patients = next((name for name in above if are_ids(distinct(varied[name]))), level)
    ids = distinct(varied[patients])
    if patients == level and not (len(ids) > FEW and numbered(ids)):
        return []
    return [
        name
        for name, values in columns.items()
        if 1 < len(distinct(values)) <= _MANY
        and refines(varied[patients], values)
        and not alike(varied[patients], values)
        and (patients == level or not (is_measure(name) or is_origin(name)))
    ]


def are_ids(names: Sequence[str]) -> bool:
    """Patients' names, hashes, or many names of one make that do not simply count the classes."""
    if name_patients(names) or all(map(_HASH.fullmatch, names)):
        return True
    if len(names) <= FEW or 2 * len(_makes(names)) >= len(names) or all(map(_CLASS_CODE.fullmatch, names)):
        return False
    long = all(re.search(r"\d{3}", name) for name in names)
    if all(map(str.isdigit, names)):
        return long and not counts_up(names)
    return long or (len(names) > _MANY and not counts_up(names))


def _makes(names: Sequence[str]) -> set[str]:
    return {re.sub(r"\d+", "0", name) for name in names}
