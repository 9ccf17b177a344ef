"""A recorder for Lightning's `Trainer`."""

from typing import Any

from lightning.pytorch import Callback

from soup_hub.integrations.callback import Recording


class SoupCallback(Recording, Callback):
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:  # by now, a checkpoint has been restored
        self._begin(pl_module)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_epoch(trainer.current_epoch + 1)
