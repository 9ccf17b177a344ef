"""What a result says, in plain text. The terminal, a notebook and a card each render this one description."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from soup_hub.store.results import Status

Table = tuple[list[str], list[list[str]]]  # header, rows


@dataclass(frozen=True)
class Statement:
    """A sentence that `verify` looks for on a card, by its figures, its status or verdict, and its `words`."""

    topic: str
    text: str
    words: tuple[str, ...] = ()
    alert: str = ""  # goes before the text, in bold

    def __str__(self) -> str:
        return f"{self.alert} {self.text}".strip()


@dataclass(frozen=True)
class Figure:
    """A picture beside a card or a report."""

    file: str
    title: str
    draw: Callable[[Path], None] | None = None  # None: it is there already


Sentence = str | Statement
Block = Sentence | Table | Figure
_Block = TypeVar("_Block", bound=Block)


@dataclass(frozen=True)
class Section:
    """Folded away on a card and in a notebook. The terminal needs `--verbose` for it."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Description:
    """The fields are in the order of reading."""

    title: str
    headline: Sequence[Sentence] = ()  # how good it is, and on whom
    warnings: Sequence[Sentence] = ()  # what stands against that
    summary: Sequence[Block] = ()
    sections: Sequence[Section] = ()
    places: Sequence[str] = ()  # where the files are
    next_step: str = ""  # as a rule, a command
    status: Status | None = None  # of its figures
    pictures: Callable[[], Mapping[str, bytes]] = dict  # PNGs for a notebook, by file name

    @property
    def heading(self) -> str:
        return self.title + (f": {self.status}" if self.status else "")

    def blocks(self) -> Iterator[Block]:
        yield from (*self.headline, *self.warnings, *self.summary)
        for section in self.sections:
            yield from section.blocks

    def at(self, *places: str, pictures: Mapping[str, bytes] | None = None) -> Self:
        """With more lines on where the files are, and the pictures that are among them."""
        shown = self.pictures if pictures is None else lambda: pictures
        return replace(self, places=[*self.places, *places], pictures=shown)

    def then(self, *arguments: object) -> Self:
        return replace(self, next_step=shlex.join(["soup-hub", *map(str, arguments)]))


def present(*blocks: _Block | None) -> list[_Block]:
    """Without those that are missing, and tables that have no rows."""
    return [block for block in blocks if block and (not isinstance(block, tuple) or block[1])]


def shortened(table: Table, most: int) -> Table:
    """Its last rows are kept, as they may be totals."""
    header, rows = table
    if len(rows) <= most + 1:
        return table
    return header, [*rows[: most // 2], [f"… {len(rows) - most:,} more rows"], *rows[-most // 2 :]]
