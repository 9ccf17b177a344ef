"""`cross_validate()`: plan the folds, train and brew each, pool their predictions, make one model, publish it."""

import logging
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from soup_hub.brewing.calibration import check_clinical
from soup_hub.brewing.soup_folder import keep, soup_destination
from soup_hub.brewing.writing import Soup, written_soup
from soup_hub.commands.brew import brew_settings, brew_with
from soup_hub.cross_validation.final_model import agreed_model, final_model
from soup_hub.cross_validation.fold_runs import FoldRuns
from soup_hub.cross_validation.folds_folder import FoldsFolder
from soup_hub.cross_validation.out_of_fold import pool_folds
from soup_hub.cross_validation.planning import make_plans
from soup_hub.options.brewing import CrossValidateOptions
from soup_hub.options.keywords import several, takes
from soup_hub.options.shared import seconds_of
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import push_folder
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames
from soup_hub.report.mistakes import write_mistakes
from soup_hub.report.predictions import write_predictions
from soup_hub.report.result import Result
from soup_hub.report.wording import decision_caption
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.extras import load_metrics
from soup_hub.store.config import ModelConfig
from soup_hub.store.results import Evaluation
from soup_hub.store.soups import Fold
from soup_hub.training.deadline import Deadline

log = logging.getLogger("soup_hub")


@dataclass(frozen=True, repr=False)
class CrossValidation(Result):
    """It can be passed wherever a MODEL is expected, and then stands for the final model."""

    folder: Path
    evaluation: Evaluation  # of the folds' soups, pooled
    folds: tuple[Fold, ...]
    test: Evaluation | None  # of the final model, if the data has a test split
    soup: Soup  # the final model
    predictions: Path  # the CSV file

    def __fspath__(self) -> str:
        return os.fspath(self.soup)

    def describe(self) -> Description:
        return self.soup.describe().at(f"Each sample's prediction is in {self.predictions}")

    def frames(self) -> Frames:
        return self.soup.frames()


@takes(CrossValidateOptions)
def cross_validate(options: CrossValidateOptions) -> CrossValidation:
    """Returns the pooled figures, each fold's, and the final model."""
    deadline = Deadline.after(seconds_of(options.time_limit))
    join()
    folder = FoldsFolder(Path(options.output))
    on_main(folder.check)
    load_metrics(several(options.metric))
    destination = soup_destination(options)
    kept = on_main(lambda: keep(options, folder.soup, destination))
    options = kept.applied_to(options)
    plans = make_plans(options, on_main(folder.begun))
    plan = plans[0]  # they differ only in the model
    for each in plans:
        kept = on_main(partial(folder.check_places, each, options, destination, kept))
    by_fold, positive = brew_settings(plan.brewing), check_clinical(options, plan.cohort)
    settings = by_fold.model_copy(update={"calibrate": options.calibrate})

    with folder.held():
        keeps_snapshots = on_main(lambda: folder.begin(plans, by_fold, keep=options.keep_snapshots))
        folds = FoldRuns(folder, plans, deadline, keep=keeps_snapshots, retrains=options.final == "retrain")
        held_out = list(folds.held_out(partial(brew_with, figures=False)))
        subgroups, extra = several(options.subgroup), several(options.metric)
        pooled = pool_folds(
            held_out, plan.cohort, settings, positive, options.sensitivity, subgroups, extra, options.site_column
        )
        names = np.array(plan.sites)[pooled.numbers] if plan.sites else pooled.numbers
        on_main(
            lambda: write_predictions(folder.predictions, pooled.cohort, pooled.probabilities, pooled.predicted, names)
        )

        def evaluator(config: ModelConfig) -> Evaluator:
            return Evaluator(config, pooled.cohort, plan.cohort, options.batchnorm, select_by=settings.select_by)

        final = final_model(options.final, folds.soups, folds.runs, folds.retrain, pooled, evaluator, options.tau)
        place, compared = agreed_model(folds.runs)
        record = on_main(lambda: folder.write_final(final, pooled, plans[place], settings, options, kept, compared))
        if (page := options.mistakes) is not None:
            shown = pooled.cohort, pooled.probabilities, plan.whole.config.preprocessing
            caption = decision_caption(pooled.evaluation)
            scored = {soup: pooled.numbers == number for number, soup in enumerate(folds.soups)}
            on_main(lambda: write_mistakes(Path(page), *shown, caption, pooled.predicted, scored))
        url = on_main(lambda: push_folder(folder.soup.path, destination)) if destination else None
    if deadline.left < 0:
        log.warning("The time limit was passed by %.0f s, to leave a usable model from every fold.", -deadline.left)
    soup, made = written_soup(folder.soup.path, record, record.candidates, url), record.cross_validation
    assert made
    return CrossValidation(folder.path, record.evaluation, made.folds, made.test, soup, folder.predictions)
