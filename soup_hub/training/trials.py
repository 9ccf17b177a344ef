"""What is measured on the base model before training: depth, probe, safe moves and rate. None follows --seed."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from soup_hub.data.cohort import group_hashes
from soup_hub.data.inputs import EvalSet
from soup_hub.data.splits.balancing import deal
from soup_hub.errors import SoupError
from soup_hub.metrics.intervals import units
from soup_hub.models.averaging import State
from soup_hub.models.blocks import FeaturesAtCuts
from soup_hub.models.building import build, permute_head
from soup_hub.processes import on_main
from soup_hub.scoring.passes import Scorer
from soup_hub.store.runs import MOVES, Cut, Move, TrainSettings
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits
from soup_hub.training.depth import CutLosses, choose_cut, cut_losses, describe_cut, frozen_blocks, offered_cuts
from soup_hub.training.loop import load_state, trainable
from soup_hub.training.optimiser import choose_rate
from soup_hub.training.preparation import Job
from soup_hub.training.probe import Head, Labelled, Probe, fit_probe, refit
from soup_hub.training.safe_augmentations import Moved, Tried, is_in_colour, layout, unsafe_moves
from soup_hub.training.settings import Undecided, check_rates

log = logging.getLogger("soup_hub")

_PROBE_SAMPLES, _DEPTH_SAMPLES, _STATISTICS_SAMPLES = 10_000, 2048, 256
_MOVED, _MOVED_A_CLASS = (192, 1024), (8, 48)  # samples, at least and at most
_STAIN: list[Move] = ["stain"]
_RATE_SAMPLES, _COLOUR_SAMPLES = 16, 64


def cuts_of(job: Job) -> list[Cut | None]:
    """Those that its trial chooses from. The last is the job's own."""
    is_open = {name: name in job.undecided for name in ("depth", "pooling")}
    return offered_cuts(job.uncut, job.settings, **is_open) if any(is_open.values()) else [job.settings.cut]


class SharedFeatures:
    """The base model's, for runs on parts of one job's training samples.

    They come from one float32 pass over all of those, so no run's depend on which others were made before it.
    """

    def __init__(self, whole: Job) -> None:
        self._job, self._cuts = whole, cuts_of(whole)

    def of(self, ids: NDArray[np.uint64], cuts: Sequence[Cut | None]) -> NDArray[np.float32]:
        return self._all[self._job.train.ids.searchsorted(ids)[:, None], [self._cuts.index(cut) for cut in cuts]]

    @cached_property
    def _all(self) -> NDArray[np.float32]:
        config, scorer = self._job.config, Scorer(self._job.config)
        log.info("Extracting the features of %d samples.", len(self._job.train))
        model = FeaturesAtCuts(scorer.folded(self._job.initial_state(0)), [*self._cuts[:-1], None])
        return scorer.run(model, EvalSet(self._job.train, config.preprocessing))


