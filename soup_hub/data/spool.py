"""Bytes kept in a nameless file, so that memory does not grow with the data and a kill leaves nothing behind."""

import os
import tempfile
import threading
import weakref
from collections.abc import Hashable
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soup_hub import disk
from soup_hub.errors import SoupError


class Spool:
    """Numbered slots, each written once. Any thread may write; threads and worker processes may read."""

    def __init__(self, slots: int) -> None:
        try:
            with tempfile.TemporaryFile(dir=disk.cache_folder("spool")) as file:
                self._own(os.dup(file.fileno()))
        except OSError as error:
            raise _no_room(error) from error
        self._spans = np.full((slots, 2), -1, dtype=np.int64)  # offset, length
        self._end, self._writer = 0, os.getpid()

    def __contains__(self, slot: int) -> bool:
        return bool(self._spans[slot, 0] >= 0)

    def write(self, slot: int, content: bytes) -> None:
        if os.getpid() != self._writer:
            raise RuntimeError("Only the process that made a spool may write to it: a worker would overwrite others.")
        with self._lock:
            offset, self._end = self._end, self._end + len(content)
        try:
            written = 0
            while written < len(content):
                written += os.pwrite(self._descriptor, content[written:], offset + written)
        except OSError as error:
            raise _no_room(error) from error
        self._spans[slot] = offset, len(content)

    def read(self, slot: int) -> bytes:
        offset, length = self._spans[slot].tolist()
        return os.pread(self._descriptor, length, offset)

    def _own(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.Lock()
        weakref.finalize(self, os.close, descriptor)

    # Where DataLoader workers are spawned rather than forked, the open file has to be handed over.
    def __getstate__(self) -> tuple[Any, ...]:
        return DupFd(self._descriptor), self._spans, self._end, self._writer

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        handle, self._spans, self._end, self._writer = state
        self._own(handle.detach())


class Decodings:
    """Samples that were decoded in one way, with their shapes and the notes that have been given on them."""

    def __init__(self, slots: int) -> None:
        self.spool = Spool(slots)
        self.shapes = np.zeros((slots, 3), dtype=np.int64)
        self.noted: set[str] = set()


class SharedDecodings:
    """Lets all the parts of a data set, such as its folds, decode each sample once between them."""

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
