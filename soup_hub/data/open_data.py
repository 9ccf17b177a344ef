"""The way in to any data set: list its samples, read their roles, find copies, and cut."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

from soup_hub.data.cohort import Cohort
from soup_hub.data.copies.search import with_copies
from soup_hub.data.listing import Listing
from soup_hub.data.listing.dispatch import list_data
from soup_hub.data.origins import Origin
from soup_hub.data.roles.assigning import describe, doubts
from soup_hub.data.roles.private_names import real_split_name
from soup_hub.data.roles.split_column import check_split_names
from soup_hub.data.split_data import SplitData
from soup_hub.data.splits.choosing import WithoutRecord, choose_split, resumed_split
from soup_hub.data.splits.histories import history_of
from soup_hub.data.stored_roles import read_roles
from soup_hub.errors import SoupError
from soup_hub.options.data import DataOptions, ReadingOptions, Roles
from soup_hub.store.config import ModelConfig

log = logging.getLogger("soup_hub")

_NO_FLAGS = DataOptions()


def open_data(
    dataset: Any,
    options: DataOptions = _NO_FLAGS,
    origins: Sequence[Origin] = (),
    wanted: str = "all",
    label_names: Sequence[str] | None = None,
    *,
    model: ModelConfig | None = None,
    split_from: Origin | None = None,
    begun: Sequence[Origin] = (),
    without_record: WithoutRecord = "score all",
    whole_if_new: bool = False,
    as_stored: bool = False,
) -> SplitData:
    """The data with the `wanted` split, and its classes numbered as `label_names`.

    The first of the `origins` that was trained on this data sets the roles and the cut, unless the options do.

    model: the one that the data is for. It says whether a DICOM series is a sample; with its `label_names`, the task.
    split_from: the run that `options.split_from` names, which the caller opens.
    begun: a run that goes on, with the split that it has.
    without_record: what to do about a cut, if nothing shows what a model was trained on.
    whole_if_new: unsplit data that is no model's own is not cut, and "all" is wanted instead.
    as_stored: take the data for the first model's own, and keep even what counted as a copy for that model.
    """
    if bool(options.split_from) != bool(split_from):
        raise ValueError("The run of options.split_from must be passed as split_from.")

    # 1 and 2. List the samples, and read their roles.
    cohort = read_cohort(
        dataset,
        options,
        origins,
        wanted,
        label_names,
        model=model,
        split_from=split_from,
        as_stored=as_stored,
    )
    if label_names is not None:
        cohort = cohort.with_labels(label_names)

    # 3. Find copies, and what each model has seen of the samples.
    cohort = with_copies(cohort)
    histories = {origin: history_of(origin, cohort) for origin in origins}

    # 4. Cut, if the wanted split is still missing.
    wanted = real_split_name(wanted, cohort)
    if begun and not split_from and (resumed := resumed_split(begun[0], cohort, options.cut)):
        return SplitData(resumed, wanted, begun[0].data.split, histories)
    cohort, wanted, spec = choose_split(
        cohort,
        histories,
        wanted,
        options.cut,
        split_from=split_from,
        without_record=without_record,
        whole_if_new=whole_if_new,
        as_stored=as_stored,
    )
    return SplitData(cohort, wanted, spec, histories)


def read_cohort(
    dataset: Any,
    options: ReadingOptions = _NO_FLAGS,
    origins: Sequence[Origin] = (),
    wanted: str = "all",
    label_names: Sequence[str] | None = None,
    *,
    model: ModelConfig | None = None,
    split_from: Origin | None = None,
    as_stored: bool = False,
    quiet: bool = False,
) -> Cohort:
    """The first two steps of `open_data`, which decode nothing.

    A command that checks the files, or takes a subset, does so on this cohort and then gives it to `open_data`.
    """
    given = options.roles
    if model:
        given = _for_model(given, model, keeps_head=label_names is not None and label_names == model.label_names)
    if isinstance(dataset, Cohort):
        return dataset if given.group_column is None else dataset.regrouped(given.group_column)
    if split_from and not as_stored:
        origins = [split_from, *origins]
    mapped = any(origin.data.roles.split_map for origin in origins if origin.record)

    def check_splits(names: Sequence[str]) -> None:
        if not given.split_column:
            typed = given.split_map if len(set(names)) > 1 else ()  # else the map is meant for a column
            check_split_names(names, given.split_map, typed, "all" if mapped else wanted)

    @cache
    def listing(plain_layout: bool, image_column: str | None) -> Listing:
        """On demand, since a model's stored roles may ask for another listing than the user's."""
        roles = Roles(plain_layout=plain_layout, image_column=image_column, series=given.series)
        return list_data(dataset, roles, options.dataset_config, check_splits)

    cohort = read_roles(listing, given, origins, label_names or (), as_stored=as_stored)
    if not quiet:
        for note in doubts(cohort):
            log.warning("%s", note)
        log.info("%s", "\n".join(describe(cohort)))
    return cohort


def _for_model(given: Roles, model: ModelConfig, *, keeps_head: bool) -> Roles:
    if keeps_head and given.task not in (None, model.task):
        raise SoupError(f"The model's task is {model.task}, and the flags are for {given.task}. Leave them out.")
    if keeps_head and given.grades not in ((), model.label_names):
        raise SoupError(f"The model's grades are {','.join(model.label_names or ())}. Leave out --grades.")
    series = len(model.preprocessing.input_size) == 4
    return given.model_copy(update={"series": series, "task": model.task if keeps_head else given.task})
