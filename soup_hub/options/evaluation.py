"""The options of the commands that use a finished model: `evaluate`, `predict` and `export`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from soup_hub.options.data import DataOptions
from soup_hub.options.keywords import Help
from soup_hub.options.shared import (
    CheckpointOptions,
    ClinicalOptions,
    Combine,
    Dataset,
    ExtraMetrics,
    KeepLeaked,
    Pixels,
    SelectBy,
    Several,
    Source,
    Sources,
    Split,
    Weights,
    argument_help,
    clinical_help,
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
        Help("The metric of the headline and the verdict.", "the one that chose the model, or its task's"),
    ] = None
    combine: Combine = "mean"
    ingredient: Annotated[Sources, Help("A soup's local SOURCE, to compare with on new data.")] = ()
    predictions: Annotated[Source | None, Help("Write one row a sample to this local CSV file.")] = None
    plots: Annotated[
        Source | None,
        clinical_help(
            "Draw the task's plots, such as the confusion matrix and ROC curves, in this folder.", metavar="DIR"
        ),
    ] = None
    metric: ExtraMetrics = ()
    keep_leaked: KeepLeaked = False


@dataclass(frozen=True)
class CompareOptions(DataOptions, CheckpointOptions):
    """Score several models on the samples that none of them has seen, and tell which is better."""

    models: Annotated[Sources, argument_help("Two or more models, of any architectures, or cross-validations.")]
    dataset: Dataset
    _: KW_ONLY
    split: Split = "test"
    select_by: Annotated[
        SelectBy | None, Help("The metric of the differences.", "the one that chose the models, or their task's")
    ] = None
    predictions: Annotated[Source | None, Help("Write each model's answer for each sample to this local CSV file.")] = (
        None
    )


@dataclass(frozen=True)
class PredictOptions(CheckpointOptions):
    """Predict for files: a label and the probabilities, or a measurement with its interval."""

    models: Annotated[Sources, argument_help("A model folder, checkpoint or repo.")]
    files: Annotated[
        Several[Source | Pixels],
        argument_help("Files and folders. More models may come first, as an ensemble; write repos hf-hub:REPO."),
    ]
    _: KW_ONLY
    combine: Combine = "mean"
    group_pattern: Annotated[
        str | None,
        Help("Give one diagnosis a patient, who is found in the file names as by train.", metavar="REGEX"),
    ] = None
    explain: Annotated[
        Source | None, Help("Draw each image under a heat map of its answer, in this local folder.", metavar="FOLDER")
    ] = None


@dataclass(frozen=True)
class LoadOptions(CheckpointOptions):
    """Load any model that soup_hub reads as a plain timm model. An adapter is merged into its base model."""

    source: Annotated[Source, argument_help("A model folder, checkpoint, adapter or repo.")]


_wsinfer = partial(Help, panel="WSInfer")


@dataclass(frozen=True)
class ExportOptions(CheckpointOptions):
    """Write a model as ONNX, or as TorchScript for WSInfer and QuPath, and check the result against timm."""

    source: Annotated[Source | Weights, argument_help("A model folder, checkpoint or repo.", metavar="MODEL")]
    format: Annotated[Literal["onnx", "wsinfer"], Help("wsinfer is also what QuPath loads.")]
    output: Annotated[Source, Help("The folder for the files. None that is there is replaced.")]
    _: KW_ONLY
    spacing: Annotated[PositiveFloat | None, _wsinfer("Microns a pixel in the training tiles.", metavar="MICRONS")] = (
        None
    )
    patch_size: Annotated[
        Annotated[int, Field(gt=0, le=8000)] | None,
        _wsinfer("The training tiles' side as they were cut, before any resizing.", metavar="PIXELS"),
    ] = None
