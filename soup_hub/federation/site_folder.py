"""A site's `--output`. Nothing reads it but that site."""

import io
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import torch

from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.federation.messages import digest_of
from soup_hub.federation.places import FolderPlace
from soup_hub.federation.plan import Plan
from soup_hub.models.averaging import State
from soup_hub.models.weights import as_safetensors, read_safetensors
from soup_hub.options.frozen import Record
from soup_hub.store.disk import file_digest, write_bytes
from soup_hub.store.files import (
    GROUPS,
    JOINED,
    MANIFEST,
    SAMPLES,
    SITE_INDEX,
    SOUP_FOLDER,
    StoredHashes,
    dump_record,
    parse_record,
    parsing,
    read_hashes,
    write_hashes,
)
from soup_hub.store.joint import JOINT_FORMAT
from soup_hub.store.migrations import check_format
from soup_hub.store.output_folder import OutputFolder
from soup_hub.store.runs import RunRecord
from soup_hub.training.run_folder import extras_fault

log = logging.getLogger("soup_hub")


class Weights(NamedTuple):
    """Tensors that every site has computed from the same messages."""

    file: Path
    digest: str

    def read(self) -> State:
        return read_safetensors(self.file)


class SiteIndex(Record):
    format_version: int = JOINT_FORMAT
    site: str
    plan: Plan  # as it was last read, with absolute paths


class SiteFolder(OutputFolder):
    index = SITE_INDEX
    holds_models = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.sent, self.soup = FolderPlace(path / "sent"), path / SOUP_FOLDER

    def stored(self) -> SiteIndex:
        with parsing(SITE_INDEX, (self.path / SITE_INDEX).read_bytes()) as document:
            check_format(document, SITE_INDEX, JOINT_FORMAT)
            return SiteIndex.model_validate(document)

    @property
    def has_sent(self) -> bool:
        return any(self.sent.path.glob(f"*/{MANIFEST}"))

    def check_apart(self, places: Iterable[str], dataset: object) -> None:
        """Whatever is in a site's place may be copied to the others."""
        private = {"--output": self.path} | ({"--dataset": Path(dataset)} if isinstance(dataset, str | Path) else {})
        for place in places:
            for flag, path in private.items():
                if path.resolve().is_relative_to(place) and (flag == "--output" or path.exists()):
                    raise SoupError(f"{flag} must stay at this site, but {path} is in {place}, which is shared.")

    def begin(self, site: str, plan: Plan) -> None:
        if self.has_sent and (owner := self.stored().site) != site:
            raise SoupError(f"{self.path} is the folder of the site {owner}. Give {site} an --output of its own.")
        index = SiteIndex(site=site, plan=plan).model_dump_json(indent=1, by_alias=True)
        write_bytes(self.path / SITE_INDEX, index.encode() + b"\n")

    def joined(self) -> Origin | None:
        """The data that the site's messages are made from. Until it has one, it may still change its data."""
        if not self.has_sent:
            return None
        record = parse_record(RunRecord, (self.path / JOINED).read_bytes())
        return Origin(str(self.path), record=record, hashes=read_hashes(self.path / SAMPLES, self.path / GROUPS))

    def join(self, record: RunRecord, hashes: StoredHashes) -> None:
        write_hashes(self.path, hashes)
        write_bytes(self.path / JOINED, dump_record(record))

    def received(self, step: str, site: str) -> Path:
        """The copy of a manifest that has been used."""
        return self.path / "received" / step / f"{quote(site, safe='')[:200]}-{digest_of(site)[:8]}.json"

    def computed(self, name: str, inputs: str, compute: Callable[[], State]) -> Weights:
        """Kept under the digest of its `inputs`, so that the other sites' tensors are read once."""
        folder, stem = self.path / "computed", f"{name}-{inputs[:16]}"
        for file in folder.glob(f"{stem}-*.safetensors"):
            if file.stem == f"{stem}-{(digest := file_digest(file))}":
                return Weights(file, digest)
        digest = digest_of(content := as_safetensors(compute()))
        write_bytes(file := folder / f"{stem}-{digest}.safetensors", content)
        return Weights(file, digest)

    def extras(self, number: int) -> dict[str, Any] | None:
        """The optimiser's state after a round."""
        if fault := extras_fault(file := self._extras(number)):
            log.warning("%s, so the optimiser starts afresh.", fault)
            return None
        return torch.load(file, map_location="cpu", weights_only=True)

    def keep_extras(self, number: int, extras: dict[str, Any]) -> None:
        """Those of the round before stay, as this one's message is not stored yet."""
        torch.save(extras, buffer := io.BytesIO())
        write_bytes(self._extras(number), buffer.getvalue())
        self._extras(number - 2).unlink(missing_ok=True)

    def _extras(self, number: int) -> Path:
        return self.path / ".resume" / f"round-{number:03d}.pt"
