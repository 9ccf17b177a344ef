"""The `evaluate` modules that a user adds with --metric."""

import math
from collections.abc import Sequence
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.label_kinds import Labels
from soup_hub.errors import SoupError
from soup_hub.tasks.task import Task


def load_metrics(names: Sequence[str]) -> list[Any]:
    """Call this before long work, so that a misspelt name fails at once."""
    return [_load(name) for name in names]


def extra_figures(
    task: Task, names: Sequence[str], probabilities: NDArray[np.float64], labels: Labels
) -> dict[str, float]:
    """Each module's finite scalar results, as `module` or `module.key`: a name may be a path, so it is never used."""
    if names and labels.ndim > 1 and (labels < 0).any():
        raise SoupError("--metric cannot leave out the cells of findings that are not known. Leave it out.")
    figures = {}
    for name, module in zip(names, load_metrics(names), strict=True):
        try:
            result = module.compute(references=labels.tolist(), **_inputs(task, module.features, probabilities))
        except Exception as error:  # a stranger's script may raise anything
            _load.cache_clear()  # the module may still hold these samples
            raise SoupError(f"--metric {name} cannot score these predictions: {_brief(error)} Leave it out.") from error
        scalars = {key: float(value) for key, value in result.items() if isinstance(value, Real)}
        if not scalars:
            raise SoupError(f"--metric {name} gives no single number to report. Leave it out.")
        for key, value in scalars.items():
            if math.isfinite(value):
                figures[key if key == module.name else f"{module.name}.{key}"] = value
    return figures


@cache
def _load(name: str) -> Any:
    import evaluate

    try:
        return evaluate.load(name, keep_in_memory=True)
    except Exception as error:
        raise SoupError(
            f"--metric {name} could not be loaded: {_brief(error)} "
            "Name an `evaluate` module on the Hub (this needs a connection), or the path of its script."
        ) from error


def _inputs(task: Task, features: Any, probabilities: NDArray[np.float64]) -> dict[str, list[Any]]:
    """Decisions for an integer input, probabilities for a list, and the second of two classes' for a float."""
    declared = features[0] if isinstance(features, list) else features
    inputs = {}
    for key in declared.keys() - {"references"}:
        is_list = hasattr(declared[key], "feature")
        is_whole = getattr(declared[key], "feature", declared[key]).dtype.startswith(("int", "uint"))
        if is_whole and task.name == "regression":
            raise ValueError("it takes classes, and these are measurements")
        if is_list and not is_whole:
            inputs[key] = probabilities.tolist()
        elif is_whole:
            inputs[key] = task.decide(probabilities).tolist()
        elif declared[key].dtype.startswith("float") and probabilities.shape[1] <= 2:
            inputs[key] = probabilities[:, -1].tolist()
        else:
            raise ValueError(f"it takes one {declared[key].dtype} a sample, for {probabilities.shape[1]} classes")
    return inputs


def _brief(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".") + "."
