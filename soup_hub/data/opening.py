"""From what a user passes as the data set to a cohort."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from soup_hub.data.cohort import PATIENT_FOLDER, Cohort, group_kind
from soup_hub.data.files import FileReader, are_volumes, is_sample, walk, without_masks
from soup_hub.data.folders import list_tables, list_tree, metadata_tables
from soup_hub.data.hashing import hash_files
from soup_hub.data.listing import Listing, build_cohort
from soup_hub.data.naming import first_few, fold, split_word
from soup_hub.data.tables import TABLE_SUFFIXES
from soup_hub.data.trees import LEVEL_PREFIX
from soup_hub.errors import SoupError

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

logger = logging.getLogger("soup_hub")

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_MAYBE_PATIENT = re.compile(rf"^{LEVEL_PREFIX}\d+$|patient|subj|participant|case|slide|lesion|study|mrn|(^p?|[ _])id$")


def open_cohort(
    dataset: "str | os.PathLike[str] | Dataset | DatasetDict | Cohort",
    *,
    image_column: str | None = None,
    label_column: str | None = None,
    dataset_config: str | None = None,
    group_column: str = "auto",
) -> Cohort:
    """Open a Hub data set, a folder, a table, a Parquet file or a `datasets` object. No image is decoded."""
    if isinstance(dataset, Cohort):
        return dataset
    if isinstance(dataset, str) and (hub_id := _hub_id(dataset)):
        from soup_hub.data.hub import load_from_hub

        content, license = load_from_hub(hub_id, dataset_config)
        if isinstance(content, Path):
            listing = _list_path(content, image_column, label_column, dataset_config)
        else:
            listing = _list_object(content, image_column, label_column)
        cohort = replace(build_cohort(listing), hub_id=hub_id, config_name=dataset_config, license=license)
    elif isinstance(dataset, str | os.PathLike):
        path = Path(os.fspath(dataset).removeprefix("local-dir:")).expanduser()
        if dataset == "" or not path.exists():
            raise SoupError(
                f"There is no folder or file {str(dataset)!r}. For a data set on the Hub, write hf-hub:OWNER/NAME."
            )
        cohort = build_cohort(_list_path(path, image_column, label_column, dataset_config))
    else:
        cohort = build_cohort(_list_object(dataset, image_column, label_column))
    cohort = cohort.regrouped(group_column)
    if fold(group_column) == "auto":
        note_grouping(cohort)
    return cohort


def open_files(paths: Iterable[str | os.PathLike[str]]) -> Cohort:
    """Unlabelled samples in the order given, named as typed. A folder stands for its images, sorted."""
    names: list[str] = []
    for typed in [os.fspath(path) for path in paths]:
        if Path(typed).is_dir():
            found = without_masks([parts for parts in walk(Path(typed)) if is_sample(parts[-1])])
            if not found:
                raise SoupError(f"{typed} holds no images or NIfTI volumes.")
            names += ["/".join((typed.rstrip("/"), *parts)) for parts in found]
        else:
            names.append(typed)
    if not names:
        raise SoupError("No files were given. Name at least one image, volume or folder.")
    return Cohort(
        ids=hash_files(names),
        labels=np.full(len(names), -1, dtype=np.int64),
        label_names=(),
        names=np.array(names, dtype=str),
        splits=np.full(len(names), ""),
        reader=FileReader([str(Path(name).absolute()) for name in names]),
        positions=np.arange(len(names)),
        volumes=are_volumes(names),
    )


def _hub_id(name: str) -> str | None:
    """A path can name a hospital or a patient, so whatever looks like a mistyped one stays on this machine."""
    if name.startswith("hf-hub:"):
        return name.removeprefix("hf-hub:")
    looks_local = name.lower().endswith(TABLE_SUFFIXES) or Path(name.partition("/")[0]).exists()
    return name if _HUB_ID.fullmatch(name) and not looks_local else None


def _list_path(path: Path, image_column: str | None, label_column: str | None, config: str | None) -> Listing:
    if config is not None:
        if not (path / config).is_dir():
            raise SoupError(f"{path} has no subfolder {config!r}. Leave out --dataset-config.")
        path = path / config
    if path.is_file():
        if path.suffix.lower() == ".parquet" and (
            listing := _list_parquet(path.parent, [path], image_column, label_column)
        ):
            return listing
        if not path.name.lower().endswith((*TABLE_SUFFIXES, ".txt")):
            raise SoupError(f"{path} is not a table or a Parquet file. Pass the folder of images; unpack an archive.")
        return list_tables(path.parent, walk(path.parent), [(path.name,)], image_column, label_column)

    if (path / "dataset_dict.json").exists() or ((path / "state.json").exists() and any(path.glob("*.arrow"))):
        import datasets

        return _list_object(datasets.load_from_disk(str(path)), image_column, label_column)
    files = walk(path)
    parquet = [path.joinpath(*parts) for parts in files if parts[-1].lower().endswith(".parquet")]
    if parquet and (listing := _list_parquet(path, parquet, image_column, label_column)):
        return listing
    if tables := metadata_tables(files):
        return list_tables(path, files, tables, image_column, label_column)
    return list_tree(path, files, label_column)


def _list_parquet(root: Path, files: list[Path], image_column: str | None, label_column: str | None) -> Listing | None:
    from soup_hub.data.arrow import holds_samples, list_parquet

    files = [file for file in files if holds_samples(file)]
    configs = {"/".join(part for part in file.relative_to(root).parts[:-1] if not split_word(part)) for file in files}
    if len(configs) > 1:
        raise SoupError(
            f"{root} holds Parquet files in several folders: {first_few(name or '.' for name in sorted(configs))}. "
            "Choose one with --dataset-config."
        )
    return list_parquet(root, files, image_column, label_column) if files else None


def _list_object(dataset: Any, image_column: str | None, label_column: str | None) -> Listing:
    import datasets

    from soup_hub.data.arrow import list_datasets

    splits = dataset if isinstance(dataset, Mapping) else {"": dataset}
    for split in splits.values():
        if not isinstance(split, datasets.Dataset):
            raise SoupError(
                f"A {type(split).__name__} cannot be used as a data set. "
                "Pass a path, a Hub id, or a Dataset or DatasetDict that was loaded without streaming."
            )
    return list_datasets(splits, image_column, label_column)


def note_grouping(cohort: Cohort) -> None:
    """Say so wherever the default had to guess, or may have missed the patients."""
    if cohort.group_column == PATIENT_FOLDER:
        logger.warning(
            "Taking the folders %s for patients, and keeping each in one split. To change that, pass --group-column.",
            first_few(np.unique(cohort.column(PATIENT_FOLDER)), 3),
        )
    elif cohort.group_column is None or group_kind(cohort.group_column) == "slide":
        units = len(cohort if cohort.groups is None else np.unique(cohort.groups))
        suspects = [
            f"{name} ({first_few(distinct, 2)})"
            for name, values in cohort.columns.items()
            if _MAYBE_PATIENT.search(name) and 1 < len(distinct := np.unique(values)) < units
        ]
        if suspects:
            logger.warning(
                "No patient column was recognised, so one patient's images can fall into several splits, which "
                "inflates scores. If one of these names the patient, pass it as --group-column: %s.",
                "; ".join(suspects),
            )
