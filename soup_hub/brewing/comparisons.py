"""What a soup is compared with: its best single ingredient, its ensemble and the linear probe.

The first two get the soup's choice of statistics. Those that were refreshed for an ingredient are kept beside the
soup, so they hold on any other data.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.errors import SoupError
from soup_hub.methods.ranking import best_blend, best_single
from soup_hub.models.averaging import State
from soup_hub.models.building import shapes
from soup_hub.models.weights import read_safetensors, write_safetensors
from soup_hub.scoring.ensembles import joint_probabilities
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.temperature import tempered
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.pinned import compared_candidates
from soup_hub.store.disk import file_digest
from soup_hub.store.files import STATISTICS
from soup_hub.store.results import ComparedName
from soup_hub.store.soups import SoupRecord
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits

STATISTIC_KEYS = ("running_mean", "running_var")


@dataclass(frozen=True, eq=False)
class ComparedModel:
    ingredient: Ingredient
    statistics: State  # refreshed; empty where it keeps its own


@dataclass(frozen=True, eq=False)
class ValidatedModel(ComparedModel):
    logits: Logits  # on validation


@dataclass(frozen=True)
class Comparisons:
    best_single: ComparedModel
    ensemble: Sequence[ComparedModel]  # empty unless it is asked for
    probe: ComparedModel | None = None
    temperatures: Mapping[ComparedName, float] = field(default_factory=dict)

    @property
    def members(self) -> dict[ComparedName, Sequence[ComparedModel]]:
        named: dict[ComparedName, Sequence[ComparedModel]] = {
            "best_single": [self.best_single],
            "ensemble": self.ensemble,
            "probe": [self.probe] if self.probe else [],
        }
        return {name: models for name, models in named.items() if models}

    @property
    def distinct(self) -> list[ComparedModel]:
        return list({each.ingredient.digest: each for models in self.members.values() for each in models}.values())

    @property
    def refreshed(self) -> list[ComparedModel]:
        return [each for each in self.distinct if each.statistics]

    def probabilities(
        self, run: Callable[[Ingredient, State], Logits], without: Ingredient | None = None
    ) -> dict[ComparedName, NDArray]:
        """(N, C) of each, but for those that are `without` alone. `run` scores an ingredient with given statistics."""
        logits: dict[str, Logits] = {}
        task, found = task_of(self.best_single.ingredient.config), {}
        for name, models in self.members.items():
            if [each.ingredient for each in models] != [without]:
                new = [each for each in models if each.ingredient.digest not in logits]
                logits |= {each.ingredient.digest: run(each.ingredient, each.statistics) for each in new}
                scores = joint_probabilities(
                    task, np.stack([logits[each.ingredient.digest] for each in models]), "mean"
                )
                found[name] = tempered(task, scores, self.temperatures.get(name, 1.0))
        return found

    def validation_logits(self, ingredient: Ingredient) -> Logits:
        """Those that it was chosen by, in the brew that is in hand."""
        known = {each.ingredient.digest: each.logits for each in self.distinct if isinstance(each, ValidatedModel)}
        return known[ingredient.digest]


def choose_statistics(ingredient: Ingredient, own: Logits, validation: Evaluator) -> ValidatedModel:
    """With the statistics that --batchnorm gives it, by a soup's rule. `own` are its validation logits as it is."""
    kept = ValidatedModel(ingredient, {}, own)
    if validation.batchnorm == "average":
        return kept
    statistics = validation.statistics_of(ingredient)
    refreshed = ValidatedModel(ingredient, statistics, validation.measure(ingredient, statistics))
    if validation.batchnorm == "refresh":
        return refreshed
    return (kept, refreshed)[best_blend([own, refreshed.logits], [1, 1], validation.criterion)]


def best_of(models: Sequence[ValidatedModel], validation: Evaluator) -> ValidatedModel:
    return models[best_single([each.logits for each in models], validation.criterion)]


def write_statistics(folder: Path, comparisons: Comparisons) -> str | None:
    """Returns the file's digest. There is no file if none was refreshed."""
    if not comparisons.refreshed:
        return None
    tensors = {
        f"{r.ingredient.digest}/{key}": value for r in comparisons.refreshed for key, value in r.statistics.items()
    }
    write_safetensors(folder / STATISTICS, tensors)
    return file_digest(folder / STATISTICS)


def stored_comparisons(soup: Ingredient, record: SoupRecord, found: Sequence[Ingredient]) -> Comparisons:
    """As they were at brewing. `found` are the models of `compared_candidates(record)`."""
    tensors: State = {}
    if any(candidate.refreshed for candidate in record.candidates):
        if not holds_statistics(soup, record):
            raise SoupError(f"{STATISTICS} of {soup.shown} is missing or changed. Restore it, or brew again.")
        tensors = read_safetensors(soup_file(soup, STATISTICS))
    expected = {key: shape for key, shape in shapes(soup.config).items() if key.endswith(STATISTIC_KEYS)}
    models = []
    for candidate, ingredient in zip(compared_candidates(record), found, strict=True):
        prefix = f"{candidate.digest}/"
        statistics = {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        fits = all(expected.get(key) == value.shape for key, value in statistics.items())
        if candidate.refreshed != bool(statistics) or not fits:
            raise SoupError(f"{STATISTICS} does not fit {candidate.name}, as soup.json lists it. Brew again.")
        models.append(ComparedModel(ingredient, statistics))
    members, probe = models[1 : 1 + len(record.chosen)], models[-1] if record.probe else None
    return Comparisons(models[0], members * record.settings.ensemble, probe, record.rival_temperatures)


def holds_statistics(soup: Ingredient, record: SoupRecord) -> bool:
    """Whether the file is there with the recorded digest, if the record lists one."""
    if record.statistics_digest is None:
        return not any(candidate.refreshed for candidate in record.candidates)
    pinned = soup.origin.pinned
    present = pinned.has(STATISTICS) if pinned else soup_file(soup, STATISTICS).is_file()
    return present and file_digest(soup_file(soup, STATISTICS)) == record.statistics_digest


def soup_file(soup: Ingredient, name: str) -> Path:
    return soup.origin.pinned.fetch(name) if soup.origin.pinned else soup.fetch().with_name(name)
