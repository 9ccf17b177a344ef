"""One model, or several as an ensemble, ready to be run on a cohort."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.inputs import EvalSet, fit_preprocessing
from soup_hub.errors import SoupError
from soup_hub.keywords import several
from soup_hub.options.shared import Rule, Source
from soup_hub.records.config import Preprocessing
from soup_hub.scoring.evaluator import ingredient_logits
from soup_hub.scoring.logits import Logits, combine
from soup_hub.scoring.passes import Scorer
from soup_hub.sources.given import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.opening import one_model, open_source
from soup_hub.sources.review import review

log = logging.getLogger("soup_hub")


def open_models(sources: Source | Sequence[Source], given: GivenSettings) -> list[Ingredient]:
    """One model for each source."""
    models = []
    for source in several(sources):
        found = open_source(source, given)
        model = one_model(source, found)
        if len(found) > 1 and model.origin.record:
            log.warning("Using %s, the run's latest snapshot. Add @best for its best.", model.shown)
        elif len(found) > 1:
            log.warning("Using the final model in %s. For one of its checkpoints, name that folder.", model.shown)
        models.append(model)
    review(given, models)
    for model in models:
        model.check_header()
    return models


def common_labels(models: Sequence[Ingredient]) -> tuple[str, ...]:
    """The first model's label names, which every model must have, in any order."""
    if not models:
        raise SoupError("Name at least one MODEL.")
    names = models[0].config.label_names or ()
    for model in models:
        if model.config.label_names is None:
            raise SoupError(
                f"{model.shown} stores no label names. Pass --labels FILE, with one a line in its head's order."
            )
        if set(model.config.label_names) != set(names):
            raise SoupError(
                f"{model.shown} has the labels {', '.join(model.config.label_names)}, "
                f"but {models[0].shown} has {', '.join(names)}."
            )
    return names


def model_logits(
    models: Sequence[Ingredient], cohort: Cohort, *, whole: Cohort | None = None, cache: bool = True
) -> Logits:
    """(M, N, C) float32 logits in the first model's label order. The models may differ in architecture and input.

    A model that stores no intensity scale gets that of `whole`, the data set that `cohort` is a part of.
    """
    label_names = common_labels(models)
    inputs: dict[Preprocessing, EvalSet] = {}
    scorer, logits = None, []
    for model in models:
        config = model.config.model_copy(update={"label_names": label_names})
        if config.preprocessing not in inputs:
            fitted = fit_preprocessing(cohort if whole is None else whole, config.preprocessing)
            if fitted != config.preprocessing:
                scales = " and ".join(f"{value:g}" for value in fitted.intensity_scale.model_dump().values() if value)
                log.warning("%s was not trained on images of this depth; taking %s as white.", model.shown, scales)
            inputs[config.preprocessing] = EvalSet(cohort, fitted)
        if scorer is None or scorer.config != config:
            scorer = Scorer(config)
        samples = inputs[config.preprocessing]
        logits.append(
            ingredient_logits(model, scorer, samples) if cache else scorer.logits(model.read(label_names), samples)
        )
    return np.stack(logits)


def joint_probabilities(logits: Logits, rule: Rule) -> NDArray[np.float64]:
    if not np.isfinite(logits).all():
        raise SoupError("The model's outputs are NaN or infinite.")
    return combine(logits, rule if len(logits) > 1 else "mean")
