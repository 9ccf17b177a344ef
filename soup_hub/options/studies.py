"""The options of `basin`, `ensemble` and `study`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from soup_hub.options.checking import plain
from soup_hub.options.data import DataOptions
from soup_hub.options.keywords import Help
from soup_hub.options.shared import (
    TAU,
    BatchNormChoice,
    CheckpointOptions,
    Dataset,
    KeepLeaked,
    SelectByChoice,
    Several,
    Source,
    Sources,
    Split,
    Weights,
    argument_help,
)

Members = Literal["auto", "best", "last", "all"]

_edges = partial(Help, panel="Whether the loss rises around the line")
_Report = Annotated[Source, Help("The report's folder. This command's earlier report there is replaced.")]


@dataclass(frozen=True)
class BasinOptions(DataOptions, CheckpointOptions):
    """Score the line between two models, and say whether they share a basin."""

    a: Annotated[Source | Weights, argument_help("A model folder, checkpoint or repo. It is at g = 1.")]
    b: Annotated[Source | Weights, argument_help("Another of the same architecture, at g = 0.")]
    dataset: Dataset
    output: _Report
    _: KW_ONLY
    points: Annotated[
        Annotated[int, Field(ge=3)] | None, Help("Even points, ends included.", "0, 1/4, 1/3, 1/2, 2/3, 3/4 and 1")
    ] = None
    beyond: Annotated[float, Field(ge=0, le=10), _edges("Go this far past each end, as a share of the line.")] = 0.0
    tau: Annotated[PositiveFloat | None, TAU] = None
    batchnorm: BatchNormChoice = "auto"
    select_by: SelectByChoice = "balanced-accuracy"
    noise: Annotated[PositiveFloat, _edges("The noise's length, over the distance from A to B.")] = 1.0
    draws: Annotated[PositiveInt, _edges("Noisy copies of each end.")] = 3
    seed: Annotated[NonNegativeInt, _edges("The seed of the noise.")] = 0
    split: Split = "validation"
    keep_leaked: KeepLeaked = False


@dataclass(frozen=True)
class EnsembleOptions(DataOptions, CheckpointOptions):
    """Draw ROC-AUC against ensemble size, from subsets of the models."""

    sources: Annotated[Sources, argument_help("Run or model folders, checkpoints or repos, of any architectures.")] = ()
    dataset: Dataset = None
    output: _Report = "ensemble"
    _: KW_ONLY
    group: Annotated[
        Mapping[str, Annotated[Sources, BeforeValidator(plain)]] | None,
        Help("Add a SOURCE to a named curve.", metavar="NAME=SOURCE"),
    ] = None
    members: Annotated[
        Members, Help("The snapshots that each leg of a run gives. auto: best, or all if there is only one leg.")
    ] = "auto"
    sizes: Annotated[
        Several[PositiveInt] | None, Help("Ensemble sizes.", "2,5,10,15,20,30,40,50,60", metavar="N,N,...")
    ] = None
    subsets: Annotated[PositiveInt, Help("Subsets drawn for each size.")] = 100_000
    seed: Annotated[NonNegativeInt, Help("The seed of the subsets.")] = 0
    batchnorm: BatchNormChoice = "auto"
    select_by: SelectByChoice = "balanced-accuracy"
    tau: Annotated[PositiveFloat | None, TAU] = None
    split: Split = "test"
    keep_leaked: KeepLeaked = False


@dataclass(frozen=True)
class StudyOptions:
    """Compare soups, ensembles and single models from a plan, and report their tables and figures."""

    plan: Annotated[Source, argument_help("A YAML file.")]
    output: Annotated[Source, Help("The folder for runs, results and the report. The same command resumes.")]
    _: KW_ONLY
    data: Annotated[Mapping[str, Source] | None, Help("Where one of the plan's data sets is.", metavar="NAME=PATH")] = (
        None
    )
    dry_run: Annotated[bool, Help("Check the plan and list the work; train nothing.")] = False
