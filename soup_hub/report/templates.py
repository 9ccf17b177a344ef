"""Filling the templates in `cards/`."""

import re
from functools import cache
from urllib.parse import quote

import jinja2

from soup_hub.report.markdown import as_markdown, escaped, folded, table
from soup_hub.report.numbers import decimal, percent, plural, points
from soup_hub.report.text import Verbatim, one_line
from soup_hub.report.wording import split_sentence


def render(template_name: str, **context: object) -> str:
    """Fill a template from `cards/`. Every value is escaped by `markdown`, unless it is `Verbatim`.

    Filters: `percent`, `decimal`, `points`, `plural(noun)`, `code` (inline), `block(language)` (fenced), `link` (a
    URL), `table`, which takes a `(header, rows)` pair, `markdown`, which takes a description's blocks, and
    `folded(title)`. A macro's output is a value too, so templates share text through `include`.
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
    environment.filters |= {"percent": percent, "decimal": decimal, "points": points, "plural": plural}
    environment.filters |= {"code": _code, "block": _block, "table": table, "split_sentence": split_sentence}
    environment.filters["link"] = lambda url: Verbatim(quote(url, safe=":/%#?=&+"))
    environment.filters |= {"markdown": as_markdown, "folded": folded}
    return environment


def _code(value: object) -> str:
    """A code span takes no escapes, so only harmless text gets one."""
    text = str(value)
    return Verbatim(f"`{text}`") if re.fullmatch(r"[\w./@:+ -]+", text) else text


def _block(text: str, language: str = "") -> Verbatim:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return Verbatim(f"{fence}{language}\n{text.rstrip()}\n{fence}")
