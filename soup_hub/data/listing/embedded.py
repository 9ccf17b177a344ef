"""Data sets whose rows hold the images: Parquet files and `datasets` objects. No image is decoded here."""

import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from PIL import Image

from soup_hub.data.cohort import hash_bytes
from soup_hub.data.disk_buffer import DiskBuffer
from soup_hub.data.images.dicom import is_dicom, read_tags, tag_columns
from soup_hub.data.images.in_memory import as_numpy, channels_last, encode, loaded
from soup_hub.data.images.nifti import is_volume
from soup_hub.data.listing import Listing, SplitCheck
from soup_hub.data.listing.sample_files import read_file
from soup_hub.data.listing.sample_tables import as_columns, cell_text, flattened
from soup_hub.data.naming import find_column, require_column, split_word
from soup_hub.errors import SoupError, first_few
from soup_hub.progress import bar

_BATCH_ROWS = 32


class Row(NamedTuple):
    name: str
    split: str
    file_name: str
    cells: Mapping[str, str]
    image: Any
    folder: Path = Path()  # what a relative path in `image` starts from


@dataclass(frozen=True)
class _Shard:
    split: str
    title: str  # what its rows are called in messages
    rows: int
    schema: pa.Schema
    class_names: Mapping[str, Sequence[str]]  # by ClassLabel column
    batches: Iterable[Any]
    folder: Path = Path()


def list_rows(rows: Iterable[Row], count: int, reader: Callable[[int], bytes] | None = None) -> Listing:
    """Unless a `reader` can fetch them again, the encoded images are copied to a buffer."""
    if not count:
        raise SoupError("The data set has no rows.")
    buffer = None
    if reader is None:
        buffer = DiskBuffer(count)
        reader = buffer.read
    listed, ids, volumes = [], [], False
    for position, row in enumerate(bar(rows, total=count, desc="Hashing", unit="sample")):
        try:
            content = _content(row.image, row.folder)
        except (SoupError, OSError) as error:
            raise SoupError(f"The image of {row.name} cannot be used: {error}.") from error
        if buffer is not None:
            buffer.write(position, content)
        listed.append(row._replace(image=None))
        ids.append(hash_bytes(content))
        volumes = volumes or is_volume(content)
    return Listing(
        ids=np.array(ids, dtype=np.uint64),
        names=[row.name for row in listed],
        splits=[row.split for row in listed],
        columns=as_columns([row.cells for row in listed], blank=""),
        reader=reader,
        volumes=volumes,
        file_names=[row.file_name for row in listed],
        tags=_tags(reader, len(listed)),
    )


def image_column(columns: Sequence[str], with_images: Sequence[str], requested: str | None) -> str | None:
    """The requested one if it holds images; without a request, the only such column or the one with a usual name."""
    if requested is not None:
        name = require_column(columns, requested)
        return name if name in with_images else None
    if len(with_images) < 2:
        return next(iter(with_images), None)
    if usual := find_column(with_images, ["image", "img", "nifti", "volume"]):
        return usual
    raise SoupError(f"Several columns hold images: {', '.join(with_images)}. Choose with --image-column.")


def list_parquet(root: Path, files: Sequence[Path], requested: str | None, check_splits: SplitCheck) -> Listing | None:
    """None if they are only tables, without images."""
    shards = [shard for file in files if _image_columns((shard := _parquet_shard(root, file)).schema)]
    configs = {"/".join(part for part in Path(shard.title).parts[:-1] if not split_word(part)) for shard in shards}
    if len(configs) > 1:
        raise SoupError(
            f"{root} holds Parquet files in several folders: {first_few(name or '.' for name in sorted(configs))}. "
            "Choose one with --dataset-config."
        )
    if any(shard.split for shard in shards):  # then the other files are splits too, by names of their own
        stems = (re.sub(r"[-_]?\d+(-of-.*)?$", "", Path(shard.title).stem) for shard in shards)
        shards = [replace(shard, split=shard.split or stem) for shard, stem in zip(shards, stems, strict=True)]
    return _list_shards(shards, requested, check_splits) if shards else None


def list_datasets(splits: Mapping[str, Any], requested: str | None, check_splits: SplitCheck) -> Listing:
    """`splits` maps names to `datasets.Dataset`s, which are read again by row when a sample is needed."""
    shards, sources = [], []
    for split, dataset in splits.items():
        schema, names = dataset.data.schema, _class_names(dataset.features.to_dict())
        batches = dataset.with_format("arrow").iter(_BATCH_ROWS)
        shards.append(_Shard(str(split), str(split), len(dataset), schema, names, batches))
        sources.append(dataset.select_columns([_required_image_column(schema, requested)]).with_format("arrow"))
    return _list_shards(shards, requested, check_splits, partial(_read_row, sources))


