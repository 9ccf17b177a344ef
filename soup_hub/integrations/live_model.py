"""A model in the middle of the user's training: its config and weights, and whether plain timm equals it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import timm
import torch
from accelerate.utils import extract_model_from_parallel
from torch import nn

from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys, parameter_keys
from soup_hub.options.checking import Named
from soup_hub.options.shared import Source
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import Base, open_base
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.ingredients import Ingredient
from soup_hub.sources.matching import is_untouched
from soup_hub.sources.torch_modules import open_object, timm_models
from soup_hub.store.config import ModelConfig

log = logging.getLogger("soup_hub")

_TOLERANCE, _HALF_TOLERANCE = 2e-3, 5e-2  # of the largest logit


def has_new_head(state: State, config: ModelConfig) -> bool:
    weight, *others = sorted((state[key] for key in head_keys(config)), key=lambda each: -each.ndim)
    return is_untouched(weight.flatten(1), next((each for each in others if each.ndim == 1), None))


class LiveModel:
    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise SoupError(f"The model is a {type(model).__name__}. Pass the torch module that is being trained.")
        # A distributed wrapper would wait for the other processes in each forward pass.
        self._module = extract_model_from_parallel(model, keep_torch_compile=False)
        self._network = next(timm_models(self._module), None)

    @property
    def device(self) -> torch.device:
        return next(self._module.parameters()).device

    @property
    def has_adapter(self) -> bool:
        return any(".lora_A." in key for key, _ in self._module.named_parameters())

    @property
    def mode(self) -> str:
        """Pillow's, for its images."""
        stem = next((each for each in (self._network or self._module).parameters() if each.ndim == 4), None)
        return "L" if stem is not None and stem.shape[1] == 1 else "RGB"

    def read(self, given: GivenSettings) -> Ingredient:
        """Its weights are the live ones until they are copied."""
        return open_object(Named("The model", self._module), given, "local")

    def logits(self, batch: torch.Tensor, outputs: int) -> torch.Tensor:
        """A module that only holds a timm model, as a LightningModule may, has no forward pass of its own."""
        with self._evaluating():
            batch = batch.to(next(self._module.parameters()))
            try:
                found = self._module(batch)
            except NotImplementedError:
                found = (self._network or self._module)(batch)
        found = getattr(found, "logits", found)
        if not torch.is_tensor(found):
            raise SoupError(f"The model returns a {type(found).__name__}. Pass the module that returns the logits.")
        found = found.float().cpu().reshape(len(batch), -1)
        return nn.functional.pad(found, [1, 0]) if (found.shape[1], outputs) == (1, 2) else found

    @property
    def tolerance(self) -> float:
        """Accelerate and Lightning may have wrapped its forward pass in autocast."""
        is_half = any(each.element_size() < 4 for each in self._module.parameters())
        return _HALF_TOLERANCE if is_half or "forward" in vars(self._module) else _TOLERANCE

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._module.modules()]
        try:
            self._module.eval()
            with torch.no_grad():
                yield
        finally:
            for module, mode in modes:
                module.training = mode

    def base(self, state: State, config: ModelConfig, start: Source | None) -> Base:
        """Where these first weights are from. It is believed only if they are that model's, or were never trained."""
        head = head_keys(config)
        body = [key for key in parameter_keys(config) if key not in head]
        scales = [state[key] for key in body if key.endswith(".weight") and state[key].ndim == 1]
        if (
            start is None
            and has_new_head(state, config)
            and scales
            and all(each.min() == each.max() for each in scales)
        ):
            return Base(config, pretrained=False)
        arguments = {key: value for key, value in config.model_args.items() if key != "img_size"}
        with nullcontext() if start else suppress(SoupError):
            base = open_base(TrainOptions(start or self._loaded_from(), model_args=arguments))
            theirs, keys = base.initial_state(config, 0), body if has_new_head(state, config) else [*body, *head]
            if all(
                key in theirs and np.allclose(state[key], theirs[key], 1e-2, 1e-4) for key in keys if "pos" not in key
            ):
                return base
        if start is not None:
            raise SoupError(f"The model's weights are not those of {start}. Make the Recorder before training begins.")
        log.warning(
            "The model's weights are neither new nor a published model's, so what they have seen is not known, and "
            "figures will be unverified. Make the Recorder before training begins, or name their run as start=."
        )
        return Base(config, pretrained=False, origin=Origin("the model's earlier training"))

    def _loaded_from(self) -> str:
        known: dict[str, Any] = getattr(self._network, "pretrained_cfg", {})
        name = f"{known.get('architecture')}.{known.get('tag')}"
        if known.get("source") == "local-dir":
            return str(known["file"])
        if known.get("source") == "hf-hub" and not known["hf_hub_id"].startswith("timm/"):
            return f"hf-hub:{known['hf_hub_id']}"
        if name not in timm.list_pretrained():
            raise SoupError("It names no published weights.")
        return name
