"""Checkpoint files from timm's train.py, Lightning and plain torch, turned into a config and a state dict."""

import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import StatisticsError
from typing import Any, NamedTuple

import numpy as np
import timm
from pydantic import ValidationError
from timm.models import PretrainedCfg, split_model_name_tag

from soup_hub.errors import SoupError, describe_invalid
from soup_hub.models.adapters import adapted_layers, from_live, merged, plain_name, scaled
from soup_hub.models.averaging import State
from soup_hub.models.building import as_img_size, head_keys, shapes
from soup_hub.models.weights import read_pickle, read_safetensors, read_ties
from soup_hub.sources.checkpoint_flags import (
    Fields,
    GivenSettings,
    Provenance,
    Provenances,
    as_flag,
    fields_of,
    merge_preprocessing,
)
from soup_hub.sources.matching import (
    Conversion,
    Misfit,
    extra_keys,
    find_prefix,
    header_of,
    is_grey,
    match_state,
    place_head,
    with_placed_head,
    with_two_logits,
)
from soup_hub.sources.saved_settings import SavedSettings, read_saved_settings, timm_name
from soup_hub.sources.state_dicts import NoModel, choose_weights, input_statistic
from soup_hub.store.adapter_config import AdapterConfig, parse_adapter_config
from soup_hub.store.config import ModelConfig
from soup_hub.store.files import ADAPTER_CONFIG

SUFFIXES = (".pth", ".pt", ".ckpt", ".pth.tar", ".bin", ".safetensors")
_PREPROCESSING = ("interpolation", "crop_pct", "crop_mode", "mean", "std")


@dataclass(frozen=True)
class Checkpoint:
    state: State  # without wrappers, but still under the attribute path that the script gave the network
    saved: SavedSettings = field(default_factory=SavedSettings)
    notes: tuple[str, ...] = ()  # on what else the file holds
    lora: AdapterConfig | None = None  # by which an adapter in it was merged


class Described(NamedTuple):
    """How a source is read. The fields are an `Ingredient`'s."""

    config: ModelConfig
    provenances: Provenances
    notes: tuple[str, ...] = ()
    conversions: tuple[Conversion, ...] = ()


def read_checkpoint(
    path: Path | Mapping[str, Any], *, ema: bool = False, lora_alpha: float | None = None
) -> Checkpoint:
    """The raw weights, or with `ema` their average. Nothing in the file is executed."""
    root: object = path  # what a file would hold
    if isinstance(path, Path):
        root = _with_ties(path) if path.suffix.lower() == ".safetensors" else read_pickle(path)
    if not isinstance(root, Mapping):
        raise NoModel(f"the file holds a {type(root).__name__}, not a state dict; save model.state_dict()")
    try:
        (state, notes), saved = choose_weights(root, ema), read_saved_settings(root)
    except RecursionError as error:
        raise SoupError("the file's contents are nested too deeply; save model.state_dict() alone") from error
    notes += [
        f"the file's {name} ({root[name]:g}) is not applied"
        for name in ("temperature", "threshold")
        if isinstance(root.get(name), float)
    ]
    if lora := _lora_of(state, path, lora_alpha):
        state = merged(scaled(from_live(state), lora.scale))
    return Checkpoint(*_with_own_normalisation(state, saved), tuple(notes), lora)


def _lora_of(state: State, path: object, alpha: float | None) -> AdapterConfig | None:
    """A state dict holds peft's A and B, but not their scale."""
    names = set(map(plain_name, state))
    if not (layers := adapted_layers(names)):
        return None
    if f"{layers[0]}.weight" not in names:
        raise SoupError(
            f"the file holds an adapter without its base model. Give the folder of peft's save_pretrained(), "
            f"with its {ADAPTER_CONFIG}"
        )
    if isinstance(path, Path) and (beside := path.with_name(ADAPTER_CONFIG)).is_file():
        return parse_adapter_config(beside.read_bytes())
    if alpha is None:
        raise SoupError(
            "the file holds unmerged LoRA weights, but not their scale. Pass the lora_alpha of its LoraConfig as "
            f"--lora-alpha, or put its {ADAPTER_CONFIG} beside it. Only that can state rsLoRA or an alpha_pattern"
        )
    return AdapterConfig(lora_alpha=alpha)


def _with_ties(path: Path) -> State:
    tensors = read_safetensors(path)
    return {name: tensors[kept] for name, kept in read_ties(path).items()} | tensors


