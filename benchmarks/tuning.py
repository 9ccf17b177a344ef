"""The recipes that were tried for the defaults, on seeds and Kather tiles that `quality` never tests on."""

import argparse
from pathlib import Path

import soup_hub
from benchmarks.quality import IMAGE_SIZE, RESNET, kather

STRONG, NONE = {"randaugment_ops": 2, "randaugment_magnitude": 9}, {"randaugment_ops": 0}
CHANGES = {
    "default": {},
    "no RandAugment": NONE,
    "RandAugment 2 at 9": STRONG,
    "RandAugment 2 at 9, rate 0.001": {**STRONG, "lr": 1e-3},
    "rate 0.001": {"lr": 1e-3},
    "rate 0.006": {"lr": 6e-3},
    "no flips or rotations": {"dihedral": False},
    "stain jitter 0.05": {"stain_jitter": 0.05},
    "12 warm-up epochs, 12 cycles of 1": {"warmup_epochs": 12, "cycles": 12, "cycle_epochs": 1},
    "RandAugment 2 at 9, 16 cycles of 1": {**STRONG, "cycles": 16, "cycle_epochs": 1},
    "RandAugment 2 at 9, 4 legs of 2 cycles": {**STRONG, "cycles": 2, "legs": 4},
    "no RandAugment, 4 legs of 2 cycles": {**NONE, "cycles": 2, "legs": 4},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("kather", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seed", type=int, default=100)
    given = parser.parse_args()
    data = {"dataset": kather(given.kather, given.seed, tuning=True), "group_column": "none"}
    for number, (name, change) in enumerate(CHANGES.items()):
        options, folder = dict(change), given.work / f"tuning-{given.seed}-{number}"
        seeds = [given.seed + 1000 * leg for leg in range(options.pop("legs", 1))]
        run = soup_hub.train(RESNET, output=folder / "run", image_size=IMAGE_SIZE, seed=seeds, **data, **options)
        figures = soup_hub.brew(run, output=folder / "soup", top=8, batchnorm="average", **data).record.evaluation
        print(f"{name}: best single {figures.best_single.accuracy:.1%}, top 8 {figures.model.accuracy:.1%}", flush=True)


if __name__ == "__main__":
    main()
