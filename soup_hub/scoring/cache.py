"""What forward passes gave, kept on disk. An entry that is damaged, or cannot be written, only costs the pass again."""

import hashlib
import json
from collections.abc import Sequence

import safetensors.numpy
from numpy.typing import NDArray

from soup_hub.processes import on_main
from soup_hub.store.disk import read_cached, write_cached

Arrays = dict[str, NDArray]
Key = Sequence[object]  # all that the arrays depend on, as JSON values


def load(key: Key) -> Arrays | None:
    content = on_main(lambda: read_cached("logits", _name(key)))
    return None if content is None else safetensors.numpy.load(content)


def store(key: Key, arrays: Arrays) -> None:
    on_main(lambda: write_cached("logits", _name(key), safetensors.numpy.save(arrays)))


def _name(key: Key) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()
