"""Progress bars and notes, on a terminal and in a notebook."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm.auto import tqdm

_DELAY = 0.5  # seconds
command_began: ContextVar[float] = ContextVar("command_began")  # before its imports, on the monotonic clock


class Notes(logging.Handler):
    """Writes to stderr without breaking up a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def in_notebook() -> bool:
    """Jupyter, Colab and VS Code all show a kernel's stderr, which says that it is no terminal."""
    return type(sys.stderr).__module__.startswith("ipykernel.")


def bar(items: Iterable[Any] | None = None, *, shown: bool = True, **settings: Any) -> tqdm:
    """A tqdm that clears itself, and stays out of pipes, log files and work that is over at once."""
    watched = in_notebook() or sys.stderr.isatty()
    return tqdm(items, leave=False, delay=_DELAY, disable=not (shown and watched), **settings)


@contextmanager
def notebook_notes() -> Iterator[None]:
    """Show a notebook what the command line prints. A level or a handler that the user has set stays in force."""
    log = logging.getLogger("soup_hub")
    with ExitStack() as restore:
        if in_notebook() and log.level == logging.NOTSET:
            log.setLevel(min(logging.INFO, log.getEffectiveLevel()))
            restore.callback(log.setLevel, logging.NOTSET)
        if in_notebook() and not log.hasHandlers():
            log.addHandler(notes := Notes())
            restore.callback(log.removeHandler, notes)
        yield
