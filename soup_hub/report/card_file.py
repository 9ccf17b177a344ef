"""A card that its user may have edited: reading it, telling our parts from theirs, and replacing only ours.

Ours are one marked block and the metadata that we wrote. The block's last line holds a fingerprint of each, by which
the next release knows them and sees an edit. All the rest is the user's, and is carried over as it was typed. A card
that holds text which the next one would lose is kept beside that.
"""

import codecs
import hashlib
import logging
import re
import shutil
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK
from markdown_it import MarkdownIt

from soup_hub.store.disk import write_bytes
from soup_hub.store.files import CARD

log = logging.getLogger("soup_hub")

KEPT_CARDS = "README.kept-*.md"  # a glob
# Without these two rules, a line is never hidden, and never changes the meaning of the one above it.
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable(["lheading", "reference"])

_BEGIN = "<!-- soup_hub begin: this block is rewritten. Put your own text above it, or below its end. -->"
_END = "<!-- soup_hub end [{}] -->"
_BLOCK = re.compile(r"^<!-- soup_hub begin\b[^>]*-->(.*?)^<!-- soup_hub end\s+\[([0-9a-f\s]*)\]\s*-->", re.M | re.S)

_FIELD_START = re.compile(r"^(?=[^\s#\]}-])", re.MULTILINE)
_TRAILING_COMMENTS = re.compile(r"(?:^(?:#.*|[ \t\r]*)\n)*\Z", re.MULTILINE)
_COMMENT = re.compile(r"(?<!\S)#[^\r\n]*")
_SHARED_LISTS = ("tags", "datasets", "base_model")  # each item is ours or theirs by itself
# A card without a block does not say which metadata is ours, so all that could be is taken to be.
_COULD_BE_OURS = re.compile(
    r"(library_name|pipeline_tag|license(_name|_link)?|datasets|base_model(_relation)?|evaluation|model-index): .*"
    r"|tags: (timm|image-classification|image-feature-extraction|soup-hub-.*)",
    re.DOTALL,
)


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
        "as %s. Copy any text of yours from it into %s, above or below the marked block, and then delete it. "
        "A licence is set with --license.",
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


def decode_card(content: bytes) -> str:
    """A byte that is not UTF-8 becomes a surrogate, which `encode_card` turns back into that byte."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    return content.decode("utf-8-sig", "surrogateescape")


def encode_card(card: str) -> bytes:
    return card.encode("utf-8", "surrogateescape")


def unicode_text(text: str) -> str:
    """With each byte that was not UTF-8 read as Windows-1252, or as Latin-1 where that has no letter for it."""

    def letter(surrogate: re.Match[str]) -> str:
        byte = encode_card(surrogate[0])
        return byte.decode("cp1252", "ignore") or byte.decode("latin-1")

    return re.sub("[\udc80-\udcff]", letter, text)


def split_card(card: str) -> tuple[str, str]:
    """The YAML and the Markdown, with Unix line endings."""
    card = re.sub(r"\r\n?", "\n", card.removeprefix("\ufeff"))
    block = REGEX_YAML_BLOCK.match(card)
    return (block[2] + "\n", card[block.end() :]) if block else ("", card)


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("a few aliases can stand for gigabytes")
        return super().compose_node(parent, index)


def load_metadata(text: str) -> dict[Any, Any]:
    """Empty unless `text` is a YAML mapping without aliases."""
    try:
        metadata = yaml.load(unicode_text(text), _Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        return {}
    return metadata if isinstance(metadata, dict) else {}


class _Field(NamedTuple):
    """A key of the YAML with its value, or the comments between two keys."""

    key: str
    text: str
    entries: dict[str, str]  # such as `tags: timm`, each with its text as typed


@dataclass(frozen=True)
class _Card:
    metadata: str
    above: str
    block: str
    below: str
    fingerprints: list[str] | None  # None: the card has no marked block, and `block` is its whole body

    def is_ours(self, entry: str) -> bool:
        if self.fingerprints is None:
            return _COULD_BE_OURS.fullmatch(entry) is not None
        return _fingerprint(entry) in self.fingerprints

    def __str__(self) -> str:
        end = _END.format(" ".join(self.fingerprints or ()))
        return f"---\n{self.metadata}---\n{self.above}{_BEGIN}\n\n{self.block}\n\n{end}{self.below}"


def keep_additions(new_card: str, old_card: str = "", *, also: str = "") -> str:
    """`old_card`, with the block and the metadata of `new_card` in place of ours.

    `also` is a second card of the same model. What the user added there is added here, unless `old_card` has that
    paragraph or that key.
    """
    new, old, other = _parse(new_card), _parse(old_card), _parse(also)
    keys = {field.key for field in _fields(new.metadata)}
    metadata = _updated(old, _updated(other, new.metadata, keys), keys)
    above, below = _joined(old.above, other.above, old.below), _joined(old.below, other.below, old.above)
    return str(_Card(metadata, above, new.block, below, _fingerprints(new)))


def own_block(card: str) -> str:
    """The text of our block, or the whole body of a card that has none."""
    return _parse(card).block.replace("\r\n", "\n") + "\n"


def differ_in_notes(card: str, other: str) -> bool:
    """Whether each has a line of the user's that the other lacks, as after a note was reworded in one."""
    ours, theirs = ({*_lines(each.above), *_lines(each.below)} for each in map(_parse, (card, other)))
    return bool(ours - theirs and theirs - ours)


