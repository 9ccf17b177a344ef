"""`train()`: fine-tune, and leave a snapshot at the end of each cycle."""

import logging
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination
from soup_hub.options.keywords import several, takes
from soup_hub.options.training import TrainOptions
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import BackgroundPusher, check_before_work, check_publishable
from soup_hub.publishing.terms import terms_of
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, run_frames
from soup_hub.report.result import Result
from soup_hub.report.run_description import describe_run
from soup_hub.report.snippet import data_flags
from soup_hub.sources.split_from import open_split_from
from soup_hub.store.runs import RunRecord
from soup_hub.training.base_model import open_base
from soup_hub.training.loop import Diverged
from soup_hub.training.preparation import Job, check_samples, prepare, with_classes_of
from soup_hub.training.run_folder import RunFolder
from soup_hub.training.settings import Undecided, check_options, check_rates, resolve_settings
from soup_hub.training.snapshots import take_snapshots
from soup_hub.training.starting import check_start, license_for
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


@takes(TrainOptions)
def train(options: TrainOptions) -> Run:
    """Returns the run's folder and record. Gradient accumulation and processes come from Accelerate."""
    check_options(options)
    folder, accelerator = RunFolder(Path(options.output)), _accelerator(options)
    earlier = on_main(folder.earlier)
    run_id, license = on_main(lambda: _identity(earlier, options))
    destination = _destination(options, run_id)

    base, begun, stored = open_base(options), on_main(folder.begun), on_main(folder.stored_config)
    if not begun:
        check_start(options)
    license = options.license or license_for(base, earlier, license)
    kept = open_split_from(options)
    cohort = read_cohort(
        options.dataset, options, begun or base.origins, "train", split_from=kept, as_stored=bool(begun)
    )
    cohort = with_classes_of(base, cohort, stored) if options.objective == "classification" else cohort
    volume_shape = check_samples(cohort, base, options)
    data = open_data(cohort, options, base.origins, "train", split_from=kept, begun=begun)
    settings, undecided = resolve_settings(options, base, data.cohort, on_main(folder.stored_settings))
    job = prepare(data, base, settings, volume_shape, stored)
    wanted = job.record(run_id, license)
    if destination:
        subject = terms_of(wanted), wanted.architecture, wanted.data.hub_id
        on_main(lambda: check_publishable(destination, folder.path, *subject))
    return _carry_out(job, undecided, wanted, options, accelerator, destination)


def train_prepared(job: Job, undecided: Collection[Undecided], options: TrainOptions, features: SharedFeatures) -> Run:
    """One of several runs on one data set, which its caller has read, checked and split. It is not pushed."""
    identity = on_main(lambda: _identity(RunFolder(Path(options.output)).earlier(), options))
    return _carry_out(job, undecided, job.record(*identity), options, _accelerator(options), None, features)


def _carry_out(
    job: Job,
    undecided: Collection[Undecided],
    wanted: RunRecord,
    options: TrainOptions,
    accelerator: Accelerator,
    destination: Destination | None,
    features: SharedFeatures | None = None,
) -> Run:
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


def _accelerator(options: TrainOptions) -> Accelerator:
    named = {tracker for tracker in several(options.log_with) if isinstance(tracker, str)}
    if unavailable := named - {str(tracker) for tracker in get_available_trackers()}:
        raise SoupError(f"Accelerate finds no tracker {', '.join(unavailable)}. Install its package first.")
    return join(log_with=list(several(options.log_with)) or None, project_dir=Path(options.output) / "logs")


def _identity(earlier: RunRecord | None, options: TrainOptions) -> tuple[str, str | None]:
    """A run that goes on keeps its id, and the licence that it was given."""
    if earlier is None:
        return uuid.uuid4().hex, options.license
    return earlier.id, options.license or (earlier.license if terms_of(earlier).license_given else None)


def _destination(options: TrainOptions, run_id: str) -> Destination | None:
    if not options.push_to_hub:
        return None
    wanted = Destination(options.push_to_hub, options.public, options.share_hashes)
    return on_main(lambda: check_before_work(wanted, "run", run_id))


@contextmanager
def _working(
    accelerator: Accelerator, folder: RunFolder, destination: Destination | None
) -> Iterator[Callable[[], None]]:
    """Hold the folder, and push in the background. Yields what to call after each snapshot."""
    with ExitStack() as stack:
        stack.callback(accelerator.free_memory)
        stack.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
        on_main(lambda: stack.enter_context(folder.lock()))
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
