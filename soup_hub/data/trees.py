"""What the folders above a file say: its split, its class and its patient."""

import logging
import re
from collections.abc import Sequence

from soup_hub.data.cohort import PATIENT_FOLDER
from soup_hub.data.files import Parts
from soup_hub.data.naming import TEST, TRAIN, split_word

logger = logging.getLogger("soup_hub")

LEVEL_PREFIX = "folder"  # levels below the class are the columns folder1, folder2, ...
_PATIENT_NAME = re.compile(r"(patient|pat|pt|subject|subj|sub|participant|case|tcga)[\W_]*\w*\d.*", re.IGNORECASE)
# These hold digits as ids do, but one patient is found under several of them.
_SETTING_NAME = re.compile(
    r"(mag\w*?)?[\W_]*([\d.]+ ?x|x[\d.]+)|t[12]\w{0,3}|[\d.]+ ?(px|um|mm)|\d+x\d+|(19|20)\d\d([-_]\d\d){0,2}"
    r"|(level|fold|batch|part|shard|scanner|grade|stage|images)[\W_]*\d+",
    re.IGNORECASE,
)


def peel_splits(folders: Sequence[Parts]) -> tuple[list[str], list[Parts]]:
    """Each file's split folder ("" if it has none) and its other folders. `class/split` is read like `split/class`."""
    tops = {parts[0] for parts in folders if parts}
    words = {top for top in tops if split_word(top)}
    # A lone `train` or `test` that holds images directly, beside other folders, is a class.
    nested = any(len(parts) > 1 and split_word(parts[0]) in (TRAIN, TEST) for parts in set(folders))
    if words and (words == tops or len(words) > 1 or nested):
        return [parts[0] if parts else "" for parts in folders], [parts[1:] for parts in folders]
    distinct = {parts for parts in folders if parts}
    for depth in range(1, min(map(len, distinct), default=0)):
        if all(split_word(parts[depth]) for parts in distinct):
            rest = [parts[:depth] + parts[depth + 1 :] for parts in folders]
            return [parts[depth] if parts else "" for parts in folders], rest
    return [""] * len(folders), list(folders)


def below_class(folders: Sequence[Parts], labels: Sequence[str]) -> list[Parts]:
    """Where a table gives the labels: the folders below the level that mirrors them, or all if none does."""
    labelled = {(parts, label) for parts, label in zip(folders, labels, strict=True) if label}
    for depth in range(min((len(parts) for parts, _ in labelled), default=0)):
        pairs = {(parts[depth], label) for parts, label in labelled}
        if len(pairs) == len({name for name, _ in pairs}) == len({label for _, label in pairs}):
            return [parts[depth + 1 :] for parts in folders]
    return list(folders)


def level_columns(folders: Sequence[Parts], labels: Sequence[str]) -> dict[str, list[str]]:
    """A column for each level of `folders`, and one more for the level that evidently names patients."""
    levels = {
        f"{LEVEL_PREFIX}{depth + 1}": [parts[depth] if depth < len(parts) else "" for parts in folders]
        for depth in range(max(map(len, folders)))
    }
    patients = _patient_level(list(levels.values()), labels)
    return levels if patients is None else levels | {PATIENT_FOLDER: patients}


def _patient_level(levels: list[list[str]], labels: Sequence[str]) -> list[str] | None:
    """The highest level that fits wins: a patient's folder holds slides, and too coarse a group leaks nothing."""
    candidates = [(level, names) for level in levels if len(names := set(level)) > 1 and "" not in names]
    for level, names in candidates:
        if all(_PATIENT_NAME.fullmatch(name) for name in names):
            return level
    for level, names in candidates:
        if all(re.search(r"\d", name) for name in names) and not all(map(_SETTING_NAME.fullmatch, names)):
            return level
    if len(candidates) == 1:
        level, names = candidates[0]
        # Views, stains and scanners recur under every class; people do not.
        one_class_each = len(set(zip(level, labels, strict=True))) == len(names)
        if one_class_each and len(names) >= 3 * len(set(labels)) and not all(map(_SETTING_NAME.fullmatch, names)):
            return level
    return None
