"""What all figures share, and the two that show how a soup's ingredients and size were chosen."""

import warnings
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from soup_hub.options.shared import SelectBy
from soup_hub.report.text import one_line
from soup_hub.report.wording import score_title
from soup_hub.store.disk import atomic
from soup_hub.store.soups import SoupRecord

_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.titlesize": 11,
    "grid.color": "0.9",
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_LONGEST_LABEL = 28
_MOST_NUMBERED = 15  # more numbers than this cover each other
_TREATMENTS = {"average": ("Soup, BatchNorm averaged", "C0", "o"), "refresh": ("Soup, BatchNorm refreshed", "C2", "s")}


@contextmanager
def canvas(path: Path, width: float = 6.4, height: float = 4.4) -> Iterator[Figure]:
    """Yield an empty figure of this size in inches, and save it as a PNG when the block ends."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield figure
        with atomic(path) as draft:
            figure.savefig(draft, format="png", metadata={"Software": None})


def rate_axis(axis: Axis, *, percent: bool = True) -> None:
    """Once rates are plotted along `axis`, tick it only from 0 to 1."""
    low, high = axis.get_view_interval()
    if percent:
        axis.set_major_formatter(PercentFormatter(1))
        if high - low < 0.01:  # or rounding errors between equal scores would fill the axis
            low, high = (low + high) / 2 - 0.005, (low + high) / 2 + 0.005
            axis.set_view_interval(low, high, ignore=True)
    axis.set_ticks([tick for tick in axis.get_ticklocs() if max(low, 0) <= tick <= min(high, 1 + 1e-9)])


def _score_axis(axis: Axis, metric: SelectBy) -> None:
    """An error is plotted negated, so that better is always higher."""
    if metric == "mae":
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{-value:g}"))
    else:
        rate_axis(axis, percent=metric != "kappa")


@contextmanager
def size_canvas(path: Path, title: str, counted: str, metric: str, scored_by: SelectBy = "accuracy") -> Iterator[Axes]:
    """For scores against a soup's size. The legend takes the labels of what was plotted."""
    with canvas(path, height=4.7) as figure:
        axes = figure.subplots()
        yield axes
        axes.set(xlabel=counted, ylabel=metric, title=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        _score_axis(axes.yaxis, scored_by)
        axes.grid()
        figure.legend(loc="outside lower center", ncols=2)


@cache
def _glyphs() -> Container[int]:
    return font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()


def short_label(name: str) -> str:
    """A name that fits a figure, in the letters that its font has."""
    glyphs, half = _glyphs(), _LONGEST_LABEL // 2
    label = "".join(char if ord(char) in glyphs else "?" for char in one_line(name))
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def short_labels(names: Sequence[str]) -> list[str]:
    """If any name has to change, all get their number, so that they stay distinct."""
    labels = [short_label(name) for name in names]
    return labels if labels == list(names) else [f"{index}: {label}" for index, label in enumerate(labels)]


def diversity_figure(path: Path, record: SoupRecord) -> None:
    """One point for each usable candidate, in order of rank."""
    points = [each for each in record.candidates if each.rejection is None and None not in (each.score, each.diversity)]
    x, y = np.array([each.diversity for each in points]), np.array([each.score for each in points])
    mask = np.array([each.position is not None for each in points], dtype=bool)
    best = next((index for index, each in enumerate(points) if each.name == record.best_single), None)
    metric, title = _titles(record, "diversity")
    with canvas(path) as figure:
        axes = figure.subplots()
        if not mask.all():
            axes.scatter(x[~mask], y[~mask], color="0.65", s=24, label="Not chosen")
        if mask.any():
            axes.scatter(x[mask], y[mask], color="C3", marker="D", s=30, label="In the soup")
        if best is not None:
            axes.scatter(x[best], y[best], s=170, facecolors="none", edgecolors="black", label="Best single")
        axes.margins(0.1)
        _number(axes, x, y, np.flatnonzero(mask)[:_MOST_NUMBERED])
        axes.set(xlabel="Diversity (numbers on points are ranks)", ylabel=metric, title=title)
        axes.locator_params(axis="x", nbins=6)
        axes.set_xticks(
            [tick for tick in axes.get_xticks() if max(0, axes.get_xlim()[0]) <= tick <= axes.get_xlim()[1]]
        )
        _score_axis(axes.yaxis, record.settings.select_by)
        axes.grid()
        figure.legend(loc="outside lower center", ncols=3)


def size_figure(path: Path, record: SoupRecord) -> None:
    """Every soup that was tried, beside the ensembles of the top 1, 2, ... candidates."""
    ensemble, shipped, plain = record.ensemble_by_size, len(record.chosen), record.batchnorm == "none"
    metric, title = _titles(record, "soup size")
    with size_canvas(path, title, "Ingredients", metric, record.settings.select_by) as axes:
        if ensemble:
            marker = "." if len(ensemble) <= 30 else ""
            sizes = range(1, len(ensemble) + 1)
            axes.plot(sizes, ensemble, "--", marker=marker, color="0.45", label="Ensemble of the top candidates")
        for treatment, (label, colour, marker) in _TREATMENTS.items():
            if tried := sorted((each.size, each.score) for each in record.trials if each.batchnorm == treatment):
                name = "Soup" if plain else label
                axes.plot(*zip(*tried, strict=True), marker, color=colour, markersize=5, label=name)
                # Greedy tries several blends of a size; the line follows the best of each.
                axes.plot(*zip(*dict(tried).items(), strict=True), color=colour)
        if record.probe and record.probe.score is not None:
            axes.axhline(record.probe.score, color="C1", linestyle=":", label="Linear probe")
        if not record.probe_won:
            axes.axvline(shipped, color="C3", linewidth=1, zorder=1, label=f"Shipped size ({shipped})")
            alike = [each for each in record.trials if plain or each.batchnorm == record.batchnorm]
            scores = {each.score for each in alike if each.size == shipped}
            if len(scores) == 1:  # among several, the trials do not say which blend was kept
                axes.plot(shipped, scores.pop(), "*", color="C3", markersize=20, zorder=1.5, label="Shipped soup")


def _titles(record: SoupRecord, against: str) -> tuple[str, str]:
    """Of the y axis, and of the figure."""
    metric, samples = score_title(record.settings.select_by), f"{record.validation_samples:,} samples"
    return metric, f"{metric} against {against}\n{record.settings.split} split, {samples}, {record.validation_status}"


def _number(axes: Axes, x: np.ndarray, y: np.ndarray, indices: np.ndarray) -> None:
    """Write ranks above their points. Close points share a label, or 1 beside 2 would read as 12."""
    reach_x, reach_y = 0.07 * np.ptp(axes.get_xlim()), 0.04 * np.ptp(axes.get_ylim())
    clusters: list[list[int]] = []
    for index in sorted(indices, key=x.__getitem__):
        near = (c for c in clusters if x[index] - x[c[-1]] < reach_x and abs(y[index] - y[c[-1]]) < reach_y)
        if cluster := next(near, None):
            cluster.append(index)
        else:
            clusters.append([index])
    for cluster in clusters:
        ranks, point = ", ".join(str(index + 1) for index in cluster), (x[cluster].mean(), y[cluster].max())
        axes.annotate(ranks, point, xytext=(0, 9), textcoords="offset points", ha="center", size=8)
