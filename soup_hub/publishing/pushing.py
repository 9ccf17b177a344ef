"""Pushing a run or a soup from its folder, now or while training goes on."""

import logging
import shlex
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from huggingface_hub import constants

from soup_hub.data.roles.label_column import are_ids
from soup_hub.data.roles.private_names import with_hidden_names, with_hidden_split
from soup_hub.errors import SoupError
from soup_hub.hub.client import HubUnavailable, Outage
from soup_hub.hub.destination import Destination, Kind, check_card
from soup_hub.publishing.commits import send_run, send_soup
from soup_hub.publishing.payload import read_classes, read_record
from soup_hub.publishing.terms import NotPublishable, Terms, check_may_be_public, terms_of
from soup_hub.report.card_file import is_edited, keep_additions, read_card, split_card, unicode_text
from soup_hub.report.metadata import early_metadata
from soup_hub.store.files import CARD, SAMPLES, read_hashes
from soup_hub.store.runs import BaseTerms, RunRecord

log = logging.getLogger("soup_hub")

Result = TypeVar("Result")


def check_before_work(destination: Destination, kind: Kind, run_id: str | None = None) -> Destination:
    """Refuse a push that cannot succeed."""
    return unless_hub_is_down(lambda: destination.check(kind, run_id, first=True)) or destination


def check_publishable(
    destination: Destination,
    folder: Path,
    terms: Terms,
    architecture: str,
    dataset: str | None,
    unvouched: Sequence[BaseTerms] = (),
) -> None:
    """Refuse, before the work, terms that stand in the way and a card that the Hub would not take."""
    card = f"---\n{early_metadata(architecture, dataset, terms.license, terms.base_terms)}\n---\n# Card\n"
    metadata, _ = split_card(keep_additions(card, read_card(folder)))

    def check() -> None:
        if destination.public:
            check_may_be_public(terms, unvouched)
        check_card(unicode_text(f"---\n{metadata}---\n"))

    unless_hub_is_down(check)


def unless_hub_is_down(check: Callable[[], Result]) -> Result | None:
    """An outage may pass, so it stops no work. The push itself makes every check again."""
    try:
        return check()
    except HubUnavailable as error:
        log.warning("%s\nThe work goes on, and the push is tried again later.", error)
        return None


def push_folder(folder: Path, destination: Destination, *, first: bool = False) -> str:
    record = read_record(folder)
    try:
        if destination.public:
            check_may_be_public(terms_of(record), () if isinstance(record, RunRecord) else record.unvouched)
        if record.data.roles.plain_layout and not destination.share_hashes:
            _check_classes_are_no_patients(read_classes(folder, record))
        if not destination.takes_names:
            hashes = read_hashes(folder / SAMPLES, None) if (folder / SAMPLES).is_file() else None
            record = record.model_copy(update={"data": with_hidden_names(record.data, hashes)})
            record = record if isinstance(record, RunRecord) else with_hidden_split(record, hashes)
        _note_unsent_text(folder)
        if isinstance(record, RunRecord):
            destination = destination.check("run", record.id, first=first)
            send_run(folder, record, destination)
        else:
            destination = destination.check("soup", first=first)
            send_soup(folder, record, destination)
    except NotPublishable:
        raise
    except SoupError as error:
        command = ["soup-hub", "push", str(folder.absolute()), destination.repo]
        command += ["--public"] * destination.public + ["--share-hashes"] * destination.share_hashes
        error.args = (f"{error}\nThe result is on disk. Finish the push with: {shlex.join(command)}",)
        raise
    return f"{constants.ENDPOINT}/{destination.repo}"


def _note_unsent_text(folder: Path) -> None:
    """Our part of the folder's card may name sites, so none of it leaves, and no edit in it either."""
    if is_edited(read_card(folder)):
        log.warning(
            "%s has no marked block, or was edited in a part that soup_hub rewrites, so the repo gets a new card. "
            "To publish text of yours, put it above or below the marked block, here or on the Hub.",
            folder / CARD,
        )


def _check_classes_are_no_patients(names: tuple[str, ...]) -> None:
    """Under a plain layout, a tree's top folders were taken for the classes, whatever they were."""
    if names and are_ids(names):
        raise NotPublishable(
            f"The classes look like patient ids: {', '.join(names[:3])}. Train again, so that the folders "
            "are read anew. If they may be shared, add --share-hashes."
        )


class BackgroundPusher:
    """Pushes a run's snapshots from one thread. The folder is the queue, so a failure loses nothing."""

    def __init__(self, folder: Path, destination: Destination) -> None:
        self._folder = folder
        self._destination = destination
        self._wake = threading.Event()
        self._finishing = threading.Event()
        # A daemon, so that Ctrl-C or a crash in training does not wait for the Hub.
        self._worker = threading.Thread(target=self._work, name="soup-hub-push", daemon=True)
        self._worker.start()

    def notify(self) -> None:
        """Say that the folder has a new snapshot. Returns at once."""
        self._wake.set()

    def finish(self) -> str:
        """Wait for the upload in progress, send what is missing, and return the URL, or raise `SoupError`."""
        self._finishing.set()
        self._wake.set()
        self._worker.join()
        return push_folder(self._folder, self._destination)

    def _work(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            if self._finishing.is_set():
                return
            try:
                push_folder(self._folder, self._destination)
            except Exception as error:
                reason = str(error).partition("\n")[0]
                log.warning("The push failed. Training goes on, and a later snapshot tries again. %s", reason)
                if isinstance(error, Outage) and error.wait:  # refused commits may count towards the hourly limit
                    self._finishing.wait(error.wait)
