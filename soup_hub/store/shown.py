"""What every result can do in a notebook."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame


class Shown:
    """`display` knows a subclass by its name, and is imported late since it lies above them all.

    A dataclass needs `repr=False`, and a record needs this as its first base.
    """

    def __repr__(self) -> str:
        from soup_hub.report.notebook import as_text

        return as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from soup_hub.report.notebook import as_html

        return as_html(self)

    def to_pandas(self, table: str | None = None) -> "DataFrame":
        """The main table, or the one of that name, unrounded. Rates run from 0 to 1.

        Figures have a `status` column, and any warnings are in a `warnings` column.
        """
        from soup_hub.report.frames import as_frame

        return as_frame(self, table)
