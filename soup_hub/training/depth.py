"""How much of a transformer this data needs, from linear probes on its first blocks."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from soup_hub.metrics.intervals import Indices
from soup_hub.models.blocks import depth_of, fits
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import Cut, TrainSettings
from soup_hub.tasks.task import Task
from soup_hub.training.probe import Labelled, held_out_losses

_SHARES = (2 / 3, 5 / 6)  # of the blocks
_SURE = 0.999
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
    mean, last = losses.mean(axis=1), len(cuts) - 1
    clearly = stdtrit(max(1, patients.max()), _SURE)  # in standard errors, which few patients estimate badly

    def excess(place: int, other: int, errors: float) -> float:
        """Of one loss over another, plus some standard errors over patients."""
        gaps = losses[place] - losses[other]
        by_patient = np.bincount(patients, gaps - gaps.mean()) / len(gaps)
        if (count := len(by_patient)) < 2:
            return np.inf
        error = np.linalg.norm(by_patient) * np.sqrt(count / (count - 1))
        return float(gaps.mean() + errors * error)

    def may_serve(place: int) -> bool:
        """An inner class token varies so little that its probe has huge weights, and training from it is unstable."""
        cut = cuts[place]
        pooled = cut and cut.model_copy(update={"mean_of_patches": True})
        return pooled == cut or pooled not in cuts or excess(place, cuts.index(pooled), clearly) < 0

    places = list(filter(may_serve, range(len(cuts))))
    depths = [cut.depth if cut else max(each.depth for each in cuts if each) for cut in cuts]
    shown = [place for place in places if excess(place, last, 1) <= _TOLERANCE * mean[last] + _NEGLIGIBLE]
    return min(shown, key=lambda place: (depths[place], mean[place]), default=places[-1])
