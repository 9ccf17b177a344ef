"""The models that a group's SOURCEs stand for, how independent they are, their soup and their curve."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame

from soup_hub.brewing import Gathered, Scored, score_confirmed, select
from soup_hub.brewing.comparisons import choose_statistics
from soup_hub.data.inputs import EvalSet
from soup_hub.data.leaks import Scorable
from soup_hub.data.split_data import SplitData
from soup_hub.metrics.intervals import finite
from soup_hub.models.building import label_order
from soup_hub.models.compatibility import mismatch
from soup_hub.options.shared import BatchNorm, SelectBy
from soup_hub.options.studies import Members
from soup_hub.report.description import Table
from soup_hub.report.text import encodable
from soup_hub.report.wording import decimal, plural
from soup_hub.scoring.barriers import Line, midpoint
from soup_hub.scoring.ensembles import model_logits
from soup_hub.scoring.evaluator import Evaluator, ingredient_logits
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import RunRecord, Snapshot, TrainSettings
from soup_hub.studies.subsets import Curve, ensemble_curve
from soup_hub.tasks.classification import CLASSIFICATION


def snapshot_of(model: Ingredient) -> Snapshot | None:
    record = model.origin.record
    snapshots = record.snapshots if isinstance(record, RunRecord) else ()
    return next((snapshot for snapshot in snapshots if snapshot.digest == model.digest), None)


def by_leg(models: Iterable[Ingredient]) -> list[list[Ingredient]]:
    """Snapshots of one training together, however they were named. A model with no run is a leg of its own."""
    legs: dict[tuple[str, str], list[Ingredient]] = {}
    for model in models:
        record = model.origin.record
        legs.setdefault((record.id if isinstance(record, RunRecord) else model.digest, model.leg), []).append(model)
    return list(legs.values())


def best_snapshot(leg: Sequence[Ingredient]) -> Ingredient:
    """By the validation scores in the run's index, as `@best` is."""

    def rank_key(model: Ingredient) -> tuple[float, float]:
        snapshot = snapshot_of(model)
        return snapshot.rank_key if snapshot else (0, 0)

    return max(reversed(leg), key=rank_key)


def pick(sources: Sequence[Sequence[Ingredient]], members: Members) -> list[Ingredient]:
    """From each SOURCE's models. Equal weights count once."""
    legs = [leg for models in sources for leg in by_leg(models)]
    if members == "auto":
        members = "best" if len({leg[-1].digest for leg in legs}) > 1 else "all"
    picked = [model for leg in legs for model in {"best": [best_snapshot(leg)], "last": leg[-1:], "all": leg}[members]]
    return list({model.digest: model for model in picked}.values())


def independence(models: Sequence[Ingredient]) -> str:
    """Whether the models were trained independently, as the curve assumes."""
    caveat = "so gain and spread are likely to be smaller than those of independent models"
    if len(by_leg(models)) < len(models):
        return f"The members are not independent: several are snapshots of one training, {caveat}."
    starts: Counter[str] = Counter()
    seeds: Counter[tuple[str, str]] = Counter()
    for model in models:
        if isinstance(run := model.origin.record, RunRecord) and isinstance(run.settings, TrainSettings):
            # A start that is only the published backbone has learnt nothing from this data.
            if model.start and (run.settings.warmup_epochs or model.start.digest == run.base_digest):
                starts[model.start.digest] += 1
            seeds[run.architecture, model.leg.partition("-seed")[2] or str(run.settings.seed[0])] += 1
    if max(starts.values(), default=0) > 1:
        return f"The members are not independent: several left from one warm-up, {caveat}. Train with --independent."
    if max(seeds.values(), default=0) > 1:
        return f"The members are not independent: several were trained with one seed, {caveat}."
    if seeds.total() < len(models):
        return "Some members have no run's record, so whether they were trained independently is unknown."
    return "The members were trained independently."


