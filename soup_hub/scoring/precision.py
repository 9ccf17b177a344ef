"""True float32, whatever the process has been set to, and mixed precision where it is safe."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any

import torch
from accelerate import PartialState
from torch.overrides import TorchFunctionMode

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
# From the general to the particular. A level that follows its parent is never set, so it still follows afterwards.
_LEVELS = attrgetter(
    "backends",
    *(f"backends.{name}" for name in ("cudnn", "cudnn.conv", "cuda.matmul", "mkldnn.conv", "mkldnn.matmul")),
)(torch)


@contextmanager
def true_float32() -> Iterator[None]:
    """No autocast, and no TF32 or bfloat16 inside convolutions and matrix products. Recent GPUs default to TF32."""
    with ExitStack() as restore, torch.autocast(PartialState().device.type, enabled=False):
        for level in _LEVELS:
            if level.fp32_precision != "ieee":
                restore.callback(setattr, level, "fp32_precision", level.fp32_precision)
                level.fp32_precision = "ieee"
        yield


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@contextmanager
def mixed(device: torch.device, precision: str) -> Iterator[None]:
    """Autocast to `precision`, which is one of Accelerate's names."""
    with ExitStack() as stack:
        if precision in _AUTOCAST:
            stack.enter_context(torch.autocast(device.type, _AUTOCAST[precision]))
            if device.type == "cpu":
                stack.enter_context(_SmallMapsInFloat32())
        yield


class _SmallMapsInFloat32(TorchFunctionMode):
    """On maps about as small as the kernel, a CPU's bfloat16 convolutions give wrong gradients, or crash."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        sides = zip(args[0].shape[2:], args[1].shape[2:], strict=False) if func in (torch.conv2d, torch.conv3d) else ()
        if any(side < 2 * kernel - 3 for side, kernel in sides):  # seen up to 2 with a kernel of 3, and 9 with 7
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **kwargs or {})
        return func(*args, **kwargs or {})
