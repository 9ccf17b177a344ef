"""From a column's values to the subgroups that figures are given for."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from soup_hub.data.naming import column_key, fold, is_placeholder, tidy
from soup_hub.errors import SoupError

MOST_SUBGROUPS = 100
MOST_NUMBERS = 10  # more different ones are a measurement, such as age
NOT_KNOWN = "(not known)"
_NAMES_PLACES = re.compile(r"site|cent(er|re)|hospital|clinic|scanner|(id|code)$")  # whose numbers are names


def subgroups_of(column: str, values: NDArray[np.str_]) -> dict[str, NDArray[np.bool_]]:
    """Each subgroup's rows. A measurement is cut at its quartiles, and words among its numbers stand alone."""
    distinct, codes = np.unique(values, return_inverse=True)
    numbers = pd.to_numeric(np.char.replace(distinct, ",", "."), errors="coerce").astype(np.float64)
    numeric = np.isfinite(numbers)
    spelling: dict[str, str] = {}
    names = [NOT_KNOWN if is_placeholder(text) else spelling.setdefault(fold(text), tidy(text)) for text in distinct]
    if numeric.sum() > MOST_NUMBERS and not _NAMES_PLACES.search(column_key(column)):
        quarters = np.quantile(numbers[codes][numeric[codes]], [0.25, 0.5, 0.75]).searchsorted(numbers)
        for quarter in np.unique(quarters[numeric]):
            members = np.flatnonzero(numeric & (quarters == quarter))
            for member in members:
                names[member] = " to ".join(dict.fromkeys(f"{end(numbers[members]):g}" for end in (min, max)))
    ordered = dict.fromkeys(names[index] for index in np.lexsort([numbers, np.equal(names, NOT_KNOWN)]))
    if len(ordered) > MOST_SUBGROUPS:
        raise SoupError(
            f"--subgroup {column} would give {len(ordered):,} subgroups, and the limit is {MOST_SUBGROUPS}. "
            "Name a column with fewer values."
        )
    by_row = np.array(names)[codes]
    return {name: by_row == name for name in ordered}
