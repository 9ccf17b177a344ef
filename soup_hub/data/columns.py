"""What a column's values say about it. Table columns and folder levels are judged alike."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.naming import column_key, find_column, fold, natural_key, words
from soup_hub.errors import SoupError, first_few

Column = NDArray[np.str_]  # "" is a blank cell
Columns = Mapping[str, Column]

FEW = 5  # so few values are more likely classes, sites or views than patients
PATIENT_WORD = r"(?:patient|pat|pt|subject|subj|sub|participant|person|case|tcga)"
UNLABELLED = frozenset({"-1", "-1.0"})
YES, NO = ("1", "1.0", "true", "yes", "y", "x"), ("0", "0.0", "false", "no", "n")
SEVERAL = " \N{CIRCLED PLUS} "  # joins the values of a cell that has several
EMPTY_LIST = "[]"
NO_FINDINGS = frozenset({"no finding", "no findings", "no_finding", "none", EMPTY_LIST})
LABEL_NAMES = ("label", "labels", "class", "label_name", "class_name", "diagnosis", "dx", "target", "category", "cls")
PEOPLE = ("patient", "subject", "participant")
SITE_NAMES = ("site", "centre", "center", "hospital", "institution", "scanner")

_PATIENT = re.compile(rf"({PATIENT_WORD}((id|no|[\W_]).*)?|patient.*)\d.*|sub-[a-z0-9]+", re.IGNORECASE)
_INITIAL = re.compile(r"pt?[\W_]?\d.*", re.IGNORECASE)  # of a patient, but also of p53 and pT2
STORAGE = re.compile(r"(.*[\W_])?(fold|batch|part|shard|images)[\W_]*\d+", re.IGNORECASE)  # parts of a download
# These hold digits as ids do, but one patient is found under several of them.
SETTING = re.compile(  # magnifications, sequences and the like
    r"(mag\w*?)?[\W_]*([\d.]+ ?x|x[\d.]+)|t[12]\w{0,3}|[\d.]+ ?(px|um|mm)|\d+x\d+"
    r"|(19|20)\d\d([-_]\d\d){0,5}(\.0)?|(level|scanner|grade|stage)[\W_]*\d+|" + STORAGE.pattern,
    re.IGNORECASE,
)
VISIT = re.compile(r"(?i:ses(sion)?|visit|series|study|scan|run|slide|site)[\W_]*\d+|ses-\w+|anat|func|dwi|fmap|perf")
# These only spare a question: a column that they miss is asked about.
_MEASURE = re.compile(r"(patient|study|image|file)?(age|sex|gender|date|time|year|width|height|size|weight)")
_ORIGINS = (*SITE_NAMES, "device", "annotator", "source", "url", "fold", "batch")


def distinct(values: Column) -> list[str]:
    return sorted(set(values.tolist()) - {""}, key=natural_key)


def refines(fine: Column, coarse: Column) -> bool:
    """Whether each value of `fine` goes with one value of `coarse`, where neither is blank."""
    both = (fine != "") & (coarse != "")
    return len(set(zip(fine[both].tolist(), coarse[both].tolist(), strict=True))) == len(set(fine[both].tolist()))


def alike(first: Column, second: Column) -> bool:
    """Whether they sort the samples into the same sets, under whatever names."""
    return refines(first, second) and refines(second, first)


def without(columns: Columns, *names: str | None) -> dict[str, Column]:
    return {name: values for name, values in columns.items() if name not in names}


def different(names: Iterable[str], columns: Columns) -> list[str]:
    """Without those that repeat an earlier one."""
    kept: list[str] = []
    for name in names:
        if not any(alike(columns[name], columns[other]) for other in kept):
            kept.append(name)
    return kept


def name_patients(names: Sequence[str], *, may_be_classes: bool = True) -> bool:
    """As `patient_3` and `sub-01` do. A folder such as `derivatives` may stand among them."""
    initials_count = len(names) > FEW or not may_be_classes
    count = sum(initials_count if _INITIAL.fullmatch(name) else bool(_PATIENT.fullmatch(name)) for name in names)
    return 4 * count > 3 * len(names)


def name_kind(names: Sequence[str], *kinds: re.Pattern[str]) -> bool:
    """Whether all are of one of these kinds."""
    return any(all(map(kind.fullmatch, names)) for kind in kinds)


def numbered(names: Iterable[str]) -> bool:
    return all(re.search(r"\d", name) for name in names)


def group_kind(column: str) -> str:
    """`patient` for `Patient ID`, `patient_no` and the like."""
    return re.sub(r"(?<=.)(id|uid|identifier|number|num|no|nr|code|barcode|name)$", "", column_key(column))


def names_label(column: str) -> bool:
    """As `label` and `Finding Labels` do."""
    return find_column([column], LABEL_NAMES) is not None or not set(words(column)[-1:]).isdisjoint(LABEL_NAMES)


def is_measure(column: str) -> bool:
    """Whether a column is headed as age, date or width are."""
    return any(map(_MEASURE.fullmatch, words(column)))


def is_origin(column: str) -> bool:
    """Whether a column is headed as sites and scanners are."""
    return any(word.removesuffix("id") in _ORIGINS for word in words(column))


def are_answers(names: Iterable[str]) -> bool:
    return set(map(fold, names)) <= {*YES, *NO}


def is_flag(values: Column) -> bool:
    """Whether it holds only 1, 0, -1 and blanks, as a finding's own column does."""
    return set() < set(values.tolist()) - {""} <= {"0", "1", "0.0", "1.0", *UNLABELLED}


def counts_up(names: Sequence[str]) -> bool:
    """Whether their last numbers run from 0 or 1 with few gaps, as class numbers do."""
    numbers = {int(found[-1][:18]) for name in names if (found := re.findall(r"[0-9]+", name))}
    return len(numbers) == len(names) and max(numbers) <= 1.1 * len(names)


def id_key(text: str) -> str:
    """`007`, `7` and `7.0` are one id, since spreadsheets turn one into another."""
    number = re.fullmatch(r"0*([0-9]+)(\.0+)?", text)
    return number[1] if number else fold(text)


def summary(values: Column, noun: str) -> str:
    names = distinct(values)
    return f"{len(names):,} {noun}: {first_few(names)}"


def choices(question: str, readings: Mapping[Any, str]) -> SoupError:
    """The error that gives the exact flags for each reading. The keys are tuples of words."""
    flags = [shlex.join(words) for words in readings]
    lines = [f"  {flag:{max(map(len, flags))}}   # {text}" for flag, text in zip(flags, readings.values(), strict=True)]
    return SoupError("\n".join([f"{question} Pass one of:", *lines]))


def label_readings(names: Sequence[str], columns: Columns) -> dict[tuple[str, ...], str]:
    return {("--label-column", name): _holding(columns[name]) for name in names}


def _holding(values: Column) -> str:
    names = distinct(values)
    if lists := [name for name in names if "|" in name]:
        return f"lists of findings, such as {min(lists, key=len)}"
    are_numbers = len(names) > 12 and all(re.fullmatch(r"[-\d.,]+", name) for name in names)
    return summary(values, "numbers" if are_numbers else "classes")
