"""The studies' figures: interpolation paths, ensemble curves, and strategies side by side."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from soup_hub.metrics.class_metrics import metric_name
from soup_hub.report.figures import canvas, rate_axis, short_labels, size_canvas
from soup_hub.studies.interpolation import Interpolation
from soup_hub.studies.members import Group
from soup_hub.studies.study_results import SizedSoup, SoupComparison, strategy_names

MARKERS = "os^Dv<>PX*"
_LOSS_RANGE = 50  # losses further apart than this factor get a logarithmic axis


def path_figure(path: Path, named: Mapping[str, Interpolation], title: str, axis: str) -> None:
    """Loss, accuracy and ROC-AUC side by side. What lies past the ends is shaded. A lone path may be named ""."""
    traces = named.values()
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
        rate_axis(panels[1].yaxis)
        rate_axis(panels[2].yaxis, percent=False)
        names = [
            ", ".join(filter(None, [name, "BatchNorm refreshed" * (trace.batchnorm == "refresh")]))
            for name, trace in named.items()
        ]
        if any(names):
            figure.legend(panels[0].lines, names, loc="outside lower center", ncols=2)
        figure.suptitle(title, size=11)


def curve_figure(path: Path, groups: Sequence[Group], title: str) -> None:
    """Mean ROC-AUC with one standard deviation around it, and that deviation on its own."""
    with canvas(path, 10, 4.4) as figure:
        left, right = figure.subplots(1, 2, sharex=True, width_ratios=[3, 2])
        handles, names = [], short_labels([group.name for group in groups])
        for index, group in enumerate(groups):
            curve = group.curve
            mean, std, colour = np.array(curve.mean), np.array(curve.std), f"C{index}"
            look = {"color": colour, "marker": MARKERS[index % len(MARKERS)], "markersize": 4}
            handles += left.plot(curve.sizes, mean, **look)
            left.fill_between(curve.sizes, mean - std, np.minimum(mean + std, 1), color=colour, alpha=0.15, linewidth=0)
            left.plot(
                curve.plateau, mean[curve.sizes.index(curve.plateau)], "o", color=colour, markersize=12, mfc="none"
            )
            if group.soup_roc_auc is not None:
                left.axhline(group.soup_roc_auc, color=colour, linestyle="--", linewidth=1)
            right.plot(curve.sizes, std, **look)
        keys = {"Levels off": Line2D([], [], color="0.3", marker="o", markersize=10, mfc="none", linestyle="none")}
        if any(group.soup_roc_auc is not None for group in groups):
            keys["Soup of the same models"] = Line2D([], [], color="0.3", linestyle="--", linewidth=1)
        left.set(ylabel="ROC-AUC (mean ± standard deviation)")
        rate_axis(left.yaxis, percent=False)
        right.set(ylabel="Standard deviation of ROC-AUC", ylim=(0, None))
        for axes in (left, right):
            axes.set_xlabel("Ensemble size")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
            axes.grid()
        figure.legend([*handles, *keys.values()], [*names, *keys], loc="outside lower center", ncols=4)
        figure.suptitle(title, size=11)


def strategy_figure(path: Path, comparisons: Sequence[SoupComparison], title: str, metric: str) -> None:
    """One data set's architectures. Points rather than bars, since the axis does not start at 0."""
    strategies, means = strategy_names(comparisons), [each.scores for each in comparisons]
    spreads = np.array([[row.std(metric_name(each.select_by)) or 0 for row in each.rows] for each in comparisons])
    rows = np.arange(len(strategies))
    with canvas(path, 7.5, 1.6 + len(rows) * (0.22 + 0.06 * len(means))) as figure:
        axes = figure.subplots()
        handles = [
            axes.errorbar(
                means[index],
                rows + 0.7 * ((index + 0.5) / len(means) - 0.5),
                xerr=spreads[index] if spreads.any() else None,
                fmt=MARKERS[index % len(MARKERS)],
                markersize=5,
                linewidth=1,
            ).lines[0]
            for index in range(len(means))
        ]
        for row in rows[::2]:
            axes.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0)
        axes.set_yticks(rows, strategies)
        label = f"{metric} (mean ± standard deviation over seeds)" if spreads.any() else metric
        axes.set(xlabel=label, title=title, ylim=(len(rows) - 0.5, -0.5))
        rate_axis(axes.xaxis)
        axes.grid(axis="x")
        figure.legend(
            handles, short_labels([each.architecture for each in comparisons]), loc="outside lower center", ncols=3
        )


def soup_size_figure(path: Path, soups: Sequence[SizedSoup], chosen: Sequence[int], title: str, metric: str) -> None:
    sizes = [soup.size for soup in soups]
    with size_canvas(path, title, "Snapshots, from the top of the DDWA ranking", metric) as axes:
        axes.plot(sizes, [soup.test for soup in soups], "o-", color="C3", markersize=5, label="Soup, test")
        axes.plot(sizes, [soup.validation for soup in soups], "s-", color="C0", markersize=4, label="Soup, validation")
        axes.plot(
            sizes, [soup.ensemble_validation for soup in soups], ".--", color="0.45", label="Ensemble, validation"
        )
        for index, size in enumerate(sorted(set(chosen))):
            axes.axvline(size, color="0.2", linestyle=":", zorder=1, label=None if index else "Chosen on validation")


def alike_spans(ranks: Sequence[float], critical: float) -> list[tuple[float, float]]:
    """The longest runs of mean ranks that lie within the critical difference of each other."""
    spans: list[tuple[float, float]] = []
    for low in sorted(ranks):
        high = max(rank for rank in ranks if rank - low <= critical)
        if high > max(low, spans[-1][1] if spans else low):
            spans.append((low, high))
    return spans


def rank_figure(path: Path, names: Sequence[str], ranks: Sequence[float], critical: float, title: str) -> None:
    """Demšar's critical-difference diagram."""
    count, order, spans = len(names), np.argsort(ranks, kind="stable"), alike_spans(ranks, critical)
    half, top = (count + 1) // 2, 1 + 0.45 * len(spans)
    with canvas(path, 10, 2 + 0.3 * (top + half)) as figure:
        axes = figure.subplots()
        for place, index in enumerate(order):
            left = place < half
            depth, edge = top + (place if left else count - 1 - place), 0.8 if left else count + 0.2
            axes.plot([ranks[index], ranks[index], edge], [0, depth, depth], color="0.35", linewidth=1, clip_on=False)
            axes.annotate(
                f"{names[index]} ({ranks[index]:.2f})",
                (edge, depth),
                xytext=(-4 if left else 4, 0),
                textcoords="offset points",
                ha="right" if left else "left",
                va="center",
                annotation_clip=False,
            )
        for row, (low, high) in enumerate(spans, 1):
            axes.plot([low, high], [0.45 * row] * 2, color="C3", linewidth=4, solid_capstyle="round", clip_on=False)
        axes.set(xlim=(1, count), ylim=(top + half - 0.5, 0), xticks=range(1, count + 1), yticks=[], title=title)
        axes.xaxis.tick_top()
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set_visible(True)
        axes.set_xlabel(f"1 is best. A red bar joins ranks within the critical difference, {critical:.2f}.")
