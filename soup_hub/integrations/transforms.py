"""What a timm or torchvision validation transform does, in timm's terms. The recorder checks the result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.sources.saved_settings import crop_share


def applied(transform: Any, image: Any) -> torch.Tensor:
    """(C, H, W). Albumentations and transformers' image processors are called in their own ways."""
    library = type(transform).__module__.partition(".")[0]
    try:
        if library == "albumentations":
            made = transform(image=np.asarray(image))["image"]
        elif library == "transformers":
            made = transform(image, return_tensors="pt")["pixel_values"][0]
        else:
            made = transform(image)
    except Exception as error:  # a user's code may fail in any way
        raise SoupError(f"The transform fails on a Pillow image, with {type(error).__name__}: {error}") from error
    if not (torch.is_tensor(made) and made.ndim == 3 and len(made) in (1, 3)):
        raise SoupError("The transform has to give the model's input: a tensor of channels, height and width.")
    return made.detach().float().cpu()


def fields_of_transform(transform: Any, size: tuple[int, ...]) -> dict[str, Any]:
    """Those fields of `Preprocessing` that it shows, where its result has this `size`."""
    fields: dict[str, Any] = {"size": size}
    for step in _steps(transform):
        kind = type(step).__name__
        if "ToTensor" in kind or kind == "ToDtype":
            fields = {"mean": (0.0,), "std": (1.0,)} | fields
        if hasattr(step, "mean") and hasattr(step, "std"):
            fields |= {name: tuple(np.ravel(getattr(step, name)).astype(float).round(7)) for name in ("mean", "std")}
        resize = step.size if kind in ("Resize", "ResizeKeepRatio") else getattr(step, "resize_size", None)
        if sides := np.ravel(resize or ()).tolist():
            mode = "squash" if sides[1:] else "center"
            if kind == "ResizeKeepRatio":
                mode = "border" if step.longest else "center"
            share = crop_share(size[0] if sides[1:] else min(size), sides[0])
            fields |= {"crop_mode": mode, "crop_pct": share, "interpolation": _filter(step.interpolation)}
    return fields


def _steps(transform: Any) -> Iterator[Any]:
    inner = transform if isinstance(transform, nn.Sequential) else getattr(transform, "transforms", None)
    if inner is None:
        yield transform
    for step in inner or ():
        yield from _steps(step)


def _filter(given: Any) -> str:
    """torchvision takes its own names, and Pillow's numbers."""
    return (
        Image.Resampling(given).name.lower()
        if isinstance(given, int)
        else getattr(given, "value", given).removesuffix("-exact")
    )
