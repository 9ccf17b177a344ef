"""What a site computes from its own images: one message for each step. Every process makes the same calls."""

import logging
import tempfile
import uuid
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from numpy.typing import ArrayLike

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.intensities import fit_preprocessing
from soup_hub.data.inputs import EvalSet
from soup_hub.data.label_kinds import MASKED
from soup_hub.errors import SoupError
from soup_hub.federation.agreement import MACHINE, Agreement
from soup_hub.federation.averaging import PROBE, SQUARES, SUMS, sum_shapes
from soup_hub.federation.choosing import TEMPERATURES, Ranked, counted
from soup_hub.federation.head import ClassSums, feature_count, head_of
from soup_hub.federation.line import moments_of
from soup_hub.federation.messages import (
    DepthTotals,
    Moments,
    Outcome,
    Round,
    Scores,
    Start,
    Sums,
    Survey,
    Validated,
    Votes,
)
from soup_hub.federation.plan import Plan
from soup_hub.federation.site_data import SiteData, check_unchanged, hashes_of, may_be_in_head, may_be_summed
from soup_hub.federation.site_folder import SiteFolder
from soup_hub.metrics.intervals import Indices, units
from soup_hub.metrics.totals import TALLIES
from soup_hub.models.adapters import own_tensors
from soup_hub.models.averaging import State
from soup_hub.models.blocks import FeaturesAtCuts
from soup_hub.models.building import head_keys, load_with_timm, shapes
from soup_hub.models.weights import is_finite, write_soup_model
from soup_hub.options.training import TrainOptions
from soup_hub.processes import on_main
from soup_hub.store.joint import Counts, Totals
from soup_hub.store.runs import TrainSettings
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits, check_finite
from soup_hub.training.loop import Diverged, Trainer
from soup_hub.training.preparation import Job, prepare
from soup_hub.training.schedules import Stage, stages
from soup_hub.training.settings import resolve_settings
from soup_hub.training.snapshots import new_trainer
from soup_hub.training.trials import Trials, cuts_of

log = logging.getLogger("soup_hub")

_JOINTLY = ("depth", "pooling", "freezing", "lr")  # a site does not settle these for itself
_WORST_LOSS = 1e6
_RARE = -4.0  # the logit of a finding that is held back; its own share would give away how few patients have it


def stages_of(settings: TrainSettings, number: int) -> list[Stage]:
    """A round is the next cycle of one long run, so no round depends on how many follow. The first has the warm-up."""
    trained = [each for each in stages(settings.model_copy(update={"cycles": settings.cycles * number})) if each.epochs]
    return [replace(each, name=f"round {number}") for each in trained[-settings.cycles * (number > 1) :]]


