"""Finding possible ingredients in the Hub's listings, with no request for any one repo."""

import logging
from collections.abc import Sequence

import huggingface_hub

from soup_hub.hub.client import call_hub
from soup_hub.store.files import ARCHITECTURE_TAG, RUN_TAG, SOUP_TAG

log = logging.getLogger("soup_hub")


def discover(*, authors: Sequence[str], collections: Sequence[str], architecture: str | None) -> list[str]:
    """Repo ids, each once: every author's runs and then other timm repos, by name; then collections in their order."""
    found = [repo for author in authors for repo in _by_author(author, architecture)]
    found += [repo for slug in collections for repo in _in_collection(slug)]
    return list(dict.fromkeys(found))


def _by_author(author: str, architecture: str | None) -> list[str]:
    runs = _listing(author, [RUN_TAG, ARCHITECTURE_TAG.format(architecture)] if architecture else [RUN_TAG])
    # No tag gives the architecture of a plain timm repo, so these are all left to screening.
    plain = [repo for repo, tags in _listing(author, ["timm"]).items() if not tags & {RUN_TAG, SOUP_TAG}]
    if not runs and not plain:
        log.warning("%s has no matching timm repos that you can see.", author)
    return sorted(runs) + sorted(plain)


def _listing(author: str, tags: list[str]) -> dict[str, set[str]]:
    models = call_hub(
        f"the listing of {author}",
        lambda: list(huggingface_hub.list_models(author=author, filter=tags, expand=["tags"])),
    )
    return {model.id: set(model.tags or ()) for model in models}


def _in_collection(slug: str) -> list[str]:
    slug = slug.rpartition("/collections/")[2]  # people paste the page's address
    collection = call_hub(f"the collection {slug}", lambda: huggingface_hub.get_collection(slug))
    return [item.item_id for item in collection.items if item.item_type == "model"]
