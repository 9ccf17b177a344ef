"""Listing Parquet files and `datasets` objects, a few rows at a time, without decoding an image."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from soup_hub.data.cohort import hash_bytes
from soup_hub.data.disk_buffer import DiskBuffer
from soup_hub.data.images.nifti import is_volume
from soup_hub.data.listing import Listing, SplitCheck
from soup_hub.data.listing.sample_tables import LONGEST_LIST, as_columns, cell_text, flattened, pick_image_column
from soup_hub.data.naming import require_column, split_word
from soup_hub.errors import SoupError
from soup_hub.progress import bar

_BATCH_ROWS = 32


@dataclass(frozen=True)
class _Shard:
    split: str
    title: str  # what its rows are called in messages
    rows: int
    schema: pa.Schema
    class_names: Mapping[str, Sequence[str]]  # by ClassLabel column
    batches: Iterable[Any]
    folder: Path = Path()  # what its relative paths start from


def holds_samples(file: Path) -> bool:
    """Whether a Parquet file holds images, as opposed to a table of file names."""
    return bool(_sample_columns(_open_parquet(file).schema_arrow))


def list_parquet(root: Path, files: Sequence[Path], image_column: str | None, check_splits: SplitCheck) -> Listing:
    """Parquet cannot be read by row, so the encoded samples are copied to a buffer."""
    splits = [_split_of(file.relative_to(root)) for file in files]
    shards = []
    for file, split in zip(files, splits, strict=True):
        with _open_parquet(file) as parquet:
            schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
        features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
        names = _class_names(features)
        split = split or (re.sub(r"[-_]?\d+(-of-.*)?$", "", file.stem) if any(splits) else "")
        title = file.relative_to(root).as_posix()
        shards.append(_Shard(split, title, rows, schema, names, _parquet_batches(file), file.parent))
    check_splits([shard.split for shard in shards])
    buffer = DiskBuffer(sum(shard.rows for shard in shards))
    return _list(shards, image_column, buffer.read, buffer.write)


def list_datasets(splits: Mapping[str, Any], image_column: str | None) -> Listing:
    """`splits` maps names to `datasets.Dataset`s, which are read again by row when a sample is needed."""
    shards, sources = [], []
    for split, dataset in splits.items():
        schema = dataset.data.schema
        names = _class_names(dataset.features.to_dict())
        batches = dataset.with_format("arrow").iter(_BATCH_ROWS)
        shards.append(_Shard(str(split), str(split), len(dataset), schema, names, batches))
        sources.append(dataset.select_columns([_sample_column(schema, image_column)]).with_format("arrow"))
    return _list(shards, image_column, _DatasetReader(sources), keep=None)


@dataclass(frozen=True)
class _DatasetReader:
    sources: Sequence[Any]

    def __call__(self, position: int) -> bytes:
        for source in self.sources:
            if position < len(source):
                return _content(source[position].column(0)[0].as_py(), Path())
            position -= len(source)
        raise IndexError(position)


def _list(
    shards: Sequence[_Shard],
    image_column: str | None,
    reader: Callable[[int], bytes],
    keep: Callable[[int, bytes], None] | None,
) -> Listing:
    total = sum(shard.rows for shard in shards)
    if not total:
        raise SoupError("The data set has no rows.")
    rows: list[dict[str, str]] = []
    ids: list[int] = []
    names, file_names, splits, volumes = [], [], [], False
    with bar(total=total, desc="Hashing", unit="sample") as progress:
        for shard in shards:
            column, start = _sample_column(shard.schema, image_column), len(ids)
            for batch in shard.batches:
                rows += _rows(batch, shard)
                for value in batch.column(column).to_pylist():
                    path = value.get("path") if isinstance(value, dict) else None
                    name = f"{shard.title} row {len(ids) - start}".strip() + (f" ({Path(path).name})" if path else "")
                    try:
                        content = _content(value, shard.folder)
                    except OSError as error:
                        raise SoupError(f"The file of {name} cannot be opened: {error}.") from error
                    if keep:
                        keep(len(ids), content)
                    volumes = volumes or is_volume(content)
                    ids.append(hash_bytes(content))
                    names.append(name)
                    file_names.append(Path(path or "").name)
                    splits.append(shard.split)
                progress.update(batch.num_rows)
    columns = as_columns(rows, blank="")
    declared = {
        key: list(dict.fromkeys(name for shard in shards for name in shard.class_names.get(key, ()))) for key in columns
    }
    return Listing(
        np.array(ids, dtype=np.uint64),
        names,
        splits,
        columns,
        reader,
        volumes,
        file_names=file_names,
        class_names={key: order for key, order in declared.items() if order},
    )


def _class_names(features: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Of every ClassLabel, also one that is nested or in a list."""
    flat = flattened({key: kind[0] if isinstance(kind, list) else kind for key, kind in features.items()})
    return {
        re.sub(r"(\.feature)*\.names$", "", key): names
        for key, names in flat.items()
        if key.endswith(".names") and isinstance(names, list)
    }


