"""Whose roles count: the user's, then those that a model was trained with, and only then those that are found."""

import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import LABEL_NAMES, PEOPLE, Columns, choices, different, distinct, label_readings
from soup_hub.data.listing import Listing
from soup_hub.data.naming import NoSuchColumn, find_column, short_split
from soup_hub.data.origins import Origin
from soup_hub.data.roles.assigning import build_cohort, level_columns, table_columns
from soup_hub.data.roles.label_column import fits
from soup_hub.data.roles.patients import FROM_FILE_NAME, is_generic
from soup_hub.data.roles.private_names import with_real_names
from soup_hub.data.roles.split_column import check_split_names
from soup_hub.data.splits.choosing import shares_samples
from soup_hub.data.splits.histories import gives_digests
from soup_hub.errors import SoupError, first_few
from soup_hub.options.data import Roles

_FLAGS = {"label_column": "--label-column", "group_column": "--group-column", "split_column": "--split-column"}

_Lister = Callable[[bool, str | None], Listing]  # by `plain_layout` and `image_column`
_Builder = Callable[[Listing, Roles], Cohort]


def read_roles(
    listing: _Lister,
    given: Roles,
    origins: Sequence[Origin],
    expected: Sequence[str],
    *,
    as_stored: bool,
) -> Cohort:
    """The samples with their labels, patients and own splits. `expected` are the models' classes."""
    recorded = [origin for origin in origins if origin.record]
    build = partial(build_cohort, expected=expected)
    own = (_as_trained(origin, listing, build, given, expected, as_stored) for origin in recorded)
    cohort = next(filter(None, own), None)
    if cohort is None:
        cohort = _as_other_data(listing(False, given.image_column), build, given, recorded, expected)
    elif cohort.roles.plain_layout and not (given.group_column or given.group_pattern):
        # Such roles take patients only from a column that is named for them, and would miss any other ids.
        settled = cohort.roles.group_column == "none" or cohort.grouping in PEOPLE
        cohort = replace(cohort, patients_unchecked=not settled and _has_other_ids(cohort, listing, build))
    if given.label_column is None and not given.finding_columns:
        _refuse_two_tasks(cohort, [origin for origin in recorded if not origin.discovered])
    if given.split_map:
        stored_in = listing(cohort.roles.plain_layout, cohort.roles.image_column).splits
        names = {*stored_in, *cohort.columns.get(cohort.roles.split_column or "", ())} - {""}
        check_split_names(names, given.split_map, given.split_map, "all")
    return cohort


def _has_other_ids(cohort: Cohort, listing: _Lister, build: _Builder) -> bool:
    """Whether a new reading would find other patients than the cohort's, or would have to ask."""
    roles = cohort.roles.model_copy(update={"plain_layout": False, "group_column": None})
    try:
        return build(listing(False, roles.image_column), roles).group_column not in (None, cohort.group_column)
    except SoupError:
        return True


