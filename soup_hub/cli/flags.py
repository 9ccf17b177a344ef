"""From a class of options to Typer's flags, and from the flags' text to keywords."""

import ast
import inspect
import re
import time
from collections.abc import Callable
from contextvars import copy_context
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

import typer

from soup_hub.cli.memory import import_command
from soup_hub.options.keywords import Keyword, keywords_of
from soup_hub.progress import command_began


def with_flags(options: Callable[..., Any], command: Callable[..., None]) -> Callable[..., None]:
    """`command` gets the flags that were given as `**keywords`. A parameter of its own replaces or adds a flag."""

    def run(**flags: Any) -> None:
        context = copy_context()
        context.run(command_began.set, time.monotonic())
        import_command(command.__name__)
        given = {name: _PARSERS.get(name, lambda x: x)(value) for name, value in flags.items() if value is not None}
        context.run(command, **given)

    own = {name: each for name, each in inspect.signature(command).parameters.items() if each.kind != each.VAR_KEYWORD}
    parameters = ({keyword.name: _flag(keyword) for keyword in keywords_of(options)} | own).values()
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__name__, run.__doc__ = command.__name__, options.__doc__
    return run


def _flag(keyword: Keyword) -> inspect.Parameter:
    kind = get_args(keyword.kind)[0] if get_origin(keyword.kind) is Annotated else keyword.kind or str
    kind = str if get_origin(kind) is UnionType else kind  # the function reads it
    help = keyword.help
    default = inspect.Parameter.empty if help.required else keyword.default
    if keyword.name in _PARSERS or keyword.repeatable:
        # Typer 0.27 cannot take a list of literals. The function checks them.
        kind = list[str] if keyword.name in _PARSERS or get_origin(kind) else list[kind]  # type: ignore[valid-type]
        default = default if default is inspect.Parameter.empty else None
    if help.argument:
        flag = typer.Argument(help=help.text, metavar=help.metavar)
    else:
        names = [f"--{keyword.name.replace('_', '-')}"] if default is False else []  # without a --no- form
        shown = default is not False
        flag = typer.Option(
            *names, help=keyword.description, show_default=shown, rich_help_panel=help.panel, metavar=help.metavar
        )
    annotation = Annotated[kind | None if default is None else kind, flag]  # type: ignore[valid-type]
    return inspect.Parameter(keyword.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def model_arguments(texts: list[str]) -> dict[str, Any]:
    arguments = {}
    for key, values in _by_name(texts, "--model-args").items():
        try:
            parsed = ast.literal_eval({"true": "True", "false": "False"}.get(values[-1], values[-1]))
        except (ValueError, SyntaxError):  # a bare word, as in global_pool=max
            parsed = values[-1]
        arguments[key] = list(parsed) if isinstance(parsed, tuple) else parsed
    return arguments


def _by_name(pairs: list[str], flag: str, *, blank: bool = True) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals and (value or blank)):
            raise typer.BadParameter(f"{pair!r} needs a name, then =, then a value.", param_hint=flag)
        named.setdefault(name, []).append(value)
    return named


def _each_once(pairs: list[str], flag: str) -> dict[str, str]:
    named = _by_name(pairs, flag, blank=False)
    if repeated := [name for name, values in named.items() if len(values) > 1]:
        raise typer.BadParameter(f"{repeated[0]!r} is given twice.", param_hint=flag)
    return {name: values[0] for name, values in named.items()}


def _sizes(texts: list[str]) -> list[int]:
    try:
        return [int(size) for text in texts for size in text.split(",")]
    except ValueError as error:
        raise typer.BadParameter("Write whole numbers, as in 2,5,10.", param_hint="--sizes") from error


def _numbers(texts: list[str], flag: str) -> list[float]:
    try:
        return [float(number) for text in texts for number in re.split(r"[,;\s]+", text.strip("[](), "))]
    except ValueError as error:
        raise typer.BadParameter("Write one number, or one a channel: 0.485,0.456,0.406.", param_hint=flag) from error


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "model_args": model_arguments,
    "group": lambda pairs: _by_name(pairs, "--group", blank=False),
    "data": lambda pairs: _each_once(pairs, "--data"),
    "split_map": lambda pairs: _each_once(pairs, "--split-map"),
    "sizes": _sizes,
    "mean": lambda texts: _numbers(texts, "--mean"),
    "std": lambda texts: _numbers(texts, "--std"),
}
