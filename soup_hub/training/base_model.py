"""The model that a run leaves from: a timm name, a snapshot or an encoder, given a head for the data's labels."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from pydantic import JsonValue

from soup_hub.errors import SoupError, checked_options
from soup_hub.models.averaging import State
from soup_hub.models.building import build, head_keys, new_head, shapes
from soup_hub.models.encoder import load_encoder
from soup_hub.models.weights import check_finite, file_digest
from soup_hub.options.training import TrainOptions
from soup_hub.records.config import ModelConfig, Preprocessing
from soup_hub.sources.addresses import LocalAddress, parse_source
from soup_hub.sources.checkpoints import read_checkpoint
from soup_hub.sources.ingredients import Ingredient, Origin
from soup_hub.sources.opening import open_model
from soup_hub.sources.review import log_notes

log = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class Base:
    config: ModelConfig  # as it was published
    timm_name: str | None = None  # set if timm supplies the weights
    pretrained: bool = True
    snapshot: Ingredient | None = None
    encoder: Ingredient | Path | None = None
    origin: Origin | None = None  # None: nothing before this run can have seen the data
    hub_id: str | None = None
    digest: str | None = None

    @property
    def origins(self) -> list[Origin]:
        return [self.origin] if self.origin else []

    def keeps_head(self, label_names: tuple[str, ...] | None) -> bool:
        return bool(self.snapshot and label_names and set(label_names) == set(self.config.label_names or ()))

    @checked_options()
    def adapted(self, label_names: tuple[str, ...] | None, size: tuple[int, ...] | None) -> ModelConfig:
        """The config of the run's snapshots. `size` is the input's, without channels."""
        old = self.config.preprocessing
        size = size or old.input_size[1:]
        preprocessing = old.model_dump()
        if not self.keeps_head(label_names):  # else stay fit to mix with the snapshot's own run
            preprocessing = old.model_dump(include={"interpolation", "mean", "std"})
            preprocessing["volume_normalization"] = "z-score" if len(size) == 3 else None
        model_args = dict(self.config.model_args)
        registered = timm.get_pretrained_cfg(self.config.architecture)
        if "img_size" in model_args or (registered and registered.fixed_input_size):
            model_args["img_size"] = size[0] if len(set(size)) == 1 else list(size)
        return ModelConfig(
            architecture=self.config.architecture,
            model_args=model_args,
            num_classes=len(label_names or [""]),
            label_names=label_names,
            preprocessing=Preprocessing.model_validate(preprocessing | {"input_size": (old.input_size[0], *size)}),
        )

    def initial_state(self, config: ModelConfig, seed: int) -> State:
        """A random backbone follows `seed`; the head never does."""
        arguments: dict[str, Any] = dict(config.model_args)
        if self.snapshot is not None:
            keep = self.keeps_head(config.label_names)
            state = self.snapshot.read(config.label_names if keep else None)
            if config.model_args != self.config.model_args:  # timm resamples position embeddings
                overlay = {"state_dict": dict(state), "num_classes": self.config.num_classes}
                state = timm.create_model(
                    config.architecture, pretrained=True, pretrained_cfg_overlay=overlay, **arguments
                ).state_dict()
            return state if keep else {**state, **new_head(config)}

        torch.manual_seed(0 if self.pretrained else seed)
        build(config)  # a bad argument is reported as such, not as a failed download
        name = self.timm_name or config.architecture
        try:
            model = timm.create_model(name, pretrained=self.pretrained, num_classes=config.num_classes, **arguments)
        except Exception as error:  # timm lets through whatever its download raised
            raise SoupError(
                f"The pretrained weights of {name} could not be loaded: {error}\n"
                "Check the connection, or pass --no-pretrained."
            ) from error
        if self.encoder is not None:
            log.warning("Encoder: %s", load_encoder(model, self._encoder_state()).describe())
        return {**model.state_dict(), **new_head(config)}

    def _encoder_state(self) -> State:
        if isinstance(self.encoder, Ingredient):
            head = head_keys(self.encoder.config)
            return {key: tensor for key, tensor in self.encoder.read().items() if key not in head}
        assert self.encoder is not None
        try:
            state = read_checkpoint(self.encoder).state
            check_finite(state)
        except SoupError as error:
            raise SoupError(f"{self.encoder}: {error}") from error
        return state


@checked_options()
def open_base(options: TrainOptions) -> Base:
    model, pretrained, encoder = options.model, options.pretrained, options.encoder
    model_args = options.model_args or {}
    if isinstance(model, str) and timm.is_model(model) and "/" not in model and not Path(model).exists():
        base = _registered(model, pretrained and encoder is None, model_args)
    elif isinstance(model, str) and not set(model) & set("/@:") and not Path(model).exists():
        similar = get_close_matches(model.partition(".")[0], timm.list_models(), 5)
        raise SoupError(
            f"{model!r} is neither a timm model nor a folder." + (f" Similar: {', '.join(similar)}." if similar else "")
        )
    else:
        found = open_model(model)
        config = found.config.model_copy(update={"model_args": {**found.config.model_args, **model_args}})
        base = Base(config, pretrained=False)
        if pretrained and encoder is None:
            found.check_header()
            log_notes([found])
            general = (found.origin.repo or "").startswith("timm/")  # the same weights as under their timm name
            origin = None if general else found.origin
            base = Base(found.config, snapshot=found, origin=origin, hub_id=found.origin.repo, digest=found.digest)
            if model_args:
                raise SoupError("--model-args cannot change a model that is loaded from a folder or a repo.")
    side = options.image_size if len(base.config.preprocessing.input_size) == 3 else None
    shapes(base.adapted(None, (side, side) if side else None))  # past the limits, it is refused before the data is read
    if encoder is None:
        return base
    address = parse_source(encoder)
    if isinstance(address, LocalAddress) and address.path.is_file():
        origin = Origin(str(address.path))
        return replace(base, encoder=address.path, origin=origin, digest=file_digest(address.path))
    found = open_model(encoder)
    return replace(base, encoder=found, origin=found.origin, hub_id=found.origin.repo, digest=found.digest)


def _registered(name: str, pretrained: bool, model_args: Mapping[str, JsonValue]) -> Base:
    try:
        cfg = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise SoupError(f"timm has no weights called {name}. It has: {', '.join(known) or 'none'}.") from error
    if pretrained and not cfg.has_weights:
        raise SoupError(f"timm has no pretrained weights for {name}. Pass --no-pretrained, or --encoder.")
    channels = model_args.get("in_chans", cfg.input_size[0])
    if channels not in (1, 3):
        raise SoupError(f"The model takes {channels} channels; images are read with 1 or 3, and volumes with 1.")
    mean, std = (values if len(values) == channels else (sum(values) / len(values),) for values in (cfg.mean, cfg.std))
    size = model_args.get("img_size")
    preprocessing = Preprocessing.model_validate(
        {
            "input_size": (channels, *((size, size) if isinstance(size, int) else cfg.input_size[1:])),
            "interpolation": cfg.interpolation,
            "mean": mean,
            "std": std,
        }
    )
    config = ModelConfig(
        architecture=name.partition(".")[0],
        model_args=dict(model_args),
        num_classes=cfg.num_classes or 1,
        preprocessing=preprocessing,
        license=cfg.license,
    )
    return Base(config, name, pretrained, hub_id=cfg.hf_hub_id if pretrained else None)