def _with_own_normalisation(state: State, saved: SavedSettings) -> tuple[State, SavedSettings]:
    """A model that normalises its input itself equals one whose preprocessing does."""
    found = {key: named for key in state if (named := input_statistic(key)) and state[key].numel() in (1, 3)}
    values = {
        kind: tuple(round(value, 7) for value in state[key].flatten().tolist()) for key, (_, kind) in found.items()
    }
    if len(found) != 2 or len(values) != 2 or len({start for start, _ in found.values()}) != 1:
        return state, saved
    stored = {name: getattr(saved, name) for name in values if getattr(saved, name)}
    if saved.from_timm or any(
        len(ours) not in (1, 3) or not np.allclose(ours, values[k]) for k, ours in stored.items()
    ):
        return state, saved  # its loader normalised too, so they stay tensors without a place
    return {key: tensor for key, tensor in state.items() if key not in found}, saved.model_copy(update=values)


@contextmanager
def checked_settings() -> Iterator[None]:
    try:
        yield
    except (ValidationError, TypeError, StatisticsError) as error:
        fault = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise SoupError(f"the model's settings are not valid: {fault}") from error


@checked_settings()
def describe_checkpoint(checkpoint: Checkpoint, given: GivenSettings) -> Described:
    """What the file stores, then the flags, then the template, then what is known of the base model."""
    saved = checkpoint.saved
    if given.fault:
        raise given.fault
    if given.start is not None and not saved.model:
        raise SoupError("the file does not name a timm architecture. Pass that as --model, and the file as --encoder")
    architecture, registered = _resolve_model(saved, given.template.architecture if given.template else given.model)
    template = given.template_for(architecture)
    arguments: dict[str, Any] = {**(template.model_args if template else {}), **given.model_args, **saved.model_args}
    arguments.pop("num_classes", None)
    stored_labels = tuple(unicodedata.normalize("NFC", name) for name in saved.labels or ())
    names = choose_labels(stored_labels, given.labels, template.label_names if template else None)

    told = given.layers(architecture, len(names) or None)
    by_train_py = saved.from_timm and saved.model
    if by_train_py:  # where it is silent, it used the model's own preprocessing, whatever the template's is
        told = [layer for layer in told if layer[0] is Provenance.FLAG]
    base = registered_fields(registered) | ({"size": arguments["img_size"]} if "img_size" in arguments else {})
    layers = [_stored(saved, told), *told, (Provenance.BASE if by_train_py else given.of_base, base)]
    channels, *size = template.preprocessing.input_size if template and not by_train_py else registered.input_size
    channels = arguments.pop("in_chans", 1 if is_grey(header_of(checkpoint.state), architecture) else channels)
    preprocessing, provenances = merge_preprocessing(layers, channels, len(size))
    if registered.fixed_input_size or "img_size" in arguments:
        arguments["img_size"] = as_img_size(preprocessing.input_size[1:])
    if channels != registered.input_size[0]:
        arguments["in_chans"] = channels
    license = template.license if template else None
    config = ModelConfig(
        architecture=architecture, model_args=arguments, num_classes=2, preprocessing=preprocessing, license=license
    )
    outputs, notes = _check_tensors(checkpoint.state, config, given)
    return with_labels(
        Described(config, provenances, checkpoint.notes + notes, (with_placed_head,)), outputs, names, given
    )


def choose_labels(*offered: tuple[str, ...] | None) -> tuple[str, ...]:
    """The first that name several classes. A single name is that of one logit's finding, which says too little."""
    return max((names or () for names in offered), key=lambda names: min(len(names), 2))


def with_labels(described: Described, outputs: int, names: tuple[str, ...], given: GivenSettings) -> Described:
    """For a head with this many outputs. One output with two names is read as a logit."""
    config, provenances, notes, conversions = described
    reading = "".join(f" ({note})" for note in notes)
    shared = given.template if given.template and given.template.num_classes == outputs else None
    task = config.task if config.task != "classes" else given.task or (shared.task if shared else "classes")
    if task == "regression" or (task == "multi-label" and outputs == 1):
        names = names or given.labels or ("value",)
        if outputs != len(names) or outputs > 1:
            raise SoupError(
                f"the model's head has {outputs} outputs, and {len(names)} are named; a measurement has one"
            )
    elif (outputs, len(names)) == (1, 2):
        notes += (f"its one output is read as the logit of {names[1]!r} against {names[0]!r}",)
        conversions += (with_two_logits,)
    elif outputs == 1 and given.start is None:
        raise SoupError(
            "the model's head has a single output. If that is a logit, pass --labels with two classes: "
            f"first the one that was 0 in training, then the one that was 1. If it is a measurement, pass --task "
            f"regression{reading}"
        )
    elif names and len(names) != outputs:
        origin = "--labels" if names == given.labels else "the file or --model"
        raise SoupError(f"the model's head has {outputs} outputs, but {origin} names {len(names)} classes{reading}")
    labelled = dict(config) | {"num_classes": len(names) or outputs, "label_names": names or None, "task": task}
    return Described(ModelConfig.model_validate(labelled), provenances, notes, conversions)


