"""Finding the constructor arguments of a model that training leaves from, which its config.json may not state."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import timm
from pydantic import JsonValue

from soup_hub.errors import SoupError, checked_options
from soup_hub.models.arguments import with_arguments
from soup_hub.models.building import argument, shapes
from soup_hub.models.outline import outline
from soup_hub.models.renaming import under_timm_names
from soup_hub.sources.checkpoints import Described
from soup_hub.sources.matching import Shapes, match_state, without_values
from soup_hub.store.config import ModelConfig

log = logging.getLogger("soup_hub")

_NOT_ARGUMENTS = ("num_features", "dtype")  # at the root they describe the weights


def fit_to_weights(
    described: Described, root: Mapping[str, Any], given: Mapping[str, JsonValue], header: Shapes
) -> Described:
    """The first reading of a config that its weights fit, as they are named or else as timm would rename them.

    `root` is the file's JSON; `given` is the user's.
    """
    faults, state = [], without_values(header)
    with checked_options():
        stated = _stated_at_root(described.config, root)
        for convert in (described.convert, under_timm_names):
            for reading in _readings(described.config, stated, given):
                try:
                    match_state(convert(state, reading) if convert else state, shapes(reading))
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
                return described._replace(config=reading, convert=convert)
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
            yield reading.model_copy(update={"model_args": reading.model_args | size})
