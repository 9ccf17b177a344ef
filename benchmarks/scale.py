"""Time and peak memory from 5,000 to 50,000 images, and the time to open an unchanged folder again."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks import bench
from soup_hub.data.open_data import open_data

# A tiny network, so that the data path dominates. 50,000 decoded images would fill 614 MB at this size.
TRAINING = ["--model", "test_resnet.r160_in1k", "--image-size", 64, "--warmup-epochs", 0, "--cycles", 2]


def write_copies(tiles, folder, count):
    """Each tile, cropped at another offset for each of its near-copies."""
    files = sorted(tiles.glob("*/*.*"))
    for index in range(count):
        offset, file = index // len(files), files[index % len(files)]
        content = io.BytesIO()
        Image.open(file).crop((offset, offset, offset + 128, offset + 128)).save(content, "JPEG")
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.parent.name / f"{index}.jpg").write_bytes(content.getvalue())


def main():
    paths = bench.arguments(__doc__)
    for count in (5_000, 50_000):
        with tempfile.TemporaryDirectory(dir=paths.work) as scratch:
            data, run, soup = (Path(scratch) / name for name in ("data", "run", "soup"))
            write_copies(paths.tiles, data, count)
            for name, flags in (
                ("train", [*TRAINING, "--cycle-epochs", 1, "--output", run]),
                ("brew", [run, "--output", soup]),
            ):
                seconds, megabytes = bench.command(name, *flags, "--dataset", data)
                print(f"{count} images, {name}: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)
            times = {}
            with bench.timed(times, f"{count} images, opening twice"):
                open_data(data)
                with bench.stopwatch(times, f"{count} images, the second time"):
                    open_data(data)


if __name__ == "__main__":
    main()
