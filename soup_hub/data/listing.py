"""What a folder, table or data set says about its samples, and how that becomes a cohort."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.naming import (
    TRAIN,
    find_column,
    first_few,
    fold,
    natural_key,
    require_column,
    split_word,
    standard_splits,
    tidy,
)
from soup_hub.errors import SoupError

logger = logging.getLogger("soup_hub")

_LABEL_COLUMNS = ("label", "labels", "class", "label_name", "class_name", "diagnosis", "dx", "target", "category")
_SPLIT_COLUMNS = ("split", "set", "subset", "partition")
_LONGEST_CELL = 256  # longer cells are free text, which would make a fixed-width array huge
# The letters after the number tell slides of one person apart.
_BREAKHIS_NAME = re.compile(r"SOB_[BM]_[A-Z]+-(\d+-\d+)[A-Z]*-\d+-\d+")


@dataclass(frozen=True)
class Listing:
    """Row-aligned text, in the order found. "" is a missing value."""

    ids: NDArray[np.uint64]
    names: Sequence[str]
    splits: Sequence[str]
    labels: Sequence[str]
    columns: dict[str, list[str]]
    reader: Callable[[int], bytes]
    volumes: bool
    declared_labels: Sequence[str] = field(default=())  # a ClassLabel's names, in its order


def choose_label_column(columns: Sequence[str], requested: str | None, declared: Sequence[str] = ()) -> str | None:
    """The column asked for, else one with a usual name, else the only one that is `declared` a ClassLabel."""
    if requested is not None:
        return require_column(columns, requested)
    if found := find_column(columns, _LABEL_COLUMNS):
        return found
    if len(declared) > 1:
        raise SoupError(f"Several columns could hold the label: {', '.join(declared)}. Choose with --label-column.")
    return declared[0] if declared else None


def build_cohort(listing: Listing) -> Cohort:
    columns = {
        fold(name): np.array([tidy(cell) for cell in cells], dtype=str)
        for name, cells in listing.columns.items()
        if max(map(len, cells)) <= _LONGEST_CELL
    }
    names = np.array(listing.names, dtype=str)
    matches = [_BREAKHIS_NAME.search(name) for name in listing.names]
    if all(matches) and not find_column(columns, ["patient", "patient_id"]):
        columns["patient"] = np.array([match[1] for match in matches if match], dtype=str)

    splits = _splits(listing.splits, columns, names)
    texts = [tidy(label) for label in listing.labels]
    if listing.declared_labels:
        label_names = tuple(dict.fromkeys(tidy(name) for name in listing.declared_labels))
    else:
        texts = _one_spelling(_without_minus_one(texts), splits.tolist())
        label_names = tuple(sorted(set(texts) - {""}, key=natural_key))
    index = {name: number for number, name in enumerate(label_names)} | {"": -1}
    cohort = Cohort(
        ids=listing.ids,
        labels=np.array([index[text] for text in texts], dtype=np.int64),
        label_names=label_names,
        names=names,
        splits=splits,
        reader=listing.reader,
        positions=np.arange(len(names)),
        columns=columns,
        volumes=listing.volumes,
    ).take(np.lexsort((names, splits, np.array(texts, dtype=str), listing.ids)))
    _note_doubtful_labels(cohort)
    return cohort


def _splits(given: Sequence[str], columns: dict[str, NDArray[np.str_]], names: NDArray[np.str_]) -> NDArray[np.str_]:
    splits = _standardised(given)
    column = find_column(columns, _SPLIT_COLUMNS)
    if column is not None and any(split_word(value) for value in set(columns[column].tolist())):
        stated = _standardised(columns[column].tolist())
        # A lone `train` is only where unsplit data is kept.
        if set(splits.tolist()) - {"", TRAIN} and (differs := stated != splits).any():
            raise SoupError(
                f"Column {column!r} disagrees with the split that these samples are stored in: "
                f"{first_few(names[differs])}. Correct the column, or remove it."
            )
        splits = stated
    elif column == "split":
        values = first_few(np.unique(columns[column]))
        logger.warning("Column 'split' is ignored: it holds %s, not train, validation or test.", values)
    blank = splits == ""
    if blank.any() and not blank.all():
        raise SoupError(
            f"{blank.sum()} samples have no split, while the others do: {first_few(names[blank])}. "
            "Give every sample a split, or none."
        )
    return splits


def _standardised(splits: Sequence[str]) -> NDArray[np.str_]:
    standard = standard_splits(splits)
    return np.array([standard[split] for split in splits], dtype=str)


def _without_minus_one(labels: list[str]) -> list[str]:
    unlabelled = {"-1", "-1.0"}
    if set(labels) & unlabelled and set(labels) - unlabelled - {""} in ({"1"}, {"+1"}, {"1.0"}):
        raise SoupError(
            "The labels are -1 and 1, but -1 marks an unlabelled sample. If it is a class here, rename it, say to 0."
        )
    return ["" if label in unlabelled else label for label in labels]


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


def _note_doubtful_labels(cohort: Cohort) -> None:
    unlabelled = cohort.labels < 0
    if unlabelled.any() and not unlabelled.all():
        logger.warning("%d samples have no label: %s.", unlabelled.sum(), first_few(sorted(cohort.names[unlabelled])))
    clashes = np.flatnonzero((cohort.ids[1:] == cohort.ids[:-1]) & (np.diff(cohort.labels) != 0) & ~unlabelled[:-1])
    if len(clashes):
        pairs = first_few(f"{cohort.names[row]} = {cohort.names[row + 1]}" for row in clashes)
        logger.warning("%d pairs of identical samples have different labels: %s.", len(clashes), pairs)
