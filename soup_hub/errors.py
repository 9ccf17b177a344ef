"""The error that a user can act on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import SequenceMatcher

from pydantic import ValidationError


class SoupError(Exception):
    """A mistake in the input or a fault outside the program. The message names the cause and the fix."""


class Unreadable(SoupError):
    """Samples that cannot be used, for a caller that can go on without them."""

    def __init__(self, message: str, causes: dict[str, str]) -> None:
        super().__init__(message, causes)  # so that it can be sent to another process
        self.causes = causes  # by the sample's name

    def __str__(self) -> str:
        return str(self.args[0])


def describe_invalid(error: ValidationError) -> str:
    """One line that names each bad field."""
    faults = [
        (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")) for fault in error.errors()
    ]
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


@contextmanager
def checked_options() -> Iterator[None]:
    """Report options that fail a record's validation as the user's mistake."""
    try:
        yield
    except ValidationError as error:
        raise SoupError(f"Invalid option: {describe_invalid(error)}.") from error


def nearest(name: str, names: Iterable[str]) -> str:
    return max(names, key=lambda each: SequenceMatcher(None, name.casefold(), each.casefold()).ratio())


def first_few(names: Iterable[object], limit: int = 5) -> str:
    shown = [str(name).encode(errors="surrogateescape").decode(errors="backslashreplace") for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")
