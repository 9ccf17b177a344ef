"""The models that a soup is compared with, as plain timm folders."""

import shutil
from pathlib import Path

from safetensors.torch import load_file

from tests.support import files

STATISTICS = "batchnorm.safetensors"


def as_compared(soup, folder):
    """Each ingredient's path, and a copy of it with the BatchNorm statistics that the soup keeps for it."""
    stored = load_file(soup.folder / STATISTICS) if (soup.folder / STATISTICS).exists() else {}
    copies = {}
    for item in soup.candidates:
        copies[Path(item.name)] = copy = shutil.copytree(item.name, folder / item.digest)
        prefix = f"{item.digest}/"
        with files.editing(copy / files.WEIGHTS) as state:
            state |= {key.removeprefix(prefix): value for key, value in stored.items() if key.startswith(prefix)}
    return copies


def spoilt(snapshot, folder):
    """Good weights with useless statistics, as after training with frozen or unsynchronised norms."""
    with files.editing(files.foreign(snapshot, folder) / files.WEIGHTS) as state:
        state |= {key: tensor + 3 for key, tensor in state.items() if key.endswith("running_mean")}
    return folder
