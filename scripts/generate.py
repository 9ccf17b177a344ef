"""Writes the type stub and the API reference from the public functions and their options. Run by `make generated`."""

import dataclasses
import inspect
import os
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer.main
from pydantic import JsonValue

import soup_hub
from soup_hub.cli import app
from soup_hub.options.keywords import Keyword, keywords_of
from soup_hub.options.recording import RecordOptions
from soup_hub.options.shared import ImageSize

ROOT = Path(__file__).parents[1]
STUB, REFERENCE = ROOT / "soup_hub" / "__init__.pyi", ROOT / "docs" / "api.md"
NOTICE = "Written by `make generated` from soup_hub/options. Edit those, not this file."

INTRODUCTION = """# API reference

Every command is one Python function, and its flags are that function's keywords. These two do the same:

```sh
soup-hub brew runs/a runs/b --dataset scans --select-by accuracy --no-calibrate
```

```python
soup_hub.brew(["runs/a", "runs/b"], "scans", select_by="accuracy", calibrate=False)
```

A *repeatable* flag may be given several times. Its keyword takes one value or a list.
A mistake in the input raises `soup_hub.SoupError`, whose message names the cause and the fix.
"""


def type_name(hint: Any, imports: set[str]) -> str:
    """`hint` as source text, for what a caller may pass. The imports that the text needs are added to `imports`."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint == ImageSize:
        return "int | tuple[int, int] | str"
    if hint is NoneType or hint is None:
        return "None"
    if hint is Ellipsis:
        return "..."
    if hint is JsonValue:
        return type_name(Any, imports)
    if origin is Annotated:
        return type_name(inner[0], imports)
    if origin in (Union, UnionType):
        return " | ".join(type_name(each, imports) for each in inner)
    if origin is Literal:
        imports.add("from typing import Literal")
        return f"Literal[{', '.join(map(literal, inner))}]"
    if origin:  # an array or a generator passes for a `Sequence`
        outer = type_name(Iterable if origin is Sequence else origin, imports)
        return f"{outer}[{', '.join(type_name(each, imports) for each in inner)}]"
    if hint.__module__ != "builtins":
        imports.add(f"from {hint.__module__} import {hint.__name__}")
    return hint.__name__


def literal(value: Any) -> str:
    return f'"{value}"' if isinstance(value, str) else repr(value)


def public_names() -> dict[str, Any]:
    return {name: getattr(soup_hub, name) for name in sorted(soup_hub.__all__)}


def stub() -> str:
    imports: set[str] = set()
    functions = []
    for name, public in public_names().items():
        if hasattr(public, "options"):
            functions.append(function_stub(name, public, imports))
        else:
            imports.add(f"from {public.__module__} import {name}")
    header = [f"# {NOTICE}", f'"""{soup_hub.__doc__}"""', *sorted(imports), f"__all__ = {list(public_names())}"]
    return ruff(ruff("\n".join([*header, *functions]), "check", "--select=I", "--fix"), "format")


def function_stub(name: str, function: Callable[..., Any], imports: set[str]) -> str:
    signature, parameters = inspect.signature(function), []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in parameters:
            parameters.append("*")
        default = "" if each.default is each.empty else f" = {literal(each.default)}"
        parameters.append(f"{each.name}: {type_name(each.annotation, imports)}{default}")
    lines = [
        textwrap.fill(line, 116, subsequent_indent=" " * 8 * line.startswith(" "))
        for line in str(function.__doc__).replace("\\", "\\\\").splitlines()
    ]
    docstring = textwrap.indent("\n".join(['"""' + lines[0], *lines[1:], '"""']), " " * 4)
    return f"def {name}({', '.join(parameters)}) -> {type_name(signature.return_annotation, imports)}:\n{docstring}"


def ruff(source: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", f"--stdin-filename={STUB}"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, encoding="utf-8", check=True, cwd=ROOT).stdout


def reference() -> str:
    commands = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    functions = {name: getattr(soup_hub, name.replace("-", "_")) for name in commands}
    index = [[f"[`{name}`](#{name})", inspect.getdoc(each.options)] for name, each in functions.items()]
    sections = [*(section(name, function, commands[name]) for name, function in functions.items()), python_only()]
    return "\n".join([f"<!-- {NOTICE} -->\n", INTRODUCTION, table(["Command", "What it does"], index), *sections])


def section(name: str, function: Any, command: Any) -> str:
    keywords, flags = keywords_of(function.options), {flag.name: flag for flag in command.params}
    signature = inspect.signature(function)
    first = [each for each in signature.parameters.values() if each.kind is not each.KEYWORD_ONLY]
    arguments = [each.name + ("" if each.default is each.empty else f"={literal(each.default)}") for each in first]
    arguments += ["..."] * (len(first) < len(keywords))
    required = [usage(flags[each.name], each) for each in keywords if each.help.argument or flags[each.name].required]
    returned = type_name(signature.return_annotation, set())
    parts = [
        f"## {name}\n",
        f"{inspect.getdoc(function.options)}\n",
        f"```sh\n{' '.join(['soup-hub', name, *required, '[OPTIONS]'])}\n```\n",
        f"```python\nsoup_hub.{function.__name__}({', '.join(arguments)})  # -> {returned}\n```\n",
        f"{inspect.getdoc(function.__wrapped__)}{attributes(signature.return_annotation)}\n",
    ]
    rows = [(each.help.panel or "", row(flags.pop(each.name), each)) for each in keywords]
    rows += [("", [f"`{flag.opts[0]}`", "", "", "", flag.help]) for flag in flags.values()]  # such as --json
    for panel, group in groupby(sorted(rows, key=lambda each: each[0]), key=lambda each: each[0]):
        parts += [f"**{panel}**\n"] * bool(panel)
        parts.append(table(["Flag", "Keyword", "Type", "Default", "Meaning"], [cells for _, cells in group]))
    return "\n".join(parts)


def python_only() -> str:
    parts = []
    for name in ("Recorder", "CyclicalLR", "split", "load"):
        public = getattr(soup_hub, name)
        options = RecordOptions if name == "Recorder" else getattr(public, "options", None)
        names = [each.replace(annotation=each.empty) for each in inspect.signature(public).parameters.values()]
        call = f"({names[0]}, ...)" if hasattr(public, "options") else str(inspect.Signature(names))
        parts += [f"## {name}\n", f"{inspect.getdoc(public).partition('Args:')[0].strip()}\n"]
        parts.append(f"```python\nsoup_hub.{name}{call}\n```\n")
        if options:
            rows = [[f"`{each.name}`", in_words(each.hint), each.description] for each in keywords_of(options)]
            parts.append(table(["Keyword", "Type", "Meaning"], rows))
    return "\n".join(parts)


def attributes(result: type) -> str:
    if not dataclasses.is_dataclass(result):
        return ""
    names = [field.name for field in dataclasses.fields(result)]
    names += [name for name, member in vars(result).items() if isinstance(member, property)]
    return f"\n\n`{result.__name__}` has {', '.join(f'`{name}`' for name in names if not name.startswith('_'))}."


def usage(flag: Any, keyword: Keyword) -> str:
    value = flag.metavar or keyword.name.upper()
    if keyword.help.argument:
        return value + "..." * (flag.nargs == -1)
    names = ", ".join([*flag.opts, *flag.secondary_opts])
    return f"{names} {value}" if flag.metavar or flag.required else names


def row(flag: Any, keyword: Keyword) -> list[str]:
    if keyword.default is inspect.Parameter.empty:
        default = "required"
    else:
        default = keyword.help.default or ("" if keyword.default in (None, ()) else f"`{literal(keyword.default)}`")
    meaning = keyword.help.text + " Repeatable." * keyword.repeatable
    return [f"`{usage(flag, keyword)}`", f"`{keyword.name}`", in_words(keyword.hint), default, meaning]


def in_words(hint: Any) -> str:
    """The types of one value, without None and without what is inside a list or a dict."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint is NoneType or hint is Any or origin is Sequence:
        return ""
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in inner)
    if origin is Annotated:
        return "int, (height, width)" if hint == ImageSize else in_words(inner[0])
    if origin in (Union, UnionType):
        return ", ".join(filter(None, map(in_words, inner)))
    name = (origin or hint).__name__
    return {os.PathLike.__name__: "path", "Mapping": "dict", "Iterable": "list"}.get(name, name)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |\n" for line in lines)


FILES = {STUB: stub, REFERENCE: reference}

if __name__ == "__main__":
    for file, text in FILES.items():
        file.write_text(text(), encoding="utf-8", newline="\n")
