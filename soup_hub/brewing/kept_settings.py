"""What a new soup takes over from the one that it replaces, in its folder or in its repo."""

import logging
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination, read_index
from soup_hub.options.brewing import BrewOptions, CrossValidateOptions
from soup_hub.options.keywords import several
from soup_hub.publishing.pushing import unless_hub_is_down
from soup_hub.publishing.replacing import user_settings
from soup_hub.publishing.terms import Terms, new_bases, terms_of
from soup_hub.store.files import SOUP_INDEX, parse_record
from soup_hub.store.runs import BaseTerms
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")

Options = TypeVar("Options", BrewOptions, CrossValidateOptions)


@dataclass(frozen=True)
class Kept:
    settings: dict[str, Any] = field(default_factory=dict)  # by keyword
    forgotten: tuple[str, ...] = ()
    licensed: SoupRecord | None = None  # the soup whose licence is kept
    data_versions: tuple[str, ...] = ()

    def applied_to(self, options: Options) -> Options:
        return replace(options, **self.settings)

    def unvouched(self, terms: Terms) -> tuple[BaseTerms, ...]:
        return new_bases(terms, self.licensed) if self.licensed else ()

    def fields(self, terms: Terms) -> dict[str, Any]:
        """Of the new soup's record."""
        return {"data_versions": self.data_versions, "forgotten": self.forgotten, "unvouched": self.unvouched(terms)}


def keep(options: Options, folder: Path, destination: Destination | None) -> Kept:
    """For each setting a flag decides, then the soup in the folder, then the one in the repo."""
    forget: set[str] = set(several(options.forget)) - {"data"}
    forget |= {"sensitivity"} if "positive" in forget else set()  # a threshold is for one class
    given: set[str] = {name for name in ("license", "positive", "sensitivity") if getattr(options, name) is not None}
    if both := sorted(forget & given):
        raise SoupError(f"--{both[0]} sets what --forget drops. Leave out one of them.")
    earlier = [(str(folder), soup_in(folder))]
    if destination:
        earlier.append((destination.repo, unless_hub_is_down(lambda: _pushed(destination))))
    settings: dict[str, Any] = {}
    licensed = None
    for place, soup in earlier:
        if soup is None:
            continue
        found = {name: value for name, value in user_settings(soup).items() if name not in {*given, *forget, *settings}}
        settings |= found
        forget |= set(soup.forgotten) - given - settings.keys()
        licensed = soup if "license" in found else licensed
        if found:
            flags = shlex.join(word for name, value in found.items() for word in (f"--{name}", str(value)))
            log.info("Kept from the soup in %s: %s. --forget drops a setting.", place, flags)
        if soup.license and not terms_of(soup).license and "license" not in {*given, *forget, *settings}:
            log.warning("%s is not kept: 0.1.0 did not record whether you gave it. --license states it.", soup.license)
    return Kept(settings, tuple(sorted(forget)), licensed)


def soup_in(folder: Path) -> SoupRecord | None:
    file = folder / SOUP_INDEX
    return parse_record(SoupRecord, file.read_bytes()) if file.is_file() else None


def _pushed(destination: Destination) -> SoupRecord | None:
    head = destination.head()
    return read_index(head, SoupRecord) if head and SOUP_INDEX in head.files else None
