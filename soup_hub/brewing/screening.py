"""Screening that needs data: leaks, the same weights in another file, and other basins."""

import logging
from itertools import chain, combinations

import numpy as np

from soup_hub.brewing.gathering import Duplicate, Gathered, OtherBasin, SawTooMuch
from soup_hub.brewing.scores import Scored, confirm
from soup_hub.data.leaks import Scorable
from soup_hub.data.origins import Origin
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError
from soup_hub.methods.ranking import best_single
from soup_hub.scoring.barriers import Line, midpoint
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient

log = logging.getLogger("soup_hub")


def screen_leaks(gathered: Gathered, data: SplitData, keep_leaked: bool) -> tuple[Gathered, Scorable]:
    """Drop discovered repos that leave too little to score, and find the samples that may choose among the rest."""
    splits = [data.wanted, "test"] if data.has_test else [data.wanted]
    kept: list[Origin] = []
    for origin in gathered.origins:
        try:
            if origin.discovered and kept:
                for split in splits:
                    data.part(split, [*kept, origin], selecting=split != "test")
            kept.append(origin)
        except SoupError:
            gathered = gathered.without([item for item in gathered.ingredients if item.origin is origin], SawTooMuch())
    # The test split too, so that a refusal comes before the work.
    choosing, *_ = [data.part(split, kept, selecting=split != "test", keep_leaked=keep_leaked) for split in splits]
    if choosing.left_out:
        log.warning(
            "Left out of %s: %d samples seen in training, or from such patients.", data.wanted, choosing.left_out
        )
    return gathered, choosing


def screen_duplicates(scored: Scored, validation: Evaluator) -> Scored:
    """Drop the same weights under another digest, such as a checkpoint and its export. Equal logits point to them."""
    scored = confirm(scored, validation, lambda scored: chain(*_alike(scored)))
    for first, second in _alike(scored):
        if first in scored.ingredients and second in scored.ingredients:
            one, other = validation.read(first), validation.read(second)
            if all(one[key].equal(other[key]) for key in one if one[key].is_floating_point()):
                scored = scored.without([second], Duplicate(first))
    return scored


def screen_basins(scored: Scored, validation: Evaluator, tau: float | None) -> Scored:
    """One midpoint test for each run, between its best snapshot and the first run's."""
    if len(_runs(scored, validation)) > 1:
        scored = confirm(scored, validation, lambda scored: _runs(scored, validation))
    (first, _), *others = _runs(scored, validation).items()
    for best, run in others:
        result = midpoint(Line(validation, first, best, scored.scores), tau)
        if not result.shared_basin:
            scored = scored.without(run, OtherBasin(first, result))
    return scored


def _alike(scored: Scored) -> list[tuple[Ingredient, Ingredient]]:
    pairs = combinations(scored.ingredients, 2)
    return [(a, b) for a, b in pairs if np.allclose(scored.scores[a], scored.scores[b], rtol=0, atol=1e-4)]


def _runs(scored: Scored, validation: Evaluator) -> dict[Ingredient, list[Ingredient]]:
    """Each run's snapshots, under its best. Independent legs are runs of their own."""
    runs: dict[tuple[Origin, str | None], list[Ingredient]] = {}
    for item in scored.ingredients:
        runs.setdefault((item.origin, item.start.digest if item.start else None), []).append(item)
    return {run[best_single(scored.logits(run), validation.criterion)]: run for run in runs.values()}
