"""Forward passes: their precision, how they are shared out among the processes, and what they cost."""

import logging
import math
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils.memory import should_reduce_batch_size
from numpy.typing import NDArray
from torch import nn
from torch.overrides import TorchFunctionMode

from soup_hub.data.inputs import EvalSet, Normaliser
from soup_hub.errors import SoupError
from soup_hub.models.adapters import merged
from soup_hub.models.averaging import State
from soup_hub.models.batchnorm import Folded, refreshed_statistics
from soup_hub.models.building import build
from soup_hub.processes import on_each
from soup_hub.store.config import ModelConfig
from soup_hub.store.soups import Cost
from soup_hub.tasks import task_of
from soup_hub.tasks.task import Logits

log = logging.getLogger("soup_hub")


# Input values in a batch. A processor is fastest while activations fit its cache; a GPU wants to be filled.
_CPU_BATCH_VALUES, _GPU_BATCH_VALUES = 32 * 3 * 96 * 96, 128 * 3 * 224 * 224
_REFRESH_BATCH = 32
_READY_VALUES = 2**25  # at most 128 MB

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
# From the general to the particular. A level that follows its parent is never set, so it still follows afterwards.
_LEVELS = attrgetter(
    "backends",
    *(f"backends.{name}" for name in ("cudnn", "cudnn.conv", "cuda.matmul", "mkldnn.conv", "mkldnn.matmul")),
)(torch)


@contextmanager
def true_float32() -> Iterator[None]:
    """No autocast, and no TF32 or bfloat16 inside convolutions and matrix products. Recent GPUs default to TF32."""
    with ExitStack() as restore:
        for device in {"cpu", getattr(torch.accelerator.current_accelerator(), "type", "cpu")}:
            if torch.is_autocast_enabled(device):
                restore.enter_context(torch.autocast(device, enabled=False))
        for level in _LEVELS:
            if level.fp32_precision != "ieee":
                restore.callback(setattr, level, "fp32_precision", level.fp32_precision)
                level.fp32_precision = "ieee"
        yield


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@contextmanager
def mixed(device: torch.device, precision: str) -> Iterator[None]:
    """Autocast to `precision`, which is one of Accelerate's names."""
    with ExitStack() as stack:
        if precision in _AUTOCAST:
            stack.enter_context(torch.autocast(device.type, _AUTOCAST[precision]))
            if device.type == "cpu":
                stack.enter_context(_SmallMapsInFloat32())
        yield


class _SmallMapsInFloat32(TorchFunctionMode):
    """On maps about as small as the kernel, a CPU's bfloat16 convolutions give wrong gradients, or crash."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        sides = zip(args[0].shape[2:], args[1].shape[2:], strict=False) if func in (torch.conv2d, torch.conv3d) else ()
        if any(side < 2 * kernel - 3 for side, kernel in sides):  # seen up to 2 with a kernel of 3, and 9 with 7
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **kwargs or {})
        return func(*args, **kwargs or {})


class _LinearByOneDnn(TorchFunctionMode):
    """Float32 products of many rows go to MKL, which on AMD's processors takes twice as long as oneDNN."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and args and args[0].ndim > 2:
            return func(args[0].to_mkldnn(), *args[1:], **kwargs or {}).to_dense()
        return func(*args, **kwargs or {})


def _scoring(device: torch.device, precision: str) -> AbstractContextManager[object]:
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return _LinearByOneDnn() if device.type == "cpu" and precision == "no" and has_both else mixed(device, precision)


