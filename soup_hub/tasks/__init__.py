"""One file for each kind of target, and the one place that says which kind a model or a data set has."""

from soup_hub.data.cohort import Cohort
from soup_hub.options.data import ReadingOptions
from soup_hub.store.config import ModelConfig
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.tasks.task import Task

DEFAULT: Task = CLASSIFICATION  # the only task so far, so no option or config names one


def task_of(subject: Cohort | ModelConfig | ReadingOptions) -> Task:
    """That which read a cohort's labels, which a model was trained for, or which new data is to be read for."""
    if not isinstance(subject, Cohort):
        return DEFAULT
    return subject.label_kind if isinstance(subject.label_kind, Task) else CLASSIFICATION
