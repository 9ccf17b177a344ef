"""Sample ids, and the cache that spares an unchanged folder from being read again."""

import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.errors import SoupError
from soup_hub.progress import bar
from soup_hub.store import disk

MAX_FILE_BYTES = 2**30
# File times are coarse, up to 2 s. A file this fresh could change again and keep its times, so it is not cached.
SETTLING_NS = 2 * 10**9


def hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def hash_files(paths: Sequence[str], cache_for: Path | None = None) -> NDArray[np.uint64]:
    """Each file's id. `cache_for` is the folder or table under whose name the ids are remembered."""
    known = _load(cache_for) if cache_for else {}
    settled: dict[int, int] = {}
    ids, faults = [], []
    for path in bar(paths, desc="Hashing", unit="file"):
        file = Path(path)
        try:
            now, stat = time.time_ns(), file.stat()
            key = hash_bytes(repr((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)).encode())
            ids.append(known[key] if key in known else _hash_file(file, stat.st_size))
        except OSError as error:
            faults.append(f"  {path}: {error.strerror}")
            continue
        if now - stat.st_ctime_ns >= SETTLING_NS:
            settled[key] = ids[-1]
    if faults:
        raise SoupError(f"{len(faults)} files cannot be opened. Restore or remove them:\n" + "\n".join(faults))
    if cache_for and settled != known:
        with suppress(OSError):
            disk.write_bytes(_cache_file(cache_for), np.array(list(settled.items()), dtype="<u8").tobytes())
    return np.array(ids, dtype=np.uint64)


def _hash_file(file: Path, size: int) -> int:
    with file.open("rb") as handle:
        # An oversized file is refused when it is read; nobody should wait for a whole slide to be hashed first.
        return hash_bytes(handle.read(2**20 if size > MAX_FILE_BYTES else -1))


def _cache_file(source: Path) -> Path:
    return disk.cache_folder("hashes") / f"{hash_bytes(os.fsencode(source.resolve())):016x}"


def _load(source: Path) -> dict[int, int]:
    try:
        return dict(np.fromfile(_cache_file(source), dtype="<u8").reshape(-1, 2).tolist())
    except (OSError, ValueError):
        return {}
