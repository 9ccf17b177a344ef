"""Tables, as people and spreadsheets save them. Every cell stays text."""

import csv
import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from soup_hub.data.columns import EMPTY_LIST
from soup_hub.data.naming import find_column, fold, split_in, tidy
from soup_hub.errors import SoupError
from soup_hub.store.disk import read_text

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", *WORKBOOK_SUFFIXES)
FILE_COLUMNS = (
    *("file_name", "image_file_name", "nifti_file_name", "file_path", "image_path", "image_file", "image_name"),
    *("file", "path", "image", "image_id", "sop_instance_uid"),
)

_SEPARATORS = ",;\t|"
_LONGEST_LIST = 200  # a cell with more is too long for a column, and is never read
_HEADER_WITHIN = 100  # rows
_Lines = list[tuple[int, list[str]]]  # line number and cells


@dataclass(frozen=True)
class TextTable:
    name: str  # the file's, and a sheet's
    header: list[str]
    lines: _Lines

    def column(self, index: int) -> list[str]:
        return [cells[index] for _, cells in self.lines]

    def headless(self) -> "TextTable":
        """With its first row as data."""
        return TextTable(
            self.name, [f"column{n + 1}" for n in range(len(self.header))], [(1, self.header), *self.lines]
        )


def read_tables(path: Path, file_column: str | None = None) -> list[TextTable]:
    """The file's table, or one for each sheet of a workbook."""
    wanted = [file_column] if file_column else FILE_COLUMNS
    try:
        is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        found = dict(_sheets(path, wanted)) if is_workbook else {path.name: _file_lines(path, wanted)}
    except (OSError, ValueError, RecursionError, csv.Error, CalamineError) as error:
        raise SoupError(f"{path} cannot be read as a table: {error}.") from error
    return [text_table(name, lines) for name, lines in found.items() if lines]


def _sheets(path: Path, wanted: Sequence[str]) -> Iterator[tuple[str, _Lines]]:
    book, lists_merges = CalamineWorkbook.from_path(path), path.suffix.lower() != ".ods"
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=lists_merges)
        rows = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
        for (top, column), (bottom, _) in sheet.merged_cell_ranges if lists_merges else ():
            for row in rows[top + 1 : bottom + 1]:  # such as one diagnosis beside several files
                row[column : column + 1] = rows[top][column : column + 1]
        yield f"{path.name}, sheet {name}", list(enumerate(rows, 1))[_header_row(rows, wanted)[1] :]


def _file_lines(path: Path, wanted: Sequence[str]) -> _Lines:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        import pyarrow.parquet

        return _record_lines(dict(enumerate(pyarrow.parquet.read_table(path).to_pylist(), 1)))
    text = read_text(path)
    if suffix == ".jsonl":
        return _record_lines({n: json.loads(line) for n, line in enumerate(text.split("\n"), 1) if line.strip()})
    if suffix == ".json":
        return _split_lines(json.loads(text))
    return _delimited_lines(text, wanted, _SEPARATORS + " " * (suffix == ".txt"))


def cell_text(value: Any) -> str:
    """A typed value as a table would show it. Whole numbers come as floats from workbooks and from pandas."""
    if getattr(value, "ndim", None) in (0, 1):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return "|".join(map(cell_text, value[:_LONGEST_LIST])) if len(value) else EMPTY_LIST
    if value is None or value != value or isinstance(value, bytes | dict):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def flattened(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A nested field gets a name such as `json.label`."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def as_columns(records: Sequence[Mapping[str, Any]], blank: Any = None) -> dict[str, list[Any]]:
    """A column for every key of any record."""
    keys = dict.fromkeys(key for record in records for key in record)
    return {key: [record.get(key, blank) for record in records] for key in keys}


def _header_row(rows: Sequence[list[str]], wanted: Sequence[str]) -> tuple[tuple[bool, ...], int]:
    """How doubtful the header is, and its place: the first row that names the file column, else the first full one."""
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows[:_HEADER_WITHIN]]
    # A title such as "File: cohort 3" or "Images" must not pass for a header that has only a file column.
    if named := [(count < 2, row) for row, count in enumerate(filled) if find_column(rows[row], wanted)]:
        return (False, min(named)[0]), min(named)[1]
    usual = max(Counter(filter(None, filled)).items(), key=lambda item: item[::-1], default=(0, 0))[0]
    # pandas leaves the header of its index blank.
    full = (row for row, count in enumerate(filled) if count + (count > 1 and not rows[row][0]) >= min(usual, 3))
    return (True, usual < 2), next(full, 0)


def _delimited_lines(text: str, wanted: Sequence[str], separators: str) -> _Lines:
    """The separator is the one that reveals the header, and splits it into the most cells."""
    lines = io.StringIO(text, newline=None).readlines()
    trials: list[tuple[Any, ...]] = []
    for separator in separators if lines else ():
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines[:_HEADER_WITHIN]]
        doubt, start = _header_row(rows, wanted)
        trials.append((doubt, -len(rows[start]) if doubt[0] else start, len(trials), start, separator))
    *_, start, separator = min(trials, default=(0, ","))
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    found = [(start + reader.line_num, cells) for cells in reader]
    if text.count('"') % 2 and any("\n" in cell for _, cells in found for cell in cells):
        raise ValueError("a quotation mark is never closed, so rows run together")
    return found


def _record_lines(records: Mapping[int, Any]) -> _Lines:
    if not all(isinstance(record, dict) for record in records.values()):
        raise ValueError("each line must hold one JSON object")
    records = {number: flattened(record) for number, record in records.items()}
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return [(0, header), *((n, [cell_text(record.get(key)) for key in header]) for n, record in records.items())]


def _split_lines(content: object) -> _Lines:
    """Of a file such as `{"train": ["a.png"], "test": ["b.png"]}`."""
    lists = content.items() if isinstance(content, dict) else ()
    rows = [
        [cell_text(item), key] for key, items in lists if split_in(key) and isinstance(items, list) for item in items
    ]
    return list(enumerate([["id", "split"], *rows])) if rows else []


def text_table(name: str, lines: _Lines) -> TextTable:
    """The first line is the header. Blank lines, and those that repeat it, are left out."""
    header, rows = [tidy(cell) for cell in lines[0][1]], []
    folded = [fold(cell) for cell in header]
    for number, raw in lines[1:]:
        cells = [tidy(cell) for cell in raw]
        if any(cells[len(header) :]):
            raise SoupError(
                f"{name} line {number} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotation marks around any cell that holds the separator."
            )
        if any(cells) and [cell.casefold() for cell in cells] != folded:
            rows.append((number, (cells + [""] * len(header))[: len(header)]))
    return TextTable(name, header, rows)
