"""Stopping where the data plainly contradicts a size or a normalisation that was only assumed. Nothing is chosen."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from scipy.stats import binom
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torchvision.transforms import Normalize

from soup_hub.data.cohort import Cohort
from soup_hub.data.decoding import decode_image
from soup_hub.data.inputs import EvalSet
from soup_hub.data.intensities import fit_preprocessing
from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.batchnorm import first_norm_distance, has_batchnorm
from soup_hub.models.building import build
from soup_hub.scoring.passes import Scorer
from soup_hub.sources.given import typed
from soup_hub.sources.ingredients import Ingredient

_USUAL = ((IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD), ((0.5,), (0.5,)), ((0.0,), (1.0,)), ((0.0,), (1 / 255,)))
_USUAL_SIDES = (32, 64, 128, 224)
_FEWEST, _GLANCE, _MOST = 16, 40, 160  # samples: to say anything, to try each setting, and to confirm the best
_LIFT, _CHANCE = 0.2, 1e-3  # a plain gain in balanced accuracy, and how rarely luck may give it
_FAR, _NEAR = 0.5, 0.35  # from the first BatchNorm's statistics: twice the contrast is 0.7, augmentation up to 0.3


@dataclass(frozen=True)
class _Setting:
    size: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]


def check_assumptions(models: Sequence[Ingredient], scored: Cohort, whole: Cohort | None = None) -> None:
    """`scored` are the command's samples, out of `whole`. Test samples are looked at only for want of others."""
    others = scored if whole is None else whole.take((whole.splits != "test") & (whole.labels >= 0))
    cohort = others if len(others) >= min(len(scored), _GLANCE) else scored
    if cohort.volumes or len(cohort) < _FEWEST:
        return
    alike: dict[tuple, list[Ingredient]] = {}
    for model in models:
        if any(provenance.assumed for provenance in model.provenances) and not model.origin.discovered:
            alike.setdefault((model.config.architecture, model.config.preprocessing, model.provenances), []).append(
                model
            )
    for group in alike.values():
        for model in dict.fromkeys([group[-1], group[0]]):
            _check(_Trials(model, cohort))


def _check(trials: "_Trials") -> None:
    assumed, provenances = trials.assumed, trials.model.provenances
    refreshable = (provenances.mean.assumed or provenances.std.assumed) and has_batchnorm(trials.state)
    fitting = trials.fitting_statistics() if refreshable else None
    if trials.labelled and trials.glance(assumed) <= 1 - _LIFT / 2:
        best = fitting or assumed
        for choices in (trials.sizes, trials.normalisations, trials.sizes):
            best = max([best, *choices(best)], key=trials.glance)
        if trials.glance(best) >= trials.glance(assumed) + _LIFT / 2 and (lift := trials.lift(trials.hits(best))):
            trials.stop(f"With {trials.flags(best)}, {lift}")
        if refreshable and not fitting and (lift := trials.lift(trials.refreshed_hits())):
            trials.stop(f"With BatchNorm statistics measured on this data, {lift}")
    if fitting and (not trials.labelled or trials.glance(fitting) >= trials.glance(assumed) - _LIFT / 2):
        trials.stop(
            f"The statistics in its first BatchNorm do not fit these images, but do with {trials.flags(fitting)}"
        )


