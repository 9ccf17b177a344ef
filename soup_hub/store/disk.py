"""Writes that either happen whole or not at all, one writer at a time, and the place for caches."""

import filecmp
import glob
import hashlib
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bs4 import UnicodeDammit
from filelock import FileLock, Timeout

from soup_hub.errors import SoupError

log = logging.getLogger("soup_hub")

_CHECKSUM_BYTES = 32
_TAG = 8  # hexadecimal digits that tell one draft from another


def cache_root() -> Path:
    return Path(os.path.expanduser(os.environ.get("SOUP_HUB_CACHE") or "~/.cache/soup_hub"))  # noqa: PTH111


def cache_folder(name: str) -> Path:
    """A folder under `SOUP_HUB_CACHE` whose files may be deleted at any time."""
    folder = cache_root() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def read_cached(folder: str, name: str) -> bytes | None:
    """What `write_cached` was given, or None if the entry is missing or damaged."""
    with suppress(OSError):
        entry = (cache_folder(folder) / name).read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(name, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    return None


def write_cached(folder: str, name: str, content: bytes) -> None:
    """An entry that cannot be written only costs its work again."""
    with suppress(OSError):
        write_bytes(cache_folder(folder) / name, _checksum(name, content) + content)


def _checksum(name: str, content: bytes) -> bytes:
    """It covers the name too, so that a sound entry under another's name is no hit."""
    return hashlib.sha256(name.encode() + content).digest()


def real_path(target: Path) -> Path:
    """Where a write to `target` lands. A link that loops, or a path through a file, is refused."""
    try:
        with suppress(FileNotFoundError):
            target.stat()
        return target.resolve()
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise SoupError(f"Cannot write to {target}: {cause}. Choose another place.") from error


def file_digest(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def read_text(path: Path) -> str:
    """Unicode with or without a byte order mark, or else Windows-1252."""
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def is_utf8(name: object) -> bool:
    """Python holds a byte of a file's name that is not UTF-8 as a surrogate."""
    return re.search("[\udc80-\udcff]", str(name)) is None


def model_folder(folder: Path) -> Path:
    """`real_path`, for weights. The safetensors library could not read them back from a path that is not UTF-8."""
    real = real_path(folder)
    if not is_utf8(real):
        raise SoupError(f"Cannot keep a model in {real}: its path is not valid UTF-8. Choose another place.")
    return real


@contextmanager
def exclusive(folder: Path, *, inside: bool = False) -> Iterator[None]:
    """Refuse a second writer. The lock of a folder that is replaced whole has to lie beside it."""
    real = real_path(folder)
    file = real / ".soup_hub.lock" if inside else real.parent / f".{real.name}.soup_hub.lock"
    try:
        held = FileLock(file).acquire(timeout=0)
    except Timeout as error:
        work = "training into" if inside else "writing to"
        raise SoupError(f"Another process is {work} {folder}. Wait for it, or choose another --output.") from error
    with held:
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


@contextmanager
def atomic(target: Path, *, merge: bool = False) -> Iterator[Path]:
    """Yield a hidden path to fill with a file or a folder; it replaces `target` only if the block finishes.

    With `merge`, a folder's files join those that are there, and whatever is in their way is set aside.
    """
    target = real_path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:_TAG]}.partial")
    try:
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("r+b") as handle:  # Windows flushes only a file that may be written
                    os.fsync(handle.fileno())
        if merge and target.is_dir():
            for file in list(draft.iterdir()):
                if not ((old := target / file.name).is_file() and filecmp.cmp(file, old, shallow=False)):
                    set_aside(old)
                    file.replace(old)
            return
        if merge:
            set_aside(target)
        elif draft.is_dir() and target.is_dir():
            # A folder cannot be renamed over another. A kill between these renames leaves both whole.
            target.rename(draft.with_suffix(".replaced"))
        draft.replace(target)
    finally:
        _clear(draft, target)


def write_bytes(target: Path, content: bytes) -> None:
    with atomic(target) as draft:
        draft.write_bytes(content)


def set_aside(path: Path) -> None:
    """Make way for a file of ours without deleting what may be the user's."""
    if path.exists():
        kept = path.rename(path.with_name(f"{path.name}.kept-{uuid.uuid4().hex[:_TAG]}"))
        log.warning("%s was in the way, and is kept as %s.", path, kept.name)


def sweep(target: Path) -> None:
    """Undo the writes to `target` that a kill cut short. No other process may be writing it."""
    target = real_path(target)
    for leftover in list(target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * _TAG}.*")):
        _clear(leftover.with_suffix(".partial"), target)


def _clear(draft: Path, target: Path) -> None:
    replaced = draft.with_suffix(".replaced")
    if replaced.exists() and not target.exists():
        replaced.rename(target)
    for path in (replaced, draft):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
