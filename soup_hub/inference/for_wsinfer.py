"""WSInfer and QuPath: TorchScript, and a config that can only resize a square RGB patch and normalise it."""

import io
import json
import math
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from timm.data.transforms import str_to_pil_interp
from torch import nn
from torchvision import transforms

from soup_hub.errors import SoupError
from soup_hub.options.exporting import ExportOptions
from soup_hub.records.config import IntensityScale, ModelConfig, Preprocessing
from soup_hub.records.results import Threshold

PROGRAM, SETTINGS = "torchscript_model.pt", "config.json"


class WsInfer:
    files: tuple[str, ...] = (PROGRAM, SETTINGS)

    def __init__(self, config: ModelConfig, threshold: Threshold | None, options: ExportOptions) -> None:
        used = config.preprocessing
        if obstacle := _obstacle(used):
            raise SoupError(
                f"WSInfer gives a model square patches of 8-bit RGB, and this one {obstacle}. Use --format onnx."
            )
        if not (options.spacing and options.patch_size):
            raise SoupError(
                "--format wsinfer needs --spacing and --patch-size: the microns a pixel of the training tiles, and "
                "their side in pixels as they were cut. A model does not store how much tissue it saw."
            )
        self.warnings: tuple[str, ...] = (_without(threshold),) if threshold else ()
        self._side = used.input_size[1]
        self._resized = math.floor(self._side / used.crop_pct)
        # QuPath reads the size as one number, and the mean and the std as three.
        resize = {"size": self._resized, "interpolation": int(str_to_pil_interp(used.interpolation))}
        normalize = {
            name: list(values) * (3 // len(values)) for name, values in (("mean", used.mean), ("std", used.std))
        }
        self._settings: dict[str, Any] = {
            "spec_version": "1.0",
            "architecture": config.architecture,
            "num_classes": config.num_classes,
            "class_names": config.label_names,
            "patch_size_pixels": options.patch_size,
            "spacing_um_px": options.spacing,
            "transform": [
                {"name": "Resize", "arguments": resize},
                {"name": "ToTensor"},
                {"name": "Normalize", "arguments": normalize},
            ],
        } | ({"license": config.license} if config.license else {})

    def write(self, network: nn.Module, folder: Path) -> None:
        if self._resized > self._side:
            network = _Cropped(network, round((self._resized - self._side) / 2), self._side).eval()
        traced = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # torch has deprecated TorchScript, and WSInfer reads no other
            example = torch.zeros(2, 3, self._resized, self._resized)
            torch.jit.save(torch.jit.trace(network, example, check_trace=False), traced)
        _write_without_sources(traced, folder / PROGRAM)
        (folder / SETTINGS).write_text(json.dumps(self._settings, indent=2) + "\n")

    def load(self, folder: Path) -> Callable[[Sequence[Image.Image], torch.Tensor], torch.Tensor]:
        steps = json.loads((folder / SETTINGS).read_text())["transform"]
        prepare = transforms.Compose([getattr(transforms, step["name"])(**step.get("arguments", {})) for step in steps])
        with warnings.catch_warnings(action="ignore"):
            program = torch.jit.load(folder / PROGRAM)
        return lambda images, inputs: program(torch.stack([prepare(image) for image in images]))


class _Cropped(nn.Module):
    """The config has no crop, so timm's is part of the program."""

    def __init__(self, network: nn.Module, margin: int, side: int) -> None:
        super().__init__()
        self.network, self.kept = network, slice(margin, margin + side)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        return self.network(patches[:, :, self.kept, self.kept])


def _without(threshold: Threshold) -> str:
    return (
        "WSInfer's config has no place for the soup's threshold, so the export gives probabilities alone. To decide as "
        f"`predict` does, call a patch {threshold.positive} where that probability is at least {threshold.value!r}. "
        "The sensitivity at the threshold does not hold for the most probable class."
    )


def _obstacle(used: Preprocessing) -> str | None:
    channels, *size = used.input_size
    if len(size) == 3:
        return "takes volumes"
    if channels != 3:
        return "takes grey images" if channels == 1 else f"takes {channels} channels"
    if size[0] != size[1]:
        return f"takes {size[0]} x {size[1]} pixels"
    if used.intensity_scale != IntensityScale():
        return "was trained on deeper images, whose scale its config cannot state"
    return "pads its images" if used.crop_pct > 1 else None


def _write_without_sources(archive: io.BytesIO, file: Path) -> None:
    """The debugging records hold stack traces, with this machine's paths."""
    with zipfile.ZipFile(archive) as whole, zipfile.ZipFile(file, "w") as kept:
        for entry in whole.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                kept.writestr(zipfile.ZipInfo(entry.filename), whole.read(entry))
