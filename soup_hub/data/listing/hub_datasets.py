"""Data sets on the Hugging Face Hub."""

import logging
from pathlib import Path
from typing import Any

import datasets
import httpx2
import huggingface_hub

from soup_hub.data.listing import SplitCheck
from soup_hub.data.listing.sample_files import is_sample
from soup_hub.errors import SoupError
from soup_hub.store.licenses import declared_license, license_id

logger = logging.getLogger("soup_hub")

TIMEOUT = 15.0  # seconds


def load_from_hub(hub_id: str, config: str | None, check_splits: SplitCheck) -> tuple[Any, str | None]:
    """A `DatasetDict`, or the folder of a repo of loose images; and the licence, if the card states exactly one."""
    info, reached = _describe(hub_id)
    was_offline = datasets.config.HF_HUB_OFFLINE
    card = info.card_data.to_dict() if info and info.card_data else {}
    names = [file.rfilename for file in info.siblings or []] if info else []
    packed = any(name.endswith((".parquet", ".arrow", ".tar", ".zip", ".gz")) and not is_sample(name) for name in names)
    try:
        datasets.config.HF_HUB_OFFLINE = was_offline or not reached  # or it tries for minutes before its cache
        # `datasets` would read loose images as an `imagefolder`, which drops files and labels silently.
        if info and any(map(is_sample, names)) and not packed and "configs" not in card:
            content = Path(huggingface_hub.snapshot_download(hub_id, repo_type="dataset", revision=info.sha))
        else:
            check_splits(list(map(str, datasets.load_dataset_builder(hub_id, config).config.data_files or ())))
            content = datasets.load_dataset(hub_id, config)
    except (OSError, ValueError, RuntimeError, httpx2.HTTPError, datasets.exceptions.DatasetsError) as error:
        if not reached:
            raise SoupError(
                f"{hub_id!r} is not a local folder or a cached data set, and could not be loaded from the Hub, "
                "which is out of reach. Check the connection and HF_HUB_OFFLINE, or give a folder that holds the data."
            ) from error
        raise SoupError(
            f"{hub_id!r} is not a local folder, and could not be loaded from the Hub: {str(error).strip()}\n"
            "Check the name and --dataset-config; for a private or gated data set, run `hf auth login`."
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    if info is None:
        logger.warning("The card of %s could not be fetched, so its licence is not known.", hub_id)
    license, name = declared_license(card.get("license"), card.get("license_name"))
    return content, license_id(name or license)


def _describe(hub_id: str) -> tuple[huggingface_hub.DatasetInfo | None, bool]:
    """What the Hub says of it, and whether the Hub was reached."""
    try:
        return huggingface_hub.HfApi().dataset_info(hub_id, timeout=TIMEOUT), True
    except (OSError, ValueError, httpx2.HTTPError) as error:  # offline, `datasets` may still have it cached
        return None, not isinstance(error, ConnectionError | httpx2.TransportError)
