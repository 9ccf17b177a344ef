"""What the speed benchmarks share: Kather tiles in split folders, a run of 30 snapshots, and the usual timm loop."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import timm
import torch

import soup_hub

MODEL, IMAGE_SIZE, SNAPSHOTS = "resnet18.a1_in1k", 96, 30
SIZES = {"train": 640, "validation": 500, "test": 500}
# Float32, with no probe and no trials, so that a plain loop can do the same work.
PLAIN = {
    "recipe": "paper",
    "batch_size": 32,
    "lr": 3e-3,
    "randaugment_ops": 1,
    "randaugment_magnitude": 3,
    "dihedral": True,
    "image_size": IMAGE_SIZE,
}


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tiles", type=Path, help="Kather's tiles, in class folders")
    parser.add_argument("work", type=Path, help="a scratch folder, which the benchmarks share")
    (given := parser.parse_args()).work.mkdir(parents=True, exist_ok=True)
    return given


def split_folders(tiles, work):
    data = work / "data"
    if not data.exists():
        files = sorted(tiles.resolve().glob("*/*.*"))
        order = iter(np.random.default_rng(0).permutation(len(files)))
        for split, size in SIZES.items():
            for index in (next(order) for _ in range(size)):
                file = files[index]
                link = data / split / file.parent.name / f"{index:04}{file.suffix}"  # no slide's name: split by image
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(file)
    return data


def snapshots(data, work):
    """The run's folder and its snapshots' folders. It is trained once."""
    run = work / "run"
    if not (run / f"cycle-{SNAPSHOTS:03d}").exists():
        soup_hub.train(
            MODEL, data, run, warmup_epochs=3, cycles=SNAPSHOTS, cycle_epochs=1, precision="bfloat16", **PLAIN
        )
    return run, sorted(run.glob("cycle-*"))


@contextmanager
def stopwatch(seconds, name):
    began = time.perf_counter()
    yield
    seconds[name] = time.perf_counter() - began
    print(f"{name}: {seconds[name]:.1f} s", flush=True)


@contextmanager
def timed(seconds, name):
    """Time a block that starts with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, stopwatch(seconds, name):
        os.environ["SOUP_HUB_CACHE"] = cache
        yield
        del os.environ["SOUP_HUB_CACHE"]


def timm_loader(model, folder):
    """As timm's validate.py builds it, with its default batch size and a worker for each core."""
    return timm.data.create_loader(
        timm.data.create_dataset("", root=str(folder), search_split=False),
        batch_size=256,
        num_workers=min(4, os.cpu_count()),
        device=torch.device("cpu"),
        **timm.data.resolve_model_data_config(model),
    )


@torch.inference_mode()
def timm_validate(model, loader, memory_format=torch.contiguous_format):
    """Predicted and true classes, in the order of the file names."""
    model = model.to(memory_format=memory_format).eval()
    pairs = [(model(inputs.contiguous(memory_format=memory_format)).argmax(1), labels) for inputs, labels in loader]
    return tuple(torch.cat(column).numpy() for column in zip(*pairs, strict=True))


def processor_seconds():
    """Of this process and its finished children."""
    return sum(os.times()[:4])


def command(*flags):
    """Processor seconds and peak resident megabytes of a `soup-hub` command, with an empty cache."""
    # A child's own count of its peak starts from its parent's size, so the kernel's status line is read instead.
    program = (
        "import atexit, re; from soup_hub.cli import main; "
        "atexit.register(lambda: print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])); main()"
    )
    with tempfile.TemporaryDirectory() as cache:
        began = processor_seconds()
        done = subprocess.run(
            [sys.executable, "-c", program, *map(str, flags)],
            env={**os.environ, "SOUP_HUB_CACHE": cache},
            stdout=subprocess.PIPE,
            check=True,
        )
        return processor_seconds() - began, int(done.stdout.split()[-1]) / 1024
