"""Joining tables to files: by a column that names the files, or by one that names their patients."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from soup_hub.data.columns import PEOPLE, SEVERAL, choices, group_kind, id_key, name_patients, names_label
from soup_hub.data.listing import TABLE_NAME, Parts
from soup_hub.data.listing.dicom_files import DicomFiles
from soup_hub.data.listing.sample_files import is_sample, read_start, stem
from soup_hub.data.listing.sample_tables import FILE_COLUMNS, TextTable, read_tables
from soup_hub.data.naming import find_column, fold, held_out_in, split_in, split_word
from soup_hub.errors import SoupError, first_few

logger = logging.getLogger("soup_hub")

Cells = dict[str, str]  # by column
_NO_FILE = ("", "total", "totals", "sum")  # rows of units or sums


class _FileFinder:
    """Finds the file that a cell means, though the table was written on another system."""

    def __init__(self, root: Path, samples: Sequence[Parts], aliases: Mapping[Parts, Sequence[Parts]]) -> None:
        self.root, self._samples = root, set(samples)
        self._by_name: dict[str, dict[Parts, Parts]] = defaultdict(dict)  # each sample, and its path of that name
        for parts in samples:
            for path in filter(None, [*aliases.get(parts, ()), parts]):
                for name in {
                    fold(path[-1]),
                    fold(stem(path[-1])) if not path[-1][-1:].isdigit() or is_sample(path[-1]) else "",
                } - {""}:
                    self._by_name[name][parts] = path
        self._series = {path: parts for parts, paths in aliases.items() for path in paths[2:]}

    def knows(self, cell: str) -> int:
        """How many files have this name."""
        return len(self._by_name.get(fold(re.split(r"[\\/]", cell)[-1]), ()))

    def file_column(self, table: TextTable, requested: str | None) -> int | None:
        """The column whose cells name files. Among equals, the one with a usual name."""
        named = find_column(table.header, [requested] if requested else FILE_COLUMNS)
        usual = None if named is None else table.header.index(named)
        if requested:
            return usual
        counts = [self._count(table, index, usual=index == usual) for index in range(len(table.header))]
        most = max(counts, default=0)
        if 2 * most <= min(len(table.lines), len(self._samples)):
            return usual
        if usual is not None and 2 * counts[usual] > most:
            return usual
        best = [index for index, count in enumerate(counts) if count == most]
        if len({tuple(stem(Path(cell).name) or cell for cell in table.column(index)) for index in best}) > 1:
            readings = {("--image-column", table.header[index]): first_few(table.column(index), 3) for index in best}
            raise choices(f"Several columns of {table.name} could name the files.", readings)
        return best[0]

    def is_mentioned(self, path: Parts) -> bool:
        """Whether the start of a file, which cannot be read as a table, names a sample."""
        words = re.findall(r"[^\s,;|\"]+", read_start(self.root.joinpath(*path), 2**16).decode(errors="replace"))
        return any(self.knows(word) for word in words if not word.isdigit())

    def find(self, cell: str, folder: Parts, table: TextTable, place: str) -> Parts | None:
        """`folder` is the table's."""
        typed = os.path.normpath(cell.replace("\\", "/"))
        parts = tuple(typed.split("/"))
        if (exact := folder + parts) in self._samples:
            return exact
        file = self.root.joinpath(*folder, typed)
        if os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises on a cell that is too long for a name)
            found = tuple(os.path.relpath(file, self.root).split("/"))
            return self._series.get(found, found)
        # One path must end with the other: `C:\tiles\tumor\a.png` and a bare `A.PNG` both mean `tumor/a.png`.
        folders = [fold(part) for part in reversed(parts[:-1])]
        matches = [
            candidate
            for candidate, path in self._by_name.get(fold(parts[-1]), {}).items()
            if all(a == fold(b) for a, b in zip(folders, reversed(path[:-1]), strict=False))
        ]
        matches = [match for match in matches if match[: len(folder)] == folder] or matches
        if len(matches) > 1 and (split := split_in(table.name)):  # test.csv speaks of test/1.png
            matches = [match for match in matches if split in map(split_in, match[:-1])] or matches
        if len(matches) > 1 and len({self.root.joinpath(*match).read_bytes() for match in matches}) > 1:
            options = first_few("/".join(match) for match in sorted(matches))
            raise SoupError(
                f"{place}: {cell} could be any of {options}. Give its path from the table, or move the table away."
            )
        return min(matches, default=None)

    def _count(self, table: TextTable, index: int, *, usual: bool) -> int:
        """How many of a column's values name a file. Any column of small numbers fits numbered photos."""
        header, cells = table.header[index], set(table.column(index))
        if (not header or group_kind(header) in PEOPLE) and all(map(str.isdigit, cells)):  # it counts rows or patients
            return 0
        fitting = {cell: self.knows(cell) for cell in cells}
        return sum(count == 1 or (count > 1 and (usual or not cell.isdigit())) for cell, count in fitting.items())


