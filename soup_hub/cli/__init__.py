"""Flags in, tables out. Nothing heavy is imported until a command runs."""

import errno
import io
import logging
import os
import sys
from pathlib import Path

from soup_hub.cli.commands import app
from soup_hub.cli.memory import keep_freed_memory
from soup_hub.errors import SoupError
from soup_hub.progress import Notes


def is_main() -> bool:
    """Of several processes, only the main one speaks."""
    return os.environ.get("RANK", "0") == "0"


def _move_caches() -> None:
    """Without a home to write to, the libraries' caches join ours. One that the user has set up stays where it is."""
    cache, home = os.environ.get("SOUP_HUB_CACHE"), os.path.expanduser("~")  # noqa: PTH111  (there may be none)
    if cache and not os.access(home, os.W_OK):
        libraries = Path(cache).expanduser().absolute() / "libraries"
        os.environ.setdefault("MPLCONFIGDIR", str(libraries / "matplotlib"))
        if not os.access(Path(home, ".cache", "huggingface"), os.F_OK):
            os.environ.setdefault("XDG_CACHE_HOME", str(libraries))


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a terminal may lack a label's letters
    _move_caches()
    keep_freed_memory()
    log, notes = logging.getLogger("soup_hub"), Notes()
    log.addHandler(notes)
    log.setLevel(logging.INFO if is_main() else logging.ERROR)
    try:
        app(arguments, prog_name="soup-hub")
    except (SoupError, OSError) as error:
        full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = "\nNothing is half-written. Free some space, then run the same command again." if full else ""
        print(f"Error: {error}{advice}", file=sys.stderr)
        raise SystemExit(1) from None
    finally:
        log.removeHandler(notes)
