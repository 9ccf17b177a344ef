"""`predict()`: class probabilities for files, images and arrays, a part at a time."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import TextIO

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import id_key
from soup_hub.data.roles.patients import ids_from_names
from soup_hub.data.unlabelled import open_unlabelled
from soup_hub.errors import SoupError, Unreadable
from soup_hub.options.data import Roles
from soup_hub.options.evaluation import PredictOptions
from soup_hub.options.keywords import several, takes
from soup_hub.options.shared import Rule
from soup_hub.processes import join
from soup_hub.progress import bar
from soup_hub.report.description import Description
from soup_hub.report.explanations import explaining
from soup_hub.report.frames import Frames, text_column
from soup_hub.report.predictions import csv_numbers, describe_predictions
from soup_hub.report.result import Result
from soup_hub.report.task_statements import decision_sentence
from soup_hub.report.text import write_csv
from soup_hub.scoring.clinical import pool_patients
from soup_hub.scoring.ensembles import Members, common_labels, joint_probabilities, open_models
from soup_hub.scoring.thresholds import decide, decision_rule
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.store.results import Cutoff, Limits
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.tasks.task import Logits, Task

log = logging.getLogger("soup_hub")

PART_IMAGES, PART_VOLUMES = 1024, 64  # decoded at a time


@dataclass(frozen=True, repr=False)
class Predictions(Result):
    """Row n is always input n. One that could not be read has NaN for probabilities, and None for a label."""

    files: tuple[str, ...]
    label_names: tuple[str, ...]
    probabilities: NDArray[np.float64]  # (files, classes)
    failures: Mapping[str, str] = field(default_factory=dict)  # the cause, by file
    threshold: Cutoff | None = None  # the model's own; None: the task decides
    by_patient: bool = False  # then `files` are the patients' ids
    task: Task = CLASSIFICATION

    @property
    def labels(self) -> tuple[str | None, ...]:
        decisions = decide(self.task, self.probabilities, self.label_names, self.threshold)
        pairs = zip(self.files, self.task.names(decisions, self.label_names), strict=True)
        return tuple(None if file in self.failures else name for file, name in pairs)

    @property
    def header(self) -> list[str]:
        return ["patient" if self.by_patient else "file", "label", *self.label_names, *["low", "high"] * self._bounded]

    @property
    def _bounded(self) -> bool:
        return self.task.name == "regression" and self.threshold is not None

    @property
    def _numbers(self) -> NDArray[np.float64]:
        """The probabilities; or a measurement, with the ends of its prediction interval."""
        if not (self._bounded and isinstance(self.threshold, Limits)):
            return self.probabilities
        return self.probabilities + np.array([0, -1, 1]) * self.threshold.values[0]

    @property
    def rows(self) -> Iterator[list[object]]:
        """Of the files that could be read."""
        for file, label, row in zip(self.files, self.labels, self._numbers, strict=True):
            if label is not None:
                yield [file, label, *csv_numbers(row, self.task)]

    def write(self, stream: TextIO) -> None:
        """CSV: file, label, then one probability per class."""
        write_csv(stream, self.header, self.rows)

    def describe(self) -> Description:
        rows = zip(self.files, self.labels, self._numbers, strict=True)
        return describe_predictions(
            self.header, rows, len(self.files), self.failures, decision_sentence(self.task.name, self.threshold)
        )

    def frames(self) -> Frames:
        """A class that is named like another column gets its name in `p(...)`."""
        key = self.header[0]
        names = [f"p({name})" if name in (key, "label", "failure", "warnings") else name for name in self.header[2:]]
        frame = DataFrame(self._numbers, columns=names, copy=True)
        frame.insert(0, key, text_column(self.files))
        frame.insert(1, "label", self.labels)
        if self.failures:
            frame["failure"] = text_column(self.failures.get(file) for file in self.files)
        yield "predictions", frame


@takes(PredictOptions)
def predict(options: PredictOptions) -> Predictions:
    """Returns the probabilities, and the files that failed. An ensemble's models all go in `models`.

    `files` may also be Pillow images or arrays: one, a list, or a stacked batch.
    """
    whole = _joined(list(_parts(options)))
    files, failures = whole.files, whole.failures
    if failures.keys() >= set(files):
        raise SoupError(describe_failures(failures, len(files)))
    if failures:
        log.warning("%s", describe_failures(failures, len(files)))
    return whole


def describe_failures(failures: Mapping[str, str], total: int) -> str:
    lines = (f"  {file}: {cause}" for file, cause in failures.items())
    return "\n".join([f"No prediction for {len(failures):,} of {total:,} files. Repair or remove them:", *lines])


def _parts(options: PredictOptions) -> Iterator[Predictions]:
    """Yields each part as soon as it is scored, or all patients at the end."""
    accelerator = join()
    models = open_models(options.models, GivenSettings.of(options))
    common_labels(models)
    inputs = [model.config.preprocessing for model in models]
    roles = Roles(windows=options.windows, series=len(inputs[0].input_size) == 4)
    cohort = open_unlabelled(several(options.files), [each.intensity_scale for each in inputs], roles)
    patients = None if options.group_pattern is None else _patients(options.group_pattern, cohort.names.tolist())
    if (threshold := decision_rule(models)) or models[0].config.task != "classes":
        log.info("%s", decision_sentence(models[0].config.task, threshold))

    members, size = Members(models, cohort), PART_VOLUMES if cohort.volumes else PART_IMAGES
    held, maps = [], options.explain and explaining(Path(options.explain), several(options.files), models, cohort)
    with (
        maps or nullcontext() as draw,
        bar(total=len(cohort), desc="Predicting", unit="file", shown=accelerator.is_main_process) as progress,
    ):
        for start in range(0, len(cohort), size):
            samples = cohort.take(np.arange(start, min(start + size, len(cohort))))
            part = replace(_predict(members, samples, options.combine), threshold=threshold)
            if draw and (read := np.isfinite(part.probabilities[:, 0])).any():
                scores = part.probabilities[read]
                decided = decide(part.task, scores, part.label_names, threshold)
                draw(samples.take(read), part.task.explained(scores, decided))
            if patients is None:
                progress.clear()  # the rows may go to the same terminal
                yield part
            else:
                held.append(part)
            progress.update(len(part.files))
    if maps:
        log.info("The heat maps are in %s. They show the images, so keep them local.", options.explain)
    if patients is not None:
        yield _diagnoses(_joined(held), patients)


predict_in_parts = takes(PredictOptions)(_parts)


def _predict(members: Members, samples: Cohort, rule: Rule) -> Predictions:
    files: Sequence[str] = samples.names.tolist()
    logits, failures = _on_readable(members.logits, samples)
    probabilities = np.full((len(files), len(members.label_names)), np.nan)
    if logits is not None:
        probabilities[[file not in failures for file in files]] = joint_probabilities(members.task, logits, rule)
    in_order = {file: failures[file] for file in files if file in failures}
    return Predictions(tuple(files), members.label_names, probabilities, in_order, task=members.task)


def _joined(parts: Sequence[Predictions]) -> Predictions:
    return replace(
        parts[0],
        files=tuple(file for part in parts for file in part.files),
        probabilities=np.concatenate([part.probabilities for part in parts]),
        failures={file: cause for part in parts for file, cause in part.failures.items()},
    )


def _patients(pattern: str, paths: Sequence[str]) -> list[str]:
    spelling: dict[str, str] = {}
    ids = ids_from_names(pattern, [PurePath(path).name for path in paths], paths).tolist()
    return [spelling.setdefault(id_key(each), each) for each in ids]


def _diagnoses(images: Predictions, patients: Sequence[str]) -> Predictions:
    """A patient with a file that could not be read gets none, as that file might have changed it."""
    ids, pooled = pool_patients(images.probabilities, patients)
    pairs = zip(patients, images.files, strict=True)
    failures = {patient: f"{file}: {images.failures[file]}" for patient, file in pairs if file in images.failures}
    return replace(images, files=tuple(ids.tolist()), probabilities=pooled, failures=failures, by_patient=True)


def _on_readable(work: Callable[[Cohort], Logits], samples: Cohort) -> tuple[Logits | None, dict[str, str]]:
    """The result for the samples that can be read, if there are any; and why the others cannot."""
    failures: dict[str, str] = {}
    while len(readable := samples.take([name not in failures for name in samples.names])):
        try:
            return work(readable), failures
        except Unreadable as error:
            failures |= error.causes
    return None, failures
