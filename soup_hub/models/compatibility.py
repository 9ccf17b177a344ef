"""Whether two models' weights can be averaged."""

from dataclasses import dataclass

import numpy as np

from soup_hub.errors import first_few
from soup_hub.models.building import argument
from soup_hub.store.config import ModelConfig

_INPUT = ("in_chans", "img_size")


@dataclass(frozen=True)
class Mismatch:
    what: str  # "architecture", "labels", "preprocessing" or "model arguments"
    detail: str

    def __str__(self) -> str:
        return f"{'another' if self.what == 'architecture' else 'other'} {self.what}: {self.detail}"


def mismatch(config: ModelConfig, first: ModelConfig) -> Mismatch | None:
    """Why weights of `config` cannot be averaged with the first's, or None."""
    if config.architecture != first.architecture:
        return Mismatch("architecture", f"{config.architecture}, not {first.architecture}")
    if config.task != first.task:
        return Mismatch("labels", f"its task is {config.task}, not {first.task}")
    if config.task == "ordinal" and config.label_names != first.label_names:
        return Mismatch("labels", f"its grades are {first_few(config.label_names or (), 8)}")
    ours, theirs = set(first.label_names or ()), set(config.label_names or ())
    if ours != theirs:
        changes = [
            f"{verb} {first_few(sorted(names), 8)}"
            for verb, names in (("lacks", ours - theirs), ("adds", theirs - ours))
            if names
        ]
        return Mismatch("labels", f"it {' and '.join(changes)}")
    # Dropout acts only in training, and the input's size is compared as preprocessing.
    stated = [key for key in config.model_args | first.model_args if "drop" not in key and key not in _INPUT]
    arguments, first_arguments = ({key: argument(each, key) for key in stated} for each in (config, first))
    for what, mine, wanted in (
        ("preprocessing", config.preprocessing.model_dump(), first.preprocessing.model_dump()),
        ("model arguments", arguments, first_arguments),
    ):
        keys = [key for key in mine | wanted if not _same(mine.get(key), wanted.get(key))]
        if keys:
            return Mismatch(what, "; ".join(f"{key} is {mine.get(key)}, not {wanted.get(key)}" for key in keys))
    return None


def _same(first: object, second: object) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple) and len({len(first), len(second)} - {1}) < 2:
        return bool(np.allclose(first, second, rtol=0, atol=1e-6))  # one mean for all channels; float32
    return first == second
