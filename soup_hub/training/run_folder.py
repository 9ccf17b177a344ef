"""The run folder. A snapshot exists once `run.json` lists it, and everything that it needs is written before."""

import io
import logging
import zipfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
import torch
from safetensors import SafetensorError

from soup_hub.data.origins import Origin
from soup_hub.data.splits.histories import History
from soup_hub.errors import SoupError
from soup_hub.models.adapters import PREFIX
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.weights import read_safetensors, write_model
from soup_hub.publishing.terms import Terms, store_license, terms_of
from soup_hub.report.card_file import read_card, write_card
from soup_hub.report.cards import run_card
from soup_hub.store.adapter_config import BaseName
from soup_hub.store.config import ModelConfig, dump_config, parse_config
from soup_hub.store.disk import atomic, file_digest, set_aside, sweep, write_bytes
from soup_hub.store.files import (
    ADAPTER_CONFIG,
    CARD,
    CONFIG,
    GROUPS,
    LOCAL_BASE,
    LOGITS,
    RUN_INDEX,
    SAMPLES,
    dump_record,
    parse_record,
    read_hashes,
    weights_file,
    write_hashes,
)
from soup_hub.store.output_folder import OutputFolder
from soup_hub.store.runs import PROBE, OwnLoop, RunRecord, Snapshot, TrainSettings
from soup_hub.tasks.task import Logits
from soup_hub.training.schedules import SHORT_LEGS, stages

log = logging.getLogger("soup_hub")

_RESUME = ".resume"
_HISTORY = ("id", "snapshots", "model_trials")  # what a run that goes on keeps


class NewSnapshot(NamedTuple):
    fields: Mapping[str, Any]  # of its `Snapshot`, but for the digest
    config: ModelConfig
    state: State
    logits: Logits | None  # on validation
    extras: dict[str, Any] | None  # for resuming; the probe needs none
    fault: str | None = None  # why a listed snapshot was trained again
    last: bool = False  # no leg is to have more cycles than this one has now
    base: BaseName | None = None  # of an adapter


