"""Metadata tables, as people and spreadsheets save them. Every cell stays text."""

import csv
import io
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from soup_hub.data.naming import find_column, first_few, fold, tidy
from soup_hub.errors import SoupError

logger = logging.getLogger("soup_hub")

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", *WORKBOOK_SUFFIXES)
_FILE_COLUMNS = (
    *("file_name", "image_file_name", "nifti_file_name", "file_path", "image_path", "image_file", "image_name"),
    *("file", "path", "image", "image_id"),
)
_NO_FILE = ("", "total", "totals", "sum")  # rows of units or sums
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 100  # rows


@dataclass(frozen=True)
class Row:
    place: str  # such as "metadata.csv line 7"
    file: str
    cells: dict[str, str]  # the other columns, by folded name


def read_table(path: Path, file_column: str | None = None) -> list[Row]:
    wanted = [file_column] if file_column else _FILE_COLUMNS
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        raise SoupError(f"{path} is a workbook, which is not read. Save it as CSV (UTF-8), and use that.")
    try:
        if suffix == ".parquet":
            lines = _parquet_lines(path)
        else:
            decoded = charset_normalizer.from_path(path).best()
            if decoded is None:
                raise SoupError(f"{path} is not a text file. Save it as CSV (UTF-8).")
            if not decoded.encoding.startswith(("utf", "ascii")):
                logger.warning("Reading %s as %s. If names look wrong, save it as UTF-8.", path.name, decoded.encoding)
            lines = _json_lines(str(decoded)) if suffix == ".jsonl" else _delimited_lines(str(decoded), wanted)
    except (OSError, ValueError, csv.Error) as error:
        raise SoupError(f"{path} cannot be read as a table: {error}.") from error
    if not lines or (column := find_column(lines[0][1], wanted)) is None:
        raise SoupError(
            f"No row of {path} names the file column. Head it {wanted[0]!r}, or give its name with --image-column."
        )
    found = list(_rows(path.name, lines, fold(column)))
    rows = [row for row in found if fold(row.file) not in _NO_FILE]
    if skipped := [row.place for row in found if fold(row.file) in _NO_FILE]:
        logger.warning("Skipping %d rows that name no file: %s.", len(skipped), first_few(skipped))
    if not rows:
        raise SoupError(f"{path} lists no files below its header.")
    return rows


def cell_text(value: object) -> str:
    """A typed value as a table would show it. pandas stores whole numbers as floats where a column has gaps."""
    if value is None or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


_Lines = list[tuple[int, list[str]]]  # line number and cells, from the header on


def _delimited_lines(text: str, wanted: Sequence[str]) -> _Lines:
    """The header is the first row that names the file column; the separator is the one that reveals it."""
    lines = io.StringIO(text, newline=None).readlines()
    headers = [
        (start, separator, cells)
        for start, line in enumerate(lines[:_HEADER_WITHIN])
        for separator in _SEPARATORS
        if find_column(cells := next(csv.reader([line], delimiter=separator, skipinitialspace=True)), wanted)
    ]
    if not headers:
        return []
    # A title such as "File: cohort 3" or "Images" must not pass for a header that has only a file column.
    start, separator, _ = min(headers, key=lambda header: (sum(map(bool, header[2])) < 2, header[0]))
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    found = [(start + reader.line_num, cells) for cells in reader]
    if text.count('"') % 2 and any("\n" in cell for _, cells in found for cell in cells):
        raise ValueError("a quotation mark is never closed, so rows run together")
    return found


def _json_lines(text: str) -> _Lines:
    records = {number: json.loads(line) for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not all(isinstance(record, dict) for record in records.values()):
        raise ValueError("each line must hold one JSON object")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return [(0, header), *((n, [cell_text(record.get(key)) for key in header]) for n, record in records.items())]


def _parquet_lines(path: Path) -> _Lines:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path)
    rows = ([cell_text(value) for value in record.values()] for record in table.to_pylist())
    return list(enumerate([table.column_names, *rows]))


def _rows(table: str, lines: _Lines, file_column: str) -> Iterator[Row]:
    header = [fold(cell) for cell in lines[0][1]]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise SoupError(f"{table} has more than one column named {repeated[0]!r}. Rename or remove one.")
    for number, raw in lines[1:]:
        cells = [tidy(cell) for cell in raw]
        if not any(cells) or [cell.casefold() for cell in cells] == header:
            continue
        place = f"{table} line {number}"
        if any(cells[len(header) :]):
            raise SoupError(
                f"{place} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotation marks around any cell that holds the separator."
            )
        cells += [""] * (len(header) - len(cells))
        record = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        yield Row(place, record.pop(file_column), record)
