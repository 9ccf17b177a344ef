"""A command's `--output`. Nothing in it is replaced unless we wrote it, and it is still as we left it."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ValidationError

from soup_hub.errors import SoupError
from soup_hub.options.frozen import Record
from soup_hub.processes import on_main
from soup_hub.store.disk import atomic, exclusive, file_digest, model_folder, real_path, sweep, write_bytes
from soup_hub.store.files import REPORT, REPORT_INDEX
from soup_hub.store.migrations import check_format

_REPORT_FORMAT = 1


class OutputFolder:
    """As it is, a folder that anything may share. A command that owns its folder names the `index` that marks it."""

    index: ClassVar[str | None] = None
    holds_models: ClassVar[bool] = False
    replaced_whole: ClassVar[bool] = False

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def is_ours(self) -> bool:
        return self.index is not None and (self.path / self.index).is_file()

    def foreign(self, names: set[str]) -> set[str]:
        """Those of the folder's entries that show it to be somebody else's."""
        return set() if self.index is None or self.is_ours else _visible(names)

    def check(self) -> None:
        """Refuse a place that cannot be written to, or is not ours to write to."""
        real = model_folder(self.path) if self.holds_models else real_path(self.path)
        if real.is_file():
            raise SoupError(f"{self.path} is a file. --output names a folder.")
        if self.replaced_whole and (real == Path.cwd() or real.is_mount()):
            raise SoupError(f"The output is put in place whole, so it cannot be {self.path}. Name a folder inside it.")
        if others := sorted(self.foreign(self._names())):
            raise SoupError(
                f"{self.path} holds something else ({', '.join(others[:3])}). Choose a new or empty --output."
            )

    def check_free(self, names: Iterable[str]) -> None:
        if taken := [name for name in names if os.path.lexists(self.path / name)]:
            raise SoupError(
                f"{self.path} already holds {' and '.join(taken)}. Choose another --output, or make way yourself."
            )

    def check_unedited(self, digests: Mapping[str, str]) -> None:
        """Refuse to undo the user's changes. `digests` are those that the files had when we wrote them."""
        for name, digest in sorted(digests.items()):
            if (file := self.path / name).is_file() and file_digest(file) != digest:
                raise SoupError(f"{file} was edited, and would be replaced. Move it, or choose another --output.")

    def check_same(self, work: str, stored: Mapping[str, Any], wanted: Mapping[str, Any], fix: str) -> None:
        """Refuse to go on with the `work` that is here under other settings, and list what differs."""
        if lines := [
            f"  {name.removeprefix('settings.')}: {was} in the {work}, {now} now"
            for name, was, now in differences(stored, wanted)
        ]:
            raise SoupError("\n".join([f"{self.path} holds a {work} with other settings or data:", *lines, fix]))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other commands out of the folder. Every process enters this, and the main one takes the lock."""

        def hold() -> None:
            self.check()
            stack.enter_context(exclusive(self.path, inside=not self.replaced_whole))
            if self.replaced_whole:
                sweep(self.path)

        with ExitStack() as stack:
            on_main(hold)
            yield

    def add_files(self, draft: Path) -> tuple[Path, ...]:
        """Move the files of `draft` here. None appears before all have arrived, and none takes another's place."""
        names = sorted(file.name for file in draft.iterdir())
        with ExitStack() as writes:
            for name in names:
                shutil.move(draft / name, writes.enter_context(atomic(self.path / name)))
            self.check_free(names)
        return tuple(self.path / name for name in names)

    def _names(self) -> set[str]:
        return {entry.name for entry in self.path.glob("*")}


class _ReportIndex(Record):
    format_version: int = _REPORT_FORMAT
    command: str
    files: tuple[str, ...]
    digests: dict[str, str] = {}  # SHA-256 by file, of a finished report


class ReportFolder(OutputFolder):
    """Figures and tables, which the next report of the same command replaces. The index lists them."""

    index = REPORT_INDEX

    def __init__(self, path: Path, command: str, kept: Sequence[str] = ()) -> None:
        """`kept` are entries that outlive each report."""
        super().__init__(path)
        self._command, self._kept = command, {REPORT_INDEX, *kept}
        self._digests: dict[str, str] | None = None  # of the report that was here at the first check

    def foreign(self, names: set[str]) -> set[str]:
        listed = self._listed()
        return _visible(names) - ({*self._kept, *listed.files} if listed and listed.command == self._command else set())

    def check(self) -> None:
        super().check()
        digests = listed.digests if (listed := self._listed()) else {}
        if self._digests not in (None, digests):
            raise SoupError(f"Another process wrote a report to {self.path} meanwhile. Choose another --output.")
        self._digests = digests
        self.check_unedited({name: digests[name] for name in self._report_files() & digests.keys()})

    def claim(self) -> None:
        """Mark the folder as ours, so that work which stops before its report can go on."""
        self.check()
        self._list(self._report_files(), self._digests or {})

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield a draft folder to fill. `report.md` goes first and comes last, so it never meets another's figures."""
        real_path(self.path).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=self.path) as name:
            draft = Path(name)
            yield draft
            self.check()
            old, new = self._report_files(), {file.name for file in draft.iterdir()}
            self._list(old | new, {})
            for file in sorted(old, key=lambda file: file != REPORT):
                (self.path / file).unlink()
            for file in sorted(new, key=lambda file: file == REPORT):
                (draft / file).replace(self.path / file)
            self._list(new, {file: file_digest(self.path / file) for file in sorted(new)})

    def _report_files(self) -> set[str]:
        return _visible(self._names()) - self._kept

    def _list(self, files: set[str], digests: dict[str, str]) -> None:
        self._digests = digests
        listed = _ReportIndex(command=self._command, files=tuple(sorted(files)), digests=digests)
        write_bytes(self.path / REPORT_INDEX, listed.model_dump_json(indent=1).encode() + b"\n")

    def _listed(self) -> _ReportIndex | None:
        try:
            listed = _ReportIndex.model_validate_json((self.path / REPORT_INDEX).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        check_format(listed.model_dump(), str(self.path / REPORT_INDEX), _REPORT_FORMAT)
        return listed


def slug(name: str) -> str:
    """A user's name as part of a file's. Several names may give one slug."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "x"


def read_figures(folder: Path, names: Sequence[str] | None = None) -> dict[str, bytes]:
    """The named PNGs that are there, or all. A result keeps its own, since the next call may replace the folder's."""
    files = sorted(folder.glob("*.png")) if names is None else [folder / name for name in names]
    return {file.name: file.read_bytes() for file in files if file.is_file()}


def _visible(names: set[str]) -> set[str]:
    return {name for name in names if not name.startswith(".")}


def differences(stored: Any, wanted: Any, name: str = "") -> Iterator[tuple[str, Any, Any]]:
    """A nested field gets a name such as `data.split.seed`."""
    if isinstance(stored, Mapping) and isinstance(wanted, Mapping):
        for key in {**stored, **wanted}:
            yield from differences(stored.get(key), wanted.get(key), f"{name}.{key}".lstrip("."))
    elif stored != wanted:
        yield name, stored, wanted
