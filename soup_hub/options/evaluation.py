"""The options of `evaluate`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from soup_hub.options.checkpoints import CheckpointOptions
from soup_hub.options.data import DataOptions
from soup_hub.options.findings import ClinicalOptions, clinical_help
from soup_hub.options.keywords import Help
from soup_hub.options.shared import (
    Combine,
    Dataset,
    ExtraMetrics,
    KeepLeaked,
    SelectBy,
    Source,
    Sources,
    Split,
    argument_help,
)


@dataclass(frozen=True)
class EvaluateOptions(ClinicalOptions, DataOptions, CheckpointOptions):
    """Score a model on samples that it has not seen, with intervals."""

    models: Annotated[Sources, argument_help("A model folder, checkpoint or repo. Several are an ensemble.")]
    dataset: Dataset
    _: KW_ONLY
    split: Split = "test"
    select_by: Annotated[
        SelectBy | None,
        Help("The metric of the headline and the verdict.", "the one that chose the model, or balanced-accuracy"),
    ] = None
    combine: Combine = "mean"
    ingredient: Annotated[Sources, Help("A soup's local SOURCE, to compare with on new data.")] = ()
    predictions: Annotated[Source | None, Help("Write one row a sample to this local CSV file.")] = None
    plots: Annotated[
        Source | None,
        clinical_help(
            "Draw the confusion matrix, ROC, precision-recall and reliability in this folder.", metavar="DIR"
        ),
    ] = None
    metric: ExtraMetrics = ()
    keep_leaked: KeepLeaked = False