def _as_trained(
    origin: Origin, listing: _Lister, build: _Builder, given: Roles, expected: Sequence[str], as_stored: bool
) -> Cohort | None:
    """The data as this model read it, or None if it is not the model's own."""
    try:
        found = listing(origin.data.roles.plain_layout, given.image_column or origin.data.roles.image_column)
    except SoupError:  # other data, or a fault that reading it as such will name
        return None
    columns = {**level_columns(found.folders), **table_columns(found)}
    data = with_real_names(origin.data, found.ids, columns, found.splits)
    stored = data.roles.model_copy(update={"literal": as_stored and data.roles.literal})
    was_cut = not (data.reads_short_splits or stored.split_column or any(found.splits))
    if was_cut and any(short_split(name) for values in columns.values() for name in distinct(values)[:9]):
        stored = stored.model_copy(update={"split_column": "none"})  # this model's split was cut across such names
    roles = _under(given, stored)
    same_source = as_stored or (found.hub_id is not None and found.hub_id == data.hub_id)
    if not same_source and origin.hashes and not shares_samples(found.ids, origin.hashes.samples):
        return None
    known_as_own = same_source or bool(origin.hashes)

    def with_recorded_digests(label: str | None) -> Cohort | None:
        with suppress(SoupError):
            cohort = build(found, roles.model_copy(update={"label_column": label}))
            return cohort if gives_digests(cohort, origin, data) else None
        return None

    if roles.plain_layout and roles.label_column is None:  # no label column is on record, so the digests must tell
        fitting = [name for name, values in columns.items() if not expected or fits(values, expected)]
        if cohort := next(filter(None, map(with_recorded_digests, fitting)), None):
            return cohort
        if known_as_own and expected and len(options := different(fitting, columns)) > 1:
            raise choices(f"{origin.shown} does not record which column it learned.", label_readings(options, columns))
    elif not known_as_own:
        lacks_pattern = roles.group_column == FROM_FILE_NAME and not roles.group_pattern
        if lacks_pattern and len(found.ids) == sum(data.sizes.values()):  # its own data, in all likelihood
            raise _gone(f"{origin.shown} was trained", "group_column", FROM_FILE_NAME, columns)
        return with_recorded_digests(roles.label_column)
    if not known_as_own:
        return None

    try:
        return build(found, roles)
    except NoSuchColumn as error:
        role = next((role for role in _FLAGS if getattr(stored, role) == error.name != getattr(given, role)), None)
        if role is None:
            raise
        # The very same labels may now come from elsewhere, as from a table.
        if role == "label_column" and (cohort := with_recorded_digests(None)):
            return cohort
        raise _gone(f"{origin.shown} was trained", role, error.name, columns) from error


def _as_other_data(
    found: Listing, build: _Builder, given: Roles, recorded: Sequence[Origin], expected: Sequence[str]
) -> Cohort:
    """A model's columns still count where they exist. Folder levels do not, since they go by place and not by name."""
    columns = table_columns(found)
    stored = with_real_names(recorded[0].data, found.ids, columns, found.splits).roles if recorded else Roles()
    kept = {role: name for role in _FLAGS if (name := getattr(stored, role)) in columns}
    label = stored.label_column
    if label in columns and expected and not fits(columns[label], expected):
        del kept["label_column"]
    if (
        label
        and label not in columns
        and columns
        and not (given.label_column or stored.finding_columns or given.finding_columns)
    ):
        is_usual = label.startswith("folder") or find_column([label], LABEL_NAMES)
        if not is_usual and expected and all(map(str.isdigit, expected)):  # any column of 0 and 1 would fit it
            raise _gone("The model was trained", "label_column", label, columns)
    roles = Roles.model_validate(kept | {"split_map": stored.split_map})
    pattern = stored.group_pattern  # the user's own counts for names of the same make
    if pattern and not is_generic(pattern) and all(re.search(pattern, name) for name in found.file_names):
        roles = roles.model_copy(update={"group_pattern": pattern})
    return build(found, _under(given, roles))


def _under(given: Roles, stored: Roles) -> Roles:
    changes = given.model_dump(exclude_defaults=True)
    if given.group_column or given.group_pattern:
        changes = {"group_column": None, "group_pattern": None} | changes
    if (given.label_column or given.finding_columns) and given.label_column != stored.label_column:
        changes = {"label_column": None, "finding_columns": (), "task": None, "grades": ()} | changes
    return stored.model_copy(update=changes | {"split_map": stored.split_map | given.split_map})


def _gone(who: str, role: str, name: str, columns: Columns) -> SoupError:
    if name == FROM_FILE_NAME:
        return SoupError(f"{who} with a --group-pattern that a repo withholds without --share-hashes. Pass it again.")
    other = "another" if role == "label_column" else "another, or `none`,"
    return SoupError(
        f"{who} with {_FLAGS[role]} {shlex.quote(name)}, and the data has no such column. Restore it, or give "
        f"{other} with that flag. The data has: {first_few(columns, 30) or 'no columns'}."
    )


def _refuse_two_tasks(cohort: Cohort, recorded: Sequence[Origin]) -> None:
    stored = (origin.data.roles.label_column or "" for origin in recorded)
    names = [name for name in stored if name in cohort.columns and not name.startswith("folder")]
    if len(tasks := different(names, cohort.columns)) > 1:
        raise choices("The models were trained on different columns.", label_readings(tasks, cohort.columns))
