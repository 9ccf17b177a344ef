"""Types and options that several commands have."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from soup_hub.options.keywords import Help
from soup_hub.options.objects import Weights

Source = str | os.PathLike[str]
Sources = Source | Weights | Sequence[Source | Weights]
Texts = str | Sequence[str]
Share = Annotated[float, Field(ge=0, le=1)]
SelectBy = Literal["balanced-accuracy", "accuracy", "roc-auc", "f1"]
BatchNorm = Literal["auto", "average", "refresh"]
Rule = Literal["mean", "vote"]

data_help, hub_help, method_help = (partial(Help, panel=title) for title in ("Data", "Hub", "Method"))
argument_help = partial(Help, argument=True)

Dataset = Annotated[
    Any, data_help("A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame or a `datasets` object.")
]
Split = Annotated[str, data_help("The split to score, or all.")]
KeepLeaked = Annotated[bool, data_help("Also score samples that a model has seen, and mark the figures leaked.")]
ExtraMetrics = Annotated[Texts, Help("Also compute this `evaluate` module.")]
Combine = Annotated[Rule, Help("For several models: mean probability, or majority vote.")]
BatchNormChoice = Annotated[BatchNorm, method_help("A blend's BatchNorm statistics. auto lets validation decide.")]
SelectByChoice = Annotated[
    SelectBy, method_help("The metric that chooses and judges. Under all but accuracy, each class weighs the same.")
]
TAU = method_help(
    "The largest rise in error rate halfway between two models of one basin.", "0.02, or two standard errors"
)
