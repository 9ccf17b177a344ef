"""The names of the files in a run's or a soup's folder, and reading and writing the two records."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from soup_hub.errors import SoupError, describe_invalid
from soup_hub.store.base import FORMAT_VERSION, check_format
from soup_hub.store.results import SPARSE
from soup_hub.store.runs import RunRecord
from soup_hub.store.soups import SoupRecord

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PICKLED_WEIGHTS = "pytorch_model.bin"  # read only from a local folder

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
# The Hub tags by which discovery knows our repos.
RUN_TAG = "soup-hub-run"
SOUP_TAG = "soup-hub-soup"
ARCHITECTURE_TAG = "soup-hub-arch-{}"
Index = TypeVar("Index", RunRecord, SoupRecord)
_FAULT_LENGTH = 600  # characters


@contextmanager
def parsing(name: str, content: bytes) -> Iterator[Any]:
    """Yield a file's JSON, and report as malformed whatever the block cannot make sense of."""
    try:
        # Unlike json.loads, this parser refuses more than 200 levels of nesting instead of running out of stack.
        yield from_json(content.decode(json.detect_encoding(content)))
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError) as error:
        fault = describe_invalid(error) if isinstance(error, ValidationError) else str(error)
        raise SoupError(f"{name} is malformed: {fault[:_FAULT_LENGTH]}") from error


def parse_record(kind: type[Index], content: bytes) -> Index:
    name = RUN_INDEX if kind is RunRecord else SOUP_INDEX
    with parsing(name, content) as document:
        check_format(document, name, FORMAT_VERSION)
        data = document["data"]
        data["reads_short_splits"] = document.get("format_version", FORMAT_VERSION) >= 3
        if data.get("roles") is None:
            group_column = data.get("group_column") or ("none" if data.get("groups_declined") else None)
            data["roles"] = {"group_column": group_column, "plain_layout": True, "literal": True}
        return kind.model_validate(document)


def dump_record(record: RunRecord | SoupRecord) -> bytes:
    """A record of an earlier format keeps that format's keys."""
    earlier, context = record.format_version < FORMAT_VERSION, SPARSE if record.format_version > 1 else None
    return record.model_dump_json(indent=1, exclude_unset=earlier, context=context).encode() + b"\n"
