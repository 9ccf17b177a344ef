"""Scoring finished models on any data: which samples they have not seen, and by which metric and threshold."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.leaks import Scorable, seen_rows, with_relatives
from soup_hub.data.open_data import open_data
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError
from soup_hub.options.data import DataOptions
from soup_hub.options.evaluation import EvaluateOptions
from soup_hub.options.shared import SelectBy
from soup_hub.scoring.ensembles import common_labels, joint_probabilities, model_logits
from soup_hub.scoring.thresholds import as_soup, decision_rule, pick_cutoff, positive_units
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_split_from
from soup_hub.store.results import Cutoff, Threshold
from soup_hub.tasks import task_of

log = logging.getLogger("soup_hub")


def unseen_part(
    models: Sequence[Ingredient], dataset: Any, options: DataOptions, split: str, keep_leaked: bool
) -> tuple[SplitData, Scorable]:
    """The samples of `split` that none of the models has seen, labelled in the first model's order."""
    data = _open_for(models, dataset, options, split)
    part = data.part(data.wanted, selecting=split == "validation", keep_leaked=keep_leaked)
    return data, part


def _open_for(models: Sequence[Ingredient], dataset: Any, options: DataOptions, split: str) -> SplitData:
    origins, names = list(dict.fromkeys(model.origin for model in models)), common_labels(models)
    return open_data(
        dataset,
        options,
        origins,
        split,
        names,
        model=models[0].config,
        split_from=open_split_from(options),
        whole_if_new=split == "test",
    )


def chosen_by(models: Sequence[Ingredient]) -> SelectBy:
    """The metric that the models' records agree on."""
    metric, *others = {model.origin.record.settings.select_by if model.origin.record else None for model in models}
    return task_of(models[0].config).metric(None if others else metric)


def own_positive(models: Sequence[Ingredient]) -> str | None:
    """The class that a single model was made to find."""
    if soup := as_soup(models):
        return soup.evaluation.clinical.positive if soup.evaluation.clinical else None
    return own.positive if len(models) == 1 and (own := models[0].config.threshold) else None


def joint_scores(members: Sequence[Ingredient], cohort: Cohort, data: SplitData, options: EvaluateOptions) -> NDArray:
    """(N, C) probabilities of the model, or of the ensemble."""
    return joint_probabilities(
        task_of(cohort), model_logits(members, cohort, whole=data.cohort, cache=False), options.combine
    )


def threshold_for(
    members: Sequence[Ingredient],
    data: SplitData,
    scored: Cohort,
    scores: NDArray,
    positive: str | None,
    chose: bool,
    options: EvaluateOptions,
) -> tuple[Cutoff | None, bool]:
    """The one that is asked for, or else the model's own; and whether it was picked on the `scored` samples."""
    if options.sensitivity is None:
        own = decision_rule(members)
        if isinstance(own, Threshold) and (
            own.positive != positive or (chose and positive_units(scored, own.positive) < 2)
        ):
            log.warning("The model's threshold, which is for %s, cannot be tested here.", own.positive)
            own = None
        return own, chose
    others = np.isin(data.cohort.splits, ["train", "validation", ""])
    unseen = others & ~seen_rows(data.cohort, data.histories.values())
    learned_all = any(model.origin.record and "validation" not in model.origin.record.data.sizes for model in members)
    if data.wanted in ("validation", "all") or not (unseen if learned_all else others).any():
        return pick_cutoff(scored, scores, positive, options.sensitivity), True
    if not (data.cohort.splits == "validation").any():  # the data has its own test split, so nothing was cut
        data = _open_for(members, options.dataset, options, "validation")
    validation = data.part("validation", selecting=True, keep_leaked=options.keep_leaked).cohort
    related = data.cohort.ids[with_relatives(data.cohort, np.isin(data.cohort.ids, scored.ids))]
    validation = validation.take(~np.isin(validation.ids, related))
    if not (positive_units(validation, positive) if positive else len(validation)):
        raise SoupError(
            f"--sensitivity picks its threshold on the validation split, which has no sample of "
            f"{positive or 'a finding'} from another patient than the scored ones. Leave it out."
        )
    return pick_cutoff(
        validation, joint_scores(members, validation, data, options), positive, options.sensitivity
    ), False
