"""One file for each kind of target, and the one place that says which kind a model or a data set has."""

from soup_hub.data.cohort import Cohort
from soup_hub.store.config import ModelConfig
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.tasks.task import Task


def task_of(subject: ModelConfig | Cohort) -> Task:
    """Single-label classification is the only kind so far."""
    return CLASSIFICATION
