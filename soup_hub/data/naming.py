"""How the names of columns, classes, splits and files are compared and shown."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from soup_hub.errors import SoupError

SPLITS = TRAIN, VALIDATION, TEST = "train", "validation", "test"

_SPLIT_WORD = re.compile(
    "(?P<train>train(ing)?)|(?P<validation>val(id|idate|idation)?|dev)|(?P<test>test(ing)?)|(?P<eval>eval(uation)?)"
)
_SHORT_SPLITS = {"tr": TRAIN, "trn": TRAIN, "va": VALIDATION, "vl": VALIDATION, "ts": TEST, "te": TEST, "tst": TEST}
_CONTAINER = "(images?|imgs?|volumes?|scans?|data|set)"
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\ufeff]")
_PLACEHOLDERS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}


class NoSuchColumn(SoupError):
    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def tidy(text: str) -> str:
    """Without what cannot be seen: two spellings of one patient's id would be two patients."""
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).strip()


@lru_cache(maxsize=4096)
def fold(text: str) -> str:
    return tidy(text).casefold()


def column_key(name: str) -> str:
    """`Patient ID`, `patient_id` and `PatientID` have one key."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", fold(name)))


def find_column(columns: Iterable[str], candidates: Sequence[str]) -> str | None:
    """The column that matches the earliest candidate. An exact spelling beats a loose one."""
    columns = list(columns)
    for candidate in candidates:
        for compare in (str, fold, column_key):
            for column in columns:
                if compare(column) == compare(candidate):
                    return column
    return None


def require_column(columns: Iterable[str], name: str) -> str:
    columns = list(columns)
    found = find_column(columns, [name])
    if found is None:
        known = f"Its columns are: {', '.join(columns)}." if columns else "It has none; add a metadata.csv."
        raise NoSuchColumn(f"The data has no column {name!r}. {known}", name)
    return found


def is_placeholder(value: str) -> bool:
    """Whether a cell says "not known". Never asked of labels, where `None` and `NA` can be classes."""
    return fold(value) in _PLACEHOLDERS


def split_word(name: str) -> str | None:
    """The split that a name such as `Val` or `training_set` stands for."""
    found = _SPLIT_WORD.fullmatch(re.sub(r"(set|data|dataset|images|split)$", "", column_key(name)))
    return found.lastgroup if found else None


def short_split(name: str) -> str | None:
    """That of `imagesTr` or `tst`. Two letters alone may be a class."""
    key = column_key(name)
    return _SHORT_SPLITS.get(re.sub(f"^{_CONTAINER}|{_CONTAINER}$", "", key)) if len(key) > 2 else None


def words(name: str) -> list[str]:
    """Of `PublicTest` or `ISIC_2019_Training`, in lower case."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", tidy(name))]


def split_in(name: str) -> str | None:
    """The split that a longer name speaks of. `train_val` is for training."""
    found = {split_word(word.replace("trainval", TRAIN)) for word in [name, *words(name)]} - {None}
    return TRAIN if TRAIN in found else found.pop() if len(found) == 1 else short_split(name)


def held_out_in(name: str) -> str | None:
    """The split that a name speaks of, if that is not for training. `holdout` has no role until it is given one."""
    split = split_in(name) or ("holdout" if re.search("h[oe]ldout", column_key(name)) else None)
    return None if split == TRAIN else split


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts `2` before `10`."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", name))], name
