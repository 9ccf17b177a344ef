"""Text that stays text: in Markdown and in spreadsheets."""

import csv
import html
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, TextIO

from soup_hub.store.disk import atomic

# Line breaks end a table's row, and direction overrides reorder the figures beside them.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")
_MARKUP = re.compile(
    r"""
      [`*\[\]{}|~$\#@]
    | (?<![^\W_])_ | _(?![^\W_])           # inside a word, an underscore is no emphasis
    | :(?=\S) | \.(?=[^\W\d]{2}) | (?<=www)\.   # bare URLs and :emoji:
    | ^[-+=](?![\d.])                      # lists, rules and underlined headings
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Verbatim(str):
    """Markdown that is already safe, which a template inserts as it is."""


class Link(str):
    """Text that a card links to a URL, which must hold no markup."""

    url: str

    def __new__(cls, text: str, url: str) -> "Link":
        link = super().__new__(cls, text)
        link.url = url
        return link


def one_line(text: str) -> str:
    return _CONTROLS.sub(" ", encodable(text))


def encodable(text: str) -> str:
    """A byte of a file's name that is not UTF-8, which Python holds as a surrogate, is written as in `caf\\xe9.png`."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", text)


def markdown(text: str) -> str:
    """Markdown that renders as `text`, on one line, in a paragraph, a heading or a table's cell."""
    # A backslash becomes an entity because the Hub reads a doubled one before a bracket as the start of a formula.
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(one_line(text), quote=False).replace("\\", "\0"))
    escaped = _LIST_NUMBER.sub(r"\1\\\2", escaped).replace("\0", "&#92;")
    return re.sub("^ ", "&#32;", escaped)  # indentation would start a list or a block of code


def csv_field(text: str) -> str:
    """A CSV field that a spreadsheet does not run as a formula."""
    text = encodable(text)
    formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula and not _NUMBER.fullmatch(text) else text


def write_csv(
    file_or_path: TextIO | str | os.PathLike[str], header: Sequence[str], rows: Iterable[Iterable[object]]
) -> None:
    """Write rows as they come, with text made safe by `csv_field`. A path is written whole or not at all."""
    if isinstance(file_or_path, str | os.PathLike):
        with atomic(Path(file_or_path)) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, header, rows)
        return
    for row in chain([header], rows):
        fields = [csv_field(value) if isinstance(value, str) else value for value in row]
        # In Python 3.11, a bare carriage return is left unquoted, and what follows it starts a row.
        bare_return = any(isinstance(field, str) and "\r" in field for field in fields)
        quoting: Literal[0, 1] = csv.QUOTE_ALL if bare_return else csv.QUOTE_MINIMAL
        csv.writer(file_or_path, lineterminator="\n", quoting=quoting).writerow(fields)
