"""A model folder's or a repo's config.json, with what transformers keeps beside it and what the user adds."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import timm
from pydantic import JsonValue
from timm.models import PretrainedCfg

from soup_hub.errors import SoupError, checked_options
from soup_hub.models.building import argument, as_img_size, with_arguments
from soup_hub.models.encoder import under_timm_names
from soup_hub.models.outline import outline
from soup_hub.sources.checkpoint_flags import GivenSettings, Provenance, fields_of, merge_preprocessing
from soup_hub.sources.checkpoints import (
    Described,
    checked_settings,
    choose_labels,
    fixed_size,
    registered_fields,
    with_labels,
)
from soup_hub.sources.locations import Location
from soup_hub.sources.matching import Shapes, is_grey, weights_for, without_values
from soup_hub.sources.saved_settings import crop_share
from soup_hub.sources.transformers_encoders import KINDS, describe_encoder
from soup_hub.store.config import ModelConfig, by_transformers, parse_config, stated_preprocessing
from soup_hub.store.files import CONFIG, parsing

log = logging.getLogger("soup_hub")

PREPROCESSOR = "preprocessor_config.json"
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers

_NOT_ARGUMENTS = ("num_features", "dtype")  # at the root they describe the weights


@checked_settings()
def describe_model(place: Location, header: Shapes, given: GivenSettings) -> Described:
    """What the config states of the training wins. The flags and the template fill in the rest."""
    content, pair = place.file(CONFIG).read_bytes(), None
    with parsing(CONFIG, content) as root:
        if "architecture" not in root and "model_type" in root:
            return _of_transformers(place, root, given)
        ours = "soup_hub" in root and not by_transformers(root)
        if root.get("num_classes") == 1 and isinstance(names := root.get("label_names"), list) and len(names) == 2:
            content, pair = json.dumps(root | {"label_names": None}).encode(), tuple(names)  # those of one logit
    config = parse_config(content, headless=given.start is not None)
    recorded = given.template.label_names if given.template and given.recorded and config.num_classes == 1 else None
    labels = choose_labels(pair, config.label_names, given.labels, recorded)
    described = Described(config, {}) if ours else _of_foreign_config(place, root, config, header, given, len(labels))
    if not (ours and config.num_classes == 1):  # which a run without labels has in place of a head
        own = replace(given, task=config.task) if ours else given
        described = with_labels(described, config.num_classes, labels, own)
    if given.start is None:
        return described
    with parsing(CONFIG, content):
        return _fit_to_weights(described, root, given.start, header)


def _of_transformers(place: Location, root: Mapping[str, Any], given: GivenSettings) -> Described:
    if root["model_type"] not in KINDS:
        raise SoupError(
            f"it is a {str(root['model_type'])[:60]} model of transformers, and not a timm model. "
            f"Of those, only these encoders are read: {', '.join(KINDS)}"
        )
    if given.start is None:
        raise SoupError(
            "it is in transformers' own format, of which only the encoder is read, without a head. "
            "Train a head on it first: give it to soup-hub train as --model"
        )
    return describe_encoder(root, _processed(place))


def _processed(place: Location) -> dict[str, Any]:
    if not place.has(PREPROCESSOR):
        return {}
    with parsing(PREPROCESSOR, place.file(PREPROCESSOR).read_bytes()) as processor:
        return _processor_fields(processor)


def _of_foreign_config(
    place: Location, root: Mapping[str, Any], config: ModelConfig, header: Shapes, given: GivenSettings, names: int
) -> Described:
    """A config that soup_hub did not write may be its base model's in all but the classes."""
    stated = fields_of(stated_preprocessing(root))
    stored = _processed(place) if by_transformers(root) else {} if _copies_its_base(root, config) else stated
    if "crop_pct" in stored and not by_transformers(root):
        stored = {"crop_mode": "center", "interpolation": config.preprocessing.interpolation, **stored}  # as in timm

    arguments = _arguments(root, config, header, given)
    channels, *size = config.preprocessing.input_size
    base = fields_of(config.preprocessing.model_dump())
    registered = timm.get_pretrained_cfg(config.architecture) or PretrainedCfg()
    if given.start is None and len(size) == 2:
        base |= registered_fields(registered) | stated
    known = [(Provenance.STORED, stored), (Provenance.STORED, {"size": fixed_size(config.model_args)})]
    layers = [*known, *given.layers(config.architecture, names or config.num_classes), (given.of_base, base)]
    preprocessing, provenances = merge_preprocessing(layers, arguments.get("in_chans", channels), len(size))
    used = preprocessing.input_size[1:]
    resized = by_transformers(root) and registered.fixed_input_size and used != tuple(registered.input_size[1:])
    if "img_size" not in config.model_args and ("img_size" in arguments or resized):
        arguments["img_size"] = as_img_size(used)
    fields = config.model_dump() | {"model_args": arguments, "preprocessing": preprocessing}
    return Described(ModelConfig.model_validate(fields), provenances)


def _copies_its_base(root: Mapping[str, Any], config: ModelConfig) -> bool:
    """timm saves a fine-tuned model with the preprocessing of the weights that it left from, unless told otherwise."""
    name = f"{config.architecture}.{root.get('pretrained_cfg', {}).get('tag')}"
    base = timm.get_pretrained_cfg(name) if name in timm.list_pretrained(f"{config.architecture}.*") else None
    if base is None or base.num_classes == config.num_classes:
        return False
    used = config.preprocessing
    same_size = "img_size" in config.model_args or used.input_size[1:] == tuple(base.input_size[1:])
    ours = (used.crop_pct, used.crop_mode, used.interpolation, fmean(used.mean), fmean(used.std))
    theirs = (base.crop_pct, base.crop_mode, base.interpolation, fmean(base.mean), fmean(base.std))
    return same_size and ours == theirs


