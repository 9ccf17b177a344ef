"""Where a soup goes: its folder and its repo, what it keeps of an earlier soup there, and what stands in its way."""

import logging
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from soup_hub.data.cohort import Cohort
from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination, read_index
from soup_hub.models.weights import read_shapes
from soup_hub.options.brewing import BrewOptions, CrossValidateOptions, KeepingOptions
from soup_hub.options.hub import HubOptions
from soup_hub.options.keywords import several
from soup_hub.options.shared import ClinicalOptions
from soup_hub.processes import on_main
from soup_hub.publishing.pushing import check_before_work, check_publishable, unless_hub_is_down
from soup_hub.publishing.replacing import OTHER_REPO, check_replaces, data_versions, user_settings
from soup_hub.publishing.terms import Terms, choose_terms, new_bases
from soup_hub.report.card_file import KEPT_CARDS, carry_kept_cards
from soup_hub.report.mistakes import is_page, outdated
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import parse_config
from soup_hub.store.files import (
    ADAPTER,
    ADAPTER_CONFIG,
    CARD,
    CONFIG,
    GROUPS,
    LOCAL_BASE,
    SAMPLES,
    SOUP_INDEX,
    STATISTICS,
    WEIGHTS,
    StoredHashes,
    parse_record,
    read_hashes,
    weights_file,
)
from soup_hub.store.output_folder import OutputFolder
from soup_hub.store.runs import BaseTerms
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")

Options = TypeVar("Options", BrewOptions, CrossValidateOptions)
Result = TypeVar("Result")
_Earlier = tuple[SoupRecord, StoredHashes | None]


class SoupFolder(OutputFolder):
    """An earlier soup may be replaced, and nothing else."""

    index = SOUP_INDEX
    holds_models = replaced_whole = True

    def earlier(self) -> SoupRecord | None:
        return parse_record(SoupRecord, (self.path / SOUP_INDEX).read_bytes()) if self.is_ours else None

    def foreign(self, names: set[str]) -> set[str]:
        ours = {".DS_Store"}
        if soup := self.earlier():
            ours |= {CONFIG, WEIGHTS, CARD, SOUP_INDEX, SAMPLES, GROUPS, STATISTICS, *soup.figures}
            ours |= {ADAPTER, ADAPTER_CONFIG, LOCAL_BASE} if soup.settings.adapter_only else set()
            ours |= {name for name in names if is_page(self.path / name) or Path(name).match(KEPT_CARDS)}
        return names - ours

    def check_holds_none(self, ingredients: Iterable[Ingredient]) -> None:
        files = [
            file
            for item in ingredients
            for file in (item.file, item.adapter and item.adapter.base and item.adapter.base.local)
        ]
        if any(file and file.resolve().is_relative_to(self.path.resolve()) for file in files):
            raise SoupError(f"{self.path} holds one of the ingredients, or its base model. Choose another --output.")

    def to_replace(self) -> _Earlier | None:
        """The soup that is here, with its hashes. One that was edited is refused; a damaged one is not."""
        if (soup := self.earlier()) is None:
            return None
        if _readable(lambda: read_shapes(weights_file(self.path))):
            self.check_unedited({weights_file(self.path).name: soup.digest})
        if soup.config_digest and _readable(lambda: parse_config((self.path / CONFIG).read_bytes())):
            self.check_unedited({CONFIG: soup.config_digest})
        return soup, _readable(lambda: read_hashes(self.path / SAMPLES, None))

    def carry_over(self, draft: Path, record: SoupRecord, options: ClinicalOptions) -> None:
        """The last step before `draft` takes the folder's place. Kept cards and pages of mistakes move with it."""
        self.check()  # again, as the work takes a while
        carry_kept_cards(self.path, draft)
        old = self.earlier()
        same = old and (old.digest, old.evaluation.data_digest) == (record.digest, record.evaluation.data_digest)
        for page in filter(is_page, self.path.glob("*")):
            redrawn = options.mistakes is not None and Path(options.mistakes).resolve() == page.resolve()
            (draft / page.name).write_bytes(page.read_bytes() if same or redrawn else outdated(page))


