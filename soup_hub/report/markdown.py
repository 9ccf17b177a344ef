"""A description as Markdown: whole, as a report, or block by block in the templates of `cards/`."""

import html
import re
from collections.abc import Iterable
from functools import cache
from urllib.parse import quote

import jinja2

from soup_hub.report.description import Block, Description, Figure, Statement
from soup_hub.report.text import Link, Verbatim, markdown, one_line
from soup_hub.report.wording import plural


def as_report(description: Description, files: Iterable[str]) -> str:
    """A page with nothing folded away, which links the `files` beside it."""
    parts = [
        f"# {markdown(description.heading)}",
        as_markdown(description.headline),
        as_markdown(description.warnings, "> "),
        as_markdown(description.summary),
        f"The numbers are in {', '.join(escaped(Link(file, file)) for file in files)}.",
        *(f"## {markdown(each.title)}\n\n{as_markdown(each.blocks)}" for each in description.sections),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def escaped(value: object) -> str:
    if isinstance(value, Link):
        return f"[{markdown(value)}]({value.url})"
    return value if isinstance(value, Verbatim) else markdown(str(value))


def as_markdown(blocks: Iterable[Block], prefix: str = "") -> Verbatim:
    return Verbatim("\n\n".join(prefix + _rendered(block) for block in blocks))


def folded(body: str, title: str) -> Verbatim:
    """Markdown inside HTML is read only after a blank line."""
    return Verbatim(f"<details>\n<summary>{html.escape(title)}</summary>\n\n{body.strip()}\n\n</details>\n\n")


def _rendered(block: Block) -> str:
    if isinstance(block, tuple):
        lines = [map(escaped, block[0]), ["---"] * len(block[0]), *(map(escaped, row) for row in block[1])]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if isinstance(block, Figure):
        return f"![{markdown(block.title)}]({block.file})"
    if isinstance(block, Statement) and block.alert:
        return f"**{markdown(block.alert)}** {markdown(block.text)}".rstrip()
    return escaped(block)


def render(template_name: str, **context: object) -> str:
    """Fill a template from `cards/`. Every value is escaped by `markdown`, unless it is `Verbatim`.

    A macro's output is a value too, so templates share text through `include`.
    """
    return _environment().get_template(template_name).render(context)


def render_html(template_name: str, **context: object) -> str:
    """Fill an HTML template from `cards/`. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("soup_hub.cards", "."),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=lambda value: one_line(str(value)),
        trim_blocks=True,
    )
    return environment.get_template(template_name).render(context)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("soup_hub.cards", "."),
        undefined=jinja2.StrictUndefined,
        finalize=escaped,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "plural": plural,
        "code": _code,
        "block": _fenced,
        "markdown": as_markdown,
        "folded": folded,
    }
    environment.filters["link"] = lambda url: Verbatim(quote(url, safe=":/%#?=&+"))
    return environment


def _code(value: object) -> str:
    """A code span takes no escapes, so only harmless text gets one."""
    text = str(value)
    return Verbatim(f"`{text}`") if re.fullmatch(r"[\w./@:+ -]+", text) else text


def _fenced(text: str, language: str = "") -> Verbatim:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Verbatim(f"{fence}{language}\n{text.rstrip()}\n{fence}")
