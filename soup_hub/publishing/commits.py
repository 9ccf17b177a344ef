"""Commits and tags. Each step reads the repo afresh and sends what it lacks, so any step can be repeated."""

import logging
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import CommitOperation, CommitOperationDelete

from soup_hub.errors import SoupError
from soup_hub.hub.client import Upload, call_hub
from soup_hub.hub.destination import Destination, Kind, read_index
from soup_hub.hub.repos import SNAPSHOT_TITLE, Pinned, commit_titles, pin, tag_targets
from soup_hub.publishing.payload import (
    Payload,
    card_payload,
    hashes_payload,
    is_figure,
    read_config,
    snapshot_payload,
    soup_payload,
)
from soup_hub.publishing.replacing import check_replaces_on_hub
from soup_hub.publishing.terms import record_files
from soup_hub.store.disk import file_digest
from soup_hub.store.files import (
    ADAPTER,
    ADAPTER_CONFIG,
    CARD,
    CONFIG,
    RUN_INDEX,
    SAMPLES,
    SOUP_INDEX,
    STATISTICS,
    WEIGHTS,
)
from soup_hub.store.runs import RunRecord, Snapshot
from soup_hub.store.soups import SoupRecord

log = logging.getLogger("soup_hub")


def send_soup(folder: Path, soup: SoupRecord, destination: Destination) -> None:
    config = read_config(folder)
    files = soup_payload(folder, soup, config, destination)  # a spoilt soup is refused before a repo is made

    def step() -> None:
        head = open_repo(destination, "soup", None)
        if old := read_index(head, SoupRecord) if SOUP_INDEX in head.files else None:
            check_replaces_on_hub(old, soup, head.repo)
        figures = old.figures if old else ()
        payload = files | card_payload(folder, soup, config, head)
        stale = [*_stale_hashes(head, folder, destination), STATISTICS, *filter(is_figure, figures)]
        stale += [WEIGHTS, ADAPTER, ADAPTER_CONFIG]  # an adapter and a whole model may replace each other
        commit_files(head, f"Publish soup {soup.digest[:12]}", payload, stale=stale)

    call_hub(destination.repo, step)


def send_run(folder: Path, run: RunRecord, destination: Destination) -> None:
    while not call_hub(destination.repo, lambda: _advance_run(folder, run, destination)):
        pass


def _advance_run(folder: Path, run: RunRecord, destination: Destination) -> bool:
    """Send the first snapshot that the Hub lacks. True when none is left."""
    head = open_repo(destination, "run", run.id)
    sent = read_index(head, RunRecord).snapshots if RUN_INDEX in head.files else ()
    tags = tag_targets(head.repo)
    unsent = run.snapshots[len(sent) :]
    differing = [
        ours.name
        for ours, theirs in zip(run.snapshots, sent, strict=False)
        if (ours.name, ours.digest) != (theirs.name, theirs.digest)
    ]
    if clashes := differing + [snapshot.name for snapshot in unsent if snapshot.name in tags]:
        raise SoupError(
            f"{head.repo} already holds a different {clashes[0]}. Choose another name, or delete that repo."
        )
    _restore_tags(head, sent, tags)
    if unsent:
        # The run as it stood then, so that no commit lists a snapshot that the Hub lacks.
        then = run.model_copy(update={"snapshots": run.snapshots[: len(sent) + 1]})
        config = read_config(folder / unsent[0].name)
        payload = snapshot_payload(folder, then, config, destination) | card_payload(folder, then, config, head)
        stale = _stale_hashes(head, folder, destination)
        commit = commit_files(head, SNAPSHOT_TITLE.format(unsent[0].name), payload, stale=stale)
        huggingface_hub.create_tag(head.repo, tag=unsent[0].name, revision=commit, exist_ok=True)
    elif sent:
        hashes = {} if SAMPLES in head.files else hashes_payload(folder, destination)
        edits = _edits(head, folder, run) if len(sent) == len(run.snapshots) else {}
        if edits or hashes:
            commit_files(head, "Update the card" if edits else "Share the sample hashes", edits | hashes, stale=[])
    return len(unsent) <= 1


def _stale_hashes(head: Pinned, folder: Path, destination: Destination) -> list[str]:
    """Hashes that were shared before stay while they are this model's. Another's would clear samples that it saw."""
    if SAMPLES not in head.files or hashes_payload(folder, destination):
        return []
    may_stay = (folder / SAMPLES).is_file() and not destination.public
    if may_stay and file_digest(folder / SAMPLES) == head.digest(SAMPLES):
        return []
    log.warning("The earlier sample hashes are taken off %s. To send this model's, add --share-hashes.", head.repo)
    return [SAMPLES]


def _edits(head: Pinned, folder: Path, run: RunRecord) -> Payload:
    """What has changed since the latest snapshot was sent."""
    published = {name: head.fetch(name).read_bytes() for name in (CONFIG, RUN_INDEX, CARD) if name in head.files}
    if CONFIG not in published:
        raise SoupError(f"{head.repo} has lost its {CONFIG}. Restore it from the repo's history.")
    files = record_files(run, published[CONFIG]) | card_payload(folder, run, published[CONFIG], head)
    return {name: content for name, content in files.items() if content != published.get(name)}


def _restore_tags(head: Pinned, sent: Sequence[Snapshot], tags: Container[str]) -> None:
    """Tag the commits that landed while their reply, or their tag, was lost."""
    if not (untagged := [snapshot.name for snapshot in sent if snapshot.name not in tags]):
        return
    commits = {title: commit for commit, title in reversed(commit_titles(head.repo).items())}  # the newest of a title
    for name in untagged:
        if commit := commits.get(SNAPSHOT_TITLE.format(name)):
            huggingface_hub.create_tag(head.repo, tag=name, revision=commit, exist_ok=True)
        else:
            log.warning("%s cannot be tagged: its commit is no longer in the history of %s.", name, head.repo)


def open_repo(destination: Destination, kind: Kind, run_id: str | None) -> Pinned:
    if (head := destination.head()) is None:
        huggingface_hub.create_repo(destination.repo, private=not destination.public, exist_ok=True)
        head = pin(destination.repo)
    # Before every commit: a repo can be made public in the middle of a long push.
    destination.check_contents(head, kind, run_id)
    if destination.public and head.private and RUN_INDEX not in head.files:  # said once for a run
        log.info("%s stays private; its settings page on the Hub makes it public.", head.repo)
    return head


def commit_files(head: Pinned, title: str, payload: Payload, *, stale: Iterable[str]) -> str:
    """One commit on top of `head`. Of the `stale` files, those that it does not replace are deleted."""
    additions = [Upload(name, content) for name, content in payload.items()]
    deletions = [CommitOperationDelete(name) for name in sorted(head.files.keys() & set(stale) - payload.keys())]
    operations: list[CommitOperation] = [*additions, *deletions]
    return huggingface_hub.create_commit(head.repo, operations, commit_message=title, parent_commit=head.commit).oid
