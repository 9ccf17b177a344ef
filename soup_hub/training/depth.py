"""How much of a transformer this data needs, from linear probes on its first blocks."""

from collections.abc import Sequence

import numpy as np

from soup_hub.metrics.intervals import Indices
from soup_hub.models.blocks import depth_of, fits
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import Cut, TrainSettings
from soup_hub.tasks.task import Task
from soup_hub.training.probe import Labelled, held_out_losses

_SHARES = (2 / 3, 5 / 6)  # of the blocks
_TOLERANCE, _NEGLIGIBLE = 0.1, 0.02  # a share of the whole model's loss, and nats


def offered_cuts(uncut: ModelConfig, settings: TrainSettings, *, depth: bool, pooling: bool) -> list[Cut | None]:
    """From the shallowest up, where the `depth` and the `pooling` are open. The last is that of `settings`."""
    deepest = settings.cut.depth if settings.cut else depth_of(uncut)
    if deepest is None:
        return [None]
    depths = sorted({deepest, *(round(share * deepest) for share in _SHARES if depth)})
    means = [True] * (pooling and fits(uncut, Cut(depth=deepest, mean_of_patches=True)))
    cuts = [Cut(depth=each, mean_of_patches=mean) for each in depths for mean in (*means, False)]
    return [*(cut for cut in cuts[:-1] if cut.depth > settings.freeze_blocks), settings.cut]


def choose_cut(
    task: Task, cuts: Sequence[Cut | None], train: Labelled, validation: Labelled, patients: Indices, outputs: int
) -> int:
    """The place of the shallowest cut that is shown to be about as good as the last one, with its better pooling.

    Features are (N, cuts, D). Classes always weigh alike here, so that no option of a run changes its depth.
    """
    losses = np.stack(
        [held_out_losses(task, train.at(place), validation.at(place), outputs) for place in range(len(cuts))]
    )
    mean, excess = losses.mean(axis=1), losses - losses[-1]
    by_patient = np.stack([np.bincount(patients, each - each.mean()) for each in excess]) / losses.shape[1]
    count = by_patient.shape[1]
    error = np.linalg.norm(by_patient, axis=1) * np.sqrt(count / (count - 1)) if count > 1 else np.inf
    is_shown = excess.mean(axis=1) + error <= _TOLERANCE * mean[-1] + _NEGLIGIBLE
    depths = [cut.depth if cut else max(each.depth for each in cuts if each) for cut in cuts]
    return min(np.flatnonzero(is_shown).tolist(), key=lambda at: (depths[at], mean[at]), default=len(cuts) - 1)
