"""What a soup method is given. It knows nothing of files or the Hub."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from soup_hub.models.averaging import State
from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.task import Logits


@dataclass(frozen=True)
class Pool:
    """M screened ingredients, scored on N validation samples. Each has C outputs."""

    logits: Logits  # (M, N, C)
    criterion: Criterion  # the task, the labels, and how models are judged on them
    legs: tuple[str, ...]  # (M,) equal for snapshots of one leg of one run
    parameters: tuple[str, ...]  # the keys of trained tensors, in the model's order; the other keys are buffers
    read: Callable[[int], State]  # an ingredient's tensors, downloaded if need be; START raises without a shared start
    run: Callable[[State], Logits]  # (N, C) logits of any weights: one pass over validation
    gradient: Callable[[State, NDArray[np.int64]], State]  # of the mean loss on these validation rows, by parameter
    top: int | None = None  # --top, as a count
    ranking: Literal["nds", "rank-sum"] = "nds"

    def __len__(self) -> int:
        return len(self.logits)
