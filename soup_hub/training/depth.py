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

_KEPT = 2 / 3  # of the blocks
_FROZEN_ONE_IN = 3  # of the blocks that are kept
_SURE_OF_CUT, _SURE_OF_TOKEN = 0.975, 0.999


def frozen_blocks(config: ModelConfig) -> int:
    return (depth_of(config) or 0) // _FROZEN_ONE_IN


def offered_cuts(uncut: ModelConfig, settings: TrainSettings, *, depth: bool, pooling: bool) -> list[Cut | None]:
    """Where the `depth` and the `pooling` are open. The last is that of `settings`; a whole model keeps its pooling."""
    deepest = settings.cut.depth if settings.cut else depth_of(uncut)
    if deepest is None:
        return [None]
    kept = round(_KEPT * deepest) if depth else deepest
    if kept <= settings.freeze_blocks or (kept == deepest and not settings.cut):
        return [settings.cut]
    means = [True] * (pooling and fits(uncut, Cut(depth=kept, mean_of_patches=True)))
    return [*dict.fromkeys([*(Cut(depth=kept, mean_of_patches=mean) for mean in (*means, False)), settings.cut])]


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
    """The place of the cut with the better pooling if that is clearly better than the last one, or else of the last.

    To be as good is not enough: a cut whose probe is level falls behind in fine-tuning, most of all on unlike images.
    """
    mean, count = found.losses / found.samples, found.patients

    def beats(place: int, other: int, confidence: float) -> bool:
        if count < 2:
            return False
        # Few patients estimate a standard error badly. The factor is rounded, so that every machine has the same.
        errors = round(float(stdtrit(count - 1, confidence)), 3)
        error = np.sqrt(found.spreads[place, other] * count / (count - 1)) / found.samples
        return bool(mean[place] + errors * error < mean[other])

    def may_serve(place: int) -> bool:
        """An inner class token varies so little that its probe has huge weights, and training from it is unstable."""
        cut = cuts[place]
        pooled = cut and cut.model_copy(update={"mean_of_patches": True})
        return pooled == cut or pooled not in cuts or beats(place, cuts.index(pooled), _SURE_OF_TOKEN)

    *others, last = filter(may_serve, range(len(cuts)))
    return min((place for place in others if beats(place, last, _SURE_OF_CUT)), key=mean.__getitem__, default=last)


def describe_cut(uncut: ModelConfig, cut: Cut | None) -> str:
    whole, pooling = depth_of(uncut), ", and the mean of the patches" * bool(cut and cut.mean_of_patches)
    return f"Keeping {cut.depth if cut else whole} of the model's {whole} blocks{pooling}"
