"""A description as lines of a given width."""

import io
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as Grid

from soup_hub.report.description import Block, Description, Figure, Table, shortened
from soup_hub.report.text import one_line

_ROWS = 14  # of a table, unless verbose
_GAP = 3  # between columns


def as_lines(description: Description, width: int, *, verbose: bool = False) -> list[str]:
    """Only a path or a command can be wider than `width`, so that it can be copied."""
    summary = [
        shortened(block, _ROWS) if isinstance(block, tuple) and not verbose else block for block in description.summary
    ]
    has_more = not verbose and (description.sections or summary != list(description.summary))
    parts: list[Iterable[str]] = [
        _lines([description.heading], width),
        _lines(description.headline, width),
        [line for each in description.warnings for line in _wrapped(f"Warning: {each}", width, indent="  ")],
        _lines(summary, width),
        *(_lines([f"== {each.title} ==", *each.blocks], width) for each in description.sections if verbose),
        [
            *_lines([*description.places, *["--verbose shows the tables in full."] * bool(has_more)], width),
            *[f"Next: {one_line(description.next_step)}"] * bool(description.next_step),
        ],
    ]
    return "\n\n".join(filter(None, ("\n".join(part).strip("\n") for part in parts))).split("\n")


def _lines(blocks: Iterable[Block], width: int) -> Iterator[str]:
    after_table = False
    for block in blocks:
        if isinstance(block, tuple):
            for part in _parts(block, width):
                yield from ("", *part)
            after_table = True
        elif not isinstance(block, Figure):
            yield from (*[""] * after_table, *_wrapped(str(block), width))
            after_table = False


def _wrapped(text: str, width: int, indent: str = "") -> list[str]:
    return textwrap.wrap(
        one_line(text), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _parts(table: Table, width: int) -> Iterator[list[str]]:
    """A table that is too wide goes on in another below it, which repeats the columns that name the rows."""
    lines = ([one_line(cell) for cell in row] for row in (table[0], *table[1]))
    columns: list[Sequence[str]] = list(zip_longest(*lines, fillvalue=""))
    widths = [_width(column, width) for column in columns]
    names = columns[0][1:]
    naming = list(range(2 if len(set(names)) < len(names) or names[:1] in (("0",), ("1",)) else 1))

    def spare(part: Sequence[int]) -> int:
        return width + _GAP - sum(widths[index] + _GAP for index in part)

    parts = [naming.copy()]
    for index in range(len(naming), len(columns)):
        if parts[-1] != naming and spare([*parts[-1], index]) < 0:
            parts.append(naming.copy())
        parts[-1].append(index)
    for part in parts:
        rooms, left = {index: widths[index] for index in part}, max(0, spare(part))
        for index in reversed(part):  # what is left goes to the columns that would wrap
            gained = min(left, max(0, max(map(cell_len, columns[index])) - rooms[index]))
            rooms[index], left = rooms[index] + gained, left - gained
        yield _grid([columns[index] for index in part], list(rooms.values()), width)


def _width(column: Sequence[str], width: int) -> int:
    """Titles and long cells wrap between their words."""
    word = max((cell_len(word) for cell in column for word in cell.split()), default=1)
    cell = max(map(cell_len, column[1:]), default=0)
    return min(width // 2, max(word, min(cell, width // 3)))


def _grid(columns: Sequence[Sequence[str]], widths: Sequence[int], width: int) -> list[str]:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, room in zip(columns, widths, strict=True):
        grid.add_column(column[0], overflow="fold", width=room)
    for row in zip(*(column[1:] for column in columns), strict=True):
        grid.add_row(*row)
    # Labels and repo names are text, not markup.
    console = Console(file=(text := io.StringIO()), width=width, markup=False, emoji=False, color_system=None)
    console.print(grid)
    return [line.rstrip().replace("─", "-") for line in text.getvalue().splitlines()]
