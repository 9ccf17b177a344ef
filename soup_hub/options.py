"""Keywords that mirror repeatable flags take one value or several."""

import os
from typing import Any


def several(value: Any) -> tuple:
    return (value,) if isinstance(value, str | int | float | os.PathLike) else tuple(value)
