"""The class names that a user gives for a head."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from soup_hub.data.listing.sample_tables import read_text
from soup_hub.errors import SoupError
from soup_hub.options.shared import Source


def label_names(given: Source | Iterable[str | int] | None) -> tuple[str, ...] | None:
    """In the order of the head's outputs, from a list or from a file with one a line."""
    if given is None or given == "":
        return None
    if isinstance(given, str | os.PathLike):
        return read_labels(Path(given))
    names = tuple(unicodedata.normalize("NFC", str(name)).strip() for name in given)
    if not (names and all(names)):
        raise SoupError("The list of labels is empty, or holds a blank name. Name each of the head's classes.")
    return _each_once(names, "The list of labels")


def read_labels(path: Path) -> tuple[str, ...]:
    try:
        text = read_text(path)
    except OSError as error:
        raise SoupError(f"Cannot read the labels file {path}: {error.strerror}.") from error
    names = tuple(filter(None, map(str.strip, unicodedata.normalize("NFC", text).splitlines())))
    if not names:
        raise SoupError(f"The labels file {path} holds no names. Save it as text, with one class name a line.")
    return _each_once(names, f"The labels file {path}")


def _each_once(names: tuple[str, ...], origin: str) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SoupError(f"{origin} repeats {', '.join(map(repr, repeated))}. Name each class once.")
    return names
