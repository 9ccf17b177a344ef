"""Step 1: what a folder, table or data set says about its samples, before any column has a role.

`dispatch.list_data` chooses the reader, and each returns a `Listing`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.naming import fold, tidy

Parts = tuple[str, ...]  # a path relative to the folder that was walked
SplitCheck = Callable[[Sequence[str]], None]  # refuses the splits' names before anything long is done

TABLE_NAME = "table name"  # the column of the splits that tables, sheets and lists are named for
_LONGEST_CELL = 256  # longer cells are free text, which would make a fixed-width array huge


@dataclass(frozen=True)
class Listing:
    """Row-aligned text, in the order found. "" is a blank cell, and None one that no table gives."""

    ids: NDArray[np.uint64]
    names: Sequence[str]  # paths from the data's root, or rows with their files' names
    splits: Sequence[str]  # as the split folders or the data set call them
    columns: Mapping[str, Sequence[str | None]]
    reader: Callable[[int], bytes]
    volumes: bool
    file_names: Sequence[str]  # "" where a sample has none
    folders: Sequence[Parts] = ()  # above each file, without the split's
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each ClassLabel column, in its order
    tags: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)  # of DICOM files, by folded name
    declared: bool = True  # False where tables were merely found beside the files, and do not outrank folders
    skipped: tuple[str, ...] = ()  # sentences
    # Files that are named for splits, and the folded names of the columns that each gave. None: it was not read.
    split_tables: Mapping[str, Collection[str] | None] = field(default_factory=dict)
    hub_id: str | None = None
    config_name: str | None = None
    license: str | None = None

    @cached_property
    def texts(self) -> Mapping[str, NDArray[np.str_]]:
        """The columns by folded name, tidied."""
        return {
            fold(name): np.array([tidy(cell or "") for cell in cells], dtype=str)
            for name, cells in self.columns.items()
            if max(len(cell or "") for cell in cells) <= _LONGEST_CELL
        }
