"""The model that a run leaves from: a timm name, a snapshot or an encoder, given a head for the data's labels."""

import logging
import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from pydantic import JsonValue

from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError, checked_options, first_few
from soup_hub.hub.repos import pretrained_weights
from soup_hub.models.averaging import State
from soup_hub.models.building import (
    argument,
    as_img_size,
    head_keys,
    new_head,
    resampled,
    shapes,
    with_arguments,
    with_channels,
)
from soup_hub.models.encoder import left_random, load_encoder, under_timm_names
from soup_hub.models.outline import outline
from soup_hub.models.weights import check_finite
from soup_hub.options.keywords import several
from soup_hub.options.recipes import DEFAULT_MODEL, DEFAULT_MODEL_SIDE
from soup_hub.options.shared import Source, sides
from soup_hub.options.training import TrainOptions
from soup_hub.sources.adapters import as_base
from soup_hub.sources.checkpoint_flags import GivenSettings, as_flag, fields_of
from soup_hub.sources.checkpoints import Checkpoint, read_checkpoint, saved_preprocessing
from soup_hub.sources.flag_checks import log_notes
from soup_hub.sources.ingredients import Ingredient, Unusable
from soup_hub.sources.loading import open_model
from soup_hub.sources.locations import LocalAddress, has_model_config, own_weights, parse_source
from soup_hub.sources.transformers_encoders import FromTransformers
from soup_hub.store.adapter_config import BaseName
from soup_hub.store.config import NEW_VOLUME_RULES, ModelConfig, Preprocessing
from soup_hub.store.disk import file_digest
from soup_hub.store.runs import RunRecord

log = logging.getLogger("soup_hub")

_NORMALISATION = ("interpolation", "mean", "std")


