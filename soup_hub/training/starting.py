"""What is settled about a run before its data is read."""

import logging
from pathlib import Path

import timm

from soup_hub.hub.repos import pretrained_weights
from soup_hub.options.brewing import CrossValidateOptions
from soup_hub.options.training import TrainOptions
from soup_hub.store.runs import RunRecord
from soup_hub.training.base_model import Base

log = logging.getLogger("soup_hub")


def check_start(options: TrainOptions | CrossValidateOptions) -> None:
    """Stop now if timm will not be able to fetch the weights."""
    name = str(options.model)
    is_timms = (
        timm.is_model(name) and name in {*timm.list_pretrained(), *timm.list_models()} and not Path(name).exists()
    )
    if is_timms and options.pretrained and options.encoder is None:
        pretrained_weights(name)


def license_for(base: Base, earlier: RunRecord | None, kept: str | None) -> str | None:
    """A run that left no snapshot may be started again from another model, for which its licence was not given."""
    if kept and earlier and (earlier.base_model, earlier.base_digest) != (base.hub_id, base.digest):
        log.warning("The licence %s was given for another base model, and is not kept. --license states it.", kept)
        return None
    if kept:
        log.info("Kept from the run: --license %s.", kept)
    return kept
