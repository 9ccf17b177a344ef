"""The order of training samples, and the loader that brings them to the device."""

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from joblib import cpu_count
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from soup_hub.data.inputs import Normaliser, TrainSet
from soup_hub.store.runs import TrainSettings
from soup_hub.training.probe import CachedFeatures

Batch = tuple[torch.Tensor, torch.Tensor]  # inputs, with each sample's views in turn; and the samples' training rows


class Batches:
    """This process's share of each epoch. It follows from the seed and the epoch's number alone."""

    def __init__(
        self,
        accelerator: Accelerator,
        settings: TrainSettings,
        samples: TrainSet | CachedFeatures,
        normalise: Normaliser,
        workers: int | None,
    ) -> None:
        self._device, self._normalise = accelerator.device, normalise
        per_step = settings.gradient_accumulation * settings.processes
        self.size = min(settings.batch_size, max(2, math.ceil(len(samples) / per_step)))
        self.steps_per_epoch = math.ceil(len(samples) / (self.size * per_step))
        share = slice(accelerator.process_index, None, accelerator.num_processes)
        # The loader must not refer back to this object: one that only the cycle collector frees waits 5 s a worker.
        self._order = _Order(len(samples), (self.steps_per_epoch * per_step, self.size), share)
        if workers is None:
            has_idle_cores = self._device.type not in ("cpu", "mps") and not settings.cached_features
            workers = min(8, cpu_count() // accelerator.num_processes - 1) if has_idle_cores else 0
        # Workers inherit the decoded samples' file, which has no name.
        workers = max(0, workers) if "fork" in multiprocessing.get_all_start_methods() else 0
        self._loader = DataLoader(
            samples,
            batch_sampler=self._order,
            num_workers=workers,
            collate_fn=_Arrays.of,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers else None,
            pin_memory=self._device.type == "cuda",
            generator=torch.Generator(),  # it draws a seed for the workers, which must not move dropout's
        )

    def load(self, seed: int, epochs: range) -> Iterator[Batch]:
        """One stream for all these epochs, so that the workers run ahead across their ends."""
        self._order.seed, self._order.epochs = seed, epochs
        for batch in self._loader:
            samples, rows = batch.tensors() if isinstance(batch, _Arrays) else batch
            yield self._normalise(samples), rows.to(self._device, non_blocking=True)


@dataclass
class _Order:
    """Each batch's (row, seed) keys. An epoch's order wraps around, so that every batch is full."""

    count: int
    shape: tuple[int, int]  # of an epoch, in all processes: batches, and samples in each
    share: slice
    seed: int = 0
    epochs: range = range(0)

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        for epoch in self.epochs:
            random = np.random.default_rng([self.seed, epoch])
            rows = np.resize(random.permutation(self.count), self.shape)
            seeds = random.integers(2**31, size=self.shape)
            for batch in zip(rows[self.share].tolist(), seeds[self.share].tolist(), strict=True):
                yield list(zip(*batch, strict=True))


@dataclass(frozen=True)
class _Arrays:
    """A batch on its way from a worker. Tensors would go through shared memory, of which a container has 64 MB."""

    samples: NDArray[Any]
    rows: NDArray[np.int64]

    @staticmethod
    def of(items: Sequence[tuple[NDArray[Any], int]]) -> "_Arrays":
        views, rows = zip(*items, strict=True)
        return _Arrays(np.concatenate(views), np.array(rows, dtype=np.int64))

    def tensors(self) -> Batch:
        return torch.from_numpy(self.samples), torch.from_numpy(self.rows)

    def pin_memory(self) -> list[torch.Tensor]:
        """The loader calls this, in a thread of its own."""
        return [tensor.pin_memory() for tensor in self.tensors()]
