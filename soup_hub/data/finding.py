"""Which file a table's cell means, and which column names the files."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from soup_hub.data.cohort import group_kind
from soup_hub.data.columns import PEOPLE, choices
from soup_hub.data.files import Parts, read_start, stem
from soup_hub.data.naming import find_column, fold, split_in
from soup_hub.data.tables import FILE_COLUMNS, TextTable
from soup_hub.errors import SoupError, first_few


class Finder:
    """Finds the file that a cell means, though the table was written on another system."""

    def __init__(self, root: Path, samples: Sequence[Parts]) -> None:
        self.root, self._samples = root, set(samples)
        self._by_name = defaultdict(list)
        for parts in samples:
            for name in {fold(parts[-1]), fold(stem(parts[-1]))}:
                self._by_name[name].append(parts)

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
            return tuple(os.path.relpath(file, self.root).split("/"))
        # One path must end with the other: `C:\tiles\tumor\a.png` and a bare `A.PNG` both mean `tumor/a.png`.
        folders = [fold(part) for part in reversed(parts[:-1])]
        matches = [
            candidate
            for candidate in self._by_name.get(fold(parts[-1]), [])
            if all(a == fold(b) for a, b in zip(folders, reversed(candidate[:-1]), strict=False))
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
