"""One set of weights, wherever it is kept. Nothing large is read until it is asked for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.hub import repos
from soup_hub.hub.client import HubUnavailable
from soup_hub.models.adapters import merged
from soup_hub.models.averaging import State
from soup_hub.models.building import permute_head, shapes
from soup_hub.models.weights import read_safetensors
from soup_hub.sources.adapters import Adapter
from soup_hub.sources.checkpoint_flags import Provenance, Provenances
from soup_hub.sources.checkpoints import read_checkpoint
from soup_hub.sources.matching import Conversion, Shapes, match_header, weights_for
from soup_hub.store.adapter_config import AdapterConfig
from soup_hub.store.config import ModelConfig
from soup_hub.store.disk import file_digest
from soup_hub.store.files import ADAPTER, WEIGHTS
from soup_hub.store.soups import Candidate


@dataclass(frozen=True, eq=False)
class Ingredient:
    origin: Origin
    name: str  # fit to publish
    shown: str
    config: ModelConfig
    digest: str  # SHA-256 of the weights file
    shapes: Shapes  # from the file's header
    file: Path | None = None  # None on the Hub, and in memory
    commit: str | None = None
    is_checkpoint: bool = False
    ema: bool = False
    leg: str = ""
    start: "Ingredient | None" = None
    probe: "Ingredient | None" = None  # of its run
    stored_logits: NDArray[np.float32] | None = None  # on the validation data of its run
    provenances: Provenances = field(default_factory=dict)  # where its size and normalisation came from
    conversions: tuple[Conversion, ...] = ()  # where its file does not hold the config's tensors as they are
    notes: tuple[str, ...] = ()  # on how its file was read; for the terminal only
    state: State | None = field(default=None, repr=False)  # of a model in memory; the tensors may be the user's own
    adapter: Adapter | None = None  # where its file holds only that
    lora: AdapterConfig | None = None  # where its file holds an adapter beside the base model's tensors

    @property
    def unknown(self) -> list[str]:
        """Those of `size`, `mean` and `std` that are neither stored nor given."""
        return [name for name, provenance in self.provenances.items() if provenance is Provenance.UNKNOWN]

    def candidate(self, **fields: object) -> Candidate:
        """As a soup's record lists it."""
        pin = {"name": self.name, "repo": self.origin.repo, "commit": self.commit, "digest": self.digest}
        return Candidate.model_validate(pin | fields)

    def fetch(self) -> Path:
        """The weights file, downloaded if need be."""
        if self.file is not None:
            return self.file
        assert self.origin.repo and self.commit
        return repos.download(self.origin.repo, self.commit, ADAPTER if self.adapter else WEIGHTS)

    def check_header(self) -> None:
        """Refuse a config that does not describe these weights, before a model is built from it."""
        with blaming(self.name, self.shown):
            match_header(self.shapes, shapes(self.config))

    def read(self, label_names: Sequence[str] | None = None) -> State:
        """Float32 tensors under timm's keys, with the head's rows in the order of `label_names`."""
        with blaming(self.name, self.shown):
            return self._in_order(self._tensors(), label_names)

    def unmerged(self, label_names: Sequence[str] | None = None) -> State:
        """As `read`, of an adapter."""
        assert self.adapter
        with blaming(self.name, self.shown):
            state = self.adapter.unmerged(self._checked_file(), self.config)
            for convert in self.conversions:
                state = convert(state, self.config)
            return self._in_order(state, label_names)

    def _in_order(self, state: State, label_names: Sequence[str] | None) -> State:
        if label_names is None or tuple(label_names) == self.config.label_names:
            return state
        return permute_head(state, self.config, label_names)

    def _checked_file(self) -> Path:
        file = self.fetch()
        if self.file is None and _download_digest(file, file.stat().st_ctime_ns) != self.digest:
            raise SoupError("its weights are not those that its index lists")
        return file

    def _tensors(self) -> State:
        if self.state is not None:
            return {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in self.state.items()}
        if self.adapter:
            return weights_for(self.config, merged(self.unmerged()), ())
        file, alpha = self._checked_file(), self.lora.lora_alpha if self.lora else None
        state = (
            read_checkpoint(file, ema=self.ema, lora_alpha=alpha).state
            if self.is_checkpoint
            else read_safetensors(file)
        )
        return weights_for(self.config, state, self.conversions)


class Unusable(SoupError):
    """A source that cannot be used. `reason` holds no local path, so it may be published."""

    def __init__(self, name: str, shown: str, reason: str) -> None:
        super().__init__(name, shown, reason)
        self.name, self.shown, self.reason = name, shown, reason

    def __str__(self) -> str:
        return f"{self.shown}: {self.reason}"


@contextmanager
def blaming(name: str, shown: str) -> Iterator[None]:
    """A failure within is this source's, unless it is the Hub's or already names a part of the source."""
    try:
        yield
    except (HubUnavailable, Unusable):
        raise
    except SoupError as error:
        raise Unusable(name, shown, str(error)) from error


@cache
def _download_digest(file: Path, changed_at: int) -> str:
    return file_digest(file)
