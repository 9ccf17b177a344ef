"""From the sites' published tensors to the start, each round's soup and the refitted heads."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch

from soup_hub.federation.agreement import Agreement
from soup_hub.federation.choosing import class_weights
from soup_hub.federation.exchange import Message, Messages
from soup_hub.federation.head import ClassSums, as_head, feature_count, total
from soup_hub.federation.messages import Round, Start, Sums
from soup_hub.models.adapters import is_factor
from soup_hub.models.averaging import Blend, State, fuse
from soup_hub.models.building import head_keys, parameter_keys, shapes
from soup_hub.models.outline import outline
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import open_base
from soup_hub.store.config import ModelConfig
from soup_hub.training.lora import factor_shapes, with_factors
from soup_hub.training.schedules import Stage

Summed = TypeVar("Summed", Sums, Start)

SUMS, SQUARES = "features.sums", "features.squares"  # (models, C, D) and (models, D)
PROBE = "features.probe"  # (C, D + 1), which tasks other than classes send instead
_ADAM_REACH = 8  # Adam moves no weight by more than this many times its rate in a step
_GROWTH = 1000  # of what Adam does not bound: BatchNorm's statistics, and the head's bias


def sum_shapes(config: ModelConfig, models: int) -> dict[str, tuple[int, ...]]:
    width = feature_count(config) or 0
    return {SUMS: (models, config.num_classes, width), SQUARES: (models, width)}


def start_of(messages: Messages[Start], agreed: Agreement, base: TrainOptions) -> State:
    """The base model as the first site has it, since machines resample and draw weights differently.

    Under LoRA, nothing else of it is sent, and the rest comes from this machine's own copy of that `base`.
    """
    config, first = agreed.config, next(iter(messages))
    sizes, is_probed = sum_shapes(config, int(agreed.fits_head)), agreed.fits_head and config.task != "classes"
    sizes = {PROBE: (config.num_classes, sizes[SUMS][2] + 1)} if is_probed else sizes
    sent, state = shapes(config), dict[str, torch.Tensor]()
    if agreed.settings.lora:
        own, listed = open_base(base), {*head_keys(config), *messages[first].content.resized}
        state |= with_factors(own.initial_state(config, 0), own, config, agreed.settings)
        sent = {key: shape for key, shape in sent.items() if key in listed} | factor_shapes(config, agreed.settings)
    tensors = {site: each.tensors(sizes | (sent if site == first else {})) for site, each in messages.items()}
    state |= {key: tensors[first][key] for key in sent}
    types = {key: each.dtype for key, each in outline(config).model.state_dict().items()}
    messages[first].require(
        all(state[key].dtype == types.get(key, torch.float32) for key in state), "its weights are of another type."
    )
    if is_probed:
        for message in messages.values():
            message.require(len(message.content.counts) == config.num_classes, "its counts do not fit the classes.")
        counts = np.array([message.content.counts for message in messages.values()])[..., None]
        heads = np.array([each[PROBE].double().numpy() for each in tensors.values()])
        return {**state, **as_head(total(counts * heads) / counts.sum(axis=0).clip(min=1), config)}
    for found in _joined(messages, [*tensors.values()], config):
        state |= found.first_head(config)
    return state


def class_sums(messages: Messages[Sums], config: ModelConfig, models: int) -> list[ClassSums]:
    return _joined(messages, [each.tensors(sum_shapes(config, models)) for each in messages.values()], config)


def _joined(messages: Messages[Summed], tensors: Sequence[State], config: ModelConfig) -> list[ClassSums]:
    """For each model."""
    by_site = []
    for message, state in zip(messages.values(), tensors, strict=True):
        counts = np.array(message.content.counts)
        message.require(len(counts) == config.num_classes, "its counts do not fit the classes.")
        sums, squares = (state[key].double().numpy() for key in (SUMS, SQUARES))
        least = (sums**2 / counts.clip(min=1)[:, None]).sum(axis=1)
        message.require((least <= 1.001 * squares).all() and (squares < 1e30).all(), "its sums contradict each other.")
        by_site.append([ClassSums(counts[None], *pair) for pair in zip(sums[:, None], squares, strict=True)])
    return [ClassSums.joined(parts) for parts in zip(*by_site, strict=True)]


def soup_of(messages: Messages[Round], agreed: Agreement, before: State, stages: Sequence[Stage]) -> State:
    """The mean of a round's snapshots. Each class has the same say, and a site has its share of each class's images."""
    snapshots, counts = [*messages.values()], np.array([each.content.samples for each in messages.values()])
    blend = Blend(dict(enumerate(total(counts * class_weights(counts.sum(axis=0)), axis=1).tolist())))
    return fuse(blend, lambda place: _snapshot(snapshots[place], agreed, before, stages))


def _snapshot(message: Message[Round], agreed: Agreement, before: State, stages: Sequence[Stage]) -> State:
    """Refused if it lies further from the soup `before` than training could have taken it."""
    state, settings, samples = message.tensors(agreed.trained), agreed.settings, sum(message.content.samples)
    steps = math.ceil(samples / settings.batch_size) * sum(len(stage.epochs) for stage in stages)
    head = head_keys(agreed.config)
    in_units = head if agreed.config.task == "regression" else ()  # of any size
    stepped = (
        {*parameter_keys(agreed.config), *filter(is_factor, state)}
        - {key for key in head if state[key].ndim == 1}
        - {*in_units}
    )
    for key, tensor in state.items():
        moved, size = (
            float((tensor - before[key]).abs().max()),
            max(float(before[each].abs().max()) for each in (in_units if key in in_units else [key])),
        )
        rate = max(settings.lr[0], (settings.head_rate or 0) * (key in head))
        reach = rate * steps * (_ADAM_REACH + settings.weight_decay * size) + 1e-6 * size
        limit = reach if key in stepped else _GROWTH * (1 + size) ** 2
        message.require(
            tensor.dtype == torch.float32 and moved <= limit,
            f"its update is wildly large: {key} moved by {moved:.3g}, and training explains {limit:.3g} at most.",
        )
    return state
