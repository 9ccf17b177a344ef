"""A data set in memory: what is known about each sample, and a way to read its bytes."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soup_hub.data.columns import group_kind, id_key
from soup_hub.data.disk_buffer import SharedDecodings
from soup_hub.data.label_kinds import CLASSES, LabelKind, Labels, Mask
from soup_hub.data.naming import fold, is_placeholder, require_column, tidy
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles
from soup_hub.store.files import Hashes
from soup_hub.store.results import members_of

log = logging.getLogger("soup_hub")

_MOST_LINKED = 3  # patients


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Row-aligned arrays. Rows are sorted by sample id, then label name, so paths and listing order play no part."""

    ids: NDArray[np.uint64]  # the first 64 bits of the SHA-256 of the encoded bytes
    labels: Labels  # `label_kind` says what they mean
    label_names: tuple[str, ...]
    names: NDArray[np.str_]  # for local messages only: never publish them
    splits: NDArray[np.str_]  # "" where unsplit
    reader: Callable[[int], bytes]
    positions: NDArray[np.int64]  # each row's argument to `reader`
    groups: NDArray[np.str_] | None = None
    group_column: str | None = None
    columns: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)
    hub_id: str | None = None
    config_name: str | None = None
    license: str | None = None
    volumes: bool = False
    roles: Roles = field(default_factory=Roles)  # as they were decided
    copies: NDArray[np.uint64] | None = None  # the least id among each row's near-copies, once they are known
    patients_unchecked: bool = False  # a model's stored roles were kept, and those miss patients that the data may name
    partial: bool = False  # one site's share of the data, so any split may lack any class
    skipped: tuple[str, ...] = ()  # sentences
    decodings: SharedDecodings | None = None  # None: each use decodes its own samples
    label_kind: LabelKind = CLASSES

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Cohort({len(self)} samples, classes={list(self.label_names)}, group_column={self.group_column!r})"

    def take(self, rows: ArrayLike) -> "Cohort":
        """The rows with these numbers, or where this mask is true."""
        chosen = np.asarray(rows)
        if chosen.dtype != bool:
            chosen = chosen.astype(np.int64)
        return replace(
            self,
            ids=self.ids[chosen],
            labels=self.labels[chosen],
            names=self.names[chosen],
            splits=self.splits[chosen],
            positions=self.positions[chosen],
            groups=None if self.groups is None else self.groups[chosen],
            copies=None if self.copies is None else self.copies[chosen],
            columns={name: values[chosen] for name, values in self.columns.items()},
        )

    def split(self, name: str) -> "Cohort":
        return self.take(self.splits == name)

    def read(self, row: int) -> bytes:
        return self.reader(int(self.positions[row]))

    def column(self, name: str) -> NDArray[np.str_]:
        return self.columns[require_column(self.columns, name)]

    def has(self, label_name: str) -> Mask:
        """It may also be several classes that count as one."""
        members = members_of(label_name, self.label_names)
        return np.any([self.label_kind.has(self.labels, index) for index in members], axis=0)

    @property
    def labelled(self) -> Mask:
        return self.label_kind.labelled(self.labels)

    @property
    def strata(self) -> NDArray[np.int64]:
        return self.label_kind.strata(self.labels)

    @property
    def label_texts(self) -> NDArray[np.str_]:
        """Each row's label, or "" if it has none."""
        return np.array(self.label_kind.names(self.labels, self.label_names), dtype=str)

    @property
    def split_names(self) -> set[str]:
        return set(self.splits.tolist()) - {""}

    @property
    def grouping(self) -> str | None:
        """The kind of group, whatever its column is called."""
        return None if self.group_column is None else group_kind(self.group_column)

    @property
    def has_classes(self) -> bool:
        return len(np.unique(self.strata[self.labelled])) > 1

    @property
    def group_count(self) -> int | None:
        return None if self.groups is None else len(np.unique(self.groups))

    @property
    def missing_classes(self) -> tuple[str, ...]:
        has = self.label_kind.has
        return tuple(name for index, name in enumerate(self.label_names) if not has(self.labels, index).any())

    @cached_property
    def digest(self) -> str:
        """Changes with any sample's bytes or label name, and with nothing else."""
        names = [name or None for name in self.label_kind.names(self.labels, self.label_names)]
        return hashlib.sha256(self.ids.astype(">u8").tobytes() + json.dumps(names).encode()).hexdigest()

    def unlabelled(self) -> "Cohort":
        return replace(self, labels=np.full(len(self), -1), label_kind=CLASSES)

    def with_labels(self, label_names: Sequence[str]) -> "Cohort":
        """Number the classes as a model does. They match by name, never by position."""
        index = {tidy(name): number for number, name in enumerate(label_names)}
        missing = set(self.missing_classes)
        present = [name for name in self.label_names if name not in missing]
        unknown = [name for name in present if name not in index]
        if unknown and unknown != present and not self.label_kind.exclusive:
            log.warning("The model has no output for these findings of the data: %s.", first_few(unknown, 20))
        elif unknown:
            raise SoupError(
                f"The data has classes that the model lacks: {first_few(unknown, 20)}. "
                f"The data's classes are [{first_few(present, 30)}]; the model's are [{first_few(label_names, 30)}]. "
                "Rename the data's classes to match, or choose another --label-column."
            )
        places = np.array([index.get(name, -1) for name in self.label_names], dtype=np.int64)
        labels = self.label_kind.renumbered(self.labels, places, len(label_names))
        return replace(self, labels=labels, label_names=tuple(label_names))

    def regrouped(self, group_column: str | None) -> "Cohort":
        """By this column. None and "none" mean by image, and "none" is on record as the user's wish."""
        column = None if fold(group_column or "none") == "none" else require_column(self.columns, group_column or "")
        roles = self.roles.model_copy(update={"group_column": column or (group_column and "none")})
        return replace(
            self, groups=None if column is None else self._group_ids(column), group_column=column, roles=roles
        )

    def _group_ids(self, column: str) -> NDArray[np.str_]:
        distinct, inverse = np.unique(self.columns[column], return_inverse=True)
        blank = np.array([is_placeholder(value) for value in distinct], dtype=bool)[inverse]
        if blank.any():
            raise SoupError(
                f"Column {column!r} gives no id for {blank.sum()} samples: {first_few(sorted(self.names[blank]))}. "
                "They could belong to a patient in any split. Fill in the ids, remove those rows, or choose another "
                "--group-column (`none` splits by image)."
            )
        key, spelling = fold if self.roles.literal else id_key, dict[str, str]()
        return np.array([spelling.setdefault(key(value), value) for value in distinct], dtype=str)[inverse]


def hash_bytes(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def group_hashes(cohort: Cohort) -> Hashes:
    """For each row, a hash of the group column's name and the id. Without groups, each sample is its own group."""
    if cohort.groups is None:
        return cohort.ids
    kind = group_kind(cohort.group_column or "")
    distinct, inverse = np.unique(cohort.groups, return_inverse=True)
    hashes = [hash_bytes(f"{kind}\0{fold(group)}".encode(errors="surrogateescape")) for group in distinct]
    return np.array(hashes, dtype=np.uint64)[inverse]


def linking_copies(cohort: Cohort) -> Hashes:
    """For each row, an id that it shares with its copies, where they show that their patients are one.

    A picture that many patients have, such as a blank tile, shows nothing of the kind. Its rows get ids of their own.
    """
    copies = cohort.ids if cohort.copies is None else cohort.copies
    if cohort.groups is None or cohort.roles.literal:
        return copies
    groups = group_hashes(cohort)
    sets, patients = np.unique(np.unique(np.column_stack([copies, groups]), axis=0)[:, 0], return_counts=True)
    return np.where(np.isin(copies, sets[patients > _MOST_LINKED]), copies ^ groups, copies)
