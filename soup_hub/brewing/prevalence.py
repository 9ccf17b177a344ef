"""How common a soup's probabilities take each class to be, which follows from how its ingredients were trained."""

from collections.abc import Sequence

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.soups import Prevalence, SoupRecord


def assumed_prevalence(members: Sequence[Ingredient], train: Cohort) -> Prevalence:
    """The training data's shares are known only where every member was trained on `train`."""
    first, *others = {assumed_by(member) for member in members}
    if others:
        return Prevalence(assumed="unknown")
    records = [member.origin.record for member in members]
    if first != "training" or any(not record or record.data.digests.get("train") != train.digest for record in records):
        return Prevalence.model_validate({"assumed": first})
    counts = np.bincount(train.labels[train.labels >= 0], minlength=len(train.label_names))
    return Prevalence(assumed="training", shares=(counts / counts.sum()).tolist())


def assumed_by(model: Ingredient) -> str:
    record = model.origin.record
    if isinstance(record, SoupRecord):
        return record.prevalence.assumed if record.digest == model.digest else "unknown"
    if record is None or all(snapshot.digest != model.digest for snapshot in record.snapshots):
        return "unknown"
    return "equal" if record.settings.balanced else "training"
