"""What the text of a SOURCE or MODEL argument points at."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from soup_hub.errors import SoupError
from soup_hub.options.shared import Source
from soup_hub.sources.checkpoints import SUFFIXES

_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([^@\s]+))?", re.ASCII)


@dataclass(frozen=True)
class LocalAddress:
    path: Path
    revision: str | None = None  # a snapshot of a run


@dataclass(frozen=True)
class HubAddress:
    repo: str
    revision: str | None = None


def parse_source(source: Source) -> LocalAddress | HubAddress:
    """Only text that cannot be a mistyped local path is ever sent to the Hub."""
    text = os.fspath(source)
    if isinstance(source, str) and text.startswith("hf-hub:"):
        if not (match := _REPO.fullmatch(text.removeprefix("hf-hub:"))):
            raise SoupError(f"{text!r} is not a Hub repo. Write hf-hub:owner/repo or hf-hub:owner/repo@revision.")
        return HubAddress(*match.groups())

    plain = text.removeprefix("local-dir:")
    before, _, revision = plain.rpartition("@")
    for path, snapshot in ((plain, None), (before, revision)):
        if path and snapshot != "" and os.path.exists(expanded := os.path.expanduser(path)):  # noqa: PTH110, PTH111
            return LocalAddress(Path(expanded), snapshot)

    if re.fullmatch(r"\d*\.\d+,?", text):
        raise SoupError(f"There is no file or folder {text!r}. Join a flag's values with commas: --mean 0.5,0.4,0.3.")
    match = _REPO.fullmatch(text) if isinstance(source, str) else None
    if not match or text.endswith(tuple(SUFFIXES)):
        raise SoupError(f"There is no file or folder {plain!r}. A model on the Hub is written owner/repo.")
    if os.path.isdir(text.partition("/")[0]):  # noqa: PTH112  (Path's methods raise on names that are too long)
        raise SoupError(f"There is no file or folder {text!r}. For the Hub repo of that name, write hf-hub:{text}.")
    return HubAddress(*match.groups())