class JoinedTables:
    """What tables say of each file."""

    def __init__(self, root: Path, image_column: str | None, sheets: Sequence[TextTable], dicom: DicomFiles) -> None:
        self._dicom = dicom
        self._sheets = list(sheets)  # of a table that is not on disk
        self.cells: dict[Parts, Cells] = {}
        self.used: dict[Parts, set[str]] = {}  # the columns that each table gave
        self.listed = False  # a declared table has a row for each file that counts
        self._finder, self._image_column = _FileFinder(root, [], {}), image_column
        self._declared: set[str] = set()  # their columns; `patient` stands for `patient_id` too

    def declare(self, paths: Sequence[Parts], samples: Sequence[Parts]) -> None:
        """These tables say which files count, and each of their faults is an error."""
        self._add(paths, samples, strict=True)
        if paths and not self.cells:
            raise SoupError(
                f"No row of {self._finder.root.joinpath(*paths[0])} names the file column. "
                f"Head it {self._image_column or FILE_COLUMNS[0]!r}, or give its name with --image-column."
            )
        self._declared = {group_kind(name) for cells in self.cells.values() for name in cells}

    def add_found(self, paths: Sequence[Parts], samples: Sequence[Parts]) -> None:
        """These may be about anything. They add to a declared table, but change none of it, and bring it no label."""
        self._add(paths, samples, strict=False)

    def _add(self, paths: Sequence[Parts], samples: Sequence[Parts], *, strict: bool) -> None:
        self._finder = _FileFinder(self._finder.root, samples if paths else [], self._dicom.aliases())
        of_patients = []
        for path in paths:
            sheets = self._read(path, strict=strict)
            for table in sheets:
                split = _named_split(path, table, is_sheet=len(sheets) > 1, strict=strict)
                column = self._finder.file_column(table, self._image_column)
                if column is None or not (strict or any(map(self._finder.knows, table.column(column)))):
                    of_patients.append((path, table, split))
                elif strict or _describes(table, column):
                    self._take(path, self._by_file(path, table, column, strict=strict), split)
        # They come last, since they may join on another table's column.
        samples = list(self.cells) if self.listed else samples
        for path, table, split in of_patients if samples else ():
            known = {parts: self._dicom.keys(parts) | self.cells.get(parts, {}) for parts in samples}
            self._take(path, _by_patient(table, samples, known, partial=bool(split)), split)

    def _read(self, path: Parts, *, strict: bool) -> list[TextTable]:
        try:
            return self._sheets or read_tables(self._finder.root.joinpath(*path), self._image_column)
        except SoupError:
            if strict or self._finder.is_mentioned(path):  # left out, it would take its patients and splits along
                raise
            return []

    def _by_file(self, path: Parts, table: TextTable, column: int, *, strict: bool) -> dict[Parts, Cells]:
        if self._finder.knows(table.header[column]) and not find_column([table.header[column]], FILE_COLUMNS):
            table = table.headless()
        if repeated := [name for name, count in Counter(map(fold, table.header)).items() if name and count > 1]:
            raise SoupError(f"{table.name} has more than one column named {repeated[0]!r}. Rename or remove one.")
        rows = _locate(table, column, path[:-1], self._finder, strict=strict)
        if strict and not (rows or self.listed):
            raise SoupError(f"{table.name} lists no files below its header.")
        self.listed |= strict
        return rows

    def _take(self, path: Parts, rows: Mapping[Parts, Cells], split: str | None) -> None:
        names = {name for cells in rows.values() for name in cells}
        settled = {n for n in names if self._declared and (group_kind(n) in self._declared or names_label(n))}
        for parts, row in rows.items():
            cells = {name: cell for name, cell in row.items() if name not in settled}
            cells |= {TABLE_NAME: split} if split else {}
            if self.cells.setdefault(parts, cells) is not cells:
                _merge(self.cells[parts], cells)
            self.used.setdefault(path, set()).update(cells)


def _named_split(path: Parts, table: TextTable, *, is_sheet: bool, strict: bool) -> str | None:
    """By the sheet's name, or a found table's own name or folder."""
    name = table.name.rpartition(", sheet ")[2] if is_sheet else "" if strict else table.name
    return split_in(name) or held_out_in(name) or (None if strict else split_word("".join(path[-2:-1])))


def _describes(table: TextTable, column: int) -> bool:
    """Not our own predictions or list of samples, and not a blank form such as a competition's submission."""
    ours = table.header[:2] == ["file", "label"] and (
        table.header[2:3] == ["predicted"]
        or table.header[-1] == "copies"
        or set(table.column(1)) <= set(table.header[2:])
    )
    varies = any(len(set(table.column(index))) > 1 for index in range(len(table.header)) if index != column)
    return not ours and (varies or len(table.header) == 1)


