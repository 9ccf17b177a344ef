"""Which column, folder level or part of the file names tells one patient from another."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

import numpy as np

from soup_hub.data.columns import (
    FEW,
    PATIENT_WORD,
    PEOPLE,
    SETTING,
    VISIT,
    Column,
    Columns,
    are_answers,
    choices,
    counts_up,
    different,
    distinct,
    group_kind,
    id_key,
    is_measure,
    is_origin,
    name_kind,
    name_patients,
    numbered,
    refines,
    summary,
    without,
)
from soup_hub.data.listing.sample_files import stem
from soup_hub.data.naming import column_key, is_placeholder, words
from soup_hub.errors import SoupError, first_few

FROM_FILE_NAME = "file name id"  # the column that a pattern gives
FOLDER = "patient folder"  # what format 1 stored for the likeliest level below the classes
# The letters after the number tell slides of one person apart.
BREAKHIS_NAME = re.compile(r"SOB_[BM]_[A-Z]+-(\d+-\d+)[A-Z]*-\d+-\d+")

_COLUMN, _PATTERN = "--group-column", "--group-pattern"
_PARTS = ("case", "slide")
_PATIENT_IDS = ("pid", "ptid", "patid", "mrn")
_CODE = re.compile(r"(?=.*\d{2})\w*[^\W\d][\w.-]*|\d{6,}|\d+([.-]\d+){3,}")  # HAM_0002954, 1002451, 1.2.840.7
_PATIENT_FOLDER = re.compile(r"(?i)(patient|pat|pt|subject|subj|sub|participant|case|tcga)[\W_]*\w*\d.*")
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d*[1-9]\d*|[\d.]+e[-+]\d+)")
_DATE = re.compile(r".*(?<!\d)((19|20)\d\d([\W_]?[01]\d([\W_]?[0-3]\d)?)?|\d\d?[./-]\d\d?[./-]\d{2,4})(?!\d).*")
_TEXT = re.compile(r"(caption|comment|description|impression|note|prompt|question|remark|text)s?")
_PATIENT_ID = rf"(?<![a-z])(?:(?:{PATIENT_WORD}[-_]?|p)\d+|tcga-\w\w-\w{{4}})"
_NAMED_IDS = (f"(?i)({_PATIENT_ID})", r"(?i)(?<![a-z])(id[-_]?\d+)")
_WORD, _GAP = r"[^\W_]+", r"[\W_]+"
_FIRST_WORD = f"^({_WORD})"
_MOST_WORDS = _MOST_MAKES = 8
_SURE = 8  # ids at the start of the names; fewer are asked about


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
    in_names, first_is_sure = _ids_in_names(file_names, labels)
    by_pattern = {(_PATTERN, pattern): in_names[pattern] for pattern in different(in_names, in_names)}
    if first_is_sure:
        flags, ids = next(iter(by_pattern.items()))
        if all(refines(ids, everything[name]) for name in possible):
            return {flags: ids}, True
    return by_column(possible) | by_pattern, False


def patient_folder(levels: Columns) -> str | None:
    """The level that `FOLDER` stands for."""
    below = {name: values for name, values in levels.items() if int(name.removeprefix("folder")) > 0}
    varied = {name: names for name, values in below.items() if all(values) and len(names := distinct(values)) > 1}
    people = [name for name, names in varied.items() if all(map(_PATIENT_FOLDER.fullmatch, names))]
    with_numbers = [name for name, names in varied.items() if numbered(names) and not name_kind(names, SETTING)]
    return next(iter(people or with_numbers or varied), None)


def ids_from_names(pattern: str, file_names: Sequence[str], paths: Sequence[str]) -> Column:
    """The pattern's first group, or else all that it matches: in the file's name, or failing that in its path."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise SoupError(f"--group-pattern {pattern!r} is not a regular expression: {error}.") from error
    found = [search(name) or search(path) for name, path in zip(file_names, paths, strict=True)]
    ids = [next(filter(None, match.groups()), "" if match.re.groups else match[0]) if match else "" for match in found]
    if missed := [path for path, each in zip(paths, ids, strict=True) if not each]:
        raise SoupError(f"--group-pattern {pattern!r} finds no id in {len(missed)} names: {first_few(sorted(missed))}.")
    return np.array(ids, dtype=str)


def is_generic(pattern: str) -> bool:
    """Whether a pattern goes by places and usual words alone, and so quotes no file's name."""
    quoted = re.sub(r"\\.|\[.*?\]|\{.*?\}|\(\?i\)", "", pattern.replace(_PATIENT_ID, ""))
    return pattern in _NAMED_IDS or not re.search(r"\w", quoted)


def _names_nobody(column: str, names: Sequence[str]) -> bool:
    """Yes and no, or free text, unless the header vouches for them."""
    vouched = _called_id(column, names) or (group_kind(column) in PEOPLE and len(names) > 2 and numbered(names))
    return bool(names) and not vouched and (are_answers(names) or _is_free_text(column, names))


