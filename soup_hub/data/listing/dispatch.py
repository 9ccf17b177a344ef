"""From what a user passes as the data set to a listing."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from soup_hub.data.listing import Listing, SplitCheck
from soup_hub.data.listing.image_folders import list_folder
from soup_hub.data.listing.sample_files import walk
from soup_hub.data.listing.sample_tables import TABLE_SUFFIXES
from soup_hub.errors import SoupError
from soup_hub.options.data import Roles

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def list_data(dataset: Any, roles: Roles, config: str | None, check_splits: SplitCheck) -> Listing:
    """A Hub data set, a folder, a table, a Parquet file, a DataFrame or a `datasets` object."""
    if isinstance(dataset, str) and (hub_id := _hub_id(dataset)):
        from soup_hub.data.listing.hub_datasets import load_from_hub

        content, license = load_from_hub(hub_id, config, check_splits)
        listing = list_data(content, roles, config, check_splits)
        return replace(listing, hub_id=hub_id, config_name=config, license=license)
    if not isinstance(dataset, str | os.PathLike):
        return _list_object(dataset, roles, check_splits)
    path = Path(os.fspath(dataset).removeprefix("local-dir:")).expanduser()
    if dataset == "" or not os.path.exists(path):  # noqa: PTH110  (Path's methods raise on impossible names)
        raise SoupError(
            f"There is no folder or file {str(dataset)!r}. For a data set on the Hub, write hf-hub:OWNER/NAME."
        )
    return _list_path(path, roles, config, check_splits)


def _hub_id(name: str) -> str | None:
    """A path can name a hospital or a patient, so whatever looks like a mistyped one stays on this machine."""
    if name.startswith("hf-hub:"):
        return name.removeprefix("hf-hub:")
    looks_local = name.lower().endswith(TABLE_SUFFIXES) or os.path.exists(name.partition("/")[0])  # noqa: PTH110
    return name if _HUB_ID.fullmatch(name) and not looks_local else None


def _list_path(path: Path, roles: Roles, config: str | None, check_splits: SplitCheck) -> Listing:
    if config is not None:
        if not (path / config).is_dir():
            raise SoupError(f"{path} has no subfolder {config!r}. Leave out --dataset-config.")
        path = path / config
    if (path / "dataset_dict.json").exists() or ((path / "state.json").exists() and any(path.glob("*.arrow"))):
        import datasets

        return _list_object(datasets.load_from_disk(str(path)), roles, check_splits)
    if path.is_file() and not path.name.lower().endswith((*TABLE_SUFFIXES, ".txt")):
        raise SoupError(
            f"{path} is not a table or a Parquet file. Pass the folder of images; unpack an archive, "
            "and cut a whole slide into tiles."
        )
    root, table = (path.parent, (path.name,)) if path.is_file() else (path, None)
    files = [table] if table else walk(root)
    if parquet := [root.joinpath(*parts) for parts in files if parts[-1].lower().endswith(".parquet")]:
        from soup_hub.data.listing.embedded import list_parquet

        if listing := list_parquet(root, parquet, roles.image_column, check_splits):
            return listing
    return list_folder(root, walk(root, quiet=True) if table else files, table, roles)


def _list_object(dataset: Any, roles: Roles, check_splits: SplitCheck) -> Listing:
    import pandas

    if isinstance(dataset, pandas.DataFrame):
        from soup_hub.data.listing.dataframes import list_frame

        return list_frame(dataset, roles)

    import datasets

    from soup_hub.data.listing.embedded import list_datasets

    splits = dataset if isinstance(dataset, Mapping) and dataset else {"": dataset}
    for split in splits.values():
        if not isinstance(split, datasets.Dataset):
            raise SoupError(
                f"A {type(split).__name__} cannot be used as a data set. "
                "Pass a path, a Hub id, one DataFrame, or a Dataset or DatasetDict that was loaded without streaming."
            )
    return list_datasets(splits, roles.image_column, check_splits)
