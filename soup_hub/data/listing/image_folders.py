"""Listing a folder of images or volumes, with the tables that describe them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import hash_bytes
from soup_hub.data.columns import SEVERAL
from soup_hub.data.images.dicom import tag_columns
from soup_hub.data.listing import TABLE_NAME, Listing, Parts
from soup_hub.data.listing.dicom_files import DicomFiles, holds_dicom
from soup_hub.data.listing.joining import Cells, JoinedTables
from soup_hub.data.listing.sample_files import (
    are_volumes,
    hash_files,
    is_sample,
    masks_among,
    read_start,
    skip_note,
    stem,
)
from soup_hub.data.listing.sample_tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, TextTable
from soup_hub.data.naming import TEST, TRAIN, fold, held_out_in, split_in, split_word, words
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

_PAPERWORK = (".md", ".txt", ".json", ".yaml", ".yml", ".pdf", ".py", ".ipynb", "license")
_DEEPEST_TABLE = 3  # parts of its path
_WIDEST_LINE = 4_000  # bytes; a wider table that nobody named holds pixels or features


def list_folder(
    root: Path, files: Sequence[Parts], table: Parts | None, roles: Roles, sheets: Sequence[TextTable] = ()
) -> Listing:
    """A `table` that is named, or called `metadata.*`, says which files count. Others only add columns.

    `sheets` are the content of a `table` that is not on disk.
    """
    declared = [table] if table else _metadata_tables(files)
    dicom = DicomFiles.among(root, files, series=roles.series)
    samples = [parts for parts in files if is_sample(parts[-1]) or parts in dicom.tags]
    if dicom.tags:  # a table that names a0 means a0.dcm, and not its mask
        masks = masks_among(samples) - dicom.tags.keys()
        samples = [parts for parts in samples if parts not in masks]
    taken = {*declared, *(parts for sample in samples for parts in dicom.files_of(sample))}
    others = [parts for parts in files if parts not in taken]
    unknown = [parts for parts in others if not parts[-1].lower().endswith(_PAPERWORK)]
    joined = JoinedTables(root, roles.image_column, sheets, dicom)
    joined.declare(declared, samples)

    skipped: dict[str, Sequence[Parts]] = {}  # by the reason
    if joined.listed:
        skipped["that no table lists"] = [parts for parts in samples if parts not in joined.cells]
        samples = list(joined.cells)
        outside = [parts for parts in samples if not (is_sample(parts[-1]) or parts in dicom.tags)]
        outside = [parts for parts in outside if holds_dicom(root.joinpath(*parts))]
        dicom = replace(dicom, tags={**dicom.tags, **DicomFiles.of(root, outside, series=False).tags})
    else:
        if not samples:
            held = f" It holds {first_few(map('/'.join, unknown))}; unpack or convert those." if unknown else ""
            raise SoupError(
                f"{root} holds no images (PNG, JPEG, TIFF, DICOM, ...), NIfTI volumes or Parquet files.{held}"
            )
        masks = masks_among(samples, by_name=not roles.plain_layout)
        skipped["that are masks of other images"] = sorted(masks)
        samples = [parts for parts in samples if parts not in masks]
    found = [] if table or roles.plain_layout else [path for path in others if _may_describe(root, path)]
    joined.add_found(found, samples)
    if not joined.listed:
        tables = [parts for parts in unknown if parts[-1].lower().endswith(TABLE_SUFFIXES)]
        skipped["that are tables, but not of these files"] = [parts for parts in tables if parts not in joined.used]
        skipped["that are not images"] = sorted(set(unknown) - set(tables))

    base = root.resolve()
    ids = _ids(base, [dicom.files_of(parts) for parts in samples])
    places = {parts: row for row, parts in enumerate(samples)}
    if not (joined.listed or roles.plain_layout):
        places = _unnest(samples, ids.tolist())
        skipped["that are a second copy of the data"] = sorted(set(samples) - {samples[row] for row in places.values()})
    kept = [samples[row] for row in places.values()]
    names = ["/".join(parts) for parts in kept]
    splits, folders = peel_splits([parts[:-1] for parts in places], strays=not roles.plain_layout)
    rows = [joined.cells.get(parts) or joined.cells.get(place, {}) for parts, place in zip(kept, places, strict=True)]
    return Listing(
        ids=ids[list(places.values())],
        names=names,
        splits=splits,
        columns=_columns(rows),
        reader=partial(_read_sample, base, kept, dicom),
        volumes=are_volumes([name + ".nii" * (parts in dicom.slices) for name, parts in zip(names, kept, strict=True)]),
        tags=tag_columns([dicom.tags.get(parts) for parts in kept]),
        folders=folders,
        file_names=[parts[-1] for parts in kept],
        declared=bool(declared),
        skipped=tuple(skip_note(["/".join(p) for p in paths], why) for why, paths in skipped.items() if paths),
        split_tables={
            "/".join(path): set(map(fold, joined.used.get(path, ()))) if path in found else None
            for path in others
            if _names_splits(path[-1], used=path in joined.used)
        },
    )


def _ids(root: Path, samples: Sequence[Sequence[Parts]]) -> NDArray[np.uint64]:
    """From each sample's files. A series has several."""
    hashes = iter(hash_files([str(root.joinpath(*parts)) for files in samples for parts in files], root).tolist())
    by_sample = (sorted(islice(hashes, len(files))) for files in samples)
    return np.array([hash_bytes(repr(each).encode()) if each[1:] else each[0] for each in by_sample], dtype=np.uint64)