class _Trials:
    """One model on a few samples, under settings other than its own."""

    def __init__(self, model: Ingredient, cohort: Cohort) -> None:
        self.model, self.labelled = model, cohort.has_classes
        order = np.random.default_rng(0).permutation(len(cohort))
        self._typical = cohort.take(order[:_GLANCE])
        self._balanced = cohort.take(_in_turns(order, cohort.labels)[:_MOST]) if self.labelled else self._typical
        self.state: State = model.read(cohort.label_names if self.labelled else None)
        drawn = cohort.take(np.isin(cohort.ids, [*self._typical.ids, *self._balanced.ids]))
        self._preprocessing = used = fit_preprocessing(drawn, model.config.preprocessing)
        self._channels = used.input_size[0]
        self.assumed = _Setting(used.input_size[1:], used.mean, used.std)
        self._scorer = Scorer(model.config)
        self._inputs: dict[tuple[int, ...], EvalSet] = {}
        self._glances: dict[_Setting, float] = {}

    def normalisations(self, setting: _Setting) -> list[_Setting]:
        """The usual ones and, where labels can bear it out, the data's own. What the user gave stays."""
        own = [(self._pixels.mean((0, 2, 3)).tolist(), self._pixels.std((0, 2, 3)).clamp(min=0.01).tolist())]
        provenances, found = self.model.provenances, []
        for mean, std in (*_USUAL, *own * self.labelled):
            found.append(
                replace(
                    setting,
                    mean=self._per_channel(mean) if provenances.mean.assumed else setting.mean,
                    std=self._per_channel(std) if provenances.std.assumed else setting.std,
                )
            )
        return found

    def sizes(self, setting: _Setting) -> list[_Setting]:
        """The images' own size and the usual ones, unless they cost far more or the tensors fix the size."""
        config = self.model.config
        fixed = "img_size" in config.model_args or getattr(
            timm.get_pretrained_cfg(config.architecture), "fixed_input_size", False
        )
        if fixed or not self.model.provenances.size.assumed:
            return []
        own = min(decode_image(self._balanced.read(0), self._preprocessing.intensity_scale).size)
        sides = [side for side in (own, *_USUAL_SIDES) if side <= 2 * max(self.assumed.size)]
        return [replace(setting, size=(side, side)) for side in sides]

    def fitting_statistics(self) -> _Setting | None:
        """A normalisation under which the data has the first BatchNorm's statistics, if the assumed one is far off."""
        network = build(self.model.config).eval()
        network.load_state_dict(self.state)

        def distance(setting: _Setting) -> float:
            return first_norm_distance(network, Normalize(setting.mean, setting.std)(self._pixels).split(4))

        if not (far := distance(self.assumed)) > _FAR:
            return None
        near = (setting for setting in self.normalisations(self.assumed) if distance(setting) < min(_NEAR, far / 2))
        return next(near, None)

    def glance(self, setting: _Setting) -> float:
        """Balanced accuracy on the first few samples."""
        if setting not in self._glances:
            self._glances[setting] = -math.inf
            with suppress(RuntimeError, AssertionError):  # a size that the model cannot take
                self._glances[setting] = self._balanced_accuracy(self.hits(setting, _GLANCE))
        return self._glances[setting]

    def hits(self, setting: _Setting, count: int = _MOST, state: State | None = None) -> NDArray[np.bool_]:
        if setting.size not in self._inputs:
            self._inputs[setting.size] = self._unnormalised(self._balanced, setting.size)
        network = nn.Sequential(Normalize(setting.mean, setting.std), self._scorer.folded(state or self.state))
        rows = np.arange(min(count, len(self._balanced)))
        return self._scorer.run(network, self._inputs[setting.size], rows).argmax(1) == self._balanced.labels[rows]

    def refreshed_hits(self) -> NDArray[np.bool_] | None:
        """None if a glance shows no gain."""
        state = self._scorer.refreshed(self.state, EvalSet(self._typical, self._preprocessing))
        gain = self._balanced_accuracy(self.hits(self.assumed, _GLANCE, state)) - self.glance(self.assumed)
        return self.hits(self.assumed, state=state) if gain >= _LIFT / 2 else None

    def lift(self, hits: NDArray[np.bool_] | None) -> str | None:
        """In words, if these hits are plainly more than those under the assumed setting."""
        if hits is None:
            return None
        before, after = map(self._balanced_accuracy, (self._assumed_hits, hits))
        wins, changes = (hits & ~self._assumed_hits).sum(), (hits != self._assumed_hits).sum()
        if after - before < _LIFT or binom.sf(wins - 1, changes, 0.5) > _CHANCE:
            return None
        return f"its balanced accuracy on {len(hits)} samples rises from {before:.0%} to {after:.0%}"

    def flags(self, setting: _Setting) -> str:
        provenances = self.model.provenances
        values = (
            ("image-size", provenances.size, setting.size[0]),
            ("mean", provenances.mean, typed(setting.mean)),
            ("std", provenances.std, typed(setting.std)),
        )
        return " ".join(f"--{flag} {value}" for flag, provenance, value in values if provenance.assumed)

    def stop(self, evidence: str) -> NoReturn:
        raise SoupError(
            f"{self.model.shown} does not store all of its preprocessing, and the data contradicts what was assumed "
            f"({self.flags(self.assumed)}). {evidence}.\nPass these flags with the values that it was trained with. "
            "If those are the assumed ones, as they may be on data unlike its training data, pass them all the same."
        )

    @cached_property
    def _assumed_hits(self) -> NDArray[np.bool_]:
        return self.hits(self.assumed)

    @cached_property
    def _pixels(self) -> torch.Tensor:
        """(N, C, H, W) from 0 to 1, in the data's own mix of classes."""
        return self._unnormalised(self._typical, self.assumed.size).batch(np.arange(len(self._typical)))

    def _unnormalised(self, cohort: Cohort, size: tuple[int, ...]) -> EvalSet:
        changes = {"input_size": (self._channels, *size), "mean": (0.0,), "std": (1.0,)}
        return EvalSet(cohort, self._preprocessing.model_copy(update=changes))

    def _per_channel(self, values: Sequence[float]) -> tuple[float, ...]:
        values = values if len(values) == self._channels else [float(np.mean(values))] * self._channels
        return tuple(float(f"{value:.4g}") for value in values)

    def _balanced_accuracy(self, hits: NDArray[np.bool_]) -> float:
        labels = self._balanced.labels[: len(hits)]
        return float(np.mean([hits[labels == label].mean() for label in np.unique(labels)]))


def _in_turns(rows: NDArray[np.int64], labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """The labelled rows, one of each class in turn."""
    rows = rows[labels[rows] >= 0]
    by_class = rows[np.argsort(labels[rows], kind="stable")]
    turn = np.arange(len(rows)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(turn, kind="stable")]
