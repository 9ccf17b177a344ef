"""ROC-AUC against ensemble size, over subsets of the models drawn with replacement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.errors import SoupError

DEFAULT_SIZES = (2, 5, 10, 15, 20, 30, 40, 50, 60)
PLATEAU_SHARE = 0.9
NEGLIGIBLE = 1e-4  # in ROC-AUC
BATCH_VALUES = 65_536  # small enough that a batch stays in the processor's cache


@dataclass(frozen=True)
class Curve:
    sizes: tuple[int, ...]  # rising, from the baseline of 1
    mean: tuple[float, ...]
    std: tuple[float, ...]
    plateau: int  # the smallest size with 90% of the best size's gain over one model, or within 0.0001 of the best


def ensemble_curve(
    probabilities: ArrayLike,
    labels: ArrayLike,
    sizes: Sequence[int] = DEFAULT_SIZES,
    subsets: int = 100_000,
    seed: int = 0,
) -> Curve:
    """From (M, N, C) probabilities. With more than two classes, the mean over those held, each against the rest."""
    members, truth = np.asarray(probabilities), np.asarray(labels)
    held = np.unique(truth)
    if len(held) < 2:
        raise SoupError("ROC-AUC needs at least two classes, and this split holds fewer. Choose another split.")
    if not np.isfinite(members).all():
        raise SoupError("A model's outputs hold NaN or infinity. Leave that model out.")
    if members.min() < 0:
        raise ValueError("Expected probabilities, not logits.")
    classes = [1] if members.shape[2] == 2 else held
    columns = [(np.ascontiguousarray(members[:, :, index], dtype=np.float64), truth == index) for index in classes]
    steps = tuple(sorted({1, *map(int, sizes)}))
    means, spreads = [], []
    for size in steps:
        draws, repeats = _draw(len(members), size, subsets, seed)
        areas = np.repeat(_areas(draws, columns), repeats)
        means.append(float(areas.mean()))
        spreads.append(float(areas.std()))
    return Curve(steps, tuple(means), tuple(spreads), plateau(steps, means))


def plateau(sizes: Sequence[int], means: Sequence[float]) -> int:
    slack = max((1 - PLATEAU_SHARE) * (max(means) - means[0]), NEGLIGIBLE)
    return next(size for size, mean in zip(sizes, means, strict=True) if mean >= max(means) - slack)


def _draw(models: int, size: int, subsets: int, seed: int) -> tuple[NDArray[np.integer], NDArray[np.int64]]:
    """(P, size) distinct subsets, and how often each was drawn. A size's draws do not depend on the other sizes."""
    draws = np.random.default_rng([seed, size]).integers(models, size=(subsets, size), dtype=np.min_scalar_type(models))
    draws.sort(axis=1, kind="stable")
    _, first, repeats = np.unique(draws.view(f"V{size * draws.itemsize}"), return_index=True, return_counts=True)
    return draws[first], repeats


def _areas(
    draws: NDArray[np.integer], columns: list[tuple[NDArray[np.float64], NDArray[np.bool_]]]
) -> NDArray[np.float64]:
    """(P,) each subset's ROC-AUC. A column is one class's (M, N) probabilities and (N,) flags."""
    models, samples = columns[0][0].shape
    step = max(1, BATCH_VALUES // max(samples, models))
    areas = []
    for start in range(0, len(draws), step):
        batch = draws[start : start + step]
        bins = batch + models * np.arange(len(batch))[:, None]
        counts = np.bincount(bins.ravel(), minlength=len(batch) * models).reshape(-1, models).astype(np.float64)
        # The sum of the members' probabilities orders samples as their mean does.
        areas.append(np.mean([batched_roc_auc(counts @ scores, positive) for scores, positive in columns], axis=0))
    return np.concatenate(areas)


def batched_roc_auc(scores: NDArray[np.float64], positive: NDArray[np.bool_]) -> NDArray[np.float64]:
    """(P,) areas for (P, N) scores from 0 up. A curve takes a million, and SciPy's ranks take 50 times as long."""
    # Floats from 0 up sort as their bits do. Shifting out the sign makes room for the flag, so that a plain sort,
    # several times faster than argsort, shows where the positives land: after the negatives that they tie with.
    keys = scores.view(np.uint64) << np.uint64(1)
    keys |= positive
    keys.sort(axis=1)
    tied = ((keys[:, 1:] ^ keys[:, :-1]) == 1).any(axis=1)
    reverse = np.sort(keys[tied] ^ 1, axis=1) ^ 1  # the other way round
    places = _places(keys)
    places[tied] = (places[tied] + _places(reverse)) / 2
    count = positive.sum()
    return (places - count * (count - 1) / 2) / (count * (len(positive) - count))


def _places(keys: NDArray[np.uint64]) -> NDArray[np.float64]:
    """The sum of the positives' places in each sorted row."""
    return (keys & 1).view(np.int64) @ np.arange(keys.shape[1], dtype=np.float64)
