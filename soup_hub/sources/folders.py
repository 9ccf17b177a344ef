"""The models that a local folder holds."""

import re
from pathlib import Path

from soup_hub.data.naming import natural_key
from soup_hub.sources.checkpoints import SUFFIXES
from soup_hub.store.files import CONFIG, PICKLED_WEIGHTS, SOUP_INDEX, WEIGHTS

# What Trainer and Accelerate save beside the weights. Some of it cannot be read without running code.
_TRAINING_STATE = re.compile(
    r"(optimi[sz]er|optim|(lr_)?scheduler|(grad_)?scaler|rng_state|random_states|training_args|sampler)([_.-]|\d)", re.I
)
_TRAINER_STEP = re.compile(r"checkpoint-\d+")


def checkpoints_in(folder: Path) -> list[Path]:
    """Its checkpoint files and model folders, with numbers in their natural order."""
    found = [
        path
        for path in folder.iterdir()
        if not path.name.startswith(".")
        and (_is_model_folder(path) if path.is_dir() else path.name.lower().endswith(SUFFIXES))
        and not _TRAINING_STATE.match(path.name)
    ]
    return sorted(found, key=lambda path: (natural_key(path.name.lower())[0], path.name))


def trainer_steps(folder: Path) -> list[Path]:
    return [path for path in checkpoints_in(folder) if _TRAINER_STEP.fullmatch(path.name)]


def has_timm_config(folder: Path) -> bool:
    """A training script may well keep its own settings under the same name."""
    content = (folder / CONFIG).read_bytes() if (folder / CONFIG).is_file() else b""
    return b'"architecture"' in content and any(key in content for key in (b'"pretrained_cfg"', b'"timm_wrapper"'))


def own_weights(folder: Path) -> str | None:
    """The file that goes with the folder's config."""
    if (folder / CONFIG).is_file() and (folder / WEIGHTS).is_file():
        return WEIGHTS
    return PICKLED_WEIGHTS if (folder / PICKLED_WEIGHTS).is_file() and has_timm_config(folder) else None


def weights_in(folder: Path) -> Path:
    return folder / (WEIGHTS if (folder / WEIGHTS).is_file() else PICKLED_WEIGHTS)


def _is_model_folder(folder: Path) -> bool:
    """A soup is left out: it may be the output of the last brew of this very folder."""
    return weights_in(folder).is_file() and not (folder / SOUP_INDEX).exists()