class Trials:
    """Each pass is made when it is first needed, and once. Every process must make the same calls."""

    def __init__(self, job: Job, shared: SharedFeatures | None = None) -> None:
        self.job, self._shared = job, shared
        self.scorer, self._task = Scorer(job.config), task_of(job.config)
        self.train = EvalSet(job.train, job.config.preprocessing)
        self.validation = None if job.validation is None else EvalSet(job.validation, job.config.preprocessing)
        # Classes are numbered by name, so that the data's order of labels changes nothing.
        names = job.config.label_names or ()
        self._names = names if self._task.ordered else tuple(sorted(names))
        self._numbers = np.array([self._names.index(name) for name in job.config.label_names or ()], dtype=np.int64)

    @property
    def _settings(self) -> TrainSettings:
        return self.job.settings

    def decided(self) -> Self:
        """With a `job` whose settings leave nothing open."""
        undecided = self.job.undecided
        if len(cuts := cuts_of(self.job)) > 1:
            self.cut(choose_cut(cuts, self.cut_losses()))
            log.info(
                "%s, by linear probes on this data. --depth changes it.",
                describe_cut(self.job.uncut, self._settings.cut),
            )
        if "freezing" in undecided:
            self.job = self.job.with_settings(freeze_blocks=frozen_blocks(self.job.config))
        if "head" in undecided:
            self._check_head()
        if "stain" in undecided and not is_in_colour(self.train.samples(self._rows[:_COLOUR_SAMPLES])):
            tones = self._task.overlapping  # findings seldom keep their flips, and overfit without
            self._augment(stain_jitter=0.0, tones=tones)
            undecided = tuple(name for name in undecided if tones or name != "stain")
        if {"flips", "warp", "stain"} & set(undecided):
            self._try_moves(undecided)
        if "lr" in undecided:
            rate = on_main(self.rate)
            log.info("Chose a peak rate of %g, from how far a step moves this model's features on this data.", rate)
            self.job = self.job.with_settings(lr=(rate,))
        self.job = replace(self.job, undecided=())
        check_rates(self._settings)
        return self

    def _augment(self, **changes: object) -> None:
        self.job = self.job.with_settings(augmentation=self._settings.augmentation.model_copy(update=changes))

    def leave_device(self) -> None:
        """Free the model's copies there, until they are needed again."""
        self.scorer = Scorer(self.job.config)

    def cut_losses(self) -> CutLosses:
        """Of the cuts that the job leaves open."""
        validation = self.job.validation
        assert validation is not None
        (train, held_out), patients = self._at_cuts, units(len(validation), validation.groups)
        return on_main(lambda: cut_losses(self._task, train, held_out, patients, len(self._names)))

    def cut(self, place: int) -> None:
        """Go on with one of those cuts, and the features that it has just been tried on."""
        self._first_drawn, self._held_out = (each.at(place) for each in self._at_cuts)
        del self._at_cuts
        if (cut := cuts_of(self.job)[place]) != self._settings.cut:
            self.job = self.job.with_settings(cut=cut)
            self.scorer, self.base = Scorer(self.job.config), self.job.own_part(self.base)

    @cached_property
    def _at_cuts(self) -> tuple[Labelled, Labelled]:
        assert self.validation is not None
        cuts = cuts_of(self.job)[:-1]
        train = self._features(self.train, self._rows[:_DEPTH_SAMPLES], self._settings.mixed_precision, cuts)
        return train, self._features(self.validation, np.arange(len(self.validation)), "no", cuts)

    @cached_property
    def probed(self) -> State:
        """The base model with the probe for its head."""
        config = self.job.config.model_copy(update={"label_names": self._names})
        return permute_head({**self.base, **self._probe.head(config)}, config, self.job.config.label_names or ())

    def first_weights(self, seed: int) -> State:
        """What the warm-up leaves from.

        Training normalises by the data's own BatchNorm statistics, so a head that was fitted under others is lost.
        """
        if not self._settings.adapted_statistics:
            return self.probed if self._settings.probe else self.job.initial_state(seed)
        return self._adapted.probed

    @cached_property
    def _adapted(self) -> "Trials":
        log.info("Adapting the BatchNorm statistics to this data, and the probe to them.")
        adapted = Trials(self.job)
        adapted.train, adapted.validation = self.train, self.validation  # so that nothing is decoded again
        adapted.base = self.with_own_statistics(self.base)
        return adapted

    def with_own_statistics(self, state: State) -> State:
        """These weights with BatchNorm statistics that are measured on some of the training samples."""
        draw = np.random.default_rng(0).permutation(len(self.train))[:_STATISTICS_SAMPLES]
        return on_main(lambda: self.scorer.refreshed(state, self.train, draw))

    def whole(self, snapshot: State) -> State:
        """With the base model's tensors, which an adapter's snapshot lacks."""
        return {**self.base, **snapshot} if self._settings.lora else snapshot

    @property
    def train_features(self) -> NDArray[np.float32]:
        """(N, D), the base model's of all training samples."""
        return self._extended(self._drawn, self._order).features[np.argsort(self._order)]

    def validation_logits(self, state: State) -> Logits | None:
        """Of any of the run's snapshots, in float32. None for a run without validation."""
        if self.validation is None:
            return None
        if self._settings.cached_features or state is vars(self).get("probed"):
            return self._through_head(state)
        return self.scorer.logits(state, self.validation)

    @torch.no_grad()
    def _through_head(self, state: State) -> Logits:
        """The validation logits of weights whose backbone is the base model's."""
        model = build(self.job.config)
        model.load_state_dict(state, strict=False)  # an adapter has no say in the head
        return Head(model)(torch.from_numpy(self._held_out.features)).numpy()

    @cached_property
    def base(self) -> State:
        """The base model, with a new head."""
        return self.job.initial_state(0)

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """Training rows in a seeded order that goes round the classes, so that any first few hold the rare ones."""
        order = np.random.default_rng(0).permutation(len(self.train))
        strata = pd.Series(self.job.train.strata[order])
        return order[np.argsort(strata.groupby(strata).cumcount().to_numpy(), kind="stable")]

    @cached_property
    def _rows(self) -> NDArray[np.int64]:
        """Those that the trials use."""
        if self._settings.cached_features or (self._settings.probe and not self._settings.balanced):
            return self._order  # a part of them would have other shares of the classes
        return self._order[: _PROBE_SAMPLES if self._settings.probe or cuts_of(self.job)[1:] else self._moved_samples]

    @property
    def _moved_samples(self) -> int:
        least, most = (len(self._names) * each for each in _MOVED_A_CLASS)
        wanted = max(least, int(np.clip(most, *_MOVED)))
        # A pair's smaller class sets its error, so a large one does not make up for the others.
        return min(
            wanted, int(np.unique_counts(self.job.train.strata).counts.clip(max=2 * wanted // len(self._names)).sum())
        )

    @cached_property
    def _first_drawn(self) -> Labelled:
        return self._features(self.train, self._rows[:_DEPTH_SAMPLES], self._settings.mixed_precision).at(0)

    @cached_property
    def _drawn(self) -> Labelled:
        return self._extended(self._first_drawn, self._rows)

    def _extended(self, first: Labelled, rows: NDArray[np.int64]) -> Labelled:
        """The features of these training `rows`, given those of the `first` ones."""
        if not len(rest := rows[len(first.labels) :]):
            return first
        more = self._features(self.train, rest, self._settings.mixed_precision).at(0)
        return Labelled(np.concatenate([first.features, more.features]), np.concatenate([first.labels, more.labels]))

    @cached_property
    def _held_out(self) -> Labelled:
        assert self.validation is not None
        return self._features(self.validation, np.arange(len(self.validation)), "no").at(0)

    def _features(
        self, inputs: EvalSet, rows: NDArray[np.int64], precision: str, cuts: Sequence[Cut | None] = ()
    ) -> Labelled:
        """(N, cuts + 1, D): at these further cuts of the job's model, and of that model itself."""
        if self._shared and not isinstance(inputs, Moved):
            features = self._shared.of(inputs.cohort.ids[rows], [*cuts, self._settings.cut])
        else:
            model = FeaturesAtCuts(self.scorer.folded(self.base), [*cuts, None])
            features = self.scorer.run(model, inputs, rows, precision=precision)
        if not np.isfinite(features).all():
            raise SoupError(
                "The base model's features are NaN or infinite on this data. Check its weights and the images' "
                f"intensities{'' if precision == 'no' else ', or pass --precision float32'}."
            )
        return Labelled(features, self._task.renumbered(inputs.cohort.labels[rows], self._numbers, len(self._names)))

    @cached_property
    def _probe(self) -> Probe:
        task, train, outputs, balanced = self._task, self._drawn, len(self._names), self._settings.balanced
        if self.validation is not None:
            validation = self._held_out
            return on_main(lambda: fit_probe(task, train, validation, outputs, balanced=balanced))
        # A fifth of the patients choose the penalty, and then join the others.
        patients = group_hashes(self.job.train)[self._rows]
        aside = deal(patients, task.strata(train.labels), [], (4, 1), (2.0, 1.0), [0]) == 1
        most, fifth = (Labelled(train.features[rows], train.labels[rows]) for rows in (~aside, aside))
        return on_main(
            lambda: refit(task, fit_probe(task, most, fifth, outputs, balanced=balanced), train, balanced=balanced)
        )

    def _check_head(self) -> None:
        """An architecture might do more after its pooled features than its classifier shows."""
        assert self.validation is not None
        if self._settings.probe:
            log.info("Fitting a linear probe on the features of %d samples.", len(self._rows))
        rows, state = np.arange(min(4, len(self.validation))), self.probed if self._settings.probe else self.base
        actual = self.scorer.logits(state, self.validation, rows)
        with suppress(RuntimeError):  # the features have another width
            if np.allclose(actual, self._through_head(state)[rows], rtol=0.01, atol=0.002 * max(1, actual.std())):
                return
        # Warped images cannot be cached. Volumes have no warp, and asking for flips would vouch that they are safe.
        uncached = ", and leave out --freeze-backbone" if self.job.train.volumes else " and --warp 1"
        raise SoupError(
            f"The outputs of {self.job.config.architecture} are not linear in its pooled features. "
            f"Pass --no-probe{uncached if self._settings.cached_features else ''}."
        )

    def _try_moves(self, undecided: Collection[Undecided]) -> None:
        size, settings = self.job.config.preprocessing.input_size, self._settings
        flips: list[Move] = ["left-right", "up-down", "diagonal"]
        flips = flips[: 1 if len(size) == 4 else 3 if size[1] == size[2] and "flips" in undecided else 2]
        warps: list[Tried] = ["shift", "zoom"] if "warp" in undecided else []
        # A finding, a grade or a measurement is often in one place, and a close-up would lose it. It also mirrors.
        if warps and self._task.nominal and settings.fit != "crop" and settings.augmentation.dihedral:
            warps = ["close-up", *warps]
        # Flips that are turned off still show whether sides matter. Those that are asked for say that they do not.
        tries_flips = "flips" in undecided or (bool(warps) and not settings.augmentation.dihedral)
        moves = [*flips * tries_flips, *warps, *_STAIN * ("stain" in undecided)]
        rows, patients = self._rows[: self._moved_samples], group_hashes(self.job.train)

        def features(made: tuple[Tried, ...]) -> NDArray[np.float32]:
            inputs = Moved(self.train, made, settings) if made else self.train
            pooled = self._features(inputs, rows, settings.mixed_precision).at(0) if made else self._drawn
            return np.hstack([pooled.features[: len(rows)], layout(inputs, rows)])

        in_class = pd.Series(patients).groupby(self.job.train.strata).transform("nunique").to_numpy()
        labels = self._task.strata(self._drawn.labels)[: len(rows)]
        found = unsafe_moves(
            moves, features, labels, patients[rows], in_class[rows], self._task, federated=self.job.federated
        )
        unsafe = tuple(move for move in found if move != "close-up")
        self._augment(left_out=unsafe, close_ups="close-up" in moves and "close-up" not in found)
        if unsafe:
            advice = " If direction means nothing in these samples, pass --dihedral." * (
                "flips" in undecided and unsafe[0] in flips
            )
            log.info(
                "Left out, since they are not shown to keep the label: %s.%s",
                ", ".join(map(MOVES.__getitem__, unsafe)),
                advice,
            )

    def rate(self) -> float:
        model, _ = trainable(self.job.config, self._settings)
        load_state(model, self.base)
        batch = self.train.samples(self._rows[: max(2, min(_RATE_SAMPLES, self._settings.batch_size))])
        try:
            return choose_rate(model.to(self.scorer.device), self.scorer.place(batch), self._settings)
        except torch.OutOfMemoryError as error:
            raise SoupError(
                "The trial of the rate does not fit in memory. Lower --batch-size, or give --lr."
            ) from error
