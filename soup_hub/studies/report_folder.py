"""A report's folder. `report.json` lists what is ours, so that nothing else is ever replaced."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from soup_hub.errors import SoupError
from soup_hub.models.weights import file_digest
from soup_hub.options.frozen import Record
from soup_hub.store.disk import real_path, write_bytes

REPORT = "report.md"
_INDEX = "report.json"
_FORMAT_VERSION = 1


class _Index(Record):
    format_version: int = _FORMAT_VERSION
    command: str
    files: tuple[str, ...]
    digests: dict[str, str] = {}  # SHA-256 by file, of a finished report


def slug(name: str) -> str:
    """A user's name as part of a file's. Several names may give one slug."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "x"


def read_figures(folder: Path, names: Sequence[str] | None = None) -> dict[str, bytes]:
    """The named PNGs that are there, or all. A result keeps its own, since the next call may replace the folder's."""
    files = sorted(folder.glob("*.png")) if names is None else [folder / name for name in names]
    return {file.name: file.read_bytes() for file in files if file.is_file()}


class ReportFolder:
    def __init__(self, path: Path, command: str, kept: Sequence[str] = ()) -> None:
        """`kept` are subfolders that outlive each report."""
        self.path, self._command, self._kept = path, command, tuple(kept)
        self._digests: dict[str, str] | None = None  # of the report that was here at the first check

    def check(self) -> set[str]:
        """The files of the same command's earlier report, which may be replaced. Anything else is refused."""
        if real_path(self.path).is_file():
            raise SoupError(f"{self.path} is a file. --output names a folder.")
        present = {entry.name for entry in self.path.glob("*") if not entry.name.startswith(".")}
        index = self._index()
        ours = {_INDEX, *self._kept, *index.files} if index and index.command == self._command else set()
        if others := sorted(present - ours):
            raise SoupError(
                f"{self.path} holds something else ({', '.join(others[:3])}). Choose a new or empty --output."
            )
        files, digests = present - {_INDEX, *self._kept}, index.digests if index else {}
        if self._digests not in (None, digests):
            raise SoupError(f"Another process wrote a report to {self.path} meanwhile. Choose another --output.")
        self._digests = digests
        if edited := sorted(file for file in files & digests.keys() if file_digest(self.path / file) != digests[file]):
            raise SoupError(f"{self.path / edited[0]} was edited. Move it elsewhere, or choose another --output.")
        return files

    def claim(self) -> None:
        """Mark the folder as ours, so that work which stops before its report can go on."""
        self._list(self.check(), self._digests or {})

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a draft folder to fill. `report.md` goes first and comes last, so it never meets another's figures."""
        real_path(self.path).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=self.path) as name:
            draft = Path(name)
            yield draft
            old, new = self.check(), {file.name for file in draft.iterdir()}
            self._list(old | new, {})
            for file in sorted(old, key=lambda file: file != REPORT):
                (self.path / file).unlink()
            for file in sorted(new, key=lambda file: file == REPORT):
                (draft / file).replace(self.path / file)
            self._list(new, {file: file_digest(self.path / file) for file in sorted(new)})

    def _list(self, files: set[str], digests: dict[str, str]) -> None:
        self._digests = digests
        index = _Index(command=self._command, files=tuple(sorted(files)), digests=digests)
        write_bytes(self.path / _INDEX, index.model_dump_json(indent=1).encode() + b"\n")

    def _index(self) -> _Index | None:
        try:
            index = _Index.model_validate_json((self.path / _INDEX).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        if index.format_version > _FORMAT_VERSION:
            raise SoupError(f"{self.path / _INDEX} has format_version {index.format_version}. Upgrade soup_hub.")
        return index
