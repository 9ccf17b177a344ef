"""`predict()`: class probabilities for files."""

from dataclasses import dataclass
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.opening import open_files
from soup_hub.inference.models import common_labels, joint_probabilities, model_logits, open_models
from soup_hub.keywords import several, takes
from soup_hub.options.prediction import PredictOptions
from soup_hub.processes import join
from soup_hub.report.text import write_csv
from soup_hub.scoring.assumptions import check_assumptions
from soup_hub.sources.given import GivenSettings


@dataclass(frozen=True)
class Predictions:
    files: tuple[str, ...]
    label_names: tuple[str, ...]
    probabilities: NDArray[np.float64]  # (files, classes)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.label_names[index] for index in self.probabilities.argmax(axis=1))

    def write(self, stream: TextIO) -> None:
        """CSV: file, label, then one probability per class."""
        rows = zip(self.files, self.labels, self.probabilities.round(6).tolist(), strict=True)
        write_csv(stream, ["file", "label", *self.label_names], ([file, label, *row] for file, label, row in rows))


@takes(PredictOptions)
def predict(options: PredictOptions) -> Predictions:
    """Returns the probabilities. In Python, an ensemble's models all go in `models`."""
    join()
    cohort = open_files(several(options.files))
    members = open_models(options.models, GivenSettings.of(options))
    label_names = common_labels(members)
    check_assumptions(members, cohort)
    logits = model_logits(members, cohort, cache=False)
    return Predictions(tuple(map(str, cohort.names)), label_names, joint_probabilities(logits, options.combine))
