"""The options of `predict`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from soup_hub.options.checkpoints import CheckpointOptions
from soup_hub.options.shared import Combine, Sources, argument_help


@dataclass(frozen=True)
class PredictOptions(CheckpointOptions):
    """Classify files: a label and one probability per class for each."""

    models: Annotated[Sources, argument_help("A model folder, checkpoint or repo.")]
    files: Annotated[
        Sources,
        argument_help("Files and folders. More models may come first, as an ensemble; write repos hf-hub:REPO."),
    ]
    _: KW_ONLY
    combine: Combine = "mean"
