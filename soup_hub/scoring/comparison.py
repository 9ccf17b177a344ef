"""From probabilities on a split to the figures that are reported."""

from collections.abc import Sequence

from numpy.typing import NDArray

from soup_hub.data.leaks import Scorable
from soup_hub.scoring.intervals import difference
from soup_hub.scoring.metrics import measure
from soup_hub.store.results import Difference, Evaluation, Metrics


def assess(
    part: Scorable,
    model: NDArray,
    best_single: NDArray | None = None,
    ensemble: NDArray | None = None,
    *,
    extra: Sequence[str] = (),
    used_for_selection: bool = False,
) -> Evaluation:
    """Each array is (N, C) probabilities on `part`."""
    cohort = part.cohort

    def metrics(probabilities: NDArray) -> Metrics:
        return measure(probabilities, cohort.labels, cohort.label_names, cohort.groups, extra=extra)

    def versus(other: NDArray) -> Difference:
        return difference(model.argmax(1) == cohort.labels, other.argmax(1) == cohort.labels, cohort.groups)

    return Evaluation(
        split=part.split,
        samples=len(cohort),
        data_digest=cohort.digest,
        status=part.status,
        status_reason=part.reason,
        left_out=part.left_out,
        unlabelled=part.unlabelled,
        group_column=cohort.group_column,
        groups=cohort.group_count,
        missing_classes=cohort.missing_classes,
        used_for_selection=used_for_selection,
        model=metrics(model),
        best_single=None if best_single is None else metrics(best_single),
        ensemble=None if ensemble is None else metrics(ensemble),
        versus_best_single=None if best_single is None else versus(best_single),
        versus_ensemble=None if ensemble is None else versus(ensemble),
    )
