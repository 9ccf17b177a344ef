"""Which column, folder level or part of the file names tells one patient from another."""

import re
from collections.abc import Sequence

import numpy as np

from soup_hub.data.columns import (
    DATE,
    FEW,
    PATIENT_WORD,
    PEOPLE,
    SETTING,
    VISIT,
    Column,
    Columns,
    are_answers,
    are_many,
    choices,
    counts_up,
    different,
    distinct,
    goes_with,
    group_kind,
    id_key,
    is_free_text,
    is_measure,
    is_origin,
    name_kind,
    name_patients,
    numbered,
    refines,
    repeats,
    subdivides,
    summary,
    without,
)
from soup_hub.data.naming import column_key, is_placeholder, words
from soup_hub.data.roles.ids_in_names import find_ids

FROM_FILE_NAME = "file name id"  # the column that a pattern gives
FOLDER = "patient folder"  # a --group-column that stands for the likeliest level below the classes

_COLUMN, _PATTERN = "--group-column", "--group-pattern"
_PARTS = ("case", "slide")
_PATIENT_IDS = ("pid", "ptid", "patid", "mrn")
_CODE = re.compile(r"(?=.*\d{2})\w*[^\W\d][\w.-]*|\d{6,}|\d+([.-]\d+){3,}")  # HAM_0002954, 1002451, 1.2.840.7
_PATIENT_FOLDER = re.compile(r"(?i)(patient|pat|pt|subject|subj|sub|participant|case|tcga)[\W_]*\w*\d.*")
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d*[1-9]\d*|[\d.]+e[-+]\d+)")


def named_column(columns: Columns) -> str | None:
    """The widest of patient, subject, participant, case and slide."""
    # With both `patient` and `patient_id`, the id is the one that is sure to name a person.
    ranked = sorted(columns, key=lambda column: (not column_key(column).endswith("id"), column))
    return next((column for kind in PEOPLE + _PARTS for column in ranked if group_kind(column) == kind), None)


def find_patients(
    columns: Columns, levels: Columns, file_names: Sequence[str], labels: Column
) -> tuple[str | None, str | None]:
    """The column, or else the pattern. `columns` and `levels` are those that have no other role."""
    readings, sure = _readings(columns, levels, file_names, labels)
    if sure:
        [(flag, value)] = readings
        return (value, None) if flag == _COLUMN else (None, value)
    if readings:
        offers = {flags: summary(ids, "groups") for flags, ids in readings.items()}
        raise choices(
            "The data may name its patients, and a patient in several splits inflates every score.",
            offers | {(_COLUMN, "none"): "every image is of another patient"},
        )
    return None, None


def _readings(
    columns: Columns, levels: Columns, file_names: Sequence[str], labels: Column
) -> tuple[dict[tuple[str, str], Column], bool]:
    """The ids that may be the patients', by the flag that chooses them; and whether there is one that surely is."""
    traits = [values for name, values in columns.items() if is_measure(name) or is_origin(name)]
    known = {name: _without_placeholders(values) for name, values in columns.items()}
    known = {name: ids for name, ids in known.items() if not _names_nobody(name, distinct(ids))}
    everything, named = {**columns, **levels}, named_column(known)

    def by_column(names: Sequence[str]) -> dict[tuple[str, str], Column]:
        return {(_COLUMN, name): everything[name] for name in different(names, everything)}

    if named and _may_be_kinds(known[named]):
        return _readings(without(columns, named), levels, file_names, labels)[0] | by_column([named]), False
    if named and group_kind(named) in PEOPLE:
        return by_column([named]), True
    for name, values in levels.items():
        if all(values) and name_patients(distinct(values), may_be_classes=False):
            return by_column([name]), True

    possible = [name for name, ids in known.items() if _may_be_ids(name, ids, labels, traits)]
    sure = [name for name in possible if _are_surely_ids(name, known[name])]
    sure += [name for name, values in levels.items() if all(values) and _numbered_folders(values) > 3][:1]
    if widest := by_column(_widest(sure, named, everything)):
        return widest, len(widest) == 1

    possible += [name for name, values in levels.items() if _may_be_patient_folders(values, labels)]
    in_names = find_ids(file_names, labels)
    if in_names and in_names[0].sure and all(refines(in_names[0].ids, everything[name]) for name in possible):
        return {(_PATTERN, in_names[0].pattern): in_names[0].ids}, True
    return by_column(possible) | {(_PATTERN, found.pattern): found.ids for found in in_names}, False