class Site:
    """The data is opened when a message first needs it, so that a look at the exchange costs little."""

    def __init__(
        self, name: str, plan: Plan, options: TrainOptions, folder: SiteFolder, accelerator: Accelerator
    ) -> None:
        self.name, self.options = name, options
        self.plan, self._folder, self._accelerator = plan, folder, accelerator
        self._joined = on_main(folder.joined)
        self._own: Job | None = None  # as the site would train alone
        self._agreed: Agreement | None = None
        self._surveyed: Trials | None = None
        self._trained: int | None = None  # the round after which the trainer's optimiser stands

    @cached_property
    def data(self) -> SiteData:
        return SiteData.open(self.plan, self.options, self._joined)

    def follow(self, agreed: Agreement) -> None:
        """It is called again when the rate is known."""
        self._agreed = agreed
        if "job" in vars(self):
            self.job = self.job.with_settings(lr=agreed.settings.lr)

    def survey(self) -> tuple[Survey, None]:
        """`train`'s trials, up to where they would choose the depth."""
        job = replace(self._prepared(None), federated=True)
        trials, cuts, depth = Trials(job), cuts_of(job), None
        if len(cuts) > 1:
            found = {name: np.asarray(value).tolist() for name, value in vars(trials.cut_losses()).items()}
            depth = DepthTotals.model_validate(found)
            trials.cut(-1)
        trials.job = replace(trials.job, undecided=tuple(name for name in job.undecided if name not in _JOINTLY))
        self._surveyed = trials.decided()
        return Survey(
            samples=len(job.train),
            base=self.data.base_name,
            config=job.uncut,
            settings=trials.job.settings,
            undecided=tuple(name for name in job.undecided if name in _JOINTLY),
            cuts=tuple(cuts),
            depth=depth,
        ), None

    def start(self) -> tuple[Start, State]:
        job, trials, agreed = self.job, self._trials, self._agreed
        assert agreed is not None
        if not agreed.fits_head:
            found, tensors = self._summed([])
        elif job.config.task == "classes":
            found, tensors = self._summed([trials.train_features[self._summable]])
        else:
            found, tensors = self._probe(trials)
        rate = on_main(trials.rate) if agreed.rate_is_open else job.settings.lr[0]
        if self.name != min(agreed.samples):
            return Start(counts=found.counts, rate=rate), tensors
        base = trials.base if agreed.fits_head else job.initial_state(job.settings.seed[0])
        if not job.settings.lora:
            return Start(counts=found.counts, rate=rate), {**tensors, **base}
        published, own = shapes(job.base.config), own_tensors(base, job.config)
        resized = {key: each for key, each in base.items() if key not in own and each.shape != published.get(key)}
        return Start(counts=found.counts, rate=rate, resized=tuple(resized)), {**tensors, **own, **resized}

    def _probe(self, trials: Trials) -> tuple[Sums, State]:
        train, sent = self.job.train, may_be_in_head(self.job.train)
        head = head_of(trials.probed, self.job.config) * sent[:, None]
        if train.label_kind.name == "multi-label":
            head[~sent, -1] = _RARE
            return Sums(counts=(train.labels != MASKED).sum(axis=0).tolist()), {PROBE: torch.from_numpy(head)}
        return Sums(counts=(sent * len(train)).tolist()), {PROBE: torch.from_numpy(head)}

    def check_start(self, start: State, sender: str) -> None:
        """Against this site's own copy of the base model."""
        job = self.job
        if not job.base.pretrained:  # the weights are drawn at random, in part at least
            return
        own, head = self._trials.base, head_keys(job.config)
        if odd := [key for key in own if key not in head and not start[key].allclose(own[key], 1e-3, 1e-4)]:
            raise SoupError(
                f"The site {sender} sent another base model than this site has: {odd[0]} differs. Compare the files."
            )

    def round(self, number: int, state: State) -> tuple[Round, State]:
        job, trainer, agreed = self.job, self._trainer, self._agreed
        assert agreed is not None
        extras = None
        if self.name in self.plan.members(number - 1):
            extras = trainer.extras() if self._trained == number - 1 else self._folder.extras(number - 1)
        trainer.restore(state, extras)
        for stage in stages_of(job.settings, number):
            progress = trainer.run(stage)
        state = {key: tensor for key, tensor in trainer.state().items() if key in agreed.trained}
        if not all(map(is_finite, state.values())):
            raise Diverged(stage, "the weights are no longer finite")
        on_main(lambda: self._folder.keep_extras(number, trainer.extras()))
        self._trained = number
        log.info("Round %d of %d: training loss %.3f.", number, self.plan.rounds, progress.loss)
        return Round(samples=self._by_class(self._groups(job.train), 1)), state

    def sums(self, models: Iterable[State]) -> tuple[Sums, State]:
        rows, width, precision = self._summable, feature_count(self.job.config) or 0, self.job.settings.mixed_precision
        nothing = np.empty((len(rows), width), dtype=np.float32)
        return self._summed(
            [self._features(each, self._trials.train, precision, rows) if nothing.size else nothing for each in models]
        )

    def _summed(self, features: Iterable[Logits]) -> tuple[Sums, State]:
        """From each model's features of the rows that may be summed."""
        config, labels = self.job.config, self.job.train.labels[self._summable]
        found = [ClassSums.of(each, labels, config.num_classes) for each in features]
        arrays = {SUMS: [each.sums for each in found], SQUARES: [each.squares for each in found]}
        tensors = {
            key: torch.from_numpy(np.reshape(arrays[key], shape))
            for key, shape in sum_shapes(config, len(found)).items()
        }
        return Sums(counts=self._by_class(labels, 1) if len(labels) else (0,) * config.num_classes), tensors

    @cached_property
    def _summable(self) -> Indices:
        """Rows of the training samples. Only classes have a head of sums."""
        return np.flatnonzero(may_be_summed(self.job.train) if self.job.config.task == "classes" else ())

    def moments(self, models: Iterable[State]) -> tuple[Moments, None]:
        """Of the training images, so that validation stays unseen by the line, and can set the prediction interval."""
        train, outputs = (
            self.job.train,
            np.stack([self._trials.scorer.logits(state, self._trials.train) for state in models]),
        )
        rows = slice(None if may_be_in_head(train).all() else 0)
        return moments_of(outputs[:, rows, 0].astype(np.float64), train.labels[rows]), None

    def votes(self, soups: Iterable[State]) -> tuple[Votes, None]:
        """In the precision of training, which is enough for a ranking."""
        validation, task = self._validation.cohort, task_of(self.job.config)
        logits = self._logits(soups, self.job.settings.mixed_precision)
        labels, groups = validation.labels, self._groups(validation)
        by_class = [task.diversity(logits, labels, (groups == each) * 1.0) for each in range(counted(self.job.config))]
        return Votes(
            patients=units(len(labels), validation.groups).max() + 1,
            samples=self._by_class(groups, 1),
            right=self._right(logits),
            diversity=(np.transpose(by_class) * len(labels)).round(6).tolist(),
        ), None

    def scores(self, finalists: Iterable[State], ranked: Ranked) -> tuple[Scores, None]:
        labels, task, logits = self._validation.cohort.labels, task_of(self.job.config), self._logits(finalists)
        doubt = 1 / (ranked.samples.sum() + 2)  # as in `fit_temperature`
        losses = [
            task.losses(logits / (each if task.takes_temperature else 1), labels, doubt).clip(max=_WORST_LOSS)
            @ ranked.weights[self._groups(self._validation.cohort)]
            for each in TEMPERATURES
        ]
        return Scores(right=self._right(logits), losses=np.transpose(losses).round(4).tolist()), None

    def validated(self, state: State) -> tuple[Validated, None]:
        return Validated(totals=self._totals(self._validation.cohort, self._logits([state])[0])), None

    def _totals(self, cohort: Cohort, logits: Logits) -> Totals:
        task, sizes = task_of(cohort), np.bincount(units(len(cohort), cohort.groups))
        check_finite(scores := task.probabilities(logits))
        cells = TALLIES[task.name](scores.shape[1]).cells(scores, task.decide(scores), cohort.labels)
        counts = {"patients": len(sizes), "samples": len(cohort), "squares": (sizes**2).sum()}
        return Totals(**counts, by_patient=cohort.groups is not None, cells=cells.tolist())

    def outcome(self, state: State) -> tuple[Outcome, None]:
        """From the saved files, through plain timm."""
        config = self.job.config
        if (test := self.data.test) is None:
            return Outcome(test=None), None
        with tempfile.TemporaryDirectory() as scratch:
            write_soup_model(saved := Path(scratch) / "model", config, state, None)
            logits = self._trials.scorer.run(
                load_with_timm(saved).to(self._trials.scorer.device), EvalSet(test, config.preprocessing)
            )
        if config.task != "classes":
            return Outcome(test=self._totals(test, logits)), None
        unit = units(len(test), test.groups)
        clusters, sizes = np.unique(np.column_stack([test.labels, unit]), axis=0, return_counts=True)
        counts = Counts(
            patients=unit.max() + 1,
            by_patient=test.groups is not None,
            samples=self._by_class(test.labels, 1),
            right=self._by_class(test.labels, task_of(config).correct(logits, test.labels)),
            squares=self._by_class(clusters[:, 0], sizes**2),
        )
        return Outcome(test=counts), None

    @cached_property
    def job(self) -> Job:
        """Under the agreed settings."""
        agreed = self._agreed
        assert agreed is not None
        if self.data.base_name != agreed.base:
            raise SoupError("The plan's model is not the one that the federation began with. Restore it.")
        preprocessing = agreed.uncut.preprocessing
        if fit_preprocessing(self.data.data.cohort, preprocessing) != preprocessing:
            raise SoupError("These images have more than 8 bits, and the first sites' do not. Convert them to 8 bits.")
        own = self._prepared(agreed)
        settings = agreed.settings.model_copy(update={name: getattr(own.settings, name) for name in MACHINE})
        return replace(own, uncut=agreed.uncut, settings=settings, undecided=(), federated=True)

    def _prepared(self, agreed: Agreement | None) -> Job:
        if self._own is None:
            base, data = self.data.base, self.data.data
            resolved = resolve_settings(self.options, base, data.cohort)
            self._own = job = prepare(data, base, resolved, self.data.volumes, config=agreed.uncut if agreed else None)
            if self._joined:
                check_unchanged(job, self._joined.data)
            else:
                record = job.record(uuid.uuid4().hex, None).model_copy(update={"history_complete": False})
                on_main(lambda: self._folder.join(record, hashes_of(job)))
        return self._own

    @cached_property
    def _trials(self) -> Trials:
        """The survey's model and features serve again, if the sites have agreed on this one's input and depth."""
        surveyed, self._surveyed = self._surveyed, None
        trials = surveyed if surveyed and surveyed.job.config == self.job.config else Trials(self.job)
        trials.job = self.job
        return trials

    @cached_property
    def _trainer(self) -> Trainer:
        return new_trainer(self._accelerator, self.job, self._trials, self.options.workers)

    @property
    def _validation(self) -> EvalSet:
        assert self._trials.validation is not None
        return self._trials.validation

    def _groups(self, cohort: Cohort) -> Indices:
        """Samples are counted by class where there are classes."""
        return cohort.labels if self.job.config.task == "classes" else np.zeros(len(cohort), dtype=np.int64)

    def _logits(self, models: Iterable[State], precision: str = "no") -> Logits:
        """Models in a row that differ only in their heads share one pass."""
        config, found, before = self.job.config, [], None
        if not (self._agreed and self._agreed.fits_head):
            return np.stack(
                [self._trials.scorer.logits(state, self._validation, precision=precision) for state in models]
            )
        for state in models:
            if before is None or not all(state[key].equal(before[key]) for key in state.keys() - head_keys(config)):
                features = self._features(state, self._validation, precision)
            head, before = head_of(state, config), state
            found.append((features @ head[:, :-1].T + head[:, -1]).astype(np.float32))
        return np.stack(found)

    def _features(self, state: State, inputs: EvalSet, precision: str, rows: Indices | None = None) -> Logits:
        model = FeaturesAtCuts(self._trials.scorer.folded(state), [None])
        return self._trials.scorer.run(model, inputs, rows, precision=precision)[:, 0]

    def _right(self, logits: Logits) -> tuple[tuple[float, ...], ...]:
        config, validation = self.job.config, self._validation.cohort
        correct = task_of(config).correct(logits, validation.labels)
        totals = [np.bincount(self._groups(validation), each, counted(config)) for each in correct]
        return tuple(map(tuple, np.round(totals, 4).clip(min=0).tolist()))

    def _by_class(self, labels: Indices, values: ArrayLike) -> tuple[int, ...]:
        totals = np.bincount(labels, np.broadcast_to(values, labels.shape), counted(self.job.config))
        return tuple(totals.astype(np.int64).tolist())