@dataclass(frozen=True)
class Base:
    config: ModelConfig  # as it was published, with --model-args and an encoder's preprocessing
    timm_name: str | None = None  # set if timm supplies the weights
    pretrained: bool = True
    snapshot: Ingredient | None = None
    encoder: Ingredient | Path | None = None
    origin: Origin | None = None  # None: nothing before this run can have seen the data
    hub_id: str | None = None
    digest: str | None = None
    size_given: bool = False  # by --model-args
    largest_side: float = math.inf  # of a size that follows the images

    @property
    def origins(self) -> list[Origin]:
        return [self.origin] if self.origin else []

    @property
    def is_ours(self) -> bool:
        """Whether it is a snapshot or a soup that soup_hub made."""
        return bool(self.snapshot and self.snapshot.origin.record)

    @property
    def name(self) -> BaseName:
        """By which an adapter finds these weights again. One that leaves from an adapter has that one's."""
        found = self.snapshot or self.encoder
        if not isinstance(found, Ingredient):
            return BaseName(local=found.absolute()) if found else as_base(self.timm_name or "")
        if self.snapshot and found.adapter and found.adapter.base:
            return found.adapter.base
        if found.file is None:
            return BaseName(found.origin.repo, found.commit)
        return BaseName(local=found.file.parent if found.file.name == own_weights(found.file.parent) else found.file)

    def began(self, run: RunRecord | None) -> bool:
        ours = self.config.architecture, self.hub_id, self.digest
        return run is not None and (run.architecture, run.base_model, run.base_digest) == ours

    def keeps_head(self, label_names: tuple[str, ...] | None) -> bool:
        return bool(self.snapshot and label_names and set(label_names) == set(self.config.label_names or ()))

    @checked_options()
    def adapted(
        self,
        label_names: tuple[str, ...] | None,
        size: tuple[int, ...] | None,
        voxel_size: tuple[float, ...] | None = None,
    ) -> ModelConfig:
        """The config of the run's snapshots. `size` is the input's, without channels."""
        old = self.config.preprocessing
        size, voxel_size = (size, voxel_size) if size else (old.input_size[1:], old.voxel_size)
        preprocessing = old.model_dump()
        if not self.keeps_head(label_names):  # else stay fit to mix with the snapshot's own run
            preprocessing = old.model_dump(include=set(_NORMALISATION))
            preprocessing |= NEW_VOLUME_RULES if len(size) == 3 else {}
        preprocessing["voxel_size"] = voxel_size
        model_args = dict(self.config.model_args)
        registered = timm.get_pretrained_cfg(self.config.architecture)
        if "img_size" in model_args or (registered and registered.fixed_input_size):
            model_args["img_size"] = as_img_size(size)
        return ModelConfig(
            architecture=self.config.architecture,
            model_args=model_args,
            num_classes=len(label_names or [""]),
            label_names=label_names,
            preprocessing=Preprocessing.model_validate(preprocessing | {"input_size": (old.input_size[0], *size)}),
        )

    def initial_state(self, config: ModelConfig, seed: int) -> State:
        """A random backbone follows `seed`; the head never does."""
        if self.snapshot is not None:
            return self._snapshot_state(self.snapshot, config)
        torch.default_generator.manual_seed(0 if self.pretrained else seed)  # a GPU's may be in a user's hands
        outline(config)  # a bad argument is reported as such, not as a failed download
        name, arguments = self.timm_name or config.architecture, dict[str, Any](config.model_args)
        weights = pretrained_weights(name) if self.pretrained else nullcontext()
        try:
            with weights:
                model = timm.create_model(name, pretrained=self.pretrained, num_classes=config.num_classes, **arguments)
        except Exception as error:  # timm lets through whatever its download raised
            unfit = "size mismatch" in str(error)
            fix = "Leave out --image-size and --model-args" if unfit else "Check the connection"
            raise SoupError(
                f"The pretrained weights of {name} could not be loaded: {str(error)[:600]}\n"
                f"{fix}, or pass --no-pretrained."
            ) from error
        if self.encoder is not None:
            sized = (
                replace(self, encoder=_at_size(self.encoder, config)) if isinstance(self.encoder, Ingredient) else self
            )
            offered = under_timm_names(sized._encoder_state(), config)
            with_head = shapes(config).keys() - _backbone_keys(config)
            transfer = load_encoder(model, offered, lambda state: sized._resampled_encoder(state, config), with_head)
            log.warning("Encoder: %s", transfer)
        elif self.pretrained and arguments.keys() - {"img_size", "in_chans"}:
            _check_pretrained(name, model.state_dict(), config)
        return {**model.state_dict(), **new_head(config)}

    def _snapshot_state(self, snapshot: Ingredient, config: ModelConfig) -> State:
        keep, snapshot = self.keeps_head(config.label_names), _at_size(snapshot, config)
        state = snapshot.read(config.label_names if keep else None)
        with_its_head = config.model_copy(update={"num_classes": snapshot.config.num_classes, "label_names": None})
        state = resampled(state, with_its_head, snapshot.config.preprocessing.input_size)
        if keep:
            return state
        state = {**state, **new_head(config)}
        if missing := [key for key in shapes(config) if key not in state]:  # layers that come only with a head
            with torch.random.fork_rng(devices=[]):
                fresh = Base(config, pretrained=False).initial_state(config, 0)
            state |= {key: fresh[key] for key in missing}
        return state

    def _encoder_state(self) -> State:
        if isinstance(self.encoder, Ingredient):
            head = head_keys(self.encoder.config)
            return {key: tensor for key, tensor in self.encoder.read().items() if key not in head}
        assert self.encoder is not None
        return _read_encoder(self.encoder).state

    def _resampled_encoder(self, state: State, config: ModelConfig) -> State:
        if isinstance(self.encoder, Ingredient):
            return resampled(state, config, self.encoder.config.preprocessing.input_size)
        channels, *size = self.config.preprocessing.input_size
        stem = next((tensor for key, tensor in state.items() if tensor.ndim > 3 and key.endswith("weight")), None)
        return resampled(state, config, (stem.shape[1] if stem is not None and stem.shape[1] < 4 else channels, *size))


def _at_size(found: Ingredient, config: ModelConfig) -> Ingredient:
    """transformers has its own way to resize a position embedding, which its encoders' features are known by."""
    if not any(isinstance(each, FromTransformers) for each in found.conversions):
        return found
    size = {"img_size": as_img_size(config.preprocessing.input_size[1:])}
    return replace(found, config=with_arguments(found.config, size))


