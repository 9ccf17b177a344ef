"""`compare()`: several models on the samples that none of them has seen, with paired differences."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.cross_validation.out_of_fold import Pooled, pool_folds, predict_folds, soup_record
from soup_hub.data.cohort import Cohort
from soup_hub.data.leaks import Scorable, scorable, seen_rows
from soup_hub.data.naming import TEST, TRAIN
from soup_hub.data.open_data import open_data
from soup_hub.data.splits.histories import history_of
from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.models.building import label_order
from soup_hub.options.checking import Named
from soup_hub.options.evaluation import CompareOptions
from soup_hub.options.keywords import several, takes
from soup_hub.processes import join, on_main
from soup_hub.report.comparison import Answers, Comparison, PairedDifference
from soup_hub.report.predictions import check_predictions_file
from soup_hub.scoring.assessment import assess, least_trusted
from soup_hub.scoring.clinical import decisions_on, figures_on
from soup_hub.scoring.ensembles import common_labels, joint_probabilities, model_logits, open_models
from soup_hub.scoring.thresholds import as_soup, decision_rule
from soup_hub.scoring.unseen import chosen_by, own_positive, unseen_part
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_split_from
from soup_hub.sources.pinned import find_ingredients, fold_sources
from soup_hub.store.files import FOLD_RUN
from soup_hub.store.results import Difference, Evaluation, Limits
from soup_hub.store.soups import Candidate
from soup_hub.tasks import task_of


@takes(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Returns each model's figures, the difference of each pair, and each sample's answers."""
    join()
    names = tuple(each.name if isinstance(each, Named) else os.fspath(each) for each in several(options.models))
    if len(set(names)) < max(2, len(names)):
        raise SoupError("compare takes two or more MODELS, each once. For one, use evaluate.")
    if options.predictions is not None:
        check_predictions_file(Path(options.predictions))
    models = [_with_validation_seen(each, options) for each in open_models(options.models, GivenSettings.of(options))]
    whole, part, pooled = _shared_samples(models, options)
    cohort, task = part.cohort, task_of(part.cohort)
    select_by = task.metric(options.select_by or chosen_by(models))

    evaluations, scores, decisions = list[Evaluation](), [], []
    for model in models:
        order = label_order(model.config, cohort.label_names)
        if model in pooled:
            scores.append(_out_of_fold(pooled[model], cohort)[:, order])
        else:
            scores.append(
                joint_probabilities(task, model_logits([model], cohort, whole=whole, cache=False), "mean")[:, order]
            )
        if isinstance(rule := decision_rule([model]), Limits):
            rule = rule.model_copy(
                update={name: tuple(getattr(rule, name)[at] for at in order) for name in ("values", "groups")}
            )
        chose = model not in pooled and bool(
            np.isin(cohort.ids, history_of(model.origin, whole).selected.samples).any()
        )
        clinical = figures_on(cohort, scores[-1], own_positive([model]), rule, picked_here=chose or model in pooled)
        decisions.append(decisions_on(cohort, scores[-1], clinical))
        evaluations.append(
            assess(part, scores[-1], select_by=select_by, clinical=clinical, whole=whole, used_for_selection=chose)
        )

    differences = tuple(
        _paired(
            names[a],
            names[b],
            task.difference(scores[a], scores[b], cohort.labels, cohort.groups, evaluations[0].select_by),
        )
        for a, b in combinations(range(len(models)), 2)
    )
    folded = tuple(name for name, model in zip(names, models, strict=True) if model in pooled)
    result = Comparison(names, tuple(evaluations), differences, tuple(_answers(cohort, decisions)), folded)
    if (file := options.predictions) is not None:
        on_main(lambda: result.write(Path(file)))
    return result


def _with_validation_seen(model: Ingredient, options: CompareOptions) -> Ingredient:
    """A run's validation samples set its depth and its length, so they would favour it over another."""
    return (
        model
        if options.split == "validation"
        else replace(model, origin=replace(model.origin, picked_on_validation=True))
    )


def _shared_samples(
    models: Sequence[Ingredient], options: CompareOptions
) -> tuple[Cohort, Scorable, dict[Ingredient, Pooled]]:
    """The data, the part that is scored, and the folds' predictions of each cross-validation that has seen it."""
    pooled, dataset = {}, options.dataset
    if crossed := [model for model in models if (soup := as_soup([model])) and soup.cross_validation]:
        origins, kept = [model.origin for model in models], open_split_from(options)
        data = open_data(
            dataset, options, origins, "all", common_labels(models), model=models[0].config, split_from=kept
        )
        dataset, wanted = data.cohort, data.cohort.splits == options.split
        for model in crossed:
            tested = soup_record(model).data.sizes.get(TEST) and options.split == TEST
            seen = seen_rows(data.cohort, [data.histories[model.origin]])
            if not tested and seen[wanted if wanted.any() else slice(None)].mean() > 0.5:
                pooled[model] = _pooled(model, data.cohort)
    if others := [model for model in models if model not in pooled]:
        data, part = unseen_part(others, dataset, options, options.split, False)
        if not pooled:
            return data.cohort, part, pooled
    else:
        part = scorable(data.cohort, options.split if options.split in data.cohort.split_names else "all", [])
    held = np.all([np.isin(part.cohort.positions, each.cohort.positions) for each in pooled.values()], axis=0)
    if not held.any():
        raise SoupError("No sample was held out by every model. Compare them on new data.")
    scope = least_trusted([*[part.scope] * bool(others), *(each.evaluation for each in pooled.values())])
    left_out = part.left_out + int((~held).sum())
    part = replace(
        part, cohort=part.cohort.take(held), left_out=left_out, status=scope.status, reason=scope.status_reason
    )
    return data.cohort, part, pooled


def _pooled(final: Ingredient, cohort: Cohort) -> Pooled:
    """As the cross-validation pooled them."""
    record = soup_record(final)
    assert record.cross_validation
    folds = [
        Candidate(name=FOLD_RUN.format(at), digest=each.digest) for at, each in enumerate(record.cross_validation.folds)
    ]
    soups = find_ingredients(final, folds, fold_sources(final, record.cross_validation, ()))
    whole = replace(cohort, splits=np.full(len(cohort), TRAIN)).with_labels(final.config.label_names or ())
    return pool_folds(list(predict_folds(soups, whole)), whole, record.settings, None, None)


def _out_of_fold(pooled: Pooled, cohort: Cohort) -> NDArray:
    by_position = np.argsort(pooled.cohort.positions)
    rows = by_position[pooled.cohort.positions.searchsorted(cohort.positions, sorter=by_position)]
    return pooled.probabilities[rows]


def _paired(first: str, second: str, gain: Difference) -> PairedDifference:
    better = {"gain": first, "loss": second}.get(gain.verdict or "")
    return PairedDifference(first, second, metric_name(gain.metric), gain.value, gain.interval, better)


def _answers(cohort: Cohort, decisions: Sequence[NDArray]) -> Iterator[Answers]:
    """Measurements always differ a little, so they disagree where they lie further apart than the least mean error."""
    task, stacked = task_of(cohort), np.stack(decisions)
    slack = abs(stacked - cohort.labels).mean(axis=1).min() if task.name == "regression" else 0
    disagree = (np.ptp(stacked, axis=0) > slack).reshape(len(cohort), -1).any(axis=1)
    labels, *predicted = (task.names(each, cohort.label_names) for each in (cohort.labels, *decisions))
    for row in np.argsort(cohort.names):
        yield Answers(str(cohort.names[row]), labels[row], tuple(each[row] for each in predicted), bool(disagree[row]))
