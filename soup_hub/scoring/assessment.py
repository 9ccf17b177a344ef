"""From probabilities on a split, or on pooled folds, to the figures that are reported."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.leaks import Scorable
from soup_hub.options.shared import SelectBy
from soup_hub.scoring.extras import extra_figures
from soup_hub.scoring.site_effects import predictive_site, site_figures
from soup_hub.store.results import Clinical, ComparedName, Evaluation, Metrics, Scope
from soup_hub.tasks import task_of

Name = TypeVar("Name")


def assess(
    part: Scorable,
    model: NDArray,
    compared: Mapping[ComparedName, NDArray] | None = None,
    *,
    select_by: SelectBy,
    extra: Sequence[str] = (),
    used_for_selection: bool = False,
    clinical: Clinical | None = None,
    whole: Cohort | None = None,
    site_column: str | None = None,
) -> Evaluation:
    """Each array is (N, C) probabilities on `part`. The `whole` data shows best if the site predicts the label."""
    cohort, task, fields = part.cohort, task_of(part.cohort), dict[str, Any]()
    if select_by in ("roc-auc", "kappa") and task.exclusive and not cohort.has_classes:
        select_by = "balanced-accuracy"

    def metrics(probabilities: NDArray) -> Metrics:
        found = task.measure(probabilities, cohort.labels, cohort.label_names, cohort.groups)
        return found.model_copy(update={"extra": extra_figures(task, extra, probabilities, cohort.labels)})

    own, site = metrics(model), predictive_site(whole or cohort, cohort, column=site_column)
    for name, scores in (compared or {}).items():
        fields[name] = metrics(scores)
        fields[f"versus_{name}"] = task.difference(model, scores, cohort.labels, cohort.groups, select_by)
    return Evaluation(
        **part.scope.model_dump(exclude={"used_for_selection"}),
        used_for_selection=used_for_selection,
        data_digest=cohort.digest,
        select_by=select_by,
        model=own,
        clinical=clinical,
        site=site_figures(model, cohort, site.column, select_by) if site and site.column else None,
        **fields,
    )


def pool_predictions(folds: Sequence[Mapping[Name, NDArray]]) -> dict[Name, NDArray]:
    """The (N, C) probabilities of each model that every fold has, fold after fold."""
    shared = [name for name in folds[0] if all(name in fold for fold in folds)]
    return {name: np.concatenate([fold[name] for fold in folds]) for name in shared}


def least_trusted(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=lambda scope: ("clean", "unverified", "leaked").index(scope.status))