@checked_options()
def open_base(options: TrainOptions) -> Base:
    """Of options that name one model, or none."""
    (model,), arguments = several(options.model or DEFAULT_MODEL), options.model_args or {}
    pretrained = options.pretrained and options.encoder is None
    if isinstance(model, str) and timm.is_model(model) and "/" not in model and not Path(model).exists():
        base = _registered(model, pretrained, arguments)
        base = base if options.model else replace(base, largest_side=DEFAULT_MODEL_SIDE)
    elif isinstance(model, str) and not set(model) & set("/@:") and not Path(model).exists():
        similar = get_close_matches(model.partition(".")[0], timm.list_models(), 5)
        raise SoupError(
            f"{model!r} is neither a timm model nor a folder." + (f" Similar: {', '.join(similar)}." if similar else "")
        )
    else:
        base = _published(open_model(model, GivenSettings(start=arguments)), pretrained, arguments)
    if options.encoder is not None:
        base = _with_encoder(base, options.encoder, arguments)
    base = replace(base, config=_pooled(base.config), size_given="img_size" in arguments)
    if base.snapshot:
        _check_layers(base.snapshot, base.config)
    if "mlp_layer" in arguments:
        log.info("The model is stored as %s, in which plain timm builds these layers.", base.config.architecture)
    size = sides(options.image_size) if options.image_size and len(base.config.preprocessing.input_size) == 3 else None
    shapes(base.adapted(None, size))  # past the limits, it is refused before the data is read
    return base


def _registered(name: str, pretrained: bool, arguments: Mapping[str, JsonValue]) -> Base:
    architecture = name.partition(".")[0]
    try:
        cfg = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        known = timm.list_pretrained(f"{architecture}.*")
        raise SoupError(f"timm has no weights called {name}. It has: {', '.join(known) or 'none'}.") from error
    if pretrained and not cfg.has_weights:
        raise SoupError(f"timm has no pretrained weights for {name}. Pass --no-pretrained, or --encoder.")
    fields = {key: getattr(cfg, key) for key in ("input_size", *_NORMALISATION)}
    config = ModelConfig(
        architecture=architecture,
        num_classes=cfg.num_classes or 1,
        preprocessing=Preprocessing.model_validate(fields),
        license=cfg.license,
    )
    config = with_arguments(config, arguments)
    if config.architecture == architecture:
        return Base(config, name, pretrained, hub_id=cfg.hf_hub_id if pretrained else None)
    if pretrained:
        raise SoupError(f"The weights of {name} are for another mlp_layer. Pass --encoder, or --no-pretrained.")
    return Base(config, pretrained=False)


def _published(found: Ingredient, pretrained: bool, arguments: Mapping[str, JsonValue]) -> Base:
    config = with_arguments(found.config, arguments)
    if not pretrained:
        return Base(config, pretrained=False)
    found.check_header()
    log_notes([found])
    _note_normalisation(found)
    general = (found.origin.repo or "").startswith("timm/")  # the same weights as under their timm name
    origin = None if general else found.origin
    return Base(config, snapshot=found, origin=origin, hub_id=found.origin.repo, digest=found.digest)


def _note_normalisation(found: Ingredient) -> None:
    """Training goes on under whichever it gets, and stores that one, so no figure is wrong for it."""
    if {"mean", "std"} & set(found.unknown):
        mean, std = as_flag(found.config.preprocessing.mean), as_flag(found.config.preprocessing.std)
        log.warning("%s stores no normalisation; taking its base model's mean %s and std %s.", found.shown, mean, std)


def _backbone_keys(config: ModelConfig) -> list[str]:
    return list(shapes(config.model_copy(update={"num_classes": 0, "label_names": None})))


def _check_pretrained(name: str, state: State, config: ModelConfig) -> None:
    """Under a new head, timm says nothing of the tensors that its weights lack."""
    published = shapes(config.model_copy(update={"model_args": {}}))
    if lacking := left_random({key: state[key] for key in _backbone_keys(config) if key in state}, published):
        raise SoupError(
            f"With these --model-args, the model has {len(lacking)} tensors that the weights of {name} lack: "
            f"{first_few(lacking, 4)}. Correct the arguments, or pass --no-pretrained."
        )


