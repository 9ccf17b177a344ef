"""Flags that several commands share, and the step from flags to a function's keywords."""

import ast
from typing import Annotated, Any

import typer
from typer import Option


def panel(title: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=title, **settings)


_DATASET = "A Hub data set id, or a folder: class folders, split folders, a metadata table or Parquet."
Dataset = Annotated[str, panel("Data", _DATASET)]
OptionalDataset = Annotated[str | None, panel("Data", _DATASET)]
ImageColumn = Annotated[str | None, panel("Data", "Found by type and name if left out.")]
LabelColumn = ImageColumn
DatasetConfig = Annotated[str | None, panel("Data", "The Hub data set's configuration.")]
GroupColumn = Annotated[
    str, panel("Data", "Keep groups in one split. auto: a patient, subject, case or slide column. none: by image.")
]
SplitSeed = Annotated[
    int | None, panel("Data", "For cutting missing splits. Default: as the models were trained, or 0.")
]
Split = Annotated[str, panel("Data", "A split's name, or all.")]
KeepLeaked = Annotated[
    bool, panel("Data", "Also score samples that a model has seen, and mark the figures leaked.", "--keep-leaked")
]

_CHECKPOINTS = "Checkpoints that do not describe themselves"
CheckpointModel = Annotated[str | None, panel(_CHECKPOINTS, "Their timm name, or a model whose config they share.")]
Labels = Annotated[str | None, panel(_CHECKPOINTS, "A text file with one class name a line, in the head's order.")]
CheckpointSize = Annotated[int | None, panel(_CHECKPOINTS, "The image size that they were trained at.", min=1)]
CheckpointArgs = Annotated[list[str] | None, panel(_CHECKPOINTS, "KEY=VALUE for timm's constructor. Repeatable.")]
Ema = Annotated[bool, panel(_CHECKPOINTS, "Take their EMA weights, not the raw ones.", "--ema")]

PushToHub = Annotated[str | None, panel("Hub", "The repo to push to.", metavar="REPO")]
Public = Annotated[bool, panel("Hub", "Make the repo public. It is private otherwise.", "--public")]
ShareHashes = Annotated[
    bool, panel("Hub", "Put sample hashes in a public repo, where anyone can test an image for them.", "--share-hashes")
]
License = Annotated[str | None, panel("Hub", "Default: inherited, if all known licences agree.")]

Metric = Annotated[list[str] | None, Option(help="Also compute this `evaluate` module. Repeatable.")]


def keywords(flags: dict[str, Any], *shown_only: str) -> dict[str, Any]:
    """A command's `locals()` as its function's keywords. A flag that was left out takes the function's default."""
    given = {name: value for name, value in flags.items() if value is not None and name not in shown_only}
    if "model_args" in given:
        given["model_args"] = dict(map(_model_argument, given["model_args"]))
    return given


def _model_argument(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"{text!r} is not KEY=VALUE.", param_hint="--model-args")
    try:
        parsed = ast.literal_eval({"true": "True", "false": "False"}.get(value, value))
    except (ValueError, SyntaxError):  # a bare word, as in global_pool=max
        return key, value
    return key, list(parsed) if isinstance(parsed, tuple) else parsed
