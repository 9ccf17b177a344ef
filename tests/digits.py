"""Real but tiny training data, and runs on it: scikit-learn's handwritten digits, given to made-up patients."""

import csv
from functools import cache

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import soup_hub

MODEL = "test_resnet"
QUICK = {
    "image_size": 32,
    "batch_size": 32,
    "lr": 3e-3,
    "warmup_epochs": 3,
    "cycles": 3,
    "cycle_epochs": 1,
    "randaugment_ops": 0,
    "warp": 0.0,
    "dihedral": False,
    "stain_jitter": 0.0,
}

_digits = cache(load_digits)


def write_digits(folder, *, samples=600, names=tuple("0123456789"), patients=None, skip=0):
    """Class folders of the first `len(names)` digits; with `patients`, also a table that deals them out in turn."""
    digits = _digits()
    rows = []
    for index in np.flatnonzero(digits.target < len(names))[skip : skip + samples]:
        digit = digits.target[index]
        file = f"{digit if patients else names[digit]}/scan-{index:04d}.png"
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((digits.images[index] * 255 / 16).round().astype(np.uint8)).save(folder / file)
        rows.append([file, names[digit], f"PATIENT-{len(rows) // 3 % (patients or 1):03d}"])
    if patients:
        with (folder / "metadata.csv").open("w", newline="", encoding="utf-8") as table:
            csv.writer(table).writerows([["file_name", "label", "patient"], *rows])
    return folder


def quick_train(dataset, output, model=MODEL, **options):
    """A few seconds of training, from a random start unless `model` is a snapshot."""
    return soup_hub.train(model, dataset, output, **{**QUICK, "pretrained": model != MODEL, **options})


def quick_flags(**options):
    """The same settings for the command line."""
    settings = {"model": MODEL, **QUICK, "pretrained": False, **options}
    flags = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        flags += [f"--{'' if value else 'no-'}{flag}"] if isinstance(value, bool) else [f"--{flag}", str(value)]
    return flags
