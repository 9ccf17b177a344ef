"""Giving columns their roles (label, split and patient), which turns a listing into a cohort."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from soup_hub.data import classes, patients
from soup_hub.data import labels as labelling
from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import Column, Columns, alike, choices, distinct, refines, summary, without
from soup_hub.data.file_names import BREAKHIS_NAME, ids_from_names
from soup_hub.data.files import skip_note
from soup_hub.data.levels import level_columns
from soup_hub.data.listing import TABLE_NAME, Listing
from soup_hub.data.naming import find_column, fold, require_column, split_in, split_word
from soup_hub.data.own_splits import FILE_NAME, find_splits, splits_in_names
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

_MOST_STRAYS = 0.1  # of the files, beside the split folders


def table_columns(listing: Listing) -> dict[str, Column]:
    """By folded name, with those that other columns or the file names imply."""
    columns = dict(listing.texts)
    if not find_column(columns, labelling.LABEL_NAMES):
        spelling = {fold(name): name for name in listing.columns}
        if (hot := labelling.one_hot(columns, spelling)) is not None:
            columns[labelling.ONE_HOT] = hot
    matches = [BREAKHIS_NAME.search(name) for name in listing.names]
    if all(matches) and not find_column(columns, ["patient", "patient_id"]):
        columns["patient"] = np.array([match[1] for match in matches if match], dtype=str)
    if (splits := splits_in_names(listing.file_names)) is not None:
        columns[FILE_NAME] = splits
    return columns


def build_cohort(listing: Listing, roles: Roles, expected: Collection[str] = ()) -> Cohort:
    """Roles that are None are found from the data. `expected` are a model's classes, if there is a model."""
    columns, levels = table_columns(listing), level_columns(listing.folders)
    declared = {fold(name): order for name, order in listing.class_names.items() if fold(name) in columns}
    label, values, split_column, splits = _label_and_splits(listing, columns, levels, declared, roles, expected)
    if label in columns:
        classes.refuse_several_labels(label, values, declared=label in declared)
        if not (expected or label in declared):
            classes.refuse_continuous(label, values)
        if listing.declared:
            levels = level_columns(listing.folders, values)

    kept, skipped = _kept_rows(listing, label, values, splits, from_table=label in columns)
    order = declared.get(label or "", ())
    texts, label_names = classes.class_names(values[kept], splits[kept], order, literal=roles.plain_layout)
    if label and roles.label_column is None and not roles.plain_layout:
        spellings = {unicodedata.normalize("NFKC", name).rstrip("."): name for name in label_names}
        if twins := [name for name in label_names if name not in spellings.values()]:
            question = f"The class {twins[0]!r} is also spelt another way. Spell it alike, unless these are two."
            raise choices(question, labelling.label_readings([label], {label: values}))
    index = {name: number for number, name in enumerate(label_names)} | {"": -1}
    cohort = Cohort(
        ids=listing.ids[kept],
        labels=np.array([index[text] for text in texts], dtype=np.int64),
        label_names=label_names,
        names=np.array(listing.names, dtype=str)[kept],
        splits=splits[kept],
        reader=listing.reader,
        positions=kept,
        columns={name: each[kept] for name, each in {**levels, **columns}.items()},
        hub_id=listing.hub_id,
        config_name=listing.config_name,
        license=listing.license,
        volumes=listing.volumes,
        roles=roles.model_copy(update={"label_column": label, "split_column": split_column}),
        skipped=(*listing.skipped, *skipped, *_unused(listing, label, split_column)),
    )
    cohort = _grouped(cohort, levels.keys() - columns.keys(), [listing.file_names[row] for row in kept])
    return cohort.take(np.lexsort((cohort.names, cohort.splits, np.array(texts, dtype=str), cohort.ids)))


def parts_patients(cohort: Cohort, listing: Listing) -> bool:
    """Whether the listing shows patients that the cohort's groups, or its want of any, do not keep together."""
    row_of = {name: row for row, name in enumerate(listing.names)}
    cohort = cohort.take([name in row_of for name in cohort.names.tolist()])
    rows = [row_of[name] for name in cohort.names.tolist()]
    columns, levels = (
        {name: values[rows] for name, values in each.items()}
        for each in (without(table_columns(listing), cohort.roles.label_column), level_columns(listing.folders))
    )
    file_names = [listing.file_names[row] for row in rows]
    readings, _ = patients.patient_readings(columns, levels, file_names, cohort.label_texts)
    groups = cohort.names if cohort.groups is None else cohort.groups
    return not all(refines(ids, groups) for ids in readings.values())


