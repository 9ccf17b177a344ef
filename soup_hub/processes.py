"""Working as one of Accelerate's processes."""

import os
import pickle
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from accelerate import Accelerator, PartialState
from torch import distributed

from soup_hub.errors import SoupError

Result = TypeVar("Result")

_PATIENCE = timedelta(days=20)  # a process that dies ends the wait at once, as its connections close


def join(**settings: Any) -> Accelerator:
    """An Accelerator that knows of all the processes that were launched."""
    accelerator = Accelerator(**settings)
    launched = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if launched > accelerator.num_processes:
        raise SoupError(
            f"{launched} processes were launched, but each takes itself for the only one. "
            "Without GPUs, set ACCELERATE_USE_CPU=1."
        )
    if accelerator.num_processes > 1:
        _patient_group(distributed.group.WORLD)  # now, while all are at the same point
    return accelerator


def on_each(work: Callable[[], Result]) -> list[Result]:
    """Run `work` in every process, however long it takes. Each gets all the results, or the first error."""
    return [work()] if PartialState().num_processes == 1 else on_each_of_group(work)


def on_each_of_group(work: Callable[[], Result]) -> list[Result]:
    """As `on_each`, among the processes that any library has started."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [work()]
    _patient_group(distributed.group.WORLD)
    try:
        result = work()
        content = pickle.dumps(result)
    except BaseException as error:
        _exchange(_portable(error))
        raise
    outcomes = _exchange(content)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    return [result if rank == distributed.get_rank() else pickle.loads(each) for rank, each in enumerate(outcomes)]


def on_main(work: Callable[[], Result]) -> Result:
    """Run `work` in the main process alone. Every process gets its result, or its error."""
    return on_each(lambda: [work()] if PartialState().is_main_process else [])[0][0]


def _exchange(outcome: bytes | BaseException) -> list[Any]:
    outcomes: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(outcomes, outcome, group=_patient_group(distributed.group.WORLD))
    return outcomes


@lru_cache(maxsize=1)
def _patient_group(world: object) -> Any:
    """Where processes wait for each other. The default group gives up in minutes, and on GPUs keeps them busy."""
    return distributed.new_group(backend="gloo", timeout=_PATIENCE)


def _portable(error: BaseException) -> BaseException:
    """The error itself, unless it would not survive the way to another process."""
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return SoupError(f"Process {distributed.get_rank()} failed with {type(error).__name__}: {error}")
