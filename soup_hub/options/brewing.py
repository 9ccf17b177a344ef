"""The options of `brew`, `verify` and `cross-validate`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from soup_hub.options.data import DataOptions, ReadingOptions, SiteOptions
from soup_hub.options.hub import HubOptions
from soup_hub.options.keywords import Help
from soup_hub.options.shared import (
    BY_TASK,
    TAU,
    BatchNormChoice,
    CheckpointOptions,
    ClinicalOptions,
    Dataset,
    ExtraMetrics,
    KeepLeaked,
    SelectBy,
    Several,
    Share,
    Source,
    Sources,
    Texts,
    TrainingData,
    argument_help,
    data_help,
    method_help,
)
from soup_hub.options.training import BaseModels, RunOptions

FOLDS = 5

_search = partial(Help, panel="Finding repos")
_folds = partial(Help, panel="Folds")

Setting = Literal["license", "positive", "sensitivity", "data"]


@dataclass(frozen=True, kw_only=True)
class KeepingOptions:
    """What a new soup does not take over from the one that it replaces."""

    forget: Annotated[
        Several[Setting],
        Help(
            "Drop the replaced soup's license, positive or sensitivity. With data, its data may differ.", metavar="WHAT"
        ),
    ] = ()


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """How a soup is made of its ingredients."""

    method: Annotated[str, method_help("ddwa, uniform, greedy, hierarchical, learned or model-stock.")] = "ddwa"
    top: Annotated[
        Annotated[int | str, Field(union_mode="left_to_right")] | None,
        method_help("Use this many, or this share.", "chosen on validation", metavar="N|P%"),
    ] = None
    ranking: Annotated[Literal["nds", "rank-sum"], method_help("Pareto fronts first, or the rank sum alone.")] = "nds"
    batchnorm: BatchNormChoice = "auto"
    tau: Annotated[Share | None, TAU] = None
    calibrate: Annotated[bool, method_help("Fold a temperature into the head, if that measurably helps.")] = True
    ensemble: Annotated[bool, method_help("Also score the ensemble of the soup's ingredients: a pass for each.")] = (
        False
    )


@dataclass(frozen=True)
class BrewOptions(KeepingOptions, HubOptions, ClinicalOptions, MethodOptions, DataOptions, CheckpointOptions):
    """Average accurate and diverse snapshots into one timm model with a card."""

    sources: Annotated[
        Sources, argument_help("Run or model folders, checkpoints, or owner/repo[@revision]. The first sets the basin.")
    ] = ()
    dataset: Dataset = None
    output: Annotated[Source, Help("The soup's folder. An earlier soup there is replaced.")] = "soup"
    _: KW_ONLY
    select_by: Annotated[
        SelectBy | None,
        method_help(
            "The metric that chooses and judges. Of classes, each weighs the same unless it is accuracy.", BY_TASK
        ),
    ] = None
    adapter_only: Annotated[
        bool, method_help("Write a soup of LoRA adapters as one exact adapter, with none of the base model's weights.")
    ] = False
    author: Annotated[Texts, _search("Add this user's matching repos.")] = ()
    collection: Annotated[Texts, _search("Add this collection's matching repos.")] = ()
    architecture: Annotated[str | None, _search("The architecture to match.", "the first SOURCE's")] = None
    dry_run: Annotated[bool, _search("Show what would be used or rejected; download no weights.")] = False
    split: Annotated[str, data_help("The split that chooses the ingredients.")] = "validation"
    unseen: Annotated[
        bool, data_help("No ingredient without a training record was trained on this data, so it may be cut.")
    ] = False
    keep_leaked: KeepLeaked = False
    metric: ExtraMetrics = ()


@dataclass(frozen=True)
class VerifyOptions(ReadingOptions):
    """Rebuild a soup from its recipe and compare. With a data set, also recompute its figures."""

    soup: Annotated[Source, argument_help("A soup's folder or repo.")]
    sources: Annotated[
        Sources, argument_help("Its local ingredients, the folder of its cross-validation, or its federation's plan.")
    ] = ()
    _: KW_ONLY
    dataset: Dataset = None
    model: Annotated[Source | None, Help("The base model of adapters that do not name theirs.")] = None


@dataclass(frozen=True)
class CrossValidateOptions(KeepingOptions, HubOptions, ClinicalOptions, MethodOptions, SiteOptions, RunOptions):
    """Train and brew in folds, pool the held-out predictions, and make one model from all patients."""

    model: BaseModels = None
    dataset: TrainingData = None
    output: Annotated[Source, Help("The folder for the folds and the final model. The same command resumes it.")] = (
        "folds"
    )
    _: KW_ONLY
    folds: Annotated[
        Annotated[int, Field(ge=3)] | None, _folds("How many folds of whole patients, with even classes.", str(FOLDS))
    ] = None
    by_site: Annotated[bool, _folds("Leave out one site at a time instead.")] = False
    final: Annotated[
        Literal["retrain", "average"],
        _folds("The final model: one more run on all patients, or the average of the folds' soups."),
    ] = "retrain"
    keep_snapshots: Annotated[bool, _folds("Keep every snapshot of every run, and not only what verify needs.")] = False
    select_by: Annotated[
        SelectBy | None,
        Help("The metric that chooses and judges. Of classes, each weighs the same unless it is accuracy.", BY_TASK),
    ] = None
    metric: ExtraMetrics = ()
