"""Where a SOURCE points, and what is there: a local folder and a pinned Hub repo answer the same few questions."""

import logging
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from soup_hub.data.naming import natural_key
from soup_hub.errors import SoupError
from soup_hub.hub import repos
from soup_hub.models.weights import read_shapes
from soup_hub.options.shared import Source
from soup_hub.sources.checkpoints import SUFFIXES
from soup_hub.sources.matching import Shapes
from soup_hub.store.config import ModelConfig, parse_config
from soup_hub.store.disk import file_digest
from soup_hub.store.files import ADAPTER, ADAPTER_CONFIG, CONFIG, PICKLED_WEIGHTS, SOUP_INDEX, WEIGHTS, weights_file
from soup_hub.store.runs import RunRecord, Snapshot

log = logging.getLogger("soup_hub")

_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([^@\s]+))?", re.ASCII)

# What Trainer and Accelerate save beside the weights. Some of it cannot be read without running code.
_TRAINING_STATE = re.compile(
    r"(optimi[sz]er|optim|(lr_)?scheduler|(grad_)?scaler|rng_state|random_states|training_args|sampler)([_.-]|\d)", re.I
)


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


def checkpoints_in(folder: Path) -> list[Path]:
    """Its checkpoint files and model folders, with numbers in their natural order."""
    found = [
        path
        for path in folder.iterdir()
        if not path.name.startswith(".")
        and (_is_model_folder(path) if path.is_dir() else path.name.lower().endswith(SUFFIXES))
        and not _TRAINING_STATE.match(path.name)
    ]
    return sorted(found, key=lambda path: (natural_key(path.name.lower()), path.name))


def has_model_config(folder: Path) -> bool:
    """A training script may well keep its own settings under the same name."""
    content = (folder / CONFIG).read_bytes() if (folder / CONFIG).is_file() else b""
    is_timms = b'"architecture"' in content and any(key in content for key in (b'"pretrained_cfg"', b'"timm_wrapper"'))
    return is_timms or b'"transformers_version"' in content


def own_weights(folder: Path) -> str | None:
    """The file that goes with the folder's config."""
    if (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file():
        return WEIGHTS
    if (folder / ADAPTER_CONFIG).is_file() and weights_file(folder).name == ADAPTER:
        return ADAPTER
    return PICKLED_WEIGHTS if (folder / PICKLED_WEIGHTS).is_file() and has_model_config(folder) else None


def weights_in(folder: Path) -> Path:
    return file if (file := weights_file(folder)).is_file() else folder / PICKLED_WEIGHTS


def _is_model_folder(folder: Path) -> bool:
    """A soup is left out: it may be the output of the last brew of this very folder."""
    return weights_in(folder).is_file() and not (folder / SOUP_INDEX).exists()


class WeightsFile(NamedTuple):
    """The fields are an `Ingredient`'s."""

    digest: str
    shapes: Shapes
    file: Path | None = None
    commit: str | None = None


@dataclass(frozen=True)
class Folder:
    path: Path
    pinned = None

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise SoupError(f"it has no {name}")
        return self.path / name

    @property
    def weights(self) -> WeightsFile:
        file = self.file(ADAPTER if is_adapter(self) else WEIGHTS)
        return WeightsFile(file_digest(file), read_shapes(file), file)

    def has_snapshot(self, snapshot: Snapshot, run: RunRecord) -> bool:
        return weights_file(self.path / snapshot.name).is_file()

    def of(self, snapshot: Snapshot) -> "Folder":
        return Folder(self.path / snapshot.name)

    def snapshot(self, snapshot: Snapshot) -> tuple[ModelConfig, WeightsFile]:
        folder = self.of(snapshot)
        try:
            return parse_config(folder.file(CONFIG).read_bytes()), folder.weights
        except SoupError as error:
            raise SoupError(f"{snapshot.name}: {error}") from error


@dataclass(frozen=True)
class Repo:
    pinned: repos.Pinned

    def has(self, name: str) -> bool:
        return self.pinned.has(name)

    def file(self, name: str) -> Path:
        if not self.has(name):
            raise SoupError(f"it has no {name}")
        return self.pinned.fetch(name)

    @cached_property
    def weights(self) -> WeightsFile:
        repo, commit = self.pinned.repo, self.pinned.commit
        if not self.has(name := ADAPTER if is_adapter(self) else WEIGHTS):
            raise SoupError(
                f"it has no {WEIGHTS}, and pickles are not read from the Hub. If you trust the repo, "
                f"run `hf download {repo} --local-dir FOLDER` and give that folder"
            )
        return WeightsFile(self.pinned.digest(name), repos.read_shapes(repo, commit, name), commit=commit)

    def has_snapshot(self, snapshot: Snapshot, run: RunRecord) -> bool:
        return snapshot.name in self._tags or snapshot == run.snapshots[-1]  # which may be waiting for its tag

    def of(self, snapshot: Snapshot) -> "Repo":
        """All of a run's snapshots share their configs and header, so listing them takes no request each."""
        return self

    def snapshot(self, snapshot: Snapshot) -> tuple[ModelConfig, WeightsFile]:
        commit = self._tags.get(snapshot.name, self.pinned.commit)
        weights = self.weights._replace(digest=snapshot.digest, commit=commit)
        return parse_config(self.file(CONFIG).read_bytes()), weights

    @cached_property
    def _tags(self) -> dict[str, str]:
        return repos.list_tags(self.pinned.repo)


Location = Folder | Repo


def is_adapter(place: Location) -> bool:
    return place.has(ADAPTER) and not place.has(WEIGHTS)
