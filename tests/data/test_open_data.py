"""What callers pass to the way in."""

import numpy as np
import pytest

from soup_hub.data.classes import Targets
from soup_hub.data.open_data import open_data
from soup_hub.options.data import DataOptions
from tests.data.samples import labels_by_name, write


def test_the_caller_says_how_targets_are_read(tmp_path):
    ages = {f"{n}.png": 20.5 + n for n in range(40)}  # as classes, these would be refused
    write(tmp_path, *ages)
    (tmp_path / "metadata.csv").write_text("file_name,label\n" + "".join(f"{f},{age}\n" for f, age in ages.items()))

    def over_forty(cells):
        return Targets((cells.values.astype(float) > 40).astype(np.int64), ("young", "old"))

    cohort = open_data(tmp_path, wanted="train", read_targets=over_forty).cohort
    assert labels_by_name(cohort) == {file: "old" if age > 40 else "young" for file, age in ages.items()}
    assert np.bincount(cohort.split("train").labels).tolist() == [16, 16]


def test_a_caller_cannot_drop_split_from(tmp_path):
    with pytest.raises(ValueError, match="split_from"):
        open_data(tmp_path, DataOptions(split_from="run"))