def _read_row(sources: Sequence[Any], position: int) -> bytes:
    for source in sources:
        if position < len(source):
            return _content(source[position].column(0)[0].as_py(), Path())
        position -= len(source)
    raise IndexError(position)


def _list_shards(
    shards: Sequence[_Shard],
    requested: str | None,
    check_splits: SplitCheck,
    reader: Callable[[int], bytes] | None = None,
) -> Listing:
    check_splits([shard.split for shard in shards])
    rows = (row for shard in shards for row in _rows(shard, requested))
    listing = list_rows(rows, sum(shard.rows for shard in shards), reader)
    class_names = {
        key: list(dict.fromkeys(name for shard in shards for name in shard.class_names.get(key, ())))
        for key in listing.columns
    }
    return replace(listing, class_names={key: order for key, order in class_names.items() if order})


def _rows(shard: _Shard, requested: str | None) -> Iterator[Row]:
    column, with_images = _required_image_column(shard.schema, requested), _image_columns(shard.schema)
    wanted = [name for name in shard.schema.names if name == column or name not in with_images]
    for number, record in enumerate(record for batch in shard.batches for record in batch.select(wanted).to_pylist()):
        image = record.pop(column)
        file_name = Path(image.get("path") or "").name if isinstance(image, dict) else ""
        name = f"{shard.title} row {number}".strip() + (f" ({file_name})" if file_name else "")
        cells = {key: cell_text(_with_class_names(key, value, shard)) for key, value in flattened(record).items()}
        yield Row(name, shard.split, file_name, cells, image, shard.folder)


def _class_names(features: Mapping[str, Any]) -> dict[str, Sequence[str]]:
    """Of every ClassLabel, also one that is nested or in a list."""
    flat = flattened({key: kind[0] if isinstance(kind, list) else kind for key, kind in features.items()})
    return {
        re.sub(r"(\.feature)*\.names$", "", key): names
        for key, names in flat.items()
        if key.endswith(".names") and isinstance(names, list)
    }


def _with_class_names(key: str, value: Any, shard: _Shard) -> Any:
    """Each split is read through its own names: one that lacks a class numbers the rest differently."""
    if (names := shard.class_names.get(key)) is None or value is None:
        return value
    if isinstance(value, list):
        return [_with_class_names(key, item, shard) for item in value]
    if value >= len(names):
        raise SoupError(f"Column {key!r} holds {value}, but names only {len(names)} classes.")
    return names[value] if value >= 0 else None


def _content(image: Any, folder: Path) -> bytes:
    """Of bytes, a path, a dict with either, a Pillow image or an array."""
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("path")
    if image is None or isinstance(image, bytes):
        return image or b""
    if not isinstance(image, str | os.PathLike):
        return encode(loaded(image) if isinstance(image, Image.Image) else channels_last(as_numpy(image)))
    # `datasets` would unzip a .nii.gz, which would give it another id than it has in a folder.
    path = re.sub(r"^gzip://.*?::", "", os.fspath(image))
    if "://" not in path:
        return read_file(folder / path)
    from datasets.utils.file_utils import xopen

    with xopen(path, "rb") as handle:
        return handle.read()


def _image_columns(schema: pa.Schema) -> list[str]:
    return [
        field.name
        for field in schema
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]


def _required_image_column(schema: pa.Schema, requested: str | None) -> str:
    if (column := image_column(schema.names, _image_columns(schema), requested)) is None:
        which = f"Column {requested!r} holds no" if requested else f"No column ({', '.join(schema.names)}) holds"
        raise SoupError(f"{which} images or volumes. For a column of paths, use `cast_column(NAME, datasets.Image())`.")
    return column


def _parquet_shard(root: Path, file: Path) -> _Shard:
    relative = file.relative_to(root)
    with _open_parquet(file) as parquet:
        schema, rows = parquet.schema_arrow, parquet.metadata.num_rows
    features = json.loads((schema.metadata or {}).get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    split = next(filter(split_word, [*relative.parts[:-1], *re.split(r"[\W_]+", relative.stem)]), "")
    return _Shard(split, relative.as_posix(), rows, schema, _class_names(features), _parquet_batches(file), file.parent)


def _parquet_batches(file: Path) -> Iterator[Any]:
    with _open_parquet(file) as parquet:
        yield from parquet.iter_batches(_BATCH_ROWS, use_threads=False)


@contextmanager
def _open_parquet(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise SoupError(f"{file} cannot be read as Parquet: {error} Copy or download it again.") from error


def _tags(reader: Callable[[int], bytes], count: int) -> dict[str, NDArray[np.str_]]:
    """If the samples are DICOM files."""
    if not (count and is_dicom(reader(0))):
        return {}
    return tag_columns([read_tags(io.BytesIO(reader(row))) for row in range(count)])
