"""Figures of interpolation paths and ensemble curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from soup_hub.report.canvas import canvas, percent_axis, short_labels

MARKERS = "os^Dv<>PX*"
_LOSS_RANGE = 50  # losses further apart than this factor get a logarithmic axis


@dataclass(frozen=True)
class Trace:
    name: str  # "" for a lone path
    g: Sequence[float]
    loss: Sequence[float | None]
    accuracy: Sequence[float | None]
    roc_auc: Sequence[float | None]
    refreshed: bool


@dataclass(frozen=True)
class Band:
    name: str
    sizes: Sequence[int]
    mean: Sequence[float]
    std: Sequence[float]
    plateau: int
    soup: float | None


def path_figure(path: Path, traces: Sequence[Trace], title: str, axis: str = "g (from 0 to 1)") -> None:
    """Loss, accuracy and ROC-AUC side by side. What lies past the ends is shaded."""
    low, high = min(trace.g[0] for trace in traces), max(trace.g[-1] for trace in traces)
    with canvas(path, 11, 4.0) as figure:
        panels = figure.subplots(1, 3, sharex=True)
        for axes, field, label in zip(
            panels, ("loss", "accuracy", "roc_auc"), ("Loss", "Accuracy", "ROC-AUC"), strict=True
        ):
            values = [np.array(getattr(trace, field), dtype=float) for trace in traces]
            for index, (trace, series) in enumerate(zip(traces, values, strict=True)):
                axes.plot(trace.g, series, marker=MARKERS[index % len(MARKERS)], markersize=4)
            defined = np.concatenate(values)[np.isfinite(np.concatenate(values))]
            if not defined.size:
                axes.text(0.5, 0.5, "The split holds one class", ha="center", transform=axes.transAxes)
            elif field == "loss" and defined.max() > _LOSS_RANGE * defined.min() > 0:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")
            for span in ((low, 0), (1, high)) if low < 0 else ():
                axes.axvspan(*span, color="0.93", zorder=0)
            axes.set(xlabel=axis, ylabel=label)
            axes.grid()
        percent_axis(panels[1])
        _no_ticks_past_one(panels[2])
        names = [", ".join(filter(None, [trace.name, "BatchNorm refreshed" * trace.refreshed])) for trace in traces]
        if any(names):
            figure.legend(panels[0].lines, names, loc="outside lower center", ncols=2)
        figure.suptitle(title, size=11)


def curve_figure(path: Path, bands: Sequence[Band], title: str) -> None:
    """Mean ROC-AUC with one standard deviation around it, and that deviation on its own."""
    with canvas(path, 10, 4.4) as figure:
        left, right = figure.subplots(1, 2, sharex=True, width_ratios=[3, 2])
        handles, names = [], short_labels([band.name for band in bands])
        for index, band in enumerate(bands):
            mean, std, colour = np.array(band.mean), np.array(band.std), f"C{index}"
            look = {"color": colour, "marker": MARKERS[index % len(MARKERS)], "markersize": 4}
            handles += left.plot(band.sizes, mean, **look)
            left.fill_between(band.sizes, mean - std, np.minimum(mean + std, 1), color=colour, alpha=0.15, linewidth=0)
            left.plot(band.plateau, mean[band.sizes.index(band.plateau)], "o", color=colour, markersize=12, mfc="none")
            if band.soup is not None:
                left.axhline(band.soup, color=colour, linestyle="--", linewidth=1)
            right.plot(band.sizes, std, **look)
        keys = {"Levels off": Line2D([], [], color="0.3", marker="o", markersize=10, mfc="none", linestyle="none")}
        if any(band.soup is not None for band in bands):
            keys["Soup of the same models"] = Line2D([], [], color="0.3", linestyle="--", linewidth=1)
        left.set(ylabel="ROC-AUC (mean ± standard deviation)")
        _no_ticks_past_one(left)
        right.set(ylabel="Standard deviation of ROC-AUC", ylim=(0, None))
        for axes in (left, right):
            axes.set_xlabel("Ensemble size")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
            axes.grid()
        figure.legend([*handles, *keys.values()], [*names, *keys], loc="outside lower center", ncols=4)
        figure.suptitle(title, size=11)


def _no_ticks_past_one(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if low <= tick <= min(high, 1 + 1e-9)])
