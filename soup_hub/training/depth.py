"""How much of a transformer this data needs, from linear probes on its first blocks."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from soup_hub.metrics.intervals import Indices, Values
from soup_hub.models.blocks import depth_of, fits
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import Cut, TrainSettings
from soup_hub.tasks.task import Task
from soup_hub.training.probe import Labelled, held_out_losses

_SHARES = (2 / 3, 5 / 6)  # of the blocks
_FROZEN_ONE_IN = 3  # of the blocks that are kept
_SURE = 0.999
_TOLERANCE, _NEGLIGIBLE = 0.1, 0.02  # a share of the whole model's loss, and nats


def frozen_blocks(config: ModelConfig) -> int:
    return (depth_of(config) or 0) // _FROZEN_ONE_IN


def offered_cuts(uncut: ModelConfig, settings: TrainSettings, *, depth: bool, pooling: bool) -> list[Cut | None]:
    """From the shallowest up, where the `depth` and the `pooling` are open. The last is that of `settings`."""
    deepest = settings.cut.depth if settings.cut else depth_of(uncut)
    if deepest is None:
        return [None]
    depths = sorted({deepest, *(round(share * deepest) for share in _SHARES if depth)})
    means = [True] * (pooling and fits(uncut, Cut(depth=deepest, mean_of_patches=True)))
    cuts = [Cut(depth=each, mean_of_patches=mean) for each in depths for mean in (*means, False)]
    return [*(cut for cut in cuts[:-1] if cut.depth > settings.freeze_blocks), settings.cut]


@dataclass(frozen=True)
class CutLosses:
    """How the probes of K cuts did on validation, as sums. Those of several sites add up."""

    samples: int
    patients: int
    losses: Values  # (K,)
    spreads: Values  # (K, K): over patients, the squares of how far their gap between two cuts is from the mean gap

    def __add__(self, other: Self) -> Self:
        return type(self)(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


def cut_losses(task: Task, train: Labelled, validation: Labelled, patients: Indices, outputs: int) -> CutLosses:
    """Features are (N, K, D). Classes always weigh alike here, so that no option of a run changes its depth."""
    places = range(train.features.shape[1])
    losses = np.stack([held_out_losses(task, train.at(place), validation.at(place), outputs) for place in places])
    by_patient = np.stack([np.bincount(patients, each - each.mean()) for each in losses])
    spreads = ((by_patient[:, None] - by_patient) ** 2).sum(axis=2)
    return CutLosses(len(patients), by_patient.shape[1], losses.sum(axis=1), spreads)


def choose_cut(cuts: Sequence[Cut | None], found: CutLosses) -> int:
    """The place of the shallowest cut that is shown to be about as good as the last one, with its better pooling."""
    mean, last, count = found.losses / found.samples, len(cuts) - 1, found.patients
    # In standard errors, which few patients estimate badly. It is rounded, so that every machine has the same.
    clearly = round(float(stdtrit(max(1, count - 1), _SURE)), 3)

    def excess(place: int, other: int, errors: float) -> float:
        """Of one loss over another, plus some standard errors over patients."""
        if count < 2:
            return np.inf
        error = np.sqrt(found.spreads[place, other] * count / (count - 1)) / found.samples
        return float(mean[place] - mean[other] + errors * error)

    def may_serve(place: int) -> bool:
        """An inner class token varies so little that its probe has huge weights, and training from it is unstable."""
        cut = cuts[place]
        pooled = cut and cut.model_copy(update={"mean_of_patches": True})
        return pooled == cut or pooled not in cuts or excess(place, cuts.index(pooled), clearly) < 0

    places = list(filter(may_serve, range(len(cuts))))
    depths = [cut.depth if cut else max(each.depth for each in cuts if each) for cut in cuts]
    shown = [place for place in places if excess(place, last, 1) <= _TOLERANCE * mean[last] + _NEGLIGIBLE]
    return min(shown, key=lambda place: (depths[place], mean[place]), default=places[-1])


def describe_cut(uncut: ModelConfig, cut: Cut | None) -> str:
    whole, pooling = depth_of(uncut), ", and the mean of the patches" * bool(cut and cut.mean_of_patches)
    return f"Keeping {cut.depth if cut else whole} of the model's {whole} blocks{pooling}"
