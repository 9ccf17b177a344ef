"""Which flips keep the label. Any other makes two classes look alike, which a probe that trains on it shows."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.class_weight import compute_sample_weight
from torch.nn import functional

from soup_hub.records.runs import Flip
from soup_hub.scoring.logits import correct, losses
from soup_hub.training.probe import Features, Labelled, Probe, fit_probe, refit

_HARM = 0.1  # of the probability that a class's own samples get; two classes that have become one lose up to 0.5
_ERRORS = 2.5  # standard errors

_FLIPS: dict[Flip | None, Callable[[torch.Tensor], torch.Tensor]] = {
    None: lambda batch: batch,
    "left-right": lambda batch: batch.flip(2 if batch.ndim == 5 else 3),
    "up-down": lambda batch: batch.flip(2),
    "diagonal": lambda batch: batch.transpose(2, 3),
}


class Flipped(Features):
    """The features of flipped samples, then a thumbnail: pooled features alone may not tell where a thing is."""

    def __init__(self, model: Any, flip: Flip | None) -> None:
        super().__init__(model)
        self._flip = _FLIPS[flip]

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        batch = self._flip(batch)
        pool = functional.adaptive_avg_pool3d if batch.ndim == 5 else functional.adaptive_avg_pool2d
        return torch.cat([super().forward(batch).float(), pool(batch.mean(1, keepdim=True), 4).flatten(1)], dim=1)


def without_thumbnail(features: NDArray[np.float32], volumes: bool) -> NDArray[np.float32]:
    return features[:, : -(4 ** (3 if volumes else 2))]


def unsafe_flips(
    train: Labelled, validation: Labelled, classes: int, flipped: Mapping[Flip, NDArray[np.float32]]
) -> tuple[Flip, ...]:
    """The flips that clearly cost some class on validation. `flipped` holds `train`'s features after each."""
    plain = fit_probe(train, validation, classes, balanced=True)

    def given(more: NDArray[np.float32]) -> NDArray[np.float64]:
        """The probability that each validation sample's class gets, once the probe has also trained on `more`."""
        probe = refit(plain, Labelled(np.concatenate([train.features, more]), np.tile(train.labels, 2)))
        return np.exp(-losses(probe.logits(validation.features), validation.labels))

    def harms(flip: Flip) -> bool:
        fall = before - given(flipped[flip])
        by_class = [fall[validation.labels == label] for label in np.unique(validation.labels)]
        # A weak probe has no 0.1 to lose, so losing half of its lead over chance counts as well.
        if fall @ weights > max(
            abs(before @ weights - 1 / classes) / 2, _ERRORS * fall.std() * np.linalg.norm(weights)
        ):
            return True
        return any(each.mean() > max(_HARM, _ERRORS * fall.std() / np.sqrt(len(each))) for each in by_class)

    if not _sees_classes(plain, train, validation):  # then nothing shows that a flip is safe
        return tuple(flipped)
    before, weights = given(train.features), _even_weights(validation.labels)
    found: list[Flip] = []
    for flip in flipped:
        # With quarter turns, either of the other two flips would bring back the one that is left out.
        if (flip == "diagonal" and found) or harms(flip):
            found.append(flip)
    return tuple(found)


def _even_weights(labels: NDArray[np.int64]) -> NDArray[np.float64]:
    """Those of a mean in which each class counts the same."""
    return compute_sample_weight("balanced", labels) / len(labels)


def _sees_classes(probe: Probe, train: Labelled, validation: Labelled) -> bool:
    """Whether it is clearly above chance on validation, or, as a few patients may not show that, within training."""
    half = len(train.labels) // 2
    first, second = (Labelled(train.features[rows], train.labels[rows]) for rows in (slice(half), slice(half, None)))
    return _above_chance(probe, validation) or (half > 0 and _above_chance(refit(probe, first), second))


def _above_chance(probe: Probe, samples: Labelled) -> bool:
    chance, weights = 1 / len(probe.bias), _even_weights(samples.labels)
    lead = correct(probe.logits(samples.features), samples.labels) @ weights - chance
    return bool(lead > _ERRORS * np.sqrt(chance * (1 - chance) * weights @ weights))
