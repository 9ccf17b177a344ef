"""`export()`: a model for other programs, which is checked against plain timm before it is put in place."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import timm
import torch
from pandas import DataFrame
from PIL import Image
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.exports.onnx import Onnx
from soup_hub.exports.wsinfer import WsInfer
from soup_hub.models.building import build, load_with_timm
from soup_hub.models.weights import write_model
from soup_hub.options.evaluation import ExportOptions
from soup_hub.options.keywords import takes
from soup_hub.processes import join, on_main
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames, text_column
from soup_hub.report.result import Result
from soup_hub.scoring.ensembles import common_labels, open_models
from soup_hub.scoring.passes import true_float32
from soup_hub.scoring.thresholds import decision_rule
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.store.config import ModelConfig
from soup_hub.store.disk import atomic, real_path
from soup_hub.store.results import Threshold

log = logging.getLogger("soup_hub")

TOLERANCE = 1e-3  # of a logit; or of the largest, where that is above 1
_BATCHES = (slice(0, 1), slice(1, 4))  # neither has the size that the model is traced at


class Target(Protocol):
    """A format. Its constructor refuses what it cannot express."""

    files: tuple[str, ...]
    warnings: tuple[str, ...]  # on what it has to leave out

    def write(self, network: nn.Module, folder: Path) -> None: ...

    def load(self, folder: Path) -> Callable[[Sequence[Image.Image], torch.Tensor], torch.Tensor]:
        """As its clients do. The result gives logits, from the images or from the tensors that timm made of them."""


@dataclass(frozen=True, repr=False)
class Export(Result):
    folder: Path
    files: tuple[Path, ...]
    difference: float  # the largest between its logits and timm's, in the check
    threshold: Threshold | None = None  # the soup's; None: the arg max decides
    warnings: tuple[str, ...] = ()

    def describe(self) -> Description:
        lines = [f"On the images of its check, its logits are within {self.difference:.1g} of timm's."]
        if self.threshold and not self.warnings:
            lines.append("Its metadata holds the soup's threshold, which the program that runs it has to apply.")
        return Description("Export", lines, self.warnings).at(f"Wrote {' and '.join(map(str, self.files))}")

    def frames(self) -> Frames:
        yield "files", DataFrame({"file": text_column(map(str, self.files)), "difference": self.difference})


@takes(ExportOptions)
def export(options: ExportOptions) -> Export:
    """Returns the files that were written."""
    join()
    return on_main(lambda: _export(options))


def _export(options: ExportOptions) -> Export:
    folder = Path(options.output)
    if real_path(folder).is_file():
        raise SoupError(f"{folder} is a file. --output names a folder.")
    (model,) = open_models([options.source], GivenSettings.of(options))
    common_labels([model])
    threshold = decision_rule([model])
    target: Target = (Onnx if options.format == "onnx" else WsInfer)(model.config, threshold, options)
    _refuse_to_replace(folder, target.files)

    with tempfile.TemporaryDirectory(prefix="soup_hub-") as scratch:
        draft, plain, state = Path(scratch, "export"), Path(scratch, "timm"), model.read()
        draft.mkdir()
        network = build(model.config).eval().requires_grad_(False)
        network.load_state_dict(state)
        write_model(plain, model.config, state)
        log.info("Exporting %s.", model.shown)
        try:
            target.write(network, draft)
            difference = _check(target, draft, load_with_timm(plain), model.config, options.patch_size)
        except (SoupError, OSError, MemoryError):
            raise
        except Exception as error:  # exporters and runtimes have errors of their own for what they cannot do
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise SoupError(f"{model.config.architecture} cannot be exported as {options.format}: {cause}") from error

        names = sorted(file.name for file in draft.iterdir())
        with ExitStack() as writes:
            for name in names:
                shutil.move(draft / name, writes.enter_context(atomic(folder / name)))
            _refuse_to_replace(folder, names)  # again, as exporting takes a while
    for warning in target.warnings:
        log.warning("%s", warning)
    return Export(folder, tuple(folder / name for name in names), difference, threshold, target.warnings)


def _refuse_to_replace(folder: Path, names: Iterable[str]) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise SoupError(f"{folder} already holds {' and '.join(taken)}. Choose another --output, or make way yourself.")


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
