"""Working as one of Accelerate's processes."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from accelerate import Accelerator, PartialState
from accelerate.utils import broadcast_object_list

from soup_hub.errors import SoupError

Result = TypeVar("Result")


def join(**settings: Any) -> Accelerator:
    """An Accelerator that knows of all the processes that were launched."""
    accelerator = Accelerator(**settings)
    launched = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if launched > accelerator.num_processes:
        raise SoupError(
            f"{launched} processes were launched, but each takes itself for the only one. "
            "Without GPUs, set ACCELERATE_USE_CPU=1."
        )
    return accelerator


def on_main(work: Callable[[], Result]) -> Result:
    """Run `work` in the main process alone. Every process gets its result, or its error, so that none hangs."""
    state = PartialState()
    if state.num_processes == 1:
        return work()
    outcome: list = [None, None]
    if state.is_main_process:
        try:
            outcome[0] = work()
        except (SoupError, OSError) as error:
            outcome[1] = error
    result, failure = broadcast_object_list(outcome)
    if failure is not None:
        raise failure
    return result
