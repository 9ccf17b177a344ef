"""Temperature scaling: logits are divided by one number, which changes no arg max."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from soup_hub.scoring.intervals import Indices, Values, units
from soup_hub.scoring.logits import class_weights, losses

LOWEST, HIGHEST = 0.1, 10.0  # a head that is scaled further is a poor start for more training
CHI_SQUARE = 3.84  # at 5%, for one parameter


def tempered(probabilities: Values, temperature: float) -> Values:
    return probabilities if temperature == 1 else softmax(_logs(probabilities) / temperature, axis=-1)


def fit_temperature(probabilities: Values, labels: Indices, groups: ArrayLike | None, *, balanced: bool) -> float:
    """The one of the lowest loss on these held-out (N, C) probabilities, or 1 unless it measurably helps.

    That is a likelihood-ratio test in which a patient counts as one sample. `balanced` probabilities assume equally
    common classes, and are judged so. But they are also read as they are, so the temperature goes only as far as
    both the balanced and the plain loss fall.
    """
    logs, plain = _logs(probabilities), np.ones(len(labels))
    weights = class_weights(labels) if balanced else plain
    temperature = float(f"{np.median([1, _best(logs, labels, weights), _best(logs, labels, plain)]):.3g}")
    gain = np.average(losses(logs, labels) - losses(logs / temperature, labels), weights=weights)
    by_unit = np.bincount(units(len(labels), groups), weights)
    independent = by_unit.sum() ** 2 / (by_unit**2).sum()  # Kish
    return temperature if 2 * independent * gain > CHI_SQUARE else 1.0


def tempered_by_fold(
    probabilities: Values, labels: Indices, groups: ArrayLike | None, folds: ArrayLike, *, balanced: bool
) -> Values:
    """Each fold's probabilities, under the temperature that the other folds give."""
    result, unit = np.array(probabilities, dtype=np.float64), units(len(labels), groups)
    for fold in np.unique(np.asarray(folds)):
        own = np.asarray(folds) == fold
        temperature = fit_temperature(probabilities[~own], labels[~own], unit[~own], balanced=balanced)
        result[own] = tempered(probabilities[own], temperature)
    return result


def _best(logs: Values, labels: Indices, weights: Values) -> float:
    # Without some doubt about the labels (Platt), a split with no mistake would ask for unbounded confidence.
    doubt = 1 / (len(labels) + 2)
    targets = np.full(logs.shape, doubt / max(1, logs.shape[1] - 1))
    targets[np.arange(len(labels)), labels] = 1 - doubt

    def cost(log_temperature: float) -> float:
        return -float(weights @ (targets * log_softmax(logs / np.exp(log_temperature), axis=1)).sum(axis=1))

    return float(np.exp(minimize_scalar(cost, bounds=np.log([LOWEST, HIGHEST]), method="bounded").x))


def _logs(probabilities: Values) -> Values:
    return np.log(probabilities.clip(min=np.finfo(np.float64).tiny))
