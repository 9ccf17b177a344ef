"""The figures of a measurement: predictions against labels, and Bland and Altman's plot of their agreement."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.report.figures import canvas, short_label
from soup_hub.report.wording import amount

_POINTS = {"s": 12, "alpha": 0.5, "linewidths": 0}


def scatter_figure(path: Path, answers: NDArray, labels: NDArray, name: str, title: str) -> None:
    with canvas(path, 5.2, 5.2) as figure:
        axes, ends = figure.subplots(), (labels.min(), labels.max())
        axes.scatter(labels, answers, **_POINTS)  # type: ignore[arg-type]
        axes.plot(ends, ends, ":", color="0.3", linewidth=1)
        axes.set(xlabel=f"Labelled {short_label(name)}", ylabel="Predicted", title=title)
        axes.grid()


def bland_altman_figure(path: Path, answers: NDArray, labels: NDArray, name: str, title: str) -> None:
    differences = answers - labels
    bias, reach = differences.mean(), 1.96 * differences.std(ddof=min(1, len(labels) - 1))
    with canvas(path) as figure:
        axes = figure.subplots()
        axes.scatter(np.mean([answers, labels], axis=0), differences, **_POINTS)  # type: ignore[arg-type]
        axes.axhline(bias, color="C3", linewidth=1, label=f"Mean difference: {amount(bias)}")
        limits = f"95% limits of agreement: {amount(bias - reach)} to {amount(bias + reach)}"
        for level, label in ((bias - reach, limits), (bias + reach, None)):
            axes.axhline(level, color="C3", linestyle="--", linewidth=1, label=label)
        axes.set(
            xlabel=f"Mean of predicted and labelled {short_label(name)}", ylabel="Predicted less labelled", title=title
        )
        axes.grid()
        figure.legend(loc="outside lower center", ncols=2)
