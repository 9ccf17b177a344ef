"""A table of one row a sample. It holds file names and patients, so it stays local."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.report.text import write_csv
from soup_hub.store.disk import real_path
from soup_hub.tasks import task_of


def check_predictions_file(file: Path, fix: str = "Choose another --predictions file.") -> None:
    if real_path(file).is_dir():
        raise SoupError(f"{file} is a folder. {fix}")
    if file.is_file() and file.stat().st_size:
        with file.open("rb") as stream:
            if b"file,label,predicted," not in stream.read(32):
                raise SoupError(f"{file} holds something other than predictions. {fix}")


def write_predictions(file: Path, cohort: Cohort, scores: NDArray, folds: NDArray | None = None) -> None:
    """`scores` are (N, C) probabilities, and `folds` (N,) names."""
    task, names = task_of(cohort), cohort.label_names
    columns: list[tuple[str, NDArray | list[str]]] = [
        ("file", cohort.names),
        ("label", task.names(cohort.labels, names)),
    ]
    columns += [("predicted", task.names(task.decide(scores), names))]
    columns += [] if cohort.groups is None else [(cohort.group_column or "", cohort.groups)]
    columns += [] if folds is None else [("fold", folds)]
    rows = (
        [*(str(values[row]) for _, values in columns), *scores[row].round(6).tolist()]
        for row in np.argsort(cohort.names)
    )
    write_csv(file, [*(title for title, _ in columns), *cohort.label_names], rows)
