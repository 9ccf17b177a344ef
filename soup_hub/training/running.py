"""The steps of a run, which `train`, a cross-validation and a study share: prepare it, then carry it out."""

import logging
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import timm
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination
from soup_hub.hub.repos import pretrained_weights
from soup_hub.options.brewing import CrossValidateOptions
from soup_hub.options.keywords import several
from soup_hub.options.training import TrainOptions
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import BackgroundPusher
from soup_hub.report.cards import data_flags
from soup_hub.report.describing import describe_run
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, run_frames
from soup_hub.report.result import Result
from soup_hub.sources.loading import open_split_from
from soup_hub.store.runs import RunRecord
from soup_hub.tasks import task_of
from soup_hub.training.base_model import open_base
from soup_hub.training.loop import Diverged
from soup_hub.training.preparation import Job, check_samples, prepare, with_classes_of
from soup_hub.training.run_folder import RunFolder
from soup_hub.training.settings import Undecided, check_rates, resolve_settings
from soup_hub.training.snapshots import take_snapshots
from soup_hub.training.trials import SharedFeatures, Trials

log = logging.getLogger("soup_hub")


@dataclass(frozen=True, repr=False)
class Run(Result):
    """A finished run. It can be passed wherever a SOURCE is expected."""

    folder: Path
    record: RunRecord
    repo: str | None

    def __fspath__(self) -> str:
        return str(self.folder)

    def describe(self) -> Description:
        place = f"The run is in {self.folder}" + (f" and in the repo {self.repo}" if self.repo else "")
        description = describe_run(self.record).at(place)
        if self.record.settings.objective == "contrastive":
            encoder = ["--model", self.record.architecture, "--encoder", f"{self.folder}@last"]
            return description.then("train", *encoder, "--dataset", "LABELLED_DATA", "--output", "next-run")
        return description.then("brew", self.folder, *data_flags(self.record.data), "--output", "soup")

    def frames(self) -> Frames:
        return run_frames(self.record)


def check_start(options: TrainOptions | CrossValidateOptions) -> None:
    """Stop now if timm will not be able to fetch the weights."""
    name = str(options.model)
    is_timms = timm.is_model(name) and name in {*timm.list_pretrained(), *timm.list_models()}
    if is_timms and not Path(name).exists() and options.pretrained and options.encoder is None:
        pretrained_weights(name)


def prepare_run(options: TrainOptions) -> tuple[Job, Collection[Undecided]]:
    """Open the model and the data, as the run in the output folder did if there is one. Trials settle the rest."""
    folder = RunFolder(Path(options.output))
    base, begun, stored = open_base(options), on_main(folder.begun), on_main(folder.stored_config)
    if not begun:
        check_start(options)
    kept, read = open_split_from(options), task_of(options).read_targets
    cohort = read_cohort(
        options.dataset,
        options,
        begun or base.origins,
        "train",
        read_targets=read,
        split_from=kept,
        as_stored=bool(begun),
    )
    cohort = with_classes_of(base, cohort, stored) if options.objective == "classification" else cohort
    volume_shape = check_samples(cohort, base, options)
    data = open_data(cohort, options, base.origins, "train", split_from=kept, begun=begun)
    settings, undecided = resolve_settings(options, base, data.cohort, on_main(folder.stored_settings))
    return prepare(data, base, settings, volume_shape, stored), undecided


def run_id(earlier: RunRecord | None) -> str:
    """A run that goes on keeps its id."""
    return earlier.id if earlier else uuid.uuid4().hex


def kept_license(earlier: RunRecord | None, job: Job) -> str | None:
    """The one that the run was given, unless it left no snapshot and now starts from another model."""
    if earlier is None or not earlier.license_given:
        return None
    if (earlier.base_model, earlier.base_digest) != (job.base.hub_id, job.base.digest):
        log.warning(
            "The licence %s was given for another base model, and is not kept. --license states it.", earlier.license
        )
        return None
    log.info("Kept from the run: --license %s.", earlier.license)
    return earlier.license


def train_prepared(
    job: Job, undecided: Collection[Undecided], options: TrainOptions, features: SharedFeatures | None = None
) -> Run:
    """One of several runs, whose caller has read, checked and split the data. It is not pushed."""
    earlier = on_main(RunFolder(Path(options.output)).earlier)
    wanted = job.record(on_main(lambda: run_id(earlier)), options.license or kept_license(earlier, job))
    return carry_out(job, undecided, wanted, options, accelerator_for(options), None, features)


def carry_out(
    job: Job,
    undecided: Collection[Undecided],
    wanted: RunRecord,
    options: TrainOptions,
    accelerator: Accelerator,
    destination: Destination | None,
    features: SharedFeatures | None = None,
) -> Run:
    """Try what is undecided, then train and store each snapshot that the folder lacks."""
    folder = RunFolder(Path(options.output))
    with _working(accelerator, folder, destination) as push:
        trials = Trials(job, features)
        wanted = wanted.model_copy(update={"settings": trials.decide(undecided)})
        check_rates(wanted.settings)
        record = on_main(lambda: folder.begin(wanted, job.config, job.history))
        for snapshot in take_snapshots(accelerator, folder, record, job, trials, options.workers):
            record = on_main(partial(folder.add, record, snapshot))
            push()
        on_main(partial(folder.prune, record))
    return Run(folder.path, record, destination.repo if destination else None)


def accelerator_for(options: TrainOptions) -> Accelerator:
    named = {tracker for tracker in several(options.log_with) if isinstance(tracker, str)}
    if unavailable := named - {str(tracker) for tracker in get_available_trackers()}:
        raise SoupError(f"Accelerate finds no tracker {', '.join(unavailable)}. Install its package first.")
    return join(log_with=list(several(options.log_with)) or None, project_dir=Path(options.output) / "logs")


@contextmanager
def _working(
    accelerator: Accelerator, folder: RunFolder, destination: Destination | None
) -> Iterator[Callable[[], None]]:
    """Hold the folder, and push in the background. Yields what to call after each snapshot."""
    with ExitStack() as stack:
        stack.callback(accelerator.free_memory)
        stack.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
        stack.enter_context(folder.held())
        pusher = BackgroundPusher(folder.path, destination) if destination and accelerator.is_main_process else None
        try:
            yield pusher.notify if pusher else lambda: None
        except Diverged:
            on_main(lambda: _push_what_is_kept(pusher))
            raise
        # The other processes do not wait: a long upload would outlast the timeout of a GPU's collective calls.
        if pusher:
            pusher.finish()


def _push_what_is_kept(pusher: BackgroundPusher | None) -> None:
    """A diverged run is never resumed, so this is its last chance."""
    try:
        if pusher:
            pusher.finish()
    except SoupError as error:
        log.warning("%s", error)
