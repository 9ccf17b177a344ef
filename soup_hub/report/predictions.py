"""Tables of one row a sample. They hold file names and patients, so they stay local."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.label_kinds import Labels
from soup_hub.errors import SoupError, first_few
from soup_hub.report.description import Description
from soup_hub.report.text import write_csv
from soup_hub.report.wording import decimal, plural
from soup_hub.store.disk import real_path
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Task

_PREVIEW = 10  # predictions, and classes beside them


def check_predictions_file(file: Path, fix: str = "Choose another --predictions file.") -> None:
    if real_path(file).is_dir():
        raise SoupError(f"{file} is a folder. {fix}")
    if file.is_file() and file.stat().st_size:
        with file.open("rb") as stream:
            if b"file,label,predicted" not in stream.read(32):
                raise SoupError(f"{file} holds something other than predictions. {fix}")


def csv_numbers(row: NDArray, task: Task) -> list[float]:
    """A measurement may be tiny in its units, so it keeps its digits."""
    return [float(f"{each:.7g}") for each in row] if task.name == "regression" else row.round(6).tolist()


def write_predictions(
    file: Path, cohort: Cohort, scores: NDArray, decided: Labels, folds: NDArray | None = None
) -> None:
    """`scores` are (N, C) probabilities, and `folds` (N,) names. Findings are called as they were `decided`."""
    task, names = task_of(cohort), cohort.label_names
    columns: list[tuple[str, NDArray | list[str]]] = [
        ("file", cohort.names),
        ("label", task.names(cohort.labels, names)),
    ]
    columns += [("predicted", task.names(task.decide(scores) if task.exclusive else decided, names))]
    columns += [] if cohort.groups is None else [(cohort.group_column or "", cohort.groups)]
    columns += [] if folds is None else [("fold", folds)]
    rows = (
        [*(str(values[row]) for _, values in columns), *csv_numbers(scores[row], task)]
        for row in np.argsort(cohort.names)
    )
    write_csv(file, [*(title for title, _ in columns), *cohort.label_names], rows)


def describe_predictions(
    header: Sequence[str],
    rows: Iterable[tuple[str, str | None, NDArray]],
    count: int,
    failures: Mapping[str, str],
    decided: str,
) -> Description:
    """`header` is that of the CSV. A row is a file, its label if it has one, and its probabilities."""
    noun, _, *classes = header
    titles = classes if len(classes) <= _PREVIEW else ["Highest probability"]
    first = [
        [file, label, *map(decimal, row if len(row) <= _PREVIEW else [row.max()])]
        if label is not None
        else [file, "no prediction", *[""] * len(titles)]
        for file, label, row in islice(rows, _PREVIEW)
    ]
    causes = first_few((f"{file} ({cause})" for file, cause in failures.items()), 3)
    return Description(
        f"Predictions for {plural(count, noun)}",
        [decided],
        [f"No prediction for {plural(len(failures), noun)}: {causes}."] * bool(failures),
        [([noun, "label", *titles], first), *[f"These are the first {_PREVIEW}."] * (count > _PREVIEW)],
    )
