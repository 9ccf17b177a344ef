"""The figures of a measurement: predictions against labels, and Bland and Altman's plot of their agreement."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from soup_hub.report.figures import canvas, short_label
from soup_hub.report.wording import amount

_LEAST, _MOST_CELLS = 3, 20


def _density(axes: Axes, x: NDArray, y: NDArray) -> None:
    """Cards are published, and a point would be one patient's measurement. So cells of too few are left out."""
    cells = int(np.clip(np.sqrt(len(x) / 4), 2, _MOST_CELLS))
    edges = [MaxNLocator(cells).tick_values(*np.quantile(each, [0.02, 0.98])) for each in (x, y)]
    counts = np.histogram2d(x, y, edges)[0].T
    shown = np.where(counts >= _LEAST, counts, np.nan)
    mesh = axes.pcolormesh(*edges, shown, cmap="Blues", vmin=0, vmax=max(_LEAST, counts.max()))
    hidden = len(x) - int(np.nansum(shown))
    axes.figure.colorbar(mesh, label=f"Samples ({hidden:,} in cells of under {_LEAST} are not shown)")


def agreement_figure(path: Path, answers: NDArray, labels: NDArray, name: str, title: str) -> None:
    with canvas(path, 6.0, 5.2) as figure:
        axes = figure.subplots()
        _density(axes, labels, answers)
        axes.plot(axes.get_xlim(), axes.get_xlim(), ":", color="0.3", linewidth=1)
        axes.set(xlabel=f"Labelled {short_label(name)}", ylabel="Predicted", title=title)


def bland_altman_figure(path: Path, answers: NDArray, labels: NDArray, name: str, title: str) -> None:
    differences = answers - labels
    bias, reach = differences.mean(), 1.96 * differences.std(ddof=min(1, len(labels) - 1))
    with canvas(path) as figure:
        axes = figure.subplots()
        _density(axes, np.mean([answers, labels], axis=0), differences)
        axes.axhline(bias, color="C3", linewidth=1, label=f"Mean difference: {amount(bias)}")
        limits = f"95% limits of agreement: {amount(bias - reach)} to {amount(bias + reach)}"
        for level, label in ((bias - reach, limits), (bias + reach, None)):
            axes.axhline(level, color="C3", linestyle="--", linewidth=1, label=label)
        axes.set(
            xlabel=f"Mean of predicted and labelled {short_label(name)}", ylabel="Predicted less labelled", title=title
        )
        figure.legend(loc="outside lower center", ncols=2)
