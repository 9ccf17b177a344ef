"""Each command calls its function and prints the result."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

import soup_hub
from soup_hub.cli.flags import with_flags
from soup_hub.options.brewing import BrewOptions, CrossValidateOptions, VerifyOptions
from soup_hub.options.data import InspectOptions
from soup_hub.options.evaluation import CompareOptions, EvaluateOptions, ExportOptions, PredictOptions
from soup_hub.options.federation import FederateOptions
from soup_hub.options.hub import PushOptions
from soup_hub.options.studies import BasinOptions, EnsembleOptions, StudyOptions
from soup_hub.options.training import DemoOptions, TrainOptions

_Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
_Verbose = Annotated[bool, typer.Option("--verbose", help="Print all the tables that the short output leaves out.")]

app = typer.Typer(
    help="Model soups for timm and the Hugging Face Hub: train snapshots, average the best, publish one model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _command(declared: Callable[..., Any]) -> Callable[[Callable[..., None]], Any]:
    return lambda command: app.command()(with_flags(declared, command))


def _printing() -> Any:
    """Imported late, as the functions are, so that `--help` loads nothing heavy."""
    return import_module("soup_hub.cli.printing")


def _plain_command(name: str, options: Callable[..., Any]) -> None:
    def command(verbose: _Verbose = False, **keywords: Any) -> None:
        _printing().show(getattr(soup_hub, name)(**keywords), keywords, verbose)

    command.__name__ = name
    _command(options)(command)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        logging.getLogger("soup_hub").warning("Interrupted. The same command goes on from the last snapshot.")
        raise


_plain_command("demo", DemoOptions)
_plain_command("inspect", InspectOptions)


@_command(TrainOptions)
def train(verbose: _Verbose = False, **keywords: Any) -> None:
    from huggingface_hub.utils import disable_progress_bars

    # The bars of uploads in the background would break up the training's own.
    with _resumable(), disable_progress_bars() if keywords.get("push_to_hub") else nullcontext():
        _printing().show(soup_hub.train(**keywords), keywords, verbose)


_plain_command("brew", BrewOptions)


@_command(CrossValidateOptions)
def cross_validate(as_json: _Json = False, verbose: _Verbose = False, **keywords: Any) -> None:
    with _resumable():
        result = soup_hub.cross_validate(**keywords)
    if as_json:
        _printing().show_pooled_json(result)
    else:
        _printing().show(result, keywords, verbose)


@_command(FederateOptions)
def federate(verbose: _Verbose = False, **keywords: Any) -> None:
    with _resumable():
        _printing().show(soup_hub.federate(**keywords), keywords, verbose)


@_command(EvaluateOptions)
def evaluate(as_json: _Json = False, verbose: _Verbose = False, **keywords: Any) -> None:
    evaluation = soup_hub.evaluate(**keywords)
    if as_json:
        _printing().show_json(evaluation)
    else:
        _printing().show(evaluation, keywords, verbose)


@_command(CompareOptions)
def compare(as_json: _Json = False, verbose: _Verbose = False, **keywords: Any) -> None:
    comparison = soup_hub.compare(**keywords)
    if as_json:
        _printing().show_comparison_json(comparison)
    else:
        _printing().show(comparison, keywords, verbose)


@_command(PredictOptions)
def predict(
    models: Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, checkpoint or repo.")], **keywords: Any
) -> None:
    from soup_hub.cli.streaming import stream_predictions
    from soup_hub.commands.predict import predict_in_parts

    files = keywords.pop("files")
    count = next((index for index, text in enumerate(files) if not _is_model(text)), len(files) - 1)
    stream_predictions(predict_in_parts([models, *files[:count]], files[count:], **keywords))


@_command(ExportOptions)
def export(**keywords: Any) -> None:
    _printing().show(soup_hub.export(**keywords))


@_command(PushOptions)
def push(**keywords: Any) -> None:
    print(soup_hub.push(**keywords))


@_command(VerifyOptions)
def verify(verbose: _Verbose = False, **keywords: Any) -> None:
    verification = soup_hub.verify(**keywords)
    _printing().show(verification, keywords, verbose)
    raise typer.Exit(0 if verification.ok else 1)


_plain_command("basin", BasinOptions)
_plain_command("ensemble", EnsembleOptions)
_plain_command("study", StudyOptions)


def _is_model(text: str) -> bool:
    """A bare owner/repo does not count: a mistyped image's name must not reach the Hub."""
    from soup_hub.sources.checkpoints import SUFFIXES

    folder = Path(text if Path(text).exists() else text.rpartition("@")[0] or text)
    is_folder = any(
        (folder / name).is_file()
        for name in ("model.safetensors", "adapter_config.json", "pytorch_model.bin", "run.json", "site.json")
    )
    return is_folder or text.startswith(("hf-hub:", "local-dir:")) or text.endswith(tuple(SUFFIXES))
