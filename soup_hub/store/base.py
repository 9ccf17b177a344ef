"""Format versions, and the kinds of text that records hold."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any

from pydantic import Field

from soup_hub.errors import SoupError

FORMAT_VERSION = 3  # of run.json and soup.json


def check_format(document: Mapping[str, Any], what: str, newest: int) -> None:
    version = document.get("format_version", newest)
    if isinstance(version, int) and version > newest:
        raise SoupError(f"{what} has format_version {version}; this soup_hub reads {newest}. Upgrade soup_hub.")


Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
RepoId = Annotated[str, Field(pattern=r"^(\w[\w.-]*/)?\w[\w.-]*$")]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("soup_hub", "timm", "torch", "accelerate")}