def _read_sample(root: Path, samples: Sequence[Parts], dicom: DicomFiles, position: int) -> bytes:
    return dicom.read(root, samples[position])


def _metadata_tables(files: Sequence[Parts]) -> list[Parts]:
    """Each folder's `metadata.*`. An export stands for the workbook beside it."""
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


def _may_describe(root: Path, path: Parts) -> bool:
    """Any table near the top may, and so may a list such as `test.txt` or `splits.json`."""
    name = path[-1].lower()
    if len(path) > _DEEPEST_TABLE:
        return False
    if name.endswith((".csv", ".tsv")):
        start = read_start(root.joinpath(*path), _WIDEST_LINE)
        return len(start.splitlines()) > 1 or len(start) < _WIDEST_LINE
    if name.endswith(".txt"):
        return bool(split_in(name)) or _names_splits(name, used=False)
    return name.endswith(TABLE_SUFFIXES) or (name.endswith(".json") and "split" in name)


def _names_splits(name: str, *, used: bool) -> bool:
    """Whether a file is named for splits that are not trained on. One that fits no sample may be `test_log.csv`."""
    is_list = used or name.lower().endswith(".txt") or split_word(stem(name))
    return bool(held_out_in(name) and is_list) or not {"split", "splits"}.isdisjoint(words(name))


def _columns(rows: Sequence[Cells]) -> dict[str, list[str | None]]:
    """Under the first spelling of each name."""
    spellings = defaultdict(list)
    for name in dict.fromkeys(name for cells in rows for name in cells):
        spellings[fold(name)].append(name)
    columns = {
        spelt[0]: [next((cells[each] for each in spelt if each in cells), None) for cells in rows]
        for spelt in spellings.values()
    }
    if TABLE_NAME in columns and (splits := _one_split_each(columns.pop(TABLE_NAME))):
        columns[TABLE_NAME] = splits
    return columns


def _one_split_each(listed: Sequence[str | None]) -> list[str | None]:
    """A list that holds a file out wins over one for training. Folds, which hold every file out, give nothing."""
    lists = [cell.split(SEVERAL) if cell else [] for cell in listed]
    splits = [max(each, key=lambda split: (split != TRAIN, split == TEST), default=None) for each in lists]
    if TRAIN in splits:
        return splits
    # What no list holds out is for training.
    return [] if any(TRAIN in each for each in lists) else [split or TRAIN for split in splits]


