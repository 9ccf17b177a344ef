"""The base of the options and records that are stored as JSON."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict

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
