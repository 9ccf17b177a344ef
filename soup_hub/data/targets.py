"""From the cells of the label column to the targets of a task: classes, grades, several findings or a measurement."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from soup_hub.data.classes import LabelCells, Targets, read_classes
from soup_hub.data.columns import (
    EMPTY_LIST,
    NO,
    NO_FINDINGS,
    SEVERAL,
    UNLABELLED,
    YES,
    Column,
    choices,
    counts_up,
    distinct,
    is_flag,
)
from soup_hub.data.label_kinds import MASKED, Findings, Grades, Labels, Measurements
from soup_hub.data.naming import fold, is_placeholder, natural_key, tidy
from soup_hub.errors import SoupError, first_few, nearest
from soup_hub.options.shared import TaskName

_NUMBER = re.compile(r"[-+]?(\d*[.,]?\d+|\d+\.)(e[-+]?\d+)?", re.IGNORECASE)
# Thousands that cannot be decimals: a space parts them, or another mark follows.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:(\s)\d{3}(?:\1\d{3})*(?:[.,]\d+)?|([.,])\d{3}(?:\2\d{3})*(?!\2)[.,]\d+)")
_MOST_CLASSES, _MOST_CODES = 12, 30  # numbers; more are measurements, unless they count up
_UNCERTAIN = {*UNLABELLED, "?", "u", "uncertain"}
_READINGS: dict[TaskName, str] = {
    "classes": "each different cell is a class of its own",
    "multi-label": "a cell lists the findings of its image",
    "regression": "they are measurements",
}


def read_targets(cells: LabelCells) -> Targets:
    """For the task of the roles, or else the only one that the cells allow."""
    if cells.column is None:
        return read_classes(cells)
    task, *others = [cells.roles.task] if cells.roles.task else possible_tasks(cells)
    if others:
        examples = first_few(map(repr, sorted(distinct(cells.values), key=len, reverse=True)), 3)
        readings = {("--task", name): _READINGS[name] for name in (task, *others)}
        raise choices(f"Column {cells.column!r} can be read in two ways. It has cells such as {examples}.", readings)
    return _READERS[task](cells)


def possible_tasks(cells: LabelCells) -> list[TaskName]:
    names = [*map(_ungrouped, distinct(cells.values))]
    if cells.flags or (cells.declared and set(names) - set(map(tidy, cells.declared)) and _has_lists(names)):
        return ["multi-label"]
    if cells.declared or not cells.from_table or not names:
        return ["classes"]
    if _has_lists(names):  # with bars, a part must recur; an empty list alone may only be a missing class
        is_plain = any("|" in name or name.startswith("[") for name in names if name != EMPTY_LIST)
        return ["multi-label"] if is_plain else ["multi-label", "classes"]
    numbers = list(filter(_NUMBER.fullmatch, names))
    if 10 * len(numbers) < 9 * len(names):
        return ["classes"]
    whole = {name.removesuffix(".0") for name in numbers if name not in UNLABELLED}
    if not all(map(str.isdigit, whole)):
        return ["regression" if len(numbers) > min(_MOST_CLASSES, max(3, len(cells.values) / 2)) else "classes"]
    if len(numbers) <= _MOST_CLASSES or counts_up(list(whole)):
        return ["classes"]
    return ["regression"] if len(numbers) > _MOST_CODES else ["regression", "classes"]


def _ungrouped(text: str) -> str:
    return text.replace(found[1] or found[2], "") if (found := _GROUPED.fullmatch(text)) else text


def _has_lists(names: Sequence[str]) -> bool:
    """Commas and spaces also stand in single names, so there each part must be a class itself."""
    parts = {name: _parts(name, "|;,") for name in names}
    uses = Counter(part for each in parts.values() for part in set(each))

    def is_list(name: str) -> bool:
        if len(parts[name]) < 2:
            return name == EMPTY_LIST or (" " in name and all(word in parts for word in name.split()))
        if "," in name:
            return name.startswith("[") or all(part in parts for part in parts[name])
        return any(uses[part] > 1 for part in parts[name])

    return any(SEVERAL in name or is_list(name) for name in names)


def _parts(cell: str, separators: str) -> list[str]:
    listed = cell[1:-1] if cell.startswith("[") and cell.endswith("]") else cell
    parts = re.split(f"[{separators}]", listed.replace(SEVERAL, separators[0]))
    return [stripped for part in parts if (stripped := part.strip(" '\""))]


def _read_findings(cells: LabelCells) -> Targets:
    cells = replace(cells, values=np.char.replace(cells.values, "\N{NO-BREAK SPACE}", " "))
    if cells.flags or is_flag(cells.values):
        found = _of_flags(cells.flags or {cells.title: cells.values})
    else:
        found = _of_flags(places) if (places := _by_place(cells)) else _of_lists(cells)
    is_clear = np.any([column == 1 for name, column in found.items() if fold(name) in NO_FINDINGS], axis=0)
    found = {name: column for name, column in found.items() if fold(name) not in NO_FINDINGS}
    if not found:
        raise SoupError(f"Column {cells.column!r} names no finding. Choose another --label-column.")
    labels = np.column_stack([np.where(is_clear & np.isnan(column), 0, column) for column in found.values()])
    return Targets(_without_blanks(labels, cells), tuple(found), Findings())


def _by_place(cells: LabelCells) -> dict[str, Column]:
    """A column for each place of lists such as `0|1|0`. None if the lists name their findings."""
    rows = [[part.strip() for part in re.split("[|;, ] *", cell.strip("[]"))] for cell in cells.values.tolist()]
    lengths = {len(row) for row in rows if any(row)}
    if not {fold(part) for row in rows for part in row} <= {*YES, *NO, *_UNCERTAIN, ""} or max(lengths, default=0) < 2:
        return {}
    if len(lengths) > 1 and (max(lengths) > 2 or not all(part.isdigit() for row in rows for part in row if part)):
        raise SoupError(
            f"Column {cells.column!r} has lists of yes and no, of different lengths. Give all the same length."
        )
    if len(lengths) > 1:  # the findings 0 and 1
        return {}
    places = np.array([row if any(row) else [""] * max(lengths) for row in rows]).T
    return {str(number): values for number, values in enumerate(places)}


def _separator(cells: LabelCells) -> str:
    """A space, only if it parts words that are findings themselves."""
    names = [name for name in distinct(cells.values) if fold(name) not in NO_FINDINGS]
    if found := [each for each in (SEVERAL, "|", ";", ",") if any(each in name for name in names)]:
        return found[0] if found[0] != SEVERAL else "|"
    uses = Counter(word for name in names for word in set(name.split()))
    if all(word.isdigit() or word in names for word in uses):
        return " "
    shared = [name for name in names if " " in name and any(uses[word] > 1 for word in name.split())]
    if shared and not cells.declared and not {*map(fold, names)} <= {*map(fold, cells.expected)}:
        raise SoupError(
            f"In column {cells.column!r}, {shared[0]!r} may be one finding or several. Put a | between findings, "
            "or after one that stands alone."
        )
    return "|"


def _of_flags(columns: Mapping[str, Column]) -> dict[str, Labels]:
    """NaN stands for a blank."""
    meanings = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0) | dict.fromkeys(_UNCERTAIN, MASKED)
    for name, values in columns.items():
        if odd := [text for text in distinct(values) if fold(text) not in meanings and not is_placeholder(text)]:
            raise SoupError(
                f"Column {name!r} has {first_few(map(repr, odd), 3)}. A finding's column holds 1, 0, -1 for uncertain, "
                "or nothing. Correct it, or leave that --label-column out."
            )
    return {name: np.array([meanings.get(fold(text), np.nan) for text in values]) for name, values in columns.items()}


def _of_lists(cells: LabelCells) -> dict[str, Labels]:
    """As `Effusion|Mass`. A question mark after a finding masks it, and a cell that is uncertain masks all."""
    texts, separator, spelling = [*map(fold, cells.values.tolist())], _separator(cells), dict[str, str]()
    uncertain, empty = np.isin(texts, [*_UNCERTAIN]), np.isin(texts, [*NO_FINDINGS])
    blank = np.array([*map(is_placeholder, texts)]) & ~empty & ~uncertain
    rows = [_parts(cell, separator) for cell in np.where(blank | uncertain | empty, "", cells.values).tolist()]
    for name in [*map(tidy, cells.declared), *sorted({p.rstrip("?") for row in rows for p in row}, key=natural_key)]:
        spelling.setdefault(fold(name), name)
    sets = [set(map(fold, row)) for row in rows]
    return {
        name: np.select(
            [blank, uncertain], [np.nan, MASKED], [1 if key in row else -(f"{key}?" in row) for row in sets]
        )
        for key, name in spelling.items()
        if name
    }


def _without_blanks(labels: Labels, cells: LabelCells) -> Labels:
    """A split in which every cell is blank has no labels."""
    blank = np.isnan(labels)
    blank &= np.isin(cells.splits, cells.splits[~blank.all(axis=1)])[:, None]
    if blank.any() and cells.roles.blank is None:
        readings = {("--blank", "negative"): "the finding is absent", ("--blank", "mask"): "it is not known"}
        raise choices(f"The findings of {blank.any(axis=1).sum():,} samples have a blank cell.", readings)
    return np.nan_to_num(np.where(blank & (cells.roles.blank == "negative"), 0, labels), nan=MASKED).astype(np.int64)


def _read_measurements(cells: LabelCells) -> Targets:
    cells = replace(cells, values=np.array([*map(_ungrouped, cells.values.tolist())], dtype=str))
    texts = [text for text in distinct(cells.values) if _NUMBER.fullmatch(text) or not is_placeholder(text)]
    if odd := [text for text in texts if not _NUMBER.fullmatch(text)]:
        raise SoupError(
            f"Column {cells.column!r} has {first_few(map(repr, odd), 3)}, where a measurement needs a number. "
            "Write numbers without their unit, and leave a cell blank where there is none."
        )
    if (commas := [text for text in texts if "," in text]) and all(re.search(r"[1-9]\d*,\d{3}$", t) for t in commas):
        raise SoupError(
            f"In column {cells.column!r}, the comma of {commas[0]} may mark thousands or decimals. "
            "Write decimals with a point, and thousands without a mark."
        )
    numbers = {text: float(text.replace(",", ".")) for text in texts}
    if max(map(abs, numbers.values()), default=0) > 1e15:
        raise SoupError(f"Column {cells.column!r} has numbers past the limit of 1e15. Use a larger unit.")
    if (negative := {text for text, value in numbers.items() if value < 0}) and negative <= UNLABELLED:
        raise SoupError(
            f"In column {cells.column!r}, -1 is the only negative number, and may stand for a missing one. "
            "Leave those cells blank, or write -1.00 if it was measured."
        )
    names = tuple(cells.expected) if len(cells.expected) == 1 else (cells.title,)
    return Targets(np.array([numbers.get(text, np.nan) for text in cells.values.tolist()]), names, Measurements())


def _read_grades(cells: LabelCells) -> Targets:
    labels, names, _ = read_classes(cells)
    order = cells.roles.grades or tuple(cells.expected) or _by_number(names)
    places = {fold(name).removesuffix(".0"): place for place, name in enumerate(order)}
    found = np.array([places.get(fold(name).removesuffix(".0"), -1) for name in names], dtype=np.int64)
    if unknown := [name for index, name in enumerate(names) if found[index] < 0 and (labels == index).any()]:
        raise SoupError(
            f"The data has the grade {unknown[0]!r}, which is not among {first_few(order, 20)}. Did you mean "
            f"{nearest(unknown[0], order)!r}? Rename it, or leave its label blank."
        )
    return Targets(Grades().renumbered(labels, found, len(order)), order, Grades())


def _by_number(names: Sequence[str]) -> tuple[str, ...]:
    """Kappa counts the steps between grades, so none may be missing."""
    if all(map(_NUMBER.fullmatch, names)):
        values = np.array([float(name.replace(",", ".")) for name in names])
        if len(set(np.diff(np.sort(values)).round(9))) < 2:
            return tuple(names[index] for index in np.argsort(values))
    raise SoupError(
        f"The grades are {first_few(names, 20)}, which are not evenly spaced numbers. "
        "List them all, from the lowest to the highest, as in --grades none,mild,severe."
    )


def _read_classes(cells: LabelCells) -> Targets:
    if several := [name for name in distinct(cells.values) if SEVERAL in name]:
        raise SoupError(
            f"Column {cells.column!r} does not hold one class per sample: it has "
            f"{several[0].replace(SEVERAL, ' and ')!r}. "
            "Choose a --label-column with one class; if tables disagree, pass the right one as the data set."
        )
    return read_classes(replace(cells, values=np.where(cells.values == EMPTY_LIST, "", cells.values)))


_READERS: dict[TaskName, Callable[[LabelCells], Targets]] = {
    "classes": _read_classes,
    "multi-label": _read_findings,
    "regression": _read_measurements,
    "ordinal": _read_grades,
}
