"""Finding and reading model repos on the Hub: always at a commit, but for the weights that timm downloads."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from huggingface_hub import constants, get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import SafetensorsParsingError
from huggingface_hub.utils import tqdm

from soup_hub.errors import SoupError
from soup_hub.hub.client import HubUnavailable, cache_only, call_hub
from soup_hub.store.disk import file_digest
from soup_hub.store.files import (
    ADAPTER,
    ARCHITECTURE_TAG,
    GROUPS,
    JOINT_TAG,
    LOGITS,
    PICKLED_WEIGHTS,
    RUN_TAG,
    SAMPLES,
    SOUP_INDEX,
    SOUP_TAG,
    STATISTICS,
    WEIGHTS,
)
from soup_hub.store.licenses import declared_license

log = logging.getLogger("soup_hub")

SNAPSHOT_TITLE = "Add snapshot {}"  # of its commit

# In bytes. Every file but the weights is read into memory whole.
SIZE_LIMIT = 16e6
SIZE_LIMITS = {
    STATISTICS: 256e6,
    SOUP_INDEX: 128e6,  # a dense confusion matrix takes 24 bytes for each pair of classes
    SAMPLES: 512e6,  # 8 bytes for each sample in each list that holds it
    GROUPS: 512e6,
    LOGITS: 512e6,
    WEIGHTS: math.inf,
    ADAPTER: math.inf,
}
LOOKUP_LIMIT = 300  # tags that take a request each

# What huggingface_hub raises on JSON of an unexpected shape, which a repo's owner can write.
_MALFORMED = (AttributeError, IndexError, RecursionError, TypeError)


@dataclass(frozen=True)
class Pinned:
    repo: str  # as the Hub spells it
    commit: str
    files: Mapping[str, str | None]  # name -> SHA-256, which the Hub knows only for large files
    license: str | None  # from the card
    private: bool = False
    gated: bool = False
    license_name: str | None = None  # this and the link: only where `license` is "other"
    license_link: str | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)  # name -> bytes

    def has(self, name: str) -> bool:
        """Logits only save time, so too many of them count as none."""
        return name in self.files and (name != LOGITS or self.sizes.get(name, 0) <= SIZE_LIMITS[name])

    def fetch(self, name: str) -> Path:
        """Download a file, unless its listed size is past the limit."""
        size, limit = self.sizes.get(name, 0), SIZE_LIMITS.get(name, SIZE_LIMIT)
        if size > limit:
            raise SoupError(
                f"{name} of {self.repo} takes {math.ceil(size / 1e6)} MB, and the limit is {limit / 1e6:.0f} MB. "
                "If you trust the repo, download it and give its folder."
            )
        return download(self.repo, self.commit, name)

    def digest(self, name: str) -> str:
        return self.files[name] or file_digest(self.fetch(name))  # only a small file is outside LFS


class _NoBar(tqdm):
    """Silences one download. The library's own switch is global, and so not safe across threads."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs | {"disable": True})


def pin(repo: str, revision: str | None = None) -> Pinned:
    """Ask the Hub where a revision points. The cache is never asked: in an outage it would give a stale branch."""

    def describe() -> huggingface_hub.ModelInfo:
        try:
            return huggingface_hub.model_info(repo, revision=revision, files_metadata=True)
        except _MALFORMED as error:
            raise SoupError(f"The metadata of {repo} is malformed.") from error

    info = call_hub(f"{repo}@{revision}" if revision else repo, describe)
    if info.sha is None:
        raise SoupError(f"{repo} has no commits.")
    files, card = info.siblings or (), info.card_data or huggingface_hub.ModelCardData()
    license, name = declared_license(card.license, card.license_name)
    return Pinned(
        info.id,
        info.sha,
        {file.rfilename: file.lfs.sha256 if file.lfs else None for file in files},
        license,
        private=bool(info.private),
        gated=bool(info.gated),
        license_name=name,
        license_link=card.license_link if license == "other" and isinstance(card.license_link, str) else None,
        sizes={file.rfilename: file.lfs.size if file.lfs else file.size or 0 for file in files},
    )


def is_public(repo: str) -> bool:
    """False unless the Hub confirms it."""
    try:
        return not pin(repo).private
    except SoupError:
        return False


