"""What leaves the machine. Files are picked by name, so nothing else in a folder can be pushed."""

import logging
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from soup_hub.errors import SoupError
from soup_hub.hub.destination import Destination
from soup_hub.hub.repos import Pinned
from soup_hub.publishing.terms import record_files
from soup_hub.report.card_file import decode_card, differ_in_notes, keep_additions, kept_name, note_kept, unicode_text
from soup_hub.report.cards import run_card, soup_card
from soup_hub.report.metadata import bases_besides
from soup_hub.store.config import parse_config
from soup_hub.store.disk import file_digest
from soup_hub.store.files import (
    ADAPTER,
    ADAPTER_CONFIG,
    CARD,
    CONFIG,
    LOGITS,
    RUN_INDEX,
    SAMPLES,
    SOUP_INDEX,
    STATISTICS,
    parse_record,
    weights_file,
)
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")

# By name in the repo. All but weights are read at once, since a trainer may replace them during the upload.
Payload = dict[str, bytes | Path]


def read_record(folder: Path) -> RunRecord | SoupRecord:
    if (folder / RUN_INDEX).is_file():
        return parse_record(RunRecord, _read(folder / RUN_INDEX))
    if (folder / SOUP_INDEX).is_file():
        return parse_record(SoupRecord, _read(folder / SOUP_INDEX))
    raise SoupError(f"{folder} holds no {RUN_INDEX} or {SOUP_INDEX}. Give the --output folder of train or brew.")


def read_classes(folder: Path, record: RunRecord | SoupRecord) -> tuple[str, ...]:
    """Those that a push could send. A run may have no snapshots yet, or may have had some deleted."""
    models = [folder / snapshot.name for snapshot in record.snapshots] if isinstance(record, RunRecord) else [folder]
    file = next((model / CONFIG for model in reversed(models) if (model / CONFIG).exists()), None)
    return (parse_config(_read(file)).label_names or ()) if file else ()


def read_config(model: Path) -> bytes:
    return _read(model / CONFIG)


def soup_payload(folder: Path, soup: SoupRecord, config: bytes, destination: Destination) -> Payload:
    """All but the card."""
    if odd := [name for name in soup.figures if not is_figure(name)]:
        raise SoupError(f"{SOUP_INDEX} lists {odd[0]!r} as a figure, which is not a PNG beside the card. Brew again.")
    return {
        **record_files(soup, config),
        **checked_weights(folder, soup.digest, "Restore it, or brew again."),
        **{name: _read(folder / name) for name in (*soup.figures, *[STATISTICS] * bool(soup.statistics_digest))},
        **hashes_payload(folder, destination),
    }


def snapshot_payload(folder: Path, run: RunRecord, config: bytes, destination: Destination) -> Payload:
    """All but the card, for the latest snapshot that `run` lists."""
    latest = run.snapshots[-1]
    return {
        **checked_weights(folder / latest.name, latest.digest, "Restore it, or run its train command again."),
        **_logits(folder / LOGITS, {snapshot.name for snapshot in run.snapshots}),
        **hashes_payload(folder, destination),
        **record_files(run, config),
    }


def card_payload(folder: Path, record: RunRecord | SoupRecord, config: bytes, head: Pinned) -> dict[str, bytes]:
    bases, model = bases_besides(record, head.repo), parse_config(config)
    if isinstance(record, SoupRecord):
        new = soup_card(record.model_copy(update={"base_models": bases}), model, repo=head.repo)
    else:
        new = run_card(record.model_copy(update={"base_model": next(iter(bases), None)}), model, repo=head.repo)
    return updated_card(folder, new, head)


def updated_card(folder: Path, new: str, head: Pinned) -> dict[str, bytes]:
    """The repo's card, rewritten, with what the user added to the folder's. Our own part of that is never sent.

    If this loses text, the repo's card is kept beside it.
    """
    published = head.fetch(CARD).read_bytes() if CARD in head.files else b""
    local = decode_card(_read(folder / CARD)) if (folder / CARD).exists() else ""
    card = unicode_text(keep_additions(new, decode_card(published), also=local))  # the Hub takes nothing but UTF-8
    if differ_in_notes(local, decode_card(published)):
        log.warning(
            "Your text in %s differs from that on the card of %s, which now has both. If one was meant to replace "
            "the other, delete that one on the Hub.",
            *(folder / CARD, head.repo),
        )
    if name := kept_name(published, card):
        note_kept(head.repo, name)
    return {CARD: card.encode()} | ({name: published} if name and name not in head.files else {})


def hashes_payload(folder: Path, destination: Destination) -> Payload:
    return {SAMPLES: _read(folder / SAMPLES)} if destination.share_hashes and (folder / SAMPLES).is_file() else {}


def is_figure(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]*\.png", name) is not None


def checked_weights(folder: Path, digest: str, fix: str) -> Payload:
    file = weights_file(folder)
    try:
        found = file_digest(file)
    except OSError as error:
        raise SoupError(f"Cannot read {file}: {error.strerror}. {fix}") from error
    if found != digest:
        raise SoupError(f"{file} has changed: it does not match the recorded digest. {fix}")
    return {file.name: file, **{name: _read(folder / name) for name in [ADAPTER_CONFIG] * (file.name == ADAPTER)}}


def _logits(path: Path, names: set[str]) -> Payload:
    try:
        with safe_open(path, framework="numpy") as stored:
            logits = {name: stored.get_tensor(name) for name in names.intersection(stored.keys())}
            return {LOGITS: save(logits, stored.metadata())} if logits else {}
    except (SafetensorError, OSError):  # they only save time
        return {}


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SoupError(f"Cannot read {path}: {error.strerror}. Restore it.") from error