def _locate(table: TextTable, column: int, folder: Parts, finder: _FileFinder, *, strict: bool) -> dict[Parts, Cells]:
    """Each listed file's cells. Unless `strict`, files may be missing, and a file's rows may differ."""
    located: dict[Parts, Cells] = {}
    places: dict[Parts, str] = {}
    blank, missing, repeated = [], [], []
    for number, row in table.lines:
        place, cells = f"{table.name} line {number}", _cells(table, row, column)
        if fold(row[column]) in _NO_FILE:
            blank.append(place)
        elif (parts := finder.find(row[column], folder, table, place)) is None:
            missing.append(f"{row[column]} ({place})")
        elif parts not in located:
            located[parts], places[parts] = cells, place
        elif located[parts] == cells:
            repeated.append(place)
        elif strict:
            raise SoupError(
                f"{places[parts]} and {place} say different things about {row[column]}. Keep one. If an image "
                "has a row for each finding or box, call the table labels.csv, and pass its folder."
            )
        else:
            _merge(located[parts], cells)
    if missing and strict:
        raise SoupError(
            f"{len(missing)} rows name files that are not in {finder.root}: {first_few(missing, 10)}. "
            "Paths are relative to the table. Correct or remove those rows."
        )
    for rows, why in ((blank, "name no file"), (missing, "name missing files"), (repeated, "repeat earlier ones")):
        if rows and located:
            logger.warning("Skipping %d rows that %s: %s.", len(rows), why, first_few(rows))
    return located


def _by_patient(
    table: TextTable, samples: Sequence[Parts], known: Mapping[Parts, Cells], *, partial: bool
) -> dict[Parts, Cells]:
    """For a table with a row for each folder, start of a file's name, or value of another table's column.

    It must cover most samples. If it is `partial`, as a list of test patients is, most of its rows must be found.
    """
    indexes = {column: rows for column in range(len(table.header)) if (rows := _rows_by_key(table, column))}
    best, joined = (0, 0), {}
    for values in _keys(samples, known) if indexes else ():
        keys = list(map(id_key, values))
        counts = Counter(keys)
        for column, rows in indexes.items():
            source = table
            if table.header[column] and id_key(table.header[column]) in counts:
                source = table.headless()
                rows = _rows_by_key(source, column)
            found = counts.keys() & rows.keys()
            covered = sum(counts[key] for key in found)
            is_list = partial and (len(table.header) == 1 or not all(map(str.isdigit, found)))  # and no log of epochs
            enough = 2 * covered > len(samples) or (is_list and 10 * len(found) >= 9 * len(rows))
            if enough and len(found) > 1 and (covered, len(found)) > best:
                best = covered, len(found)
                pairs = zip(samples, keys, strict=True)
                joined = {parts: _cells(source, rows[key], None) for parts, key in pairs if key in rows}
    return joined


def _rows_by_key(table: TextTable, column: int) -> dict[str, list[str]]:
    """Nothing, unless the column tells the rows apart. A data frame's index fits any numbers, and is no key."""
    rows = {id_key(row[column]): row for _, row in table.lines if row[column]}
    is_key = len(rows) == len({tuple(row) for _, row in table.lines if row[column]})
    return rows if is_key and (table.header[column] or not all(map(str.isdigit, rows))) else {}


def _merge(cells: Cells, more: Cells) -> None:
    spelling = {fold(name): name for name in cells}
    for name, value in more.items():
        name = spelling.get(fold(name), name)
        values = filter(None, [*cells.get(name, "").split(SEVERAL), value])
        cells[name] = SEVERAL.join({id_key(each): each for each in values}.values())


def _cells(table: TextTable, row: list[str], left_out: int | None) -> Cells:
    return {name: row[index] for index, name in enumerate(table.header) if name and index != left_out}


def _keys(samples: Sequence[Parts], known: Mapping[Parts, Cells]) -> Iterator[list[str]]:
    for name in dict.fromkeys(name for cells in known.values() for name in cells):
        yield [known.get(parts, {}).get(name, "") for parts in samples]
    for depth in range(max(map(len, samples)) - 1):
        yield (folders := [parts[depth] if depth < len(parts) - 1 else "" for parts in samples])
        if name_patients(sorted(set(folders) - {""})):  # the row 7 is the folder sub-07
            yield [re.sub(r"^\D+", "", name) for name in folders]
    for count in range(1, 5):
        start = re.compile(rf"(?:[\W_]*[^\W_]+){{0,{count}}}")
        yield [found[0] if (found := start.match(parts[-1])) else "" for parts in samples]
