"""`push()`: send the Hub whatever it lacks of a run or a soup."""

import logging
from pathlib import Path

from soup_hub.federation.joint_folder import push_joint, read_joint, write_record
from soup_hub.hub.destination import Destination
from soup_hub.options.hub import PushOptions
from soup_hub.options.keywords import takes
from soup_hub.publishing.payload import read_record
from soup_hub.publishing.pushing import push_folder
from soup_hub.publishing.terms import given_id, store_license
from soup_hub.report.card_file import read_card
from soup_hub.store.disk import exclusive
from soup_hub.store.files import FOLDS_INDEX, SITE_INDEX, SOUP_FOLDER
from soup_hub.store.runs import RunRecord

log = logging.getLogger("soup_hub")


@takes(PushOptions)
def push(options: PushOptions) -> str:
    """Returns the repo's URL."""
    folder = Path(options.folder)
    if (folder / FOLDS_INDEX).is_file() or (folder / SITE_INDEX).is_file():  # these stand for their final model
        folder /= SOUP_FOLDER
    destination = Destination(options.repo, options.public, options.share_hashes)
    if joint := read_joint(folder):
        if license := given_id(options.license):
            write_record(folder, joint := joint.model_copy(update={"license": license}), read_card(folder))
        return push_joint(folder, joint, destination, name_sites=options.name_sites)
    record = read_record(folder)
    if license := given_id(options.license):
        _relicense(folder, license, is_run=isinstance(record, RunRecord))
    elif record.doubtful_license:
        log.warning(
            "No licence is stated: %s may have been inherited although the data's is not known. --license states one.",
            record.doubtful_license,
        )
    return push_folder(folder, destination, first=True)


def _relicense(folder: Path, license: str, *, is_run: bool) -> None:
    given = {"license": license, "license_given": True} | ({} if is_run else {"unvouched": ()})
    with exclusive(folder, inside=is_run):
        store_license(folder, read_record(folder).model_copy(update=given))  # as it is now that no one else writes
