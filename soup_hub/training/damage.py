"""Which of a run's snapshots are not as its record lists them, and have to be trained again."""

import logging
import zipfile
from pathlib import Path

from soup_hub.models.weights import file_digest
from soup_hub.store.files import RUN_INDEX
from soup_hub.store.runs import PROBE, RunRecord
from soup_hub.training.run_folder import RunFolder
from soup_hub.training.schedules import stages

log = logging.getLogger("soup_hub")


def lost_snapshots(folder: RunFolder, record: RunRecord) -> dict[str, str]:
    """By name, the fault that calls for training it again: its own, or that of a later one which leaves from it.

    While there are new snapshots to train, deleted ones stay deleted if they can: they may have made room.
    """
    faults = {each.name: _weights_fault(folder.weights(each.name), each.digest) for each in record.snapshots}
    planned = list(stages(record.settings))
    finished = all(stage.name in faults for stage in planned)
    lost = {name: fault for name, fault in faults.items() if fault and (finished or folder.weights(name).exists())}
    for stage in reversed(planned):
        trains = stage.name in lost or stage.name not in faults
        if not trains or stage.parent is None or stage.parent not in faults:
            continue
        extras = None if stage.parent == PROBE else _extras_fault(folder.extras(stage.parent))
        if fault := faults[stage.parent] or extras:
            lost.setdefault(stage.parent, lost.get(stage.name, fault))
    for name, fault in faults.items():
        if fault and name not in lost:
            log.warning("%s; going on without it.", fault)
    return lost


def _weights_fault(file: Path, digest: str) -> str | None:
    if not file.is_file():
        return f"{file} is missing"
    return None if file_digest(file) == digest else f"{file} is damaged or changed (its digest is not {RUN_INDEX}'s)"


def _extras_fault(file: Path) -> str | None:
    if not file.is_file():
        return f"{file} is missing"
    try:
        with zipfile.ZipFile(file) as archive:  # torch.load does not look at the checksums
            whole = archive.testzip() is None
    except Exception:  # zipfile has an exception for each kind of damage
        whole = False
    return None if whole else f"{file} is damaged"
