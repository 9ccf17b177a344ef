"""The base of everything that is stored as JSON."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from soup_hub.errors import SoupError

_MOST_SHOWN = 12


class Record(BaseModel):
    """Typed and frozen. An unknown key is an error, so that a misspelling is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """A field with an entry for each class, sample or tensor shows only its length."""
        for name, value in super().__repr_args__():
            yield name, _Length(len(value)) if isinstance(value, tuple | dict) and len(value) > _MOST_SHOWN else value


class _Length(int):
    def __repr__(self) -> str:
        return f"<{int(self):,} entries>"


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
