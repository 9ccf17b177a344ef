"""The one training loop. A stage's result follows from its parent's state and its seed, so resuming is exact."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast

from soup_hub.data.inputs import EvalSet, Normaliser, TrainSet
from soup_hub.errors import SoupError
from soup_hub.models.adapters import plain_name
from soup_hub.models.averaging import State
from soup_hub.models.batchnorm import batchnorms
from soup_hub.models.blocks import freeze, skip_unread_patches
from soup_hub.models.building import build, head_keys, rescaled_head
from soup_hub.progress import bar as progress_bar
from soup_hub.scoring.passes import memory_format, mixed
from soup_hub.store.config import ModelConfig
from soup_hub.store.runs import TrainSettings
from soup_hub.tasks.task import Objective
from soup_hub.training.batches import Batch, Batches
from soup_hub.training.centring import LEAST_BATCH, MEASURED_BATCHES, Anchoring, Centring
from soup_hub.training.deadline import Deadline
from soup_hub.training.lora import add_adapter
from soup_hub.training.optimiser import parameter_groups
from soup_hub.training.probe import CachedFeatures, Head
from soup_hub.training.schedules import Stage, has_levelled_off
from soup_hub.training.small_views import SMALL_STEPS, has_small_views, of_any_size, shrunk, small_size

_REPORT_STEPS = 20  # reading the loss makes a GPU wait, so it is not read at every step
_SLOW_STEPS = 4
_UNFUSED_SIDE = 256
_DIVERGED_LOSS = 1000.0  # guessing among a million classes costs 14


class Diverged(SoupError):
    def __init__(self, stage: Stage, symptom: str) -> None:
        super().__init__(
            f"Training diverged in {stage.name}: {symptom}. Earlier snapshots are kept. "
            f"Train into a new folder with an --lr below {stage.lr:g}."
        )


@dataclass(frozen=True)
class Progress:
    rate: float | None = None  # of the last step
    loss: float | None = None  # mean over the last epoch
    epochs: int = 0


def unfuse_attention(model: torch.nn.Module, side: int) -> None:
    """A CPU's fused kernel has a slow backward pass in bfloat16. Large inputs keep it, for the memory that it saves."""
    for module in model.modules():
        if side <= _UNFUSED_SIDE and hasattr(module, "fused_attn"):
            module.fused_attn = False  # type: ignore[assignment]


def trainable(config: ModelConfig, settings: TrainSettings) -> tuple[Any, list[torch.nn.Module]]:
    """A model in which only what is trained takes gradients, and those of its modules that stay in evaluation mode."""
    model: Any = build(of_any_size(config) if has_small_views(settings) else config)
    frozen = freeze(model, settings.freeze_blocks) + batchnorms(model) * settings.fixed_statistics
    skip_unread_patches(model)
    if settings.lora:
        add_adapter(model, config, settings)
    if settings.grad_checkpointing:
        try:
            model.set_grad_checkpointing(True)
        except (AssertionError, AttributeError) as error:
            raise SoupError(f"{config.architecture} has no gradient checkpointing. Lower --batch-size.") from error
    return model, frozen


def load_state(model: torch.nn.Module, state: State) -> None:
    """peft renames the tensors of the layers that it wraps."""
    model.load_state_dict({key: state[plain_name(key)] for key in model.state_dict()})


