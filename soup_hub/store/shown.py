"""How a stored record shows itself in a notebook, without knowing the layer that words it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

# From a kind of record to its `Result`. `report.result` fills it, and every command imports that.
RESULTS: dict[type, Callable[[Any], Any]] = {}


class Shown:
    """It must be a record's first base."""

    def __repr__(self) -> str:
        return repr(RESULTS[type(self)](self)) if type(self) in RESULTS else super().__repr__()

    __str__ = __repr__

    def _repr_html_(self) -> str | None:
        return RESULTS[type(self)](self)._repr_html_() if type(self) in RESULTS else None

    def to_pandas(self, table: str | None = None) -> "DataFrame":
        """The main table, or the one of that name, unrounded. Rates run from 0 to 1.

        Figures have a `status` column, and any warnings are in a `warnings` column.
        """
        return RESULTS[type(self)](self).to_pandas(table)
