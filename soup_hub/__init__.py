"""Model soups for timm and the Hugging Face Hub."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from soup_hub.errors import SoupError

if TYPE_CHECKING:
    from soup_hub.commands.brew import brew
    from soup_hub.commands.cross_validate import cross_validate
    from soup_hub.commands.demo import demo
    from soup_hub.commands.evaluate import evaluate
    from soup_hub.commands.export import export
    from soup_hub.commands.inspect import inspect
    from soup_hub.commands.predict import predict
    from soup_hub.commands.push import push
    from soup_hub.commands.train import train
    from soup_hub.commands.verify import verify
    from soup_hub.studies.basin import basin
    from soup_hub.studies.ensemble import ensemble
    from soup_hub.studies.study import study

# Imported on first use: torch takes seconds to load, and `soup-hub --help` needs none of it.
_HOMES = {
    "basin": "studies.basin",
    "brew": "commands.brew",
    "cross_validate": "commands.cross_validate",
    "demo": "commands.demo",
    "ensemble": "studies.ensemble",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "inspect": "commands.inspect",
    "predict": "commands.predict",
    "push": "commands.push",
    "study": "studies.study",
    "train": "commands.train",
    "verify": "commands.verify",
}

__all__ = [
    "SoupError",
    "basin",
    "brew",
    "cross_validate",
    "demo",
    "ensemble",
    "evaluate",
    "export",
    "inspect",
    "predict",
    "push",
    "study",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'soup_hub' has no attribute {name!r}")
    return getattr(import_module(f"soup_hub.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
