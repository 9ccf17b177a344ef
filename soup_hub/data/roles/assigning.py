"""Giving columns their roles (label, split and patient), which turns a listing into a cohort."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.classes import LabelCells
from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import SEVERAL, Column, Columns, alike, choices, distinct, label_readings, summary, without
from soup_hub.data.images.dicom import IMPERSONAL, TAGS
from soup_hub.data.label_kinds import MASKED
from soup_hub.data.listing import TABLE_NAME, Listing, Parts
from soup_hub.data.listing.sample_files import skip_note
from soup_hub.data.naming import find_column, fold, require_column, split_in, split_word, tidy
from soup_hub.data.roles import label_column, patients
from soup_hub.data.roles.dicom_patients import dicom_patients
from soup_hub.data.roles.split_column import FILE_NAME, find_splits, splits_in_names
from soup_hub.data.targets import possible_tasks, read_targets
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

_MOST_STRAYS = 0.1  # of the files, beside the split folders


def table_columns(listing: Listing) -> dict[str, Column]:
    """By folded name, with those that other columns or the file names imply."""
    columns = dict(listing.texts)
    if not find_column(columns, label_column.LABEL_NAMES):
        spelling = {fold(name): name for name in listing.columns}
        if (hot := label_column.one_hot(columns, spelling)) is not None:
            columns[label_column.ONE_HOT] = hot
    matches = [patients.BREAKHIS_NAME.search(name) for name in listing.names]
    if all(matches) and not find_column(columns, ["patient", "patient_id"]):
        columns["patient"] = np.array([match[1] for match in matches if match], dtype=str)
    if (splits := splits_in_names(listing.file_names)) is not None:
        columns[FILE_NAME] = splits
    return columns


def level_columns(folders: Sequence[Parts], labels: Column | None = None) -> dict[str, Column]:
    """`folder0` is the top level. Given a table's `labels`, it is the level that mirrors them, or else is absent."""
    levels = [
        np.array([tidy(parts[depth]) if depth < len(parts) else "" for parts in folders], dtype=str)
        for depth in range(max(map(len, folders), default=0))
    ]
    zero = 0
    if labels is not None:
        mirrors = (depth for depth, level in enumerate(levels) if all(level[labels != ""]) and alike(level, labels))
        zero = next(mirrors, -1)
    return {f"folder{depth - zero}": level for depth, level in enumerate(levels)}


def build_cohort(listing: Listing, roles: Roles, expected: Collection[str] = ()) -> Cohort:
    """Roles that are None are found from the data. `expected` are a model's label names, if there is a model."""
    columns, levels = table_columns(listing), level_columns(listing.folders)
    spelling, tags = {fold(name): name for name in listing.columns}, without(listing.tags, *columns)
    if name := find_column({*tags} & set(map(fold, IMPERSONAL)), [roles.label_column or ""]):
        columns[name] = tags[name]
    roles = _named_as_outputs(roles, columns, expected)
    flags = {
        spelling[name]: columns[name] for name in (require_column(listing.texts, n) for n in roles.finding_columns)
    }
    if flags:
        columns = without(columns, label_column.ONE_HOT, *map(fold, flags))
        columns[label_column.FINDING_COLUMNS] = np.array([*map("".join, zip(*flags.values(), strict=True))], dtype=str)
        roles = roles.model_copy(update={"label_column": label_column.FINDING_COLUMNS})
    declared = {fold(name): order for name, order in listing.class_names.items() if fold(name) in columns}
    label, values, split_column, splits = _label_and_splits(listing, columns, levels, declared, roles, expected)
    if label == label_column.ONE_HOT and any(SEVERAL in name for name in distinct(values)):
        raise choices("Some rows have a 1 in several columns.", label_column.finding_readings(columns, spelling))
    from_table = label in columns
    if from_table and listing.declared:
        levels = level_columns(listing.folders, values)

    kept, skipped = _kept_rows(listing, fold(min(flags)) if flags else label, values, splits, from_table=from_table)
    order = declared.get(label or "", ())
    title, flags = spelling.get(label or "", "value"), {name: each[kept] for name, each in flags.items()}
    cells = LabelCells(label, title, values[kept], flags, splits[kept], from_table, order, expected, roles)
    labels, label_names, label_kind = read_targets(cells)
    is_plain = label_kind.name == "classes" and possible_tasks(cells) == ["classes"]
    decided = {"label_column": label, "split_column": split_column, "task": None if is_plain else label_kind.name}
    decided_roles = roles.model_copy(update=decided | {"dicom": bool(tags), "series": bool(tags) and listing.volumes})
    cohort = Cohort(
        ids=listing.ids[kept],
        labels=labels,
        label_names=label_names,
        label_kind=label_kind,
        names=np.array(listing.names, dtype=str)[kept],
        splits=splits[kept],
        reader=listing.reader,
        positions=kept,
        columns={name: each[kept] for name, each in {**tags, **levels, **columns}.items()},
        hub_id=listing.hub_id,
        config_name=listing.config_name,
        license=listing.license,
        volumes=listing.volumes,
        roles=decided_roles,
        skipped=(*listing.skipped, *skipped, *_unused(listing, label, split_column)),
    )
    cohort = _grouped(
        cohort, levels.keys() - columns.keys(), tags.keys() - columns.keys(), [listing.file_names[row] for row in kept]
    )
    return cohort.take(np.lexsort((cohort.names, cohort.splits, cohort.label_texts, cohort.ids)))


