"""Bytes downloaded for `--top 8` of 30 snapshots, counted by the stand-in Hub."""

import os
import tempfile

from benchmarks import bench
from tests.standin.server import Hub


def main():
    paths = bench.arguments(__doc__)
    data = bench.split_folders(paths.tiles, paths.work)
    run, folders = bench.snapshots(data, paths.work)
    everything = sum((folder / "model.safetensors").stat().st_size for folder in folders)
    with Hub() as hub, tempfile.TemporaryDirectory() as home:
        os.environ.update(hub.variables(home))
        bench.command("push", run, "me/run")
        before = hub.served()
        bench.command("brew", "me/run", "--dataset", data, "--top", 8, "--output", paths.work / "soup")
        served = hub.served() - before
    print(f"Downloaded {served / 1e6:.0f} MB of {everything / 1e6:.0f} MB: {served / everything:.1%}")


if __name__ == "__main__":
    main()
