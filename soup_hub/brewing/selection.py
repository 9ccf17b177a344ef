"""From scored ingredients to one recipe. Only validation has a say."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from soup_hub.brewing.comparisons import Comparisons, ValidatedModel, best_of, choose_statistics
from soup_hub.brewing.gathering import Gathered, NoneLeft
from soup_hub.brewing.scores import Scored, confirm, score
from soup_hub.errors import SoupError
from soup_hub.methods import METHODS
from soup_hub.methods.pool import Pool
from soup_hub.methods.ranking import Ranking, best_blend, best_single, rank, ranks_of, top_count
from soup_hub.models.adapters import stacked
from soup_hub.models.averaging import START, Blend, State, fuse
from soup_hub.models.building import parameter_keys
from soup_hub.models.compatibility import mismatch
from soup_hub.scoring.barriers import rise
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import Candidate, Trial
from soup_hub.tasks.task import Logits

log = logging.getLogger("soup_hub")

PROBE = START - 1  # in a blend, the index of the linear probe


@dataclass(frozen=True)
class ScoredBlend:
    blend: Blend
    statistics: State  # refreshed BatchNorm statistics; empty where they are averaged
    logits: Logits

    @property
    def refreshed(self) -> bool:
        return bool(self.statistics)


@dataclass(frozen=True)
class Choice:
    scored: Scored  # a blend's indices are into its ingredients
    validation: Evaluator
    ranking: Ranking
    winner: ScoredBlend
    tried: tuple[ScoredBlend, ...]
    probe: ValidatedModel | None = None
    soup_score: float | None = None  # of the winner before it met the probe
    with_ensemble: bool = False

    @property
    def members(self) -> list[Ingredient]:
        return [self._model(index) for index in self.winner.blend.members]

    @property
    def trials(self) -> tuple[Trial, ...]:
        return tuple(
            Trial(
                size=len(tried.blend.members),
                batchnorm="refresh" if tried.refreshed else "average",
                **self.validation.criterion.figures(tried.logits),
            )
            for tried in self.tried
        )

    def fuse(self) -> State:
        state = fuse(self.winner.blend, lambda index: self.validation.read(self._model(index)))
        return {**state, **self.winner.statistics}

    def as_adapter(self) -> State:
        """The same model, unmerged."""
        config = self.validation.config
        return stacked(self.winner.blend, lambda index: self._model(index).unmerged(config.label_names), config)

    @cached_property
    def comparisons(self) -> Comparisons:
        """The best single ingredient, the ensemble and the probe."""
        return Comparisons(self._best_single, self._validated_members if self.with_ensemble else (), self.probe)

    @cached_property
    def _best_single(self) -> ValidatedModel:
        if len(self.members) == 1 and self.members[0] in self.scored.ingredients:
            return self._validated_members[0]
        best, winner = _best_single(self.scored, self.validation), self.winner
        averaged = [each.logits for each in self.tried if each.blend == winner.blend and not each.refreshed]
        if winner.refreshed and all(self.validation.criterion.clearly_better(winner.logits, each) for each in averaged):
            return best_of([best, *self._validated_members], self.validation)  # a refresh may do as much for a member
        return best

    @cached_property
    def _validated_members(self) -> list[ValidatedModel]:
        if len(self.members) == 1:
            return [ValidatedModel(self.members[0], self.winner.statistics, self.winner.logits)]
        return _validated(self.scored, self.validation, self.members)

    def without_collapse(self, tau: float | None, *, size_is_open: bool) -> "Choice":
        """A soup that is clearly worse than its worst member gives way to the best single, or else is refused."""
        criterion, best = self.validation.criterion, self._best_single

        def is_below(other: Logits) -> bool:
            excess, limit = rise(criterion, self.winner.logits, other, other)
            return excess > max(tau or 0, limit)

        if not is_below(best.logits):  # which saves giving each member its statistics
            return self
        worst = max((each.logits for each in self._validated_members), key=lambda each: criterion.errors(each).mean())
        if not is_below(worst):
            return self
        ours, theirs = (1 - criterion.errors(each).mean() for each in (self.winner.logits, worst))
        finding = f"The soup collapsed: it scores {ours:.1%} on validation, and its worst ingredient {theirs:.1%}."
        if not size_is_open:
            raise SoupError(f"{finding} Leave --method, --top and --batchnorm at their defaults.")
        log.warning("%s The best single ingredient takes its place.", finding)
        single = ScoredBlend(
            Blend.uniform([self.scored.ingredients.index(best.ingredient)]), best.statistics, best.logits
        )
        known = any((each.blend, each.refreshed) == (single.blend, single.refreshed) for each in self.tried)
        return replace(self, winner=single, tried=self.tried if known else (*self.tried, single))

    def ranked(self) -> tuple[Candidate, ...]:
        """The ingredients from the best down, each with its part in the recipe."""
        ranking, refreshed = self.ranking, [each.ingredient for each in self.comparisons.refreshed]
        figures = [self.validation.criterion.figures(self.scored.scores[item]) for item in self.scored.ingredients]
        accuracy_ranks = ranks_of(np.array([each["accuracy"] for each in figures]))
        return tuple(
            self._candidate(
                index,
                rank=place,
                refreshed=self.scored.ingredients[index] in refreshed,
                accuracy_rank=accuracy_ranks[index].item(),
                **figures[index],
                **{
                    key: getattr(ranking, key)[index].item()
                    for key in ("score_rank", "diversity", "diversity_rank", "front")
                },
            )
            for place, index in enumerate(ranking.order.tolist(), 1)
        )

    def start(self) -> Candidate | None:
        return self._candidate(START) if START in self.winner.blend.coefficients else None

    def probe_candidate(self) -> Candidate | None:
        return self._candidate(PROBE, **self.validation.criterion.figures(self.probe.logits)) if self.probe else None

    def _model(self, index: int) -> Ingredient:
        return self.probe.ingredient if self.probe and index == PROBE else _ingredient(self.scored, index)

    def _candidate(self, index: int, **fields: object) -> Candidate:
        ingredient, blend = self._model(index), self.winner.blend
        if ingredient.config.label_names != self.validation.config.label_names:
            fields["label_names"] = ingredient.config.label_names
        if index in blend.coefficients:
            fields["position"] = list(blend.coefficients).index(index)
            fields["coefficient"] = blend.coefficients[index]
            fields["tensor_coefficients"] = dict(blend.per_tensor.get(index, {}))
        return ingredient.candidate(**fields)


def size_is_open(method: str, top: str | None) -> bool:
    """Whether a single model may take the place of the average."""
    return top is None and method != "uniform"


def select(
    scored: Scored,
    validation: Evaluator,
    method: str,
    top: str | None = None,
    ranking: Literal["nds", "rank-sum"] = "nds",
) -> Choice:
    """Score the method's proposals, with the BatchNorm treatments that are allowed, and take the best."""
    criterion = validation.criterion

    def pool_of(scored: Scored) -> Pool:
        return Pool(
            logits=scored.logits(),
            criterion=criterion,
            legs=tuple(f"{scored.origins.index(item.origin)} {item.leg}" for item in scored.ingredients),
            parameters=parameter_keys(validation.config),
            read=lambda index: validation.read(_ingredient(scored, index)),
            run=validation.run,
            gradient=lambda state, rows: validation.scorer.gradient(state, validation.inputs, rows),
            top=top_count(top, len(scored.ingredients)),
            ranking=ranking,
        )

    def needed(scored: Scored) -> list[Ingredient]:
        pool = pool_of(scored)  # the best single goes on the card, so it is read too
        blended = [] if pool.top == 1 else METHODS[method].reads(pool)
        return [_ingredient(scored, index) for index in (best_single(pool.logits, criterion), *blended)]

    scored = confirm(scored, validation, needed)
    pool = pool_of(scored)
    scores = _BlendScores(pool, validation)
    blends = [blend for blend in METHODS[method].propose(pool) if len(blend.members) > 1]
    winner = scores.winner(blends) if blends else None
    leader = best_single(pool.logits, criterion)
    scores.add(ScoredBlend(Blend.uniform([leader]), {}, pool.logits[leader]))
    if winner is None or size_is_open(method, top):  # there is nothing to average, or the size is open
        best = _best_single(scored, validation)
        single = ScoredBlend(Blend.uniform([scored.ingredients.index(best.ingredient)]), best.statistics, best.logits)
        scores.add(single)
        # The single was picked on these samples, which flatters it, so it must be clearly better.
        if winner is None or criterion.better_for_patients(single.logits, winner.logits, errors=2):
            winner = single
    return Choice(scored, validation, rank(pool.logits, criterion, ranking), winner, scores.finite())


