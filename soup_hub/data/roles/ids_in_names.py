"""Patients' ids inside the names of files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from soup_hub.data.columns import (
    DATE,
    PATIENT_WORD,
    SETTING,
    Column,
    are_many,
    different,
    distinct,
    name_kind,
    numbered,
    refines,
    repeats,
    subdivides,
)
from soup_hub.data.listing.sample_files import stem
from soup_hub.errors import SoupError, first_few

# The letters after the number tell slides of one person apart.
BREAKHIS_NAME = re.compile(r"SOB_[BM]_[A-Z]+-(\d+-\d+)[A-Z]*-\d+-\d+")

_PATIENT_ID = rf"(?<![a-z])(?:(?:{PATIENT_WORD}[-_]?|p)\d+|tcga-\w\w-\w{{4}})"
_NAMED_IDS = (f"(?i)({_PATIENT_ID})", r"(?i)(?<![a-z])(id[-_]?\d+)")
_WORD, _GAP = r"[^\W_]+", r"[\W_]+"
_MOST_WORDS = _MOST_MAKES = 8
_SURE = 8  # ids at the start of the names; fewer are asked about


@dataclass(frozen=True)
class NameIds:
    pattern: str
    ids: Column
    sure: bool = False


def find_ids(file_names: Sequence[str], labels: Column) -> list[NameIds]:
    """The ways to find a repeated id in every name, the widest first. Photos that are only numbered have none."""
    if not (len(file_names) and all(file_names)):
        return []
    for named in filter(None, (_matched(pattern, file_names) for pattern in _NAMED_IDS)):
        if repeats(named.ids) and not refines(labels, named.ids):
            return [replace(named, sure=True)]
    found = list(_leading_ids(file_names, labels))
    if not (found and found[0].sure):
        found += islice(_inner_ids(file_names, labels), 1)
    by_pattern = {each.pattern: each for each in found}
    return [by_pattern[name] for name in different(by_pattern, {each.pattern: each.ids for each in found})]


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


def _leading_ids(file_names: Sequence[str], labels: Column) -> Iterator[NameIds]:
    """The first words, as in `TCGA-AB-1234-01Z` or `17_left`."""
    # CNV-1016042-1 begins with the class, and a patient may be in several classes.
    first = _matched(f"^({_WORD})", file_names)
    after_class = first is not None and len(distinct(first.ids)) > 1 and refines(labels, first.ids)
    for found in _candidates(_first_words(file_names, skip=after_class), file_names, labels):
        if np.mean([numbered([name]) for name in found.ids.tolist()]) >= 0.95:
            if _repeat_within_classes(found.ids, file_names, labels) >= 0.1:
                yield replace(found, sure=len(distinct(found.ids)) >= _SURE)
        elif subdivides(found.ids, labels) or (are_many(found.ids) and _are_codes(found.ids, r"^\D+$")):
            yield found


def _inner_ids(file_names: Sequence[str], labels: Column) -> Iterator[NameIds]:
    """A later word, the words after a serial number, or a number that is run together with letters."""
    later = [f"^(?:{_WORD}{_GAP}){{{place}}}({_WORD})" for place in range(1, _longest(file_names))]
    for found in _candidates(later, file_names, labels):
        if _are_codes(found.ids, r"[^\W\d]\d{2}|\d{4}") and subdivides(found.ids, labels):
            yield found
    if (first := _matched(f"^({_WORD})", file_names)) and 10 * repeats(first.ids) < len(file_names):
        for found in _candidates(_first_words(file_names, skip=True), file_names, labels):
            if _are_codes(found.ids, r"[^\W\d_]{2}[\W_]?\d{2}") and 2 * repeats(found.ids) >= len(file_names):
                yield found
    # Hashes are of many makes, and share numbers by chance.
    if len({re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", name)) for name in file_names}) <= _MOST_MAKES:
        for found in _candidates([rf"(?i)({_PATIENT_ID}|\d{{3,}})"], file_names, labels):
            if _repeat_within_classes(found.ids, file_names, labels) >= 0.25:
                yield found


def _longest(file_names: Sequence[str]) -> int:
    """In words, without the suffix."""
    return min(_MOST_WORDS, max(len(re.findall(_WORD, stem(name) or name)) for name in file_names))


def _first_words(file_names: Sequence[str], *, skip: bool) -> list[str]:
    skipped = f"{_WORD}{_GAP}" * skip
    return [f"^{skipped}((?:[\\W_]*{_WORD}){{1,{count}}})" for count in range(1, _longest(file_names) - skip)]


def _matched(pattern: str, file_names: Sequence[str]) -> NameIds | None:
    search, ids = re.compile(pattern).search, []
    for name in file_names:
        if not (match := search(name)):
            return None
        ids.append(match[1])
    return NameIds(pattern, np.array(ids, dtype=str))


def _candidates(patterns: Sequence[str], file_names: Sequence[str], labels: Column) -> Iterator[NameIds]:
    """Without what is the class, a date or a size, or is the same in a large part of the names only."""
    for found in filter(None, (_matched(pattern, file_names) for pattern in patterns)):
        sizes = Counter(found.ids.tolist())
        if not 2 < len(sizes) < len(file_names) or refines(labels, found.ids):
            continue
        lopsided = max(sizes.values()) > len(file_names) * max(0.2, 10 / len(sizes))
        if not (lopsided or name_kind(list(sizes), DATE, SETTING)):
            yield found


def _are_codes(ids: Column, code: str) -> bool:
    return all(re.search(code, name) for name in set(ids.tolist()))


def _repeat_within_classes(ids: Column, file_names: Sequence[str], labels: Column) -> float:
    """The share of images whose id another of their class has. `1_cat` beside `1_dog` is only a number."""
    images = len({stem(name) or name for name in file_names})  # two saves of one image are one
    return (images - len(set(zip(ids.tolist(), labels.tolist(), strict=True)))) / len(file_names)
