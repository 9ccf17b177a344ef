"""Where a site writes, and the others read: a folder, or a private repo on the Hub."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from soup_hub.errors import SoupError
from soup_hub.hub.client import NotOnHub, call_hub
from soup_hub.hub.destination import Destination
from soup_hub.hub.repos import Pinned, download, pin
from soup_hub.publishing.commits import commit_files, open_repo
from soup_hub.sources.locations import HubAddress, parse_source
from soup_hub.store.disk import file_digest, sweep, write_bytes


class Place(Protocol):
    @property
    def shown(self) -> str: ...

    @property
    def doubt(self) -> str:
        """Why nothing at all may be seen there."""

    def refresh(self) -> None:
        """Forget what was seen of it."""

    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    def read(self, name: str) -> bytes: ...

    def digest(self, name: str) -> str: ...

    def write(self, files: Mapping[str, bytes], title: str) -> None:
        """A reader who finds the last file finds them all."""


class FolderPlace:
    def __init__(self, path: Path) -> None:
        self.path, self.shown = path, str(path)

    @property
    def doubt(self) -> str:
        return "" if self.path.is_dir() else f"there is no folder {self.path} yet"

    def refresh(self) -> None:
        pass

    def size(self, name: str) -> int | None:
        return file.stat().st_size if (file := self.path / name).is_file() else None

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def digest(self, name: str) -> str:
        return file_digest(self.path / name)

    def write(self, files: Mapping[str, bytes], title: str) -> None:
        for name, content in files.items():
            sweep(self.path / name)
            write_bytes(self.path / name, content)


class RepoPlace:
    """One request shows all that it holds, and a message is one commit."""

    def __init__(self, repo: str) -> None:
        self.destination, self.shown = Destination(repo), f"hf-hub:{repo}"
        self._head: Pinned | None = None
        self._asked = False

    @property
    def doubt(self) -> str:
        return "" if self._head else f"{self.shown} is not there yet, or is not shared with this account"

    def refresh(self) -> None:
        self._asked = False

    def size(self, name: str) -> int | None:
        if not self._asked:
            try:
                self._head = pin(self.destination.repo)
            except NotOnHub:
                self._head = None
            self._asked = True
        return self._head.sizes.get(name) if self._head else None

    def read(self, name: str) -> bytes:
        assert self._head is not None
        return download(self._head.repo, self._head.commit, name).read_bytes()

    def digest(self, name: str) -> str:
        assert self._head is not None
        return self._head.digest(name)

    def write(self, files: Mapping[str, bytes], title: str) -> None:
        self.refresh()
        destination = self.destination
        call_hub(
            destination.repo, lambda: commit_files(open_repo(destination, "messages", None), title, {**files}, stale=())
        )


def open_place(at: str) -> Place:
    if not at.startswith("hf-hub:"):
        return FolderPlace(Path(at))
    address = parse_source(at)
    assert isinstance(address, HubAddress)
    if address.revision:
        raise SoupError(f"A site writes to a repo's main branch. Leave out @{address.revision} from {at}.")
    return RepoPlace(address.repo)
