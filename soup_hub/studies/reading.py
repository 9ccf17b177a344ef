"""From a YAML file to a plan."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from soup_hub.errors import SoupError
from soup_hub.studies.plans import Plan

_EXPECTED = {"tuple_type": "a list such as [a, b]", "dict_type": "keys and values", "model_type": "keys and values"}


class _Loader(yaml.SafeLoader):
    """Values stay text until a key's type is known. YAML's own guesses make `1e-4` text, `010` eight and `NO` false."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        if first  # a value that was left blank is not null, which would quietly mean the default
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if (name := str(key.value)) in lines:
                problem = f"the key {name!r} is already on line {lines[name]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[name] = key.start_mark.line + 1
        return node


def read_plan(file: Path) -> Plan:
    try:
        document = yaml.load(file.read_bytes(), _Loader)
    except OSError as error:
        raise SoupError(f"Cannot read the plan {file}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        raise SoupError(f"{file}, {_describe_syntax(error)}.") from error
    except yaml.YAMLError as error:
        raise SoupError(f"{file} is not UTF-8 text, or holds a control character. Save it as UTF-8.") from error
    if not isinstance(document, dict):
        raise SoupError(f"{file} is not a plan: it needs the keys 'datasets' and 'architectures'.")
    try:
        return Plan.model_validate(document)
    except ValidationError as error:
        raise SoupError("\n  ".join([f"{file} is not a valid plan:", *map(_describe, error.errors())])) from error


def locate(text: str, folder: Path) -> str | Path:
    """A path, relative to `folder`. Only `hf-hub:` leads to the Hub, since `data/scans` also has the form of a repo."""
    return text if text.startswith("hf-hub:") else folder / Path(text.removeprefix("local-dir:")).expanduser()


def _describe_syntax(error: yaml.MarkedYAMLError) -> str:
    problem = ", ".join(filter(None, [error.context, error.problem]))
    if "'\\t'" in problem:
        problem = "YAML takes no tab here; use spaces"
    elif error.problem_mark and "\xa0" in (error.problem_mark.buffer or ""):
        problem += "; the file has no-break spaces, as text copied from a web page does, so retype them"
    elif re.search("escape (character|sequence)", problem):
        problem += "; put a path with backslashes in single quotes"
    return f"line {error.problem_mark.line + 1 if error.problem_mark else 1}: {problem}"


def _describe(fault: ErrorDetails) -> str:
    place, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    if fault["type"] in _EXPECTED:
        message = f"expected {_EXPECTED[fault['type']]}"
    if fault["type"] != "value_error" and isinstance(fault["input"], str):
        message += f" (got {fault['input']!r})"
    return f"{place}: {message}" if place else message
