"""Results on stdout."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from soup_hub.cli import is_main
from soup_hub.report import caveats
from soup_hub.report.text import one_line
from soup_hub.report.views import view_of
from soup_hub.store.results import Evaluation

if TYPE_CHECKING:
    from soup_hub.commands.cross_validate import CrossValidation


def say(text: str = "") -> None:
    if is_main():
        print(one_line(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for title in header:
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*(one_line(str(value)) for value in row))
    # Labels and repo names are text, not markup; and a pipe gets whole lines.
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width, quiet=not is_main()).print(grid)
    say()


def show(result: object) -> None:
    for block in view_of(result).body:
        if isinstance(block, str):
            say(block)
        else:
            table(*block)


def show_pooled_json(result: "CrossValidation") -> None:
    by_fold = [fold.model_dump(mode="json") | {"site": fold.site} for fold in result.folds]
    assert result.soup.record
    pooled = _as_json(result.evaluation) | {"caveats": caveats.as_json(caveats.of_soup(result.soup.record))}
    say(json.dumps(pooled | {"folds": by_fold, "test": result.test and _as_json(result.test)}))


def show_json(evaluation: Evaluation) -> None:
    say(json.dumps(_as_json(evaluation)))


def _as_json(evaluation: Evaluation) -> dict[str, object]:
    figures = evaluation.model_dump(mode="json")
    model = evaluation.model
    derived = {"baseline": model.baseline.model_dump(), "never_found": [row.label for row in model.never_found]}
    if evaluation.clinical:
        figures["clinical"]["subgroups"] = [each.model_dump(mode="json") for each in evaluation.clinical.subgroups]
    return figures.pop("model") | figures | derived | {"caveats": caveats.as_json(caveats.of_evaluation(evaluation))}
