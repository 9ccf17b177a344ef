"""Listing a pandas DataFrame. With a column of paths, it is read as the same table on disk would be."""

import logging
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from soup_hub.data.cohort import hash_bytes
from soup_hub.data.disk_buffer import DiskBuffer
from soup_hub.data.images.in_memory import as_numpy, channels_last, encode, loaded
from soup_hub.data.images.nifti import is_volume
from soup_hub.data.listing import Listing, Parts
from soup_hub.data.listing.image_folders import list_folder, peel_splits
from soup_hub.data.listing.sample_files import is_sample, read_file
from soup_hub.data.listing.sample_tables import (
    FILE_COLUMNS,
    LONGEST_LIST,
    as_columns,
    cell_text,
    flattened,
    pick_image_column,
    text_table,
)
from soup_hub.data.naming import find_column, fold, require_column, tidy
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles
from soup_hub.progress import bar

logger = logging.getLogger("soup_hub")

_NAME = "the DataFrame"

_Columns = Mapping[str, Sequence[Any]]  # a missing value is None


def list_frame(frame: pd.DataFrame, roles: Roles) -> Listing:
    columns = _columns(frame)
    pictures = [name for name, cells in columns.items() if any(map(_is_picture, cells))]
    texts = {name: list(map(_text, cells)) for name, cells in columns.items() if name not in pictures}
    if (chosen := _picture_column(list(columns), pictures, roles.image_column)) is None:
        return _list_paths(texts, roles)
    cells, beside = columns[chosen], _path_column(texts)
    # The names of the files that the pixels came from may be all that shows the patients.
    origins = [cell.get("path") if isinstance(cell, dict) else getattr(cell, "filename", None) for cell in cells]
    return _list_pictures(cells, texts.pop(beside) if beside else list(map(_text, origins)), texts)


def _columns(frame: pd.DataFrame) -> _Columns:
    """With the index, unless it only counts rows. So may an `Unnamed: 0`, which is an index that was once saved."""
    if frame.empty:
        raise SoupError("The DataFrame has no rows, or no columns.")
    named = [(tidy(_header(name)), frame.iloc[:, place]) for place, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names):
        values = pd.Series(frame.index.get_level_values(level))
        name = f"index{level or ''}" if name is None and values.dtype.kind not in "iuf" else tidy(_header(name))
        if not any(name == other and _cells(values) == _cells(column) for other, column in named):
            named.append((name, values))
    named = [(name, values) for name, values in named if not re.fullmatch(r"(Unnamed: \d+)?", name)]
    if repeated := [name for name, count in Counter(fold(name) for name, _ in named).items() if count > 1]:
        raise SoupError(f"The DataFrame has more than one column or index named {repeated[0]!r}. Rename or remove one.")
    return {key: cells for name, values in named for key, cells in _unnested(name, _cells(values)).items()}


def _unnested(name: str, cells: list[Any]) -> _Columns:
    if not any(isinstance(cell, dict) for cell in cells) or any(map(_is_picture, cells)):
        return {name: cells}
    return as_columns([flattened({name: cell}) for cell in cells])


def _header(name: Any) -> str:
    return ".".join(filter(None, map(cell_text, name))) if isinstance(name, tuple) else cell_text(name)


def _cells(column: pd.Series) -> list[Any]:
    values = column.astype(str) if column.dtype.kind == "M" else column  # dates without a time, as in a file
    return [None if missing else cell for cell, missing in zip(values.tolist(), column.isna().tolist(), strict=True)]


def _is_picture(cell: Any) -> bool:
    """Bytes, and dicts of them, are what pandas reads from Parquet with embedded images."""
    encoded = cell.get("bytes") if isinstance(cell, dict) else cell
    return isinstance(encoded, Image.Image | bytes) or getattr(cell, "ndim", 0) > 1


def _text(cell: Any) -> str:
    if getattr(cell, "ndim", None) in (0, 1):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return cell_text([_text(item) for item in cell[:LONGEST_LIST]])
    return tidy(cell_text(os.fspath(cell) if isinstance(cell, os.PathLike) else cell))


