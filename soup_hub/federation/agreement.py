"""From the sites' surveys to one input, one depth and one augmentation. Every site gets the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, Self, TypeVar, get_args

import numpy as np

from soup_hub.data.images.decoding import Depth
from soup_hub.federation.exchange import Message, Messages, listed
from soup_hub.federation.head import feature_count
from soup_hub.federation.messages import Survey
from soup_hub.models.adapters import B
from soup_hub.models.blocks import changing_keys, cut_config
from soup_hub.models.building import head_keys, parameter_keys, shapes
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import Move, TrainSettings
from soup_hub.training.centring import can_centre
from soup_hub.training.depth import CutLosses, choose_cut, frozen_blocks
from soup_hub.training.lora import factor_shapes

Item = TypeVar("Item")

_RATE_FACTOR = 1.35  # the mean of the sites' steps is shorter than each
_RATE_FACTOR_OF_CLASSES = 0.6  # without BatchNorm or an adapter; at a higher rate those sites drift apart
HEAD_RATE = 1e-2  # a class that no site may sum has to be learned from nothing
MACHINE = {"mixed_precision", "gradient_accumulation", "processes", "grad_checkpointing"}  # stay each site's own
_OWN: dict[str, Any] = {
    "samples": True,
    "depth": True,
    "config": {
        "model_args": {"img_size"},
        "preprocessing": {"input_size": True, "voxel_size": True, "intensity_scale": {"integer", "floating"}},
    },
    "settings": dict.fromkeys(MACHINE, True) | {"augmentation": {"left_out", "stain_jitter", "tones", "close_ups"}},
}


@dataclass(frozen=True)
class Agreement:
    base: str
    uncut: ModelConfig
    settings: TrainSettings
    rate_is_open: bool
    samples: dict[str, int]  # by site, for training

    @cached_property
    def config(self) -> ModelConfig:
        return cut_config(self.uncut, self.settings.cut)

    @property
    def fits_head(self) -> bool:
        """Whether the start gets a head from the sites' sums, or from their probes."""
        return self.settings.probe and feature_count(self.config) is not None

    @cached_property
    def trained(self) -> dict[str, tuple[int, ...]]:
        """The tensors that are sent in each round."""
        config, settings = self.config, self.settings
        if settings.lora:  # under one A, the mean of the sites' B's gives the mean of their products
            factors = {key: shape for key, shape in factor_shapes(config, settings).items() if key.endswith(B)}
            return factors | {key: shapes(config)[key] for key in head_keys(config)}
        keys = head_keys(config) if settings.freeze_backbone else changing_keys(config, settings.freeze_blocks)
        sent = set(keys).intersection(parameter_keys(config) if settings.fixed_statistics else keys)
        return {key: shape for key, shape in shapes(config).items() if key in sent}

    def at_rate(self, rates: dict[str, float]) -> Self:
        rate = median([*rates.values()], [*rates.values()], [self.samples[site] for site in rates])
        drifts = self.uncut.task == "classes" and self.settings.centred and not self.settings.fixed_statistics
        factor = _RATE_FACTOR_OF_CLASSES if drifts else _RATE_FACTOR
        rate = float(f"{factor * rate:.2g}")
        return replace(self, settings=self.settings.model_copy(update={"lr": (rate,)})) if self.rate_is_open else self


def agree(messages: Messages[Survey], own: str | None) -> Agreement:
    """The input is that of the site with the median image. A move that is unsafe at any site is left out at all."""
    reference = messages.get(own or "") or next(iter(messages.values()))
    for message in messages.values():
        _check(message, reference)
    surveys = [message.content for message in messages.values()]
    sizes = [math.prod(each.config.preprocessing.input_size) for each in surveys]
    typical = median(surveys, sizes, [each.samples for each in surveys])

    scales = [each.config.preprocessing.intensity_scale.model_dump() for each in surveys]
    white = {depth: max(filter(None, (each[depth] for each in scales)), default=None) for depth in get_args(Depth)}
    preprocessing = typical.config.preprocessing.model_copy(
        update={"intensity_scale": typical.config.preprocessing.intensity_scale.model_copy(update=white)}
    )
    uncut = typical.config.model_copy(update={"preprocessing": preprocessing})

    moves = [each.settings.augmentation for each in surveys]
    left_out = tuple(move for move in get_args(Move) if any(move in each.left_out for each in moves))
    changes: dict[str, Any] = {"cut": typical.cuts[_depth(surveys)]}
    changes |= {"balanced": True, "head_rate": HEAD_RATE} if uncut.task == "classes" else {}
    changes["augmentation"] = moves[0].model_copy(
        update={"left_out": left_out}
        | {name: min(getattr(each, name) for each in moves) for name in ("stain_jitter", "tones", "close_ups")}
    )
    if typical.settings.adapted_statistics:  # a site's batches would normalise its own classes away
        changes |= {"adapted_statistics": False, "fixed_statistics": True, "centred": can_centre(uncut)}
    changes["fixed_a"] = bool(typical.settings.lora)
    if "freezing" in typical.undecided:
        changes["freeze_blocks"] = frozen_blocks(cut_config(uncut, changes["cut"]))
    samples = {site: message.content.samples for site, message in messages.items()}
    return Agreement(
        typical.base, uncut, typical.settings.model_copy(update=changes), "lr" in typical.undecided, samples
    )


def median(items: Sequence[Item], values: Sequence[float], weights: Sequence[int]) -> Item:
    """The item of the weighted median value."""
    order = np.argsort(values, kind="stable")
    return items[order[np.searchsorted(2 * np.cumsum(np.take(weights, order)), sum(weights))]]


def _depth(surveys: Sequence[Survey]) -> int:
    found = [
        CutLosses(each.samples, each.patients, np.array(each.losses), np.array(each.spreads))
        for each in (survey.depth for survey in surveys)
        if each
    ]
    return choose_cut(surveys[0].cuts, reduce(add, found)) if found else -1


def _check(message: Message[Survey], reference: Message[Survey]) -> None:
    theirs, ours = (each.content.model_dump(mode="json", exclude=_OWN) for each in (message, reference))
    message.require(
        theirs == ours,
        f"it has another model or other settings than {reference.site}: {listed(theirs, ours)}. "
        "All sites need the same base model, and the same release of soup_hub.",
    )
    depth, cuts = message.content.depth, len(message.content.cuts)
    message.require(
        not depth or {cuts} == {len(depth.losses), len(depth.spreads), *map(len, depth.spreads)},
        "its totals do not fit the depths.",
    )
