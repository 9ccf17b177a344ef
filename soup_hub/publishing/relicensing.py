"""Changing the licence of a stored run or soup in its record, its card and every `config.json` alike."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from soup_hub.errors import SoupError
from soup_hub.report.cards import read_card, run_card, soup_card, write_card
from soup_hub.store.config import parse_config
from soup_hub.store.disk import write_bytes
from soup_hub.store.files import CONFIG, RUN_INDEX, SOUP_INDEX, dump_record
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import SoupRecord


def config_under(config: bytes, license: str | None) -> bytes:
    """The same bytes, unless they state another licence."""
    if parse_config(config).license == license:
        return config
    document = json.loads(config)
    document["pretrained_cfg"].pop("license", None)
    document["pretrained_cfg"] |= {"license": license} if license else {}
    return json.dumps(document, indent=2).encode() + b"\n"


def soup_files(soup: SoupRecord, config: bytes) -> dict[str, bytes]:
    """The record and the config, under the record's licence. A config that failed its digest still does."""
    changed = config_under(config, soup.license)
    if soup.config_digest == hashlib.sha256(config).hexdigest():
        soup = soup.model_copy(update={"config_digest": hashlib.sha256(changed).hexdigest()})
    return {SOUP_INDEX: dump_record(soup), CONFIG: changed}


def store_license(folder: Path, record: RunRecord | SoupRecord) -> None:
    """`record` is the folder's, with the new licence. If this is cut short, repeating it finishes it."""
    if isinstance(record, SoupRecord):
        config = (folder / CONFIG).read_bytes()
        write_card(folder, soup_card(record, parse_config(config), read_card(folder)))
        for name, content in soup_files(record, config).items():
            write_bytes(folder / name, content)
        return
    latest = None
    for file in (folder / snapshot.name / CONFIG for snapshot in record.snapshots):
        with suppress(FileNotFoundError, SoupError):  # deleted or damaged
            latest = config_under(file.read_bytes(), record.license)
            write_bytes(file, latest)
    if latest:
        write_card(folder, run_card(record, parse_config(latest), read_card(folder)))
    write_bytes(folder / RUN_INDEX, dump_record(record))
