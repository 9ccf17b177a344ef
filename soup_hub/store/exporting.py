"""Writing model folders, and what their records say about provenance."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from soup_hub.models.averaging import State
from soup_hub.models.config import CONFIG, WEIGHTS, ModelConfig, dump_config
from soup_hub.store.weights import file_digest, write_safetensors


def write_model(folder: Path, config: ModelConfig, state: State) -> str:
    """Fill a new folder with a plain timm model, and return the weights' digest."""
    folder.mkdir()
    (folder / CONFIG).write_bytes(dump_config(config))
    write_safetensors(folder / WEIGHTS, state)
    return file_digest(folder / WEIGHTS)


def choose_license(given: str | None, inherited: Iterable[str | None]) -> tuple[str | None, tuple[str, ...]]:
    """The licence, given or agreed on by all that are known, and the known ones."""
    known = tuple(sorted({name.lower() for name in (given, *inherited) if name} - {"unknown"}))
    return given.lower() if given else known[0] if len(known) == 1 else None, known


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("soup_hub", "timm", "torch", "accelerate")}