def _may_be_kinds(ids: Column) -> bool:
    """As `case` and `control`, or 1 and 2, may be."""
    names = list(map(id_key, distinct(ids)))
    return _repeats(ids) > 0 and 1 < len(names) <= FEW and (not numbered(names) or names == ["1", "2"])


def _widest(sure: list[str], named: str | None, columns: Columns) -> list[str]:
    """The one kind of id that holds the others, or else all that are left to choose from."""
    if named and (_repeats(columns[named]) or not sure):
        return [named, *(name for name in sure if not refines(columns[name], columns[named]))]
    counts = {name: len(distinct(columns[name])) for name in different(sure, columns)}
    ranked = sorted(counts, key=counts.__getitem__)
    nested = all(refines(columns[name], columns[ranked[0]]) for name in ranked)
    # A lesion holds its photos. Something far wider may be a hospital.
    return ranked[:1] if ranked and nested and counts[ranked[-1]] <= 4 * counts[ranked[0]] else ranked


def _may_be_ids(column: str, ids: Column, labels: Column, traits: Sequence[Column]) -> bool:
    """By the column's name, by the look of its values, or by how they are spread."""
    names = distinct(ids)
    if not _repeats(ids) or refines(labels, ids) or is_measure(column) or (is_origin(column) and not _are_many(ids)):
        return False
    if _called_id(column, names):
        return len(names) > 2 or column_key(column) in _PATIENT_IDS
    are_classes = set(names) <= set(labels.tolist())  # a second opinion
    if are_classes or name_kind(names, SETTING, _DATE) or any(map(_FRACTION.fullmatch, names)):
        return False
    coded = all(map(_CODE.fullmatch, names))
    if len(names) <= FEW:
        return coded and len(names) > 2 and (_goes_with(ids, labels) or _come_in_runs(ids))
    may_be_quantities = all(name.removesuffix(".0").isdigit() for name in names) and not counts_up(names)
    look_like_ids = (coded and _are_many(ids)) if may_be_quantities else (coded or _are_many(ids))
    fix_a_trait = any(_goes_with(ids, trait) and not refines(trait, ids) for trait in traits)
    return look_like_ids or fix_a_trait or _come_in_runs(ids) or _subdivides(ids, labels)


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
    return len(names) if _repeats(values) and numbered(names) and not name_kind(names, SETTING) else 0


def _may_be_patient_folders(values: Column, labels: Column) -> bool:
    names = distinct(values)
    never_ids = name_kind(names, SETTING) and not name_kind(names, _DATE)  # 2001 may be a year or a patient
    if never_ids or name_kind(names, VISIT) or refines(labels, values):
        return False
    return _numbered_folders(values) > 2 or _are_many(values) or _subdivides(values, labels)


def _without_placeholders(values: Column) -> Column:
    return np.where(np.isin(values, list(filter(is_placeholder, set(values.tolist())))), "", values)


def _ids_in_names(file_names: Sequence[str], labels: Column) -> tuple[dict[str, Column], bool]:
    """Repeated ids by their patterns, the widest first; and whether that one is sure. Numbered photos have none."""
    if not (len(file_names) and all(file_names)):
        return {}, False
    for pattern, ids in _matches(_NAMED_IDS, file_names):
        if _repeats(ids) and not refines(labels, ids):
            return {pattern: ids}, True
    found = dict(_leading_ids(file_names, labels))
    widest = next(iter(found.values()), None)
    if widest is not None and _mostly_numbered(widest) and len(distinct(widest)) >= _SURE:
        return found, True
    return found | dict(islice(_inner_ids(file_names, labels), 1)), False


def _leading_ids(file_names: Sequence[str], labels: Column) -> Iterator[tuple[str, Column]]:
    """The first words, as in `TCGA-AB-1234-01Z` or `17_left`."""
    # CNV-1016042-1 begins with the class, and a patient may be in several classes.
    after_class = any(len(distinct(ids)) > 1 and refines(labels, ids) for _, ids in _matches([_FIRST_WORD], file_names))
    for pattern, ids in _candidates(_first_words(file_names, skip=after_class), file_names, labels):
        if _mostly_numbered(ids):
            if _repeat_within_classes(ids, file_names, labels) >= 0.1:
                yield pattern, ids
        elif _subdivides(ids, labels) or (_are_many(ids) and _are_codes(ids, r"^\D+$")):
            yield pattern, ids


