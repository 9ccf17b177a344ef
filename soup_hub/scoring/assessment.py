"""From probabilities on a split to the figures that are reported."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.leaks import Scorable
from soup_hub.errors import SoupError
from soup_hub.options.shared import SelectBy
from soup_hub.scoring.differences import lead
from soup_hub.scoring.extras import extra_figures
from soup_hub.scoring.intervals import MIN_GROUPS, units
from soup_hub.scoring.metrics import METRICS, finite
from soup_hub.scoring.rates import Tallies
from soup_hub.scoring.sites import predictive_site, site_figures
from soup_hub.store.results import ClassMetrics, Clinical, Difference, Evaluation, Interval, Metrics, RivalName


def assess(
    part: Scorable,
    model: NDArray,
    rivals: Mapping[RivalName, NDArray] | None = None,
    *,
    select_by: SelectBy,
    extra: Sequence[str] = (),
    used_for_selection: bool = False,
    clinical: Clinical | None = None,
    whole: Cohort | None = None,
    site_column: str | None = None,
) -> Evaluation:
    """Each array is (N, C) probabilities on `part`. The `whole` data shows best if the site predicts the label."""
    cohort, compared = part.cohort, dict[str, Any]()
    if select_by == "roc-auc" and not cohort.has_classes:
        select_by = "balanced-accuracy"

    def metrics(probabilities: NDArray) -> Metrics:
        return measure(probabilities, cohort.labels, cohort.label_names, cohort.groups, extra=extra)

    own, site = metrics(model), predictive_site(whole or cohort, cohort, column=site_column)
    for name, scores in (rivals or {}).items():
        compared[name] = metrics(scores)
        compared[f"versus_{name}"] = gain(model, scores, cohort.labels, cohort.groups, select_by)
    return Evaluation(
        **part.scope.model_dump(exclude={"used_for_selection"}),
        used_for_selection=used_for_selection,
        data_digest=cohort.digest,
        select_by=select_by,
        model=own,
        clinical=clinical,
        site=site_figures(model, cohort, site.column, select_by) if site and site.column else None,
        **compared,
    )


def gain(model: NDArray, other: NDArray, labels: ArrayLike, groups: ArrayLike | None, metric: SelectBy) -> Difference:
    """The score of `model` less that of `other`, from (N, C) probabilities, or (seeds, N, C) to be averaged."""
    truth = np.asarray(labels)
    unit = units(len(truth), groups)
    ours, theirs = (
        [Tallies(one, truth, unit) for one in each.reshape(-1, *each.shape[-2:])] for each in (model, other)
    )
    found = lead(metric, list(zip(ours, theirs, strict=True))).difference
    if found.interval and np.array_equal(model, other):  # one model twice, as in a soup of one: no patient can differ
        return found.model_copy(update={"interval": Interval(low=0, high=0)})
    return found


def measure(
    probabilities: ArrayLike,
    labels: ArrayLike,
    label_names: Sequence[str],
    groups: ArrayLike | None = None,
    *,
    extra: Sequence[str] = (),
) -> Metrics:
    """Score (N, C) probabilities against (N,) indices into `label_names`.

    Means over classes take those that the split holds. One that is held but never predicted has no precision of its
    own, and counts as 0 in the mean.
    """
    scores, truth = np.asarray(probabilities, dtype=np.float64), np.asarray(labels, dtype=np.int64)
    _check(scores, truth, len(label_names))
    tallies = Tallies(scores, truth, units(len(truth), groups))
    values: dict[str, Any] = {name: finite(metric.of(tallies)) for name, metric in METRICS.items()}
    if groups is None:
        values["group_accuracy"] = None
    intervals = {
        name: metric.interval(tallies)
        for name, metric in METRICS.items()
        if metric.interval and values[name] is not None and tallies.unit.max() + 1 >= MIN_GROUPS
    }
    confusion: list[dict[int, int]] = [{} for _ in label_names]
    pairs = Counter(zip(truth.tolist(), tallies.predicted.tolist(), strict=True))
    for (true, predicted), count in sorted(pairs.items()):
        confusion[true][predicted] = count
    return Metrics(
        **values,
        intervals=intervals,
        classes=tuple(_class_metrics(tallies, index, name) for index, name in enumerate(label_names)),
        sparse_confusion=tuple(confusion),
        extra=extra_figures(extra, scores, truth),
    )


def _class_metrics(tallies: Tallies, index: int, label: str) -> ClassMetrics:
    samples = int(tallies.recall.samples[index])
    precision, recall, f1 = (
        float(rates.by_class[index]) if samples and rates.samples[index] else None
        for rates in (tallies.precision, tallies.recall, tallies.f1)
    )
    area = finite(tallies.areas[index])
    return ClassMetrics(label=label, samples=samples, precision=precision, recall=recall, f1=f1, roc_auc=area)


def _check(scores: NDArray[np.float64], truth: NDArray[np.int64], classes: int) -> None:
    if not truth.size:
        raise SoupError("There are no labelled samples to score. Choose a split that has labels.")
    if truth.ndim != 1 or scores.shape != (len(truth), classes):
        raise ValueError(f"Probabilities of shape {scores.shape} do not fit {truth.shape} labels of {classes} classes.")
    if truth.min() < 0 or truth.max() >= classes:
        raise ValueError(f"Labels must lie from 0 to {classes - 1}. Leave unlabelled samples out.")
    if not np.isfinite(scores).all():
        raise SoupError("The model's outputs hold NaN or infinity. Check its weights and the images' intensity range.")
    if scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=1e-3):
        raise ValueError("Each row must be probabilities that sum to 1, not logits.")
