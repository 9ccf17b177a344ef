"""From the cells of the label column to classes, if there is one class a sample."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from soup_hub.data.cohort import CLASSES, LabelKind, Labels
from soup_hub.data.columns import SEVERAL, UNLABELLED, Column, choices, counts_up, distinct, label_readings
from soup_hub.data.naming import TRAIN, fold, natural_key, tidy
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

logger = logging.getLogger("soup_hub")

_MOST_NUMBERS = 12  # more are measurements, unless they count up


@dataclass(frozen=True)
class LabelCells:
    """The label column as text, with what is known of it."""

    column: str | None  # None: the data has no labels
    values: Column
    splits: Column
    from_table: bool  # and not from folders
    declared: Sequence[str]  # a ClassLabel's names, in order
    expected: Collection[str]  # a model's classes
    roles: Roles  # as they were given or stored; a `label_column` of None means that it was found


class Targets(NamedTuple):
    labels: Labels
    names: tuple[str, ...]
    kind: LabelKind = CLASSES  # the cohort keeps it


ReadTargets = Callable[[LabelCells], Targets]


def read_classes(cells: LabelCells) -> Targets:
    if cells.column and cells.from_table:
        _refuse_several_labels(cells.column, cells.values, declared=bool(cells.declared))
        if not (cells.expected or cells.declared):
            _refuse_continuous(cells.column, cells.values)
    texts, names = _class_names(cells)
    if cells.column and cells.roles.label_column is None and not cells.roles.plain_layout:
        _refuse_lookalikes(cells.column, cells.values, names)
    index = {name: number for number, name in enumerate(names)} | {"": -1}
    return Targets(np.array([index[text] for text in texts], dtype=np.int64), names)


def _class_names(cells: LabelCells) -> tuple[list[str], tuple[str, ...]]:
    """Each sample's class ("" if it has none), and the classes in order."""
    texts, declared = cells.values.tolist(), cells.declared
    if declared:
        if unnamed := set(texts) - {"", *map(tidy, declared)}:
            raise SoupError(f"The label has class names in only some splits; {min(unnamed)!r} is not one of them.")
        return texts, tuple(dict.fromkeys(map(tidy, declared)))
    if not cells.roles.plain_layout:  # one table has 1 where another has 1.0
        known = set(texts)
        texts = [text[:-2] if text.endswith(".0") and text[:-2] in known else text for text in texts]
    if set(texts) & UNLABELLED and set(texts) - UNLABELLED - {""} in ({"1"}, {"+1"}, {"1.0"}):
        raise SoupError(
            "The labels are -1 and 1, but -1 marks an unlabelled sample. If it is a class here, rename it, say to 0."
        )
    texts = _one_spelling(["" if text in UNLABELLED else text for text in texts], cells.splits.tolist())
    return texts, tuple(sorted(set(texts) - {""}, key=natural_key))


def _refuse_several_labels(column: str, values: Column, *, declared: bool) -> None:
    """A class that a ClassLabel has `declared` is one class, whatever its name looks like."""
    names = distinct(values)
    several = [name for name in names if SEVERAL in name] or ([] if declared else _lists_among(names))
    if several:
        raise SoupError(
            f"Column {column!r} does not hold one class per sample: it has {several[0].replace(SEVERAL, ' and ')!r}. "
            "Several labels an image are not supported. Choose a --label-column with one class, such as one finding's "
            "yes or no; if tables disagree, pass the right one as the data set."
        )


def _refuse_continuous(column: str, values: Column) -> None:
    names = distinct(values)
    numbers = [name for name in names if re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", name)]
    if 10 * len(numbers) < 9 * len(names):
        return
    whole = {name.removesuffix(".0") for name in numbers if name not in UNLABELLED}
    if all(map(str.isdigit, whole)):
        continuous = len(numbers) > _MOST_NUMBERS and not counts_up(list(whole))
    else:
        continuous = len(numbers) > min(_MOST_NUMBERS, max(3, len(values) / 2))
    if continuous:
        raise SoupError(
            f"Column {column!r} holds {len(numbers)} different numbers ({first_few(numbers, 3)}): a continuous target, "
            "which is not supported. Put the values in bins, or choose another --label-column."
        )


def _refuse_lookalikes(column: str, values: Column, names: Sequence[str]) -> None:
    spellings = {unicodedata.normalize("NFKC", name).rstrip("."): name for name in names}
    if twins := [name for name in names if name not in spellings.values()]:
        question = f"The class {twins[0]!r} is also spelt another way. Spell it alike, unless these are two."
        raise choices(question, label_readings([column], {column: values}))


def _lists_among(names: Sequence[str]) -> list[str]:
    """Commas and spaces also stand in single names, so there each part must be a class itself."""
    parts = {name: [part.strip(" '\"") for part in re.split(r"[|;,]", name.strip("[]"))] for name in names}
    uses = Counter(part for each in parts.values() for part in set(each))

    def is_list(name: str) -> bool:
        if len(parts[name]) == 1:
            return " " in name and all(word in parts for word in name.split())
        if "," in name:
            return name.startswith("[") or all(part in parts for part in parts[name])
        return any(uses[part] > 1 for part in parts[name])

    return list(filter(is_list, names))


def _one_spelling(labels: list[str], splits: list[str]) -> list[str]:
    """`train/tumor` and `test/Tumor` are one class. Two spellings in one split may be two, as `Aa` and `AA` are."""
    spellings: dict[str, dict[str, str]] = defaultdict(dict)
    for label, split in sorted(set(zip(labels, splits, strict=True))):
        other = spellings[fold(label)].setdefault(split, label)
        if other != label:
            raise SoupError(
                f"The classes {other!r} and {label!r} differ only in letter case. "
                "Spell them alike if they are one class, or rename one if they are two."
            )
    chosen = {
        label: by_split.get(TRAIN, min(by_split.values()))
        for by_split in spellings.values()
        for label in by_split.values()
    }
    if changes := [f"{old!r} as {new!r}" for old, new in chosen.items() if old != new]:
        logger.warning("The splits spell some classes differently. Reading %s.", first_few(changes))
    return [chosen[label] for label in labels]
