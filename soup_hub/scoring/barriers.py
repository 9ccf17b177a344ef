"""Whether two models share a basin, from scores along the line g w1 + (1-g) w2."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.models.averaging import Blend, fuse
from soup_hub.scoring.criterion import Criterion
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.tasks.task import Logits

DEFAULT_POINTS = (0.0, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 1.0)
MIN_TOLERANCE = 0.02  # the largest barrier in error rate reported within one basin is 0.017
_ROUNDING = 1e-9  # evenly spaced points may miss an end by a bit or two


@dataclass(frozen=True)
class BasinShape:
    """Whether a segment is flat inside, and steep around. Rises are over `mean_loss`, at g = 0 and g = 1."""

    mean_loss: float  # over g in [0, 1]
    variation: float  # the mean absolute deviation from it
    rise_past_edges: tuple[float | None, float | None]  # None where no point lies past that end
    rise_under_noise: tuple[float, float]
    epsilon: float
    flat_inside: bool  # variation <= epsilon
    rises_past_edges: bool | None  # by 2 epsilon at both ends; None if that hangs on an end that was not sampled
    rises_under_noise: bool


def barrier(g: ArrayLike, values: ArrayLike) -> float:
    """The largest value for g in [0, 1], less the mean of the two ends. Lower values must be better.

    The ends count as points, so the barrier is at least half the gap between them.
    """
    points, path = _path(g, values)
    ends = path[points == 0][0], path[points == 1][0]
    return float(path[(points >= 0) & (points <= 1)].max() - sum(ends) / 2)


def tolerance(errors_mid: ArrayLike, errors_a: ArrayLike, errors_b: ArrayLike) -> float:
    """The default tau, from (N,) errors: two standard errors of the midpoint's paired rise, and at least 0.02."""
    mid, a, b = np.array([errors_mid, errors_a, errors_b], dtype=np.float64)
    if len(mid) < 2:
        return MIN_TOLERANCE
    rise = mid - (a + b) / 2
    return max(MIN_TOLERANCE, float(2 * rise.std(ddof=1) / np.sqrt(len(rise))))


def rise(criterion: Criterion, middle: Logits, a: Logits, b: Logits) -> tuple[float, float]:
    """The error rate of `middle` less the mean of the others', and the default tau.

    A class of a few samples makes a balanced rise unsure however large it is. So where the plain error rate, which
    rests on all samples, has clearly risen too, no more is allowed for chance.
    """
    errors = criterion.errors(np.stack([middle, a, b]))
    value, limit = float(errors[0].mean() - (errors[1].mean() + errors[2].mean()) / 2), tolerance(*errors)
    if criterion.balanced:
        plain, plain_limit = rise(replace(criterion, select_by="accuracy"), middle, a, b)
        limit = MIN_TOLERANCE if plain >= plain_limit else limit
    return value, limit


def basin_shape(
    g: ArrayLike, losses: ArrayLike, noisy_losses_at_ends: ArrayLike, epsilon: float | None = None
) -> BasinShape:
    """Take the segment as the basin. `noisy_losses_at_ends` is (2, draws), for g = 0 and then g = 1.

    Epsilon defaults to the variation: the smallest for which the first condition holds, which leaves the other two
    to decide.
    """
    points, path = _path(g, losses)
    inside = path[(points >= 0) & (points <= 1)]
    mean = float(inside.mean())
    variation = float(np.abs(inside - mean).mean())
    epsilon = variation if epsilon is None else epsilon
    low, high = (float(side.mean()) - mean if side.size else None for side in (path[points < 0], path[points > 1]))
    noisy_low, noisy_high = (float(end.mean()) - mean for end in _diverged(noisy_losses_at_ends))
    sampled = [rise for rise in (low, high) if rise is not None]
    steep = _steep(sampled, epsilon)
    return BasinShape(
        mean_loss=mean,
        variation=variation,
        rise_past_edges=(low, high),
        rise_under_noise=(noisy_low, noisy_high),
        epsilon=epsilon,
        flat_inside=variation <= epsilon,
        rises_past_edges=None if steep and len(sampled) < 2 else steep,
        rises_under_noise=_steep([noisy_low, noisy_high], epsilon),
    )


