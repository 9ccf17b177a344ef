"""Choosing among several base models on validation, by a probe and a short training of each. Neither follows --seed."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from accelerate import Accelerator

from soup_hub.scoring.criterion import Criterion
from soup_hub.store.runs import ModelTrial
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits
from soup_hub.training.loop import Diverged
from soup_hub.training.schedules import Stage
from soup_hub.training.snapshots import new_trainer
from soup_hub.training.trials import Trials

log = logging.getLogger("soup_hub")

_SAMPLES, _EPOCHS = 768, 2


def choose_model(
    offered: Sequence[Trials], accelerator: Accelerator, workers: int | None
) -> tuple[Trials, tuple[ModelTrial, ...]]:
    """The one that reaches the highest score, then the lowest loss, with its settings decided; and the comparison."""
    if len(offered) == 1:
        return offered[0].decided(), ()
    rows, reached = zip(*(_tried(each, accelerator, workers) for each in offered), strict=True)
    chosen = reached.index(max(reached))
    log.info("Chose %s.", rows[chosen].base_model or rows[chosen].architecture)
    return offered[chosen], tuple(row.model_copy(update={"chosen": at == chosen}) for at, row in enumerate(rows))


def _tried(trials: Trials, accelerator: Accelerator, workers: int | None) -> tuple[ModelTrial, tuple[float, float]]:
    """With the better of its two scores, and that one's negated loss."""
    log.info("Trying %s.", trials.job.base.hub_id or trials.job.config.architecture)
    job = trials.decided().job
    assert job.validation is not None
    criterion = Criterion(task_of(job.config), job.validation.labels, job.settings.select_by)
    probe = trials.validation_logits(trials.probed) if job.settings.probe else None
    trained = None if probe is not None and job.settings.freeze_backbone else _trained(trials, accelerator, workers)
    trials.leave_device()
    row = ModelTrial(
        architecture=job.config.architecture,
        base_model=job.base.hub_id,
        select_by=criterion.select_by,
        probe=None if probe is None else criterion.score(probe),
        trained=None if trained is None else criterion.score(trained),
    )
    reached = [(criterion.score(each), -criterion.loss(each)) for each in (probe, trained) if each is not None]
    return row, max(reached, default=(-np.inf, -np.inf))


def _trained(trials: Trials, accelerator: Accelerator, workers: int | None) -> Logits | None:
    """The validation logits after an epoch of warm-up and one of a falling rate, on a draw of the training samples."""
    job = trials.job
    rows = np.sort(np.random.default_rng(0).permutation(len(job.train))[:_SAMPLES])
    settings = job.settings.model_copy(update={"schedule": "cyclic"})
    short = replace(job, settings=settings, train=job.train if settings.cached_features else job.train.take(rows))
    trainer = new_trainer(accelerator, short, trials, workers)
    trainer.restore(trials.first_weights(0), None)
    try:
        for epoch in range(_EPOCHS):
            trainer.run(Stage("trial", None, "", epoch, settings.lr[0], 0, range(epoch, epoch + 1)))
        return trials.validation_logits(trainer.state())
    except Diverged:
        return None
    finally:
        accelerator.free_memory()
