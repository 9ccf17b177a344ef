"""The confusion matrix of one classifier on one split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from soup_hub.report.canvas import canvas, short_labels

_MOST_COUNTED = 20  # classes whose cells have room for a number
_MOST_NAMED = 120  # classes whose rows have room for a name


def confusion_figure(
    path: Path, confusion: ArrayLike, label_names: Sequence[str], title: str = "Confusion matrix"
) -> None:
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