def against_probe(choice: Choice, *, competes: bool) -> Choice:
    """Fine-tuning usually wins, so the probe must gain. The soup was picked on these samples, so not clearly."""
    validation = choice.validation
    if (probe := _best_probe(choice.scored, validation)) is None:
        return choice
    choice = replace(choice, probe=probe, soup_score=validation.criterion.score(choice.winner.logits))
    competes = competes and probe.ingredient.origin.whole_run  # whoever names a snapshot gets that snapshot
    if competes and validation.criterion.better_for_patients(probe.logits, choice.winner.logits, errors=1):
        return replace(choice, winner=ScoredBlend(Blend.uniform([PROBE]), {}, probe.logits))
    return choice


class _BlendScores:
    """Scores each blend once, and remembers it for the record."""

    def __init__(self, pool: Pool, validation: Evaluator) -> None:
        self._pool, self._validation = pool, validation
        self._tried: list[ScoredBlend] = []

    def winner(self, blends: list[Blend]) -> ScoredBlend:
        mode = self._validation.batchnorm
        tried = [self.scored(blend, mode == "refresh") for blend in blends]
        leader = self.best(tried)
        if mode != "auto":
            return leader
        tried.append(self.scored(leader.blend, True))
        if self._pool.criterion.clearly_better(tried[-1].logits, leader.logits):  # averaged statistics misled
            tried += [self.scored(blend, True) for blend in blends]
        return self.best(tried)

    def best(self, tried: list[ScoredBlend]) -> ScoredBlend:
        sizes = [len(each.blend.members) for each in tried]
        return tried[best_blend([each.logits for each in tried], sizes, self._pool.criterion)]

    def scored(self, blend: Blend, refreshed: bool) -> ScoredBlend:
        if known := self._known(blend, refreshed):
            return known
        state = fuse(blend, self._pool.read)
        statistics = self._validation.statistics(state) if refreshed else {}
        return self.add(ScoredBlend(blend, statistics, self._pool.run({**state, **statistics})))

    def add(self, tried: ScoredBlend) -> ScoredBlend:
        if not self._known(tried.blend, tried.refreshed):
            self._tried.append(tried)
        return tried

    def _known(self, blend: Blend, refreshed: bool) -> ScoredBlend | None:
        return next((tried for tried in self._tried if (tried.blend, tried.refreshed) == (blend, refreshed)), None)

    def finite(self) -> tuple[ScoredBlend, ...]:
        return tuple(tried for tried in self._tried if np.isfinite(tried.logits).all())


