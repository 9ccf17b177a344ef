"""Training histories on disk: sample hashes in one file, and hashed patient ids in another that is never pushed."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from soup_hub.data.assignment import Assignment
from soup_hub.data.leaks import Hashes, History, Seen
from soup_hub.disk import write_bytes
from soup_hub.errors import SoupError
from soup_hub.store.records import GROUPS, SAMPLES

_SPLITS = ("train", "validation", "test")


def write_history(folder: Path, history: History) -> None:
    assert history.assignment is not None
    for name, splits, trained, selected in (
        (SAMPLES, history.assignment.samples, history.trained.samples, history.selected.samples),
        (GROUPS, history.assignment.groups, history.trained.groups, history.selected.groups),
    ):
        arrays = {split: splits[split] for split in _SPLITS if split in splits}
        arrays |= {"trained": trained, "selected": selected}
        write_bytes(folder / name, safetensors.numpy.save({key: np.unique(value) for key, value in arrays.items()}))


def read_history(name: str, samples_file: Path | None, groups_file: Path | None, *, complete: bool) -> History:
    if samples_file is None:
        return History(name)
    samples = _read(samples_file)
    groups = _read(groups_file) if groups_file else {"trained": Seen().groups, "selected": Seen().groups}
    return History(
        name,
        Assignment(
            samples={split: samples[split] for split in _SPLITS if split in samples},
            groups={split: groups[split] for split in _SPLITS if split in groups},
        ),
        trained=Seen(samples["trained"], groups["trained"]),
        selected=Seen(samples["selected"], groups["selected"]),
        complete=complete,
    )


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
