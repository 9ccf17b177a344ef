"""The runs of a cross-validation: each fold's and the final one. They share its time, and leave what `verify` needs."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from soup_hub.cross_validation.final_model import Recipe, agreed_model, agreed_settings, retrained, voted_snapshots
from soup_hub.cross_validation.folds_folder import FoldsFolder
from soup_hub.cross_validation.out_of_fold import HeldOut, predict_folds, store_scores
from soup_hub.cross_validation.planning import Plan
from soup_hub.options.brewing import BrewOptions
from soup_hub.processes import on_main
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.loading import open_model
from soup_hub.store.files import SOUP_FOLDER
from soup_hub.store.runs import RunRecord, ingredients_of
from soup_hub.store.soups import SoupRecord
from soup_hub.training.deadline import Deadline
from soup_hub.training.run_folder import RunFolder, is_finished
from soup_hub.training.running import train_prepared
from soup_hub.training.trials import SharedFeatures, Trials

log = logging.getLogger("soup_hub")

# In a fold's time to train, and in its time to be brewed and scored
_FINAL_TRAINING, _FINAL_WRITING = 1.4, 2


class FoldRuns:
    def __init__(
        self, folder: FoldsFolder, plans: Sequence[Plan], deadline: Deadline, *, keep: bool, retrains: bool
    ) -> None:
        """Unless it is to `keep` them, snapshots go once they are used."""
        self._folder, self._plans, self._deadline, self._keep = folder, plans, deadline, keep
        self._features = [SharedFeatures(plan.whole) for plan in plans]
        self._final_share, self._brewing_time = _FINAL_TRAINING * retrains, 0.0
        self._trained_at: float | None = None  # of the fold in hand, if it was not done before
        self.runs: list[RunRecord] = []
        self.soups: list[Ingredient] = []

    def held_out(self, brew: Callable[[BrewOptions], object]) -> Iterator[HeldOut]:
        """Train, brew and score each fold in turn."""
        count = len(self._plans[0].folds)
        for number, scored in enumerate(
            predict_folds((self._soup(n, brew) for n in range(count)), self._plans[0].cohort)
        ):
            if self._trained_at is not None:
                if not self._keep and is_finished(self.runs[-1]):  # else a longer limit may extend it
                    on_main(partial(store_scores, self._folder.run(number), scored))
                    on_main(partial(RunFolder(self._folder.run(number)).discard, self.runs[-1]))
                self._brewing_time = time.monotonic() - self._trained_at
            yield scored

    def retrain(self) -> Recipe:
        """One more run on all samples, by the choices of the folds that took the commonest model."""
        place, _ = agreed_model(self.runs)
        plan, folder = self._plans[place], RunFolder(self._folder.final_run)
        voting = [n for n, run in enumerate(self.runs) if _model_of(run) == place]
        soups, runs = [self.soups[n] for n in voting], [self.runs[n] for n in voting]
        settings, record = agreed_settings(runs), on_main(folder.earlier)
        done = record is not None and record.training == settings and is_finished(record)
        if not (record and done and on_main(partial(folder.holds, record, voted_snapshots(record, soups, runs)))):
            log.info("One more run, on all %d samples.", len(plan.whole.train))
            trials = Trials(replace(plan.whole, settings=settings, undecided=()), self._features[place])
            deadline = self._deadline.sooner(_FINAL_WRITING * self._brewing_time)
            record = train_prepared([trials], replace(plan.training, output=folder.path), deadline).record
            if not self._keep and is_finished(record) and all(map(is_finished, self.runs)):
                on_main(partial(folder.discard, record, keep=voted_snapshots(record, soups, runs)))
        return retrained(folder.path, record, soups, runs)

    def _soup(self, number: int, brew: Callable[[BrewOptions], object]) -> Ingredient:
        plan, folder = self._plans[0], RunFolder(self._folder.run(number))
        record, brewed = on_main(folder.earlier), on_main(lambda: self._folder.brewed(number))
        done, left = bool(record and is_finished(record) and _is_of(brewed, record)), len(plan.folds) - number
        log.info("Fold %d (%d of %d)%s", number, number + 1, len(plan.folds), " was done before." if done else ":")
        self._trained_at = None
        if record is None or not done:
            offered = [
                Trials(each.folds[number], shared) for each, shared in zip(self._plans, self._features, strict=True)
            ]
            if record and record.snapshots:  # with what its trials chose
                job = replace(offered[_model_of(record)].job, settings=record.training, undecided=())
                offered = [Trials(job, self._features[_model_of(record)])]
            deadline = self._deadline.sooner((left + _FINAL_WRITING) * self._brewing_time).share(
                left + self._final_share
            )
            record = train_prepared(offered, replace(plan.training, output=folder.path), deadline).record
            self._trained_at = time.monotonic()
            if not _is_of(brewed, record):
                cohort = plan.folds[number].data.cohort
                brew(replace(plan.brewing, sources=folder.path, dataset=cohort, output=folder.path / SOUP_FOLDER))
        self.runs.append(record)
        self.soups.append(open_model(folder.path / SOUP_FOLDER))
        return self.soups[-1]


def _is_of(soup: SoupRecord | None, run: RunRecord) -> bool:
    """Whether it was brewed from the run as that is now. A time limit may have left one of fewer snapshots."""
    offered = {each.digest for each in soup.candidates} if soup else set()
    return soup is not None and all(each.digest in offered for each in ingredients_of(run.snapshots))


def _model_of(run: RunRecord) -> int:
    """The place of its --model."""
    return next((place for place, trial in enumerate(run.model_trials) if trial.chosen), 0)