class Scorer:
    """Runs any weights of one architecture. Unless `alone`, every process must make the same calls."""

    def __init__(self, config: ModelConfig, *, alone: bool | torch.device = False) -> None:
        """With a device for `alone`, Accelerate is not asked, as the user's own loop may not use it."""
        self.config, self.task = config, task_of(config)
        self.device = alone if isinstance(alone, torch.device) else PartialState().device
        self._rank: int = 0 if alone else PartialState().process_index
        self._processes: int = 1 if alone else PartialState().num_processes
        self._size = config.preprocessing.input_size
        self._format = memory_format(config)
        self._normalise = Normaliser(config.preprocessing, self.device)
        self._ready: tuple[EvalSet | None, dict[int, torch.Tensor]] = None, {}
        budget = _CPU_BATCH_VALUES if self.device.type == "cpu" else _GPU_BATCH_VALUES
        self.batch_size = self._fitting_batch = max(1, min(256, budget // math.prod(self._size)))

    def logits(self, state: State, inputs: EvalSet, rows: NDArray | None = None, *, precision: str = "no") -> Logits:
        """(N, C) logits of these weights. `precision` is one of Accelerate's names."""
        return self.run(self.folded(state), inputs, rows, precision=precision)

    @true_float32()  # for the check behind the folding
    def folded(self, state: State) -> nn.Module:
        """The inference model, holding these weights until the next call."""
        return self._folded.load(merged(state))

    @torch.inference_mode()
    @true_float32()
    def run(self, model: nn.Module, inputs: EvalSet, rows: NDArray | None = None, *, precision: str = "no") -> Logits:
        ready = self._ready_for(inputs) if rows is None else None
        rows = np.arange(len(inputs)) if rows is None else rows
        # Whole batches are dealt out, so each sample is scored once, in the same batch for any process count.
        starts = range(0, len(rows), self.batch_size)[self._rank :: self._processes]

        def batch(start: int) -> torch.Tensor:
            if ready and start in ready:
                return ready[start]
            made = inputs.samples(rows[start : start + self.batch_size])
            if self.device.type == "cuda":
                with torch.cuda.device(self.device):  # a new thread begins on the first GPU
                    made = made.pin_memory()
            return made if ready is None else ready.setdefault(start, made)

        def share() -> dict[int, Logits]:
            with _scoring(self.device, precision):
                # A CPU has no idle core to work ahead with.
                batches = _ahead(batch, starts) if self.device.type == "cuda" else map(batch, starts)
                return {start: self._forward(model, each) for start, each in zip(starts, batches, strict=True)}

        parts = ChainMap(*on_each(share)) if self._processes > 1 else share()
        return np.concatenate([parts[start] for start in sorted(parts)])

    @true_float32()
    def refreshed(self, state: State, inputs: EvalSet, rows: NDArray | None = None) -> State:
        """These weights with BatchNorm statistics measured on `inputs`, in their order."""
        rows = np.arange(len(inputs)) if rows is None else rows
        self._plain.load_state_dict(state)
        size = max(2, min(_REFRESH_BATCH, _GPU_BATCH_VALUES // math.prod(self._size)))
        return {**state, **refreshed_statistics(self._plain, self._batches(inputs, rows, size))}

    @true_float32()
    def gradient(self, state: State, inputs: EvalSet, rows: NDArray) -> State:
        """Of the mean loss on these rows, by parameter."""
        self._plain.load_state_dict(state)
        self._plain.zero_grad()
        for part in np.array_split(rows, math.ceil(len(rows) / min(self._fitting_batch, _REFRESH_BATCH))):
            labels = torch.from_numpy(inputs.cohort.labels[part]).to(self.device)
            loss = self.task.summed_loss(self._plain(self.place(inputs.samples(part))), labels)
            (loss / len(rows)).backward()
        return {
            key: (torch.zeros_like(tensor) if tensor.grad is None else tensor.grad).cpu().contiguous()
            for key, tensor in self._plain.named_parameters()
        }

    def place(self, samples: torch.Tensor) -> torch.Tensor:
        """The model's input, on its device."""
        return self._normalise(samples).contiguous(memory_format=self._format)

    def _ready_for(self, inputs: EvalSet) -> dict[int, torch.Tensor] | None:
        """The batches of the last whole pass, by their first row, if it was over these samples and they are few."""
        if len(inputs) * math.prod(self._size) > _READY_VALUES:
            return None
        if self._ready[0] is not inputs:
            self._ready = inputs, {}
        return self._ready[1]

    def _batches(self, inputs: EvalSet, rows: NDArray, size: int) -> Iterator[torch.Tensor]:
        for part in np.array_split(rows, max(1, len(rows) // size)):  # never a last batch of one
            yield self.place(inputs.samples(part))

    def _forward(self, model: nn.Module, batch: torch.Tensor) -> Logits:
        while True:
            try:
                pieces = [model(self.place(piece)).float().cpu() for piece in batch.split(self._fitting_batch)]
                return torch.cat(pieces).numpy()
            except RuntimeError as error:
                if not should_reduce_batch_size(error):
                    raise
                if self._fitting_batch == 1:
                    raise SoupError(f"Even one sample does not fit in the memory of {self.device}.") from error
                self._fitting_batch = max(1, min(self._fitting_batch, len(batch)) // 2)
                log.warning("Out of memory; going on with batches of %d.", self._fitting_batch)

    def _new_model(self) -> nn.Module:
        return build(self.config).to(self.device, memory_format=memory_format(self.config)).eval()  # type: ignore[call-overload]

    @cached_property
    def _plain(self) -> nn.Module:
        return self._new_model()

    @cached_property
    def _folded(self) -> Folded:
        probe = self.place(torch.randn(1, *self._size, generator=torch.Generator().manual_seed(0)))
        try:
            return Folded(self._new_model(), probe)
        except (RuntimeError, AssertionError) as error:
            raise SoupError(f"{self.config.architecture} cannot run on inputs of {self._size}: {error}") from error


def _ahead(make: Callable[[int], torch.Tensor], starts: Sequence[int]) -> Iterator[torch.Tensor]:
    """Each batch is made in a thread while the one before is in use."""
    with ThreadPoolExecutor(1) as thread:
        made = chain((thread.submit(make, start) for start in starts), [None])
        yield from (current.result() for current, _ in pairwise(made) if current)


def memory_format(config: ModelConfig) -> torch.memory_format:
    return torch.channels_last if len(config.preprocessing.input_size) == 3 else torch.contiguous_format


_SAMPLES, _REPEATS = 4, 3


@torch.no_grad()
@true_float32()
def measure_cost(soup: nn.Module, scorer: Scorer, inputs: EvalSet, members: int) -> Cost:
    """Forward time alone, the least of a few repeats on one batch. Time does not depend on the weights' values."""
    batch = scorer.place(inputs.samples(np.arange(min(len(inputs), _SAMPLES, scorer.batch_size))))

    def milliseconds(repeats: int) -> float:
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            soup(batch).cpu()  # copying the result waits for a GPU
            times.append(time.perf_counter() - began)
        return 1000 * min(times) / len(batch)

    alone, together = milliseconds(_REPEATS), sum(milliseconds(1) for _ in range(members))
    return Cost(
        parameters=sum(parameter.numel() for parameter in soup.parameters()),
        soup_ms_per_sample=alone,
        ensemble_ms_per_sample=together,
        device=scorer.device.type,
    )
