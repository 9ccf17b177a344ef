"""Temperature scaling: logits are divided by one number, which changes no arg max."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from soup_hub.data.label_kinds import Labels
from soup_hub.metrics.intervals import Values, units
from soup_hub.tasks.task import Task

LOWEST, HIGHEST = 0.1, 10.0  # a head that is scaled further is a poor start for more training
CHI_SQUARE = 3.84  # at 5%, for one parameter


def tempered(task: Task, probabilities: Values, temperature: float) -> Values:
    return probabilities if temperature == 1 else task.probabilities(task.logits(probabilities) / temperature)


def fit_temperature(
    task: Task, probabilities: Values, labels: Labels, groups: ArrayLike | None, *, balanced: bool
) -> float:
    """The one of the lowest loss on these held-out (N, C) probabilities, or 1 unless it measurably helps.

    That is a likelihood-ratio test in which a patient counts as one sample. `balanced` probabilities assume equally
    common classes, and are judged so. But they are also read as they are, so the temperature goes only as far as
    both the balanced and the plain loss fall.
    """
    if not task.takes_temperature:
        return 1.0
    logits, plain = task.logits(probabilities), np.ones(len(labels))
    weights = task.balancing_weights(labels) if balanced else plain
    best = [_lowest_loss(task, logits, labels, each) for each in (weights, plain)]
    temperature = float(f"{np.median([1, *best]):.3g}")
    gain = np.average(task.losses(logits, labels) - task.losses(logits / temperature, labels), weights=weights)
    by_unit = np.bincount(units(len(labels), groups), weights)
    independent = by_unit.sum() ** 2 / (by_unit**2).sum()  # Kish
    return temperature if 2 * independent * gain > CHI_SQUARE else 1.0


def tempered_by_fold(
    task: Task, probabilities: Values, labels: Labels, groups: ArrayLike | None, folds: ArrayLike, *, balanced: bool
) -> Values:
    """Each fold's probabilities, under the temperature that the other folds give."""
    result, unit = np.array(probabilities, dtype=np.float64), units(len(labels), groups)
    for fold in np.unique(np.asarray(folds)):
        own = np.asarray(folds) == fold
        temperature = fit_temperature(task, probabilities[~own], labels[~own], unit[~own], balanced=balanced)
        result[own] = tempered(task, probabilities[own], temperature)
    return result


def _lowest_loss(task: Task, logits: Values, labels: Labels, weights: Values) -> float:
    # Without some doubt about the labels (Platt), a split with no mistake would ask for unbounded confidence.
    doubt = 1 / (len(labels) + 2)

    def cost(log_temperature: float) -> float:
        return float(weights @ task.losses(logits / np.exp(log_temperature), labels, doubt))

    return float(np.exp(minimize_scalar(cost, bounds=np.log([LOWEST, HIGHEST]), method="bounded").x))
