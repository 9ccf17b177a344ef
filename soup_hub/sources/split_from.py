"""The run or soup that `--split-from` names."""

from soup_hub.data.naming import VALIDATION
from soup_hub.data.origins import Origin
from soup_hub.errors import SoupError
from soup_hub.options.data import DataOptions
from soup_hub.sources.ingredients import Unusable
from soup_hub.sources.loading import open_source


def open_split_from(options: DataOptions) -> Origin | None:
    """For `open_data`. It has a record, and the hashes of a validation split."""
    if not options.split_from:
        return None
    try:
        origin = open_source(options.split_from)[0].origin
    except Unusable as error:
        raise SoupError(f"--split-from takes a run or a soup. {error}") from error
    if origin.record is None:
        raise SoupError(f"--split-from takes a run or a soup, and {origin.shown} has no training record.")
    if origin.hashes is None:
        raise SoupError(
            f"{origin.shown} holds no sample hashes, so --split-from cannot tell its split. Name its local folder, or "
            "push it with --share-hashes."
        )
    if VALIDATION not in origin.hashes.samples:
        raise SoupError(
            f"{origin.shown} held no validation split out, so --split-from has none to keep. Name another run, such "
            "as one fold of a cross-validation."
        )
    return origin
