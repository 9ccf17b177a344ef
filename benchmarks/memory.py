"""Peak memory of a uniform soup of 100 resnet50 ingredients against one of 10. Needs 10 GB of disk."""

import argparse
import tempfile
from pathlib import Path

import torch

import soup_hub
from benchmarks import bench
from soup_hub.models.weights import write_model
from soup_hub.sources.loading import open_model
from tests.digits import write_digits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a scratch folder")
    (parent := parser.parse_args().work).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as scratch:
        work = Path(scratch)
        data = write_digits(work / "data", samples=100, names="01")
        run = soup_hub.train("resnet50.a1_in1k", data, work / "run", image_size=32, recipe="paper", cycles=1)
        base = open_model(run)
        state, folders = base.read(), [work / f"ingredient-{index}" for index in range(100)]
        torch.manual_seed(0)
        for folder in folders:  # a shifted head makes each one distinct
            write_model(folder, base.config, {**state, "fc.bias": state["fc.bias"] + 0.05 * torch.randn(2)})
        peaks = {}
        for count in (10, 100):
            flags = ["--dataset", data, "--split", "all", "--method", "uniform", "--tau", 1, "--output", work / "soup"]
            seconds, peaks[count] = bench.command("brew", *folders[:count], *flags)
            print(f"{count} ingredients: {peaks[count]:.0f} MB, {seconds:.0f} s", flush=True)
    print(f"Growth: {peaks[100] / peaks[10] - 1:+.1%}")


if __name__ == "__main__":
    main()
