"""From a class of options to a function's keywords, their checks and their documentation."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, update_wrapper
from types import NoneType, UnionType
from typing import Annotated, Any, ParamSpec, TypeVar, Union, get_args, get_origin

from soup_hub.errors import SoupError
from soup_hub.options.checking import checked, is_list
from soup_hub.progress import notebook_notes

Keywords = ParamSpec("Keywords")
Options = TypeVar("Options")
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Help:
    """What both `--help` and the function's docstring say of an option."""

    text: str
    default: str | None = None  # in words, where the value says too little
    panel: str | None = None
    argument: bool = False  # positional on the command line
    metavar: str | None = None
    required: bool = False  # its default is there only because an earlier argument has one


@dataclasses.dataclass(frozen=True)
class Keyword:
    name: str
    kind: Any  # of one value; None for a dict, or where several types are taken
    repeatable: bool
    default: Any  # `inspect.Parameter.empty` if it is required
    help: Help
    hint: Any  # its whole annotation

    @property
    def description(self) -> str:
        notes = ["Repeatable."] * self.repeatable + [f"Default: {self.help.default}."] * bool(self.help.default)
        return " ".join([self.help.text, *notes])

    def checked(self, value: Any) -> Any:
        """A repeatable option's values come as a tuple, even if there is one."""
        if value is None and self.help.required:
            raise SoupError(f"Missing option: {self.name}.")
        value = checked(value, self.hint, self.name)
        return several(value) if self.repeatable and value is not None else value


def several(value: Any) -> tuple:
    """A repeatable option takes one value or several."""
    return tuple(value) if is_list(value) else (value,)


@cache
def keywords_of(options: Callable[..., Any]) -> tuple[Keyword, ...]:
    """The fields of a dataclass, each written as `Annotated[type, Help(...)]`."""
    found = []
    for name, parameter in inspect.signature(options).parameters.items():
        hint, *limits, help = get_args(parameter.annotation)  # nested `Annotated`s arrive flattened
        hint = Annotated[hint, *limits] if limits else hint
        kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        single = [kind for kind in kinds if kind is not NoneType and get_origin(kind) is not Sequence]
        plain = len(single) == 1 and single[0] is not Any and get_origin(single[0]) is not Mapping
        repeatable = any(get_origin(kind) is Sequence for kind in kinds)
        found.append(Keyword(name, single[0] if plain else None, repeatable, parameter.default, help, hint))
    return tuple(found)


def takes(options: Callable[Keywords, Options]) -> Callable[[Callable[[Options], Result]], Callable[Keywords, Result]]:
    """Turn a function of one frozen object into a public one whose keywords are that object's fields."""

    def decorate(work: Callable[[Options], Result]) -> Callable[Keywords, Result]:
        def public(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            with notebook_notes():
                return work(with_checks(options(*arguments, **keywords)))

        update_wrapper(public, work)
        signature = inspect.signature(options)
        bare = [each.replace(annotation=get_args(each.annotation)[0]) for each in signature.parameters.values()]
        returned = inspect.signature(work).return_annotation
        public.__signature__ = inspect.Signature(bare, return_annotation=returned)  # type: ignore[attr-defined]
        public.__annotations__ = {each.name: each.annotation for each in bare} | {"return": returned}
        lines = [f"    {keyword.name}: {keyword.description}" for keyword in keywords_of(options)]
        public.__doc__ = "\n".join([f"{inspect.getdoc(options)}\n\n{inspect.getdoc(work)}\n\nArgs:", *lines])
        public.options = options  # type: ignore[attr-defined]  # for the generated stub and reference
        return public

    return decorate


def with_checks(options: Any) -> Any:
    declared: Callable[..., Any] = type(options)
    values = {keyword.name: keyword.checked(getattr(options, keyword.name)) for keyword in keywords_of(declared)}
    return dataclasses.replace(options, **values)
