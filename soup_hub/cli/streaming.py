"""Predictions on stdout, as they are made."""

import io
import sys
from collections.abc import Iterable, Iterator
from itertools import chain

from soup_hub.cli import is_main
from soup_hub.commands.predict import Predictions, describe_failures
from soup_hub.errors import SoupError
from soup_hub.report.text import write_csv


def stream_predictions(parts: Iterable[Predictions]) -> None:
    """Every row that can be had, and then an error if any file failed. Without a row there is no header either."""
    failures: dict[str, str] = {}
    header: list[str] = []
    total = 0

    def made() -> Iterator[list[object]]:
        nonlocal header, total
        for part in parts:
            header, total = part.header, total + len(part.files)
            failures.update(part.failures)
            yield from part.rows if is_main() else ()
            sys.stdout.flush()

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # it is a file's content, so no letter may become an escape
    if first := next(rows := made(), None):
        write_csv(sys.stdout, header, chain([first], rows))
    if failures:
        raise SoupError(describe_failures(failures, total))
