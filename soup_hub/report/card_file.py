"""A card's file. One that holds text which the next card would lose is kept beside that."""

import hashlib
import logging
import shutil
from pathlib import Path

from soup_hub.report.additions import loses_text
from soup_hub.report.parsing import decode_card, encode_card
from soup_hub.store.disk import write_bytes
from soup_hub.store.files import CARD

log = logging.getLogger("soup_hub")

KEPT_CARDS = "README.kept-*.md"  # a glob


def read_card(folder: Path) -> str:
    """The folder's card, or nothing if it has none."""
    return decode_card(_content(folder))


def write_card(folder: Path, card: str) -> None:
    """`card` is made from the folder's own by `keep_additions`."""
    _keep_card(folder, card, folder)
    write_bytes(folder / CARD, encode_card(card))


def carry_kept_cards(folder: Path, draft: Path) -> None:
    """For a `draft` that has its card, and is about to take the place of `folder`."""
    for file in folder.glob(KEPT_CARDS):
        shutil.copy2(file, draft / file.name)
    _keep_card(folder, read_card(draft), draft)


def kept_name(old: bytes, card: str) -> str | None:
    """The name under which `old` has to be kept when `card` replaces it, if any. Equal cards get one name."""
    return KEPT_CARDS.replace("*", hashlib.sha256(old).hexdigest()[:8]) if loses_text(decode_card(old), card) else None


def note_kept(place: Path | str, name: str) -> None:
    log.warning(
        "The card in %s was from an older soup_hub, or was edited in a part that soup_hub rewrites. It is kept there "
        "as %s. Copy any text of yours from it into %s, above or below the marked block, and then delete it.",
        *(place, name, CARD),
    )


def _keep_card(folder: Path, card: str, into: Path) -> None:
    old = _content(folder)
    if name := kept_name(old, card):
        if not (into / name).exists():  # the user may have written in it since
            write_bytes(into / name, old)
        note_kept(folder, name)


def _content(folder: Path) -> bytes:
    return (folder / CARD).read_bytes() if (folder / CARD).exists() else b""
