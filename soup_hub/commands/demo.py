"""`demo()`: the whole job on scikit-learn's bundled handwritten digits."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.datasets import load_digits

from soup_hub.brewing.writing import Soup
from soup_hub.commands.brew import brew
from soup_hub.commands.train import train
from soup_hub.options.keywords import takes
from soup_hub.options.training import DemoOptions
from soup_hub.report.description import Description
from soup_hub.report.frames import Frames
from soup_hub.report.result import Result
from soup_hub.store.disk import atomic
from soup_hub.tasks.classification import CLASSIFICATION

log = logging.getLogger("soup_hub")

MODEL = "test_resnet.r160_in1k"  # 1.9 MB


@dataclass(frozen=True, repr=False)
class Demo(Result):
    soup: Soup
    reloaded_accuracy: float

    def describe(self) -> Description:
        reloaded = f"Reloaded with plain timm.create_model, it scores {self.reloaded_accuracy:.1%} on the test images."
        return self.soup.describe().at(reloaded)

    def frames(self) -> Frames:
        return self.soup.frames()


@takes(DemoOptions)
def demo(options: DemoOptions) -> Demo:
    """Returns the soup, and its accuracy when it is loaded with nothing but timm."""
    folder = Path(options.output)
    data = folder / "digits"
    if not data.exists():
        _write_digits(data)
    log.info("Training %s on %s.", MODEL, data)
    # A 6 turned upside down is a 9, so the flips and rotations that suit tissue are off.
    run = train(
        MODEL,
        data,
        folder / "run",
        image_size=48,
        warmup_epochs=2,
        cycles=5,
        cycle_epochs=1,
        dihedral=False,
    )
    soup = brew(run, data, folder / "soup")

    model = timm.create_model(f"local-dir:{folder / 'soup'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = sorted((data / "test").glob("*/*.png"))
    with torch.no_grad():
        outputs = model(torch.stack([transform(Image.open(file).convert("RGB")) for file in files]))
    names: list[str] = model.pretrained_cfg["label_names"]  # type: ignore[index, assignment]
    answers = CLASSIFICATION.names(CLASSIFICATION.decide(outputs.numpy()), names)
    right = [answer == file.parent.name for answer, file in zip(answers, files, strict=True)]
    return Demo(soup, sum(right) / len(right))


def _write_digits(target: Path) -> None:
    digits = load_digits()
    with atomic(target) as draft:
        for index, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            split = {0: "test", 1: "validation"}.get(index % 6, "train")
            file = draft / split / str(label) / f"{index}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((255 - pixels * 255 / 16).round().astype(np.uint8)).save(file)
