"""From whatever names a loop's samples to a data set with their splits. Only hashes of them go into the run."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import DatasetFolder, VisionDataset

from soup_hub.data.cohort import Cohort, hash_bytes
from soup_hub.data.naming import TRAIN, VALIDATION, tidy
from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.data.split_data import SplitData
from soup_hub.data.unlabelled import open_unlabelled
from soup_hub.errors import SoupError, first_few
from soup_hub.integrations.datasets import Samples
from soup_hub.options.checking import is_list
from soup_hub.options.data import ReadingOptions, Roles, SplitSpec
from soup_hub.tasks import TASKS
from soup_hub.tasks.task import Task


def classes_of(samples: Any) -> tuple[str, ...] | None:
    """The names behind the numbers that a data set gives its loop."""
    if isinstance(samples := innermost(samples), Samples | VisionDataset):
        names, change = [*map(str, getattr(samples, "classes", ()))], getattr(samples, "target_transform", None)
        places = [change(at) if change else at for at in range(len(names))]
        if not all(isinstance(each, int) for each in places) or sorted(places) != [*range(len(names))]:
            raise SoupError(
                "The data set's target_transform does more than reorder its classes. Pass the files instead."
            )
        return tuple(names[places.index(at)] for at in range(len(names))) or None
    features = {} if isinstance(samples, pd.DataFrame) else getattr(samples, "features", {})
    return next(
        (tuple(features[key].names) for key in ("label", "labels") if hasattr(features.get(key), "names")), None
    )


def innermost(samples: Any) -> Any:
    while isinstance(samples, Subset | ConcatDataset):
        samples = samples.dataset if isinstance(samples, Subset) else samples.datasets[0]
    return samples


def transform_of(samples: Any) -> Any:
    return samples.transform if isinstance(samples := innermost(samples), Samples | VisionDataset) else None


def loader_of(samples: Any) -> Any:
    """What opens a file in the user's loop, if the data set shows that."""
    return samples.loader if isinstance(samples := innermost(samples), DatasetFolder) else None


def recorded_data(
    train: Any, validation: Any, names: tuple[str, ...], reading: ReadingOptions
) -> tuple[SplitData, Cohort, Cohort]:
    """The data, what is trained on, and what is validated on."""
    is_ours = isinstance(train, Samples) and isinstance(validation, Samples) and train.data is validation.data
    if is_ours and (train.cohort.split_names, validation.cohort.split_names) == ({TRAIN}, {VALIDATION}):
        return train.data, train.cohort, validation.cohort
    parts = [_read(each, names, reading) for each in (train, validation)]
    if any(part.volumes for part in parts):
        raise SoupError("The recorder takes images. For volumes, save checkpoints, and brew those.")
    if not all(part.labelled.any() for part in parts):
        parts = [part.unlabelled() for part in parts]
    data = replace(open_data(_joined(parts, reading.roles)), spec=SplitSpec(given=True))
    return data, data.cohort.split(TRAIN), data.cohort.split(VALIDATION)


def _read(samples: Any, names: tuple[str, ...], reading: ReadingOptions) -> Cohort:
    task = TASKS[reading.roles.task or "classes"]
    if isinstance(samples, Subset) and isinstance(samples.dataset, Samples):
        return samples.dataset.cohort.take(samples.indices)
    if isinstance(samples, Samples):
        return samples.cohort
    if isinstance(samples, torch.utils.data.Dataset):
        images, targets = zip(*_items(samples), strict=True)
        if isinstance(images[0], str):
            return _of_files(images, names, task, targets)
        samples = pd.DataFrame({"image": images, "label": [names[int(each)] for each in targets]})
    elif is_list(samples) and not hasattr(samples, "features"):
        return _of_files(list(samples), names, task)
    return read_cohort(samples, reading, (), "all", names, quiet=True).with_labels(names)


def _items(samples: Any, rows: Sequence[int] | None = None) -> list[tuple[Any, Any]]:
    """Each one's file, or else its image before any transform; and its target."""
    if isinstance(samples, Subset):
        return _items(samples.dataset, samples.indices if rows is None else [samples.indices[row] for row in rows])
    if isinstance(samples, ConcatDataset):
        items: Any = [item for each in samples.datasets for item in _items(each)]
    elif isinstance(samples, DatasetFolder):
        items = [(os.fspath(file), (samples.target_transform or int)(target)) for file, target in samples.samples]
    elif isinstance(samples, VisionDataset):
        items = copy.copy(samples)
        items.transform = items.transforms = None
    else:
        raise SoupError(
            f"A {type(samples).__name__} does not show what its samples are. Pass their files, or a DataFrame."
        )
    return [items[int(row)] for row in (range(len(items)) if rows is None else rows)]


def _of_files(files: Sequence[Any], names: tuple[str, ...], task: Task, targets: Sequence[int] | None = None) -> Cohort:
    """They have labels only if each lies in a folder that is named for one. `brew` finds the patients by the hashes."""
    if not files or not all(isinstance(each, str | os.PathLike) for each in files):
        raise SoupError("A list of samples holds the paths of their files, and at least one.")
    if missing := [os.fspath(each) for each in files if not Path(each).exists()]:
        raise SoupError(
            f"There is no file {first_few(missing, 3)}. Give paths from the working folder, or absolute ones."
        )
    found = open_unlabelled(files)
    folders = [tidy(Path(name).parent.name) for name in found.names]
    if targets is None and task.exclusive and set(folders) <= set(names):
        targets = [names.index(folder) for folder in folders]
    ids = np.array([hash_bytes(found.read(row)) for row in range(len(found))], dtype=np.uint64)
    found = replace(found, ids=ids, names=found.names.astype(str), label_names=names)
    return found if targets is None else replace(found, labels=np.array(targets), label_kind=task)


def _joined(parts: Sequence[Cohort], roles: Roles) -> Cohort:
    """Of how each part was read, only what the user said holds for the whole data that `brew` will get."""
    train, validation = parts
    column = {}
    if train.groups is not None and validation.groups is not None and train.group_column == validation.group_column:
        column = {str(train.group_column): np.concatenate([train.groups, validation.groups])}

    def read(position: int) -> bytes:
        return train.read(position) if position < len(train) else validation.read(position - len(train))

    whole = Cohort(
        ids=np.concatenate([train.ids, validation.ids]),
        labels=np.concatenate([train.labels, validation.labels]),
        names=np.concatenate([train.names, validation.names]),
        label_names=train.label_names,
        splits=np.repeat([TRAIN, VALIDATION], [len(train), len(validation)]),
        reader=read,
        positions=np.arange(len(train) + len(validation)),
        columns=column,
        label_kind=train.label_kind,
    ).regrouped(min(column, default=None))
    whole = replace(whole, roles=roles.model_copy(update={"dicom": train.roles.dicom}))
    return whole.take(np.lexsort([whole.label_texts, whole.ids]))
