"""One model from all patients. None is left to choose it, so the folds' choices are carried over."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np

from soup_hub.cross_validation.out_of_fold import Pooled, soup_record
from soup_hub.errors import SoupError
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.scoring.barriers import rise
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_model
from soup_hub.store.config import ModelConfig
from soup_hub.store.files import FINAL_RUN, FOLD_RUN, SOUP_FOLDER
from soup_hub.store.runs import MOVES, PROBE, ModelTrial, RunRecord, Snapshot, TrainSettings
from soup_hub.store.soups import Final, SoupRecord
from soup_hub.training.run_folder import is_finished, trained_cycles

log = logging.getLogger("soup_hub")


class Recipe(NamedTuple):
    members: dict[Ingredient, float]  # with their coefficients, in the order of summing
    refresh: bool
    cut_short: bool = False  # by a time limit


@dataclass(frozen=True)
class FinalModel:
    way: Final
    members: dict[Ingredient, float]  # with their coefficients, in the order of summing
    state: State
    refreshed: bool
    collapsed: tuple[Final, ...] = ()  # the ways that were tried before
    cut_short: bool = False


def agreed_settings(runs: Sequence[RunRecord]) -> TrainSettings:
    """What the folds chose: their median depth, length and rate, without the moves that half of them left out."""
    every = [run.training for run in runs]
    by_depth = sorted(every, key=lambda each: (each.cut.depth, each.cut.mean_of_patches) if each.cut else (math.inf,))
    middle = by_depth[len(runs) // 2]
    votes = Counter(move for each in every for move in each.augmentation.left_out)
    left_out = tuple(move for move in MOVES if 2 * votes[move] >= len(runs))
    close_ups = median_low(each.augmentation.close_ups for each in every)
    return middle.model_copy(
        update={
            "lr": median_low(each.lr for each in every if each.cut == middle.cut),  # a rate suits one depth
            "cycles": max(1, median_high(map(trained_cycles, runs))) if middle.cycles_may_end else middle.cycles,
            "cycles_may_end": False,
            "augmentation": middle.augmentation.model_copy(update={"left_out": left_out, "close_ups": close_ups}),
        }
    )


def agreed_model(runs: Sequence[RunRecord]) -> tuple[int, tuple[ModelTrial, ...]]:
    """The place of the --model that most folds chose, and the mean of their trials."""
    trials = list(zip(*(run.model_trials for run in runs), strict=True))
    place = max(range(len(trials)), key=lambda place: sum(each.chosen for each in trials[place]), default=0)

    def mean(scores: list[float | None]) -> float | None:
        return None if None in scores else float(np.mean(np.array(scores)))

    return place, tuple(
        rows[0].model_copy(
            update={name: mean([getattr(row, name) for row in rows]) for name in ("probe", "trained")}
            | {"chosen": at == place}
        )
        for at, rows in enumerate(trials)
    )


def voted_snapshots(final: RunRecord, soups: Sequence[Ingredient], runs: Sequence[RunRecord]) -> dict[str, float]:
    """The `final` run's, with their coefficients. Each fold shares one vote among the snapshots in its soup.

    The probe needs a majority, and then stands alone. A vote for a cycle that the run lacks goes to its nearest.
    """
    voters, shares = _voters(soups, runs), dict.fromkeys((each.name for each in final.snapshots), 0.0)
    offered = [each for each in final.snapshots if each.is_usable] or final.snapshots
    for soup, fold in voters:
        # A name may hold the fold's own rate, so snapshots go by their place. Of equal ones, the last is no start.
        places = {snapshot.digest: _place(snapshot, fold) for snapshot in fold.snapshots}
        for item in soup.chosen:
            leg, cycle = (0, -1) if soup.is_probe else places[item.digest or ""]
            nearest = min(offered, key=lambda each: np.abs(np.subtract(_place(each, final), (leg, cycle))).tolist())
            shares[nearest.name] += 1 / len(soup.chosen)
    return {name: share / len(voters) for name, share in shares.items() if share}


def _place(snapshot: Snapshot, run: RunRecord) -> tuple[int, int]:
    """The numbers of its leg and its cycle. The probe comes before the start."""
    legs = [*dict.fromkeys(each.leg for each in run.snapshots if each.cycle)]
    return legs.index(snapshot.leg) if snapshot.cycle else 0, -1 if snapshot.name == PROBE else snapshot.cycle


def _voters(soups: Sequence[Ingredient], runs: Sequence[RunRecord]) -> list[tuple[SoupRecord, RunRecord]]:
    records = [soup_record(soup) for soup in soups]
    by_probe = 2 * sum(record.is_probe for record in records) > len(records)
    return [(soup, fold) for soup, fold in zip(records, runs, strict=True) if soup.is_probe == by_probe]


def final_model(
    first: Final,
    soups: Sequence[Ingredient],
    runs: Sequence[RunRecord],
    retrain: Callable[[], Recipe],
    pooled: Pooled,
    evaluator_of: Callable[[ModelConfig], Evaluator],
    tau: float | None,
) -> FinalModel:
    """The `first` way, or else the other, or else a fold's soup. The evaluators are on the pooled samples.

    Every patient has been seen, so no score of the model is an estimate. But on samples that it has learned, it must
    not do clearly worse than the folds did without them.
    """
    soups = [replace(soup, name=f"{FOLD_RUN.format(number)}/{SOUP_FOLDER}") for number, soup in enumerate(soups)]
    alike = len({(run.base_model, run.base_digest, run.architecture, run.training.cut) for run in runs}) == 1
    if first == "average" and not alike:
        raise SoupError(
            "These folds chose different depths, so they cannot be averaged. Use --final retrain, or a new --output."
        )
    ways: list[Final] = [first, "average" if first == "retrain" else "retrain"]
    collapsed: list[Final] = []
    for way in ways if alike else ways[:1]:
        members, refresh, cut_short = retrain() if way == "retrain" else _averaged(soups, runs)
        evaluator = evaluator_of(next(iter(members)).config)
        model, criterion = _fused(way, members, refresh, evaluator), evaluator.criterion
        logits, held_out = evaluator.run(model.state), evaluator.task.logits(pooled.probabilities).astype(np.float32)
        excess, limit = rise(criterion, logits, held_out, held_out)
        if np.isfinite(logits).all() and excess <= max(tau or 0, limit):
            return replace(model, collapsed=tuple(collapsed), cut_short=cut_short)
        collapsed.append(way)
        log.warning(
            "--final %s collapsed: it scores %.1f%% on samples that it has learned, and the folds %.1f%% without them.",
            *(way, *(100 * (1 - criterion.errors(each).mean()) for each in (logits, held_out))),
        )
    best = max(soups, key=lambda soup: criterion.score(evaluator_of(soup.config).measure(soup)))
    return FinalModel("fold", {best: 1.0}, evaluator_of(best.config).read(best), False, tuple(collapsed))


def _averaged(soups: Sequence[Ingredient], runs: Sequence[RunRecord]) -> Recipe:
    # Where no backbone has moved, the heads were fitted under the statistics that it has.
    moved = not runs[0].training.freeze_backbone and not all(soup_record(soup).is_probe for soup in soups)
    return Recipe(dict.fromkeys(soups, 1 / len(soups)), moved)


def retrained(folder: Path, final: RunRecord, soups: Sequence[Ingredient], runs: Sequence[RunRecord]) -> Recipe:
    """From the `final` run in `folder`, by the votes of these folds."""
    members = {
        replace(open_model(folder / name), name=f"{FINAL_RUN}/{name}"): share
        for name, share in voted_snapshots(final, soups, runs).items()
    }
    voters = _voters(soups, runs)
    trained = any(not member.name.endswith(f"/{PROBE}") for member in members)
    refresh = trained and 2 * sum(soup.batchnorm == "refresh" for soup, _ in voters) >= len(voters)
    return Recipe(members, refresh, cut_short=not is_finished(final))


def _fused(way: Final, members: dict[Ingredient, float], refresh: bool, evaluator: Evaluator) -> FinalModel:
    models = list(members)
    state = fuse(Blend(dict(enumerate(members.values()))), lambda index: evaluator.read(models[index]))
    refresh = refresh and evaluator.batchnorm != "average"
    return FinalModel(way, members, evaluator.refreshed(state) if refresh else state, refresh)
