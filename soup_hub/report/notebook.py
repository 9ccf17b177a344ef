"""A description as a short repr and as HTML. Both stay small, whatever the number of classes, rows or figures."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence

from PIL import Image

from soup_hub.report.description import Block, Description, Figure, Sentence, Statement, Table, shortened
from soup_hub.report.markdown import render_html
from soup_hub.report.text import one_line
from soup_hub.report.wording import plural

_WARNINGS, _HEADLINES = 6, 10  # lines
_BLOCKS, _ROWS, _COLUMNS = 40, 40, 14
_LINE, _CELL = 700, 200  # characters
_FIGURE_BYTES = 1_000_000  # of all together


def as_text(description: Description) -> str:
    stated = [block for block in description.summary if isinstance(block, Statement)]
    return "\n".join(
        [
            f"<{_clip(description.heading, _LINE)}>",
            *(f"Warning: {line}" for line in _first(description.warnings, _WARNINGS)),
            *_first([*description.headline, *stated, *description.places], _HEADLINES),
        ]
    )


def as_html(description: Description) -> str:
    pictures = description.pictures()
    embedded = _embedded(pictures)
    return render_html(
        "result.html.jinja",
        title=_clip(description.heading, _LINE),
        warnings=_first(description.warnings, _BLOCKS),
        summary=_fitted([*description.headline, *description.summary, *description.places]),
        sections=[(section.title, _fitted(section.blocks)) for section in description.sections],
        figures=embedded,
        figures_left_out=len(pictures) > len(embedded) and plural(len(pictures) - len(embedded), "more figure"),
    )


def _first(lines: Sequence[Sentence], most: int) -> list[str]:
    rest = [f"… and {len(lines) - most:,} more."] if len(lines) > most else []
    return [*(_clip(str(line), _LINE) for line in lines[:most]), *rest]


def _fitted(blocks: Iterable[Block]) -> list[str | Table]:
    shown = [block for block in blocks if not isinstance(block, Figure)]
    if len(shown) > _BLOCKS:
        shown[_BLOCKS // 2 : -_BLOCKS // 2] = [f"… {len(shown) - _BLOCKS:,} more lines and tables"]
    return [_fitted_table(block) if isinstance(block, tuple) else _clip(str(block), _LINE) for block in shown]


def _fitted_table(table: Table) -> Table:
    header, rows = shortened(table, _ROWS)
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
