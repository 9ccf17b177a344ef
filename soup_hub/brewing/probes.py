"""The linear probe that a soup is compared with, and that takes its place where fine-tuning did harm."""

import logging
from dataclasses import replace

from soup_hub.brewing.comparisons import Treated
from soup_hub.brewing.gathering import Gathered, NoneLeft
from soup_hub.brewing.scores import Scored, confirm, score
from soup_hub.brewing.selection import PROBE, Choice, Tried
from soup_hub.methods.ranking import best_single
from soup_hub.models.averaging import Blend
from soup_hub.models.compatibility import mismatch
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.runs import RunRecord

log = logging.getLogger("soup_hub")


def against_probe(choice: Choice, *, competes: bool) -> Choice:
    """Fine-tuning usually wins, so the probe needs a lead. The soup was picked on these samples, so not a clear one."""
    validation = choice.validation
    if (probe := _best_probe(choice.scored, validation)) is None:
        return choice
    choice = replace(choice, probe=probe, soup_score=validation.criterion.score(choice.winner.logits))
    groups = validation.inputs.cohort.groups
    competes = competes and probe.ingredient.origin.whole_run  # whoever names a snapshot gets that snapshot
    if competes and validation.criterion.probably_better(probe.logits, choice.winner.logits, groups):
        return replace(choice, winner=Tried(Blend.uniform([PROBE]), {}, probe.logits))
    return choice


def _best_probe(scored: Scored, validation: Evaluator) -> Treated | None:
    """It keeps its own BatchNorm statistics, as its head was fitted on them."""

    def leader(probes: Scored) -> list[Ingredient]:
        return [probes.ingredients[best_single(probes.logits(), validation.criterion)]]

    try:
        probes = confirm(score(Gathered(_probes(scored)).require_any(), validation), validation, leader)
    except NoneLeft:
        return None
    (best,) = leader(probes)
    return Treated(best, {}, probes.scores[best])


def _probes(scored: Scored) -> tuple[Ingredient, ...]:
    """Those of the runs that passed screening: only their histories decide what the soup may be scored on."""
    ingredients, probes = {item.digest for item in scored.ingredients}, dict[str, Ingredient]()
    offered = dict.fromkeys(item.probe for item in scored.ingredients if item.probe)
    for probe in [probe for probe in offered if probe.origin.whole_run] or offered:  # those that may compete, if any
        run = probe.origin.record
        listed = isinstance(run, RunRecord) and any(snapshot.digest == probe.digest for snapshot in run.snapshots)
        if not listed or mismatch(probe.config, scored.ingredients[0].config):
            log.warning("%s is not the probe that its run made; going on without it.", probe.shown)
        elif probe.digest not in ingredients:
            probes.setdefault(probe.digest, probe)
    return tuple(probes.values())
