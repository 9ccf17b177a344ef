"""`evaluate()`: a model's figures on samples that it has not seen."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import soup_hub.report.result  # noqa: F401  (gives an Evaluation its repr and its frames)
from soup_hub.brewing.calibration import assumed_by, check_clinical
from soup_hub.brewing.comparisons import Comparisons, best_of, choose_statistics, stored_comparisons
from soup_hub.data.cohort import Cohort
from soup_hub.data.images.intensities import fit_preprocessing
from soup_hub.data.leaks import Scorable, seen_rows, with_relatives
from soup_hub.data.open_data import open_data
from soup_hub.data.split_data import SplitData
from soup_hub.errors import SoupError
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.options.data import DataOptions
from soup_hub.options.evaluation import EvaluateOptions
from soup_hub.options.keywords import several, takes
from soup_hub.options.shared import SelectBy, Source
from soup_hub.processes import join, on_main
from soup_hub.report.cards import draw_evaluation
from soup_hub.report.mistakes import write_mistakes
from soup_hub.report.predictions import check_predictions_file, write_predictions
from soup_hub.report.wording import decision_caption
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import decisions_on, figures_on
from soup_hub.scoring.ensembles import common_labels, joint_probabilities, model_logits, open_models
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.extras import load_metrics
from soup_hub.scoring.thresholds import as_soup, decision_rule, pick_threshold, positive_units
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.pinned import find_ingredients, rival_candidates
from soup_hub.sources.split_from import open_split_from
from soup_hub.store.results import COMPARISONS, RIVALS, Difference, Evaluation, RivalName, Threshold
from soup_hub.store.soups import SoupRecord
from soup_hub.studies.report_folder import ReportFolder
from soup_hub.tasks import task_of

log = logging.getLogger("soup_hub")


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Returns the figures. A soup's are set beside those of its best ingredient, its ensemble and the probe."""
    join()
    sources, extra, predictions = several(options.ingredient), several(options.metric), options.predictions
    load_metrics(extra)
    if predictions is not None:
        check_predictions_file(Path(predictions))
    beside = [Path(file).name for file in (predictions, options.mistakes) if file is not None]
    plots = None if options.plots is None else ReportFolder(Path(options.plots), "evaluate", kept=beside)
    if plots:
        on_main(plots.check)
    members = open_models(options.models, GivenSettings.of(options))
    soup = as_soup(members)
    if sources and soup is None:
        raise SoupError("--ingredient needs one MODEL that is a soup, with the weights that its soup.json lists.")
    if sources and soup and soup.cross_validation:
        raise SoupError(
            "A cross-validated model has no best single ingredient to be compared with. Leave out --ingredient; "
            "to score the folds' ensemble, name their soups as the MODELS."
        )
    data, part = unseen_part(members, options.dataset, options, options.split, options.keep_leaked)
    stored = soup.evaluation.clinical.positive if soup and soup.evaluation.clinical else None
    if not soup and len(members) == 1 and (own := members[0].config.threshold):
        stored = own.positive
    positive = check_clinical(options, part.cohort, stored if stored in part.cohort.label_names else None)

    scores = _probabilities(members, part.cohort, data, options)
    chose = any(np.isin(part.cohort.ids, history.selected.samples).any() for history in data.histories.values())
    threshold, picked_here = _threshold(members, data, part.cohort, scores, positive, chose, options)
    clinical = figures_on(
        part.cohort, scores, positive, threshold, picked_here=picked_here, subgroups=several(options.subgroup)
    )
    select_by = options.select_by or _chosen_by(members)
    assessed = partial(
        assess,
        part,
        scores,
        select_by=select_by,
        extra=extra,
        used_for_selection=chose,
        clinical=clinical,
        whole=data.cohort,
        site_column=data.spec.site_column,
    )
    if soup and not soup.cross_validation:
        evaluation = _beside_rivals(assessed, members[0], soup, sources, part.cohort, data.cohort)
    else:
        evaluation = assessed()

    def write() -> None:
        if plots:  # first, as the other files may go into its folder
            with plots.replacing() as draft:
                balanced = {assumed_by(model) for model in members} == {"equal"}
                draw_evaluation(draft, evaluation, scores, part.cohort.labels, balanced=balanced)
        predicted, caption = decisions_on(part.cohort, scores, clinical), decision_caption(evaluation)
        if predictions is not None:
            write_predictions(Path(predictions), part.cohort, scores)
        if options.mistakes is not None:
            preprocessing = fit_preprocessing(data.cohort, members[0].config.preprocessing)
            write_mistakes(Path(options.mistakes), part.cohort, scores, preprocessing, caption, predicted)

    on_main(write)
    return evaluation


def _probabilities(members: Sequence[Ingredient], cohort: Cohort, data: SplitData, options: EvaluateOptions) -> NDArray:
    return joint_probabilities(
        task_of(cohort), model_logits(members, cohort, whole=data.cohort, cache=False), options.combine
    )


