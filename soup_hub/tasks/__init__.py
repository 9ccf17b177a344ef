"""One file for each kind of target, and the one place that says which kind a model or a data set has."""

from soup_hub.data.cohort import Cohort
from soup_hub.options.shared import TaskName
from soup_hub.store.config import ModelConfig
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.tasks.findings import MULTI_LABEL
from soup_hub.tasks.ordinal import ORDINAL
from soup_hub.tasks.regression import REGRESSION
from soup_hub.tasks.task import Task

TASKS: dict[TaskName, Task] = {task.name: task for task in (CLASSIFICATION, MULTI_LABEL, REGRESSION, ORDINAL)}


def task_of(subject: Cohort | ModelConfig) -> Task:
    """That which a cohort's labels were read for, or which a model was trained for."""
    return TASKS[subject.label_kind.name if isinstance(subject, Cohort) else subject.task]
