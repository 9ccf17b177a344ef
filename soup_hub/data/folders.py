"""Listing a folder of images or volumes, by its class folders or by its metadata tables."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from soup_hub.data.files import FileReader, Parts, are_volumes, is_sample, note_skipped, stem, without_masks
from soup_hub.data.hashing import hash_files
from soup_hub.data.listing import Listing, choose_label_column
from soup_hub.data.naming import first_few, fold, require_column
from soup_hub.data.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, Row, read_table
from soup_hub.data.trees import below_class, level_columns, peel_splits
from soup_hub.errors import SoupError

logger = logging.getLogger("soup_hub")

_PAPERWORK = (".md", ".txt", ".json", ".yaml", ".yml", ".pdf", ".py", ".ipynb", "license")


def metadata_tables(files: Sequence[Parts]) -> list[Parts]:
    """Each folder's `metadata.*`. Other tables are never picked up: one could be a model's predictions."""
    by_folder: dict[Parts, list[Parts]] = defaultdict(list)
    for parts in files:
        if parts[-1].lower().removeprefix("metadata") in TABLE_SUFFIXES:
            by_folder[parts[:-1]].append(parts)
    tables = []
    for found in by_folder.values():
        exported = [parts for parts in found if not parts[-1].lower().endswith(WORKBOOK_SUFFIXES)] or found
        if len(exported) > 1:
            names = " and ".join("/".join(parts) for parts in exported)
            raise SoupError(f"There are several metadata tables: {names}. Keep one, or pass one as the data set.")
        tables += exported
    return tables


def list_tree(root: Path, files: Sequence[Parts], label_column: str | None) -> Listing:
    """`[split/]class/[...]/file`."""
    samples = without_masks([parts for parts in files if is_sample(parts[-1])])
    others = [parts for parts in files if not is_sample(parts[-1]) and not parts[-1].lower().endswith(_PAPERWORK)]
    if not samples:
        held = f" It holds {first_few('/'.join(parts) for parts in others)}; unpack or convert those." if others else ""
        raise SoupError(f"{root} holds no images (PNG, JPEG, TIFF, ...), NIfTI volumes or Parquet files.{held}")
    tables = [parts for parts in others if parts[-1].lower().endswith(TABLE_SUFFIXES)]
    note_skipped(tables, "that are tables (to use one, name it metadata.csv or pass it as the data set)")
    note_skipped(sorted(set(others) - set(tables)), "that are not images")

    splits, folders = peel_splits([parts[:-1] for parts in samples])
    with_classes = {split for split, parts in zip(splits, folders, strict=True) if parts}
    is_split = any(splits)
    stray = [
        (is_split and not split) or (not parts and split in with_classes)
        for split, parts in zip(splits, folders, strict=True)
    ]
    note_skipped([parts for parts, skip in zip(samples, stray, strict=True) if skip], "outside the class folders")
    kept = [row for row, skip in enumerate(stray) if not skip]
    labels = [folders[row][0] if folders[row] else "" for row in kept]
    columns = level_columns([folders[row][1:] for row in kept], labels)
    if label_column is not None and fold(label_column) != "label":
        labels = columns[require_column(columns, label_column)]
    elif columns and len(set(labels)) == 1:
        logger.warning("The only class is %r. If the classes are the folders inside it, pass that folder.", labels[0])
    return _listing(root, [samples[row] for row in kept], [splits[row] for row in kept], labels, columns)


def list_tables(
    root: Path, files: Sequence[Parts], tables: Sequence[Parts], image_column: str | None, label_column: str | None
) -> Listing:
    rows = _locate(root, files, tables, image_column)
    samples = list(rows)
    note_skipped([parts for parts in files if is_sample(parts[-1]) and parts not in rows], "that no table lists")
    header = list(dict.fromkeys(name for row in rows.values() for name in row.cells))
    columns = {name: [row.cells.get(name, "") for row in rows.values()] for name in header}

    splits, folders = peel_splits([parts[:-1] for parts in samples])
    tops = [parts[0] if parts else "" for parts in folders]
    if (column := choose_label_column(header, label_column)) is not None:
        labels = columns.pop(column)
    else:
        labels = tops if len(set(tops) - {""}) > 1 else [""] * len(samples)
        logger.warning(
            "The table has no label column, so %s. To use one of its columns (%s), pass --label-column.",
            f"the classes are the folders {first_few(sorted(set(labels)))}" if any(labels) else "there are no labels",
            ", ".join(header),
        )
    return _listing(root, samples, splits, labels, level_columns(below_class(folders, labels), labels) | columns)


def _listing(
    root: Path, samples: Sequence[Parts], splits: list[str], labels: list[str], columns: dict[str, list[str]]
) -> Listing:
    names = ["/".join(parts) for parts in samples]
    volumes = are_volumes(names)
    base = root.resolve()
    paths = [str(base / name) for name in names]
    return Listing(hash_files(paths, cache_for=root), names, splits, labels, columns, FileReader(paths), volumes)


def _locate(root: Path, files: Sequence[Parts], tables: Sequence[Parts], image_column: str | None) -> dict[Parts, Row]:
    finder = _Finder(root, files)
    located: dict[Parts, Row] = {}
    missing, repeated = [], []
    for table in tables:
        for row in read_table(root.joinpath(*table), image_column):
            parts = finder.find(table[:-1], row)
            if parts is None:
                missing.append(f"{row.file} ({row.place})")
            elif (first := located.setdefault(parts, row)) is not row:
                if first.cells != row.cells:
                    raise SoupError(f"{first.place} and {row.place} say different things about {row.file}. Keep one.")
                repeated.append(row.place)
    if missing:
        raise SoupError(
            f"{len(missing)} rows name files that are not in {root}: {first_few(missing, 10)}. "
            "Paths are relative to the table. Correct or remove those rows."
        )
    if repeated:
        logger.warning("%d rows repeat earlier ones and count once: %s.", len(repeated), first_few(repeated))
    return located


class _Finder:
    """Finds the file that a cell means, though the table was written on another system."""

    def __init__(self, root: Path, files: Sequence[Parts]) -> None:
        self._root = root
        self._files = set(files)

    def find(self, table_folder: Parts, row: Row) -> Parts | None:
        typed = os.path.normpath(row.file.replace("\\", "/"))
        parts = tuple(typed.split("/"))
        if (exact := table_folder + parts) in self._files:
            return exact
        file = self._root.joinpath(*table_folder, typed)
        if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a cell that is too long for a name)
            return tuple(os.path.relpath(file, self._root).split("/"))
        # One path must end with the other: `C:\tiles\tumor\a.png` and a bare `A.PNG` both mean `tumor/a.png`.
        folders = [fold(part) for part in reversed(parts[:-1])]
        matches = [
            candidate
            for candidate in self._by_name.get(fold(parts[-1]), [])
            if candidate[: len(table_folder)] == table_folder
            and all(a == fold(b) for a, b in zip(folders, reversed(candidate[:-1]), strict=False))
        ]
        if len(matches) > 1:
            options = first_few("/".join(match) for match in sorted(matches))
            raise SoupError(f"{row.place}: {row.file} could be any of {options}. Give its path from the table.")
        return matches[0] if matches else None

    @cached_property
    def _by_name(self) -> dict[str, list[Parts]]:
        index = defaultdict(list)
        for parts in self._files:
            if is_sample(parts[-1]):
                index[fold(parts[-1])].append(parts)
                index[fold(stem(parts[-1]))].append(parts)
        return index