class Trainer:
    def __init__(
        self,
        accelerator: Accelerator,
        config: ModelConfig,
        settings: TrainSettings,
        samples: TrainSet | CachedFeatures,
        objective: Objective,
        workers: int | None,
    ) -> None:
        self._accelerator, self._settings, self._objective = accelerator, settings, objective.to(accelerator.device)
        self._config, self._samples = config, samples
        self._format = torch.contiguous_format if settings.cached_features else memory_format(config)
        normalise = Normaliser(config.preprocessing, accelerator.device)
        self._batches = Batches(accelerator, settings, samples, normalise, workers)
        self.steps_per_epoch = self._batches.steps_per_epoch
        self._logged_steps, self._paces = 0, deque[float](maxlen=_REPORT_STEPS)  # seconds a step

        self._backbone, self._frozen = trainable(config, settings)
        self._small_size = small_size(self._backbone, config) if has_small_views(settings) else None
        if accelerator.device.type == "cpu" and settings.mixed_precision == "bf16":
            unfuse_attention(self._backbone, max(config.preprocessing.input_size))
        if settings.freeze_backbone:
            head = head_keys(config)
            for key, parameter in self._backbone.named_parameters():
                parameter.requires_grad_(key in head)
        torch.manual_seed(0)
        trained = Head(self._backbone) if settings.cached_features else objective.wrap(self._backbone)
        self._model = trained.to(accelerator.device, memory_format=self._format)  # type: ignore[call-overload]
        groups = parameter_groups(self._model, settings)
        centres = settings.centred and self._batches.size >= LEAST_BATCH
        self._centring = (
            (Anchoring if settings.head_rate else Centring)(self._backbone, accelerator) if centres else None
        )
        self._latest = deque[Batch](maxlen=MEASURED_BATCHES * centres)  # of the stage in hand
        for parameter, peak in self._centring.peaks(settings.head_rate) if self._centring else ():
            groups = [group | {"params": [p for p in group["params"] if p is not parameter]} for group in groups]
            groups.append({"params": [parameter], "weight_decay": 0.0, "peak": peak})
        self._rate_scales = [group.get("lr_scale", 1.0) for group in groups]
        optimizer = torch.optim.AdamW(groups, fused=accelerator.device.type in ("cpu", "cuda"))
        self._prepared, self._optimizer = accelerator.prepare(self._model, optimizer)
        self._fresh = self.extras()

    def extras(self) -> dict[str, Any]:
        """What resuming needs besides the snapshot's weights."""
        backbone = {id(parameter) for parameter in self._backbone.parameters()}
        scaler = self._accelerator.scaler
        return {
            "optimizer": self._optimizer.state_dict(),
            "scaler": scaler.state_dict() if scaler else None,
            "level": self._centring and self._centring.stored(),
            "projection": {k: p.detach().clone() for k, p in self._model.named_parameters() if id(p) not in backbone},
        }

    def restore(self, state: State, extras: dict[str, Any] | None) -> None:
        extras = extras or self._fresh
        load_state(self._backbone, self._standardised(state))
        self._model.load_state_dict(extras["projection"], strict=False)
        if self._centring:
            self._centring.restore(extras["level"])
        self._optimizer.load_state_dict(extras["optimizer"])
        for parameter, moments in self._optimizer.state.items():
            for key in ("exp_avg", "exp_avg_sq"):  # the fused step needs them laid out as their parameter is
                moments[key] = torch.empty_like(parameter).copy_(moments[key])
        if self._accelerator.scaler:
            self._accelerator.scaler.load_state_dict(extras["scaler"])

    def state(self) -> State:
        """The weights, with the main process's BatchNorm statistics in every process."""
        if self._accelerator.num_processes > 1:
            broadcast(list(self._model.buffers()))
        state: State = {plain_name(key): tensor for key, tensor in self._backbone.state_dict().items()}
        if self._centring and self._latest:
            batches, rows = zip(*self._latest, strict=True)
            if (mean := self._objective.mean_output(torch.cat(rows))) is not None:
                batches = tuple(map(self._unaugmented, rows))  # a zoom alone can move a measurement
            with mixed(self._accelerator.device, self._settings.mixed_precision):
                state = self._centring.plain(state, self._backbone.eval(), batches, mean)
        if scale := self._objective.scale:
            state = rescaled_head(state, self._config, *scale)
            if not self._centring:  # the bias is rounded on its way, and a run that resumes will have it so
                load_state(self._backbone, self._standardised(state))
        return {key: tensor.cpu() for key, tensor in state.items()}

    def _unaugmented(self, rows: torch.Tensor) -> torch.Tensor:
        assert isinstance(self._samples, TrainSet)
        batch = EvalSet(self._samples.cohort.take(rows.cpu().numpy()), self._config.preprocessing).batch(
            range(len(rows))
        )
        return batch.to(self._accelerator.device, memory_format=self._format)

    def _standardised(self, state: State) -> State:
        """From the user's units to those of the loss."""
        scale = self._objective.scale
        return rescaled_head(state, self._config, 1 / scale[0], -scale[1] / scale[0]) if scale else state

    def run(self, stage: Stage, deadline: Deadline | None = None) -> Progress:
        """Raises `OutOfTime` as soon as the steps that are left, at the pace of the latest, would not fit."""
        accelerator, progress, deadline = self._accelerator, Progress(), deadline or Deadline()
        steps, batches = len(stage.epochs) * self.steps_per_epoch, self._batches.load(stage.seed, stage.epochs)
        self._latest.clear()
        # What is frozen keeps its BatchNorm statistics too.
        self._prepared.train(not self._settings.freeze_backbone)
        for module in self._frozen:
            module.eval()
        with progress_bar(total=steps, desc=stage.name, shown=accelerator.is_main_process) as bar:
            for done, epoch in enumerate(stage.epochs):
                torch.manual_seed(
                    int(np.random.default_rng([stage.seed, epoch, accelerator.process_index]).integers(2**31))
                )
                before, total = progress.loss, torch.zeros((), device=accelerator.device)
                for step in range(1, self.steps_per_epoch + 1):
                    taken, began = done * self.steps_per_epoch + step - 1, time.monotonic()
                    # A model's first steps are slow, so they tell nothing.
                    deadline.check((steps - taken) * median(self._paces) if len(self._paces) > _SLOW_STEPS else 0)
                    rate = stage.rate(self._settings, taken + 1, self.steps_per_epoch)
                    size = self._small_size if taken + 1 <= SMALL_STEPS * steps else None
                    try:
                        total += self._step(batches, rate, stage.lr, size)
                    except torch.OutOfMemoryError as error:
                        raise SoupError(
                            f"A batch of {self._batches.size} does not fit in the memory of {accelerator.device}. "
                            "Pass --grad-checkpointing, or lower --batch-size; accelerate launch "
                            "--gradient_accumulation_steps makes up for that."
                        ) from error
                    self._logged_steps += 1
                    self._paces.append(time.monotonic() - began)
                    bar.update()
                    if step % _REPORT_STEPS == 0 or step == self.steps_per_epoch:
                        progress = Progress(rate, float(accelerator.reduce(total / step, "mean")), done + 1)
                        if not progress.loss < _DIVERGED_LOSS:  # type: ignore[operator]
                            raise Diverged(stage, f"the loss is {progress.loss:.3g}")
                        self.log({"rate": rate, "train_loss": progress.loss})
                if self._settings.warmup_may_end and not stage.cycle and has_levelled_off(before, progress.loss):
                    break
        return progress

    def log(self, values: dict[str, float | None]) -> None:
        self._accelerator.log(values, step=self._logged_steps)

    def seek(self, epochs: int) -> None:
        """Have trackers' steps go on from this many epochs, which an earlier attempt may have trained."""
        self._logged_steps = epochs * self.steps_per_epoch

    def _step(self, batches: Iterator[Batch], rate: float, peak: float, size: tuple[int, ...] | None) -> torch.Tensor:
        """One optimiser step, on views of this `size` or else of their own, and its mean loss."""
        accelerator, settings = self._accelerator, self._settings
        for group, scale in zip(self._optimizer.param_groups, self._rate_scales, strict=True):
            group["lr"] = rate * (group["peak"] / peak if "peak" in group else scale)
        losses = []
        for _ in range(settings.gradient_accumulation):
            inputs, rows = next(batches)
            self._latest.append((inputs := inputs.to(memory_format=self._format), rows))
            views = shrunk(inputs, size) if size else inputs
            with accelerator.accumulate(self._prepared):
                with mixed(accelerator.device, settings.mixed_precision):
                    outputs = self._prepared(views)
                loss = self._objective.loss(outputs.float(), rows)
                accelerator.backward(loss)
                if settings.clip_gradients and accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(self._model.parameters(), settings.clip_gradients)
                self._optimizer.step()
                self._optimizer.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).mean()
