"""The options of `predict`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from soup_hub.options.checkpoints import CheckpointOptions
from soup_hub.options.keywords import Help
from soup_hub.options.objects import Pixels
from soup_hub.options.shared import Combine, Source, Sources, argument_help


@dataclass(frozen=True)
class PredictOptions(CheckpointOptions):
    """Classify files: a label and one probability per class for each."""

    models: Annotated[Sources, argument_help("A model folder, checkpoint or repo.")]
    files: Annotated[
        Source | Pixels | Sequence[Source | Pixels],
        argument_help("Files and folders. More models may come first, as an ensemble; write repos hf-hub:REPO."),
    ]
    _: KW_ONLY
    combine: Combine = "mean"
    group_pattern: Annotated[
        str | None,
        Help("Give one diagnosis a patient, who is found in the file names as by train.", metavar="REGEX"),
    ] = None
