"""Scores along the line between two models, and the verdict that they give."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from soup_hub.metrics.intervals import finite
from soup_hub.options.frozen import Record
from soup_hub.report.description import Table
from soup_hub.report.wording import decimal
from soup_hub.scoring.barriers import DEFAULT_POINTS, Line, barrier, error_title, midpoint, tolerance
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.tasks.classification import CLASSIFICATION

READING_BARRIERS = (
    "Each barrier is a rise over the mean of the two ends. That of the worst point is at least half of the gap between "
    "them. The verdict therefore rests on the midpoint, as brew's screening does: its error rate, less the mean of the "
    "ends', must be under tau. Unless models are selected by plain accuracy, each class weighs the same in that error "
    "rate. Also, no point may be clearly worse than both ends. There is no verdict for unequal ends, where the "
    "midpoint fails but is no worse than the worse end, or for ends at chance. Where BatchNorm statistics are "
    "refreshed, so are those of the ends."
)


class Interpolation(Record):
    """Scores of g A + (1 - g) B. None: undefined, or the outputs were NaN."""

    g: tuple[float, ...]
    loss: tuple[float | None, ...]
    accuracy: tuple[float | None, ...]
    roc_auc: tuple[float | None, ...]
    batchnorm: Literal["average", "refresh", "none"]
    barrier: float  # the worst point's error rate, less the mean of the ends'
    loss_barrier: float | None
    roc_auc_barrier: float | None
    balanced: bool = False  # whether each class weighs the same in the error rates below
    gap: float  # between the ends' error rates
    midpoint_barrier: float  # the error rate halfway, less the mean of the ends': what brew screens by
    tau: float
    bump: float | None  # the g whose error rate is furthest over the worse end's, if clearly so
    ends_at_chance: bool  # neither beats always naming the commonest class

    @property
    def shared_basin(self) -> bool:
        return self.midpoint_barrier < self.tau and self.bump is None

    @property
    def outcome(self) -> Literal["one basin", "different basins", "unequal ends", "ends at chance"]:
        """The last two are no verdict."""
        if self.shared_basin:
            return "ends at chance" if self.ends_at_chance else "one basin"
        no_worse_than_an_end = round(self.midpoint_barrier - self.gap / 2, 9) <= 0
        return "unequal ends" if self.bump is None and no_worse_than_an_end else "different basins"

    @property
    def verdict(self) -> str:
        measure = error_title(self.balanced)
        halfway = f"halfway, the {measure} is {self.midpoint_barrier:+.3f} from the mean of the ends'"
        if self.outcome == "unequal ends":
            return (
                f"No verdict: {halfway}, which reaches tau ({self.tau:.3f}), so brew's screening keeps the two apart. "
                "But the midpoint is no worse than the worse end, so the gap between the ends may be the whole cause."
            )
        if self.midpoint_barrier >= self.tau:
            return f"Different basins: {halfway}, which reaches tau ({self.tau:.3f})."
        if self.bump is not None:
            return (
                f"Different basins: at g = {self.bump:.2f} the {measure} is more than tau over that of either end. "
                f"brew's screening would miss this: {halfway}, under tau ({self.tau:.3f})."
            )
        verdict = f"One basin: {halfway}, under tau ({self.tau:.3f}), and no point is clearly worse than both ends."
        if self.ends_at_chance:
            return "No verdict: neither end beats always naming the commonest class, so no barrier could show."
        if self.barrier >= self.tau:
            verdict += " The worst point's barrier reaches tau, but it includes half of the gap between unequal ends."
        return verdict

    def frame(self) -> DataFrame:
        at_ends = "refresh" if self.batchnorm == "refresh" else "own"
        frame = DataFrame(
            {"g": self.g, "loss": self.loss, "accuracy": self.accuracy, "roc_auc": self.roc_auc}, dtype=float
        )
        return frame.assign(batchnorm=[at_ends if g in (0, 1) else self.batchnorm for g in self.g])


def barrier_table(paths: Sequence[tuple[str, Interpolation]]) -> Table:
    header = ["Pair", "Worst error rate", "Worst loss", "Worst ROC-AUC", "Midpoint", "Tau", "BatchNorm", "Verdict"]
    return header, [
        [
            name,
            *map(decimal, (path.barrier, path.loss_barrier, path.roc_auc_barrier, path.midpoint_barrier, path.tau)),
            path.batchnorm,
            path.outcome,
        ]
        for name, path in paths
    ]


def grid(points: int | None, beyond: float = 0.0) -> tuple[float, ...]:
    """The default seven values of g, or `points` even ones; and more, no further apart, to `beyond` past each end."""
    inside = DEFAULT_POINTS if points is None else tuple(index / (points - 1) for index in range(points))
    steps = math.ceil(round(beyond / inside[1], 9))
    past = [beyond * step / steps for step in range(1, steps + 1)]
    return (*(-g for g in reversed(past)), *inside, *(1 + g for g in past))


def interpolate(
    evaluator: Evaluator, a: Ingredient, b: Ingredient, g: Sequence[float], tau: float | None = None
) -> Interpolation:
    """With `--batchnorm auto`, the path takes the treatment that brew's screening settles on."""
    line, labels = Line(evaluator, a, b), evaluator.labels
    middle = midpoint(line, tau)
    logits = [line.logits(point, middle.refreshed) for point in g]
    criterion = evaluator.criterion
    ends = [criterion.errors(line.logits(end, middle.refreshed)).mean() for end in (0, 1)]
    constant = 1 - np.bincount(labels, criterion.weights).max() / len(labels)  # always naming the commonest class
    errors = np.array([~CLASSIFICATION.correct(each, labels) for each in logits])
    losses = np.array([CLASSIFICATION.loss(each, labels) for each in logits])
    areas = [
        CLASSIFICATION.figure("roc_auc", CLASSIFICATION.probabilities(each), labels)
        if np.isfinite(each).all()
        else np.nan
        for each in logits
    ]
    return Interpolation(
        g=tuple(g),
        loss=tuple(map(finite, losses)),
        accuracy=tuple(
            float((~wrong).mean()) if np.isfinite(each).all() else None
            for wrong, each in zip(errors, logits, strict=True)
        ),
        roc_auc=tuple(map(finite, areas)),
        batchnorm="refresh" if middle.refreshed else "average" if evaluator.has_batchnorm else "none",
        barrier=barrier(g, errors.mean(axis=1)),
        loss_barrier=finite(barrier(g, losses)),
        roc_auc_barrier=finite(barrier(g, -np.array(areas))),
        balanced=middle.balanced,
        gap=float(np.ptp(ends)),
        midpoint_barrier=middle.barrier,
        tau=middle.tau,
        bump=find_bump(g, errors * criterion.weights, middle.tau, widen=tau is None),
        ends_at_chance=bool(round(min(ends) - constant, 9) >= 0),
    )


def find_bump(g: Sequence[float], errors: NDArray, tau: float, *, widen: bool) -> float | None:
    """From (G, N) errors. `widen` allows each point two standard errors of its own, if that is more than tau."""
    worse = max((errors[g.index(end)] for end in (0, 1)), key=np.mean)
    rises = {point: wrong.mean() - worse.mean() for point, wrong in zip(g, errors, strict=True) if 0 < point < 1}
    clear = [
        point
        for point, rise in rises.items()
        if rise > max(tau, tolerance(errors[g.index(point)], worse, worse) if widen else 0)
    ]
    return max(clear, key=rises.__getitem__, default=None)
