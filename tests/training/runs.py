"""Runs of a few steps, and ways to look into them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from accelerate.tracking import GeneralTracker
from PIL import Image
from safetensors.torch import load_file
from timm.models._hub import save_for_hf

from soup_hub.cli import main
from tests.digits import quick_flags, quick_train

ROOT = Path(__file__).parents[2]
NAMES = ("ant", "bee", "cat")
# RandAugment and dropout are on, so that exact resuming has to restore their randomness too.
BRIEF = {"warmup_epochs": 1, "cycles": 2, "randaugment_ops": 2}
DROPOUT = {"drop_rate": 0.2}
SHORT = {"image_size": 32, "cycles": 1, "cycle_epochs": 1, "warmup_epochs": 0, "lr": 3e-3, "probe": False}


def brief_train(dataset, output, **options):
    dropout = {} if "model" in options else {"model_args": DROPOUT}
    return quick_train(dataset, output, **BRIEF | dropout | options)


def brief_command(dataset, output, *flags, **options):
    """What `brief_train` does, as arguments."""
    settings = quick_flags(**BRIEF | {"model_args": "drop_rate=0.2"} | options)
    return ["train", "--dataset", str(dataset), "--output", str(output), *settings, *flags]


def write_plan(folder, labels, **train):
    """A federation of one site, `here`, on a model with weights."""
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), folder / "base", safe_serialization=True)
    plan = {"model": "base", "labels": [*labels], "sites": {"here": "outputs/exchange"}, "rounds": 2}
    (folder / "plan.yaml").write_text(json.dumps(plan | {"train": {"image_size": 32, "cycle_epochs": 1} | train}))
    return folder / "plan.yaml"


def shaded(folder, dark):
    """Noise, of which `dark[label]` is darkened."""
    random = np.random.default_rng(0)
    for label in dark:
        (folder / label).mkdir(parents=True)
        for number in range(60):
            pixels = random.integers(100, 256, (32, 32, 3), dtype=np.uint8)
            pixels[dark[label]] //= 3
            Image.fromarray(pixels).save(folder / label / f"{number}.png")
    return folder


def exit_code(arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    raise AssertionError("the command returned without an exit code")


def python(*arguments, cwd=ROOT, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=600)


def index(folder):
    return json.loads((Path(folder) / "run.json").read_text())


def digests(folder):
    return {snapshot["name"]: snapshot["digest"] for snapshot in index(folder)["snapshots"]}


def weights(folder, name):
    return load_file(Path(folder) / name / "model.safetensors")


def load(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()


class Recorder(GeneralTracker):
    """A tracker that keeps what it is given. `on_log` runs inside the training loop."""

    name, requires_logging_directory, tracker = "recorder", False, None

    def __init__(self, on_log=lambda values, step: None):
        self.rows, self.config, self.finished, self.on_log = [], None, False, on_log

    def store_init_configuration(self, values):
        self.config = values

    def log(self, values, step=None):
        self.rows.append((step, values))
        self.on_log(values, step)

    def finish(self):
        self.finished = True

    def series(self, key):
        return {step: values[key] for step, values in self.rows if key in values}


def tiny_transformer(folder, name="test_vit", **arguments):
    """Stands in for a published encoder of six blocks. The last blots out the image, so it is cut to four."""
    torch.manual_seed(0)
    arguments = {"img_size": 32, "patch_size": 8, "depth": 6, **arguments}
    model = timm.create_model(name, num_classes=0, **arguments)
    for block in model.blocks[5:]:
        block.mlp.fc2.bias.data.normal_(std=1e6)
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 32, 32)}
    save_for_hf(model, folder, model_args=arguments, data_config=config, safe_serialization=True)
    return folder
