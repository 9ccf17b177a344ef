"""Training images a second: a plain timm and AdamW loop against soup_hub, which also scores, writes and pushes."""

import subprocess
import sys
import tempfile
import time

import timm
import torch
from huggingface_hub import snapshot_download
from timm.data.auto_augment import rand_augment_transform
from torchvision import transforms

from benchmarks import bench
from tests.standin.server import Hub

RECIPE = bench.PLAIN
CYCLES, CYCLE_EPOCHS = 3, 2

OURS = """
import sys, time
from soup_hub import train
began = time.perf_counter()
train(*sys.argv[1:4], cycles={cycles}, cycle_epochs={epochs}, **{plain}, push_to_hub="me/run")
print(time.perf_counter() - began)
"""


def plain_loop(data):
    """The same augmentation and precision, and the same validation pass at the end of each cycle."""
    model = timm.create_model(bench.MODEL, pretrained=True, num_classes=8)
    config = timm.data.resolve_model_data_config(model)
    model.pretrained_cfg.update(input_size=(3, bench.IMAGE_SIZE, bench.IMAGE_SIZE), crop_pct=1.0)
    steps = [
        transforms.Resize(bench.IMAGE_SIZE, transforms.InterpolationMode.BICUBIC),
        transforms.RandomCrop(bench.IMAGE_SIZE),
        transforms.RandomHorizontalFlip(),
        transforms.RandomChoice([transforms.RandomRotation((angle, angle)) for angle in (0, 90, 180, 270)]),
        rand_augment_transform(
            f"rand-n{RECIPE['randaugment_ops']}-m{RECIPE['randaugment_magnitude']}-mstd0.5-inc1", {}
        ),
        transforms.ToTensor(),
        transforms.Normalize(config["mean"], config["std"]),
    ]
    samples = timm.data.ImageDataset(str(data / "train"), transform=transforms.Compose(steps))
    loader = torch.utils.data.DataLoader(samples, RECIPE["batch_size"], shuffle=True)
    validation = bench.timm_loader(model, data / "validation")
    optimizer = torch.optim.AdamW(model.parameters(), RECIPE["lr"])
    training = 0.0
    for _ in range(CYCLES):
        began = time.perf_counter()
        model.train()
        for _ in range(CYCLE_EPOCHS):
            for inputs, labels in loader:
                torch.nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
                optimizer.zero_grad()
        training += time.perf_counter() - began
        bench.timm_validate(model, validation)
    return training


def main():
    paths = bench.arguments(__doc__)
    data = bench.split_folders(paths.tiles, paths.work)
    weights = snapshot_download(f"timm/{bench.MODEL}", allow_patterns=["config.json", "model.safetensors"])
    seconds = {}
    with bench.timed(seconds, "plain loop"):
        seconds["plain loop, its steps alone"] = plain_loop(data)
    with Hub() as hub, tempfile.TemporaryDirectory() as home:
        program = OURS.format(plain=bench.PLAIN, cycles=CYCLES, epochs=CYCLE_EPOCHS)
        arguments = [sys.executable, "-c", program, weights, str(data), f"{home}/run"]
        seconds["soup_hub"] = float(subprocess.check_output(arguments, env=hub.env(home, SOUP_HUB_CACHE=home)))
        print(f"Pushed: {', '.join(hub.tags('me/run'))}")
    images = bench.SIZES["train"] * CYCLES * CYCLE_EPOCHS
    for name, spent in seconds.items():
        print(f"{name}: {images / spent:.1f} images/s")


if __name__ == "__main__":
    main()
