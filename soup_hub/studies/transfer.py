"""Ensembles of independent models from each kind of start, in one experiment."""

from collections.abc import Sequence
from dataclasses import replace

from soup_hub.data.leaks import Scorable
from soup_hub.data.open_data import open_data
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_source
from soup_hub.studies.experiments import Experiment
from soup_hub.studies.interpolation import grid, interpolate
from soup_hub.studies.members import MemberScorer, best_snapshot, independence, snapshot_of
from soup_hub.studies.plans import Ensembles
from soup_hub.studies.study_results import EnsembleMeasurements, GroupMeasurements, Pair, Samples, stored
from soup_hub.studies.workspace import Workspace

Leg = Sequence[Ingredient]


def compare_starts(experiment: Experiment, section: Ensembles, workspace: Workspace) -> EnsembleMeasurements:
    trained = {name: _train_group(experiment, section, name, workspace) for name in experiment.setups}
    options = next(iter(experiment.setups.values())).options
    origins = [leg[0].origin for _, legs in trained.values() for leg in legs]
    data = open_data(options.dataset, options, origins, "test")
    test = data.part("test")
    groups, pairs = [], []
    for name, (gamma, legs) in trained.items():
        members = [_member(leg, section) for leg in legs]
        select_by = experiment.setups[name].settings.select_by
        scorer = MemberScorer(data, test, section.batchnorm, select_by)
        (scores, on_members), (soup, on_soup) = scorer.members(members), scorer.soup(members)
        notes = [independence(members), on_soup, *on_members]
        if len(section.gammas) > 1:
            notes.append(f"Gamma is {gamma:g}, which gave the first seed the lowest validation loss.")
        if experiment.path_points:
            ends = {f"{name} to {name}": (members[0], members[1])}
            if leg := next((leg for leg in legs if best_snapshot(leg) is not leg[-1]), None):
                ends[f"{name}: best to last"] = best_snapshot(leg), leg[-1]
            elif len(legs[0]) > 1:
                ends[f"{name}: second best to last"] = best_snapshot(legs[0][:-1]), legs[0][-1]
                notes.append("Every model's last snapshot is its best, so that path starts from the second best.")
            evaluator = Evaluator(members[0].config, test.cohort, data.cohort, section.batchnorm, select_by=select_by)
            pairs += [_pair(title, *two, evaluator, test, experiment.path_points) for title, two in ends.items()]
        groups.append(
            GroupMeasurements(
                name=name,
                gamma=gamma,
                members=tuple(member.shown for member in members),
                probabilities=tuple(stored(each, name) for each in scores),
                soup=None if soup is None else stored(soup, f"the soup of {name}"),
                notes=tuple(notes),
            )
        )
    return EnsembleMeasurements(test=Samples.of(test), groups=tuple(groups), pairs=tuple(pairs))


def _train_group(
    experiment: Experiment, section: Ensembles, group: str, workspace: Workspace
) -> tuple[float | None, list[Leg]]:
    """The first seed is trained with every gamma, and the other seeds with the best one."""

    def train_one(seed: int, gamma: float | None) -> Leg:
        run = workspace.run(experiment, group, section.schedule, seed, gamma=gamma)
        # A report may be shared, so it shows no local path.
        return [replace(snapshot, shown=snapshot.name) for snapshot in open_source(run, alias=f"seed{seed}")]

    def validation_loss(leg: Leg) -> float:
        snapshot = snapshot_of(_member(leg, section))
        assert snapshot is not None and snapshot.loss is not None
        return snapshot.loss

    gammas: Sequence[float | None] = section.gammas if section.schedule == "step" else [None]
    trials = {gamma: train_one(experiment.seed, gamma) for gamma in gammas}
    gamma = min(trials, key=lambda each: validation_loss(trials[each]))
    return gamma, [trials[gamma], *(train_one(experiment.seed + offset, gamma) for offset in range(1, section.models))]


def _member(leg: Leg, section: Ensembles) -> Ingredient:
    return best_snapshot(leg) if section.members == "best" else leg[-1]


def _pair(name: str, start: Ingredient, end: Ingredient, evaluator: Evaluator, test: Scorable, points: int) -> Pair:
    path = interpolate(evaluator, end, start, grid(points))
    return Pair(name=name, ends=(start.shown, end.shown), scope=test.scope, path=path)
