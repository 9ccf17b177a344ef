"""A view as a short repr and as HTML. Both stay small, whatever the number of classes, rows or figures."""

import base64
import io
from collections.abc import Mapping, Sequence

from PIL import Image

from soup_hub.report.numbers import plural
from soup_hub.report.templates import render_html
from soup_hub.report.text import one_line
from soup_hub.report.view import Block, View
from soup_hub.report.views import view_of
from soup_hub.report.wording import Table

_WARNINGS, _HEADLINES = 6, 8  # lines
_BLOCKS, _ROWS, _COLUMNS = 40, 40, 14
_LINE, _CELL = 700, 200  # characters
_FIGURE_BYTES = 1_000_000  # of all together


def as_text(result: object) -> str:
    view = view_of(result)
    warnings, headline = _top(view)
    lines = [f"<{_title(view)}>", *(f"Warning: {line}" for line in warnings), *headline]
    return "\n".join(lines)


def as_html(result: object) -> str:
    view = view_of(result)
    warnings, headline = _top(view)
    said = {"", *view.warnings[:_WARNINGS], *_calm(view)[:_HEADLINES]}
    body = [block for block in view.body if not (isinstance(block, str) and block in said)]
    figures = view.figures()
    embedded = _embedded(figures)
    return render_html(
        "result.html.jinja",
        title=_title(view),
        warnings=warnings,
        headline=headline,
        body=[_fitted(block) for block in _middle_cut([*body, *view.details])],
        figures=embedded,
        figures_left_out=len(figures) > len(embedded) and plural(len(figures) - len(embedded), "more figure"),
    )


def _title(view: View) -> str:
    return _clip(view.title, _CELL) + (f": {view.status}" if view.status else "")


def _top(view: View) -> tuple[list[str], list[str]]:
    def first(lines: Sequence[str], most: int) -> list[str]:
        return [_clip(line, _LINE) for line in lines[:most]] + [f"… and {len(lines) - most:,} more."] * (
            len(lines) > most
        )

    return first(view.warnings, _WARNINGS), first(_calm(view), _HEADLINES)


def _calm(view: View) -> list[str]:
    return [line for line in view.headline if line not in view.warnings]


def _middle_cut(blocks: Sequence[Block]) -> list[Block]:
    if len(blocks) <= _BLOCKS:
        return list(blocks)
    return [*blocks[: _BLOCKS // 2], f"… {len(blocks) - _BLOCKS:,} more lines and tables", *blocks[-_BLOCKS // 2 :]]


def _fitted(block: Block) -> Block:
    return _clip(block, _LINE) if isinstance(block, str) else _fitted_table(block)


def _fitted_table(table: Table) -> Table:
    """Its last rows are kept, as they may be totals."""
    header, rows = table
    if len(rows) > _ROWS:
        rows = [*rows[: _ROWS // 2], [f"… {len(rows) - _ROWS:,} more rows"], *rows[-_ROWS // 2 :]]
    header, *rows = (
        [_clip(cell, _CELL) for cell in row[:_COLUMNS]] + ["…"] * (len(row) > _COLUMNS) for row in (header, *rows)
    )
    return header, rows


def _clip(text: str, most: int) -> str:
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _embedded(figures: Mapping[str, bytes]) -> list[tuple[str, str, int]]:
    """As many as there is room for: the name, base 64, and a width that brings their text down to the page's."""
    embedded, room = [], _FIGURE_BYTES
    for name, content in figures.items():
        if len(content) <= room:
            embedded.append((name, base64.b64encode(content).decode(), Image.open(io.BytesIO(content)).width * 2 // 3))
            room -= len(content)
    return embedded
