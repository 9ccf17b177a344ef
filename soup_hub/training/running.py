"""The steps of a run, which `train`, a cross-validation and a study share: prepare it, then carry it out."""

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import timm
from accelerate import Accelerator
from accelerate.tracking import get_available_trackers

from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination
from soup_hub.hub.repos import pretrained_weights
from soup_hub.options.keywords import several
from soup_hub.options.recipes import DEFAULT_MODEL
from soup_hub.options.training import TrainOptions
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import BackgroundPusher
from soup_hub.report.cards import data_flags
from soup_hub.report.describing import describe_run
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, run_frames
from soup_hub.report.result import Result
from soup_hub.sources.base_model import Base, open_base
from soup_hub.sources.loading import open_split_from
from soup_hub.store.runs import RunRecord
from soup_hub.training.deadline import Deadline, OutOfTime
from soup_hub.training.loop import Diverged
from soup_hub.training.model_choice import choose_model
from soup_hub.training.preparation import Job, check_samples, prepare, with_classes_of
from soup_hub.training.run_folder import RunFolder
from soup_hub.training.settings import resolve_settings
from soup_hub.training.snapshots import take_snapshots
from soup_hub.training.trials import Trials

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


def each_model(options: TrainOptions) -> list[TrainOptions]:
    """The options of a run from each --model."""
    if not options.model:
        log.info("No --model was given, so it is %s.", DEFAULT_MODEL)
    return [replace(options, model=model) for model in several(options.model or None)]


def check_start(options: TrainOptions) -> None:
    """Stop now if timm will not be able to fetch the weights of this one model."""
    name = str(options.model or DEFAULT_MODEL)
    is_timms = timm.is_model(name) and name in {*timm.list_pretrained(), *timm.list_models()}
    if is_timms and not Path(name).exists() and options.pretrained and options.encoder is None:
        pretrained_weights(name)


def prepare_runs(options: TrainOptions) -> list[Job]:
    """A job for each model, or for the one that the run in the output folder chose. Trials settle the rest."""
    folder = RunFolder(Path(options.output))
    models = [(each, open_base(each)) for each in each_model(options)]
    if begun := on_main(folder.begun):
        models = [next((each for each in models if each[1].began(on_main(folder.earlier))), models[0])]
    jobs = [_prepare(*each, folder, begun) for each in models]
    check_comparable(jobs)
    return jobs


def check_comparable(jobs: Sequence[Job]) -> None:
    if len({(job.train.digest, job.validation and job.validation.digest, job.config.label_names) for job in jobs}) > 1:
        raise SoupError(
            "These models cannot be compared on the same samples and classes, since a snapshot brings a split, a "
            "history or classes of its own. Train from that one alone."
        )


def _prepare(options: TrainOptions, base: Base, folder: RunFolder, begun: list[Origin]) -> Job:
    stored = on_main(folder.stored_config)
    if not begun:
        check_start(options)
    kept = open_split_from(options)
    cohort = read_cohort(
        options.dataset,
        options,
        begun or base.origins,
        "train",
        model=base.config,
        split_from=kept,
        as_stored=bool(begun),
    )
    cohort = with_classes_of(base, cohort, stored) if options.objective == "classification" else cohort
    volume_shape = check_samples(cohort, base, options)
    data = open_data(cohort, options, base.origins, "train", split_from=kept, begun=begun)
    resolved = resolve_settings(options, base, data.cohort, on_main(folder.stored_settings))
    return prepare(data, base, resolved, volume_shape, stored)


def run_id(earlier: RunRecord | None) -> str:
    """A run that goes on keeps its id."""
    return earlier.id if earlier else uuid.uuid4().hex


def kept_license(earlier: RunRecord | None, jobs: Sequence[Job]) -> str | None:
    """The one that the run was given, unless it left no snapshot and now starts from another model."""
    if earlier is None or not earlier.license_given:
        return None
    if any((earlier.base_model, earlier.base_digest) != (job.base.hub_id, job.base.digest) for job in jobs):
        log.warning(
            "The licence %s was given for another base model, and is not kept. --license states it.", earlier.license
        )
        return None
    log.info("Kept from the run: --license %s.", earlier.license)
    return earlier.license


def train_prepared(offered: Sequence[Trials], options: TrainOptions, deadline: Deadline | None = None) -> Run:
    """One of several runs, whose caller has read, checked and split the data. It is not pushed."""
    earlier = on_main(RunFolder(Path(options.output)).earlier)
    identity = on_main(lambda: run_id(earlier))
    license = options.license or kept_license(earlier, [each.job for each in offered])
    return carry_out(offered, identity, license, options, accelerator_for(options), None, deadline or Deadline())


def carry_out(
    offered: Sequence[Trials],
    identity: str,
    license: str | None,
    options: TrainOptions,
    accelerator: Accelerator,
    destination: Destination | None,
    deadline: Deadline,
) -> Run:
    """Try what is undecided, the model too, then train and store each snapshot that the folder lacks."""
    folder = RunFolder(Path(options.output))
    with _working(accelerator, folder, destination) as push:
        trials, compared = choose_model(offered, accelerator, options.workers)
        wanted = trials.job.record(identity, license).model_copy(update={"model_trials": compared})
        record = on_main(lambda: folder.begin(wanted, trials.job.config, trials.job.history))
        try:
            for snapshot in take_snapshots(accelerator, folder, record, trials, options.workers, deadline):
                record = on_main(partial(folder.add, record, snapshot))
                push()
        except OutOfTime:
            log.warning(
                "%s after %s.%s The same command goes on from there.",
                "The time limit was passed, to leave a usable model. Training stops"
                if deadline.left < 0
                else "The time limit ends training",
                record.snapshots[-1].name,
                "" if record.snapshots[-1].cycle else " No cycle was trained.",
            )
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
