"""peft's `adapter_config.json`. A stranger's is never given to peft, which imports and allocates as it is told."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from soup_hub.errors import SoupError
from soup_hub.options.frozen import Record
from soup_hub.options.shared import LoraAlpha
from soup_hub.store.files import ADAPTER_CONFIG, parsing

# The tensors say what these mean for the weights, if anything.
_SHOWN_BY_TENSORS = {
    *("auto_mapping", "bias", "ensure_weight_tying", "eva_config", "exclude_modules", "inference_mode"),
    *("layers_pattern", "layers_to_transform", "lora_bias", "lora_dropout", "megatron_core", "modules_to_save"),
    *("peft_type", "peft_version", "qalora_group_size", "r", "rank_pattern", "target_modules", "task_type", "use_dora"),
}
_KEEP_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")  # PiSSA and its like change the base model's weights
# No groups and few repeats, so that matching one takes no time.
_Pattern = Annotated[str, Field(max_length=200, pattern=r"^[^(){}*+?]*([*+?][^(){}*+?]*){0,3}$")]


class BaseName(NamedTuple):
    """Where the weights are that an adapter adds to."""

    published: str | None = None  # a repo, or timm's name
    revision: str | None = None
    local: Path | None = None


class AdapterConfig(Record):
    lora_alpha: LoraAlpha = 8
    alpha_pattern: dict[_Pattern, LoraAlpha] = Field(default={}, max_length=2000)
    use_rslora: bool = False
    base_model_name_or_path: str | None = None
    revision: str | None = None

    def scale(self, layer: str, rank: int) -> float:
        """What B times A is multiplied by."""
        own = (alpha for key, alpha in self.alpha_pattern.items() if re.match(rf"(.*\.)?({key})$", layer))
        return next(own, self.lora_alpha) / (math.sqrt(rank) if self.use_rslora else rank)


def parse_adapter_config(content: bytes) -> AdapterConfig:
    with parsing(ADAPTER_CONFIG, content) as root:
        kind = [f"peft_type {root['peft_type']}"] * (root["peft_type"] != "LORA")
        changes_base = root.pop("init_lora_weights", True) not in _KEEP_THE_BASE
        unknown = [key for key in root if root[key] and key not in {*_SHOWN_BY_TENSORS, *AdapterConfig.model_fields}]
        if others := [*kind, *["such init_lora_weights"] * changes_base, *unknown]:
            raise SoupError(
                f"only LoRA, rsLoRA and DoRA adapters are read, and not one with {others[0][:60]}. "
                "Merge it with peft's merge_and_unload(), and give that model"
            )
        config = AdapterConfig.model_validate({key: root[key] for key in AdapterConfig.model_fields if root.get(key)})
        try:
            for pattern in config.alpha_pattern:
                re.compile(f"({pattern})")
        except re.error as error:
            raise ValueError(f"alpha_pattern: {error}") from error
        return config


def dump_adapter_config(base: BaseName, rank: int, layers: Sequence[str], heads: Sequence[str]) -> bytes:
    """With a scale of 1."""
    root = {"peft_type": "LORA", "base_model_name_or_path": base.published, "revision": base.revision}
    lora = {"r": rank, "lora_alpha": rank, "target_modules": layers, "modules_to_save": heads, "inference_mode": True}
    return json.dumps(root | lora, indent=2).encode() + b"\n"
