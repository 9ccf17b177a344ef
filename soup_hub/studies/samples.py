"""A study's test samples, which are joined over folds before any metric is taken."""

from collections.abc import Sequence
from typing import Self

from soup_hub.data.cohort import group_hashes
from soup_hub.data.leaks import Scorable
from soup_hub.options.frozen import Record
from soup_hub.scoring.assessment import least_trusted
from soup_hub.store.results import Scope


class Samples(Record):
    """The test samples, by hash."""

    scope: Scope
    ids: tuple[int, ...]
    labels: tuple[int, ...]
    label_names: tuple[str, ...]
    groups: tuple[int, ...] | None

    @classmethod
    def of(cls, part: Scorable) -> Self:
        cohort = part.cohort
        return cls(
            scope=part.scope,
            ids=cohort.ids.tolist(),
            labels=cohort.labels.tolist(),
            label_names=cohort.label_names,
            groups=None if cohort.groups is None else group_hashes(cohort).tolist(),
        )


def pool_samples(folds: Sequence[Samples]) -> Samples:
    """Fold after fold. The least trusted sets the status, and a patient who was seen at two sites counts once."""
    scopes, lists = [fold.scope for fold in folds], ["ids", "labels"] + ([] if folds[0].groups is None else ["groups"])
    joined = {name: tuple(value for fold in folds for value in getattr(fold, name)) for name in lists}
    totals = {name: sum(getattr(each, name) for each in scopes) for name in ("samples", "left_out", "unlabelled")}
    totals |= {"groups": len(set(joined["groups"]))} if "groups" in joined else {}
    missing = tuple(name for name in folds[0].label_names if all(name in each.missing_classes for each in scopes))
    scope = least_trusted(scopes).model_copy(update={**totals, "missing_classes": missing})
    return folds[0].model_copy(update={**joined, "scope": scope})
