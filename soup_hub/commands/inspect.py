"""`inspect()`: how `train` would read and split the data, without a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import distinct
from soup_hub.data.grids import Grid
from soup_hub.data.inputs import check_readable
from soup_hub.data.intensities import check_scale, fit_preprocessing
from soup_hub.data.leaks import with_relatives
from soup_hub.data.naming import SPLITS
from soup_hub.data.reading import read_data
from soup_hub.data.roles import describe, doubts, refuse_without_classes
from soup_hub.data.split_data import open_split
from soup_hub.data.text import read_text
from soup_hub.errors import SoupError
from soup_hub.options.data import InspectOptions
from soup_hub.options.keywords import takes
from soup_hub.report.text import write_csv
from soup_hub.report.wording import Table
from soup_hub.scoring.sites import site_effect
from soup_hub.store.config import Preprocessing
from soup_hub.store.results import SiteEffect
from soup_hub.store.shown import Shown
from soup_hub.training.input_grid import settle_grid

_HEADER = ["file", "label", "group", "split", "copies"]


@dataclass(frozen=True, repr=False)
class Inspection(Shown):
    cohort: Cohort
    reading: tuple[str, ...]
    notes: tuple[str, ...]  # what was skipped, or taken to be the same
    copies: tuple[tuple[str, ...], ...]  # the files of each set of near-copies
    disagreeing: tuple[tuple[str, ...], ...]  # those sets whose labels differ
    left_out: Mapping[str, int]  # by split: samples with a copy or their patient in train, which are never scored
    site: SiteEffect | None
    grid: Grid | None = None  # that a new model would take volumes on

    @property
    def table(self) -> Table:
        """Samples, and patients, by class and split."""
        cohort = self.cohort
        splits = sorted(distinct(cohort.splits), key=lambda name: (*SPLITS, name).index(name))
        rows = {name: cohort.labels == index for index, name in enumerate(cohort.label_names)}
        rows |= {"(no label)": cohort.labels < 0} if (cohort.labels < 0).any() else {}

        def count(mask: NDArray[np.bool_]) -> str:
            return f"{mask.sum():,}" + ("" if cohort.groups is None else f" ({len(set(cohort.groups[mask])):,})")

        return ["Samples" + " (patients)" * (cohort.groups is not None), *splits], [
            [name, *(count(mask & (cohort.splits == split)) for split in splits)]
            for name, mask in [*rows.items(), ("All", np.ones(len(cohort), dtype=bool))]
        ]


@takes(InspectOptions)
def inspect(options: InspectOptions) -> Inspection:
    """Returns the reading and the findings. It raises wherever `train` would refuse the data."""
    file = None if options.output is None else Path(options.output)
    if file is not None:
        _check_output(file)
    cohort = read_data(options.dataset, options, wanted="train", quiet=True)
    if (volumes := check_readable(cohort)) is None:
        plain = Preprocessing(input_size=(3, 1, 1), mean=(0,), std=(1,))
        check_scale(cohort, fit_preprocessing(cohort, plain).intensity_scale)
    refuse_without_classes(cohort)
    cut = options if options.test_sites else replace(options, site_column=None)  # alone, it only names the sites
    data = open_split(cohort, cut, [], "train")
    data.part("validation", selecting=True)
    split = data.cohort
    assert split.copies is not None
    grid, *about_grid = (None,) if volumes is None else settle_grid(split, volumes)

    sets: dict[int, list[int]] = {}
    for row in np.argsort(split.names).tolist():
        sets.setdefault(int(split.copies[row]), []).append(row)
    copies = [rows for rows in sets.values() if len(rows) > 1]
    related = with_relatives(split, split.splits == "train")
    if file is not None:
        _write_samples(file, split, list(sets.values()))
    return Inspection(
        split,
        reading=(*describe(cohort), *about_grid),
        notes=tuple(doubts(cohort)),
        copies=tuple(tuple(split.names[rows].tolist()) for rows in copies),
        disagreeing=tuple(
            tuple(split.names[rows].tolist()) for rows in copies if len(set(split.labels[rows]) - {-1}) > 1
        ),
        left_out={
            name: int((related & (split.splits == name)).sum()) for name in distinct(split.splits) if name != "train"
        },
        site=site_effect(split, options.site_column),
        grid=grid,
    )


def _write_samples(file: Path, cohort: Cohort, sets: Sequence[Sequence[int]]) -> None:
    """`sets` are the rows of each sample and its copies."""
    groups = np.full(len(cohort), "") if cohort.groups is None else cohort.groups
    cells = np.column_stack([cohort.names, cohort.label_texts, groups, cohort.splits]).tolist()
    write_csv(file, _HEADER, sorted([*cells[row], number] for number, rows in enumerate(sets, 1) for row in rows))


def _check_output(file: Path) -> None:
    """Only an earlier list of ours is replaced."""
    if file.is_dir() or (file.is_file() and file.stat().st_size and not read_text(file).startswith(",".join(_HEADER))):
        raise SoupError(f"{file} holds something other than a list of samples. Choose another --output file.")
