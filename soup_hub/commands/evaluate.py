"""`evaluate()`: a model's figures on samples that it has not seen."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import soup_hub.report.result  # noqa: F401  (gives an Evaluation its repr and its frames)
from soup_hub.brewing.calibration import assumed_by, check_clinical
from soup_hub.brewing.comparing_later import with_comparisons
from soup_hub.data.cohort import Cohort
from soup_hub.data.images.intensities import fit_preprocessing
from soup_hub.errors import SoupError
from soup_hub.options.evaluation import EvaluateOptions
from soup_hub.options.keywords import several, takes
from soup_hub.processes import join, on_main
from soup_hub.report.cards import draw_evaluation
from soup_hub.report.mistakes import write_mistakes
from soup_hub.report.predictions import check_predictions_file, write_predictions
from soup_hub.report.wording import decision_caption
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.clinical import decisions_on, figures_on
from soup_hub.scoring.ensembles import open_models
from soup_hub.scoring.extras import load_metrics
from soup_hub.scoring.thresholds import as_soup
from soup_hub.scoring.unseen import chosen_by, joint_scores, own_positive, threshold_for, unseen_part
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.output_folder import ReportFolder
from soup_hub.store.results import Evaluation, members_of
from soup_hub.tasks import task_of


@takes(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Evaluation:
    """Returns the figures. A soup's are set beside those of its best ingredient, its ensemble and the probe."""
    join()
    sources, extra = several(options.ingredient), several(options.metric)
    load_metrics(extra)
    plots = _check_outputs(options)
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
    select_by = task_of(part.cohort).metric(options.select_by or chosen_by(members))
    stored = own_positive(members)
    positive = check_clinical(
        options, part.cohort, stored if members_of(stored or "", part.cohort.label_names) else None
    )

    scores = joint_scores(members, part.cohort, data, options)
    chose = any(np.isin(part.cohort.ids, history.selected.samples).any() for history in data.histories.values())
    threshold, picked_here = threshold_for(members, data, part.cohort, scores, positive, chose, options)
    clinical = figures_on(
        part.cohort, scores, positive, threshold, picked_here=picked_here, subgroups=several(options.subgroup)
    )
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
        evaluation = with_comparisons(assessed, members[0], soup, sources, part.cohort, data.cohort)
    else:
        evaluation = assessed()

    on_main(lambda: _write_outputs(evaluation, members, data.cohort, part.cohort, scores, plots, options))
    return evaluation


def _check_outputs(options: EvaluateOptions) -> ReportFolder | None:
    """Refuse now what could not be written after the work. Returns the folder for plots."""
    if options.predictions is not None:
        check_predictions_file(Path(options.predictions))
    if options.plots is None:
        return None
    beside = [Path(file).name for file in (options.predictions, options.mistakes) if file is not None]
    plots = ReportFolder(Path(options.plots), "evaluate", kept=beside)
    on_main(plots.check)
    return plots


def _write_outputs(
    evaluation: Evaluation,
    members: Sequence[Ingredient],
    whole: Cohort,
    scored: Cohort,
    scores: NDArray,
    plots: ReportFolder | None,
    options: EvaluateOptions,
) -> None:
    if plots:  # first, as the other files may go into its folder
        with plots.replacing() as draft:
            balanced = {assumed_by(model) for model in members} == {"equal"}
            draw_evaluation(draft, evaluation, scores, scored.labels, balanced=balanced)
    assert evaluation.clinical
    predicted, caption = decisions_on(scored, scores, evaluation.clinical), decision_caption(evaluation)
    if options.predictions is not None:
        write_predictions(Path(options.predictions), scored, scores, predicted)
    if options.mistakes is not None:
        preprocessing = fit_preprocessing(whole, members[0].config.preprocessing)
        write_mistakes(
            Path(options.mistakes), scored, scores, preprocessing, caption, predicted, dict.fromkeys(members, True)
        )
