"""The options of `cross-validate`."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from soup_hub.options.brewing import MethodOptions
from soup_hub.options.data import SiteOptions
from soup_hub.options.findings import ClinicalOptions
from soup_hub.options.forgetting import KeepingOptions
from soup_hub.options.hub import HubOptions
from soup_hub.options.keywords import Help
from soup_hub.options.shared import Dataset, ExtraMetrics, SelectBy, Source
from soup_hub.options.training import RunOptions

FOLDS = 5

_folds = partial(Help, panel="Folds")


@dataclass(frozen=True)
class CrossValidateOptions(KeepingOptions, HubOptions, ClinicalOptions, MethodOptions, SiteOptions, RunOptions):
    """Train and brew in folds, pool the held-out predictions, and make one model from all patients."""

    model: Annotated[Source, Help("A timm name, or a snapshot to leave from, such as me/a@start.")]
    dataset: Dataset
    output: Annotated[Source, Help("The folder for the folds and the final model. The same command resumes it.")]
    _: KW_ONLY
    folds: Annotated[
        Annotated[int, Field(ge=3)] | None, _folds("How many folds of whole patients, with even classes.", str(FOLDS))
    ] = None
    by_site: Annotated[bool, _folds("Leave out one site at a time instead.")] = False
    final: Annotated[
        Literal["retrain", "average"],
        _folds("The final model: one more run on all patients, or the average of the folds' soups."),
    ] = "retrain"
    select_by: Annotated[
        SelectBy | None,
        Help("The metric that chooses and judges. Under all but accuracy, classes weigh alike.", "balanced-accuracy"),
    ] = None
    metric: ExtraMetrics = ()
