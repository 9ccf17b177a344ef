"""The one check of every argument of every public function: it must be what its annotation says."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import NoneType, UnionType
from typing import Any, Protocol, Union, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError

from soup_hub.errors import SoupError

_NOUNS: dict[Any, str] = {os.PathLike: "a path", Mapping: "a dict", Iterable: "a list"}


@dataclass(frozen=True, eq=False)
class Named:
    """An object under the name of its place, such as `sources[2]`. It is what `Annotated[type, Named]` arrives as."""

    name: str
    value: Any = field(repr=False)


def is_list(value: Any) -> bool:
    """Generators and pandas columns are. A `Sequential` and an array of pixels are one value, though they iterate."""
    whole = isinstance(value, str | bytes | Mapping | type) or hasattr(value, "state_dict")
    return isinstance(value, Iterable) and not whole and getattr(value, "ndim", 1) == 1


def alternatives(hint: Any) -> tuple[list[Any], bool]:
    """The types that one value may have, besides None; and whether a `Sequence` of such values is taken too."""
    members = [each for each in _members(hint) if each is not NoneType]
    single = [each for each in members if get_origin(each) is not Sequence]
    return single, single != members


def checked(value: Any, hint: Any, name: str) -> Any:
    """With plain values as Python's own, and repeatable ones as tuples, so that a generator is read once."""
    if value is None and NoneType in _members(hint):
        return None
    kinds, repeatable = alternatives(hint)
    if repeatable and is_list(value):
        return _each(value, kinds, name)
    return (_one(value, kinds, name),) if repeatable else _one(value, kinds, name)


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _each(values: Iterable[Any], kinds: Sequence[Any], name: str) -> tuple[Any, ...]:
    if isinstance(values, set | frozenset):
        raise _invalid(name, "A set has no order, so pass a list")
    return tuple(_one(value, kinds, f"{name}[{index}]") for index, value in enumerate(values))


def _one(value: Any, kinds: Sequence[Any], name: str) -> Any:
    if isinstance(value, str | os.PathLike) and os.PathLike[str] in kinds:
        path = value if isinstance(value, str) else value.__fspath__()
        if not isinstance(path, str) or "\0" in path:
            raise _invalid(name, "A path should be text without null bytes")
        return value  # as it was given: only text may name a repo
    if isinstance(value, int) and value.bit_length() > 63:  # where NumPy and torch overflow
        raise _invalid(name, "The number is too large")
    wanted = []
    for kind in kinds:
        kind, named = (kind.__origin__, True) if Named in getattr(kind, "__metadata__", ()) else (kind, False)
        origin, inner = get_origin(kind) or kind, get_args(kind)
        if kind is Any or (named and isinstance(value, Named)):
            return value
        if origin not in _NOUNS and Protocol not in getattr(origin, "__mro__", ()):
            try:
                return _adapter(kind).validate_python(_plain(value), strict=kind is str or None)
            except ValidationError as error:
                wanted.append("text" if kind is str and not isinstance(value, str) else error.errors()[0]["msg"])
        elif isinstance(value, type) or not (is_list(value) if origin is Iterable else isinstance(value, origin)):
            wanted.append(_noun(origin))
        elif named:
            return Named(name, value)
        elif origin is Mapping:
            return {
                checked(key, inner[0], f"a key of {name}"): checked(item, inner[1], f"{name}[{key!r}]")
                for key, item in value.items()
            }
        else:
            return _each(value, _members(inner[0]), name) if origin is Iterable else value
    *others, last = (re.sub("^input (should be )?", "", each, flags=re.IGNORECASE) for each in wanted)
    if not others and last != "text" and origin not in _NOUNS:
        raise _invalid(name, wanted[0])
    raise _invalid(
        name, f"Input should be {', '.join(others)}{' or ' * bool(others)}{last}, not {type(value).__name__}"
    )


def _plain(value: Any) -> Any:
    """NumPy's and torch's numbers as Python's, and tuples as JSON's lists."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.item() if getattr(value, "ndim", None) == 0 else value


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))


def _noun(kind: type) -> str:
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", kind.__name__).lower()
    return _NOUNS.get(kind) or f"{'an' if words[0] in 'aeiou' else 'a'} {words}"


def _invalid(name: str, fault: str) -> SoupError:
    return SoupError(f"Invalid option: {name}: {fault}.")
