"""`--time-limit`. It only ever ends a run between two snapshots, so the clock shapes no weights."""

import math
import time
from dataclasses import dataclass, replace
from typing import Self

from soup_hub.processes import on_main
from soup_hub.progress import command_began


class OutOfTime(Exception):
    """The stage in progress could not end in time."""


@dataclass(frozen=True)
class Deadline:
    end: float = math.inf  # on the monotonic clock

    @classmethod
    def after(cls, seconds: float | None) -> Self:
        return cls() if seconds is None else cls(command_began.get(time.monotonic()) + seconds)

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def sooner(self, seconds: float) -> Self:
        return replace(self, end=self.end - seconds)

    def share(self, parts: float) -> Self:
        """For the first of so many equal pieces of work."""
        return self if self.end == math.inf else replace(self, end=time.monotonic() + self.left / parts)

    def check(self, needed: float = 0) -> None:
        """Raise `OutOfTime` unless `needed` seconds are left. Every process follows the main one's clock."""
        if self.end < math.inf and on_main(lambda: self.left < needed):
            raise OutOfTime
