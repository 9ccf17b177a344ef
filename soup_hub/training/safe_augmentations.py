"""Which flips, warps and changes of colour keep the label: a probe must still tell every pair of classes apart.

A probe that cannot tell two classes apart at all shows nothing, since a side or a place may be just what it misses.
That doubt needs enough patients in both classes: from few, training cannot learn so fine a cue either.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn import functional

from soup_hub.data.images.augmenting import ImageAugmenter
from soup_hub.data.inputs import EvalSet, as_image
from soup_hub.data.label_kinds import CLASSES, LabelKind
from soup_hub.processes import on_main
from soup_hub.store.runs import Move, TrainSettings
from soup_hub.training.probe import few_threads

Tried = Move | Literal["close-up"]
_WARP: set[Tried] = {"shift", "zoom"}
_FOLDS = 5
_PENALTY = 0.5  # for each standardised feature
# In ROC-AUC. A pair is told apart if it beats chance by `_ERRORS` standard errors or, with few patients, by `_MARGIN`.
_ERRORS, _MARGIN = 2.5, 0.15
_HARM = 0.05  # a move harms a pair if it costs this much, and `_ERRORS` standard errors
_PLAIN = 0.85  # a finding that is a size, a place or a shade is one that the probe sees at least this well
_ENOUGH_PATIENTS = 30  # of a class, to raise that doubt. One of fewer than `_FOLDS` gives only noise
_GREY, _COLOURED = 8, 0.1  # levels between a pixel's channels; a share of an image's pixels
_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))
_FLIPS: dict[Move, Callable[[torch.Tensor], torch.Tensor]] = {
    "left-right": lambda samples: samples.flip(2),
    "up-down": lambda samples: samples.flip(1),
    "diagonal": lambda samples: samples.transpose(1, 2),
}


class Moved(EvalSet):
    """The samples of `plain` after one move, as training would make it. Of several, each flip is made half the time."""

    def __init__(self, plain: EvalSet, moves: tuple[Tried, ...], settings: TrainSettings) -> None:
        vars(self).update(vars(plain))  # so that nothing is decoded again
        self._moves, self._settings = moves, settings

    def samples(self, rows: ArrayLike) -> torch.Tensor:
        samples = super().samples(rows)  # (N, H, W, C), or (N, 1, X, Y, Z)
        for bit, (move, flip) in enumerate(_FLIPS.items()):
            if move in self._moves:
                flipped = torch.from_numpy((np.asarray(rows) >> bit) % 2 == 1) | (len(self._moves) == 1)
                samples[flipped] = flip(samples[flipped])
        made = set(self._moves)
        if made <= _FLIPS.keys():
            return samples
        tried = self._settings.augmentation.model_copy(update={"left_out": () if "shift" in made else ("shift",)})
        augmenter = ImageAugmenter(self.preprocessing, tried, crops=self._settings.fit == "crop")

        def moved(sample: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
            image = augmenter.close_up(as_image(sample), rng) if "close-up" in made else as_image(sample)
            image = augmenter.warped(image, rng) if made & _WARP else image
            return np.atleast_3d(np.asarray(augmenter.recoloured(image, rng) if "stain" in made else image))

        pairs = zip(samples.numpy(), np.asarray(rows).tolist(), strict=True)
        return torch.from_numpy(np.stack([moved(sample, np.random.default_rng(row)) for sample, row in pairs]))


def is_in_colour(samples: torch.Tensor) -> bool:
    """Whether most of these (N, H, W, C) images are. A JPEG's noise or a coloured mark does not make a scan so."""
    spread = (samples.amax(dim=3) - samples.amin(dim=3)).flatten(1)
    return bool(((spread > _GREY).float().mean(dim=1) > _COLOURED).float().mean() > 0.5)


def layout(inputs: EvalSet, rows: NDArray[np.int64]) -> NDArray[np.float32]:
    """What pooled features may have learned to ignore: a thumbnail, and which way an image's sharpest edges face."""

    def describe(samples: torch.Tensor) -> torch.Tensor:
        if inputs.cohort.volumes:
            return functional.adaptive_avg_pool3d(samples, 4).flatten(1)
        pixels = samples.float()
        grey = pixels.mean(dim=3, keepdim=True)
        planes = torch.cat([grey, pixels - grey], dim=3).permute(0, 3, 1, 2)  # an edge may be in the colour alone
        steps = [(planes - planes.roll(step, (2, 3)))[..., 1:-1, 1:-1].flatten(2) for step in _DIRECTIONS]
        skews = [each.pow(3).sum(2) / (each.abs().pow(3).sum(2) + 1) for each in steps]
        return torch.cat([functional.adaptive_avg_pool2d(planes[:, 0], 4).flatten(1), *skews], dim=1)

    return torch.cat([describe(inputs.samples(rows[start : start + 8])) for start in range(0, len(rows), 8)]).numpy()


