"""The figures that need classes: the confusion matrix, and curves of (N, C) probabilities against (N,) labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import precision_recall_curve, roc_curve

from soup_hub.metrics.curves import average_precision, roc_auc
from soup_hub.report.class_tables import by_rule
from soup_hub.report.figures import canvas, short_labels
from soup_hub.report.wording import decimal
from soup_hub.store.results import Finding, Rules
from soup_hub.tasks.classification import CLASSIFICATION

_MOST_COUNTED = 20  # classes whose cells have room for a number
_MOST_NAMED = 120  # classes whose rows have room for a name
_MOST_CURVES = 10  # as many as there are distinct colours
_BINS = 10
Curve = tuple[NDArray, NDArray, float]  # x, y and the area


@dataclass(frozen=True)
class Predicted:
    probabilities: NDArray  # (N, C)
    labels: NDArray  # (N,)
    label_names: Sequence[str]
    positive: str | None = None  # the finding, whose curve is then the only one
    rules: Rules | None = None  # whose decisions are marked on that curve

    def decisions(self) -> list[tuple[str, Finding]]:
        if self.rules is None or self.positive is None:
            return []
        return [(rule.capitalize(), each.findings[0]) for rule, each in by_rule(self.rules)]


def confusion_figure(path: Path, confusion: ArrayLike, label_names: Sequence[str], title: str) -> None:
    """`confusion` is [true][predicted] counts. Colour is the share of a row, so that a rare class's errors show."""
    counts = np.asarray(confusion)
    classes = len(counts)
    totals = counts.sum(axis=1)
    shares = counts / np.where(totals, totals, np.nan)[:, None]
    names = short_labels(label_names)
    rows = [name if total else f"{name} (missing)" for name, total in zip(names, totals, strict=True)]
    side = np.clip(0.42 * classes, 3.4, 8.4 if classes <= 60 else 11)
    font = min(10, 0.8 * 72 * side / min(classes, _MOST_NAMED))
    inches_per_letter = font / 72 * 0.6
    upright = max(map(len, names)) * inches_per_letter < side / classes
    width = side + max(map(len, rows)) * inches_per_letter + 1.7
    height = side + (0 if upright else max(map(len, names)) * inches_per_letter * 0.85) + 1.2
    with canvas(path, width, height) as figure:
        axes = figure.subplots()
        colours = colormaps["Blues"].with_extremes(bad="0.8")
        image = axes.imshow(shares, cmap=colours, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        figure.colorbar(image, format=PercentFormatter(1), label="Share of the true class", aspect=30)
        ticks = range(0, classes, -(-classes // _MOST_NAMED))
        slant = 0 if upright else 45 if classes <= _MOST_COUNTED else 90
        axes.set_xticks(
            ticks,
            [names[tick] for tick in ticks],
            fontsize=font,
            rotation=slant,
            ha="right" if slant == 45 else "center",
        )
        axes.set_yticks(ticks, [rows[tick] for tick in ticks], fontsize=font)
        axes.set(xlabel="Predicted", ylabel="True", title=title)
        if classes <= _MOST_COUNTED:
            size = min(11, 72 * side / classes / (0.7 * len(str(counts.max()))))
            for row, column in zip(*np.nonzero(counts), strict=True):
                colour = "white" if shares[row, column] > 0.55 else "black"
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=size)


def roc_figure(path: Path, scored: Predicted, title: str) -> None:
    """Each class against the rest."""

    def curve(has: NDArray, scores: NDArray) -> Curve:
        false, true, _ = roc_curve(has, scores)
        return false, true, float(roc_auc(scores, has))

    points = {
        rule: (1 - each.specificity, each.sensitivity)
        for rule, each in scored.decisions()
        if each.specificity is not None and each.sensitivity is not None
    }
    with _curves(path, scored, curve, "ROC-AUC", points) as axes:
        axes.plot([0, 1], [0, 1], ":", color="0.5", linewidth=1)
        axes.set(xlabel="False positive rate (1 - specificity)", ylabel="Sensitivity", title=title)


def precision_recall_figure(path: Path, scored: Predicted, title: str) -> None:
    """As `roc_figure`. Each curve ends at its class's prevalence, which is what chance gives."""

    def curve(has: NDArray, scores: NDArray) -> Curve:
        precision, recall, _ = precision_recall_curve(has, scores, drop_intermediate=True)
        area, _ = average_precision(scores, has, np.arange(len(has)))
        return recall.repeat(2)[1:-1], precision.repeat(2)[:-2], area  # steps, whose area is the average precision

    points = {
        rule: (each.sensitivity, each.ppv)
        for rule, each in scored.decisions()
        if each.sensitivity is not None and each.ppv is not None
    }
    with _curves(path, scored, curve, "average precision", points) as axes:
        axes.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV), at this split's prevalence", title=title)


@contextmanager
def _curves(
    path: Path,
    scored: Predicted,
    curve: Callable[[NDArray, NDArray], Curve],
    area: str,
    points: Mapping[str, tuple[float, float]],
) -> Iterator[Axes]:
    """Of many classes, the weakest are named."""
    scores, truth, names = scored.probabilities, scored.labels, short_labels(scored.label_names)
    has = truth == 1 if truth.ndim == 2 else truth[:, None] == np.arange(len(names))  # scikit-learn's two forms
    known = truth >= 0 if truth.ndim == 2 else np.ones_like(has)
    present = np.flatnonzero(has.any(axis=0)).tolist()
    drawn = [
        index
        for index in present
        if not has[known[:, index], index].all() and scored.positive in (None, scored.label_names[index])
    ]
    curves = {index: curve(has[known[:, index], index], scores[known[:, index], index]) for index in drawn}
    named = drawn if len(drawn) <= _MOST_CURVES else sorted(drawn, key=lambda index: curves[index][2])[:5]
    rest = [index for index in drawn if index not in named]
    missing = [name for index, name in enumerate(names) if index not in present]
    with canvas(path, 6.8 + 0.07 * max(map(len, names)), 4.8) as figure:
        axes = figure.subplots()
        legend = [(axes.plot(*curves[i][:2], zorder=3)[0], f"{names[i]} ({decimal(curves[i][2])})") for i in named]
        if rest:
            lines = [axes.plot(*curves[index][:2], color="0.8", linewidth=0.6)[0] for index in rest]
            legend.append((lines[0], f"{len(rest)} other classes"))
        for (rule, point), style in zip(points.items(), ("ko", "rx"), strict=False):
            legend.append((axes.plot(*point, style, zorder=4, markersize=8, markeredgewidth=2)[0], rule))
        notes = [f"{name} (missing)" for name in missing] if len(missing) <= 4 else [f"{len(missing)} classes missing"]
        legend += [(axes.plot([], [], linestyle="none")[0], note) for note in notes]
        if not drawn:
            axes.text(0.5, 0.5, "No curve: the split holds one class", ha="center", backgroundcolor="white")
        if legend:
            heading = f"{'Weakest classes' if rest else 'Class'}\n({area})"
            axes.legend(*zip(*legend, strict=True), title=heading, loc="center left", bbox_to_anchor=(1, 0.5))
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.grid()
        yield axes


def reliability_figure(path: Path, scored: Predicted, title: str, balanced: bool) -> None:
    """Of the finding, or else the predicted class. `balanced` probabilities get a curve on their own terms."""
    scores, truth = scored.probabilities, scored.labels
    if scored.positive is None:
        stated, happened = scores.max(axis=1), CLASSIFICATION.correct(scores, truth)
        xlabel, ylabel = "Probability of the predicted class", "Share that is right"
    else:
        index = scored.label_names.index(scored.positive)
        stated, happened, name = scores[:, index], truth == index, short_labels(scored.label_names)[index]
        xlabel, ylabel = f"Probability of {name}", f"Share that is {name}"
    bins = np.linspace(0, 1, _BINS + 1)[1:-1].searchsorted(stated)
    counts = np.bincount(bins, minlength=_BINS)
    weightings = {"As scored": np.ones(len(truth))}
    if balanced and np.ptp(CLASSIFICATION.balancing_weights(truth)):
        weightings["With classes equally common,\nas the model assumes"] = CLASSIFICATION.balancing_weights(truth)
    with canvas(path, 5.6, 5.8) as figure:
        axes, below = figure.subplots(2, sharex=True, height_ratios=[4, 1])
        for label, weights in weightings.items():
            total, *sums = (np.bincount(bins, weights * each, _BINS)[counts > 0] for each in (1, stated, happened))
            (line,) = axes.plot(*(sums / total), linewidth=1, label=label)
            axes.scatter(*(sums / total), s=8 + 120 * counts[counts > 0] / counts.max(), color=line.get_color())
        axes.plot([0, 1], [0, 1], ":", color="0.5", linewidth=1, label="Calibrated")
        axes.set(ylabel=ylabel, title=title, xlim=(-0.03, 1.03), ylim=(-0.04, 1.04))
        axes.grid()
        below.bar((np.arange(_BINS) + 0.5) / _BINS, counts, 0.9 / _BINS, color="0.65")
        below.set(xlabel=xlabel, ylabel="Samples")
        below.yaxis.set_major_locator(MaxNLocator(3, integer=True))
        figure.legend(loc="outside lower center", ncols=3)