def _named_as_outputs(roles: Roles, columns: Columns, expected: Collection[str]) -> Roles:
    """A model's findings, or its measurement, are in the columns of their names."""
    named = tuple(filter(None, (find_column(columns, [name]) for name in expected)))
    if roles.label_column or roles.finding_columns or not named:
        return roles
    if roles.task == "regression":
        return roles.model_copy(update={"label_column": named[0]})
    return roles.model_copy(update={"finding_columns": named}) if roles.task == "multi-label" else roles


def _label_and_splits(
    listing: Listing, columns: Columns, levels: Columns, typed: Collection[str], roles: Roles, expected: Collection[str]
) -> tuple[str | None, Column, str | None, Column]:
    """The label's column and its values, and the same of the splits. `typed` are the ClassLabel columns."""
    label = roles.label_column
    if label and fold(label) == "label" and not find_column(columns, ["label"]) and levels:
        label = "folder0"
    named = (
        [find_column({**levels, **columns}, [label]) or label] if label else label_column.table_labels(columns, typed)
    )
    # Where only folders can give the classes, the last level is no splits, unless it is named as `imagesTr` is.
    last = [name for name in list(levels)[-1:] if any(split_word(n) or not split_in(n) for n in distinct(levels[name]))]
    split_column, splits = find_splits(listing, without(columns, *named), without(levels, *named or last), roles)
    folders = label_column.class_folders(levels, columns, splits, expected)
    if label is None:
        split_level = levels.get(split_column or "")  # it is also the second of seg_train/seg_train
        free = {name: folders[name] for name in levels if split_level is None or not alike(levels[name], split_level)}
        cells = without(columns, split_column, FILE_NAME)
        if not listing.declared or named in ([], [label_column.ONE_HOT]):  # else the table outranks the folders
            named = label_column.with_folder_labels(named, free, cells)
        label = label_column.choose_label(named, {**free, **cells}, expected)
        label = (
            label_column.choose_label([name for name in folders if name.startswith(f"{label}+")], folders, ()) or label
        )
    label = label and require_column({**folders, **columns}, label)
    return label, {**folders, **columns}[label] if label else np.full(len(splits), ""), split_column, splits


def _unused(listing: Listing, label: str | None, split_column: str | None) -> Iterator[str]:
    """Notes on what the tables offer in vain."""
    zeros = {name for name, values in listing.texts.items() if distinct(values) in (["0"], ["0.0"])}
    if label == label_column.ONE_HOT and (empty := [name for name in listing.columns if fold(name) in zeros]):
        yield f"No sample has the class {first_few(empty)}, so a model will not know it."
    if tables := [name for name, gave in listing.split_tables.items() if split_column not in (gave or ())]:
        yield f"The splits are not taken from {first_few(tables)}."


def _kept_rows(
    listing: Listing, label: str | None, labels: Column, splits: Column, *, from_table: bool
) -> tuple[NDArray[np.int64], list[str]]:
    """Without the files that the label's table does not list, or that lie beside the class and split folders."""
    names = np.array(listing.names, dtype=str)
    unlisted = outside = np.zeros(len(names), dtype=bool)
    if from_table:
        # A row whose label is blank is listed.
        cells = next((cells for name, cells in listing.columns.items() if fold(name) == label), None)
        unlisted = np.array([cell is None for cell in cells]) if cells else (labels == "") & (not listing.declared)
    elif label:  # a split without any labels is unlabelled, and stays
        outside = (labels == "") & np.isin(splits, splits[labels != ""])
    unsplit = (splits == "") & ~unlisted & ~outside
    if unsplit.any() and (splits[~unlisted] != "").any():
        in_folders = np.array([bool(parts) for parts in listing.folders] or [True] * len(names))
        if from_table or (unsplit & in_folders).sum() > max(1, _MOST_STRAYS * len(names)):
            raise SoupError(
                f"{unsplit.sum()} samples have no split, while the others do: {first_few(names[unsplit])}. "
                "Give every sample a split, name the column with --split-column to train on those without, or cut "
                "anew with --split-column none."
            )
        outside = outside | unsplit
    reasons = {"that no table lists": unlisted, "outside the class or split folders": outside}
    notes = [skip_note(sorted(names[rows].tolist()), why) for why, rows in reasons.items() if rows.any()]
    return np.flatnonzero(~(unlisted | outside)), notes


