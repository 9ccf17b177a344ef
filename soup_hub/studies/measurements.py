"""What one experiment of a study measured. It is stored, so that the report never needs the weights again."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from soup_hub.errors import SoupError
from soup_hub.options.frozen import Record
from soup_hub.options.shared import SelectBy
from soup_hub.store.results import Scope
from soup_hub.store.soups import Candidate, Cost
from soup_hub.studies.interpolation import Interpolation
from soup_hub.studies.samples import Samples

Probabilities = tuple[tuple[float, ...], ...]  # (N, C)

BEST_SINGLE, DDWA_ENSEMBLE, DDWA_SOUP = "CLR-Best-Single", "CLR-DDWA-Ensemble", "CLR-DDWA-Soup"


def stored(probabilities: NDArray[np.float64], name: str) -> Probabilities:
    if not np.isfinite(probabilities).all():
        raise SoupError(f"The outputs of {name} are NaN or infinite, so it cannot be scored.")
    return tuple(map(tuple, probabilities.tolist()))


class Strategy(Record):
    name: str
    members: tuple[str, ...]  # snapshots
    refreshed: bool
    probabilities: Probabilities


class SizedSoup(Record):
    """Scores of the first `size` snapshots of the ranking."""

    size: int
    validation: float
    test: float
    ensemble_validation: float


class Pair(Record):
    name: str
    ends: tuple[str, str]  # at g = 0 and at g = 1
    scope: Scope
    path: Interpolation


class SoupMeasurements(Record):
    kind: Literal["soups"] = "soups"
    runs: tuple[str, ...]  # the cyclic run's folder and the constant one's, by name
    select_by: SelectBy
    test: Samples
    validation: Scope
    strategies: tuple[Strategy, ...]
    ranking: tuple[Candidate, ...]
    sizes: tuple[SizedSoup, ...]
    pairs: tuple[Pair, ...]
    cost: Cost


class GroupMeasurements(Record):
    name: str
    gamma: float | None
    members: tuple[str, ...]
    probabilities: tuple[Probabilities, ...]
    soup: Probabilities | None
    notes: tuple[str, ...]


class EnsembleMeasurements(Record):
    kind: Literal["ensembles"] = "ensembles"
    test: Samples
    groups: tuple[GroupMeasurements, ...]
    pairs: tuple[Pair, ...]


Measurements = SoupMeasurements | EnsembleMeasurements
