"""The one check of every argument of every public function: pydantic's, against its annotation."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import ConfigDict, PlainValidator, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, PydanticCustomError

from soup_hub.errors import SoupError

# pydantic's faults that say "this is another type", and what to call the type that was wanted.
_WANTED = {
    **dict.fromkeys(["is_instance_of", "sequence_str", "list_type"], "a list"),
    "string_type": "text",
    "dict_type": "a dict",
    "int_type": "a whole number",
    "float_type": "a number",
}


@dataclass(frozen=True, eq=False)
class Named:
    """A model or an image in memory, under the name of its place, such as `sources[2]`."""

    name: str
    value: Any = field(repr=False)


def is_list(value: Any) -> bool:
    """Generators and pandas columns are. A `Sequential` and an array of pixels are one value, though they iterate."""
    whole = isinstance(value, str | bytes | os.PathLike | Mapping | type) or hasattr(value, "state_dict")
    return isinstance(value, Iterable) and not whole and getattr(value, "ndim", 1) == 1


def plain(value: Any) -> Any:
    """NumPy's and torch's numbers as Python's own, and whatever lists values as a list, so that it is read once."""
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(value, set | frozenset):
        raise PydanticCustomError("set", "A set has no order, so pass a list")
    if isinstance(value, bytes | bytearray):  # pydantic would decode them
        raise PydanticCustomError("bytes", "Decode or open these bytes first")
    if isinstance(value, int) and value.bit_length() > 63:  # where NumPy and torch overflow
        raise PydanticCustomError("overflow", "The number is too large")
    return [plain(item) for item in value] if is_list(value) else value


def text_or_path(value: Any) -> Any:
    """It stays as it was given, since only text may name a repo."""
    if not isinstance(value, str | os.PathLike):
        raise PydanticCustomError("wanted", "text, a path")
    path = value if isinstance(value, str) else value.__fspath__()
    if not isinstance(path, str) or "\0" in path:
        raise PydanticCustomError("path", "A path should be text without null bytes")
    return value


def instance(kind: type, noun: str, *, named: bool = True) -> PlainValidator:
    """Takes such an object without looking into it."""

    def check(value: Any) -> Any:
        if isinstance(value, Named) and isinstance(value.value, kind):
            return value
        if isinstance(value, type) or not isinstance(value, kind):
            raise PydanticCustomError("wanted", "{noun}", {"noun": noun})
        return Named("", value) if named else value

    return PlainValidator(check)


def checked(value: Any, hint: Any, name: str) -> Any:
    """The value in the type that `hint` asks for, or a `SoupError` that says what is taken."""
    if hint is Any:
        return value
    try:
        value = plain(value)
        return _with_names(_adapter(hint).validate_python(value), name)
    except PydanticCustomError as error:
        raise SoupError(f"Invalid option: {name}: {error.message()}.") from None
    except ValidationError as error:
        raise SoupError(f"Invalid option: {name}{_describe(error.errors(), value)}.") from None


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False))


def _with_names(value: Any, place: str) -> Any:
    if isinstance(value, list):
        return [_with_names(item, f"{place}[{index}]") for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _with_names(item, f"{place}[{key!r}]") for key, item in value.items()}
    return Named(place, value.value) if isinstance(value, Named) and not value.name else value


def _describe(faults: Sequence[ErrorDetails], value: Any) -> str:
    """A union has a fault for each of its types. Those that got furthest into the value say the most."""
    places = [_place(fault, value) for fault in faults]
    place = max(places, key=len)
    faults = [fault for fault, each in zip(faults, places, strict=True) if each == place]
    wanted = [fault["msg"] if fault["type"] == "wanted" else _WANTED.get(fault["type"], "") for fault in faults]
    if all(wanted):
        nouns = " or ".join(", ".join(dict.fromkeys(wanted)).rsplit(", ", 1))
        message = f"Input should be {nouns}, not {type(faults[0]['input']).__name__}"
    else:  # the type was right, and the value was not
        message = faults[wanted.index("")]["msg"]
    return "".join(f"[{step!r}]" for step in place) + f": {message}"


def _place(fault: ErrorDetails, value: Any) -> list[int | str]:
    """The indices and keys in the fault's location, without the names that pydantic gives a union's types."""
    steps = []
    for step in fault["loc"]:
        if (isinstance(value, list) and isinstance(step, int)) or (isinstance(value, Mapping) and step in value):
            steps.append(step)
            value = value[step]  # type: ignore[index]
    return steps
