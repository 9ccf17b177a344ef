"""Small generated images, folders and cohorts."""

import io
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from soup_hub.data.cohort import Cohort, hash_bytes
from soup_hub.data.listing import Listing
from soup_hub.data.naming import fold
from soup_hub.data.open_data import read_cohort
from soup_hub.data.roles.assigning import build_cohort
from soup_hub.data.roles.patients import named_column
from soup_hub.options.data import ReadingOptions, Roles


def pixels(seed, shape=(12, 16, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def encode(image, format="PNG", **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, format, **options)
    return buffer.getvalue()


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


@cache
def _png_for(name):
    return encode(pixels(hash_bytes(name.encode())))


def write(root: Path, *names: str) -> Path:
    """A different PNG under each name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(_png_for(name))
    return root


def read_quietly(dataset, dataset_config=None, **flags):
    return read_cohort(dataset, ReadingOptions(dataset_config=dataset_config, **flags), quiet=True)


def labels_by_name(cohort):
    labels = [cohort.label_names[label] if label >= 0 else None for label in cohort.labels]
    return dict(zip(cohort.names.tolist(), labels, strict=True))


def by_name(cohort, values):
    return dict(zip(cohort.names.tolist(), values.tolist(), strict=True))


def cohort_of(contents, labels=None, splits=None, volumes=False, **columns) -> Cohort:
    """Rows are named s0, s1, ... in the order given."""
    contents = [content if isinstance(content, bytes) else str(content).encode() for content in contents]
    listing = Listing(
        ids=np.array([hash_bytes(content) for content in contents], dtype=np.uint64),
        names=[f"s{row}" for row in range(len(contents))],
        splits=splits or [""] * len(contents),
        columns={name: list(map(str, values)) for name, values in ({"label": labels} if labels else {}).items()}
        | {name: list(map(str, values)) for name, values in columns.items()},
        reader=contents.__getitem__,
        volumes=volumes,
        file_names=[""] * len(contents),
    )
    return build_cohort(listing, Roles(group_column=named_column(dict.fromkeys(map(fold, columns))) or "none"))


def in_given_order(cohort):
    return np.argsort(cohort.positions)