def saved_preprocessing(saved: SavedSettings) -> dict[str, Any]:
    """The size, normalisation and interpolation that a file's training is known to have used, as a layer holds them."""
    names = ("size", "interpolation", "mean", "std")
    fields = saved.model_dump(include=set(names), exclude_none=True)
    if saved.from_timm and saved.model:
        defaults = fields_of(_resolve_model(saved, None)[1].to_dict())
        return {name: defaults[name] for name in names} | fields
    if saved.mean and max(saved.mean) > 1:  # for pixels on some other scale, and perhaps in another order
        return {name: value for name, value in fields.items() if name not in ("mean", "std")}
    return fields


def _stored(saved: SavedSettings, told: list[tuple[Provenance, Fields]]) -> tuple[Provenance, Fields]:
    """Settings that could be read in two ways give way to what the user says, and stop the command otherwise."""
    fields = saved.model_dump(include={"size", *_PREPROCESSING})
    fields["size"] = saved.size or fixed_size(saved.model_args)
    explicit = (layer for provenance, layer in told if provenance in (Provenance.FLAG, Provenance.TEMPLATE))
    said = {name for layer in explicit for name, value in layer.items() if value}
    if saved.size and saved.other_size:
        if "size" not in said:
            raise SoupError(
                f"the file stores an image size of {saved.size[0]} and a crop size of {saved.other_size[0]}; "
                "give the size that the model saw with --image-size"
            )
        del fields["size"]
    if saved.mean and saved.std and max(saved.mean) > 1 and not saved.from_timm:
        if not said >= {"mean", "std"}:
            mean, std = (as_flag([value / 255 for value in values]) for values in (saved.mean, saved.std))
            raise SoupError(
                f"the file's mean and std ({as_flag(saved.mean)} and {as_flag(saved.std)}) are not for pixels "
                f"from 0 to 1. If they are for RGB pixels from 0 to 255, pass --mean {mean} --std {std}"
            )
        del fields["mean"], fields["std"]
    return Provenance.STORED, fields


def fixed_size(arguments: Mapping[str, Any]) -> Any:
    """The one size that a model with these constructor arguments takes, if they say."""
    return None if arguments.get("dynamic_img_size") else arguments.get("img_size")


def registered_fields(registered: PretrainedCfg) -> dict[str, Any]:
    return fields_of({key: getattr(registered, key) for key in ("input_size", *_PREPROCESSING)})


def _resolve_model(saved: SavedSettings, given: str | None) -> tuple[str, PretrainedCfg]:
    """The architecture without a tag, and the pretrained config that gives its default preprocessing."""
    name = saved.model or timm_name(given)
    if name is None and given is None:
        raise SoupError("the file does not name a timm architecture; give it with --model, such as --model resnet18")
    if name is None:
        raise SoupError(f"--model is not a model folder or an architecture of timm {timm.__version__}")
    if given and given.startswith(f"{name}.") and not saved.from_timm:
        name = given  # it adds the tag that the file lacks
    architecture, tag = split_model_name_tag(name)
    try:
        return architecture, timm.get_pretrained_cfg(name) or PretrainedCfg()
    except RuntimeError as error:
        raise SoupError(f"timm {timm.__version__} knows no pretrained tag {tag!r} for {architecture}") from error


def _check_tensors(state: State, two_classes: ModelConfig, given: GivenSettings) -> tuple[int, tuple[str, ...]]:
    """Returns the number of outputs, and a note if the head is the owner's."""
    expected, head = shapes(two_classes), head_keys(two_classes)
    if not head:
        raise SoupError(f"{two_classes.architecture} has no classifier head")
    try:
        state, classes, note = place_head(state, expected, head)
        body = {key: shape for key, shape in expected.items() if key not in head}
        headless = classes is None and not extra_keys(state, body, find_prefix(state, body))
        match_state(state, body if headless else expected | {key: (classes or 2, *expected[key][1:]) for key in head})
    except SoupError as error:
        advice = "Check --model, --image-size and --model-args"
        if given.start is not None:
            advice = f"If its tensors have its authors' names, pass --model {two_classes.architecture} --encoder FILE"
        fault = f"{error}. {advice}" if isinstance(error, Misfit) else error
        raise SoupError(f"read as {two_classes.architecture}, {fault}") from error
    if headless or not classes:
        raise SoupError(
            "it is an encoder without a classifier head, so it predicts no classes. "
            f"Train a head on it first, with soup-hub train --model {two_classes.architecture} --encoder FILE"
        )
    return classes, (note,) if note else ()
