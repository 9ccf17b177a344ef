"""Model soups for timm and the Hugging Face Hub."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from soup_hub.errors import SoupError

if TYPE_CHECKING:
    from soup_hub.brewing.pipeline import brew
    from soup_hub.brewing.verification import verify
    from soup_hub.cli.digits import demo
    from soup_hub.inference.evaluation import evaluate
    from soup_hub.inference.exporting import export
    from soup_hub.inference.prediction import predict
    from soup_hub.publishing.pushing import push
    from soup_hub.studies.basins import basin
    from soup_hub.studies.ensembles import ensemble
    from soup_hub.studies.pipeline import study
    from soup_hub.training.inspection import inspect
    from soup_hub.training.pipeline import train
    from soup_hub.validation.pipeline import cross_validate

# Imported on first use: torch takes seconds to load, and `soup-hub --help` needs none of it.
_HOMES = {
    "basin": "studies.basins",
    "brew": "brewing.pipeline",
    "cross_validate": "validation.pipeline",
    "demo": "cli.digits",
    "ensemble": "studies.ensembles",
    "evaluate": "inference.evaluation",
    "export": "inference.exporting",
    "inspect": "training.inspection",
    "predict": "inference.prediction",
    "push": "publishing.pushing",
    "study": "studies.pipeline",
    "train": "training.pipeline",
    "verify": "brewing.verification",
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
