"""What the callbacks of all trainers do."""

import os
from typing import Any

from torch import nn

from soup_hub.errors import SoupError
from soup_hub.integrations.recorder import Recorder
from soup_hub.options.keywords import with_checks
from soup_hub.options.recording import RecordOptions
from soup_hub.processes import on_each_of_group


class Recording:
    """Takes the keywords of `Recorder`, and a snapshot after `every` so many epochs."""

    def __init__(self, output: str | os.PathLike[str], *, every: int = 1, **keywords: Any) -> None:
        if every < 1:
            raise SoupError("Invalid option: every: It counts epochs, from 1.")
        self._output, self._every, self._keywords = output, every, vars(with_checks(RecordOptions(**keywords)))
        self.recorder: Recorder | None = None

    def _begin(self, model: nn.Module) -> None:
        def make() -> None:
            self.recorder = Recorder(self._output, model, **self._keywords)

        on_each_of_group(make)

    def _end_epoch(self, done: int) -> None:
        if self.recorder and done % self._every == 0:
            on_each_of_group(self.recorder.snapshot)
