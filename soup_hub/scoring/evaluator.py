"""Scoring any weights of one architecture on one labelled set of samples, with a cache for ingredients."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.intensities import fit_preprocessing
from soup_hub.data.inputs import EvalSet
from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.batchnorm import has_batchnorm
from soup_hub.models.building import shapes
from soup_hub.options.shared import BatchNorm, SelectBy
from soup_hub.processes import on_main
from soup_hub.scoring.criterion import Criterion
from soup_hub.scoring.passes import Scorer
from soup_hub.sources.ingredients import Ingredient, Unusable
from soup_hub.store.config import ModelConfig
from soup_hub.store.disk import read_cached, write_cached
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits

REFRESH_SAMPLES = 512

Key = Sequence[object]  # all that a cache entry depends on, as JSON values


class Evaluator:
    def __init__(
        self,
        config: ModelConfig,
        samples: Cohort,
        whole: Cohort,
        batchnorm: BatchNorm = "auto",
        precision: str = "no",
        *,
        select_by: SelectBy | None = None,
    ) -> None:
        """`whole` is the data set that `samples` are a part of. It gives intensity scales and the training images."""
        preprocessing, train = fit_preprocessing(whole, config.preprocessing), whole.split("train")
        self.config, self.labels = config.model_copy(update={"preprocessing": preprocessing}), samples.labels
        self.task = task_of(config)
        self.criterion = Criterion(self.task, self.labels, self.task.metric(select_by), samples.groups)
        self.scorer, self.inputs = Scorer(self.config), EvalSet(samples, preprocessing)
        self.has_batchnorm = has_batchnorm(shapes(config))
        if batchnorm == "refresh" and self.has_batchnorm and len(train) < 2:
            raise SoupError("--batchnorm refresh needs a train split, and the data has none. Use --batchnorm average.")
        self.batchnorm: BatchNorm = batchnorm if self.has_batchnorm and len(train) > 1 else "average"
        # The seeded, shuffled, bounded draw that BatchNorm statistics are measured on.
        self.draw = train.take(np.random.default_rng(0).permutation(len(train))[:REFRESH_SAMPLES])
        self._draw_inputs, self._precision = EvalSet(self.draw, preprocessing), precision

    def read(self, model: Ingredient) -> State:
        return model.read(self.config.label_names)

    def run(self, state: State) -> Logits:
        return self.scorer.logits(state, self.inputs, precision=self._precision)

    def cached(self, model: Ingredient) -> Logits | None:
        return (load_cached(_key(model, self.scorer, self.inputs, self._precision)) or {}).get("logits")

    def measure(self, model: Ingredient, statistics: State | None = None, *, look_up: bool = True) -> Logits:
        return ingredient_logits(model, self.scorer, self.inputs, self._precision, statistics, look_up=look_up)

    def refreshed(self, state: State) -> State:
        """These weights with BatchNorm statistics measured on training samples."""
        return self.scorer.refreshed(state, self._draw_inputs)

    def statistics(self, state: State) -> State:
        """The tensors that a refresh changes."""
        return {key: tensor for key, tensor in self.refreshed(state).items() if tensor is not state[key]}

    def statistics_of(self, model: Ingredient) -> State:
        """An ingredient's, from the cache or from a refresh."""
        key = _key(model, self.scorer, self._draw_inputs, "statistics")
        arrays = load_cached(key)
        if arrays is None:
            arrays = {name: tensor.numpy() for name, tensor in self.statistics(self.read(model)).items()}
            store_cached(key, arrays)
        return {name: torch.tensor(array) for name, array in arrays.items()}


def ingredient_logits(
    ingredient: Ingredient,
    scorer: Scorer,
    inputs: EvalSet,
    precision: str = "no",
    statistics: State | None = None,
    *,
    look_up: bool = True,
) -> Logits:
    """(N, C) logits in the scorer's label order, from the cache or from a pass. `statistics` replace its own."""
    replaced = [hashlib.sha256(safetensors.torch.save(dict(statistics))).hexdigest()] if statistics else []
    key = _key(ingredient, scorer, inputs, precision, *replaced)
    if look_up and (entry := load_cached(key)):
        return entry["logits"]
    state = {**ingredient.read(scorer.config.label_names), **(statistics or {})}
    logits = scorer.logits(state, inputs, precision=precision)
    if np.isfinite(logits).all():
        store_cached(key, {"logits": logits})
    elif not statistics:  # a refresh that fails only loses its comparison
        raise Unusable(ingredient.name, ingredient.shown, "its outputs are NaN or infinite")
    return logits


def load_cached(key: Key) -> dict[str, NDArray] | None:
    """An entry that is damaged, or could not be written, only costs the pass again."""
    content = on_main(lambda: read_cached("logits", _name(key)))
    return None if content is None else safetensors.numpy.load(content)


def store_cached(key: Key, arrays: dict[str, NDArray]) -> None:
    on_main(lambda: write_cached("logits", _name(key), safetensors.numpy.save(arrays)))


def _name(key: Key) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()


def _key(ingredient: Ingredient, scorer: Scorer, inputs: EvalSet, *how: str) -> Key:
    return [
        ingredient.digest,
        ingredient.ema,
        ingredient.adapter.identity(ingredient.config) if ingredient.adapter else repr(ingredient.lora),
        ingredient.config.label_names,
        scorer.config.model_dump_json(exclude={"license"}),
        inputs.cohort.digest,
        inputs.preprocessing.model_dump_json(),
        *how,
    ]
