"""Processor time and peak memory of each command, on a small and a large folder."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks import bench

# A tiny network, so that the data path dominates.
TRAINING = ["--model", "test_resnet.r160_in1k", "--image-size", 64, "--cycles", 2, "--cycle-epochs", 1]


def write_copies(tiles, folder, count):
    """Each tile, cropped at another offset for each of its near-copies."""
    files = sorted(tiles.glob("*/*.*"))
    files = files[:: max(1, len(files) // count)]
    for index in range(count):
        offset, file = index // len(files), files[index % len(files)]
        content = io.BytesIO()
        Image.open(file).crop((offset, offset, offset + 128, offset + 128)).save(content, "JPEG")
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.parent.name / f"{index}.jpg").write_bytes(content.getvalue())


def main():
    paths = bench.arguments(__doc__)
    for count in (500, 5_000):
        with tempfile.TemporaryDirectory(dir=paths.work) as scratch:
            data, run, soup, out = (Path(scratch) / name for name in ("data", "run", "soup", "out"))
            write_copies(paths.tiles, data, count)
            for name, *flags in (
                ("inspect", data),
                ("train", *TRAINING, "--dataset", data, "--output", run),
                ("brew", run, "--dataset", data, "--output", soup),
                ("verify", soup, run, "--dataset", data),
                ("evaluate", soup, "--dataset", data),
                ("predict", soup, data),
                ("export", soup, "--format", "onnx", "--output", out / "onnx"),
                ("cross-validate", *TRAINING, "--folds", 3, "--dataset", data, "--output", out / "folds"),
            ):
                seconds, megabytes = bench.command(name, *flags)
                print(f"{count} images, {name}: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
