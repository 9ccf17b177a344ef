"""Reading data with the roles that the user gives, or else with those that the models were trained with."""

import logging
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import Columns, choices, different, distinct
from soup_hub.data.file_names import is_generic
from soup_hub.data.labels import LABEL_NAMES, fits, label_readings
from soup_hub.data.levels import level_columns
from soup_hub.data.listing import Listing
from soup_hub.data.naming import NoSuchColumn, find_column, short_split
from soup_hub.data.opening import list_data
from soup_hub.data.origins import Origin
from soup_hub.data.own_splits import check_split_names
from soup_hub.data.patients import FROM_FILE_NAME
from soup_hub.data.roles import build_cohort, describe, doubts, parts_patients, table_columns
from soup_hub.data.stored_splits import open_kept, shares_samples
from soup_hub.data.tracing import gives_digests
from soup_hub.data.withholding import revealed
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import DataOptions, ReadingOptions, Roles
from soup_hub.store.runs import DataRecord

log = logging.getLogger("soup_hub")

_FLAGS = {"label_column": "--label-column", "group_column": "--group-column", "split_column": "--split-column"}

_Lister = Callable[[bool, str | None], Listing]


def read_data(
    dataset: Any,
    options: ReadingOptions,
    origins: Sequence[Origin] = (),
    wanted: str = "all",
    label_names: Sequence[str] | None = None,
    *,
    as_stored: bool = False,
    quiet: bool = False,
) -> Cohort:
    """The samples with their labels, patients and own splits. `label_names` are a model's.

    `as_stored` takes the data for the first model's own, and keeps even what counted as a copy for that model.
    """
    given, expected = options.roles, label_names or ()
    if isinstance(dataset, Cohort):
        return dataset if given.group_column is None else dataset.regrouped(given.group_column)
    if isinstance(options, DataOptions) and options.split_from and not as_stored:
        origins = [open_kept(options.split_from), *origins]
    recorded = [(origin, origin.record.data) for origin in origins if origin.record]
    mapped = any(data.reading.split_map for _, data in recorded)

    def check(names: Sequence[str]) -> None:
        if not given.split_column:
            typed = given.split_map if len(set(names)) > 1 else ()  # else the map is meant for a column
            check_split_names(names, given.split_map, typed, "all" if mapped else wanted)

    @cache
    def listing(plain_layout: bool, image_column: str | None) -> Listing:
        roles = Roles(plain_layout=plain_layout, image_column=image_column)
        return list_data(dataset, roles, options.dataset_config, check)

    own = (_as_trained(origin, data, listing, given, expected, as_stored) for origin, data in recorded)
    cohort = next(filter(None, own), None)
    if cohort is None:
        cohort = _as_other_data(listing(False, given.image_column), given, [data for _, data in recorded], expected)
    elif cohort.roles.plain_layout and cohort.roles.group_column != "none":
        cohort = replace(cohort, unused_ids=parts_patients(cohort, _with_all_tables(listing, cohort.roles)))
    if given.label_column is None:
        _refuse_two_tasks(cohort, [data for origin, data in recorded if not origin.discovered])
    if given.split_map:
        stored_in = listing(cohort.roles.plain_layout, cohort.roles.image_column).splits
        names = {*stored_in, *cohort.columns.get(cohort.roles.split_column or "", ())} - {""}
        check_split_names(names, given.split_map, given.split_map, "all")
    if not quiet:
        for note in doubts(cohort):
            log.warning("%s", note)
        log.info("%s", "\n".join(describe(cohort)))
    return cohort


