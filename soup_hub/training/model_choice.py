"""Choosing among several base models on validation, by a probe and a short training of each. Neither follows --seed."""

import logging
from collections.abc import Sequence
from contextlib import suppress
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
    job = offered[0].job
    assert job.validation is not None
    criterion = Criterion(task_of(job.config), job.validation.labels, job.settings.select_by)
    rows, leader, highest = list[dict[str, object]](), None, (-np.inf, -np.inf)
    for each in offered:
        log.info("Trying %s.", each.job.base.hub_id or each.job.config.architecture)
        trials = each.decided()
        probe = trials.validation_logits(trials.probed) if trials.job.settings.probe else None
        trained = None if probe is not None and job.settings.freeze_backbone else _trained(trials, accelerator, workers)
        found = [(criterion.score(each), -criterion.loss(each)) for each in (probe, trained) if each is not None]
        if leader is None or max(found, default=highest) > highest:
            leader, highest, chosen = trials, max(found, default=highest), len(rows)
        scores = {"probe": probe, "trained": trained}
        rows.append(
            {"architecture": trials.job.config.architecture, "base_model": trials.job.base.hub_id}
            | {name: None if each is None else criterion.score(each) for name, each in scores.items()}
        )
    assert leader is not None
    log.info("Chose %s.", leader.job.base.hub_id or leader.job.config.architecture)
    return leader, tuple(ModelTrial.model_validate(row | {"chosen": at == chosen}) for at, row in enumerate(rows))


def _trained(trials: Trials, accelerator: Accelerator, workers: int | None) -> Logits | None:
    """The validation logits after an epoch of warm-up and one of a falling rate, on a draw of the training samples."""
    job = trials.job
    rows = np.sort(np.random.default_rng(0).permutation(len(job.train))[:_SAMPLES])
    settings = job.settings.model_copy(update={"schedule": "cyclic", "warmup_may_end": False})
    short = replace(job, settings=settings, train=job.train if settings.cached_features else job.train.take(rows))
    trainer = new_trainer(accelerator, short, trials, workers)
    trainer.restore(trials.first_weights(0), None)
    try:
        with suppress(Diverged):
            for epoch in range(_EPOCHS):
                trainer.run(Stage("trial", None, "", epoch, settings.lr[0], 0, range(epoch, epoch + 1)))
            return trials.validation_logits(trainer.state())
        return None
    finally:
        accelerator.free_memory()
