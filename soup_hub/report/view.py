"""What a result says, in plain text. The terminal prints a view's body, and a notebook shows all of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from soup_hub.report import wording
from soup_hub.report.wording import Table
from soup_hub.store.results import Scope, Status

Block = str | Table  # a line, which may be blank, or a table


@dataclass(frozen=True)
class View:
    title: str
    body: Sequence[Block]
    headline: Sequence[str] = ()  # this and the warnings may be lines of the body
    warnings: Sequence[str] = ()
    status: Status | None = None  # of its figures
    details: Sequence[Table] = ()  # too long for a terminal
    figures: Callable[[], Mapping[str, bytes]] = dict  # PNGs, by file name


def of_scope(title: str, scope: Scope, body: Iterable[Block], headline: Iterable[str]) -> View:
    """Figures come under the sentence on what was scored."""
    sentence = wording.split_sentence(scope)
    return View(title, [sentence, "", *body], [*headline, sentence], doubts(scope), scope.status)


def doubts(scope: Scope) -> list[str]:
    """The sentence on what was scored, if it holds a reason to doubt the figures."""
    flaws = scope.status != "clean", scope.group_column is None, scope.used_for_selection, scope.missing_classes
    return [wording.split_sentence(scope)] * any(flaws)


def with_lines(view: View, *lines: str) -> View:
    return replace(view, body=[*view.body, *lines], headline=[*view.headline, *lines])
