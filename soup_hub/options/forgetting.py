"""What a new soup does not take over from the one that it replaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from soup_hub.options.keywords import Help

Setting = Literal["license", "positive", "sensitivity", "data"]


@dataclass(frozen=True, kw_only=True)
class KeepingOptions:
    forget: Annotated[
        Setting | Sequence[Setting],
        Help(
            "Drop the replaced soup's license, positive or sensitivity. With data, its data may differ.", metavar="WHAT"
        ),
    ] = ()
