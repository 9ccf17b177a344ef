"""The names of the files that we write, and reading and writing the two records and the sample hashes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ValidationError
from pydantic_core import from_json
from safetensors import SafetensorError

from soup_hub.errors import SoupError, describe_invalid
from soup_hub.store.disk import write_bytes
from soup_hub.store.migrations import RUN_MIGRATIONS, SOUP_MIGRATIONS, migrate
from soup_hub.store.results import SPARSE
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import SoupRecord

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PICKLED_WEIGHTS = "pytorch_model.bin"  # read only from a local folder
# An adapter has these in place of `WEIGHTS`. The last says where a local base model is, and is never pushed.
ADAPTER, ADAPTER_CONFIG, LOCAL_BASE = "adapter_model.safetensors", "adapter_config.json", "base.json"

RUN_INDEX = "run.json"
SOUP_INDEX = "soup.json"
CARD = "README.md"
LOGITS = "logits.safetensors"  # float32 validation logits, keyed by snapshot name
STATISTICS = "batchnorm.safetensors"  # those of a soup's refreshed candidates, keyed `digest/tensor`
SAMPLES = "samples.safetensors"  # sample hashes; pushed only on request
GROUPS = "groups.safetensors"  # hashed patient ids; never pushed
# In the folder of a cross-validation.
FOLDS_INDEX = "folds.json"
FOLD_RUN = "fold-{}"
FINAL_RUN = "all-patients"
SOUP_FOLDER = "soup"  # the final model's, and each fold's inside its run
PREDICTIONS = "predictions.csv"
HELD_OUT = "held-out.safetensors"  # in a fold: what the models that its soup is compared with predicted
# In a site's folder in a federation, whose joint model is in `SOUP_FOLDER`.
SITE_INDEX = "site.json"
JOINED = "joined.json"  # a run's record, for the data that the site joined with
JOINT_INDEX = "joint.json"  # beside the joint model
# All that a site's place in the exchange holds, in a folder for each step.
MANIFEST, TENSORS = "manifest.json", "tensors.safetensors"
# In the folder of a report.
REPORT = "report.md"
REPORT_INDEX = "report.json"
# The Hub tags by which discovery knows our repos.
RUN_TAG = "soup-hub-run"
SOUP_TAG = "soup-hub-soup"
JOINT_TAG = "soup-hub-joint"
ARCHITECTURE_TAG = "soup-hub-arch-{}"

Index = TypeVar("Index", RunRecord, SoupRecord)
Hashes = NDArray[np.uint64]
NO_HASHES: Hashes = np.empty(0, np.uint64)
_FAULT_LENGTH = 600  # characters


def weights_file(folder: Path) -> Path:
    """That of a model folder, which may hold an adapter."""
    return folder / (ADAPTER if (folder / ADAPTER).is_file() and not (folder / WEIGHTS).exists() else WEIGHTS)


@contextmanager
def parsing(name: str, content: bytes) -> Iterator[Any]:
    """Yield a file's JSON, and report as malformed whatever the block cannot make sense of."""
    try:
        # Unlike json.loads, this parser refuses more than 200 levels of nesting instead of running out of stack.
        yield from_json(content.decode(json.detect_encoding(content)))
    except KeyError as error:
        raise SoupError(f"{name} is malformed: it lacks {str(error)[:_FAULT_LENGTH]}") from error
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError) as error:
        fault = describe_invalid(error) if isinstance(error, ValidationError) else str(error)
        raise SoupError(f"{name} is malformed: {fault[:_FAULT_LENGTH]}") from error


def parse_record(kind: type[Index], content: bytes) -> Index:
    name, migrations = (RUN_INDEX, RUN_MIGRATIONS) if kind is RunRecord else (SOUP_INDEX, SOUP_MIGRATIONS)
    with parsing(name, content) as document:
        migrate(document, name, migrations)
        return kind.model_validate(document)


def dump_record(record: RunRecord | SoupRecord) -> bytes:
    return record.model_dump_json(indent=1, context=SPARSE).encode() + b"\n"


@dataclass(frozen=True)
class StoredHashes:
    """Each maps `train`, `validation`, `test`, `trained` and `selected` to hashes. A repo has no `groups`.

    `samples` also has `cleared`, and `groups` has `fingerprints` for the samples in `fingerprinted`.
    """

    samples: Mapping[str, Hashes]
    groups: Mapping[str, Hashes]


def write_hashes(folder: Path, hashes: StoredHashes) -> None:
    for name, arrays in ((SAMPLES, hashes.samples), (GROUPS, hashes.groups)):
        write_bytes(folder / name, safetensors.numpy.save(dict(arrays)))


def read_hashes(samples: Path, groups: Path | None) -> StoredHashes:
    return StoredHashes(_read_arrays(samples), _read_arrays(groups) if groups else {})


def _read_arrays(file: Path) -> dict[str, Hashes]:
    try:
        arrays = safetensors.numpy.load(file.read_bytes())
    except (SafetensorError, KeyError) as error:
        raise SoupError(f"{file.name} is malformed: {error}") from error
    if not {"trained", "selected"} <= arrays.keys() or any(
        a.dtype != np.uint64 or a.ndim != 1 for a in arrays.values()
    ):
        raise SoupError(f"{file.name} is malformed: it does not hold lists of hashes")
    return arrays
