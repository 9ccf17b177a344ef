"""peft's adapters, ours and other people's: finding the base model of each, and putting the two together."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import timm
import torch
from pydantic import JsonValue

from soup_hub.errors import SoupError
from soup_hub.models.adapters import PREFIX, adapted_layers, fingerprint, from_live, merged, scaled
from soup_hub.models.averaging import State
from soup_hub.models.building import as_img_size, head_keys, shapes
from soup_hub.models.weights import BASE_NOTE, read_metadata, read_safetensors
from soup_hub.options.training import TrainOptions
from soup_hub.sources.checkpoint_flags import GivenSettings, fields_of, merge_preprocessing
from soup_hub.sources.checkpoints import Described, checked_settings, choose_labels, with_labels
from soup_hub.sources.locations import HubAddress, Location, parse_source
from soup_hub.sources.matching import Shapes, header_of, without_values
from soup_hub.sources.timm_configs import describe_model
from soup_hub.store.adapter_config import AdapterConfig, BaseName, parse_adapter_config
from soup_hub.store.config import ModelConfig
from soup_hub.store.files import ADAPTER_CONFIG, CONFIG, LOCAL_BASE, parsing

if TYPE_CHECKING:
    from soup_hub.sources.base_model import Base

_WRAPPER = "timm_model."  # where transformers keeps a timm model
_TWO = {"num_classes": 2, "label_names": None}  # an encoder has no head to find
_NO_BASE = (
    "it is an adapter, and its base model is not named, or is not where it was. Give that with --model: "
    "a timm name, a repo, a folder or an encoder's file"
)


@dataclass(frozen=True)
class Adapter:
    settings: AdapterConfig
    base: BaseName | None  # None: not known, so it cannot be read
    header: Shapes  # of its own tensors, under the model's names

    def identity(self, config: ModelConfig) -> str:
        """All that its outputs depend on, besides its file."""
        return f"{self.settings!r} {self.base and fingerprint(base_state(self.base, config)[0], config)}"

    def merged_header(self, config: ModelConfig) -> Shapes:
        return header_of(merged(without_values({**shapes(config), **self.header})))

    def unmerged(self, file: Path, config: ModelConfig) -> State:
        if self.base is None:
            raise SoupError(_NO_BASE)
        base, has_head = base_state(self.base, config)
        if read_metadata(file).get(BASE_NOTE) not in (None, fingerprint(base, config)):
            raise SoupError("its adapter was trained on other weights than this base model's. Give those with --model")
        if not (has_head or set(head_keys(config)) <= self.header.keys()):
            raise _headless(config)
        own = read_safetensors(file)
        wrapper = _WRAPPER * any(_WRAPPER in key for key in own)
        return scaled({**base, **_named(own)}, lambda layer, rank: self.settings.scale(wrapper + layer, rank))


def open_adapter(place: Location, header: Shapes, given: GivenSettings) -> Adapter:
    """--model wins over the base model that it names, which peft takes from the architecture's defaults."""
    settings = parse_adapter_config(place.file(ADAPTER_CONFIG).read_bytes())
    own = header_of(_named(without_values(header)))
    if not adapted_layers(own):
        raise SoupError("its adapter has no LoRA layers. Merge it with peft's merge_and_unload(), and give that model")
    name, local = settings.base_model_name_or_path, None
    if (flag := as_base(given.base_model) if given.base_model else None) and (
        flag.local or flag.published != name or flag.revision
    ):
        return Adapter(settings, flag, own)
    if not place.pinned:  # a repo has no say over which local files are read
        local = name
        if place.has(LOCAL_BASE):
            with parsing(LOCAL_BASE, place.file(LOCAL_BASE).read_bytes()) as root:
                local = os.fspath(root["path"])
    if local and os.path.exists(local):  # noqa: PTH110  (Path's methods raise on impossible names)
        return Adapter(settings, BaseName(local=Path(local).absolute()), own)
    if name and (timm.is_model(name) or (name.count("/") == 1 and name[0].isalnum())):
        return Adapter(settings, BaseName(name, settings.revision), own)
    return Adapter(settings, None, own)