def patient_folder(levels: Columns) -> str | None:
    """The level that `FOLDER` stands for."""
    below = {name: values for name, values in levels.items() if int(name.removeprefix("folder")) > 0}
    varied = {name: names for name, values in below.items() if all(values) and len(names := distinct(values)) > 1}
    people = [name for name, names in varied.items() if all(map(_PATIENT_FOLDER.fullmatch, names))]
    with_numbers = [name for name, names in varied.items() if numbered(names) and not name_kind(names, SETTING)]
    return next(iter(people or with_numbers or varied), None)


def _names_nobody(column: str, names: Sequence[str]) -> bool:
    """Yes and no, or free text, unless the header vouches for them."""
    vouched = _called_id(column, names) or (group_kind(column) in PEOPLE and len(names) > 2 and numbered(names))
    return bool(names) and not vouched and (are_answers(names) or is_free_text(column, names))


def _may_be_kinds(ids: Column) -> bool:
    """As `case` and `control`, or 1 and 2, may be."""
    names = list(map(id_key, distinct(ids)))
    return repeats(ids) > 0 and 1 < len(names) <= FEW and (not numbered(names) or names == ["1", "2"])


def _widest(sure: list[str], named: str | None, columns: Columns) -> list[str]:
    """The one kind of id that holds the others, or else all that are left to choose from."""
    if named and (repeats(columns[named]) or not sure):
        return [named, *(name for name in sure if not refines(columns[name], columns[named]))]
    counts = {name: len(distinct(columns[name])) for name in different(sure, columns)}
    ranked = sorted(counts, key=counts.__getitem__)
    nested = all(refines(columns[name], columns[ranked[0]]) for name in ranked)
    # A lesion holds its photos. Something far wider may be a hospital.
    return ranked[:1] if ranked and nested and counts[ranked[-1]] <= 4 * counts[ranked[0]] else ranked


def _may_be_ids(column: str, ids: Column, labels: Column, traits: Sequence[Column]) -> bool:
    """By the column's name, by the look of its values, or by how they are spread."""
    names = distinct(ids)
    if not repeats(ids) or refines(labels, ids) or is_measure(column) or (is_origin(column) and not are_many(ids)):
        return False
    if _called_id(column, names):
        return len(names) > 2 or column_key(column) in _PATIENT_IDS
    are_classes = set(names) <= set(labels.tolist())  # a second opinion
    if are_classes or name_kind(names, SETTING, DATE) or any(map(_FRACTION.fullmatch, names)):
        return False
    coded = all(map(_CODE.fullmatch, names))
    if len(names) <= FEW:
        return coded and len(names) > 2 and (goes_with(ids, labels) or _come_in_runs(ids))
    may_be_quantities = all(name.removesuffix(".0").isdigit() for name in names) and not counts_up(names)
    look_like_ids = (coded and are_many(ids)) if may_be_quantities else (coded or are_many(ids))
    fix_a_trait = any(goes_with(ids, trait) and not refines(trait, ids) for trait in traits)
    return look_like_ids or fix_a_trait or _come_in_runs(ids) or subdivides(ids, labels)


def _are_surely_ids(column: str, ids: Column) -> bool:
    names = distinct(ids)
    looks_like_ids = _called_id(column, names) or all(map(_CODE.fullmatch, names))
    return column_key(column) in _PATIENT_IDS or (looks_like_ids and len(names) > FEW and not is_origin(column))


def _called_id(column: str, names: Sequence[str]) -> bool:
    """`donor_id` and `RID` are. `pat_no` and `StudyID` are if they hold numbers, which `thyroid` does not."""
    if column_key(column) in _PATIENT_IDS or re.search(r"(^|[\W_])u?id$|^.id$", column):
        return True
    of_patient = any(re.fullmatch(PATIENT_WORD, word) for word in words(column))
    return (of_patient or column.endswith("id")) and len(names) > 2 * FEW and numbered(names)


def _come_in_runs(ids: Column) -> bool:
    """A table keeps the rows of a patient together."""
    listed = ids[ids != ""]
    runs = 1 + int((listed[1:] != listed[:-1]).sum())
    return runs == len(set(listed.tolist())) and 2 * runs <= len(listed)


def _numbered_folders(values: Column) -> int:
    """How many there are, if they could each be a patient's."""
    names = distinct(values)
    return len(names) if repeats(values) and numbered(names) and not name_kind(names, SETTING) else 0


def _may_be_patient_folders(values: Column, labels: Column) -> bool:
    names = distinct(values)
    never_ids = name_kind(names, SETTING) and not name_kind(names, DATE)  # 2001 may be a year or a patient
    if never_ids or name_kind(names, VISIT) or refines(labels, values):
        return False
    return _numbered_folders(values) > 2 or are_many(values) or subdivides(values, labels)


def _without_placeholders(values: Column) -> Column:
    return np.where(np.isin(values, list(filter(is_placeholder, set(values.tolist())))), "", values)
