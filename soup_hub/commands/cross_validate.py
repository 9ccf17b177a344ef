"""`cross_validate()`: plan the folds, train and brew each, pool their predictions, make one model, publish it."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from soup_hub.brewing.calibration import check_clinical
from soup_hub.brewing.soup_folder import keep, soup_destination
from soup_hub.brewing.writing import Soup, written_soup
from soup_hub.commands.brew import brew, brew_settings
from soup_hub.cross_validation.final_model import agreed_settings, final_model
from soup_hub.cross_validation.folds_folder import FoldsFolder
from soup_hub.cross_validation.out_of_fold import pool_folds, predict_folds
from soup_hub.cross_validation.planning import Plan, make_plan
from soup_hub.options.brewing import CrossValidateOptions
from soup_hub.options.keywords import several, takes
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
from soup_hub.sources.loading import open_model
from soup_hub.store.files import SOUP_FOLDER
from soup_hub.store.results import Evaluation
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import Fold
from soup_hub.training.run_folder import RunFolder
from soup_hub.training.running import Run, check_start, train_prepared
from soup_hub.training.trials import SharedFeatures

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
    join()
    folder = FoldsFolder(Path(options.output))
    on_main(folder.check)
    load_metrics(several(options.metric))
    destination = soup_destination(options)
    kept = on_main(lambda: keep(options, folder.soup, destination))
    options = kept.applied_to(options)
    if not folder.is_ours:
        check_start(options)
    plan = make_plan(options, on_main(folder.begun))
    kept = on_main(lambda: folder.check_places(plan, options, destination, kept))
    by_fold, positive = brew_settings(plan.brewing), check_clinical(options, plan.cohort)
    settings = by_fold.model_copy(update={"calibrate": options.calibrate})

    with folder.held():
        on_main(lambda: folder.begin(plan, by_fold))
        features = SharedFeatures(plan.whole)
        runs = [_finished_fold(number, folder, plan, features) for number in range(len(plan.folds))]
        soups = [open_model(folder.run(number) / SOUP_FOLDER) for number in range(len(plan.folds))]
        held_out = predict_folds(soups, plan.cohort)
        subgroups, extra = several(options.subgroup), several(options.metric)
        pooled = pool_folds(
            held_out, plan.cohort, settings, positive, options.sensitivity, subgroups, extra, options.site_column
        )
        names = np.array(plan.sites)[pooled.numbers] if plan.sites else pooled.numbers
        on_main(lambda: write_predictions(folder.predictions, pooled.cohort, pooled.probabilities, names))

        def retrain() -> Run:
            log.info("One more run, on all %d samples.", len(plan.whole.train))
            job = replace(plan.whole, settings=agreed_settings(runs))
            return train_prepared(job, (), replace(plan.training, output=folder.final_run), features)

        evaluator = Evaluator(
            plan.whole.config, pooled.cohort, plan.cohort, options.batchnorm, select_by=settings.select_by
        )
        final = final_model(options.final, soups, runs, retrain, pooled, evaluator, options.tau)
        record = on_main(lambda: folder.write_final(final, pooled, plan, settings, options, kept))
        if (page := options.mistakes) is not None:
            shown = pooled.cohort, pooled.probabilities, plan.whole.config.preprocessing
            on_main(lambda: write_mistakes(Path(page), *shown, decision_caption(pooled.evaluation), pooled.predicted))
        url = on_main(lambda: push_folder(folder.soup.path, destination)) if destination else None
    soup, made = written_soup(folder.soup.path, record, record.candidates, url), record.cross_validation
    assert made
    return CrossValidation(folder.path, record.evaluation, made.folds, made.test, soup, folder.predictions)


def _finished_fold(number: int, folder: FoldsFolder, plan: Plan, features: SharedFeatures) -> RunRecord:
    job, run = plan.folds[number], RunFolder(folder.run(number))
    done = on_main(lambda: folder.brewed(number)) is not None
    log.info("Fold %d (%d of %d)%s", number, number + 1, len(plan.folds), " was done before." if done else ":")
    if not done:
        stored = on_main(run.stored_settings)  # with what its trials chose
        settings, undecided = (stored, ()) if stored else (job.settings, plan.undecided)
        train_prepared(replace(job, settings=settings), undecided, replace(plan.training, output=run.path), features)
        brew(**vars(replace(plan.brewing, sources=run.path, dataset=job.data.cohort, output=run.path / SOUP_FOLDER)))
    record = run.earlier()
    assert record is not None
    return record