def _as_trained(
    origin: Origin, data: DataRecord, listing: _Lister, given: Roles, expected: Sequence[str], as_stored: bool
) -> Cohort | None:
    """The data as this model read it, or None if it is not the model's own."""
    try:
        found = listing(data.reading.plain_layout, given.image_column or data.reading.image_column)
    except SoupError:  # other data, or a fault that reading it as such will name
        return None
    columns = {**level_columns(found.folders), **table_columns(found)}
    data = revealed(data, found.ids, columns, found.splits)
    stored = data.reading.model_copy(update={"literal": as_stored and data.reading.literal})
    was_cut = origin.record and origin.record.format_version < 3 and not (stored.split_column or any(found.splits))
    if was_cut and any(short_split(name) for values in columns.values() for name in distinct(values)[:9]):
        stored = stored.model_copy(update={"split_column": "none"})  # such names were not yet read as splits
    roles = _under(given, stored)
    known_as_own = as_stored or (found.hub_id is not None and found.hub_id == data.hub_id)
    if not known_as_own and origin.hashes and not shares_samples(found.ids, origin.hashes.samples):
        return None
    known_as_own = known_as_own or bool(origin.hashes)

    def with_recorded_digests(label: str | None) -> Cohort | None:
        with suppress(SoupError):
            cohort = build_cohort(found, roles.model_copy(update={"label_column": label}), expected)
            return cohort if gives_digests(cohort, origin, data) else None
        return None

    if data.roles is None and roles.label_column is None:  # format 1 names no label column, so its digests must tell
        fitting = [name for name, values in columns.items() if not expected or fits(values, expected)]
        if cohort := next(filter(None, map(with_recorded_digests, fitting)), None):
            return cohort
        if known_as_own and expected and len(rivals := different(fitting, columns)) > 1:
            raise choices(f"{origin.shown} does not record which column it learned.", label_readings(rivals, columns))
    elif not known_as_own:
        lacks_pattern = roles.group_column == FROM_FILE_NAME and not roles.group_pattern
        if lacks_pattern and len(found.ids) == sum(data.sizes.values()):  # its own data, in all likelihood
            raise _gone(f"{origin.shown} was trained", "group_column", FROM_FILE_NAME, columns)
        return with_recorded_digests(roles.label_column)
    if not known_as_own:
        return None

    try:
        return build_cohort(found, roles, expected)
    except NoSuchColumn as error:
        role = next((role for role in _FLAGS if getattr(stored, role) == error.name != getattr(given, role)), None)
        if role is None:
            raise
        # The very same labels may now come from elsewhere, as from a table.
        if role == "label_column" and (cohort := with_recorded_digests(None)):
            return cohort
        raise _gone(f"{origin.shown} was trained", role, error.name, columns) from error


def _with_all_tables(listing: _Lister, roles: Roles) -> Listing:
    """Format 1 read no table but `metadata.*`, and another may name the patients."""
    plain = listing(True, roles.image_column)
    with suppress(SoupError):
        return listing(False, roles.image_column) if plain.folders else plain
    return plain


def _as_other_data(found: Listing, given: Roles, records: Sequence[DataRecord], expected: Sequence[str]) -> Cohort:
    """A model's columns still count where they exist. Folder levels do not, since they go by place and not by name."""
    columns = table_columns(found)
    stored = revealed(records[0], found.ids, columns, found.splits).reading if records else Roles()
    kept = {role: name for role in _FLAGS if (name := getattr(stored, role)) in columns}
    label = stored.label_column
    if label in columns and expected and not fits(columns[label], expected):
        del kept["label_column"]
    if label and label not in columns and columns and not given.label_column:
        is_usual = label.startswith("folder") or find_column([label], LABEL_NAMES)
        if not is_usual and expected and all(map(str.isdigit, expected)):  # any column of 0 and 1 would fit it
            raise _gone("The model was trained", "label_column", label, columns)
    roles = Roles.model_validate(kept | {"split_map": stored.split_map})
    pattern = stored.group_pattern  # the user's own counts for names of the same make
    if pattern and not is_generic(pattern) and all(re.search(pattern, name) for name in found.file_names):
        roles = roles.model_copy(update={"group_pattern": pattern})
    return build_cohort(found, _under(given, roles), expected)


def _under(given: Roles, stored: Roles) -> Roles:
    changes = given.model_dump(exclude_defaults=True)
    if given.group_column or given.group_pattern:
        changes = {"group_column": None, "group_pattern": None} | changes
    return stored.model_copy(update=changes | {"split_map": stored.split_map | given.split_map})


def _gone(who: str, role: str, name: str, columns: Columns) -> SoupError:
    if name == FROM_FILE_NAME:
        return SoupError(f"{who} with a --group-pattern that a repo withholds without --share-hashes. Pass it again.")
    other = "another" if role == "label_column" else "another, or `none`,"
    return SoupError(
        f"{who} with {_FLAGS[role]} {shlex.quote(name)}, and the data has no such column. Restore it, or give "
        f"{other} with that flag. The data has: {first_few(columns, 30) or 'no columns'}."
    )


def _refuse_two_tasks(cohort: Cohort, records: Sequence[DataRecord]) -> None:
    stored = (data.reading.label_column or "" for data in records)
    names = [name for name in stored if name in cohort.columns and not name.startswith("folder")]
    if len(tasks := different(names, cohort.columns)) > 1:
        raise choices("The models were trained on different columns.", label_readings(tasks, cohort.columns))
