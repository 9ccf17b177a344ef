"""Going through a run's stages: train each, and score its snapshot on validation."""

import logging
import time
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from accelerate import Accelerator

from soup_hub.data.inputs import TrainSet
from soup_hub.models.weights import is_finite
from soup_hub.processes import on_main
from soup_hub.report import wording
from soup_hub.scoring.criterion import Criterion
from soup_hub.store.runs import PROBE, RunRecord, TrainSettings
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits
from soup_hub.training.deadline import Deadline
from soup_hub.training.loop import Diverged, Progress, Trainer
from soup_hub.training.preparation import Job
from soup_hub.training.probe import CachedFeatures
from soup_hub.training.run_folder import NewSnapshot, RunFolder
from soup_hub.training.schedules import SHORT_LEGS, Stage, has_stopped_improving, stages
from soup_hub.training.trials import Trials

log = logging.getLogger("soup_hub")


def take_snapshots(
    accelerator: Accelerator,
    folder: RunFolder,
    record: RunRecord,
    trials: Trials,
    workers: int | None,
    deadline: Deadline,
) -> Iterator[NewSnapshot]:
    """Those that are lost, then those that `record` lacks. Each must be stored before the next is asked for.

    Raises `OutOfTime`, but not before the run has a model that can be used.
    """
    job, settings = trials.job, record.training
    config = job.config.model_copy(update={"license": record.license})
    base = job.base.name if settings.lora else None
    if accelerator.log_with:
        accelerator.init_trackers("soup_hub", config={key: str(value) for key, value in settings.model_dump().items()})
    planned, lost = list(stages(settings)), on_main(lambda: folder.lost_snapshots(record))
    listed = {snapshot.name for snapshot in record.snapshots}
    again, new = [stage for stage in planned if stage.name in lost], [s for s in planned if s.name not in listed]
    if not again and not new:
        log.info("This run is already finished.")
        return
    if again:
        faults, names = "; ".join(dict.fromkeys(lost.values())), ", ".join(stage.name for stage in again)
        log.warning("%s. Training again: %s.", faults, names)
    elif listed:
        log.info("Resuming after %s.", record.snapshots[-1].name)

    epochs = {snapshot.name: snapshot.epoch for snapshot in record.snapshots}  # trained up to each, along its own leg
    trainer, current = None, None  # and the snapshot whose state it holds
    usable, saving = any(each.is_usable for each in record.snapshots), 0.0
    for stage in [*again, *new]:
        if stage not in planned:
            continue
        limit = deadline.sooner(saving) if usable and stage in new else Deadline()
        limit.check()
        if stage.name == PROBE:
            state, progress, extras = trials.probed, Progress(), None
        else:
            trainer = trainer or new_trainer(accelerator, job, trials, workers)
            earlier = planned[: planned.index(stage)]
            trainer.seek(sum(len(each.epochs) if each.cycle else epochs[each.name] for each in earlier))
            if stage.parent is None:
                trainer.restore(trials.first_weights(stage.seed), None)
            elif stage.averaged:
                trainer.restore(folder.mean(stage.averaged), folder.read(stage.parent)[1])
            elif stage.parent != current:
                own, optimiser = folder.read(stage.parent)
                trainer.restore(trials.whole(own), optimiser)
            progress = trainer.run(stage, limit)
            state, extras, current = trainer.state(), trainer.extras(), stage.name
            if settings.adapted_statistics and not stage.cycle:  # at the peak rate, running statistics lag behind
                state, current = trials.with_own_statistics(state), None
        epochs[stage.name] = (epochs[stage.parent] if stage.parent else 0) + progress.epochs

        began, last = time.monotonic(), False
        logits = trials.validation_logits(state)
        if not all(map(is_finite, state.values())) or not (logits is None or np.isfinite(logits).all()):
            raise Diverged(stage, "the weights or outputs are no longer finite")
        figures: Mapping[str, float | None] = dict.fromkeys(("accuracy", "loss"))
        if job.validation is not None and logits is not None:
            criterion = Criterion(task_of(config), job.validation.labels, settings.select_by, job.validation.groups)
            figures = criterion.figures(logits)
            _log_figures(stage.name, criterion, **figures)
            last = stage in new and on_main(partial(_ends_legs, stage, logits, settings, folder, criterion))
            if trainer and stage.name != PROBE:
                trainer.log({f"validation_{name}": value for name, value in figures.items()})
        elif progress.loss is not None:
            log.info("%s: training loss %.3f", stage.name, progress.loss)
        fields = {"name": stage.name, "leg": stage.leg, "cycle": stage.cycle, "epoch": epochs[stage.name]}
        fields |= {"rate": progress.rate, "train_loss": progress.loss, **figures}
        kept = logits if stage.cycle or stage.name == PROBE else None
        yield NewSnapshot(fields, config, state, kept, extras, lost.get(stage.name), last, base)
        usable, saving = usable or stage.name == PROBE or bool(epochs[stage.name]), time.monotonic() - began
        if last:
            log.info("More cycles no longer improve the soup, so training stops. --cycles asks for more.")
            planned = list(stages(settings.model_copy(update={"cycles": stage.cycle})))


def _ends_legs(stage: Stage, logits: Logits, settings: TrainSettings, folder: RunFolder, criterion: Criterion) -> bool:
    """Whether no leg needs more cycles than this. The first one decides."""
    cycles = [each for each in stages(settings) if each.cycle and each.leg not in SHORT_LEGS][: settings.cycles]
    if not settings.cycles_may_end or stage not in cycles[:-1]:
        return False
    stored = folder.logits()
    before = [stored[each.name] for each in cycles[: stage.cycle - 1] if each.name in stored]
    return has_stopped_improving([*before, logits], criterion)


def new_trainer(accelerator: Accelerator, job: Job, trials: Trials, workers: int | None) -> Trainer:
    settings = job.settings
    samples: TrainSet | CachedFeatures
    if settings.cached_features:
        samples = CachedFeatures(trials.train_features)
    else:
        crops, views = settings.fit == "crop", job.objective.views
        samples = TrainSet(job.train, job.config.preprocessing, settings.augmentation, crops=crops, views=views)
    trainer = Trainer(accelerator, job.config, settings, samples, job.objective, workers)
    if settings.schedule == "cyclic" and trainer.steps_per_epoch * settings.cycle_epochs == 1:
        log.warning(
            "Each cycle is a single step, which is taken at the lowest rate, so the snapshots will hardly differ. "
            "Lower --batch-size, or raise --cycle-epochs."
        )
    return trainer


def _log_figures(name: str, criterion: Criterion, accuracy: float, loss: float, score: float) -> None:
    metric = criterion.select_by
    if criterion.task.name == "classes":
        shown = f"{metric} {score:.1%}, " * (metric != "accuracy") + f"accuracy {accuracy:.1%}"
    else:
        shown = f"{wording.score_name(metric)} {wording.score(score, metric)}"
    log.info("%s: validation %s, loss %.3f", name, shown, loss)
