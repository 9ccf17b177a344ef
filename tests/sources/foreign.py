"""Tiles, and models that were trained on them without soup_hub."""

import copy
from functools import cache

import numpy as np
import timm
import torch
from PIL import Image

NAMES = ("a", "b", "c")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
HALF = {"mean": (0.5,) * 3, "std": (0.5,) * 3}  # that of timm's test models


def shades(kind, rng):
    """The class is the brightness, so the normalisation matters."""
    return 150 + 35 * kind + rng.normal(0, 4) + rng.normal(0, 15, (32, 32, 3))


def pixels(draw, count, seed):
    rng = np.random.default_rng(seed)
    return np.stack([draw(n % 3, rng) for n in range(count)]).clip(0, 255).astype(np.uint8)


def write_tiles(folder, draw=shades, count=60, seed=1):
    for n, values in enumerate(pixels(draw, count, seed)):
        (folder / NAMES[n % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / NAMES[n % 3] / f"{n}.png")
    return folder


def write_splits(folder):
    for seed, split in enumerate(("train", "val", "test"), 1):
        write_tiles(folder / split, count=21, seed=seed)
    return folder


def write_labels(folder, names=NAMES):
    (folder / "labels.txt").write_text("\n".join(names))
    return folder / "labels.txt"


def fitted(draw=shades, mean=HALF["mean"], std=HALF["std"], architecture="test_resnet"):
    return copy.deepcopy(_fitted(draw, mean, std, architecture))


@cache
def _fitted(draw, mean, std, architecture):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=3, **{"img_size": 32} if architecture == "test_vit" else {})
    images = torch.tensor((pixels(draw, 24, 0) / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.arange(24) % 3).backward()
        optimiser.step()
    return model.eval()


def nudged(model, step):
    """The weights of a later epoch."""
    return {key: tensor + 1e-3 * step * (key == "fc.weight") for key, tensor in model.state_dict().items()}
