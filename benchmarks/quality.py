"""Test accuracy of every method under the default recipe, on Kather by image and on BreakHis by patient.

Each case is stored when it is done, so the script resumes, and several copies of it can share the cases.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

import soup_hub
from soup_hub.brewing.gathering import gather
from soup_hub.brewing.scores import score
from soup_hub.brewing.selection import select
from soup_hub.data.opening import open_cohort
from soup_hub.methods import METHODS
from soup_hub.options.brewing import BrewOptions
from soup_hub.scoring.evaluator import Evaluator
from soup_hub.scoring.logits import correct
from soup_hub.splits.opening import open_split

IMAGE_SIZE, RESNET = 64, "resnet18.a1_in1k"
OTHERS = ("densenet121.ra_in1k", "convnext_atto.d2_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


def kather(folder, seed, *, tuning=False):
    """640 training and 400 validation tiles with even hashes. Tuning holds out the other even ones, never the odd."""
    cohort = open_cohort(folder, group_column="none")
    even = np.random.default_rng(seed).permutation(np.flatnonzero(cohort.ids % 2 == 0))
    splits = np.full(len(cohort), "", dtype="U10")
    splits[even[:640]], splits[even[640:1040]] = "train", "validation"
    splits[even[1040:] if tuning else np.flatnonzero(cohort.ids % 2 == 1)[:1500]] = "test"
    return replace(cohort, splits=splits).take(splits != "")


def measure(output, model, dataset, methods, group_column="auto", **options):
    """Whether each strategy gets each test sample right."""
    run = soup_hub.train(model, dataset, output, image_size=IMAGE_SIZE, group_column=group_column, **options)
    reading = BrewOptions(run, group_column=group_column)
    gathered = gather(reading)
    data = open_split(dataset, reading, gathered.origins, "validation")
    validation = Evaluator(gathered.ingredients[0].config, data.part("validation", selecting=True).cohort, data.cohort)
    test = Evaluator(validation.config, data.part("test").cohort, data.cohort)
    scored = score(gathered, validation)
    choices = {method: select(scored, validation, method) for method in methods}
    default = choices["ddwa"]
    outputs = {
        **dict(zip(("best single", "ensemble of ddwa's"), default.rivals.probabilities(test.measure), strict=True)),
        **{method: test.run(choice.fuse()) for method, choice in choices.items()},
    }
    print(f"{output.name}: ddwa chose {len(default.members)}, refreshed: {default.winner.refreshed}", flush=True)
    return {name: correct(values, test.labels).tolist() for name, values in outputs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("kather", "breakhis", "work"):
        parser.add_argument(name, type=Path)
    paths = parser.parse_args()
    cases = {("Kather", seed): (RESNET, kather(paths.kather, seed), METHODS, "none", seed) for seed in (1, 2, 3)}
    cases |= {(model, 4): (model, kather(paths.kather, 4), ["ddwa"], "none", 4) for model in OTHERS}
    cases |= {("BreakHis", fold): (RESNET, paths.breakhis, METHODS, "auto", 1 + fold) for fold in range(5)}
    results = {}
    for (name, number), (*arguments, seed) in cases.items():
        file = paths.work / f"{name}-{number}.json"
        if not file.exists():
            folds = {"folds": 5, "fold": number} if name == "BreakHis" else {}
            try:
                file.write_text(json.dumps(measure(file.with_suffix(""), *arguments, seed=seed, **folds)))
            except soup_hub.SoupError as error:  # such as another copy's lock on the run
                print(f"{name} {number} is left out: {error}", flush=True)
                continue
        results.setdefault(name, []).append(json.loads(file.read_text()))
    for name, parts in results.items():
        print(f"\n{name}, pooled over {len(parts)}")
        for strategy in parts[0]:
            each = " ".join(f"{100 * np.mean(part[strategy]):.1f}" for part in parts)
            print(f"  {strategy:24} {100 * np.concatenate([part[strategy] for part in parts]).mean():.2f}  ({each})")


if __name__ == "__main__":
    main()
