"""What callers pass to the way in."""

import pytest

from soup_hub.data.open_data import open_data
from soup_hub.options.data import DataOptions


def test_a_caller_cannot_drop_split_from(tmp_path):
    with pytest.raises(ValueError, match="split_from"):
        open_data(tmp_path, DataOptions(split_from="run"))
