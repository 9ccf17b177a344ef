"""Reading a plan from YAML, and the parts that the plans of studies and of federations share."""

import re
from collections import Counter
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_core import ErrorDetails

from soup_hub.errors import SoupError
from soup_hub.options.data import CutOptions, ReadingOptions
from soup_hub.options.frozen import Record
from soup_hub.options.keywords import keywords_of
from soup_hub.options.recipes import RECIPES
from soup_hub.options.shared import Source
from soup_hub.options.training import FitOptions
from soup_hub.store.disk import read_text

MAX_SIZE = 100_000  # bytes of the file, and characters of its keys and values once aliases are written out
MAX_DEPTH = 20
_FAULTS_SHOWN = 20

Item = TypeVar("Item")
Plan = TypeVar("Plan", bound="Section")


def _whole(value: Any) -> Any:
    if isinstance(value, str) and "." in value:  # 100.000 is a hundred to some, and a hundred thousand to others
        raise ValueError(f"write a whole number without a point, not {value}")
    return value


def _depth(value: Any) -> Any:
    if not re.fullmatch("full|[1-9][0-9]{0,3}", str(value)):
        raise ValueError(f"write a number of blocks or 'full', not {value}")
    return value


def distinct(values: tuple) -> tuple:
    if repeated := [text for text, count in Counter(map(str, values)).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is listed twice")
    return values


def some(values: tuple) -> tuple:
    if not values:
        raise ValueError("list at least one")
    return values


def _known_recipe(name: str) -> str:
    if name not in RECIPES:
        raise ValueError(f"there is no recipe {name!r}; choose from {', '.join(RECIPES)}")
    return name


Whole = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Text = Annotated[str, Field(min_length=1)]
Several = Annotated[
    tuple[Item, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(distinct),
]
_Recipe = Annotated[str, AfterValidator(_known_recipe)]
# The reader leaves every value as text, and constructor arguments have no declared type to follow.
_Scalar = Annotated[int | float | bool | str | None, Field(union_mode="left_to_right")]
_Literal = _Scalar | list[_Scalar] | list[list[_Scalar]] | dict[str, _Scalar]


class Section(Record):
    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        value = cls._spelt_out({} if value in (None, "") else value)
        unknown = [key for key in value if key not in cls._keys()] if isinstance(value, dict) else []
        if unknown:
            raise ValueError("; ".join(cls._describe_unknown(str(key)) for key in unknown[:_FAULTS_SHOWN]))
        return value

    @classmethod
    def _keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def _spelt_out(cls, value: Any) -> Any:
        return value

    @classmethod
    def _describe_unknown(cls, key: str) -> str:
        if key in TrainingAndSplit.model_fields and "train" in cls.model_fields:
            return f"the key {key!r} belongs under 'train'"
        if key in _SPLITTING:
            return f"the key {key!r} belongs under the plan's or a data set's 'train', as these runs share one split"
        if close := get_close_matches(key.lower(), cls._keys(), 1):
            return f"unknown key {key!r} (did you mean {close[0]!r}?)"
        return f"unknown key {key!r} (the keys here are {', '.join(cls._keys())})"


def keyword_fields(options: type, *left_out: str) -> dict[str, Any]:
    """A plan's keys for these keywords of `train()`. None leaves one at its default."""
    own: dict[str, Any] = {
        "depth": Annotated[int | Literal["full"], BeforeValidator(_depth)],
        "lr": PositiveFloat,
        "model_args": dict[str, _Literal],
        "recipe": _Recipe,
        "workers": Whole,
    }
    fields = {}
    for keyword in keywords_of(options):
        kind: Any = Text if keyword.kind in (None, str, Source) else keyword.kind
        if int in (kind, *get_args(kind)[:1]):
            kind = Annotated[kind, BeforeValidator(_whole)]
        fields[keyword.name] = own.get(keyword.name, Several[kind] if keyword.repeatable else kind) | None, None
    return {name: field for name, field in fields.items() if name not in left_out}


_READING = [keyword.name for keyword in keywords_of(ReadingOptions) if not keyword.name.startswith("group_")]
_SPLITTING = keyword_fields(CutOptions, "fold", "split_from", *_READING)
Training: Any = create_model("Training", __base__=Section, **keyword_fields(FitOptions))
TrainingAndSplit: Any = create_model("TrainingAndSplit", __base__=Training, **_SPLITTING)


_EXPECTED = {"tuple_type": "a list such as [a, b]", "dict_type": "keys and values", "model_type": "keys and values"}
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


class _Loader(yaml.SafeLoader):
    """Values stay text until a key's type is known. YAML's own guesses make `1e-4` text, `010` eight and `NO` false."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        if first  # a value that was left blank is not null, which would quietly mean the default
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._size = self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # the size and height of each node that is complete

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Counts what an alias stands for each time, since a few lines of them can stand for gigabytes."""
        event, before = self.peek_event(), self._size
        if self._depth >= MAX_DEPTH:
            raise _fault(_TOO_DEEP, event)
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            if node not in self._extents:
                raise _fault(f"the alias *{event.anchor} stands inside what it refers to", event)
            self._size += self._extents[node][0]
        elif isinstance(node, yaml.ScalarNode):
            self._size += len(node.value) or 1
            self._extents[node] = self._size - before, 1
        else:
            self._size += 1
            children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            self._extents[node] = self._size - before, 1 + max((self._extents[each][1] for each in children), default=0)
        if self._depth + self._extents[node][1] > MAX_DEPTH:
            raise _fault(_TOO_DEEP, event)
        if self._size > MAX_SIZE:
            raise _fault(f"with its aliases written out, the plan is over the limit of {MAX_SIZE:,} characters", event)
        return node

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError) as error:  # as from `!!int many`
            raise _fault(f"the value does not fit its tag !!{node.tag.rpartition(':')[2]}", node) from error

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if (name := str(key.value)) in lines:
                raise _fault(f"the key {name!r} is already on line {lines[name]}", key)
            lines[name] = key.start_mark.line + 1
        return node


def _fault(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


def read_document(file: Path, kind: type[Plan]) -> Plan:
    try:
        if (size := file.stat().st_size) > MAX_SIZE:
            raise SoupError(f"{file} has {size:,} bytes, and a plan may have {MAX_SIZE:,}. Is it the right file?")
        document = yaml.load(read_text(file), _Loader)
    except OSError as error:
        raise SoupError(f"Cannot read the plan {file}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        raise SoupError(f"{file}, {_describe_syntax(error)}.") from error
    except yaml.YAMLError as error:
        raise SoupError(f"{file} is not plain text: it holds a control character. Save it as UTF-8.") from error
    if not isinstance(document, dict):
        needed = " and ".join(repr(name) for name, field in kind.model_fields.items() if field.is_required())
        raise SoupError(f"{file} is not a plan: it needs the keys {needed}.")
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        faults = map(_describe, error.errors()[:_FAULTS_SHOWN])
        raise SoupError("\n  ".join([f"{file} is not a valid plan:", *faults])) from error


def locate(text: str, folder: Path) -> str | Path:
    """A path, relative to `folder`. Only `hf-hub:` leads to the Hub, since `data/scans` also has the form of a repo."""
    return text if text.startswith("hf-hub:") else folder / Path(text.removeprefix("local-dir:")).expanduser()


def locate_model(text: str, folder: Path) -> str | Path:
    is_name = not set(text) & set("/\\@:") and not (folder / text).exists()
    return text if is_name else locate(text, folder)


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