def _inner_ids(file_names: Sequence[str], labels: Column) -> Iterator[tuple[str, Column]]:
    """A later word, the words after a serial number, or a number that is run together with letters."""
    later = [f"^(?:{_WORD}{_GAP}){{{place}}}({_WORD})" for place in range(1, _longest(file_names))]
    for pattern, ids in _candidates(later, file_names, labels):
        if _are_codes(ids, r"[^\W\d]\d{2}|\d{4}") and _subdivides(ids, labels):
            yield pattern, ids
    if any(10 * _repeats(ids) < len(file_names) for _, ids in _matches([_FIRST_WORD], file_names)):
        for pattern, ids in _candidates(_first_words(file_names, skip=True), file_names, labels):
            if _are_codes(ids, r"[^\W\d_]{2}[\W_]?\d{2}") and 2 * _repeats(ids) >= len(file_names):
                yield pattern, ids
    # Hashes are of many makes, and share numbers by chance.
    if len({re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", name)) for name in file_names}) <= _MOST_MAKES:
        for pattern, ids in _candidates([rf"(?i)({_PATIENT_ID}|\d{{3,}})"], file_names, labels):
            if _repeat_within_classes(ids, file_names, labels) >= 0.25:
                yield pattern, ids


def _matches(patterns: Iterable[str], file_names: Sequence[str]) -> Iterator[tuple[str, Column]]:
    """The patterns that fit every name, with what they find."""
    for pattern in patterns:
        ids = [match[1] for match in takewhile(bool, map(re.compile(pattern).search, file_names)) if match]
        if len(ids) == len(file_names):
            yield pattern, np.array(ids, dtype=str)


def _candidates(patterns: Iterable[str], file_names: Sequence[str], labels: Column) -> Iterator[tuple[str, Column]]:
    """Without what is the class, a date or a size, or is the same in a large part of the names only."""
    for pattern, ids in _matches(patterns, file_names):
        sizes = Counter(ids.tolist())
        if not 2 < len(sizes) < len(ids) or refines(labels, ids):
            continue
        lopsided = max(sizes.values()) > len(ids) * max(0.2, 10 / len(sizes))
        if not (lopsided or name_kind(list(sizes), _DATE, SETTING)):
            yield pattern, ids


def _mostly_numbered(ids: Column) -> bool:
    return bool(np.mean([numbered([name]) for name in ids.tolist()]) >= 0.95)


def _longest(file_names: Sequence[str]) -> int:
    """In words, without the suffix."""
    return min(_MOST_WORDS, max(len(re.findall(_WORD, stem(name) or name)) for name in file_names))


def _first_words(file_names: Sequence[str], *, skip: bool) -> list[str]:
    skipped = f"{_WORD}{_GAP}" * skip
    return [f"^{skipped}((?:[\\W_]*{_WORD}){{1,{count}}})" for count in range(1, _longest(file_names) - skip)]


def _are_codes(ids: Column, code: str) -> bool:
    return all(re.search(code, name) for name in set(ids.tolist()))


def _repeat_within_classes(ids: Column, file_names: Sequence[str], labels: Column) -> float:
    """The share of images whose id another of their class has. `1_cat` beside `1_dog` is only a number."""
    images = len({stem(name) or name for name in file_names})  # two saves of one image are one
    return (images - len(set(zip(ids.tolist(), labels.tolist(), strict=True)))) / len(file_names)


def _is_free_text(column: str, names: Sequence[str]) -> bool:
    """Captions and comments. People's names are shorter, and their words have capitals."""
    phrases = sum(len(parts := name.split()) > 2 and any(map(str.islower, parts)) for name in names)
    return 2 * phrases > len(names) or any(map(_TEXT.fullmatch, words(column)[-1:]))


def _repeats(values: Column) -> int:
    """How many cells have the value of an earlier one."""
    return int((values != "").sum()) - len(set(values.tolist()) - {""})


def _are_many(values: Column) -> bool:
    """Many small sets, as patients are, and not a few large ones, as categories are."""
    count, cells = len(set(values.tolist()) - {""}), int((values != "").sum())
    return count > 3 * FEW and count**2 >= cells and 10 * (cells - count) >= cells


def _goes_with(values: Column, trait: Column) -> bool:
    """Whether samples that share a value share the trait far more often than chance allows, as a patient's do."""
    known = (values != "") & (trait != "")
    if not known.any():
        return False
    sizes, kinds = Counter(values[known].tolist()), Counter(trait[known].tolist())
    cells = Counter(zip(values[known].tolist(), trait[known].tolist(), strict=True))
    pairs, agreeing = (sum(n * (n - 1) for n in counts.values()) for counts in (sizes, cells))
    differ_by_chance = 1 - sum(n * n for n in kinds.values()) / known.sum() ** 2
    telling = (known.sum() - len(sizes)) * differ_by_chance >= 5
    return bool(telling and pairs - agreeing <= 0.2 * differ_by_chance * pairs)


def _subdivides(values: Column, labels: Column) -> bool:
    """Whether the values cut each class into several sets, as patients with one diagnosis each do."""
    return len(distinct(values)) > max(FEW, 2 * len(distinct(labels)) - 1) and _goes_with(values, labels)