def _threshold(
    members: Sequence[Ingredient],
    data: SplitData,
    scored: Cohort,
    scores: NDArray,
    positive: str | None,
    chose: bool,
    options: EvaluateOptions,
) -> tuple[Threshold | None, bool]:
    """The one that is asked for, or else the model's own; and whether it was picked on the `scored` samples."""
    if options.sensitivity is None or positive is None:
        own = decision_rule(members)
        if own and (own.positive != positive or (chose and positive_units(scored, own.positive) < 2)):
            log.warning("The model's threshold, which is for %s, cannot be tested here.", own.positive)
            own = None
        return own, chose
    others = np.isin(data.cohort.splits, ["train", "validation", ""])
    unseen = others & ~seen_rows(data.cohort, data.histories.values())
    learned_all = any(model.origin.record and "validation" not in model.origin.record.data.sizes for model in members)
    if data.wanted in ("validation", "all") or not (unseen if learned_all else others).any():
        return pick_threshold(scored, scores, positive, options.sensitivity), True
    if not (data.cohort.splits == "validation").any():  # the data has its own test split, so nothing was cut
        data = open_data(
            options.dataset,
            options,
            list(data.histories),
            "validation",
            scored.label_names,
            split_from=open_split_from(options),
        )
    validation = data.part("validation", selecting=True, keep_leaked=options.keep_leaked).cohort
    related = data.cohort.ids[with_relatives(data.cohort, np.isin(data.cohort.ids, scored.ids))]
    validation = validation.take(~np.isin(validation.ids, related))
    if not positive_units(validation, positive):
        raise SoupError(
            f"--sensitivity picks its threshold on the validation split, which has no sample of {positive} from "
            "another patient than the scored ones. Leave it out."
        )
    return pick_threshold(
        validation, _probabilities(members, validation, data, options), positive, options.sensitivity
    ), False


def _beside_rivals(
    assessed: Callable[..., Evaluation],
    model: Ingredient,
    soup: SoupRecord,
    sources: Sequence[Source],
    scored: Cohort,
    whole: Cohort,
) -> Evaluation:
    alone = assessed()
    card = soup.evaluation
    repeats = not sources and _repeats(alone, card)
    if repeats and not soup.old_verdict and card.select_by == alone.select_by:
        if not soup.has_caveats and soup.chosen[1:]:
            log.warning(
                "The paired intervals are the card's, from 0.2.0, and can be too narrow. --ingredient renews them."
            )
        return alone.model_copy(update={name: getattr(card, name) for name in COMPARISONS})
    if compared := _compared(model, soup, sources, scored, whole):
        return assessed(compared)
    if repeats and not (soup.old_verdict and soup.batchnorm == "refresh"):  # its point figures are like for like
        return alone.model_copy(update=_without_verdicts(soup, alone.select_by))
    return alone


def unseen_part(
    models: Sequence[Ingredient], dataset: Any, options: DataOptions, split: str, keep_leaked: bool
) -> tuple[SplitData, Scorable]:
    """The samples of `split` that none of the models has seen, labelled in the first model's order."""
    origins = list(dict.fromkeys(model.origin for model in models))
    data = open_data(
        dataset,
        options,
        origins,
        split,
        common_labels(models),
        split_from=open_split_from(options),
        whole_if_new=split == "test",
    )
    part = data.part(data.wanted, selecting=split == "validation", keep_leaked=keep_leaked)
    return data, part


def _chosen_by(models: Sequence[Ingredient]) -> SelectBy:
    """The metric that the models' records agree on."""
    metric, *others = {model.origin.record.settings.select_by if model.origin.record else None for model in models}
    return "balanced-accuracy" if others or metric is None else metric


def _repeats(measured: Evaluation, card: Evaluation) -> bool:
    """Whether the card's comparisons are about these very samples, groups and predictions."""
    first, second = (
        (each.data_digest, each.group_column, each.groups, each.model.sparse_confusion) for each in (measured, card)
    )
    return first == second


def _without_verdicts(soup: SoupRecord, select_by: SelectBy) -> dict[str, object]:
    """The card's rivals, and how far each is behind. A paired interval would need their predictions."""
    card, metric, found = soup.evaluation, metric_name(select_by), dict[str, object]()
    for name in RIVALS:
        if rival := getattr(card, name):
            stated = getattr(card, f"versus_{name}")
            same = stated and stated.metric == select_by
            value = stated.value if same else getattr(card.model, metric) - getattr(rival, metric)
            found[name] = rival.model_copy(update={"intervals": {}}) if soup.old_verdict else rival
            found[f"versus_{name}"] = Difference(metric=select_by, value=value, interval=None, verdict=None)
    return found


def _compared(
    soup: Ingredient, record: SoupRecord, sources: Sequence[Source], scored: Cohort, whole: Cohort
) -> dict[RivalName, NDArray]:
    """The probabilities of the soup's rivals, or none if they cannot be had."""
    wanted = rival_candidates(record)
    if not sources and not all(item.repo for item in wanted):
        log.warning("To measure the soup against its ingredients on this data, name them with --ingredient.")
        return {}
    try:
        found = find_ingredients(soup, wanted, sources)
        rivals = (
            _treated_now(soup, record, found, whole) if record.old_verdict else stored_comparisons(soup, record, found)
        )
        return rivals.probabilities(Evaluator(soup.config, scored, whole).measure) if rivals else {}
    except SoupError as error:
        if sources:
            raise
        log.warning("The soup is scored without its ingredients: %s", error)
        return {}


def _treated_now(
    soup: Ingredient, record: SoupRecord, found: Sequence[Ingredient], whole: Cohort
) -> Comparisons | None:
    """Format 1 gave the rivals no choice of statistics. Only the splits that the soup's came from may make it."""
    if all(whole.split(split).digest == record.data.digests.get(split) for split in ("train", "validation")):
        validation = Evaluator(
            soup.config,
            whole.split("validation"),
            whole,
            record.settings.batchnorm,
            select_by=record.settings.select_by,
        )
        treated = [choose_statistics(item, validation.measure(item), validation) for item in found]
        return Comparisons(best_of(treated, validation), treated[1:])
    if record.batchnorm != "refresh":
        return stored_comparisons(soup, record, found)
    log.warning(
        "The soup is scored without its ingredients: it has refreshed BatchNorm statistics, and soup_hub 0.1.0 kept "
        "none for them. Brew it again for a fair comparison on this data."
    )
    return None
