"""`inspect()`: how `train` would read and split the data, without a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame, factorize

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import distinct
from soup_hub.data.images.grids import Grid
from soup_hub.data.images.intensities import check_scale, fit_preprocessing
from soup_hub.data.inputs import check_readable
from soup_hub.data.leaks import with_relatives
from soup_hub.data.naming import SPLITS
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.data.roles.assigning import describe, doubts, refuse_without_classes
from soup_hub.errors import SoupError
from soup_hub.options.data import InspectOptions
from soup_hub.options.keywords import takes
from soup_hub.report import caveats
from soup_hub.report.description import Description, Table
from soup_hub.report.frames import Frames, text_column
from soup_hub.report.result import Result
from soup_hub.report.statements import copy_sets, site_effect_found
from soup_hub.report.text import write_csv
from soup_hub.report.wording import plural
from soup_hub.scoring.site_effects import site_effect
from soup_hub.sources.loading import open_split_from
from soup_hub.store.config import Preprocessing
from soup_hub.store.disk import read_text
from soup_hub.store.results import SiteEffect
from soup_hub.training.input_size import settle_grid

_HEADER = ["file", "label", "group", "split", "copies"]


@dataclass(frozen=True, repr=False)
class Inspection(Result):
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
        rows = {name: cohort.has(name) for name in cohort.label_names}
        if cohort.label_kind.name == "regression":
            quarters = [cohort.strata == each for each in np.unique(cohort.strata[cohort.labelled])]
            rows = {f"{cohort.labels[each].min():g} to {cohort.labels[each].max():g}": each for each in quarters}
        rows |= {} if cohort.labelled.all() else {"(no label)": ~cohort.labelled}

        def count(mask: NDArray[np.bool_]) -> str:
            return f"{mask.sum():,}" + ("" if cohort.groups is None else f" ({len(set(cohort.groups[mask])):,})")

        return ["Samples" + " (patients)" * (cohort.groups is not None), *splits], [
            [name, *(count(mask & (cohort.splits == split)) for split in splits)]
            for name, mask in [*rows.items(), ("All", np.ones(len(cohort), dtype=bool))]
        ]

    def describe(self) -> Description:
        warnings, findings = caveats.by_image(self.cohort.group_column), [copy_sets("Near-copies", self.copies)]
        (warnings if self.disagreeing else findings).append(copy_sets("Copies whose labels disagree", self.disagreeing))
        (warnings if self.site and self.site.predicts_label else findings).append(site_effect_found(self.site))
        warnings += [
            f"Never scored: {plural(count, 'sample')} of the {split} split, whose copy or patient is in train."
            for split, count in self.left_out.items()
            if count
        ]
        title = f"Inspection of {plural(len(self.cohort), 'sample')}"
        step = "soup-hub train --model MODEL --dataset DATA --output run  # same flags"
        return Description(title, self.reading, [*warnings, *self.notes], [self.table, *findings], next_step=step)

    def frames(self) -> Frames:
        cohort = self.cohort
        assert cohort.copies is not None
        order = np.argsort(cohort.names)
        columns = {"file": cohort.names, "label": cohort.label_texts, "group": cohort.groups, "split": cohort.splits}
        texts = {name: None if each is None else text_column(each[order].tolist()) for name, each in columns.items()}
        yield "samples", DataFrame(texts | {"copies": factorize(cohort.copies[order])[0] + 1})


@takes(InspectOptions)
def inspect(options: InspectOptions) -> Inspection:
    """Returns the reading and the findings. It raises wherever `train` would refuse the data."""
    file = None if options.output is None else Path(options.output)
    if file is not None:
        _check_output(file)
    kept = open_split_from(options)
    cohort = read_cohort(options.dataset, options, wanted="train", split_from=kept, quiet=True)
    if (volumes := check_readable(cohort)) is None:
        plain = Preprocessing(input_size=(3, 1, 1), mean=(0,), std=(1,))
        check_scale(cohort, fit_preprocessing(cohort, plain).intensity_scale)
    refuse_without_classes(cohort)
    cut = options if options.test_sites else replace(options, site_column=None)  # alone, it only names the sites
    data = open_data(cohort, cut, [], "train", split_from=kept)
    data.part("validation", selecting=True)
    split = data.cohort
    assert split.copies is not None
    grid, *about_grid = (None,) if volumes is None else settle_grid(split, volumes)

    sets: dict[int, list[int]] = {}
    for row in np.argsort(split.names).tolist():
        sets.setdefault(int(split.copies[row]), []).append(row)
    copies = [rows for rows in sets.values() if len(rows) > 1]
    related, labels = with_relatives(split, split.splits == "train"), split.label_texts
    if file is not None:
        _write_samples(file, split, list(sets.values()))
    return Inspection(
        split,
        reading=(*describe(cohort), *about_grid),
        notes=tuple(doubts(cohort)),
        copies=tuple(tuple(split.names[rows].tolist()) for rows in copies),
        disagreeing=tuple(tuple(split.names[rows].tolist()) for rows in copies if len(set(labels[rows]) - {""}) > 1),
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