def _validated(scored: Scored, validation: Evaluator, ingredients: Sequence[Ingredient]) -> list[ValidatedModel]:
    return [choose_statistics(item, scored.scores[item], validation) for item in ingredients]


def _best_single(scored: Scored, validation: Evaluator) -> ValidatedModel:
    """The leading ingredient. Each other costs a download and a refresh, so it needs a reason."""
    leader = scored.ingredients[best_single(scored.logits(), validation.criterion)]
    (best,) = _validated(scored, validation, [leader])
    if not validation.criterion.clearly_better(best.logits, scored.scores[leader]):
        return best
    scored = confirm(scored, validation, lambda scored: scored.ingredients)  # their statistics misled the ranking
    return best_of(_validated(scored, validation, scored.ingredients), validation)


def _ingredient(scored: Scored, index: int) -> Ingredient:
    if index != START:
        return scored.ingredients[index]
    start = scored.ingredients[0].start
    if start is None or any(item.start is None or item.start.digest != start.digest for item in scored.ingredients):
        raise SoupError(
            "This method needs ingredients that left from one start. Use the legs of one run, or runs trained with "
            "--model RUN@start, or choose another --method."
        )
    return start


def _best_probe(scored: Scored, validation: Evaluator) -> ValidatedModel | None:
    """It keeps its own BatchNorm statistics, as its head was fitted on them."""

    def leader(probes: Scored) -> list[Ingredient]:
        return [probes.ingredients[best_single(probes.logits(), validation.criterion)]]

    try:
        probes = confirm(score(Gathered(_probes(scored)).require_any(), validation), validation, leader)
    except NoneLeft:
        return None
    (best,) = leader(probes)
    return ValidatedModel(best, {}, probes.scores[best])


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
