"""Model soups for timm and the Hugging Face Hub."""

from importlib import import_module
from typing import Any

from soup_hub.errors import SoupError

# Imported on first use: torch takes seconds to load, and `soup-hub --help` needs none of it.
# Editors and type checkers read `__init__.pyi` instead, which `make generated` writes from these.
_HOMES = {
    "CyclicalLR": "integrations.scheduler",
    "Recorder": "integrations.recorder",
    "basin": "studies.basin",
    "brew": "commands.brew",
    "compare": "commands.compare",
    "cross_validate": "commands.cross_validate",
    "demo": "commands.demo",
    "ensemble": "studies.ensemble",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "federate": "commands.federate",
    "inspect": "commands.inspect",
    "load": "commands.load",
    "predict": "commands.predict",
    "push": "commands.push",
    "split": "integrations.datasets",
    "study": "studies.study",
    "train": "commands.train",
    "verify": "commands.verify",
}

__all__ = ["SoupError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'soup_hub' has no attribute {name!r}")
    return getattr(import_module(f"soup_hub.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