def _rows(batch: Any, shard: _Shard) -> list[dict[str, str]]:
    wanted = [field.name for field in batch.schema if field.name not in _sample_columns(shard.schema)]
    records = [flattened(record) for record in batch.select(wanted).to_pylist()] if wanted else [{}] * batch.num_rows
    return [{key: _cell(key, value, shard) for key, value in record.items()} for record in records]


def _cell(key: str, value: Any, shard: _Shard) -> str:
    if isinstance(value, list):
        return cell_text([_cell(key, item, shard) for item in value[:LONGEST_LIST]])
    if key not in shard.class_names:
        return "" if isinstance(value, bytes | dict) else cell_text(value)
    # Each split is read through its own names: one that lacks a class numbers the rest differently.
    names = shard.class_names[key]
    if value is not None and value >= len(names):
        raise SoupError(f"Column {key!r} holds {value}, but names only {len(names)} classes.")
    return "" if value is None or value < 0 else names[value]


def _content(value: bytes | dict[str, Any] | None, folder: Path) -> bytes:
    if not isinstance(value, dict):
        return value or b""
    if value.get("bytes") is not None or not value.get("path"):
        return value.get("bytes") or b""
    # `datasets` would unzip a .nii.gz, which would give it another id than it has in a folder.
    path = value["path"].partition("::")[2] if value["path"].startswith("gzip://") else value["path"]
    if "://" not in path:
        return (folder / path).read_bytes()
    from datasets.utils.file_utils import xopen

    with xopen(path, "rb") as handle:
        return handle.read()


def _is_binary(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _sample_columns(schema: pa.Schema) -> list[str]:
    return [
        field.name
        for field in schema
        if _is_binary(field.type) or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]


def _sample_column(schema: pa.Schema, requested: str | None) -> str:
    candidates = _sample_columns(schema)
    if requested is not None:
        candidates = [name for name in candidates if name == require_column(schema.names, requested)]
    if not candidates:
        which = f"Column {requested!r} holds no" if requested else f"No column ({', '.join(schema.names)}) holds"
        raise SoupError(f"{which} images or volumes. For a column of paths, use `cast_column(NAME, datasets.Image())`.")
    return pick_image_column(candidates)


def _split_of(relative: Path) -> str:
    tokens = [*relative.parts[:-1], *re.split(r"[\W_]+", relative.stem)]
    return next((token for token in tokens if split_word(token)), "")


def _open_parquet(file: Path) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise SoupError(f"{file} cannot be read as Parquet: {error} Copy or download it again.") from error


def _parquet_batches(file: Path) -> Iterator[Any]:
    with _open_parquet(file) as parquet:
        try:
            yield from parquet.iter_batches(_BATCH_ROWS, use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise SoupError(f"{file} is damaged: {error} Copy or download it again.") from error
