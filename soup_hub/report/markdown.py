"""The blocks of a description as Markdown, for the templates of cards and reports."""

import html
from collections.abc import Iterable, Sequence

from soup_hub.report.description import Block, Figure, Statement
from soup_hub.report.text import Link, Verbatim, markdown


def escaped(value: object) -> str:
    if isinstance(value, Link):
        return f"[{markdown(value)}]({value.url})"
    return value if isinstance(value, Verbatim) else markdown(str(value))


def as_markdown(blocks: Iterable[Block], prefix: str = "") -> Verbatim:
    return Verbatim("\n\n".join(prefix + _block(block) for block in blocks))


def folded(body: str, title: str) -> Verbatim:
    """Markdown inside HTML is read only after a blank line."""
    return Verbatim(f"<details>\n<summary>{html.escape(title)}</summary>\n\n{body.strip()}\n\n</details>\n\n")


def table(content: tuple[Sequence[object], Iterable[Sequence[object]]]) -> Verbatim:
    header, rows = content
    lines = [map(escaped, header), ["---"] * len(header), *(map(escaped, row) for row in rows)]
    return Verbatim("\n".join(f"| {' | '.join(line)} |" for line in lines))


def _block(block: Block) -> str:
    if isinstance(block, tuple):
        return table(block)
    if isinstance(block, Figure):
        return f"![{markdown(block.title)}]({block.file})"
    if isinstance(block, Statement) and block.alert:
        return f"**{markdown(block.alert)}** {markdown(block.text)}".rstrip()
    return escaped(block)