class RunFolder(OutputFolder):
    """The one writer of runs."""

    index = RUN_INDEX
    holds_models = True

    def earlier(self) -> RunRecord | None:
        """The run that is already here. Anything else is refused."""
        self.check()
        return parse_record(RunRecord, (self.path / RUN_INDEX).read_bytes()) if self.is_ours else None

    def begun(self) -> list[Origin]:
        """The run that is here, if it has snapshots: its data is to be read as it was."""
        record = self.earlier()
        if record is None or not record.snapshots:
            return []
        hashes = read_hashes(self.path / SAMPLES, None) if self._has_hashes() else None
        return [Origin(str(self.path), record=record, hashes=hashes)]

    def stored_settings(self) -> TrainSettings | None:
        """Those of the run that is here, if it has snapshots."""
        record = self.earlier()
        return record.training if record and record.snapshots else None

    def stored_config(self) -> ModelConfig | None:
        """That of the latest snapshot that has one."""
        record = self.earlier()
        return next(
            filter(None, (self._config(each.name) for each in reversed(record.snapshots if record else ()))), None
        )

    def begin(self, wanted: RunRecord, config: ModelConfig, history: History) -> RunRecord:
        """Start `wanted`, or go on with the same run from where it stopped. A whole, finished run is not touched."""
        earlier, names = self.earlier(), [stage.name for stage in stages(wanted.training)]
        record, finished = wanted, False
        if earlier is not None and earlier.snapshots:
            self._check_same(earlier, wanted, config)
            finished = is_finished(earlier) and len(earlier.snapshots) == len(names)
            earlier = self._relicense(earlier, terms_of(wanted), finished)
            kept = {name: getattr(earlier, name) for name in _HISTORY}
            record = earlier if finished else wanted.model_copy(update=kept)
        # Otherwise the next snapshot stores the record. None follows if --cycles names just those that a limit left.
        is_new = not record.snapshots or (not finished and is_finished(record))
        if is_new:
            write_bytes(self.path / RUN_INDEX, dump_record(record))
        for target in (RUN_INDEX, CARD, LOGITS, SAMPLES, GROUPS, *names):
            sweep(self.path / target)
        for name in names:
            sweep(self.extras(name))
        if not finished or not self._has_hashes():
            write_hashes(self.path, history.stored())
        if is_new or not (self.path / CARD).exists():
            write_card(self.path, run_card(record, config, read_card(self.path)))
        for snapshot in record.snapshots:
            if self.weights(snapshot.name).is_file() and self._config(snapshot.name) is None:
                set_aside(file := self.path / snapshot.name / CONFIG)
                write_bytes(file, dump_config(config.model_copy(update={"license": record.license})))
        return record

    def open(self, record: RunRecord, history: History | None = None) -> None:
        """Start a run that has no stages planned, or correct its record."""
        write_bytes(self.path / RUN_INDEX, dump_record(record))
        if history:
            write_hashes(self.path, history.stored())

    def add(self, record: RunRecord, new: NewSnapshot) -> RunRecord:
        """Store a new snapshot, or a lost one that came out the same again."""
        fields, config, state, logits, extras, fault, last, base = new
        name = fields["name"]
        listed = next((snapshot for snapshot in record.snapshots if snapshot.name == name), None)
        with atomic(self.path / name, merge=True) as draft:
            digest = write_model(draft, config, state, base)
            if listed and listed.digest != digest:
                raise SoupError(
                    f"{fault}, and it cannot be rebuilt: training {name} again gave other weights, as it does on a "
                    "GPU or another machine. Restore the file, or start a new run with --model SNAPSHOT. "
                    "To brew without a snapshot, delete its folder."
                )
            if extras and (
                not listed or not listed.cycle or name in _may_be_left_from(record) or listed.leg in SHORT_LEGS
            ):
                buffer = io.BytesIO()  # torch.save hides a full disk behind an error of its own
                torch.save(extras, buffer)
                write_bytes(self.extras(name), buffer.getvalue())
        if logits is not None:
            write_bytes(self.path / LOGITS, safetensors.numpy.save(self.logits() | {name: logits}))
        if listed:
            return record
        record = record.model_copy(update={"snapshots": (*record.snapshots, Snapshot(digest=digest, **fields))})
        if last:
            record = record.model_copy(
                update={"settings": record.training.model_copy(update={"cycles": fields["cycle"]})}
            )
        write_card(self.path, run_card(record, config, read_card(self.path)))
        write_bytes(self.path / RUN_INDEX, dump_record(record))
        self.prune(record)
        return record

    def lost_snapshots(self, record: RunRecord) -> dict[str, str]:
        """By name, the fault that calls for training it again: its own, or that of a later one which leaves from it.

        While there are new snapshots to train, deleted ones stay deleted if they can: they may have made room.
        """
        faults = {each.name: _weights_fault(self.weights(each.name), each.digest) for each in record.snapshots}
        planned = list(stages(record.training))
        finished = all(stage.name in faults for stage in planned)
        lost = {name: fault for name, fault in faults.items() if fault and (finished or self.weights(name).exists())}
        for stage in reversed(planned):
            trains = stage.name in lost or stage.name not in faults
            for name in stage.averaged if trains else ():
                if fault := faults.get(name):
                    lost.setdefault(name, lost.get(stage.name, fault))
            if not trains or stage.parent is None or stage.parent not in faults:
                continue
            extras = None if stage.parent == PROBE else extras_fault(self.extras(stage.parent))
            if fault := faults[stage.parent] or extras:
                lost.setdefault(stage.parent, lost.get(stage.name, fault))
        for name, fault in faults.items():
            if fault and name not in lost:
                log.warning("%s; going on without it.", fault)
        return lost

    def read(self, name: str) -> tuple[State, dict[str, Any] | None]:
        """A snapshot's weights and the optimiser's state at that point."""
        extras = None if name == PROBE else torch.load(self.extras(name), map_location="cpu", weights_only=True)
        return {key.removeprefix(PREFIX): each for key, each in read_safetensors(self.weights(name)).items()}, extras

    def mean(self, names: Sequence[str]) -> State:
        return fuse(Blend.uniform(range(len(names))), lambda index: read_safetensors(self.weights(names[index])))

    def prune(self, record: RunRecord) -> None:
        """Optimiser state is twice the model's size, so only that from which training may go on is kept."""
        needed = _may_be_left_from(record)
        for snapshot in record.snapshots:
            if snapshot.name not in needed:
                self.extras(snapshot.name).unlink(missing_ok=True)

    def holds(self, record: RunRecord, names: Collection[str]) -> bool:
        """Whether these snapshots are here, and whole."""
        return not any(_weights_fault(self.weights(s.name), s.digest) for s in record.snapshots if s.name in names)

    def discard(self, record: RunRecord, *, keep: Collection[str] = ()) -> None:
        """Delete the other snapshots, and all optimiser state. A folder stays if the user has put something in it."""
        for name in (snapshot.name for snapshot in record.snapshots):
            files = [self.weights(name), *(self.path / name / each for each in (CONFIG, ADAPTER_CONFIG, LOCAL_BASE))]
            for file in (self.extras(name), *files * (name not in keep)):
                file.unlink(missing_ok=True)
                with suppress(OSError):
                    file.parent.rmdir()

    def weights(self, name: str) -> Path:
        return weights_file(self.path / name)

    def extras(self, name: str) -> Path:
        return self.path / _RESUME / f"{name}.pt"

    def _relicense(self, earlier: RunRecord, terms: Terms, finished: bool) -> RunRecord:
        """A given licence reaches the snapshots that are there. So does an inherited one, if the run goes on."""
        if terms.license_given:
            changed = earlier.license != terms.license or not earlier.license_given
        else:
            changed = not finished and (earlier.doubtful_license or earlier.license) != terms.license
        if changed:
            earlier = earlier.model_copy(update=terms._asdict())
            store_license(self.path, earlier)
        return earlier

    def logits(self) -> dict[str, Logits]:
        try:
            return safetensors.numpy.load((self.path / LOGITS).read_bytes())
        except (FileNotFoundError, SafetensorError):  # they only save time
            return {}

    def _config(self, name: str) -> ModelConfig | None:
        try:
            return parse_config((self.path / name / CONFIG).read_bytes())
        except (SoupError, FileNotFoundError, NotADirectoryError):
            return None

    def _has_hashes(self) -> bool:
        try:
            read_hashes(self.path / SAMPLES, self.path / GROUPS)
        except (SoupError, FileNotFoundError):
            return False
        return True

    def _check_same(self, earlier: RunRecord, wanted: RunRecord, config: ModelConfig) -> None:
        free: dict[str, Any] = dict.fromkeys((*_HISTORY, "versions", *Terms._fields), True)
        free["data"] = {"roles", "reads_short_splits"}  # the digests show whether the data is read as it was
        free["site"] = True  # it shapes nothing
        free["settings"] = {"cycles_may_end", "grad_checkpointing"}
        if [snapshot.name for snapshot in earlier.snapshots] == [PROBE]:  # as when the first step ran out of memory
            free["settings"] |= {"batch_size", "gradient_accumulation", "processes", "lr"}
        was, now = (record.model_dump(mode="json", exclude=free) for record in (earlier, wanted))
        if stored := self.stored_config():
            for side, model in ((was, stored), (now, parse_config(dump_config(config)))):
                side["model"] = model.model_dump(mode="json", exclude={"license"})
        was["settings"]["cycles"] = max(trained_cycles(earlier), wanted.training.cycles)
        fix = "Repeat its command to resume it (more --cycles extends it), or choose another --output."
        self.check_same("run", was, now, fix)


