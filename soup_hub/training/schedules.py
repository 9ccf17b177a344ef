"""Learning rates by optimiser step, and the stages that a run is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from soup_hub.metrics.intervals import enough_units
from soup_hub.scoring.criterion import Criterion
from soup_hub.store.runs import PROBE, TrainSettings, cycle_name
from soup_hub.tasks.task import Logits

# Under high effort these come first. The others go on from the mean of their snapshots, without each one's first.
SHORT_LEGS, _SHORT_CYCLES = ("short1", "short2", "short3"), 3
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
    gained in the last two cycles. A few patients cannot show the latter.
    """
    soups = [np.mean(logits[(count - 1) // 2 : count], axis=0) for count in range(1, len(logits) + 1)]
    errors = criterion.errors(soups[-1])
    if len(soups) > 1 and (errors.sum() + 1) / len(errors) <= _SOLVED:
        return True
    scores, losses = np.array([(criterion.score(each), criterion.loss(each)) for each in soups]).T
    before, since = slice(-_PATIENCE), slice(-_PATIENCE, None)
    return bool(
        len(soups) > _PATIENCE
        and enough_units(criterion.patients)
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
    averaged: tuple[str, ...] = ()  # the snapshots whose mean it leaves from instead, with the parent's optimiser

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
    """In the order of training. What the legs share uses the first rate and the first seed."""
    legs = list(product(settings.lr, settings.seed))
    warmup, length = range(settings.warmup_epochs), settings.cycle_epochs
    base = PROBE if settings.probe and not settings.adapted_statistics else None
    first, shared, averaged = settings.warmup_epochs, "start", list[str]()

    def cycles(leg: str, parent: str, count: int, lr: float, seed: int) -> Iterator[Stage]:
        for cycle in range(1, count + 1):
            name, epochs = (
                f"{leg}-" * bool(leg) + cycle_name(cycle),
                range(first + (cycle - 1) * length, first + cycle * length),
            )
            yield Stage(name, parent, leg, cycle, lr, seed, epochs)
            parent = name

    if settings.probe:
        yield Stage(PROBE, None, "", 0, *legs[0], range(0))
    if not settings.independent:
        yield Stage("start", base, "", 0, *legs[0], warmup)
    for leg in SHORT_LEGS if settings.effort == "high" else ():
        yield from (short := list(cycles(leg, "start", _SHORT_CYCLES, *legs[0])))
        first, shared, averaged = short[-1].epochs.stop, short[-1].name, averaged + [each.name for each in short[1:]]
    for lr, seed in legs:
        leg, parent = f"lr{lr!r}-seed{seed}" if len(legs) > 1 else "", shared
        if settings.independent:
            yield Stage(parent := f"{leg}-" * bool(leg) + "start", base, leg, 0, lr, seed, warmup)
        for stage in cycles(leg, parent, settings.cycles, lr, seed):
            yield replace(stage, averaged=tuple(averaged)) if stage.cycle == 1 else stage
