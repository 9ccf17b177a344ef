"""What an export format has to do, and the check of its files against plain timm."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.models.averaging import State
from soup_hub.models.building import build_with, load_with_timm
from soup_hub.models.weights import write_model
from soup_hub.options.evaluation import ExportOptions
from soup_hub.scoring.passes import true_float32
from soup_hub.store.config import ModelConfig

TOLERANCE = 1e-3  # of a logit; or of the largest, where that is above 1
_BATCHES = (slice(0, 1), slice(1, 4))  # neither has the size that the model is traced at


class Target(Protocol):
    """A format. Its constructor refuses what it cannot express."""

    files: tuple[str, ...]
    warnings: tuple[str, ...]  # on what it has to leave out

    def write(self, network: nn.Module, folder: Path) -> None: ...

    def load(self, folder: Path) -> Callable[[Sequence[Image.Image], torch.Tensor], torch.Tensor]:
        """As its clients do. The result gives logits, from the images or from the tensors that timm made of them."""


def write_checked(target: Target, config: ModelConfig, state: State, draft: Path, options: ExportOptions) -> float:
    """Fill `draft`. Returns the largest difference between the export's logits and timm's."""
    network = build_with(config, state).requires_grad_(False)
    with tempfile.TemporaryDirectory(prefix="soup_hub-") as scratch:
        write_model(plain := Path(scratch, "timm"), config, state)
        try:
            target.write(network, draft)
            return _check(target, draft, load_with_timm(plain), config, options.patch_size)
        except (SoupError, OSError, MemoryError):
            raise
        except Exception as error:  # exporters and runtimes have errors of their own for what they cannot do
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise SoupError(f"{config.architecture} cannot be exported as {options.format}: {cause}") from error


@torch.no_grad()
@true_float32()
def _check(target: Target, draft: Path, plain: nn.Module, config: ModelConfig, side: int | None) -> float:
    """The largest difference in a logit. Batches of other sizes show that none was built in."""
    images, inputs = _samples(plain, config, side)
    exported, expected = target.load(draft), plain(inputs)
    found = torch.cat([exported(images[batch], inputs[batch]) for batch in _BATCHES])
    difference = float((found - expected).abs().max())
    if not difference <= TOLERANCE * max(1.0, float(expected.abs().max())):
        raise SoupError(f"The export's logits differ from timm's by {difference:.2g}, so nothing was written.")
    return difference


def _samples(plain: Any, config: ModelConfig, side: int | None) -> tuple[list[Image.Image], torch.Tensor]:
    """Coloured patches with fine grain, on which a wrong crop, filter or normalisation shows."""
    rng, count = np.random.default_rng(0), _BATCHES[-1].stop
    channels, *size = config.preprocessing.input_size
    if len(size) == 3 or channels not in (1, 3):
        return [], torch.from_numpy(rng.standard_normal((count, channels, *size), dtype=np.float32))
    side, images = side or max(size), []
    for _ in range(count):
        patches = Image.fromarray(rng.integers(0, 192, (6, 6, 3), dtype=np.uint8)).resize((side, side))
        images.append(Image.fromarray(np.asarray(patches) // 4 * 3 + rng.integers(0, 64, (side, side, 3), np.uint8)))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
    return images, torch.stack([transform(image.convert("L" if channels == 1 else "RGB")) for image in images])
