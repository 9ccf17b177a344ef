"""One model from all patients. None is left to choose it, so the folds' choices are carried over."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low
from typing import Protocol

import numpy as np

from soup_hub.cross_validation.out_of_fold import Pooled, soup_record
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.scoring.barriers import rise
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_model
from soup_hub.store.files import FINAL_RUN, FOLD_RUN, SOUP_FOLDER
from soup_hub.store.runs import MOVES, RunRecord, TrainSettings
from soup_hub.store.soups import Final

log = logging.getLogger("soup_hub")


class FinishedRun(Protocol):
    @property
    def folder(self) -> Path: ...

    @property
    def record(self) -> RunRecord: ...


@dataclass(frozen=True)
class FinalModel:
    way: Final
    members: dict[Ingredient, float]  # with their coefficients, in the order of summing
    state: State
    refreshed: bool
    collapsed: tuple[Final, ...] = ()  # the ways that were tried before


def agreed_settings(runs: Sequence[RunRecord]) -> TrainSettings:
    """What the folds' trials chose: the median rate, without the moves that half of them left out."""
    first, every = runs[0].settings, [run.settings for run in runs]
    votes = Counter(move for each in every for move in each.augmentation.left_out)
    left_out = tuple(move for move in MOVES if 2 * votes[move] >= len(runs))
    augmentation = first.augmentation.model_copy(update={"left_out": left_out})
    return first.model_copy(update={"lr": median_low(each.lr for each in every), "augmentation": augmentation})


def final_model(
    first: Final,
    soups: Sequence[Ingredient],
    runs: Sequence[RunRecord],
    retrain: Callable[[], FinishedRun],
    pooled: Pooled,
    evaluator: Evaluator,
    tau: float | None,
) -> FinalModel:
    """The `first` way, or else the other, or else a fold's soup. `evaluator` is on the pooled samples.

    Every patient has been seen, so no score of the model is an estimate. But on samples that it has learned, it must
    not do clearly worse than the folds did without them.
    """
    soups = [replace(soup, name=f"{FOLD_RUN.format(number)}/{SOUP_FOLDER}") for number, soup in enumerate(soups)]
    criterion, collapsed = evaluator.criterion, list[Final]()
    held_out = evaluator.task.logits(pooled.probabilities).astype(np.float32)
    ways: list[Final] = [first, "average" if first == "retrain" else "retrain"]
    for way in ways:
        model = _retrained(retrain(), soups, runs, evaluator) if way == "retrain" else _averaged(soups, runs, evaluator)
        logits = evaluator.run(model.state)
        excess, limit = rise(criterion, logits, held_out, held_out)
        if np.isfinite(logits).all() and excess <= max(tau or 0, limit):
            return replace(model, collapsed=tuple(collapsed))
        collapsed.append(way)
        log.warning(
            "--final %s collapsed: it scores %.1f%% on samples that it has learned, and the folds %.1f%% without them.",
            *(way, *(100 * (1 - criterion.errors(each).mean()) for each in (logits, held_out))),
        )
    best = max(soups, key=lambda soup: criterion.score(evaluator.measure(soup)))
    return FinalModel("fold", {best: 1.0}, evaluator.read(best), False, tuple(collapsed))


def _averaged(soups: Sequence[Ingredient], runs: Sequence[RunRecord], evaluator: Evaluator) -> FinalModel:
    # Where no backbone has moved, the heads were fitted under the statistics that it has.
    moved = not runs[0].settings.freeze_backbone and not all(soup_record(soup).probe_won for soup in soups)
    return _fused("average", dict.fromkeys(soups, 1 / len(soups)), moved, evaluator)


def _retrained(
    run: FinishedRun, soups: Sequence[Ingredient], runs: Sequence[RunRecord], evaluator: Evaluator
) -> FinalModel:
    """Each fold shares one vote among the snapshots in its soup. The probe needs a majority, and then stands alone."""
    records = [soup_record(soup) for soup in soups]
    probe_won = 2 * sum(record.probe_won for record in records) > len(records)
    voters = [(soup, fold) for soup, fold in zip(records, runs, strict=True) if soup.probe_won == probe_won]
    shares = np.zeros(len(run.record.snapshots))
    for soup, fold in voters:
        # A name may hold the fold's own rate, so snapshots go by their place. Of equal ones, the last is no start.
        places = {snapshot.digest: place for place, snapshot in enumerate(fold.snapshots)}
        for item in soup.chosen:
            shares[0 if probe_won else places[item.digest or ""]] += 1 / len(soup.chosen)
    members = {
        replace(open_model(run.folder / snapshot.name), name=f"{FINAL_RUN}/{snapshot.name}"): share / len(voters)
        for snapshot, share in zip(run.record.snapshots, shares.tolist(), strict=True)
        if share
    }
    refresh = 2 * sum(soup.batchnorm == "refresh" for soup, _ in voters) >= len(voters)
    return _fused("retrain", members, refresh, evaluator)


def _fused(way: Final, members: dict[Ingredient, float], refresh: bool, evaluator: Evaluator) -> FinalModel:
    models = list(members)
    state = fuse(Blend(dict(enumerate(members.values()))), lambda index: evaluator.read(models[index]))
    refresh = refresh and evaluator.batchnorm != "average"
    return FinalModel(way, members, evaluator.refreshed(state) if refresh else state, refresh)