def tag_targets(repo: str) -> dict[str, str]:
    """Tag -> a commit or, for the annotated tags that the Hub makes, a tag object."""
    refs = call_hub(repo, lambda: huggingface_hub.list_repo_refs(repo))
    return {tag.name: tag.target_commit for tag in refs.tags}


def commit_titles(repo: str) -> dict[str, str]:
    """Commit -> title, newest first."""
    commits = call_hub(repo, lambda: huggingface_hub.list_repo_commits(repo))
    return {commit.commit_id: commit.title for commit in commits}


def list_tags(repo: str) -> dict[str, str]:
    """Tag -> commit. The history shows each snapshot's commit by its title, so a run takes no request for each."""
    targets = tag_targets(repo)
    titles = commit_titles(repo) if targets else {}
    counts = Counter(titles.values())
    by_title = {title: commit for commit, title in titles.items() if counts[title] == 1}
    found = {
        tag: target if target in titles else by_title.get(SNAPSHOT_TITLE.format(tag)) for tag, target in targets.items()
    }
    if list(found.values()).count(None) > LOOKUP_LIMIT:
        raise SoupError(f"{repo} has over {LOOKUP_LIMIT} tags besides those of its snapshots. Delete some.")
    return {tag: commit or pin(repo, tag).commit for tag, commit in found.items()}


def download(repo: str, commit: str, filename: str) -> Path:
    """The file in the Hugging Face cache, whatever its size. One that is there already costs no request."""
    path = call_hub(
        f"{filename} of {repo}",
        lambda: huggingface_hub.hf_hub_download(repo, filename, revision=commit, tqdm_class=_NoBar),
    )
    return Path(path)


def read_shapes(repo: str, commit: str, file: str = WEIGHTS) -> dict[str, tuple[int, ...]]:
    """Each tensor's shape, from the header of the weights file alone."""

    def read() -> dict[str, tuple[int, ...]]:
        try:
            header = huggingface_hub.parse_safetensors_file_metadata(repo, file, revision=commit)
            return {name: tuple(map(int, tensor.shape)) for name, tensor in header.tensors.items()}
        except (*_MALFORMED, OverflowError, SafetensorsParsingError, ValueError) as error:
            raise SoupError(f"{file} of {repo} has no valid safetensors header.") from error

    return call_hub(f"{file} of {repo}", read)


def pretrained_weights(name: str) -> AbstractContextManager[None]:
    """Stop unless timm's weights are cached or the Hub answers. Within the context, cached ones load with no request.

    timm downloads them itself, and would go on trying for minutes without a connection.
    """
    cfg = timm.get_pretrained_cfg(name)
    if cfg is None or not cfg.hf_hub_id:
        return nullcontext()
    repo, _, revision = cfg.hf_hub_id.partition("@")
    file = cfg.hf_hub_filename or PICKLED_WEIGHTS
    twin = file.replace("pytorch_model.bin", WEIGHTS).replace(".bin", ".safetensors")  # which timm prefers
    if any(isinstance(try_to_load_from_cache(repo, each, revision=revision or None), str) for each in (twin, file)):
        return cache_only()
    try:
        call_hub(repo, lambda: get_session().head(hf_hub_url(repo, twin), follow_redirects=False))
    except HubUnavailable as error:
        raise HubUnavailable(
            f"The weights of {name} are not on this machine. {error}\n"
            f"Or run `hf download {repo}` elsewhere, and copy its folder in that cache to {constants.HF_HUB_CACHE}."
        ) from error
    return nullcontext()


def discover(*, authors: Sequence[str], collections: Sequence[str], architecture: str | None) -> list[str]:
    """Repo ids, each once: every author's runs and then other timm repos, by name; then collections in their order."""
    found = [repo for author in authors for repo in _by_author(author, architecture)]
    found += [repo for slug in collections for repo in _in_collection(slug)]
    return list(dict.fromkeys(found))


def _by_author(author: str, architecture: str | None) -> list[str]:
    runs = _listing(author, [RUN_TAG, ARCHITECTURE_TAG.format(architecture)] if architecture else [RUN_TAG])
    # No tag gives the architecture of a plain timm repo, so these are all left to screening.
    plain = [repo for repo, tags in _listing(author, ["timm"]).items() if not tags & {RUN_TAG, SOUP_TAG, JOINT_TAG}]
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
