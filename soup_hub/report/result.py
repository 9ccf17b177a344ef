"""What every result can do, once it describes itself and names its frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pandas import Categorical, DataFrame

from soup_hub.errors import SoupError
from soup_hub.report.describing import describe_evaluation, describe_run, describe_soup
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, evaluation_frames, run_frames, soup_frames
from soup_hub.report.notebook import as_html, as_text
from soup_hub.report.text import one_line
from soup_hub.store.results import Evaluation
from soup_hub.store.runs import RunRecord
from soup_hub.store.shown import RESULTS, Shown
from soup_hub.store.soups import SoupRecord


class Result(ABC):
    """A dataclass needs `repr=False`."""

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def frames(self) -> Frames:
        """Its tables by name, unrounded. The first is the main one."""

    def __repr__(self) -> str:
        return as_text(self.describe())

    def _repr_html_(self) -> str:
        return as_html(self.describe())

    def to_pandas(self, table: str | None = None) -> DataFrame:
        """The main table, or the one of that name, unrounded. Rates run from 0 to 1.

        Figures have a `status` column, and any warnings are in a `warnings` column.
        """
        description, names = self.describe(), []
        for name, frame in self.frames():
            if table is None or (isinstance(table, str) and table == name):
                # These are columns, since a frame's `attrs` are neither shown nor saved.
                if description.status and "status" not in frame:
                    frame["status"] = description.status
                if warnings := one_line(" ".join(map(str, description.warnings))):
                    frame["warnings"] = Categorical.from_codes(np.zeros(len(frame), int), [warnings])  # held once
                return frame
            names.append(name)
        raise SoupError(f"This result has no table {table!r}. Choose from {', '.join(names)}.")


@dataclass(frozen=True, repr=False)
class _Stored(Result):
    description_of: Callable[[Any], Description]
    frames_of: Callable[[Any], Frames]
    record: Shown

    def describe(self) -> Description:
        return self.description_of(self.record)

    def frames(self) -> Frames:
        return self.frames_of(self.record)


RESULTS[Evaluation] = partial(_Stored, describe_evaluation, evaluation_frames)
RESULTS[RunRecord] = partial(_Stored, describe_run, run_frames)
RESULTS[SoupRecord] = partial(_Stored, describe_soup, soup_frames)
