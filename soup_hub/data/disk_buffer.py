"""Bytes kept in a nameless file, so that memory does not grow with the data and a kill leaves nothing behind."""

import mmap
import os
import tempfile
import threading
import weakref
from collections import Counter
from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from soup_hub.errors import SoupError
from soup_hub.store import disk


class DiskBuffer:
    """Numbered slots, each written once. Any thread may write; threads and forked workers may read."""

    def __init__(self, slots: int) -> None:
        try:
            self._file = tempfile.TemporaryFile(dir=disk.cache_folder("spool"), buffering=0)  # noqa: SIM115
        except OSError as error:
            raise _no_room(error) from error
        weakref.finalize(self, self._file.close)
        self._spans = np.full((slots, 2), -1, dtype=np.int64)  # offset, length
        self._lock, self._writer = threading.Lock(), os.getpid()

    def __contains__(self, slot: int) -> bool:
        return bool(self._spans[slot, 0] >= 0)

    def write(self, slot: int, content: bytes) -> None:
        if os.getpid() != self._writer:
            raise RuntimeError("Only the process that made a buffer may write to it: a worker would overwrite others.")
        try:
            with self._lock:
                offset, written = self._file.seek(0, os.SEEK_END), 0
                while written < len(content):
                    written += self._file.write(content[written:])
        except OSError as error:
            raise _no_room(error) from error
        self._spans[slot] = offset, len(content)

    def read(self, slot: int) -> bytes:
        """Through a mapping, since forked workers share the file's position."""
        offset, length = self._spans[slot].tolist()
        if not length:
            return b""
        skip = offset % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._file.fileno(), skip + length, access=mmap.ACCESS_READ, offset=offset - skip) as mapped:
            return mapped[skip:]


class Decodings:
    """Samples that were decoded in one way, with their shapes and the notes that have been given on them."""

    def __init__(self, slots: int) -> None:
        self.buffer = DiskBuffer(slots)
        self.shapes = np.zeros((slots, 3), dtype=np.int64)
        self.noted: Counter[str] = Counter()


class SharedDecodings:
    """A slot for each sample, which all the parts of a data set, such as its folds, can share."""

    def __init__(self, ids: NDArray[np.uint64]) -> None:
        self._ids, self._by_way = np.unique(ids), dict[Hashable, Decodings]()

    def of(self, ids: NDArray[np.uint64], way: Hashable) -> tuple[Decodings, NDArray[np.int64]]:
        """Where these samples are kept, and each one's slot."""
        if way not in self._by_way:
            self._by_way[way] = Decodings(len(self._ids))
        return self._by_way[way], self._ids.searchsorted(ids)


def _no_room(error: OSError) -> SoupError:
    return SoupError(
        f"Decoded samples cannot be written to the cache folder {disk.cache_root()} ({error.strerror}). "
        "Set SOUP_HUB_CACHE to a folder that can be written, on a disk with free space."
    )
