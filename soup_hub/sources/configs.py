"""A model folder's or a repo's config, with what transformers keeps beside it and what the user adds."""

from collections.abc import Mapping
from statistics import StatisticsError
from typing import Any

from pydantic import ValidationError

from soup_hub.errors import SoupError, describe_invalid
from soup_hub.records.config import ModelConfig, by_transformers, parse_config, stated_preprocessing
from soup_hub.records.files import CONFIG, PICKLED_WEIGHTS, WEIGHTS, parsing
from soup_hub.sources.checkpoints import Described, read_checkpoint
from soup_hub.sources.folders import checkpoints_in
from soup_hub.sources.given import ALL_STORED, GivenSettings, Provenance, Provenances, fields_of, settle
from soup_hub.sources.locations import Location, Repo
from soup_hub.sources.matching import Shapes
from soup_hub.sources.saved_settings import crop_share
from soup_hub.sources.starts import fit_to_weights

PREPROCESSOR = "preprocessor_config.json"
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers


def describe_model(place: Location, given: GivenSettings) -> Described:
    """What the config states wins. The flags and the template fill in what it leaves to a default."""
    content = place.file(CONFIG).read_bytes()
    described = _describe(place, content, given)
    if given.start is None:
        return described
    header = _header(place)
    with parsing(CONFIG, content) as root:
        return described._replace(config=fit_to_weights(described.config, root, given.start, header))


def _header(place: Location) -> Shapes:
    if isinstance(place, Repo) or place.has(WEIGHTS):
        return place.shapes()
    file = place.path / PICKLED_WEIGHTS if place.has(PICKLED_WEIGHTS) else checkpoints_in(place.path)[0]
    return {key: tuple(tensor.shape) for key, tensor in read_checkpoint(file).state.items()}


def _describe(place: Location, content: bytes, given: GivenSettings) -> Described:
    config = _labelled(parse_config(content, headless=given.start is not None), given.labels)
    with parsing(CONFIG, content) as root:
        stored, unstated = fields_of(stated_preprocessing(root)), Provenance.DEFAULT
    if by_transformers(root):  # it copies the base model's preprocessing, whatever the training used
        stored, unstated = {}, Provenance.BASE
        if place.has(PREPROCESSOR):
            with parsing(PREPROCESSOR, place.file(PREPROCESSOR).read_bytes()) as processor:
                stored = _processor_fields(processor)
    elif stored.keys() >= set(Provenances._fields):
        return Described(config, ALL_STORED)

    told = [
        (provenance, {k: layer.get(k) for k in Provenances._fields})
        for provenance, layer in given.layers(config.architecture)
    ]
    known = [(Provenance.STORED, stored), (Provenance.STORED, {"size": config.model_args.get("img_size")}), *told]
    channels, *size = config.preprocessing.input_size
    try:
        layers = [*known, (unstated, fields_of(config.preprocessing.model_dump()))]
        preprocessing, provenances = settle(layers, config.model_args.get("in_chans", channels), len(size))
    except (ValidationError, TypeError, StatisticsError) as error:
        fault = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise SoupError(f"the model's settings are not valid: {fault}") from error
    return Described(config.model_copy(update={"preprocessing": preprocessing}), provenances)


def _labelled(config: ModelConfig, labels: tuple[str, ...] | None) -> ModelConfig:
    if config.label_names or not labels:
        return config
    if len(labels) != config.num_classes:
        raise SoupError(f"it has {config.num_classes} classes, but --labels names {len(labels)}")
    return config.model_copy(update={"label_names": labels})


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