@dataclass(frozen=True)
class Kept:
    """What a new soup takes over from the one that it replaces, in its folder or in its repo."""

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


def keep(options: Options, folder: SoupFolder, destination: Destination | None) -> Kept:
    """For each setting a flag decides, then the soup in the folder, then the one in the repo."""
    forget: set[str] = set(several(options.forget)) - {"data"}
    forget |= {"sensitivity"} if "positive" in forget else set()  # a threshold is for one class
    given: set[str] = {name for name in ("license", "positive", "sensitivity") if getattr(options, name) is not None}
    if both := sorted(forget & given):
        raise SoupError(f"--{both[0]} sets what --forget drops. Leave out one of them.")
    earlier = [(str(folder.path), folder.earlier())]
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
        if soup.doubtful_license and "license" not in {*given, *forget, *settings}:
            log.warning(
                "%s is not kept: the soup does not record whether you gave it. --license states it.",
                soup.doubtful_license,
            )
    return Kept(settings, tuple(sorted(forget)), licensed)


def soup_destination(options: HubOptions, *, check: bool = True) -> Destination | None:
    """The repo to push to. The check refuses now a push that would fail only after the work."""
    if not options.push_to_hub:
        return None
    wanted = Destination(options.push_to_hub, options.public, options.share_hashes)
    return on_main(lambda: check_before_work(wanted, "soup")) if check else wanted


def check_places(
    ingredients: Sequence[Ingredient], data: Cohort, options: BrewOptions, destination: Destination | None, kept: Kept
) -> Kept:
    """Refuse a soup that may not go into its folder or its repo. Returns `kept` with the `data_versions`."""
    folder, config = SoupFolder(Path(options.output)), ingredients[0].config
    folder.check_holds_none(ingredients)
    origins = dict.fromkeys(item.origin for item in ingredients)
    versions = check_replacing(folder, config.label_names or (), data, origins, destination, options)
    if destination:
        terms = choose_terms(options.license, ingredients, data)
        check_terms(folder, destination, terms, kept, config.architecture, data.hub_id)
    return replace(kept, data_versions=versions)


def check_terms(
    folder: SoupFolder, destination: Destination, terms: Terms, kept: Kept, architecture: str, dataset: str | None
) -> None:
    check_publishable(destination, folder.path, terms, architecture, dataset, kept.unvouched(terms))


def check_replacing(
    folder: SoupFolder,
    labels: Sequence[str],
    data: Cohort,
    origins: Iterable[Origin],
    destination: Destination | None,
    options: KeepingOptions,
) -> tuple[str, ...]:
    """Refuse to take the place of a soup for another task. Returns the new one's `data_versions`."""
    local, pushed = folder.to_replace(), unless_hub_is_down(lambda: _in_repo(destination)) if destination else None
    models = [(origin.record, origin.hashes) for origin in origins if origin.record]
    earlier = [*filter(None, (local, pushed))]
    versions = data_versions(data, [*earlier, *models], earlier if "data" in several(options.forget) else ())
    if local:
        check_replaces(local[0], labels, versions, str(folder.path), "Choose another --output, or delete that folder.")
    if pushed and destination:
        check_replaces(pushed[0], labels, versions, destination.repo, OTHER_REPO)
    return versions


def _pushed(destination: Destination) -> SoupRecord | None:
    head = destination.head()
    return read_index(head, SoupRecord) if head and SOUP_INDEX in head.files else None


def _in_repo(destination: Destination) -> _Earlier | None:
    if (head := destination.head()) is None or SOUP_INDEX not in head.files:
        return None
    hashes = head.fetch(SAMPLES) if SAMPLES in head.files else None
    return read_index(head, SoupRecord), _readable(lambda: read_hashes(hashes, None)) if hashes else None


def _readable(read: Callable[[], Result]) -> Result | None:
    """A damaged soup can be brewed again."""
    try:
        return read()
    except (SoupError, FileNotFoundError):
        return None