def is_finished(record: RunRecord) -> bool:
    return len(record.snapshots) == len(list(stages(record.training)))


def trained_cycles(record: RunRecord) -> int:
    """Of its longest leg, the short ones aside."""
    return max((snapshot.cycle for snapshot in record.snapshots if snapshot.leg not in SHORT_LEGS), default=0)


def _may_be_left_from(record: RunRecord) -> set[str | None]:
    """The parents of the stages that it lacks, or would lack with one more cycle."""
    if isinstance(record.settings, OwnLoop):
        return set()
    listed, longer = (
        {each.name for each in record.snapshots},
        record.training.model_copy(update={"cycles": record.training.cycles + 1}),
    )
    return {stage.parent for stage in stages(longer) if stage.name not in listed}


def _weights_fault(file: Path, digest: str) -> str | None:
    if not file.is_file():
        return f"{file} is missing"
    return None if file_digest(file) == digest else f"{file} is damaged or changed (its digest is not {RUN_INDEX}'s)"


def extras_fault(file: Path) -> str | None:
    if not file.is_file():
        return f"{file} is missing"
    try:
        with zipfile.ZipFile(file) as archive:  # torch.load does not look at the checksums
            whole = archive.testzip() is None
    except Exception:  # zipfile has an exception for each kind of damage
        whole = False
    return None if whole else f"{file} is damaged"
