"""The recorder: a real run, from a training loop of the user's own."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from soup_hub.data.cohort import Cohort
from soup_hub.data.leaks import with_relatives
from soup_hub.data.naming import tidy
from soup_hub.data.split_data import SplitData
from soup_hub.data.splits.histories import Seen
from soup_hub.errors import SoupError, first_few
from soup_hub.hub.destination import Destination
from soup_hub.integrations.live_model import LiveModel, has_new_head
from soup_hub.integrations.plain_copy import PlainCopy
from soup_hub.integrations.samples import classes_of, recorded_data
from soup_hub.models.averaging import State
from soup_hub.models.compatibility import mismatch
from soup_hub.models.weights import state_digest
from soup_hub.options.keywords import with_checks
from soup_hub.options.recording import RecordOptions
from soup_hub.publishing.pushing import check_before_work, check_publishable, push_folder
from soup_hub.publishing.terms import terms_of
from soup_hub.scoring.criterion import Criterion
from soup_hub.sources.checkpoint_flags import label_names
from soup_hub.store.disk import exclusive
from soup_hub.store.runs import OwnLoop, RunRecord, cycle_name
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits
from soup_hub.training.preparation import run_record
from soup_hub.training.run_folder import NewSnapshot, RunFolder
from soup_hub.training.running import run_id

log = logging.getLogger("soup_hub")


class Recorder:
    """Writes, and pushes, a run of any PyTorch loop. Make it before training begins, and call `snapshot()` as it goes.

    With several processes, the first does all the work, and none waits for another.
    It can be passed wherever a SOURCE is expected.
    """

    def __init__(self, output: str | os.PathLike[str], model: nn.Module, **keywords: Any) -> None:
        self._options = with_checks(RecordOptions(**keywords))
        self.folder = Path(output).absolute()
        if not is_first_process():
            return
        self._folder, self._model = RunFolder(self.folder), LiveModel(model)
        with _undisturbed(self._model.device):
            self._begin()

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def snapshot(self) -> Path | None:
        """Store the model as it is now, with its validation logits, and push it. Returns its folder."""
        if not is_first_process():
            return None
        with _undisturbed(self._model.device):
            cycle, (state, scorer) = self._record.snapshots[-1].cycle + 1, self._plain.checked()
            self._add(name := cycle_name(cycle), cycle, state, scorer.logits(state, self._plain.validation))
        return self.folder / name

    def _begin(self) -> None:
        options, earlier = self._options, self._folder.earlier()
        identity, self._destination = run_id(earlier), None
        if options.push_to_hub and self._model.has_adapter:
            raise SoupError(
                "A recorded adapter is merged, so each snapshot holds the base model's weights. "
                "Leave out push_to_hub=. If you may share those, `soup-hub push` sends the run."
            )
        if options.push_to_hub:
            repo = Destination(options.push_to_hub, options.public, options.share_hashes)
            self._destination = check_before_work(repo, "run", identity)

        data, train, validation = recorded_data(options.train, options.validation, _labels(options), options)
        _note_overlap(data.cohort, train, validation)
        self._plain = PlainCopy(self._model, options, data.cohort, validation)
        self._config, (state, _) = self._plain.config, self._plain.checked()

        settings = OwnLoop(objective="recorded", select_by=task_of(self._config).metric(options.select_by))
        if earlier and earlier.snapshots:
            self._record = self._continued(earlier, data, validation, state)
            return
        base = self._model.base(state, self._config, options.start)
        data = SplitData.of(data.cohort, base.origins, data.spec)
        history = data.history("this run", base.origins, train, None)
        self._record = run_record(identity, options.license, base, self._config, data, validation, history, settings)
        if self._destination:
            subject = terms_of(self._record), self._record.architecture, self._record.data.hub_id
            check_publishable(self._destination, self.folder, *subject)
        with exclusive(self.folder, inside=True):
            self._folder.open(self._record, history)
        self._add("start", 0, state, None)

    def _continued(self, earlier: RunRecord, data: SplitData, validation: Cohort, state: State) -> RunRecord:
        """Only a model that is one of the run's snapshots is known to have seen what the run has, and no more."""
        stored, digests = self._folder.stored_config(), data.record(validation, Seen()).digests
        if not isinstance(earlier.settings, OwnLoop) or earlier.data.digests != digests:
            raise SoupError(f"{self._folder.path} holds another run. Choose another folder.")
        if stored is None or mismatch(self._config, stored) or stored.label_names != self._config.label_names:
            raise SoupError(f"{self._folder.path} holds a run of another model or transform. Choose another folder.")
        digest = state_digest(state)
        if any(each.digest == digest for each in earlier.snapshots if each.cycle or len(earlier.snapshots) == 1):
            return earlier
        if has_new_head(state, self._config) or digest == earlier.snapshots[0].digest:
            raise SoupError(
                f"{self._folder.path} holds a run already. Choose another folder. To go on with that run, load your "
                "checkpoint before making the Recorder."
            )
        log.warning(
            "The model is none of the snapshots in %s, so the run's figures will be unverified. To avoid that, save "
            "your checkpoints at the same steps as the snapshots.",
            self._folder.path,
        )
        with exclusive(self.folder, inside=True):
            self._folder.open(record := earlier.model_copy(update={"history_complete": False}))
        return record

    def _add(self, name: str, cycle: int, state: State, logits: Logits | None) -> None:
        cohort, figures = self._plain.validation.cohort, dict.fromkeys(("accuracy", "loss", "rate", "train_loss"))
        if logits is not None and cohort.labelled.all():
            figures |= Criterion(task_of(self._config), cohort.labels, self._record.settings.select_by).figures(logits)
        config = self._config.model_copy(update={"license": self._record.license})
        fields = {"name": name, "leg": "", "cycle": cycle, "epoch": cycle, **figures}
        with exclusive(self.folder, inside=True):
            if self._folder.earlier() != self._record:
                raise SoupError(f"The run in {self.folder} was changed by something else. Record into another folder.")
            self._record = self._folder.add(self._record, NewSnapshot(fields, config, state, logits, None))
        if self._destination:
            try:
                push_folder(self.folder, self._destination)
            except SoupError as error:
                log.warning("The push failed. Training goes on, and the next snapshot tries again. %s", error)


def is_first_process() -> bool:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return int(os.environ.get("RANK", os.environ.get("LOCAL_RANK", 0))) <= 0


@contextmanager
def _undisturbed(device: torch.device) -> Iterator[None]:
    """The loop draws the same random numbers as without a recorder."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), torch.inference_mode(False):
        yield


def _labels(options: RecordOptions) -> tuple[str, ...]:
    numbered = [*filter(None, map(classes_of, (options.train, options.validation)))]
    if (labels := label_names(options.labels) or next(iter(numbered), None)) is None:
        raise SoupError("Pass labels=, with the name of each of the model's outputs, in order.")
    for classes in numbered:
        if [*map(tidy, classes)] != [*map(tidy, labels)]:
            raise SoupError(
                f"The data set numbers its classes as {first_few(classes, 12)}, and the labels are "
                f"{first_few(labels, 12)}. The model would learn each class under another's name."
            )
    return labels


def _note_overlap(whole: Cohort, train: Cohort, validation: Cohort) -> None:
    trained, validated = (np.isin(whole.positions, part.positions) for part in (train, validation))
    if (shared := with_relatives(whole, trained) & validated).any():
        log.warning(
            "%d of the %d validation samples are training samples, copies of them, or of their patients: %s. "
            "brew will leave them out. soup_hub.split() keeps them apart.",
            *(shared.sum(), len(validation), first_few(whole.names[shared], 3)),
        )
