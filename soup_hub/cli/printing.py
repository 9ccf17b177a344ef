"""Results on stdout."""

import json
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from soup_hub.cli import is_main
from soup_hub.report import caveats
from soup_hub.report.comparison import Comparison
from soup_hub.report.describing import describe_evaluation
from soup_hub.report.result import Result
from soup_hub.report.terminal import as_lines
from soup_hub.report.text import one_line
from soup_hub.store.results import Evaluation

if TYPE_CHECKING:
    from soup_hub.commands.cross_validate import CrossValidation

_FILES = {"predictions": "The predictions are", "plots": "The plots are", "mistakes": "The mistakes are"}
_NARROWEST = 40  # columns


def say(text: str) -> None:
    if is_main():
        print(one_line(text))


def show(result: Result | Evaluation, flags: Mapping[str, Any] = {}, verbose: bool = False) -> None:
    """`flags` are the command's. They know the data, and the files that were asked for, which no result does."""
    description = result.describe() if isinstance(result, Result) else describe_evaluation(result)
    description = description.at(*(f"{what} in {flags[flag]}" for flag, what in _FILES.items() if flags.get(flag)))
    if isinstance(result, Evaluation) and not flags.get("mistakes"):
        description = replace(description, next_step="add --mistakes page.html to see the images that it gets wrong.")
    if dataset := flags.get("dataset"):
        command = description.next_step.replace("--dataset DATA", shlex.join(["--dataset", str(dataset)]))
        description = replace(description, next_step=command)
    for line in as_lines(description, max(_NARROWEST, shutil.get_terminal_size().columns), verbose=verbose):
        say(line)


def show_pooled_json(result: "CrossValidation") -> None:
    by_fold = [fold.model_dump(mode="json") | {"site": fold.site} for fold in result.folds]
    assert result.soup.record
    pooled = _as_json(result.evaluation) | {"caveats": caveats.as_json(caveats.of_soup(result.soup.record))}
    say(json.dumps(pooled | {"folds": by_fold, "test": result.test and _as_json(result.test)}))


def show_comparison_json(result: Comparison) -> None:
    named = zip(result.names, result.models, strict=True)
    found = {
        "models": [{"name": name} | _as_json(evaluation) for name, evaluation in named],
        "differences": [
            each._asdict() | {"interval": each.interval and each.interval.model_dump()} for each in result.differences
        ],
        "samples": result.models[0].samples,
        "left_out": result.left_out,
        "out_of_fold": result.out_of_fold,
        "disagreements": [
            dict(zip(("file", "label", "predicted"), each, strict=False)) for each in result.disagreements
        ],
    }
    say(json.dumps(found))


def show_json(evaluation: Evaluation) -> None:
    say(json.dumps(_as_json(evaluation)))


def _as_json(evaluation: Evaluation) -> dict[str, object]:
    figures = evaluation.model_dump(mode="json")
    model = evaluation.model
    derived = {
        "baseline": model.baseline.model_dump() if model.exclusive else None,
        "never_found": [row.label for row in model.never_found],
    }
    if evaluation.clinical:
        figures["clinical"]["subgroups"] = [each.model_dump(mode="json") for each in evaluation.clinical.subgroups]
    return figures.pop("model") | figures | derived | {"caveats": caveats.as_json(caveats.of_evaluation(evaluation))}
