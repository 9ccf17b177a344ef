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
from soup_hub.options.evaluation import ExportOptions
from soup_hub.store.config import IntensityScale, ModelConfig, Preprocessing
from soup_hub.store.results import Cutoff, Limits, Threshold
from soup_hub.tasks import task_of

PROGRAM, SETTINGS = "torchscript_model.pt", "config.json"


class WsInfer:
    files: tuple[str, ...] = (PROGRAM, SETTINGS)

    def __init__(self, config: ModelConfig, threshold: Cutoff | None, options: ExportOptions) -> None:
        used = config.preprocessing
        if not task_of(config).exclusive or isinstance(threshold, Limits):
            raise SoupError(f"WSInfer applies a softmax, which is wrong for the task {config.task}. Use --format onnx.")
        if obstacle := _obstacle(used):
            raise SoupError(f"WSInfer gives a model square patches of 8-bit RGB, and this one {obstacle}.")
        if not (options.spacing and options.patch_size):
            raise SoupError(
                "--format wsinfer needs --spacing and --patch-size: the microns a pixel of the training tiles, and "
                "their side in pixels as they were cut. A model does not store how much tissue it saw."
            )
        self.warnings: tuple[str, ...] = (_not_applied(threshold),) if threshold else ()
        self._side, self._crops = used.input_size[1], used.crop_mode == "center"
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
        self._settings |= {"threshold": threshold.model_dump()} if threshold else {}

    def write(self, network: nn.Module, folder: Path) -> None:
        traced = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):  # torch has deprecated TorchScript, and WSInfer reads no other
            example = torch.zeros(2, 3, self._resized, self._resized)
            program = torch.jit.trace(_Program(network, self._side, self._crops).eval(), example, check_trace=False)
            _follow_the_input(program.graph)
            torch.jit.save(program, traced)
        _write_without_sources(traced, folder / PROGRAM)
        (folder / SETTINGS).write_text(json.dumps(self._settings, indent=2) + "\n")

    def load(self, folder: Path) -> Callable[[Sequence[Image.Image], torch.Tensor], torch.Tensor]:
        steps = json.loads((folder / SETTINGS).read_text())["transform"]
        prepare = transforms.Compose([getattr(transforms, step["name"])(**step.get("arguments", {})) for step in steps])
        with warnings.catch_warnings(action="ignore"):
            program = torch.jit.load(folder / PROGRAM)
        return lambda images, inputs: program(torch.stack([prepare(image) for image in images]))


class _Program(nn.Module):
    """The network, after timm's crop, for which the config has no step."""

    def __init__(self, network: nn.Module, side: int, crops: bool) -> None:
        super().__init__()
        # With its tensors here and its modules out of the tracer's sight, the trace is one graph.
        for name, tensor in (*network.named_parameters(), *network.named_buffers()):
            register = self.register_parameter if isinstance(tensor, nn.Parameter) else self.register_buffer
            register(name.replace(".", "__"), tensor)  # type: ignore[arg-type]
        self._network, self._side, self._crops = network.__call__, side, crops

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        count, channels, height, width = patches.shape  # tensors, while it is traced
        if not self._crops:  # the config cannot squash or pad, so any patch but a square has to fail
            patches = patches.reshape(count, channels, height, height)
        for axis, length in ((2, height), (3, width)):
            margin: Any = (length - self._side) / 2
            patches = patches.narrow(axis, margin.round().long(), self._side)
        return self._network(patches)


def _follow_the_input(graph: Any) -> None:
    """A trace holds the device of each tensor that the network makes, and constants that `.to()` does not move."""
    torch._C._jit_pass_inline(graph)
    constants = [node.output() for node in graph.findAllNodes("prim::Constant")]
    device = graph.prependNode(graph.create("prim::device", [list(graph.inputs())[1]])).output()
    device.setType(torch._C.DeviceObjType.get())
    for value in constants:
        if value.type().kind() == "DeviceObjType":
            value.replaceAllUsesWith(device)
        elif value.type().kind() == "TensorType" and getattr(
            value.toIValue(), "ndim", 0
        ):  # a scalar goes with any device
            with graph.insert_point_guard(value.uses()[0].user):
                moved = graph.insert("aten::to", [value, device])
            value.replaceAllUsesAfterNodeWith(moved.node(), moved)
    torch._C._jit_pass_dce(graph)


def _not_applied(threshold: Threshold) -> str:
    return (
        "WSInfer and QuPath do not apply the threshold in the export's config. To decide as "
        f"`predict` does, call a patch {threshold.positive} where that probability is at least {threshold.value!r}. "
        "The sensitivity at the threshold does not hold for the most probable class."
    )


def _obstacle(used: Preprocessing) -> str | None:
    channels, *size = used.input_size
    if len(size) == 3:
        return "takes volumes. Use --format onnx"
    if channels != 3:
        return f"takes {'grey images' if channels == 1 else f'{channels} channels'}. Use --format onnx"
    if used.intensity_scale != IntensityScale():
        return "was trained on deeper images, whose scale its config cannot state. Use --format onnx"
    if size[0] != size[1]:
        side = round(math.sqrt(size[0] * size[1]))
        return f"takes {size[0]} x {size[1]} pixels. Train a square one (--image-size {side}), or use --format onnx"
    return "pads its images with a margin. Use --format onnx" if used.crop_pct > 1 else None


def _write_without_sources(archive: io.BytesIO, file: Path) -> None:
    """The debugging records hold stack traces, with this machine's paths."""
    with zipfile.ZipFile(archive) as whole, zipfile.ZipFile(file, "w") as kept:
        for entry in whole.infolist():
            if not entry.filename.endswith(".debug_pkl"):
                kept.writestr(zipfile.ZipInfo(entry.filename), whole.read(entry))
