"""Everything that is reported about one model on one split."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.errors import SoupError
from soup_hub.scoring.extras import extra_figures, load_metrics
from soup_hub.scoring.intervals import MIN_GROUPS, interval, resample, units, unseen_share
from soup_hub.scoring.tallies import Tallies, figures, tally
from soup_hub.store.results import ClassMetrics, Interval, Metrics

__all__ = ["load_metrics", "measure"]


def measure(
    probabilities: ArrayLike,
    labels: ArrayLike,
    label_names: Sequence[str],
    groups: ArrayLike | None = None,
    *,
    extra: Sequence[str] = (),
) -> Metrics:
    """Score (N, C) probabilities against (N,) indices into `label_names`.

    Means over classes take those that the split holds. One that is held but never predicted has no precision of its
    own, and counts as 0 in the mean.
    """
    from soup_hub.scoring.classification import Classification

    scores, truth = np.asarray(probabilities, dtype=np.float64), np.asarray(labels, dtype=np.int64)
    _check(scores, truth, len(label_names))
    found = Classification(keep_in_memory=True).compute(predictions=scores.tolist(), references=truth.tolist())
    confusion = np.zeros((len(label_names), len(label_names)), dtype=np.int64)
    np.add.at(confusion, (truth, scores.argmax(axis=1)), 1)
    tallies = tally(scores, truth, units(len(truth), groups))
    whole = figures(tallies, np.ones((tallies.actual.shape[1], 1)))
    values = {
        "accuracy": found["accuracy"],
        "balanced_accuracy": fmean(found["recall"].values()),
        "precision": fmean(found["precision"].values()),
        "recall": fmean(found["recall"].values()),
        "f1": fmean(found["f1"].values()),
        "roc_auc": fmean(found["roc_auc"].values()) if found["roc_auc"] else None,
        "calibration_error": whole["calibration_error"].item(),
        "group_accuracy": None if groups is None else whole["group_accuracy"].item(),
    }
    classes = tuple(
        ClassMetrics(
            label=name,
            samples=int(confusion[index].sum()),
            precision=found["precision"].get(index) if confusion[:, index].any() else None,
            recall=found["recall"].get(index),
            f1=found["f1"].get(index),
            roc_auc=found["roc_auc"].get(index),
        )
        for index, name in enumerate(label_names)
    )
    return Metrics(
        **values,
        loss=float(-np.log(scores[np.arange(len(truth)), truth].clip(min=np.finfo(np.float64).tiny)).mean()),
        intervals=_intervals({name: value for name, value in values.items() if value is not None}, tallies),
        classes=classes,
        confusion=tuple(map(tuple, confusion.tolist())),
        extra=extra_figures(extra, scores, truth),
    )


def _check(scores: NDArray[np.float64], truth: NDArray[np.int64], classes: int) -> None:
    if not truth.size:
        raise SoupError("There are no labelled samples to score. Choose a split that has labels.")
    if truth.ndim != 1 or scores.shape != (len(truth), classes):
        raise ValueError(f"Probabilities of shape {scores.shape} do not fit {truth.shape} labels of {classes} classes.")
    if truth.min() < 0 or truth.max() >= classes:
        raise ValueError(f"Labels must lie from 0 to {classes - 1}. Leave unlabelled samples out.")
    if not np.isfinite(scores).all():
        raise SoupError("The model's outputs hold NaN or infinity. Check its weights and the images' intensity range.")
    if scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=1e-3):
        raise ValueError("Each row must be probabilities that sum to 1, not logits.")


def _intervals(values: dict[str, float], tallies: Tallies) -> dict[str, Interval]:
    count = tallies.actual.shape[1]
    if count < MIN_GROUPS:
        return {}
    batches = [figures(tallies, counts) for counts in resample(count)]
    # A mean over K classes is no surer than its rarest class, which is 1/K of it. In ROC-AUC that class also serves
    # as the others' negatives, and so counts twice.
    holders = (tallies.actual > 0).sum(axis=1)
    rare = unseen_share(holders[holders > 0].min()) / np.count_nonzero(holders)
    unseen = {"balanced_accuracy": rare, "precision": rare, "recall": rare, "f1": rare, "roc_auc": 2 * rare}
    return {
        name: interval(
            value, np.concatenate([batch[name] for batch in batches]), max(unseen_share(count), unseen.get(name, 0))
        )
        for name, value in values.items()
    }
