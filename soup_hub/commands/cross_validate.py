"""`cross_validate()`: plan the folds, train and brew each, pool their predictions, make one model, publish it."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from soup_hub.brewing.calibration import check_clinical
from soup_hub.brewing.destinations import check_output, check_replacing
from soup_hub.brewing.kept_settings import Kept, keep, soup_in
from soup_hub.commands.brew import Soup, brew, brew_settings
from soup_hub.commands.train import Run, train_prepared
from soup_hub.cross_validation.final_model import agreed_settings, final_model
from soup_hub.cross_validation.index import FoldsFolder
from soup_hub.cross_validation.out_of_fold import pool_folds, predict_folds
from soup_hub.cross_validation.planning import Plan, make_plan
from soup_hub.cross_validation.writing import write_final
from soup_hub.hub.destination import Destination
from soup_hub.options.brewing import CrossValidateOptions
from soup_hub.options.keywords import several, takes
from soup_hub.processes import join, on_main
from soup_hub.publishing.pushing import check_before_work, check_publishable, push_folder
from soup_hub.publishing.terms import check_vouched, terms_of
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames
from soup_hub.report.mistakes import is_page, outdated, write_mistakes
from soup_hub.report.predictions import check_predictions_file, write_predictions
from soup_hub.report.result import Result
from soup_hub.report.wording import decision_caption
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.extras import load_metrics
from soup_hub.sources.loading import open_model
from soup_hub.store.disk import exclusive, write_bytes
from soup_hub.store.files import FOLDS_INDEX, SOUP_FOLDER
from soup_hub.store.results import Evaluation
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import Fold
from soup_hub.studies.report_folder import read_figures
from soup_hub.training.run_folder import RunFolder
from soup_hub.training.starting import check_start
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
    wanted = Destination(options.push_to_hub, options.public, options.share_hashes) if options.push_to_hub else None
    destination = on_main(lambda: wanted and check_before_work(wanted, "soup"))
    kept = on_main(lambda: keep(options, folder.soup, destination))
    options = kept.applied_to(options)
    if not (folder.path / FOLDS_INDEX).is_file():
        check_start(options)
    plan = make_plan(options, on_main(folder.begun))
    kept = on_main(lambda: _check_places(folder, plan, options, destination, kept))
    by_fold, positive = brew_settings(plan.brewing), check_clinical(options, plan.cohort)
    settings = by_fold.model_copy(update={"calibrate": options.calibrate})

    with ExitStack() as stack:
        on_main(lambda: stack.enter_context(exclusive(folder.path, inside=True)))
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
        on_main(lambda: _mark_outdated(folder, pooled.folds, options))
        record = on_main(lambda: write_final(folder.soup, final, pooled, plan, settings, options, kept))
        if (page := options.mistakes) is not None:
            shown = pooled.cohort, pooled.probabilities, plan.whole.config.preprocessing
            on_main(lambda: write_mistakes(Path(page), *shown, decision_caption(pooled.evaluation), pooled.predicted))
        url = on_main(lambda: push_folder(folder.soup, destination)) if destination else None
    assert record.cross_validation
    soup, made = (
        Soup(record.candidates, folder.soup, record, url, read_figures(folder.soup, record.figures)),
        record.cross_validation,
    )
    return CrossValidation(folder.path, record.evaluation, made.folds, made.test, soup, folder.predictions)


def _check_places(
    folder: FoldsFolder, plan: Plan, options: CrossValidateOptions, destination: Destination | None, kept: Kept
) -> Kept:
    """Refuse now what would stand in the way of the results. Returns `kept` with the `data_versions`."""
    check_output(folder.soup, [])
    check_predictions_file(folder.predictions, "Move it elsewhere.")
    labels, origins = plan.cohort.label_names, plan.whole.base.origins
    versions = check_replacing(folder.soup, labels, plan.cohort, origins, destination, options)
    if destination:
        run = plan.whole.record("", options.license)
        check_vouched(terms_of(run), kept.unvouched(terms_of(run)) if destination.public else ())
        check_publishable(destination, folder.soup, terms_of(run), run.architecture, run.data.hub_id)
    return replace(kept, data_versions=versions)


def _mark_outdated(folder: FoldsFolder, folds: Sequence[Fold], options: CrossValidateOptions) -> None:
    """A page beside the folds shows their soups' mistakes, which change only if those are brewed again."""
    old = soup_in(folder.soup)
    before = old.cross_validation.folds if old and old.cross_validation else folds
    if options.mistakes is None and [fold.digest for fold in before] != [fold.digest for fold in folds]:
        for page in list(filter(is_page, folder.path.glob("*"))):
            write_bytes(page, outdated(page))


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