def _grouped(cohort: Cohort, level_names: Collection[str], tag_names: Collection[str], file_names: list[str]) -> Cohort:
    roles = cohort.roles
    free = without(
        cohort.columns, roles.label_column, *(roles.label_column or "").split("+"), roles.split_column, *tag_names
    )
    columns = without(free, *level_names)
    levels = without(free, *columns)

    column, pattern = roles.group_column, roles.group_pattern
    undecided = column is None and pattern is None
    if undecided and roles.plain_layout:
        column = patients.named_column(columns)
    elif undecided:
        kinds = cohort.strata.astype(str) if cohort.label_kind.name == "regression" else cohort.label_texts
        find = partial(patients.find_patients, columns, levels, file_names, kinds)
        column, pattern = dicom_patients(cohort.columns, columns, find) if tag_names else find()

    derived = {}
    if pattern is not None:
        column = patients.FROM_FILE_NAME
        derived[column] = patients.ids_from_names(pattern, file_names, cohort.names.tolist())
    elif fold(column or "") == patients.FOLDER and (level := patients.patient_folder(levels)):
        derived[patients.FOLDER] = levels[level]
    roles = roles.model_copy(update={"group_pattern": pattern})
    return replace(cohort, columns={**cohort.columns, **derived}, roles=roles).regrouped(column)


def describe(cohort: Cohort) -> list[str]:
    """The reading, in a few lines."""
    roles = cohort.roles
    patient = f"from the file names, by {roles.group_pattern}" if roles.group_pattern else _source(cohort.group_column)
    given = ", ".join(f"{(cohort.splits == name).sum():,} {name}" for name in distinct(cohort.splits))
    absent = "not used" if roles.group_column or cohort.patients_unchecked else "none found"
    return [
        f"Labels: {_source(roles.label_column)} ({_targets(cohort)})." if roles.label_column else "Labels: none found.",
        f"Patients: {patient} ({summary(cohort.groups, 'groups')})."
        if cohort.groups is not None
        else f"Patients: {absent}, so the split is by image.",
        f"Splits: {'its own' if roles.split_column in (None, TABLE_NAME) else _source(roles.split_column)} ({given})."
        if given
        else "Splits: the data has none of its own.",
        *may_be_grades(cohort),
    ]


def _targets(cohort: Cohort) -> str:
    names, task = cohort.label_names, cohort.label_kind.name
    if task == "regression":
        known = cohort.labels[cohort.labelled]
        return f"a measurement, from {known.min():g} to {known.max():g}" if len(known) else "a measurement"
    noun = {"ordinal": "grades, from the lowest", "multi-label": "findings, of which an image may have several"}
    return f"{len(names):,} {noun.get(task, 'classes')}: {first_few(names, 8)}"


def doubts(cohort: Cohort) -> list[str]:
    """What was skipped or taken to be the same, which the user should know."""
    notes, unlabelled = list(cohort.skipped), ~cohort.labelled
    if unlabelled.any() and not unlabelled.all():
        notes.append(f"{unlabelled.sum()} samples have no label: {first_few(sorted(cohort.names[unlabelled]))}.")
    if cohort.labels.ndim > 1 and (masked := (cohort.labels[~unlabelled] == MASKED).sum()):
        notes.append(f"{masked:,} cells of findings are uncertain or blank. They are neither trained on nor scored.")
    if cohort.groups is not None:
        typed = cohort.columns[cohort.group_column or ""]
        if respelt := sorted({f"{a} = {b}" for a, b in zip(typed, cohort.groups, strict=True) if a != b}):
            notes.append(
                f"Ids in {cohort.group_column!r} that are spelt in two ways are one patient: {first_few(respelt)}."
            )
    return notes


def may_be_grades(cohort: Cohort) -> list[str]:
    """A note, for classes that nobody has said to be that."""
    names = cohort.label_names
    if cohort.roles.task or len(names) < 3 or names != tuple(map(str, range(len(names)))):
        return []
    return [f"The classes are the numbers 0 to {names[-1]}. If those are grades, --task ordinal uses their order."]


def refuse_without_classes(cohort: Cohort) -> None:
    if cohort.has_classes:
        return
    free = without(cohort.columns, cohort.group_column, cohort.roles.split_column)
    free |= {"folder0": cohort.columns["folder0"]} if cohort.group_column == "folder0" else {}  # codes can be classes
    free = without(free, *(fold(name) for name in TAGS if cohort.roles.dicom))
    usable = {
        name: values
        for name, values in free.items()
        if 1 < len(names := distinct(values)) < len(cohort) or any(re.fullmatch(r"-?\d+[.,]\d+", n) for n in names[:9])
    }
    if usable:
        raise choices(
            "Training needs at least two classes or values, and no column is evidently the label.",
            label_readings(label_column.by_likelihood(usable), cohort.columns)
            | label_column.finding_readings(free, {}),
        )
    raise SoupError("Training needs at least two classes: a folder for each, or a label column (--label-column).")


def _source(column: str | None) -> str:
    if column == label_column.FINDING_COLUMNS:
        return "from a column for each finding"
    return f"from {column}" if re.fullmatch(r"folder-?\d+(\+.+)?", column or "") else f"from the column {column!r}"


def refuse_other_tasks(cohort: Cohort, command: str) -> None:
    if cohort.label_kind.name != "classes":
        raise SoupError(f"{command} is for classes, and the task here is {cohort.label_kind.name}.")
