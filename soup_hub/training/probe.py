"""The linear probe: a linear model on a frozen model's features, which becomes that model's head."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from torch import nn

from soup_hub.data.label_kinds import Labels
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys, shapes
from soup_hub.models.outline import classifier_modules, outline
from soup_hub.store.config import ModelConfig
from soup_hub.tasks.task import Logits, Task

_PENALTIES = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0)  # on the squared weights, against the summed loss


@dataclass(frozen=True)
class Labelled:
    features: NDArray[np.float32]  # (N, D), or (N, cuts, D)
    labels: Labels

    def at(self, cut: int) -> "Labelled":
        return Labelled(np.ascontiguousarray(self.features[:, cut]), self.labels)


@dataclass(frozen=True)
class Probe:
    weight: NDArray[np.float32]  # (C, D)
    bias: NDArray[np.float32]  # (C,)
    penalty: float

    def logits(self, features: NDArray[np.float32]) -> Logits:
        return features @ self.weight.T + self.bias

    def head(self, config: ModelConfig) -> State:
        """The head's tensors. Two classifiers whose outputs are averaged both get the probe; an auxiliary one is 0."""
        model, sizes = outline(config).model, shapes(config)
        classifiers = {name for name, module in model.named_modules() if module in classifier_modules(model)}
        head = {key: torch.zeros(sizes[key]) for key in head_keys(config)}
        for key, tensor in head.items():
            values = self.weight if tensor.ndim > 1 else self.bias
            if key.rpartition(".")[0] in classifiers and values.size == tensor.numel():
                tensor.copy_(torch.from_numpy(values).view_as(tensor))
        return head


class Features(nn.Module):
    """What a timm model's classifier is given, as (B, D)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.model.forward_head(self.model.forward_features(batch), pre_logits=True).flatten(1)


class CachedFeatures(torch.utils.data.Dataset[tuple[NDArray[np.float32], int]]):
    """Stands in for the training samples of a frozen backbone. Its keys are `TrainSet`'s."""

    def __init__(self, features: NDArray[np.float32]) -> None:
        self._features = features

    def __len__(self) -> int:
        return len(self._features)

    def __getitem__(self, key: tuple[int, int]) -> tuple[NDArray[np.float32], int]:
        return self._features[key[0], None], key[0]


class Head(nn.Module):
    """What a timm model does with its `Features`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.classifiers = nn.ModuleList(classifier_modules(model))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        layers: Any = self.classifiers
        outputs = [nn.functional.linear(features, layer.weight.flatten(1), layer.bias) for layer in layers]
        return torch.stack(outputs).mean(dim=0)


@contextmanager
def few_threads() -> Iterator[None]:
    """These matrices are small. With a thread for each of a server's cores, BLAS spends its time waiting."""
    with threadpool_limits(min(4, torch.get_num_threads()), "blas"):
        yield


@few_threads()
def fit_probe(task: Task, train: Labelled, validation: Labelled, outputs: int, *, balanced: bool) -> Probe:
    """Lower the penalty for as long as the validation loss falls. With `balanced`, each class weighs the same."""
    features, labels = validation.features, validation.labels
    weights = _weights(task, train, labels, outputs, balanced)
    best, lowest = None, np.inf
    for probe in _probes(task, train, outputs, _PENALTIES, balanced):
        loss = float(task.losses(probe.logits(features), labels) @ weights)
        if best and not loss < lowest:
            break
        best, lowest = probe, loss
    assert best
    return best


def held_out_losses(task: Task, train: Labelled, validation: Labelled, outputs: int) -> NDArray[np.float64]:
    """(N,) of a probe on validation, where each class weighs the same."""
    logits = fit_probe(task, train, validation, outputs, balanced=True).logits(validation.features)
    return task.losses(logits, validation.labels) * _weights(task, train, validation.labels, outputs, True)


def _weights(task: Task, train: Labelled, labels: Labels, outputs: int, balanced: bool) -> NDArray[np.float64]:
    known = np.ones(len(labels), dtype=bool)
    for output in range(outputs * task.exclusive):
        if not task.has(train.labels, output).any():  # no probe can learn it, so its samples cannot judge one
            known &= ~task.has(labels, output)
    weights = known.astype(np.float64)
    if balanced and task.exclusive:
        weights[known] = task.balancing_weights(labels[known])
    return weights


@few_threads()
def refit(task: Task, probe: Probe, train: Labelled, *, balanced: bool) -> Probe:
    """A probe with the same penalty, on other samples."""
    return next(_probes(task, train, len(probe.bias), [probe.penalty], balanced))


def _probes(task: Task, train: Labelled, outputs: int, penalties: Sequence[float], balanced: bool) -> Iterator[Probe]:
    """The task fits standardised features, and the standardisation is then folded into each head."""
    features = train.features.astype(np.float64)
    mean, variance = features.mean(axis=0), features.var(axis=0)
    # A feature that is nearly constant now may not stay so in fine-tuning, so it must not get a huge weight.
    scale = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
    heads = task.probes((features - mean) / scale, train.labels, outputs, penalties, balanced=balanced)
    for head, penalty in zip(heads, penalties, strict=True):
        weight = head[:, :-1] / scale
        yield Probe(weight.astype(np.float32), (head[:, -1] - weight @ mean).astype(np.float32), penalty)
