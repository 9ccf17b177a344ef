"""From logits to probabilities, right answers and loss. Classes lie along the last axis."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax, softmax

Logits = NDArray[np.float32]

TIE_BREAK = 1e-3  # what the mean probability weighs in a vote, in votes


def probabilities(logits: ArrayLike) -> NDArray[np.float64]:
    # In float32, confident predictions all round to 1, and ROC-AUC counts them as ties.
    return softmax(np.asarray(logits, dtype=np.float64), axis=-1)


def correct(logits: ArrayLike, labels: ArrayLike) -> NDArray[np.bool_]:
    """(..., N). A row with a NaN is wrong, though argmax would name a class."""
    values = np.asarray(logits)
    return (values.argmax(axis=-1) == np.asarray(labels)) & ~np.isnan(values).any(axis=-1)


def losses(logits: ArrayLike, labels: ArrayLike) -> NDArray[np.float64]:
    """(..., N) cross-entropy in nats. A row with a NaN has infinite loss, so that it loses every comparison."""
    logs = log_softmax(np.asarray(logits, dtype=np.float64), axis=-1)
    values = -logs[..., np.arange(logs.shape[-2]), np.asarray(labels)]
    return np.where(np.isnan(values), np.inf, values)


def loss(logits: ArrayLike, labels: ArrayLike) -> float:
    return float(losses(logits, labels).mean())


def class_weights(labels: ArrayLike) -> NDArray[np.float64]:
    """(N,) with a mean of 1, under which each class that is present weighs the same."""
    _, classes, counts = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
    return (len(classes) / (len(counts) * counts))[classes]


def combine(logits: ArrayLike, rule: Literal["mean", "vote"] = "mean") -> NDArray[np.float64]:
    """An ensemble's (N, C) probabilities from its members' (M, N, C) logits: their mean, or shares of votes."""
    members = np.asarray(logits)
    mean = probabilities(members).mean(axis=0)
    if rule == "mean":
        return mean
    if rule == "vote":
        votes = (members.argmax(axis=-1)[..., None] == np.arange(members.shape[-1])).sum(axis=0)
        return (votes + TIE_BREAK * mean) / (len(members) + TIE_BREAK)
    raise ValueError(f"The rule must be 'mean' or 'vote', not {rule!r}.")
