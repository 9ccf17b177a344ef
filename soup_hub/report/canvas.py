"""What all figures share: one look, no display, and labels that stay text."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from soup_hub.report.text import one_line
from soup_hub.store.disk import atomic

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


@contextmanager
def canvas(path: Path, width: float = 6.4, height: float = 4.4) -> Iterator[Figure]:
    """Yield an empty figure of this size in inches, and save it as a PNG when the block ends."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield figure
        with atomic(path) as draft:
            figure.savefig(draft, format="png", metadata={"Software": None})


def percent_axis(axes: Axes) -> None:
    """Once rates are plotted, mark the y axis in percent, and not past 100."""
    low, high = axes.get_ylim()
    if high - low < 0.01:  # or rounding errors between equal scores would fill the axis
        low, high = axes.set_ylim((low + high) / 2 - 0.005, (low + high) / 2 + 0.005)
    axes.set_yticks([tick for tick in axes.get_yticks() if max(low, 0) <= tick <= min(high, 1 + 1e-9)])
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def short_labels(names: Sequence[str]) -> list[str]:
    """Names that fit a figure. If any is cut, or is in a script that the font lacks, all get their class's number."""
    glyphs = font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap()
    half = _LONGEST_LABEL // 2
    labels = ["".join(char if ord(char) in glyphs else "?" for char in one_line(name)) for name in names]
    labels = [label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}" for label in labels]
    return labels if labels == list(names) else [f"{index}: {label}" for index, label in enumerate(labels)]
