"""The order of training samples, and the loader that brings them to the device."""

import math
import os
from collections.abc import Iterator

import numpy as np
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from soup_hub.data.inputs import TrainSet
from soup_hub.records.runs import TrainSettings
from soup_hub.training.probe import CachedFeatures

Batch = tuple[torch.Tensor, torch.Tensor]  # inputs, and their training rows


class Batches:
    """This process's share of each epoch. It follows from the seed and the epoch's number alone."""

    def __init__(
        self, accelerator: Accelerator, settings: TrainSettings, samples: TrainSet | CachedFeatures, workers: int | None
    ) -> None:
        self._accelerator, self._count = accelerator, len(samples)
        self._per_step = settings.gradient_accumulation * settings.processes
        self.size = min(settings.batch_size, max(2, math.ceil(len(samples) / self._per_step)))
        self.steps_per_epoch = math.ceil(len(samples) / (self.size * self._per_step))
        if workers is None:
            cores = (os.cpu_count() or 1) // accelerator.num_processes
            workers = 0 if accelerator.device.type == "cpu" or settings.cached_features else min(8, cores)
        self._wanted = 0, range(0)
        self._loader = DataLoader(
            samples,
            batch_sampler=self,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers else None,  # workers inherit the decoded samples' file
            pin_memory=accelerator.device.type == "cuda",
            generator=torch.Generator(),  # it draws a seed for the workers, which must not move dropout's
        )

    def load(self, seed: int, epochs: range) -> Iterator[Batch]:
        """One stream for all these epochs, so that the workers run ahead across their ends."""
        self._wanted = seed, epochs
        for batch in self._loader:
            inputs, rows = (tensor.to(self._accelerator.device, non_blocking=True) for tensor in batch)
            yield inputs, rows

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        """For the loader: each batch's (row, seed) keys. An epoch's order wraps around, so that every batch is full."""
        seed, epochs = self._wanted
        shape = (self.steps_per_epoch * self._per_step, self.size)
        share = slice(self._accelerator.process_index, None, self._accelerator.num_processes)
        for epoch in epochs:
            random = np.random.default_rng([seed, epoch])
            rows = np.resize(random.permutation(self._count), shape)
            seeds = random.integers(2**31, size=shape)
            for batch in zip(rows[share].tolist(), seeds[share].tolist(), strict=True):
                yield list(zip(*batch, strict=True))
