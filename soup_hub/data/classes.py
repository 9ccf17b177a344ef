"""From the cells of the label column to classes, if there is one class a sample."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from soup_hub.data.columns import UNLABELLED, Column, choices, label_readings
from soup_hub.data.label_kinds import CLASSES, LabelKind, Labels
from soup_hub.data.naming import TRAIN, fold, natural_key, tidy
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

logger = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class LabelCells:
    """The label column as text, with what is known of it."""

    column: str | None  # None: the data has no labels
    title: str  # the column's name as the table spells it
    values: Column
    flags: Mapping[str, Column]  # each finding's own column, where those stand for it
    splits: Column
    from_table: bool  # and not from folders
    declared: Sequence[str]  # a ClassLabel's names, in order
    expected: Collection[str]  # a model's classes
    roles: Roles  # as they were given or stored; a `label_column` of None means that it was found


class Targets(NamedTuple):
    labels: Labels
    names: tuple[str, ...]
    kind: LabelKind = CLASSES  # the cohort keeps it


def read_classes(cells: LabelCells) -> Targets:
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


def _refuse_lookalikes(column: str, values: Column, names: Sequence[str]) -> None:
    spellings = {unicodedata.normalize("NFKC", name).rstrip("."): name for name in names}
    if twins := [name for name in names if name not in spellings.values()]:
        question = f"The class {twins[0]!r} is also spelt another way. Spell it alike, unless these are two."
        raise choices(question, label_readings([column], {column: values}))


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
