"""The options of `brew` and `verify`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from soup_hub.options.checkpoints import CheckpointOptions
from soup_hub.options.data import DataOptions, ReadingOptions
from soup_hub.options.findings import ClinicalOptions
from soup_hub.options.forgetting import KeepingOptions
from soup_hub.options.hub import HubOptions
from soup_hub.options.keywords import Help
from soup_hub.options.shared import (
    TAU,
    BatchNormChoice,
    Dataset,
    ExtraMetrics,
    KeepLeaked,
    SelectByChoice,
    Share,
    Source,
    Sources,
    Texts,
    argument_help,
    data_help,
    method_help,
)

_search = partial(Help, panel="Finding repos")


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """How a soup is made of its ingredients."""

    method: Annotated[str, method_help("ddwa, uniform, greedy, hierarchical, learned or model-stock.")] = "ddwa"
    top: Annotated[
        int | str | None, method_help("Use this many, or this share.", "chosen on validation", metavar="N|P%")
    ] = None
    ranking: Annotated[Literal["nds", "rank-sum"], method_help("Pareto fronts first, or the rank sum alone.")] = "nds"
    batchnorm: BatchNormChoice = "auto"
    tau: Annotated[Share | None, TAU] = None
    calibrate: Annotated[bool, method_help("Fold a temperature into the head, if that measurably helps.")] = True


@dataclass(frozen=True)
class BrewOptions(KeepingOptions, HubOptions, ClinicalOptions, MethodOptions, DataOptions, CheckpointOptions):
    """Average accurate and diverse snapshots into one timm model with a card."""

    sources: Annotated[
        Sources, argument_help("Run or model folders, checkpoints, or owner/repo[@revision]. The first sets the basin.")
    ] = ()
    dataset: Dataset = None
    output: Annotated[Source, Help("The soup's folder. An earlier soup there is replaced.")] = "soup"
    _: KW_ONLY
    select_by: SelectByChoice = "balanced-accuracy"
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
    sources: Annotated[Sources, argument_help("Its local ingredients, or the folder of its cross-validation.")] = ()
    _: KW_ONLY
    dataset: Dataset = None