def _steep(rises: list[float], epsilon: float) -> bool:
    return all(rise > 0 and rise >= 2 * epsilon for rise in rises)


def _path(g: ArrayLike, values: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    points, path = np.array(g, dtype=np.float64), _diverged(values)
    if points.shape != path.shape:
        raise ValueError(f"Expected one value for each of {points.shape} points, got {path.shape}.")
    for end in (0, 1):
        points[np.abs(points - end) < _ROUNDING] = end
        if end not in points:
            raise ValueError("The points must include both ends, g = 0 and g = 1.")
    return points, path


def _diverged(values: ArrayLike) -> NDArray[np.float64]:
    """NaN becomes an infinite loss. Past an end, a running variance can turn negative and the model's outputs NaN."""
    array = np.asarray(values, dtype=np.float64)
    return np.where(np.isnan(array), np.inf, array)


class Line:
    """g a + (1 - g) b, on an evaluator's samples. Each point is scored once."""

    def __init__(
        self, evaluator: Evaluator, a: Ingredient, b: Ingredient, known: Mapping[Ingredient, Logits] | None = None
    ) -> None:
        """`known` are logits of models as they are."""
        self.evaluator, self._ends = evaluator, {1.0: a, 0.0: b}
        self._states = [evaluator.read(a), evaluator.read(b)]
        self._scored = {(g, False): known[end] for g, end in self._ends.items()} if known else {}

    def logits(self, g: float, refreshed: bool) -> Logits:
        if (g, refreshed) not in self._scored:
            self._scored[g, refreshed] = self._score(g, refreshed)
        return self._scored[g, refreshed]

    def _score(self, g: float, refreshed: bool) -> Logits:
        if end := self._ends.get(g):  # through the cache, as the soup's comparisons need the same passes
            return self.evaluator.measure(end, self.evaluator.statistics_of(end) if refreshed else None)
        state = fuse(Blend({0: g, 1: 1 - g}), self._states.__getitem__)
        return self.evaluator.run(self.evaluator.refreshed(state) if refreshed else state)


@dataclass(frozen=True)
class Midpoint:
    barrier: float  # its error rate, less the mean of the ends'
    tau: float
    refreshed: bool  # whether the midpoint and both ends have refreshed BatchNorm statistics
    balanced: bool  # whether each class weighs the same in the error rate

    @property
    def measure(self) -> str:
        return error_title(self.balanced)

    @property
    def shared_basin(self) -> bool:
        return self.barrier < self.tau


def error_title(balanced: bool) -> str:
    return "balanced error rate" if balanced else "error rate"


def midpoint(line: Line, tau: float | None = None) -> Midpoint:
    """The screening test, with the same kind of BatchNorm statistics for the midpoint and the ends.

    A kind that clearly harms an end would hide a barrier, so `auto` does not use it. Averaged statistics can fail
    within one basin, so refreshed ones get a second try.
    """
    criterion = line.evaluator.criterion

    def attempt(refreshed: bool) -> Midpoint:
        barrier, limit = rise(criterion, *(line.logits(g, refreshed) for g in (0.5, 1, 0)))
        return Midpoint(barrier, limit if tau is None else tau, refreshed, criterion.balanced)

    def harms_an_end(refreshed: bool) -> bool:
        return any(criterion.clearly_better(line.logits(g, not refreshed), line.logits(g, refreshed)) for g in (1, 0))

    if line.evaluator.batchnorm != "auto":
        return attempt(line.evaluator.batchnorm == "refresh")
    if harms_an_end(refreshed=False):
        return attempt(True)
    averaged = attempt(False)
    if averaged.shared_basin or harms_an_end(refreshed=True):
        return averaged
    return min(averaged, attempt(True), key=lambda result: result.barrier - result.tau)
