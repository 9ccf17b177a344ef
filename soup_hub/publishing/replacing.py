"""Whether a soup may take another's place: only if it has the same classes, and the other's data or more of it.

Nor may it lack a setting that the user gave the other, unless they dropped it.

Data is compared when a brew has it at hand. The soup's record keeps the outcome, so that a later push needs no data.
"""

import hashlib
import json
import shlex
from collections.abc import Collection, Iterable

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError, first_few
from soup_hub.publishing.terms import NotPublishable, terms_of
from soup_hub.store.files import StoredHashes
from soup_hub.store.results import aimed_sensitivity
from soup_hub.store.runs import DataRecord, RunRecord
from soup_hub.store.soups import SoupRecord

Model = tuple[RunRecord | SoupRecord, StoredHashes | None]

OTHER_REPO = "Choose another name, or delete that repo."


def user_settings(soup: SoupRecord) -> dict[str, str | float]:
    """Those that stay from one soup to the next, by keyword."""
    terms, clinical = terms_of(soup), soup.evaluation.clinical
    settings = {
        "license": terms.license if terms.license_given else None,
        "positive": clinical.positive if clinical else None,
        "sensitivity": aimed_sensitivity(soup.cutoff, soup.evaluation.model.task),
    }
    return {name: value for name, value in settings.items() if value is not None}


def data_versions(data: Cohort, models: Iterable[Model], unchecked: Iterable[Model] = ()) -> tuple[str, ...]:
    """The digest of this data, and those of each model's data that it continues, or is taken to."""
    found = {data.digest}.union(*(_versions(record) for record, _ in unchecked))
    for record, hashes in models:
        if not _versions(record) <= found and (data.digest in _versions(record) or _continues(data, record, hashes)):
            found |= _versions(record)
    return tuple(sorted(found))


def check_replaces(old: SoupRecord, labels: Collection[str], versions: Collection[str], place: str, fix: str) -> None:
    if set(labels) != set(_labels(old)):
        raise SoupError(f"{place} holds a soup for other labels ({first_few(_labels(old))}). {fix}")
    if _versions(old).isdisjoint(versions):
        raise SoupError(
            f"{place} holds a soup for other data, or for the same samples under other labels. {fix}\n"
            "If the data has only grown, make the soup with --forget data, and with --push-to-hub for a repo. "
            "Without --share-hashes, a repo cannot show that."
        )


def check_replaces_on_hub(old: SoupRecord, new: SoupRecord, repo: str) -> None:
    check_replaces(old, _labels(new), _versions(new), repo, OTHER_REPO)
    for name, value in user_settings(old).items():
        if name not in {*user_settings(new), *new.forgotten}:
            again = "Give it to push" if name == "license" else "Make the soup again with --push-to-hub, which keeps it"
            raise NotPublishable(
                f"The soup in {repo} has --{name} {shlex.quote(str(value))}, and this one would drop that. {again}. "
                f"To drop it, make the soup again with --forget {name}."
            )


def _continues(data: Cohort, record: RunRecord | SoupRecord, hashes: StoredHashes | None) -> bool:
    """Whether one of the model's splits is whole in this data, and no split that is whole has other labels here."""
    then = record.data
    lists = hashes.samples if hashes else {split: data.split(split).ids for split in then.digests}
    parts = {name: data.take(np.isin(data.ids, ids)) for name, ids in lists.items()}
    digests = {data.digest, *(part.digest for part in parts.values())}
    changed = [split for split, digest in then.digests.items() if digest not in digests]
    relabelled = any(split in parts and len(parts[split]) == then.sizes.get(split) for split in changed)
    return len(changed) < len(then.digests) and not relabelled


def _versions(record: RunRecord | SoupRecord) -> set[str]:
    return {_digest(record.data), *(record.data_versions if isinstance(record, SoupRecord) else ())}


def _digest(data: DataRecord) -> str:
    return hashlib.sha256(json.dumps(data.digests, sort_keys=True).encode()).hexdigest()


def _labels(soup: SoupRecord) -> list[str]:
    return [row.label for row in soup.evaluation.model.classes]