def _label_and_splits(
    listing: Listing, columns: Columns, levels: Columns, typed: Collection[str], roles: Roles, expected: Collection[str]
) -> tuple[str | None, Column, str | None, Column]:
    """The label's column and its values, and the same of the splits. `typed` are the ClassLabel columns."""
    label = roles.label_column
    if label and fold(label) == "label" and not find_column(columns, ["label"]) and levels:
        label = "folder0"
    named = [find_column({**levels, **columns}, [label]) or label] if label else labelling.table_labels(columns, typed)
    # Where only folders can give the classes, the last level is no splits, unless it is named as `imagesTr` is.
    last = [name for name in list(levels)[-1:] if any(split_word(n) or not split_in(n) for n in distinct(levels[name]))]
    split_column, splits = find_splits(listing, without(columns, *named), without(levels, *named or last), roles)
    folders = labelling.class_folders(levels, columns, splits, expected)
    if label is None:
        split_level = levels.get(split_column or "")  # it is also the second of seg_train/seg_train
        free = {name: folders[name] for name in levels if split_level is None or not alike(levels[name], split_level)}
        cells = without(columns, split_column, FILE_NAME)
        if not listing.declared or named in ([], [labelling.ONE_HOT]):  # else the table outranks the folders
            named = labelling.with_folder_labels(named, free, cells)
        label = labelling.choose_label(named, {**free, **cells}, expected)
        label = labelling.choose_label([name for name in folders if name.startswith(f"{label}+")], folders, ()) or label
    label = label and require_column({**folders, **columns}, label)
    return label, {**folders, **columns}[label] if label else np.full(len(splits), ""), split_column, splits


def _unused(listing: Listing, label: str | None, split_column: str | None) -> Iterator[str]:
    """Notes on what the tables offer in vain."""
    zeros = {name for name, values in listing.texts.items() if distinct(values) in (["0"], ["0.0"])}
    if label == labelling.ONE_HOT and (empty := [name for name in listing.columns if fold(name) in zeros]):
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


def _grouped(cohort: Cohort, level_names: Collection[str], file_names: list[str]) -> Cohort:
    roles = cohort.roles
    free = without(cohort.columns, roles.label_column, *(roles.label_column or "").split("+"), roles.split_column)
    columns = without(free, *level_names)
    levels = without(free, *columns)

    column, pattern = roles.group_column, roles.group_pattern
    undecided = column is None and pattern is None
    if undecided and roles.plain_layout:
        column = patients.named_column(columns)
    elif undecided:
        column, pattern = patients.find_patients(columns, levels, file_names, cohort.label_texts)

    derived = {}
    if pattern is not None:
        column = patients.FROM_FILE_NAME
        derived[column] = ids_from_names(pattern, file_names, cohort.names.tolist())
    elif fold(column or "") == patients.FOLDER and (level := patients.patient_folder(levels)):
        derived[patients.FOLDER] = levels[level]
    roles = roles.model_copy(update={"group_pattern": pattern})
    return replace(cohort, columns={**cohort.columns, **derived}, roles=roles).regrouped(column)


def describe(cohort: Cohort) -> list[str]:
    """The reading, in a few lines."""
    roles = cohort.roles
    classes = f"{len(cohort.label_names):,} classes: {first_few(cohort.label_names, 8)}"
    patient = f"from the file names, by {roles.group_pattern}" if roles.group_pattern else _source(cohort.group_column)
    given = ", ".join(f"{(cohort.splits == name).sum():,} {name}" for name in distinct(cohort.splits))
    absent = "not used" if roles.group_column or cohort.unused_ids else "none found"
    return [
        f"Labels: {_source(roles.label_column)} ({classes})." if roles.label_column else "Labels: none found.",
        f"Patients: {patient} ({summary(cohort.groups, 'groups')})."
        if cohort.groups is not None
        else f"Patients: {absent}, so the split is by image.",
        f"Splits: {'its own' if roles.split_column in (None, TABLE_NAME) else _source(roles.split_column)} ({given})."
        if given
        else "Splits: the data has none of its own.",
    ]


def doubts(cohort: Cohort) -> list[str]:
    """What was skipped or taken to be the same, which the user should know."""
    notes, unlabelled = list(cohort.skipped), cohort.labels < 0
    if unlabelled.any() and not unlabelled.all():
        notes.append(f"{unlabelled.sum()} samples have no label: {first_few(sorted(cohort.names[unlabelled]))}.")
    if cohort.groups is not None:
        typed = cohort.columns[cohort.group_column or ""]
        if respelt := sorted({f"{a} = {b}" for a, b in zip(typed, cohort.groups, strict=True) if a != b}):
            notes.append(
                f"Ids in {cohort.group_column!r} that are spelt in two ways are one patient: {first_few(respelt)}."
            )
    return notes


def refuse_without_classes(cohort: Cohort) -> None:
    if cohort.has_classes:
        return
    free = without(cohort.columns, cohort.group_column, cohort.roles.split_column)
    free |= {"folder0": cohort.columns["folder0"]} if cohort.group_column == "folder0" else {}  # codes can be classes
    usable = {name: values for name, values in free.items() if 1 < len(distinct(values)) < len(cohort)}
    if usable:
        raise choices(
            "Training needs at least two classes, and no column is evidently the label.",
            labelling.label_readings(labelling.by_likelihood(usable), cohort.columns),
        )
    raise SoupError("Training needs at least two classes: a folder for each, or a label column (--label-column).")


def _source(column: str | None) -> str:
    return f"from {column}" if re.fullmatch(r"folder-?\d+(\+.+)?", column or "") else f"from the column {column!r}"
