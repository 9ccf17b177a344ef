"""A recorder for transformers' `Trainer`, which trains a timm model in its `TimmWrapperForImageClassification`."""

import math
from typing import Any

from transformers import TrainerCallback

from soup_hub.integrations.callback import Recording


class SoupCallback(Recording, TrainerCallback):
    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **others: Any) -> None:
        self._begin(model)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._end_epoch(math.ceil(state.epoch))