def peel_splits(folders: Sequence[Parts], *, strays: bool) -> tuple[list[str], list[Parts]]:
    """Each file's split folder ("" if it has none) and its other folders. `class/split` is read like `split/class`.

    With `strays`, files beside the split folders, and split folders of other names, do not hide the level.
    """
    paths = set(folders) - {()}
    if strays and (peeled := _beside_training_data(paths)):
        return [peeled.get(parts, ("",))[0] for parts in folders], [peeled.get(parts, ())[1:] for parts in folders]
    depth = _split_depth(paths, strays=strays)
    if depth is None:
        return [""] * len(folders), list(folders)
    return ["".join(parts[depth : depth + 1]) for parts in folders], [p[:depth] + p[depth + 1 :] for p in folders]


def _split_depth(paths: set[Parts], *, strays: bool) -> int | None:
    tops = {parts[0] for parts in paths}
    named = {top for top in tops if split_word(top)}
    # A lone `train` or `test` that holds images directly, beside other folders, is a class.
    nested = any(len(parts) > 1 and split_word(parts[0]) in (TRAIN, TEST) for parts in paths)
    if named and (named == tops or len(named) > 1 or nested):
        return 0
    for depth in range(1, max(map(len, paths), default=0)):
        found = [split_word(parts[depth]) if depth < len(parts) else None for parts in paths]
        if all(found) or (strays and TRAIN in found and len(set(found) - {None}) > 1):
            return depth
    return None


def _beside_training_data(paths: set[Parts]) -> dict[Parts, Parts]:
    """Each path with its split first, where `test/tumor` or `tumor/test` stands beside `tumor` and no train folder."""
    peeled = {}
    for parts in paths:
        depth = next((depth for depth, name in enumerate(parts) if split_word(name)), None)
        peeled[parts] = (TRAIN, *parts) if depth is None else (parts[depth], *parts[:depth], *parts[depth + 1 :])
    plain = {parts[:1] for parts, (_, *rest) in peeled.items() if len(rest) == len(parts)}
    split = [place for parts, place in peeled.items() if len(place) == len(parts)]
    mirrored = all(split_word(place[0]) != TRAIN and place[1:2] in plain for place in split)
    return peeled if split and mirrored else {}


def _unnest(samples: Sequence[Parts], ids: Sequence[int]) -> dict[Parts, int]:
    """Each file's place once a copy of a folder, inside it or beside it in other capitals, is laid over it.

    Maps the places to rows. A file that has an identical one in its place is dropped.
    """
    moves = _copied_folders(samples, ids)
    places = [
        next((original + parts[len(copy) :] for copy, original in moves.items() if parts[: len(copy)] == copy), parts)
        for parts in samples
    ]
    rows: dict[Parts, int] = {}
    for row in sorted(range(len(samples)), key=lambda row: places[row] != samples[row]):  # originals first
        if ids[rows.setdefault(places[row], row)] != ids[row]:
            rows[(*places[row][:-1], "/".join(samples[row]))] = row
    return rows


def _copied_folders(samples: Sequence[Parts], ids: Sequence[int]) -> dict[Parts, Parts]:
    """From each folder that mostly repeats another to that one."""
    twins = defaultdict(list)
    for parts, sample in zip(samples, ids, strict=True):
        twins[sample].append(parts)
    shared: Counter[tuple[Parts, Parts]] = Counter()  # by the copy and its original
    for same in twins.values():
        # Blank tiles can be one file thousands of times, so twins are looked up and not paired.
        places = {tuple(map(fold, parts)): parts for parts in reversed(same)}
        for parts in same if len(same) > 1 else ():
            folded = tuple(map(fold, parts))
            if (first := places[folded]) != parts:
                depth = next(depth for depth, name in enumerate(parts) if name != first[depth]) + 1
                shared[parts[:depth], first[:depth]] += 1
            for start, stop in combinations(range(len(parts)), 2):
                if folded[:start] + folded[stop:] in places:
                    shared[parts[:stop], parts[:start]] += 1
    sizes = Counter(parts[:depth] for parts in samples for depth in range(len(parts) + 1))
    return {
        copy: original
        for (copy, original), count in shared.items()
        # Files of one name beside their folder are strays, and a copied split is a leak to report.
        if 2 * count > max(sizes[copy], 2) and not any(map(split_word, copy[len(original) :]))
    }