def as_base(source: str) -> BaseName:
    if timm.is_model(source) and "/" not in source and not Path(source).exists():
        hub_id = getattr(timm.get_pretrained_cfg(source), "hf_hub_id", None)
        return BaseName(hub_id if hub_id and hub_id.startswith("timm/") else source)
    if isinstance(address := parse_source(source), HubAddress):
        return BaseName(address.repo, address.revision)
    return BaseName(local=(address.path / (address.revision or "")).absolute())


def _named(tensors: State) -> State:
    return {key.removeprefix(PREFIX).removeprefix(_WRAPPER): each for key, each in from_live(tensors).items()}


@checked_settings()
def describe_adapter(place: Location, adapter: Adapter, given: GivenSettings) -> Described:
    """By the timm config beside it, as ours have. Otherwise it is its base model, with what the flags say."""
    own = replace(given, start=None, fault=None, template=given.template if given.recorded else None)
    if place.has(CONFIG):
        return describe_model(place, {}, own)
    if given.start is not None:
        raise SoupError("it is an adapter without a config.json. Brew it first, and give that soup")
    if adapter.base is None:
        raise SoupError(_NO_BASE)
    template = own.template
    arguments = {**(template.model_args if template else {}), **given.model_args}
    config = _open_base(adapter.base, None, arguments).config
    rows = [adapter.header[key][0] for key in head_keys(config.model_copy(update=_TWO)) if adapter.header.get(key)]
    if not rows and not config.label_names:
        adapter.merged_header(config.model_copy(update=_TWO))  # one for a model of transformers' own fits no layer
        raise _headless(config.model_copy(update=_TWO))
    names = choose_labels(
        given.labels, template.label_names if template else None, None if rows else config.label_names
    )
    channels, *size = config.preprocessing.input_size
    base = given.of_base, fields_of(config.preprocessing.model_dump())
    preprocessing, provenances = merge_preprocessing(
        [*own.layers(config.architecture, None), base], channels, len(size)
    )
    arguments = dict(config.model_args)
    if "img_size" in arguments or getattr(timm.get_pretrained_cfg(config.architecture), "fixed_input_size", False):
        arguments["img_size"] = as_img_size(preprocessing.input_size[1:])
    described = Described(
        config.model_copy(update={"model_args": arguments, "preprocessing": preprocessing}), provenances
    )
    return with_labels(described, rows[0] if rows else config.num_classes, names, own)


def _headless(config: ModelConfig) -> SoupError:
    head = head_keys(config)[0].rpartition(".")[0]
    return SoupError(
        f"its adapter holds no classifier head. peft trains and saves one only with modules_to_save=[{head!r}]"
    )


def base_state(name: BaseName, config: ModelConfig) -> tuple[State, bool]:
    """Its tensors, as training left from them; and whether the head is its own. They are shared: change none."""
    files = [] if name.local is None else [name.local, *name.local.glob("*")]
    return _base_state(name, config.model_dump_json(), max((each.stat().st_ctime_ns for each in files), default=0))


@lru_cache(maxsize=1)
def _base_state(name: BaseName, dumped: str, changed_at: int) -> tuple[State, bool]:
    config = ModelConfig.model_validate_json(dumped)
    base = _open_base(name, config.architecture, config.model_args)
    if base.config.architecture != config.architecture:
        raise SoupError(f"its adapter is for {config.architecture}, and the base model is {base.config.architecture}")
    with torch.random.fork_rng(devices=[]):
        return base.initial_state(config, 0), base.keeps_head(config.label_names)


def _open_base(name: BaseName, architecture: str | None, arguments: Mapping[str, JsonValue]) -> "Base":
    from soup_hub.sources.base_model import open_base  # which may open an adapter

    arguments = {key: value for key, value in arguments.items() if key != "img_size"}
    if name.local and name.local.is_file() and architecture:
        return open_base(TrainOptions(architecture, encoder=name.local, model_args=arguments))
    known = (name.published or "").removeprefix("timm/")
    repo = "hf-hub:" + "@".join(filter(None, name[:2]))
    source = name.local or (known if "/" not in known and timm.is_model(known) else repo)
    base = open_base(TrainOptions(source, model_args=arguments))
    if base.snapshot and base.snapshot.adapter:
        raise SoupError("its base model is an adapter too. Brew that one into a whole model, and give it with --model")
    return base
