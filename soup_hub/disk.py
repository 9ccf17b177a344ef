"""Writes that either happen whole or not at all, and the place for caches."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A folder under `SOUP_HUB_CACHE` whose files may be deleted at any time."""
    folder = Path(os.environ.get("SOUP_HUB_CACHE") or Path.home() / ".cache" / "soup_hub") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a hidden path to fill with a file or a folder; it replaces `target` only if the block finishes."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    replaced = draft.with_suffix(".replaced")
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("rb") as handle:
                    os.fsync(handle.fileno())
        if draft.is_dir() and target.is_dir():
            # A folder cannot be renamed over another. A kill between these renames leaves both whole.
            target.rename(replaced)
        draft.replace(target)
    finally:
        if replaced.exists() and not target.exists():
            replaced.rename(target)
        _remove(replaced)
        _remove(draft)


def write_bytes(target: Path, content: bytes) -> None:
    with atomic(target) as draft:
        draft.write_bytes(content)


def sweep(folder: Path) -> None:
    """Remove the drafts that a killed process left under `folder`, and what they were replacing."""
    for draft in [*folder.rglob(".*.partial"), *folder.rglob(".*.replaced")]:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
