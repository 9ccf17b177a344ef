"""A training history on disk: sample hashes in one file, and what is never pushed in another."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from soup_hub.errors import SoupError
from soup_hub.store.disk import write_bytes
from soup_hub.store.files import GROUPS, SAMPLES

Hashes = NDArray[np.uint64]
NO_HASHES: Hashes = np.empty(0, np.uint64)


@dataclass(frozen=True)
class StoredHashes:
    """Each maps `train`, `validation`, `test`, `trained` and `selected` to hashes. A repo has no `groups`.

    `samples` also has `cleared`, and `groups` has `fingerprints` for the samples in `fingerprinted`.
    """

    samples: Mapping[str, Hashes]
    groups: Mapping[str, Hashes]


def write_hashes(folder: Path, hashes: StoredHashes) -> None:
    for name, arrays in ((SAMPLES, hashes.samples), (GROUPS, hashes.groups)):
        write_bytes(folder / name, safetensors.numpy.save(dict(arrays)))


def read_hashes(samples: Path, groups: Path | None) -> StoredHashes:
    return StoredHashes(_read(samples), _read(groups) if groups else {})


def _read(file: Path) -> dict[str, Hashes]:
    try:
        arrays = safetensors.numpy.load(file.read_bytes())
    except (SafetensorError, KeyError) as error:
        raise SoupError(f"{file.name} is malformed: {error}") from error
    if not {"trained", "selected"} <= arrays.keys() or any(
        a.dtype != np.uint64 or a.ndim != 1 for a in arrays.values()
    ):
        raise SoupError(f"{file.name} is malformed: it does not hold lists of hashes")
    return arrays