def is_edited(card: str) -> bool:
    """Whether our parts are not known to be as we wrote them, as in any card from before there were blocks."""
    parsed = _parse(card)
    if parsed.fingerprints is None:
        return bool(parsed.block)
    return not set(parsed.fingerprints) <= set(_fingerprints(parsed))


def loses_text(old_card: str, card: str) -> bool:
    """Whether `card`, which `keep_additions` made from `old_card`, lacks something that may be the user's."""
    old, metadata = _parse(old_card), _parse(card).metadata
    theirs = {entry for entry in _entries(old.metadata) if not old.is_ours(entry)}
    return (
        bool(old.block and _fingerprint(old.block) not in (old.fingerprints or ()))
        or not theirs.issubset(_entries(metadata))
        or any(comment not in metadata for comment in _COMMENT.findall(old.metadata))
    )


def _parse(card: str) -> _Card:
    card = card.removeprefix("\ufeff")
    front = REGEX_YAML_BLOCK.match(card)
    metadata, body = (front[2] + front[3].partition("-")[0], card[front.end() :]) if front else ("", card)
    if block := _BLOCK.search(body):
        return _Card(metadata, body[: block.start()], block[1].strip(), body[block.end() :], block[2].split())
    return _Card(metadata, "\n", body.strip(), "\n", None)


def _fingerprints(card: _Card) -> list[str]:
    return [_fingerprint(text) for text in (card.block, *_entries(card.metadata))]


def _fingerprint(text: str) -> str:
    """Published cards hold these, so they must never change. An editor's spacing and encoding make no difference."""
    return hashlib.sha256("".join(unicode_text(text).split()).encode()).hexdigest()[:8]


def _updated(old: _Card, metadata: str, our_keys: set[str]) -> str:
    """The old card's YAML, with `metadata` in place of what was ours. A field that need not change keeps its text."""
    fields, texts = _fields(metadata), []
    new = {field.key: field for field in fields}
    for field in _fields(old.metadata):
        wanted = new.pop(field.key, None) if field.key else None
        entries = wanted.entries if wanted else {}
        theirs = {name: text for name, text in field.entries.items() if not old.is_ours(name) and name not in entries}
        if field.key in _SHARED_LISTS and theirs and field.key not in theirs:
            items = {name: text for name, text in field.entries.items() if name in theirs or name in entries} | entries
            listed = f"{field.key}:\n" + "".join(f"- {text}\n" for text in items.values())
            texts.append(field.text if items.keys() == field.entries.keys() else listed)
        elif field.entries.keys() == entries.keys() or (theirs and field.key not in our_keys):
            texts.append(field.text)
        elif wanted:
            texts.append(wanted.text)
    texts += [each.text for each in fields if (each.key in new if each.key else each.text not in old.metadata)]
    updated = "".join(texts)
    # A mapping that is indented, or in braces, cannot take another line.
    return metadata if load_metadata(old.metadata) and not load_metadata(updated) else updated


def _fields(metadata: str) -> list[_Field]:
    fields = []
    for text in _FIELD_START.split(metadata):
        if field := _TRAILING_COMMENTS.sub("", text):
            key = field.partition(":")[0].strip("'\" ")
            fields.append(_Field(key, field, _entries_of(key, field)))
        if comments := text[len(field) :]:
            fields.append(_Field("", comments, {}))
    return fields


def _entries(metadata: str) -> list[str]:
    return [entry for field in _fields(metadata) for entry in field.entries]


def _entries_of(key: str, text: str) -> dict[str, str]:
    """Named by their values, since the Hub's editor lays the YAML out anew. One that cannot be read goes by its key."""
    if key not in (field := load_metadata(text)):
        return {key: text}
    if key in _SHARED_LISTS:
        mapping: Any = yaml.compose(unicode_text(text), yaml.SafeLoader)
        value = mapping.value[0][1]
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            return {key: text}
        typed = {item.value: text[item.start_mark.index : item.end_mark.index] for item in items}
        return {f"{key}: {name}": each for name, each in typed.items() if name}
    return {f"{key}: {yaml.safe_dump(field[key])}": text}


def _joined(text: str, other: str, elsewhere: str) -> str:
    """All that either text says. A paragraph of `other` that has been moved to `elsewhere` is not brought back."""
    present = "\n".join(["", *_lines(text), *_lines(elsewhere), ""])
    missing = [each for each in _paragraphs(other) if "\n".join(["", *_lines(each), ""]) not in present]
    if not missing or _is_within(other, text):
        return text
    if _is_within(text, other):
        return other
    return text + "\n" * (2 - text.endswith("\n")) + "".join(each.rstrip("\r\n") + "\n\n" for each in missing)


def _is_within(text: str, longer: str) -> bool:
    """Whether `longer` is `text` with lines added."""
    rest = iter(_lines(longer))
    return all(line in rest for line in _lines(text))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in unicode_text(text).splitlines() if line.strip()]


def _paragraphs(markdown: str) -> list[str]:
    """A heading, a table, a list or a block of code is one too."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n|\Z)", markdown)
    starts = [token.map[0] for token in MARKDOWN.parse(markdown) if token.map and token.level == 0]
    return ["".join(lines[start:end]) for start, end in pairwise([*starts, len(lines)])]