def unsafe_moves(
    moves: Sequence[Tried],
    features: Callable[[tuple[Tried, ...]], NDArray[np.float32]],
    labels: NDArray[np.int64],
    patients: NDArray[np.uint64],
    in_class: NDArray[np.int64],
    kind: LabelKind = CLASSES,
    *,
    federated: bool = False,
) -> tuple[Tried, ...]:
    """Of `moves`: flips, close-ups, the warp and the stain, in this order. The warp is tried only without close-ups.

    `features` gives those of the samples after some moves, or none.
    `in_class` is the number of patients that each sample's class has in all of the training data. For another `kind`,
    the `labels` are strata: many, and often alike by nature, as neighbouring grades are. Small ones are then not
    judged, and only a flip is left out for a doubt. Strata of findings overlap, so harm to a faint pair is a doubt.
    If `federated`, any site's verdict holds for all, so a few patients raise no doubt about a faint pair.
    """
    labels, unmoved = np.unique(labels, return_inverse=True)[1], features(())
    table = pd.DataFrame({"label": labels, "patient": patients})
    folds = (table.groupby("patient", sort=False).first().groupby("label").cumcount() % _FOLDS).loc[patients].to_numpy()
    plain = on_main(lambda: _told_apart([unmoved], labels, folds))
    counts = table.groupby("label").patient.nunique().to_numpy()
    enough = 0.5 + np.minimum(_ERRORS * _error(0.5, counts), _MARGIN)
    patients_in = in_class[np.unique(labels, return_index=True)[1]]
    fewest = np.minimum.outer(patients_in, patients_in)[np.triu_indices(len(counts), 1)]  # of each pair
    few_may_doubt = (plain >= _PLAIN) | (not federated)

    def doubts(made: tuple[Tried, ...]) -> tuple[bool, bool]:
        """Whether the moves harm a pair, and whether one is not told apart after them."""
        views = [unmoved, features(made)]
        moved = on_main(lambda: _told_apart(views, labels, folds))
        harmed = plain - moved > np.maximum(_ERRORS * _error(moved, np.bincount(labels)), _HARM)
        hidden = (moved < enough) & ((fewest >= _ENOUGH_PATIENTS) | ((plain - moved > _MARGIN) & few_may_doubt))
        largest = (fewest == fewest.max(initial=0)) & few_may_doubt
        judged = (fewest >= (_FOLDS if kind.nominal else _ENOUGH_PATIENTS)) | largest
        if _FLIPS.keys().isdisjoint(made):  # what faintly tells a few patients apart need not be their class
            judged &= (plain >= _PLAIN) | (fewest >= _ENOUGH_PATIENTS)
        faint = (plain < _PLAIN) & kind.overlapping
        return bool((harmed & ~faint)[judged].any()), bool((hidden | harmed)[judged].any())

    harmful: list[Tried] = []

    def is_unsafe(move: Tried) -> bool:
        # Quarter turns would bring back a flip that is left out, and a shift or a tilt may change a side.
        sides = {"left-right", "up-down"} & set(found if kind.nominal or move == "diagonal" else harmful)
        if sides and move in ("diagonal", "close-up", "shift"):
            return True
        harms, hides = doubts((move,))
        harmful.extend([move] * harms)
        # A zoom or a stain changes no side. Doubt about a pair that the probe never sees is for the flips to raise.
        return harms or (hides and move not in ("zoom", "stain") and (move != "shift" or bool((plain >= enough).all())))

    found: list[Tried] = []
    replaced = _WARP if "close-up" in moves else set()  # unless the close-ups fail
    together = tuple(move for move in moves if move not in replaced)
    if len(together) <= 2 or any(doubts(together)):  # one pass may clear them all
        for move in moves:
            if (move in together or "close-up" in found) and is_unsafe(move):
                found.append(move)
    return tuple(found)


def _error(auc: float | NDArray[np.float64], counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """The standard error of each pair's ROC-AUC, for classes of these sizes."""
    return np.sqrt(auc * (1 - auc) * np.add.outer(1 / counts, 1 / counts)[np.triu_indices(len(counts), 1)] / 3)


@few_threads()
def _told_apart(
    views: Sequence[NDArray[np.float32]], labels: NDArray[np.int64], folds: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Each pair's ROC-AUC, by a ridge regression that learns from all `views` of the other folds and sees the last."""
    stacked, members = np.stack(views), np.eye(labels.max() + 1)[labels]
    stacked = (stacked - stacked.mean(axis=(0, 1))) / (stacked.std(axis=(0, 1)) + 1e-6)
    scores = np.zeros_like(members)
    for held in (folds == fold for fold in np.unique(folds) if (folds != fold).any()):
        known, weights = np.tile(members[~held], (len(views), 1)), compute_sample_weight("balanced", labels[~held])
        ridge = Ridge(_PENALTY * stacked.shape[2])
        ridge.fit(np.concatenate(stacked[:, ~held]), known, np.tile(weights / len(views), len(views)))
        scores[held] = ridge.predict(stacked[-1, held]).reshape(held.sum(), -1)
    # For the samples of each class: the mean and the variance of its margin over each other class.
    margins, counts = (scores * members).sum(axis=1, keepdims=True) - scores, members.sum(axis=0)[:, None]
    mean = members.T @ margins / counts
    variance = (members.T @ margins**2 / counts - mean**2).clip(min=1e-12)
    return ndtr((mean + mean.T) / np.sqrt(variance + variance.T))[np.triu_indices(len(counts), 1)]
