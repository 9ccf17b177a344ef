"""Data sets on the Hugging Face Hub."""

import logging
from typing import Any

import datasets
import httpx2
import huggingface_hub

from soup_hub.errors import SoupError

logger = logging.getLogger("soup_hub")


def load_from_hub(hub_id: str, config: str | None) -> Any:
    try:
        return datasets.load_dataset(hub_id, config)
    except (OSError, ValueError, RuntimeError, httpx2.HTTPError, datasets.exceptions.DatasetsError) as error:
        raise SoupError(
            f"{hub_id!r} is not a local folder, and could not be loaded from the Hub: {str(error).strip()}\n"
            "Check the name and --dataset-config; for a private or gated data set, run `hf auth login`."
        ) from error


def hub_license(hub_id: str) -> str | None:
    """The licence on the data set's card, if it states exactly one."""
    try:
        card = huggingface_hub.HfApi().dataset_info(hub_id, timeout=20).card_data
    except (OSError, ValueError, httpx2.HTTPError):
        logger.warning("The card of %s could not be fetched, so its licence is not known.", hub_id)
        return None
    stated = card.get("license") if card else None
    if isinstance(stated, list) and len(stated) == 1:
        stated = stated[0]
    return stated if isinstance(stated, str) and stated != "unknown" else None
