"""Five folds and the final model, against six default runs with their brews: processor time and disk."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks import bench
from benchmarks.cases import FIRST_TUNING_SEED
from benchmarks.quality import BACKBONES, cut


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds cheng_brain_tumour")
    parser.add_argument("--backbone", choices=BACKBONES, default="DINOv2-S")
    given = parser.parse_args()
    model, size = BACKBONES[given.backbone]
    with tempfile.TemporaryDirectory() as scratch:
        table, run, soup, folds = (Path(scratch, name) for name in ("samples.csv", "run", "soup", "folds"))
        cut(given.root, "Cheng", FIRST_TUNING_SEED).query("split != 'test'").drop(columns="split").to_csv(
            table, index=False
        )
        data = "--dataset", table, "--group-column", "unit"
        training = "--model", model, "--image-size", size, *data
        alone = []
        for seed in range(3):  # the split decides how soon a run stops
            trained, _ = bench.command("train", *training, "--split-seed", seed, "--output", run / str(seed))
            brewed, _ = bench.command("brew", run / str(seed), *data, "--output", soup / str(seed))
            print(f"train: {trained:.0f} s, brew: {brewed:.0f} s", flush=True)
            alone.append(trained + brewed)
        seconds, _ = bench.command("cross-validate", *training, "--output", folds)
        left = sum(file.stat().st_size for file in folds.rglob("*")) / 1e6
        print(f"cross-validate: {seconds:.0f} s, {seconds / 6 / fmean(alone):.2f} of six runs; {left:.0f} MB left")


if __name__ == "__main__":
    main()
