"""A local folder and a pinned Hub repo, behind the same few questions."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from soup_hub.errors import SoupError
from soup_hub.hub import repos
from soup_hub.models.weights import file_digest, read_shapes
from soup_hub.sources.matching import Shapes
from soup_hub.store.config import ModelConfig, parse_config
from soup_hub.store.files import CONFIG, PICKLED_WEIGHTS, WEIGHTS
from soup_hub.store.runs import RunRecord, Snapshot

log = logging.getLogger("soup_hub")


class SnapshotFiles(NamedTuple):
    config: ModelConfig
    digest: str
    shapes: Shapes
    file: Path | None
    commit: str | None


@dataclass(frozen=True)
class Folder:
    path: Path
    repo = commit = pinned = None
    private = False

    @property
    def weights(self) -> Path:
        return self.file(WEIGHTS)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise SoupError(f"it has no {name}")
        return self.path / name

    def digest(self) -> str:
        return file_digest(self.weights)

    def shapes(self) -> Shapes:
        return read_shapes(self.weights)

    def has_snapshot(self, snapshot: Snapshot, run: RunRecord) -> bool:
        present = self.has(f"{snapshot.name}/{WEIGHTS}")
        if not present:
            log.warning("%s has been deleted; going on without it.", self.path / snapshot.name)
        return present

    def snapshot(self, snapshot: Snapshot, run: RunRecord) -> SnapshotFiles:
        folder = Folder(self.path / snapshot.name)
        try:
            config = parse_config(folder.file(CONFIG).read_bytes())
            return SnapshotFiles(config, folder.digest(), folder.shapes(), folder.weights, None)
        except SoupError as error:
            raise SoupError(f"{snapshot.name}: {error}") from error


@dataclass(frozen=True)
class Repo:
    pinned: repos.Pinned
    weights = None

    @property
    def repo(self) -> str:
        return self.pinned.repo

    @property
    def commit(self) -> str:
        return self.pinned.commit

    @property
    def private(self) -> bool:
        return self.pinned.private

    def has(self, name: str) -> bool:
        return self.pinned.has(name)

    def file(self, name: str) -> Path:
        self._require(name)
        return self.pinned.fetch(name)

    def digest(self) -> str:
        self._require(WEIGHTS)
        return self.pinned.files[WEIGHTS] or file_digest(self.file(WEIGHTS))  # only a tiny file is outside LFS

    def shapes(self) -> Shapes:
        return self._header

    def has_snapshot(self, snapshot: Snapshot, run: RunRecord) -> bool:
        return self._commit_of(snapshot, run) is not None

    def snapshot(self, snapshot: Snapshot, run: RunRecord) -> SnapshotFiles:
        """All of a run's snapshots share one config and header, so listing them takes no request each."""
        return SnapshotFiles(self._config, snapshot.digest, self._header, None, self._commit_of(snapshot, run))

    def _commit_of(self, snapshot: Snapshot, run: RunRecord) -> str | None:
        # The latest commit may be waiting for its tag.
        return self._tags.get(snapshot.name, self.commit if snapshot == run.snapshots[-1] else None)

    def _require(self, name: str) -> None:
        if name == WEIGHTS and not self.has(name) and self.has(PICKLED_WEIGHTS):
            raise SoupError(
                f"it has no {name}, and pickles are not read from the Hub. If you trust the repo, "
                f"run `hf download {self.repo} --local-dir FOLDER` and give that folder"
            )
        if not self.has(name):
            raise SoupError(f"it has no {name}" + (" (pickles are not read from the Hub)" if name == WEIGHTS else ""))

    @cached_property
    def _tags(self) -> dict[str, str]:
        return repos.list_tags(self.repo)

    @cached_property
    def _config(self) -> ModelConfig:
        self._require(WEIGHTS)
        return parse_config(self.file(CONFIG).read_bytes())

    @cached_property
    def _header(self) -> Shapes:
        self._require(WEIGHTS)
        return repos.read_shapes(self.repo, self.commit)


Location = Folder | Repo