def _picture_column(columns: Sequence[str], pictures: Sequence[str], requested: str | None) -> str | None:
    if requested is not None:
        name = require_column(columns, requested)
        return name if name in pictures else None
    return pick_image_column(pictures) if pictures else None


def _path_column(texts: Mapping[str, Sequence[str]]) -> str | None:
    fitting = [name for name, cells in texts.items() if 2 * sum(map(is_sample, cells)) > len(cells)]
    return find_column(fitting, FILE_COLUMNS) or next(iter(fitting), None)


def _placed(paths: Sequence[str]) -> tuple[Path, list[Parts]]:
    """Where the table would lie: in the working folder, or above all of its files if their paths are absolute."""
    files = [Path(path.replace("\\", "/")) for path in paths]
    anchored = files and all(file.is_absolute() for file in files)
    root = Path(os.path.commonpath([file.parent for file in files])) if anchored else Path.cwd()
    return root, [tuple(os.path.relpath(file, root).split("/")) for file in files]


def _list_paths(texts: Mapping[str, Sequence[str]], roles: Roles) -> Listing:
    """No folder is searched: the working one may be a whole home, with other files of the same names."""
    texts = {name: [_expanded(cell) for cell in cells] for name, cells in texts.items()}
    named = dict.fromkeys(cell for cells in texts.values() for cell in cells if is_sample(cell))
    there = [cell for cell in named if os.path.isfile(cell.replace("\\", "/"))]  # noqa: PTH113 (cells may be too long)
    if not there:
        found = f"files such as {first_few(named, 2)}, which are not in {Path.cwd()}" if named else "no image files"
        raise SoupError(
            f"The DataFrame names {found}. It needs a column of Pillow images, of arrays, or of whole paths with "
            'their suffixes, as in frame.assign(file_name="tiles/" + frame.file_name).'
        )
    root, files = _placed(there)
    table = text_table(_NAME, [(-1, list(texts)), *enumerate(map(list, zip(*texts.values(), strict=True)))])
    return list_folder(root, sorted(set(files)), (_NAME,), roles, [table])


def _expanded(cell: str) -> str:
    return os.path.expanduser(cell) if is_sample(cell) else cell  # noqa: PTH111


def _list_pictures(cells: Sequence[Any], paths: Sequence[str], texts: Mapping[str, Sequence[str]]) -> Listing:
    rows = [row for row, cell in enumerate(cells) if cell is not None]
    if blank := [row for row, cell in enumerate(cells) if cell is None]:
        logger.warning("Skipping %d rows that hold no image: %s.", len(blank), first_few(blank))
    buffer, ids, volumes = DiskBuffer(len(rows)), [], False
    for position, row in enumerate(bar(rows, desc="Hashing", unit="sample")):
        try:
            content = _content(cells[row])
        except SoupError as error:
            raise SoupError(f"Row {row} of the DataFrame: {error}.") from error
        buffer.write(position, content)
        ids.append(hash_bytes(content))
        volumes = volumes or is_volume(content)
    placed = iter(_placed([paths[row] for row in rows if paths[row]])[1])
    files = [next(placed) if paths[row] else ("",) for row in rows]
    splits, folders = peel_splits([parts[:-1] for parts in files], strays=True)
    names = ["/".join(parts) for parts in files]
    if len(set(names) - {""}) < len(rows):
        names = [f"row {row}" + f" ({name})" * bool(name) for row, name in zip(rows, names, strict=True)]
    return Listing(
        np.array(ids, dtype=np.uint64),
        names,
        splits,
        {name: [each[row] for row in rows] for name, each in texts.items()},
        buffer.read,
        volumes,
        folders=folders if any(folders) else (),
        file_names=[parts[-1] for parts in files],
    )


def _content(cell: Any) -> bytes:
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str | os.PathLike):
        return read_file(os.fspath(cell))
    if isinstance(cell, bytes):
        return cell
    return encode(loaded(cell) if isinstance(cell, Image.Image) else channels_last(as_numpy(cell)))
