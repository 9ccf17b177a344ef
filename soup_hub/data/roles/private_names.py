"""Names of sites and of stratifying columns, hidden from a repo in a way that a holder of the data can undo.

Each becomes a hash that is salted with one sample's id, so that repeating the cut needs the data but no flags.
"""

import hashlib
import secrets
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import Columns, distinct
from soup_hub.data.naming import SPLITS, column_key
from soup_hub.data.roles.patients import is_generic
from soup_hub.store.files import NO_HASHES, Hashes, StoredHashes
from soup_hub.store.runs import DataRecord
from soup_hub.store.soups import SoupRecord

_HIDDEN = "withheld-"
_SALTS = 32  # the least id of a split is among the data's first few
_MOST_VALUES = 1000  # of a column that may hold sites
_NO_NAMES = {"stratify": (), "site_column": None, "test_sites": ()}


def with_hidden_names(data: DataRecord, hashes: StoredHashes | None) -> DataRecord:
    data = _renamed(data, _hider(hashes))
    if data.roles.group_pattern and not is_generic(data.roles.group_pattern):
        data = data.model_copy(update={"roles": data.roles.model_copy(update={"group_pattern": None})})
    return data


def with_hidden_split(soup: SoupRecord, hashes: StoredHashes | None) -> SoupRecord:
    """The split that chose a soup can be called after a site."""
    if soup.settings.split in (*SPLITS, "all"):
        return soup
    hidden = {"split": _hider(hashes)(soup.settings.split)}
    scored = soup.evaluation if soup.evaluation.split in SPLITS else soup.evaluation.model_copy(update=hidden)
    return soup.model_copy(update={"settings": soup.settings.model_copy(update=hidden), "evaluation": scored})


def real_split_name(name: str, cohort: Cohort) -> str:
    if not name.startswith(_HIDDEN):
        return name
    return _by_hash(distinct(cohort.splits), cohort.ids).get(name, name)


def with_real_names(data: DataRecord, ids: Hashes, columns: Columns, splits: Iterable[str] = ()) -> DataRecord:
    """With the names that this data has. Those that it lacks are left out."""
    if _HIDDEN not in data.model_dump_json():
        return data
    values = (found for column in columns.values() if len(found := distinct(column)) <= _MOST_VALUES)
    names = {*columns, *splits, *chain.from_iterable(values)}
    known = _by_hash(names, ids)
    data = _renamed(data, lambda name: known.get(name, name))
    if _HIDDEN in data.split.model_dump_json():
        return data.model_copy(update={"split": data.split.model_copy(update=_NO_NAMES)})
    return data


def _hider(hashes: StoredHashes | None) -> Callable[[str], str]:
    samples = hashes.samples if hashes else {}
    ids = np.concatenate([samples.get(split, NO_HASHES) for split in SPLITS])
    salt = int(ids.min()) if len(ids) else secrets.randbits(64)
    return lambda name: name if name.startswith(_HIDDEN) else _hidden(name, salt)


def _by_hash(names: Collection[str], ids: Hashes) -> dict[str, str]:
    return {_hidden(name, salt): name for salt in np.unique(ids)[:_SALTS].tolist() for name in names}


def _hidden(name: str, salt: int) -> str:
    return _HIDDEN + hashlib.sha256(f"{salt}\0{column_key(name)}".encode(errors="replace")).hexdigest()[:16]


def _renamed(data: DataRecord, rename: Callable[[str], str]) -> DataRecord:
    split, roles = data.split, data.roles
    names = {
        "stratify": tuple(map(rename, split.stratify)),
        "site_column": split.site_column and rename(split.site_column),
        "test_sites": tuple(map(rename, split.test_sites)),
    }
    changes: dict[str, Any] = {"split": split.model_copy(update=names)}
    if roles.split_map:  # then the column and its values may be those of the sites
        split_map = {rename(name): role for name, role in roles.split_map.items()}
        column = roles.split_column and rename(roles.split_column)
        changes["roles"] = roles.model_copy(update={"split_map": split_map, "split_column": column})
    return data.model_copy(update=changes)
