"""The soup's folder, which is put in place whole, and all that can be refused about it and its repo before the work."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TypeVar

from soup_hub.brewing.kept_settings import Kept, soup_in
from soup_hub.data.cohort import Cohort
from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination, read_index
from soup_hub.models.weights import file_digest, read_shapes
from soup_hub.options.brewing import BrewOptions, KeepingOptions
from soup_hub.options.keywords import several
from soup_hub.options.shared import ClinicalOptions
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import check_publishable, unless_hub_is_down
from soup_hub.publishing.replacing import OTHER_REPO, check_replaces, data_versions
from soup_hub.publishing.terms import check_vouched, choose_terms
from soup_hub.report.card_file import KEPT_CARDS, carry_kept_cards
from soup_hub.report.mistakes import is_page, outdated
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import parse_config
from soup_hub.store.disk import exclusive, model_folder, sweep
from soup_hub.store.files import CARD, CONFIG, GROUPS, SAMPLES, SOUP_INDEX, STATISTICS, WEIGHTS
from soup_hub.store.hashes import StoredHashes, read_hashes
from soup_hub.store.soups import SoupRecord

Result = TypeVar("Result")
_Earlier = tuple[SoupRecord, StoredHashes | None]


def holding_output(brew: Callable[[BrewOptions], Result]) -> Callable[[BrewOptions], Result]:
    """Keep other brews out of the folder from start to end."""

    @wraps(brew)
    def held(options: BrewOptions) -> Result:
        def hold() -> None:
            check_output(Path(options.output), [])
            stack.enter_context(exclusive(Path(options.output)))
            sweep(Path(options.output))

        with ExitStack() as stack:
            if not options.dry_run:
                join()
                on_main(hold)
            return brew(options)

    return held


def check_output(folder: Path, sources: Sequence[Path]) -> None:
    """An earlier soup may be replaced, and nothing else."""
    real = model_folder(folder)
    if real.is_file():
        raise SoupError(f"{folder} is a file. --output names a folder.")
    if real == Path.cwd() or real.is_mount():
        raise SoupError(f"The soup's folder is put in place whole, so it cannot be {folder}. Name a folder inside it.")
    if any(source.resolve().is_relative_to(real) for source in sources):
        raise SoupError(f"{folder} holds one of the ingredients. Choose another --output.")
    ours = {".DS_Store"}
    if soup := soup_in(folder):
        ours |= {CONFIG, WEIGHTS, CARD, SOUP_INDEX, SAMPLES, GROUPS, STATISTICS, *soup.figures}
        ours |= {entry.name for entry in folder.glob("*") if is_page(entry) or entry.match(KEPT_CARDS)}
    if others := sorted({entry.name for entry in folder.glob("*")} - ours):
        raise SoupError(f"{folder} holds something else ({', '.join(others[:3])}). Choose a new or empty --output.")


def carry_over(folder: Path, draft: Path, record: SoupRecord, options: ClinicalOptions) -> None:
    """The last step before `draft` takes the folder's place. Pages of mistakes move with it."""
    check_output(folder, [])  # again, as the work takes a while
    carry_kept_cards(folder, draft)
    old = soup_in(folder)
    same = old and (old.digest, old.evaluation.data_digest) == (record.digest, record.evaluation.data_digest)
    for page in filter(is_page, folder.glob("*")):
        redrawn = options.mistakes is not None and Path(options.mistakes).resolve() == page.resolve()
        (draft / page.name).write_bytes(page.read_bytes() if same or redrawn else outdated(page))


def check_places(
    ingredients: Sequence[Ingredient], data: Cohort, options: BrewOptions, destination: Destination | None, kept: Kept
) -> Kept:
    """Refuse a soup that may not go into its folder or its repo. Returns `kept` with the `data_versions`."""
    folder, labels = Path(options.output), ingredients[0].config.label_names or ()
    check_output(folder, [item.file for item in ingredients if item.file])
    origins = dict.fromkeys(item.origin for item in ingredients)
    versions = check_replacing(folder, labels, data, origins, destination, options)
    if destination:
        terms = choose_terms(options.license, ingredients, data)
        check_vouched(terms, kept.unvouched(terms) if destination.public else ())
        check_publishable(destination, folder, terms, ingredients[0].config.architecture, data.hub_id)
    return replace(kept, data_versions=versions)


def check_replacing(
    folder: Path,
    labels: Sequence[str],
    data: Cohort,
    origins: Iterable[Origin],
    destination: Destination | None,
    options: KeepingOptions,
) -> tuple[str, ...]:
    """Refuse to take the place of a soup for another task. Returns the new one's `data_versions`."""
    local, pushed = _in_folder(folder), unless_hub_is_down(lambda: _in_repo(destination)) if destination else None
    models = [(origin.record, origin.hashes) for origin in origins if origin.record]
    earlier = [*filter(None, (local, pushed))]
    versions = data_versions(data, [*earlier, *models], earlier if "data" in several(options.forget) else ())
    if local:
        check_replaces(local[0], labels, versions, str(folder), "Choose another --output, or delete that folder.")
    if pushed and destination:
        check_replaces(pushed[0], labels, versions, destination.repo, OTHER_REPO)
    return versions


def _in_folder(folder: Path) -> _Earlier | None:
    if (soup := soup_in(folder)) is None:
        return None
    if _readable(lambda: read_shapes(folder / WEIGHTS)) and file_digest(folder / WEIGHTS) != soup.digest:
        raise SoupError(
            f"{folder / WEIGHTS} is not the soup that was brewed there. Move it, or choose another --output."
        )
    config = folder / CONFIG
    if _readable(lambda: parse_config(config.read_bytes())) and soup.config_digest not in (None, file_digest(config)):
        raise SoupError(f"{config} was edited, and a new soup would undo that. Move it, or choose another --output.")
    return soup, _readable(lambda: read_hashes(folder / SAMPLES, None))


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