def _arguments(root: Mapping[str, Any], config: ModelConfig, header: Shapes, given: GivenSettings) -> dict[str, Any]:
    """transformers and earlier versions of timm save none, so the tensors and the user have to say."""
    arguments: dict[str, Any] = dict(config.model_args)
    if not root.get("model_args"):
        pool = root.get("global_pool")
        if pool in ("avg", "max", "avgmax") and any(key.endswith("fc_norm.weight") for key in header):
            arguments["global_pool"] = pool
        if (template := given.template_for(config.architecture)) and (given.recorded or by_transformers(root)):
            arguments |= template.model_args
        arguments |= given.model_args
        arguments.pop("num_classes", None)
    if config.preprocessing.input_size[0] == 3 and is_grey(header, config.architecture):
        arguments.setdefault("in_chans", 1)
    return arguments


def _processor_fields(processor: Mapping[str, Any]) -> dict[str, Any]:
    """What one of transformers' image processors does, in timm's terms."""
    if "data_config" in processor:  # the wrapper's own
        return fields_of(stated_preprocessing(processor["data_config"]))
    if processor.get("do_flip_channel_order"):
        raise SoupError(f"{PREPROCESSOR} turns images into BGR, which timm's preprocessing cannot do")
    fields: dict[str, Any] = {}
    statistics: list[Any] = [processor.get("image_mean"), processor.get("image_std")]
    statistics = statistics if processor.get("do_normalize", True) else [0, 1]
    if None not in statistics:
        mean, std = (values if isinstance(values, list) else [values] for values in statistics)
        # Without rescaling, it is given pixels on the scale of its mean.
        white = 255 * processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else None
        white = white or (255 if max(mean) > 1 else 1)
        fields |= {"mean": [value / white for value in mean], "std": [value / white for value in std]}
    if "resample" in processor:
        fields["interpolation"] = _FILTERS[processor["resample"]]
    if processor.get("do_resize", True) and (resize := processor.get("size")):
        sides, squash = _sides(resize), isinstance(resize, Mapping) and "height" in resize
        crop = processor.get("crop_size") if processor.get("do_center_crop", True) else None
        share = crop_share(_sides(crop)[0], sides[0]) if crop else 1.0
        if processor.get("crop_pct") and not squash:  # ConvNeXt's: `size` is the crop's, and large inputs have none
            squash = sides[0] >= 384
            share = 1.0 if squash else processor["crop_pct"]
        fields |= {"size": _sides(crop or resize), "crop_pct": share, "crop_mode": "squash" if squash else "center"}
    return fields


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    return (size["height"], size["width"]) if "height" in size else (size["shortest_edge"],) * 2


def _fit_to_weights(
    described: Described, root: Mapping[str, Any], given: Mapping[str, JsonValue], header: Shapes
) -> Described:
    """The first reading of a config that its weights fit, as they are named or else as timm would rename them.

    The config of a model that training leaves from may not state its constructor's arguments.
    `root` is the file's JSON; `given` is the user's.
    """
    faults, state = [], without_values(header)
    with checked_options():
        stated = _stated_at_root(described.config, root)
        for conversions in (described.conversions, (under_timm_names,)):
            for reading in _readings(described.config, stated, given):
                try:
                    weights_for(reading, state, conversions)
                except SoupError as error:
                    faults.append(error)
                    continue
                pool, used = stated.get("global_pool"), argument(reading, "global_pool")
                if pool and used and pool != used and "global_pool" not in given:
                    log.warning(
                        "The config mentions global_pool=%s, but timm builds the model with %s, and so does this run. "
                        "--model-args global_pool=%s changes that.",
                        *(pool, used, pool),
                    )
                return described._replace(config=reading, conversions=conversions)
    raise SoupError(
        f"{faults[0]}. If the model's card passes arguments to timm.create_model, give each with --model-args, "
        "as in --model-args init_values=1e-5 --model-args mlp_layer=SwiGLUPacked --model-args act_layer=SiLU"
    ) from faults[0]


def _stated_at_root(config: ModelConfig, root: Mapping[str, Any]) -> dict[str, Any]:
    """Publishers put arguments beside `architecture`, where timm ignores them."""
    known = outline(config.model_copy(update={"model_args": {}})).arguments
    return {key: root[key] for key in known if key in root and key not in (*config.model_args, *_NOT_ARGUMENTS)}


def _readings(config: ModelConfig, stated: Mapping[str, Any], given: Mapping[str, JsonValue]) -> Iterator[ModelConfig]:
    """As timm reads it with the user's arguments, then with those at the root too, and last as it stands.

    The size and the channels that the user asks for need not be those of the weights, which are then resampled.
    """
    layers = {key: value for key, value in given.items() if key not in ("img_size", "in_chans")}
    registered = timm.get_pretrained_cfg(config.architecture)
    for arguments in (layers, given, {**stated, **layers}, {}):
        yield (reading := with_arguments(config, arguments))
        if registered and registered.fixed_input_size and "img_size" not in reading.model_args:
            size = {"img_size": registered.input_size[-1]}  # for a model that takes any size, timm builds its default
            yield reading.with_arguments(**size)