def _pooled(config: ModelConfig) -> ModelConfig:
    """An encoder may return every token or cell. A classifier pools them, as its architecture does by default."""
    if config.model_args.get("global_pool") != "":
        return config
    config = config.model_copy(
        update={"model_args": {k: v for k, v in config.model_args.items() if k != "global_pool"}}
    )
    log.info(
        "The model does not pool its features, so the head gets %s.", argument(config, "global_pool") or "their mean"
    )
    return config


def _check_layers(snapshot: Ingredient, config: ModelConfig) -> None:
    ours, theirs = shapes(config).keys(), shapes(snapshot.config).keys()
    if ours != theirs:
        raise SoupError(
            f"With these --model-args, the model and the weights of {snapshot.shown} differ in "
            f"{first_few(sorted(ours ^ theirs), 4)}. Correct them. To leave layers out, pass it as --encoder."
        )


def _with_encoder(base: Base, source: Source, arguments: Mapping[str, JsonValue]) -> Base:
    address = parse_source(source)
    if not (isinstance(address, LocalAddress) and address.path.is_file()):
        found = _open_encoder(source, arguments)
        _note_normalisation(found)
        config = _following(base.config, found.config, arguments)
        return replace(
            base, config=config, encoder=found, origin=found.origin, hub_id=found.origin.repo, digest=found.digest
        )
    file = address.path
    if has_model_config(file.parent) and file.name == own_weights(file.parent):
        config = _following(base.config, _open_encoder(file, arguments).config, arguments)
    else:
        stored = saved_preprocessing(_read_encoder(file).saved)
        config = _with_preprocessing(base.config, stored, arguments)
        if "mean" not in stored and len(config.preprocessing.input_size) == 3:
            mean, std = as_flag(config.preprocessing.mean), as_flag(config.preprocessing.std)
            log.warning("%s stores no normalisation; taking --model's mean %s and std %s.", file, mean, std)
    return replace(base, config=config, encoder=file, origin=Origin(str(file)), digest=file_digest(file))


def _open_encoder(source: Source, arguments: Mapping[str, JsonValue]) -> Ingredient:
    """The arguments are the model's, and count for the encoder only if it cannot be read without them."""
    try:
        return open_model(source, GivenSettings(start={}))
    except Unusable:
        if not arguments:
            raise
        return open_model(source, GivenSettings(start=arguments))


def _read_encoder(file: Path) -> Checkpoint:
    try:
        checkpoint = read_checkpoint(file)
        check_finite(checkpoint.state)
    except SoupError as error:
        raise SoupError(f"{file}: {error}") from error
    return checkpoint


def _following(config: ModelConfig, encoder: ModelConfig, given: Mapping[str, JsonValue]) -> ModelConfig:
    """With the encoder's preprocessing, and the arguments that make the same architecture compute its features."""
    if encoder.architecture == config.architecture:
        stated = {**encoder.model_args, "in_chans": encoder.preprocessing.input_size[0]}
        differing = {key: value for key, value in stated.items() if value != argument(config, key)}
        needed = {k: v for k, v in differing.items() if k not in given and k != "img_size" and "drop" not in k}
        config = with_arguments(config, needed)
    return _with_preprocessing(config, fields_of(encoder.preprocessing.model_dump()), given)


def _with_preprocessing(config: ModelConfig, stored: Mapping[str, Any], given: Mapping[str, JsonValue]) -> ModelConfig:
    channels, *size = config.preprocessing.input_size
    if len(stored.get("size", size)) != len(size):  # none of its layers will fit either
        return config
    fields = config.preprocessing.model_dump() | {name: stored[name] for name in _NORMALISATION if name in stored}
    if "size" in stored:
        fields["voxel_size"] = stored.get("voxel_size")
    fields["input_size"] = (channels, *(size if "img_size" in given else stored.get("size", size)))
    return config.model_copy(update={"preprocessing": Preprocessing.model_validate(with_channels(fields, channels))})
