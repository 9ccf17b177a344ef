"""Files of weights. Errors leave out the path: the caller names the source, and some reasons are published."""

import argparse
import datetime
import hashlib
import json
import re
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from soup_hub.errors import SoupError
from soup_hub.models.adapters import PREFIX, A, adapted_layers, fingerprint, own_tensors
from soup_hub.models.averaging import State
from soup_hub.models.building import head_keys
from soup_hub.store.adapter_config import BaseName, dump_adapter_config
from soup_hub.store.config import ModelConfig, dump_config, dump_soup_config
from soup_hub.store.disk import file_digest, is_utf8
from soup_hub.store.files import ADAPTER, ADAPTER_CONFIG, CONFIG, LOCAL_BASE, WEIGHTS, weights_file
from soup_hub.store.results import Cutoff

BASE_NOTE = "base_fingerprint"  # in the metadata of our adapters

_LFS_POINTER = b"version https://git-lfs"
_NUMPY_BUILDERS: list[Any] = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]]

# Plain data that training scripts save beside the weights. A pair also gives the name that a pickle uses, which
# depends on the NumPy, the Python and the operating system that wrote it.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    types.SimpleNamespace,
    datetime.date,
    datetime.datetime,
    datetime.timedelta,
    datetime.timezone,
    range,
    np.dtype,
    np.ndarray,
    *{type(np.dtype(code)) for code in "?SU" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
    *[
        (builder, f"numpy.{core}.multiarray.{builder.__name__}")
        for builder in _NUMPY_BUILDERS
        for core in ("core", "_core")
    ],
    *[
        (pure, f"{module}.{name}")
        for pure in (PurePosixPath, PureWindowsPath)
        for name in (pure.__name__, pure.__name__.removeprefix("Pure"))
        for module in ("pathlib", "pathlib._local")
    ],
]

_RESAVE = "load it where it was trained and save it again with torch.save(model.state_dict(), 'weights.pth')"


def _check_present(path: Path) -> None:
    """Name the ways in which a file can stand where weights should be and hold none."""
    try:
        with path.open("rb") as handle:
            opening = handle.read(len(_LFS_POINTER))
    except OSError as error:
        raise SoupError(f"the weights file cannot be opened: {error.strerror}") from error
    if not opening:
        raise SoupError("the weights file is empty; copy or download it again")
    if opening == _LFS_POINTER:
        raise SoupError("the weights file is a Git LFS pointer, not the weights; run `git lfs pull` to fetch them")


def read_pickle(path: Path) -> object:
    """What `torch.save` wrote, without running any of it."""
    _check_present(path)
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # damaged bytes make the unpickler fail with errors of any type
        if needed := re.search(r"GLOBAL ([\w.]+)", str(error)):
            reason = f"the file holds a pickled Python object ({needed[1]}), and loading that could run code"
            raise SoupError(f"{reason}. If you trust it, {_RESAVE}") from error
        if "TorchScript" in str(error):
            raise SoupError(f"the file is a TorchScript program, not weights. If you trust it, {_RESAVE}") from error
        raise SoupError(
            f"the file is truncated or is not a plain PyTorch checkpoint. Copy it again, or {_RESAVE}"
        ) from error


def read_safetensors(path: Path) -> dict[str, torch.Tensor]:
    with _reading(path):
        return load_file(path)


def read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Each tensor's shape, from the header alone."""
    with _reading(path), safe_open(path, framework="pt") as file:
        return {key: tuple(file.get_slice(key).get_shape()) for key in file.offset_keys()}


def read_metadata(path: Path) -> dict[str, str]:
    with _reading(path), safe_open(path, framework="pt") as file:
        return file.metadata() or {}


def read_ties(path: Path) -> dict[str, str]:
    """`save_model` keeps one of the tensors that share memory. This maps the other names to the one that it kept."""
    kept = read_shapes(path)
    return {name: other for name, other in read_metadata(path).items() if other in kept}


def is_finite(tensor: torch.Tensor) -> bool:
    # Any NaN or infinity reaches the sum, which is far cheaper than a mask. Finite values can overflow it too.
    return not tensor.is_floating_point() or bool(tensor.sum().isfinite() or tensor.isfinite().all())


def check_finite(state: State) -> None:
    for key, tensor in state.items():
        if not tensor.is_meta and not is_finite(tensor):  # a header has no values
            fault = "NaN" if tensor.isnan().any() else "infinite"
            raise SoupError(f"tensor {key} holds {fault} values, as after training diverges; use an earlier checkpoint")


def write_safetensors(path: Path, state: State) -> None:
    # Not save_file, which ignores the umask and reports a full disk as a SafetensorError.
    path.write_bytes(as_safetensors(state))


def state_digest(state: State) -> str:
    """That of these weights in a model folder, so that devices, wrappers and names make no difference."""
    return hashlib.sha256(as_safetensors(state)).hexdigest()


def as_safetensors(state: State, note: tuple[str, str] = ("format", "pt")) -> bytes:
    """Equal tensors give equal bytes, whatever their order, device, memory layout or sharing."""
    packed: dict[str, torch.Tensor] = {}
    storages: set[int] = set()
    for key, tensor in state.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        packed[key] = tensor.clone() if storage in storages else tensor  # the format has no tied tensors
        storages.add(storage)
    return save(packed, metadata=dict([note]))  # several would come in any order


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    _check_present(path)
    if not is_utf8(path):
        raise SoupError("the path of the weights is not valid UTF-8, which safetensors needs; rename or move them")
    try:
        yield
    except SafetensorError as error:
        raise SoupError(
            f"the weights file is truncated or is not in safetensors format ({error}); copy or download it again"
        ) from error


def write_model(folder: Path, config: ModelConfig, state: State, base: BaseName | None = None) -> str:
    """Fill a new folder with a plain timm model, or an adapter to a `base`. Returns the digest of the weights."""
    folder.mkdir()
    (folder / CONFIG).write_bytes(dump_config(config))
    if base:
        _write_adapter(folder, config, state, base)
    else:
        write_safetensors(folder / WEIGHTS, state)
    return file_digest(weights_file(folder))


def _write_adapter(folder: Path, config: ModelConfig, state: State, base: BaseName) -> None:
    own = {PREFIX + key: tensor for key, tensor in own_tensors(state, config).items()}
    (folder / ADAPTER).write_bytes(as_safetensors(own, (BASE_NOTE, fingerprint(state, config))))
    layers, heads = sorted(adapted_layers(state)), sorted({key.rpartition(".")[0] for key in head_keys(config)})
    (folder / ADAPTER_CONFIG).write_bytes(dump_adapter_config(base, len(state[layers[0] + A]), layers, heads))
    if base.local:
        (folder / LOCAL_BASE).write_text(json.dumps({"path": str(base.local)}) + "\n", encoding="ascii")


def write_soup_model(
    folder: Path, config: ModelConfig, state: State, cutoff: Cutoff | None, base: BaseName | None = None
) -> str:
    """As `write_model`, with a config that needs no record beside it."""
    digest = write_model(folder, config, state, base)
    (folder / CONFIG).write_bytes(dump_soup_config(config, cutoff, digest))
    return digest
