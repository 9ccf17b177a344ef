"""One model, or several as an ensemble, ready to be run on a cohort."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import nn

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.intensities import fit_preprocessing
from soup_hub.data.inputs import EvalSet
from soup_hub.errors import SoupError
from soup_hub.options.keywords import several
from soup_hub.options.shared import Rule, Sources
from soup_hub.scoring.evaluator import ingredient_logits
from soup_hub.scoring.passes import Scorer
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.flag_checks import check_flags
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import one_model, open_source
from soup_hub.store.config import Preprocessing
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits, Task

log = logging.getLogger("soup_hub")


def open_models(sources: Sources, given: GivenSettings) -> list[Ingredient]:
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
    check_flags(given, models)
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
        if model.config.task != models[0].config.task:
            raise SoupError(f"{model.shown} is for the task {model.config.task}, but {models[0].shown} is not.")
        if set(model.config.label_names) != set(names) or (
            model.config.task == "ordinal" and model.config.label_names != names
        ):
            raise SoupError(
                f"{model.shown} has the labels {', '.join(model.config.label_names)}, "
                f"but {models[0].shown} has {', '.join(names)}."
            )
    return names


class Members:
    """Models that may differ in architecture and input, to be run on any parts of one data set."""

    def __init__(self, models: Sequence[Ingredient], whole: Cohort) -> None:
        """A model that stores no intensity scale gets that of `whole`, so that it is the same for every part."""
        self.models, self.label_names = models, common_labels(models)
        self.task = task_of(models[0].config)
        self._fitted: dict[Preprocessing, Preprocessing] = {}
        for model in models:
            if (stored := model.config.preprocessing) not in self._fitted:
                fitted = self._fitted[stored] = fit_preprocessing(whole, stored)
                new = {
                    name: each for name, each in fitted.intensity_scale if each != getattr(stored.intensity_scale, name)
                }
                if whites := " and ".join(f"{each:g}" for name, each in new.items() if name != "windows"):
                    log.warning("%s was not trained on images of this depth; taking %s as white.", model.shown, whites)
        # One network at a time, so that memory does not grow with the number of models.
        self._scorer: Scorer | None = None
        self._loaded: tuple[Ingredient, nn.Module] | None = None

    def logits(self, cohort: Cohort, *, cache: bool = False) -> Logits:
        """(M, N, C) float32 logits in the first model's label order."""
        inputs = {stored: EvalSet(cohort, fitted) for stored, fitted in self._fitted.items()}
        return np.stack([self._run(model, inputs[model.config.preprocessing], cache) for model in self.models])

    def _run(self, model: Ingredient, inputs: EvalSet, cache: bool) -> Logits:
        config = model.config.model_copy(update={"label_names": self.label_names})
        if self._scorer is None or self._scorer.config != config:
            self._scorer = Scorer(config)
        if cache:
            self._loaded = None
            return ingredient_logits(model, self._scorer, inputs)
        if self._loaded is None or self._loaded[0] is not model:
            self._loaded = model, self._scorer.folded(model.read(self.label_names))
        return self._scorer.run(self._loaded[1], inputs)


def model_logits(
    models: Sequence[Ingredient], cohort: Cohort, *, whole: Cohort | None = None, cache: bool = True
) -> Logits:
    """(M, N, C) in one go. `whole` is the data set that `cohort` is a part of."""
    return Members(models, cohort if whole is None else whole).logits(cohort, cache=cache)


def joint_probabilities(task: Task, logits: Logits, rule: Rule) -> NDArray[np.float64]:
    if not np.isfinite(logits).all():
        raise SoupError("The model's outputs are NaN or infinite.")
    return task.combine(logits, rule if len(logits) > 1 else "mean")
