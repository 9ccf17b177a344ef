"""Soups against ensembles and single models, in one experiment. Validation chooses; the test split is only scored."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from soup_hub.brewing import Choice, Scored, gather, score_confirmed, select
from soup_hub.brewing.comparisons import best_of, choose_statistics
from soup_hub.data.inputs import EvalSet
from soup_hub.data.open_data import open_data
from soup_hub.methods import METHODS
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.building import build
from soup_hub.options.brewing import BrewOptions
from soup_hub.scoring.criterion import Criterion
from soup_hub.scoring.evaluator import Evaluator, ingredient_logits
from soup_hub.scoring.passes import measure_cost, memory_format
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.files import RUN_INDEX, parse_record
from soup_hub.store.results import Scope
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import Cost
from soup_hub.studies.experiments import ALWAYS_COMPARED, Experiment
from soup_hub.studies.interpolation import grid, interpolate
from soup_hub.studies.members import by_leg
from soup_hub.studies.plans import Soups
from soup_hub.studies.study_results import (
    BEST_SINGLE,
    DDWA_ENSEMBLE,
    DDWA_SOUP,
    Pair,
    Samples,
    SizedSoup,
    SoupMeasurements,
    Strategy,
    stored,
)
from soup_hub.studies.workspace import Workspace
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.tasks.task import Logits


def compare_strategies(experiment: Experiment, section: Soups, workspace: Workspace) -> SoupMeasurements:
    setup = experiment.setups[""]
    first = workspace.run(experiment, "", "cyclic", experiment.seed)
    peak = parse_record(RunRecord, (first / RUN_INDEX).read_bytes()).training.lr[0]  # a trial may have chosen it
    # Highest first, because the legs' shared warm-up takes the first rate, and so matches the cyclic run's.
    rates = sorted((float(f"{peak * factor:.6g}") for factor in section.rate_factors), reverse=True)
    runs = [first, workspace.run(experiment, "", "constant", experiment.seed, rates=rates)]
    gathered = gather(BrewOptions(runs))
    data = open_data(setup.options.dataset, setup.options, gathered.origins, "validation")
    validation, test = data.part("validation", selecting=True), data.part("test")
    evaluator = Evaluator(
        gathered.ingredients[0].config,
        validation.cohort,
        data.cohort,
        section.batchnorm,
        select_by=setup.settings.select_by,
    )
    scored = score_confirmed(gathered, evaluator)
    builder = _Strategies(scored, evaluator, EvalSet(test.cohort, evaluator.config.preprocessing), section)

    cyclic, *legs = by_leg(gathered.ingredients)
    constants = [builder.best(leg) for leg in reversed(legs)]
    ddwa = builder.ddwa(cyclic)
    strategies = [
        *(builder.ensemble(f"LR = {rate:g}", [pick]) for rate, pick in zip(reversed(rates), constants, strict=True)),
        builder.ensemble("LR-Ensemble", constants),
        builder.soup("LR-Aver-Soup", builder.choose(constants, "uniform")),
        builder.soup("CLR-Aver-Soup (SWA)", builder.choose(cyclic, "uniform")),
        builder.ensemble(DDWA_ENSEMBLE, builder.members(ddwa)),
        builder.soup(DDWA_SOUP, ddwa),
        builder.ensemble(BEST_SINGLE, [builder.best(cyclic)]),
        *(
            builder.soup(METHODS[method].title, builder.choose(cyclic, method))
            for method in section.methods
            if method not in ALWAYS_COMPARED
        ),
    ]
    ranked = [cyclic[index] for index in ddwa.ranking.order]
    pairs = {
        "First to second by DDWA": ranked[:2],
        "Lowest to highest constant rate": constants[:1] + constants[1:][-1:],
    }
    return SoupMeasurements(
        runs=tuple(run.name for run in runs),
        select_by=setup.settings.select_by,
        test=Samples.of(test),
        validation=validation.scope,
        strategies=tuple(strategies),
        ranking=tuple(item.model_copy(update={"name": item.name.rpartition("/")[2]}) for item in ddwa.ranked()),
        sizes=tuple(builder.sized(ranked[:size], ddwa) for size in spread_sizes(len(ranked), section.soup_sizes)),
        pairs=tuple(
            builder.pair(name, ends, experiment.path_points, validation.scope)
            for name, ends in pairs.items()
            if experiment.path_points and len(ends) == 2
        ),
        cost=builder.cost(ddwa),
    )


def spread_sizes(largest: int, count: int) -> list[int]:
    """`count` different sizes from 1 to `largest`, closer together where they are small."""
    sizes: list[int] = []
    for size in np.geomspace(1, largest, min(count, largest)):
        sizes.append(max(round(size), sizes[-1] + 1 if sizes else 1))
    return sizes


class _Strategies:
    """Builds each strategy on validation, and scores it on test, once for each set of weights."""

    def __init__(self, scored: Scored, validation: Evaluator, test: EvalSet, section: Soups) -> None:
        self._scored, self._validation, self._test, self._section = scored, validation, test, section
        self._uniform: dict[tuple[frozenset[Ingredient], bool], Logits] = {}
        self._singles = {item: choose_statistics(item, scored.scores[item], validation) for item in scored.ingredients}

    def best(self, snapshots: Sequence[Ingredient]) -> Ingredient:
        return best_of([self._singles[item] for item in snapshots], self._validation).ingredient

    def members(self, choice: Choice) -> list[Ingredient]:
        """A soup of one is the best single. Here that is the best of all, as every snapshot is at hand."""
        return choice.members if len(choice.members) > 1 else [self.best(choice.scored.ingredients)]

    def choose(self, snapshots: Sequence[Ingredient], method: str, top: str | None = None) -> Choice:
        scored = replace(self._scored, ingredients=tuple(snapshots))
        return select(scored, self._validation, method, top, self._section.ranking)

    def ddwa(self, snapshots: Sequence[Ingredient]) -> Choice:
        """brew lets the best single snapshot win. Here that has its own row, and would hide a failed soup."""
        choice = self.choose(snapshots, "ddwa", self._section.top)
        soups = [tried for tried in choice.tried if len(tried.blend.members) > 1]
        if len(choice.members) > 1 or not soups:
            return choice
        best = min(soups, key=lambda tried: self._validation.criterion.loss(tried.logits))
        again = self.choose(snapshots, "ddwa", str(len(best.blend.members)))
        return replace(again, tried=choice.tried + again.tried)

    def ensemble(self, name: str, members: Sequence[Ingredient]) -> Strategy:
        logits = np.stack([self._single(member) for member in members])
        scores = CLASSIFICATION.combine(logits, self._section.combine if len(members) > 1 else "mean")
        return _strategy(name, members, any(self._singles[member].statistics for member in members), scores)

    def soup(self, name: str, choice: Choice) -> Strategy:
        if len(choice.members) == 1:
            return self.ensemble(name, self.members(choice))
        if choice.winner.blend == Blend.uniform(choice.winner.blend.members):
            logits = self._mean_on_test(choice.members, choice.winner.refreshed, None)
        else:
            logits = self._validation.scorer.logits(choice.fuse(), self._test)
        return _strategy(name, choice.members, choice.winner.refreshed, CLASSIFICATION.probabilities(logits))

    def sized(self, members: Sequence[Ingredient], ddwa: Choice) -> SizedSoup:
        """A blend has the BatchNorm treatment of the chosen soup, and a lone snapshot its own."""
        evaluator, size, criterion = self._validation, len(members), self._validation.criterion
        refreshed, logits = ddwa.winner.refreshed, np.stack([self._singles[item].logits for item in members])
        tried = {(trial.size, trial.batchnorm == "refresh"): trial.score for trial in ddwa.trials}
        validation = criterion.score(logits[0]) if size == 1 else tried.get((size, refreshed))
        state = None
        if validation is None:
            state = self._mean(members, refreshed)
            validation = criterion.score(evaluator.run(state))
        return SizedSoup(
            size=size,
            validation=validation,
            test=Criterion(criterion.task, self._test.cohort.labels, criterion.select_by).score(
                self._mean_on_test(members, refreshed, state)
            ),
            ensemble_validation=CLASSIFICATION.figure(
                metric_name(criterion.select_by),
                CLASSIFICATION.combine(logits, self._section.combine),
                evaluator.labels,
            ),
        )

    def pair(self, name: str, ends: Sequence[Ingredient], points: int, scope: Scope) -> Pair:
        start, end = ends
        path = interpolate(self._validation, end, start, grid(None if points == 7 else points))
        return Pair(name=name, ends=(_snapshot(start), _snapshot(end)), scope=scope, path=path)

    def cost(self, choice: Choice) -> Cost:
        config, scorer = self._validation.config, self._validation.scorer
        model = build(config).to(scorer.device, memory_format=memory_format(config)).eval()  # type: ignore[call-overload]
        model.load_state_dict(choice.fuse())
        return measure_cost(model, scorer, self._test, len(choice.members))

    def _single(self, snapshot: Ingredient) -> Logits:
        statistics = self._singles[snapshot].statistics
        return ingredient_logits(snapshot, self._validation.scorer, self._test, statistics=statistics)

    def _mean(self, members: Sequence[Ingredient], refreshed: bool) -> State:
        state = fuse(Blend.uniform(range(len(members))), lambda index: members[index].read())
        return self._validation.refreshed(state) if refreshed else state

    def _mean_on_test(self, members: Sequence[Ingredient], refreshed: bool, state: State | None) -> Logits:
        if len(members) == 1:
            return self._single(members[0])
        if (key := (frozenset(members), refreshed)) not in self._uniform:
            self._uniform[key] = self._validation.scorer.logits(state or self._mean(members, refreshed), self._test)
        return self._uniform[key]


def _snapshot(ingredient: Ingredient) -> str:
    return ingredient.name.rpartition("/")[2]


def _strategy(name: str, members: Sequence[Ingredient], refreshed: bool, scores: NDArray[np.float64]) -> Strategy:
    names = tuple(map(_snapshot, members))
    return Strategy(name=name, members=names, refreshed=refreshed, probabilities=stored(scores, name))
