"""What only Python can pass. Each is known by its methods, so that its library need not be imported."""

from collections.abc import Mapping
from typing import Annotated, Any, Protocol, runtime_checkable

from soup_hub.options.checking import Named


@runtime_checkable
class TorchModule(Protocol):
    def named_modules(self) -> Any: ...
    def state_dict(self) -> Any: ...


@runtime_checkable
class PillowImage(Protocol):
    def getbands(self) -> Any: ...


@runtime_checkable
class Array(Protocol):
    def __array__(self) -> Any: ...


@runtime_checkable
class Tracker(Protocol):
    def store_init_configuration(self, values: dict) -> Any: ...


Weights = Annotated[TorchModule, Named] | Annotated[Mapping[str, Any], Named]
Pixels = Annotated[PillowImage, Named] | Annotated[Array, Named]
