"""Listing a pandas DataFrame. With a column of paths, it is read as the same table on disk would be."""

import logging
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from soup_hub.data.listing import Listing, Parts
from soup_hub.data.listing.dicom_files import holds_dicom
from soup_hub.data.listing.embedded import Row, image_column, list_rows
from soup_hub.data.listing.image_folders import list_folder, peel_splits
from soup_hub.data.listing.sample_files import DICOM_SUFFIXES, is_sample
from soup_hub.data.listing.sample_tables import FILE_COLUMNS, as_columns, cell_text, flattened, text_table
from soup_hub.data.naming import find_column, fold, tidy
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

logger = logging.getLogger("soup_hub")

_NAME = "the DataFrame"

_Columns = Mapping[str, Sequence[Any]]  # a missing value is None


def list_frame(frame: pd.DataFrame, roles: Roles) -> Listing:
    columns = _columns(frame)
    pictures = [name for name, cells in columns.items() if any(map(_is_picture, cells))]
    texts = {name: [tidy(cell_text(cell)) for cell in columns[name]] for name in columns if name not in pictures}
    chosen = image_column(list(columns), pictures, roles.image_column)
    return _list_paths(texts, roles) if chosen is None else _list_pictures(columns[chosen], texts)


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


def _placed(paths: Sequence[str]) -> tuple[Path, list[Parts]]:
    """Where the table would lie: in the working folder, or above all of its files if their paths are absolute."""
    files = [Path(path.replace("\\", "/")) for path in paths]
    anchored = files and all(file.is_absolute() for file in files)
    root = Path(os.path.commonpath([file.parent for file in files])) if anchored else Path.cwd()
    return root, [tuple(os.path.relpath(file, root).split("/")) for file in files]


def _list_paths(texts: Mapping[str, Sequence[str]], roles: Roles) -> Listing:
    """No folder is searched: the working one may be a whole home, with other files of the same names."""
    texts = {name: [os.path.expanduser(c) if is_sample(c) else c for c in texts[name]] for name in texts}  # noqa: PTH111
    named = dict.fromkeys(cell for cells in texts.values() for cell in cells if _names_file(cell))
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


def _list_pictures(images: Sequence[Any], texts: Mapping[str, Sequence[str]]) -> Listing:
    """The names of the files that the pixels came from may be all that shows the patients."""
    with_paths = [name for name, cells in texts.items() if 2 * sum(map(is_sample, cells)) > len(cells)]
    beside = find_column(with_paths, FILE_COLUMNS) or next(iter(with_paths), None)
    own = (image.get("path") if isinstance(image, dict) else getattr(image, "filename", None) for image in images)
    paths = texts[beside] if beside else [tidy(cell_text(path)) for path in own]

    kept = [row for row, image in enumerate(images) if image is not None]
    if blank := [row for row, image in enumerate(images) if image is None]:
        logger.warning("Skipping %d rows that hold no image: %s.", len(blank), first_few(blank))
    placed = iter(_placed([paths[row] for row in kept if paths[row]])[1])
    files = [next(placed) if paths[row] else ("",) for row in kept]
    splits, folders = peel_splits([parts[:-1] for parts in files], strays=True)
    names = ["/".join(parts) for parts in files]
    if len(set(names) - {""}) < len(kept):
        names = [f"row {row}" + f" ({name})" * bool(name) for row, name in zip(kept, names, strict=True)]
    rows = (
        Row(name, split, parts[-1], {key: texts[key][row] for key in texts if key != beside}, images[row])
        for row, name, split, parts in zip(kept, names, splits, files, strict=True)
    )
    return replace(list_rows(rows, len(kept)), folders=folders if any(folders) else ())


def _names_file(cell: str) -> bool:
    return is_sample(cell) or cell.lower().endswith(DICOM_SUFFIXES) or ("/" in cell and holds_dicom(cell))