class MemberScorer:
    """Scores groups of models on `part`, as a soup and one by one. Both draw on one validation of the members."""

    def __init__(self, data: SplitData, part: Scorable, batchnorm: BatchNorm, select_by: SelectBy) -> None:
        self._data, self._part, self._batchnorm, self._select_by = data, part, batchnorm, select_by
        self._known: dict[tuple[Ingredient, ...], Scored] = {}
        self._last: tuple[ModelConfig, Evaluator, EvalSet] | None = None  # only one, as each holds decoded images

    def soup(self, models: Sequence[Ingredient], tau: float | None = None) -> tuple[NDArray[np.float64] | None, str]:
        """The (N, C) probabilities of the models' mean, or None; and a sentence on how or why not."""
        first = models[0]
        for model in models[1:]:
            if reason := mismatch(model.config, first.config):
                return None, f"There is no soup: beside {first.shown}, {model.shown} has {reason}."
        scored, validation, inputs = self._validated(tuple(models))
        anchor, *others = map(best_snapshot, by_leg(models))
        for model in others:  # brew's screening, for each leg against the first
            result = midpoint(Line(validation, anchor, model, scored.scores), tau)
            if not result.shared_basin:
                return None, (
                    f"There is no soup: {model.shown} is in another basin than {anchor.shown} "
                    f"(halfway, the {result.measure} rises by {result.barrier:.3f}; the limit is {result.tau:.3f})."
                )
        choice = select(scored, validation, "uniform")
        logits = validation.scorer.logits(choice.fuse(), inputs)
        kind = "refreshed" if choice.winner.refreshed else "averaged"
        treatment = f", with {kind} BatchNorm statistics" * validation.has_batchnorm
        note = f"The members share a basin. The soup is the mean of them all{treatment}."
        return CLASSIFICATION.probabilities(logits), note

    def members(self, models: Sequence[Ingredient], *, as_saved: bool = False) -> tuple[NDArray[np.float64], list[str]]:
        """(M, N, C), each model with a soup's choice of BatchNorm statistics; and a note if any is refreshed."""
        data, part = self._data, self._part
        if as_saved or self._batchnorm == "average":
            order = label_order(models[0].config, part.cohort.label_names)
            return CLASSIFICATION.probabilities(model_logits(models, part.cohort, whole=data.cohort)[:, :, order]), []
        logits, refreshed = [], 0
        for _, alike in groupby(models, lambda model: model.config):
            members = tuple(alike)
            scored, validation, inputs = self._validated(members)
            for model in members:
                statistics = choose_statistics(model, scored.scores[model], validation).statistics
                logits.append(ingredient_logits(model, validation.scorer, inputs, statistics=statistics))
                refreshed += bool(statistics)
        note = f"BatchNorm statistics are refreshed for {refreshed} of the {len(models)} members, by a soup's rule."
        return CLASSIFICATION.probabilities(np.stack(logits)), [note] if refreshed else []

    def _validated(self, models: tuple[Ingredient, ...]) -> tuple[Scored, Evaluator, EvalSet]:
        """Their validation logits, what measured them, and `part` as their input."""
        config = models[0].config
        if self._last is None or self._last[0] != config:
            validation = _validation(config, self._data, self._part, self._batchnorm, self._select_by)
            self._last = config, validation, EvalSet(self._part.cohort, validation.config.preprocessing)
        _, validation, inputs = self._last
        if models not in self._known:
            self._known[models] = score_confirmed(Gathered(models), validation)
        return self._known[models], validation, inputs


def _validation(
    config: ModelConfig, data: SplitData, part: Scorable, batchnorm: BatchNorm, select_by: SelectBy
) -> Evaluator:
    if (data.cohort.split("validation").labels >= 0).any():
        part = data.part("validation", selecting=True, keep_leaked=part.status == "leaked")
    elif batchnorm == "auto":  # the scored samples may not choose the treatment
        batchnorm = "average"
    config = config.model_copy(update={"label_names": data.cohort.label_names})
    return Evaluator(config, part.cohort, data.cohort, batchnorm, select_by=select_by)


@dataclass(frozen=True)
class Group:
    name: str
    members: tuple[str, ...]
    member_roc_auc: tuple[float, ...]
    curve: Curve
    soup_roc_auc: float | None  # None unless the members share a basin
    notes: tuple[str, ...]  # on independence and the soup


def measure_group(
    name: str,
    members: Sequence[str],
    scores: NDArray[np.float64],
    soup: NDArray[np.float64] | None,
    labels: NDArray[np.int64],
    notes: Sequence[str],
    *,
    sizes: Sequence[int],
    subsets: int,
    seed: int = 0,
) -> Group:
    """From the members' (M, N, C) and the soup's (N, C) probabilities."""
    if max(sizes) > len(members):
        notes = [
            *notes,
            f"Sizes over {len(members)} only repeat these models, so the curve levels off by construction.",
        ]
    return Group(
        name,
        tuple(members),
        tuple(CLASSIFICATION.figure("roc_auc", member, labels) for member in scores),
        ensemble_curve(scores, labels, sizes, subsets, seed),
        None if soup is None else finite(CLASSIFICATION.figure("roc_auc", soup, labels)),
        tuple(notes),
    )


def curve_table(groups: Sequence[Group]) -> Table:
    """ROC-AUC by size, as mean ± standard deviation."""
    rows = [
        [str(size), *(f"{decimal(group.curve.mean[row], 4)} ± {group.curve.std[row]:.4f}" for group in groups)]
        for row, size in enumerate(groups[0].curve.sizes)
    ]
    rows.append(["Soup", *(decimal(group.soup_roc_auc, 4) for group in groups)])
    rows.append(["Levels off at", *(str(group.curve.plateau) for group in groups)])
    return ["Ensemble size", *(f"{group.name} ({len(group.members)} models)" for group in groups)], rows


def curve_frame(groups: Sequence[Group]) -> DataFrame:
    rows = [
        (encodable(group.name), len(group.members), *point, group.curve.plateau, group.soup_roc_auc)
        for group in groups
        for point in zip(group.curve.sizes, group.curve.mean, group.curve.std, strict=True)
    ]
    return DataFrame(
        rows, columns=["group", "models", "size", "roc_auc_mean", "roc_auc_std", "plateau", "soup_roc_auc"]
    )


def member_frame(groups: Sequence[Group]) -> DataFrame:
    rows = [
        (encodable(group.name), encodable(member), area)
        for group in groups
        for member, area in zip(group.members, group.member_roc_auc, strict=True)
    ]
    return DataFrame(rows, columns=["group", "member", "roc_auc"])


def reading_curves(subsets: int, seed: int) -> str:
    return (
        f"For each size, {plural(subsets, 'subset')} of the members are drawn with replacement (seed {seed}), and each "
        "subset's probabilities are averaged. ROC-AUC is the mean over classes, each against the rest. The spread is "
        "over subsets on these samples; it is no interval for new data. A curve levels off at the smallest size that "
        "has 90% of the best size's gain over one model."
    )
