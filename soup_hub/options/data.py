"""How data is read and cut."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt

from soup_hub.errors import SoupError
from soup_hub.options.frozen import Record
from soup_hub.options.keywords import Help, several
from soup_hub.options.shared import Source, TaskName, TaskOptions, Texts, Windows, argument_help, data_help

_FOUND = "as the model was trained, or found from the data"
Blank = Literal["mask", "negative"]
_ROLES = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}


class SplitSpec(Record):
    """How missing splits are cut."""

    seed: NonNegativeInt = 0
    stratify: tuple[str, ...] = ()  # columns to balance besides the label; numbers are put in bins
    site_column: str | None = None
    test_sites: tuple[str, ...] = ()  # held out whole, as the test split
    folds: int | None = Field(default=None, ge=3)  # cross-validation: fold `fold` is the test split
    fold: NonNegativeInt = 0
    given: bool = Field(default=False, exclude_if=not_)  # the user named train and validation; the rest is for test


class Roles(Record):
    """How the data is read. A column that is None is found from the data; "none" declines one."""

    image_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    split_column: str | None = None
    split_map: dict[str, str] = {}
    task: TaskName | None = Field(default=None, exclude_if=not_)  # in a record, None is classes that were found
    grades: tuple[str, ...] = Field(default=(), exclude_if=not_)  # the lowest first
    finding_columns: tuple[str, ...] = Field(default=(), exclude_if=not_)  # which stand for the label column
    blank: Blank | None = Field(default=None, exclude_if=not_)
    windows: Windows = Field(default=(), exclude_if=not_)
    series: bool = Field(default=False, exclude_if=not_)  # a DICOM series is one sample
    dicom: bool = Field(default=False, exclude_if=not_)  # whether the files turned out to be that
    # Both hold for what format 1 stored.
    plain_layout: bool = False  # only `metadata.*` is a table, and only a column's name gives it a role
    literal: bool = False  # only identical files are copies, and `007` is not the patient `7`


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(TaskOptions):
    image_column: Annotated[str | None, data_help("The column of images or file names.", _FOUND)] = None
    label_column: Annotated[
        Texts | None, data_help("The column, or folder level, of labels. Or each finding's column of 0 and 1.", _FOUND)
    ] = None
    grades: Annotated[
        Annotated[str | int, Field(union_mode="left_to_right")] | Sequence[str | int] | None,
        data_help("The grades in order, from the lowest.", "by their numbers", metavar="A,B,C"),
    ] = None
    blank: Annotated[Blank | None, data_help("What a blank cell says of a finding: nothing, or that it is absent.")] = (
        None
    )
    group_column: Annotated[
        str, data_help("The column, or folder level, of patients, who stay in one split. none: split by image.")
    ] = "auto"
    group_pattern: Annotated[
        str | None,
        data_help("Take the patient from the file name: the first group, or the whole match.", metavar="REGEX"),
    ] = None
    split_column: Annotated[str | None, data_help("The column of the data's own splits. none: cut anew.", _FOUND)] = (
        None
    )
    split_map: Annotated[
        Mapping[str, str] | None,
        data_help("The role of a split with another name, as in CRC_VAL=test.", metavar="NAME=ROLE"),
    ] = None
    dataset_config: Annotated[str | None, data_help("The Hub data set's configuration, or a subfolder.")] = None

    @property
    def roles(self) -> Roles:
        """Those that were given."""
        labels, grades = several(self.label_column or ()), tuple(map(str, several(self.grades or ())))
        grades = tuple(name.strip() for name in (grades if grades[1:] else "".join(grades).split(",")) if name.strip())
        if grades and not 1 < len(grades) == len({name.casefold() for name in grades}):
            raise SoupError("--grades lists two or more grades, each once, as in --grades none,mild,severe.")
        implied: dict[TaskName, object] = {"multi-label": labels[1:], "ordinal": grades}
        tasks = {name for name, given in implied.items() if given} | {*filter(None, [self.task])}
        if len(tasks) > 1:
            raise SoupError("--grades is for --task ordinal, and a repeated --label-column for --task multi-label.")
        group = None if self.group_column.lower() == "auto" else self.group_column
        if group and self.group_pattern:
            raise SoupError("--group-column and --group-pattern both name the patients. Use one of them.")
        split_map = {name: _ROLES.get(str(role).lower(), "") for name, role in dict(self.split_map or {}).items()}
        if not all(split_map.values()):
            raise SoupError("--split-map takes NAME=train, NAME=validation or NAME=test.")
        return Roles(
            image_column=self.image_column,
            label_column=labels[0] if len(labels) == 1 else None,
            finding_columns=labels if labels[1:] else (),
            task=min(tasks, default=None),
            grades=grades,
            blank=self.blank,
            windows=self.windows,
            group_column=group,
            group_pattern=self.group_pattern,
            split_column=self.split_column,
            split_map=split_map,
        )


@dataclass(frozen=True, kw_only=True)
class SeedOptions(ReadingOptions):
    split_seed: Annotated[
        NonNegativeInt | None, data_help("The seed for cutting missing splits.", "as the models were trained, or 0")
    ] = None

    @property
    def cut(self) -> SplitSpec | None:
        """How missing splits are to be cut. None leaves it to the models."""
        given = {name: value for name, value in vars(self).items() if name in SplitSpec.model_fields}
        spec = SplitSpec.model_validate(given | {"seed": self.split_seed or 0})
        return None if self.split_seed is None and spec == SplitSpec() else spec


@dataclass(frozen=True, kw_only=True)
class DataOptions(SeedOptions):
    split_from: Annotated[
        Source | None, data_help("Keep this run's or soup's split, and place only the new samples.", metavar="RUN")
    ] = None


@dataclass(frozen=True, kw_only=True)
class SiteOptions(SeedOptions):
    stratify: Annotated[Texts, data_help("Also balance this column over the splits.")] = ()
    site_column: Annotated[str | None, data_help("The column of sites.", "site")] = None
    test_sites: Annotated[Texts, data_help("Hold out this whole site for test.")] = ()


@dataclass(frozen=True, kw_only=True)
class CutOptions(SiteOptions, DataOptions):
    folds: Annotated[Annotated[int, Field(ge=3)] | None, data_help("Cut this many cross-validation folds.")] = None
    fold: Annotated[NonNegativeInt, data_help("The fold that is the test split, from 0.")] = 0


@dataclass(frozen=True)
class InspectOptions(CutOptions):
    """Show how data is read and split: classes, patients, skipped files and near-copies. Needs no model."""

    dataset: Annotated[Any, argument_help("A folder, a table, Parquet or a Hub data set. In Python, also a DataFrame.")]
    _: KW_ONLY
    series: Annotated[bool, data_help("Take each DICOM series for one volume, as a 3D model does.")] = False
    output: Annotated[Source | None, Help("Write one row a sample to this local CSV file.")] = None

    @property
    def roles(self) -> Roles:
        return super().roles.model_copy(update={"series": self.series})


@dataclass(frozen=True)
class SplitOptions(CutOptions):
    """Split data as train does, with each patient and each set of copies in one split, for a loop of your own."""

    dataset: Annotated[Any, argument_help("A folder, a table, Parquet, a Hub data set or a DataFrame.")]
