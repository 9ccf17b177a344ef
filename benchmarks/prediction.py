"""The peak memory of `predict`, from 2,000 to 100,000 files."""

import argparse
import io
import tempfile
from pathlib import Path

import numpy as np
import timm
from PIL import Image
from timm.models._hub import save_for_hf

from benchmarks import bench

# A tiny network, so that the data path dominates. 100,000 decoded images would fill 307 MB at this size.
MODEL, SIDE, CLASSES = "test_resnet", 32, 8


def write_model(folder):
    network = timm.create_model(MODEL, num_classes=CLASSES, pretrained_cfg_overlay={"input_size": (3, SIDE, SIDE)})
    names = [f"class-{number}" for number in range(CLASSES)]
    save_for_hf(network, folder, model_config={"label_names": names}, safe_serialization=True)


def write_files(folder, numbers):
    """Nothing is cached by content, so they need not differ."""
    content = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(content, "JPEG")
    for number in numbers:
        file = folder / f"slide-{number // 1000:03}" / f"tile-{number:06}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.getvalue())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    with tempfile.TemporaryDirectory(dir=parser.parse_args().work) as scratch:
        model, tiles = Path(scratch, "model"), Path(scratch, "tiles")
        write_model(model)
        for written, count in ((0, 2_000), (2_000, 10_000), (10_000, 100_000)):
            write_files(tiles, range(written, count))
            print(f"{count:,} files: {bench.command('predict', model, tiles)[1]:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
