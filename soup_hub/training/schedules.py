"""Learning rates by optimiser step, and the stages that a run is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from soup_hub.scoring.criterion import Criterion
from soup_hub.store.runs import PROBE, TrainSettings
from soup_hub.tasks.task import Logits

_LEVEL = 0.95
_SOLVED, _PATIENCE, _GAIN = 0.02, 2, 0.01  # an error rate; cycles; a share of the loss


def cyclic_rate(step: int, cycle_steps: int, high: float, low: float) -> float:
    """Steps count from 1, and each cycle's last step is at `low`."""
    t = ((step - 1) % cycle_steps + 1) / cycle_steps
    return (1 - t) * high + t * low


def has_levelled_off(before: float | None, now: float | None) -> bool:
    """From two epochs' training losses. Snapshots of a run that is still climbing do not average well."""
    return before is not None and now is not None and now > _LEVEL * before


def has_stopped_improving(logits: Sequence[Logits], criterion: Criterion) -> bool:
    """From the validation logits of a leg's snapshots. The mean of the later half stands in for the soup after each.

    It has if next to no errors are left, counting one more than were seen, or if neither its score nor its loss has
    gained in the last two cycles.
    """
    soups = [np.mean(logits[(count - 1) // 2 : count], axis=0) for count in range(1, len(logits) + 1)]
    errors = criterion.errors(soups[-1])
    if len(soups) > 1 and (errors.sum() + 1) / len(errors) <= _SOLVED:
        return True
    scores, losses = np.array([(criterion.score(each), criterion.loss(each)) for each in soups]).T
    before, since = slice(-_PATIENCE), slice(-_PATIENCE, None)
    return bool(
        len(soups) > _PATIENCE
        and scores[since].max() <= scores[before].max()
        and losses[since].min() > (1 - _GAIN) * losses[before].min()
    )


@dataclass(frozen=True)
class Stage:
    """The epochs that lead to one snapshot: a warm-up (cycle 0) or a cycle. The probe takes none."""

    name: str
    parent: str | None  # the snapshot that it leaves from; None for the base model
    leg: str
    cycle: int
    lr: float
    seed: int
    epochs: range  # counted from the start of the warm-up

    def rate(self, settings: TrainSettings, step: int, steps_per_epoch: int) -> float:
        """At this stage's `step`, counted from 1."""
        if self.cycle == 0:
            return self.lr * min(1.0, step / steps_per_epoch)
        if settings.schedule == "constant":
            return self.lr
        if settings.schedule == "step":
            return self.lr * settings.gamma ** (self.cycle - 1)
        low = self.lr / 100 if settings.min_lr is None else settings.min_lr
        return cyclic_rate(step, steps_per_epoch * len(self.epochs), self.lr, low)


def stages(settings: TrainSettings) -> Iterator[Stage]:
    """In the order of training. A shared warm-up uses the first rate and the first seed."""
    legs = list(product(settings.lr, settings.seed))
    warmup = range(settings.warmup_epochs)
    base = PROBE if settings.probe and not settings.adapted_statistics else None
    if settings.probe:
        yield Stage(PROBE, None, "", 0, *legs[0], range(0))
    if not settings.independent:
        yield Stage("start", base, "", 0, *legs[0], warmup)
    for lr, seed in legs:
        leg = f"lr{lr!r}-seed{seed}" if len(legs) > 1 else ""
        prefix = f"{leg}-" if leg else ""
        parent = f"{prefix}start" if settings.independent else "start"
        if settings.independent:
            yield Stage(parent, base, leg, 0, lr, seed, warmup)
        for cycle in range(1, settings.cycles + 1):
            first = settings.warmup_epochs + (cycle - 1) * settings.cycle_epochs
            name = f"{prefix}cycle-{cycle:03d}"
            yield Stage(name, parent, leg, cycle, lr, seed, range(first, first + settings.cycle_epochs))
            parent = name
