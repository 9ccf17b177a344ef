"""`federate` against each site alone, the pooled images, and plain federated averaging, on two data sets of four sites.

The test images of HAM10000 are those that `quality` sets aside. `--tuning` never touches them, and has no blood cells.
Each result is stored when it is done, so the script resumes, and several copies of it can share the work.
"""

import argparse
import copy
import hashlib
import json
import multiprocessing
import os
import re
import tempfile
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from filelock import FileLock, Timeout
from PIL import Image
from timm.optim import create_optimizer_v2

import soup_hub
from benchmarks import alternatives, quality
from soup_hub.cli.memory import keep_freed_memory
from soup_hub.commands.federate import federate  # noqa: F401  (so that no site's time includes the imports)
from soup_hub.federation.plan import ROUNDS
from soup_hub.scoring.passes import true_float32

DATA = {"HAM10000": ("ham10000", "lesion"), "Blood cells": ("wbc_sites", "file_name")}
MODEL, SIZE = quality.BACKBONES["DINOv2-S"]
VALIDATION, TEST_A_CLASS, DRAWS = 120, 120, 2000


def cut(root, images, name, seed):
    """A table of file_name, label, unit, site and split. Each site keeps its share of the training `images`."""
    (folder, unit), tuning = DATA[name], seed >= 100
    listed = pd.read_csv(root / folder / "metadata.csv", dtype=str)
    files = [str((root / folder / file).resolve()) for file in listed.file_name]
    table = listed[["label", "site"]].assign(file_name=files, unit=listed[unit], split="")
    table = table.set_index("unit").loc[np.random.default_rng(seed).permutation(table.unit.unique())].reset_index()
    aside = np.array([int(hashlib.sha256(each.encode()).hexdigest(), 16) % 2 == 1 for each in table.unit])
    aside &= name == "HAM10000"
    for (split, size), (site, share) in product(
        (("train", images), ("validation", VALIDATION)), table.site.value_counts(normalize=True).items()
    ):
        free = (table.split == "") & ~aside & (table.site == site)
        table.loc[table.unit.isin(table.unit[free][: round(size * share)]), "split"] = split
    free = table[(table.split == "") & (aside == (name == "HAM10000" and not tuning))]
    table.loc[free.groupby("label").head(TEST_A_CLASS).index, "split"] = "test"
    return table[table.split != ""]


def load(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True)


def each_site(table, work):
    """A process for each site. They get no test images, since every model is scored on all of those alike."""
    processes = []
    for site, rows in table.groupby("site"):
        rows.drop(columns="site").to_csv(data := work / f"{site}.csv", index=False)
        arguments, keywords = (work / "plan.yaml", site, data, work / site), {"group_column": "unit"}
        processes.append(
            multiprocessing.get_context("fork").Process(None, soup_hub.federate, site, arguments, keywords)
        )
        processes[-1].start()
    for process in processes:
        process.join()
        assert process.exitcode == 0, process.name


def federated(table, seed, work, rounds=ROUNDS, **train):
    sites = {site: f"exchange/{site}" for site in sorted(set(table.site))}
    train = {"image_size": SIZE, "seed": seed, "workers": 0} | train
    plan = {"model": MODEL, "labels": sorted(set(table.label)), "sites": sites, "rounds": rounds, "train": train}
    (work / "plan.yaml").write_text(json.dumps(plan))
    each_site(table, work)
    return {"": load(work / min(sites) / "soup")}


def on_one_machine(table, seed, work):
    """The default train and brew. They refuse a class that training or validation lacks, so a user would move an image
    of it there, or else leave it out."""
    table = table.drop(columns="site").copy()
    for _, rows in table.groupby("label"):
        if rows.unit.nunique() == 1:
            table = table.drop(rows.index)
        elif rows.split.nunique() == 1:
            other = ({"train", "validation"} - set(rows.split)).pop()
            table.loc[table.unit == rows.unit.iloc[0], "split"] = other
    work.mkdir(exist_ok=True)
    table.to_csv(data := work / "samples.csv", index=False)
    run = soup_hub.train(MODEL, data, work / "run", group_column="unit", image_size=SIZE, seed=seed, workers=0)
    return {"": load(soup_hub.brew(run, data, work / "soup").folder)}


def alone(table, seed, work):
    """A site cannot train alone without two classes that can be split."""
    able = [
        (site, rows) for site, rows in table.groupby("site") if (rows.groupby("label").unit.nunique() > 1).sum() > 1
    ]
    return {site: on_one_machine(rows, seed, work / site)[""] for site, rows in able}


def plain_averaging(table, seed, work, rounds=ROUNDS, epochs=2):
    """FedAvg with the loop's rate and augmentation. One cosine spans all rounds. Sites keep their optimisers."""
    torch.manual_seed(seed)
    train, sites = quality.samples(table, "train", SIZE), table.site[table.split == "train"].to_numpy()
    task, (rate, *_), settings = alternatives.Task(MODEL, SIZE, train, None), *quality.LOOPS["DINOv2-S"]
    model, transform = task.pretrained(), task.transform(**alternatives.AUGMENTATION)
    how = {"lr": rate, "weight_decay": 0.01, "layer_decay": settings["layer_decay"], "fused": True}
    optimizers = {site: create_optimizer_v2(model, "adamw", **how) for site in np.unique(sites)}
    labels = torch.tensor(train.labels, device=alternatives.DEVICE)
    offsets = labels.bincount().log()  # of all sites together; without them it gives every image the commonest class
    for number in range(rounds):
        soup = copy.deepcopy(model.state_dict())
        mean = {key: torch.zeros_like(tensor) for key, tensor in soup.items()}
        for site, optimizer in optimizers.items():
            model.load_state_dict(soup)
            own = torch.tensor(np.flatnonzero(sites == site))
            count = -(-len(own) // alternatives.BATCH)
            batches = [rows for _ in range(epochs) for rows in own[torch.randperm(len(own))].tensor_split(count)]
            for step, rows in enumerate(batches):
                done = (number + (step + 1) / len(batches)) / rounds
                for group in optimizer.param_groups:
                    group["lr"] = rate * group["lr_scale"] * min(16 * done, (1 + np.cos(np.pi * done)) / 2)
                inputs = torch.stack([transform(train.images[row]) for row in rows])
                alternatives.take_step(model, optimizer, inputs, labels[rows], alternatives.adjusted(offsets))
            for key, tensor in model.state_dict().items():
                mean[key] += tensor * len(own) / len(sites)
        model.load_state_dict(mean)
    model.pretrained_cfg["label_names"] = sorted(set(table.label))
    return {"": model}


def predictions(model, table):
    """A digit for each test image."""
    test, names = table[table.split == "test"], sorted(set(table.label))
    whole = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    centre = alternatives.Task(MODEL, SIZE, None, None).transform()
    transform = centre if model.pretrained_cfg["crop_mode"] == "center" else whole
    inputs = torch.stack([transform(Image.open(file).convert("RGB")) for file in test.file_name])
    with true_float32():
        chosen = alternatives.outputs(model.to(alternatives.DEVICE).eval(), inputs, bfloat16=False).argmax(axis=1)
    return "".join(str(names.index(model.pretrained_cfg["label_names"][each])) for each in chosen)


def measure(recipe, table, seed, work):
    os.environ["SOUP_HUB_CACHE"], began = str(work / "cache"), sum(os.times()[:4])
    models = recipe(table[table.split != "test"], seed, work)
    seconds, names = round(sum(os.times()[:4]) - began, 1), sorted(set(table.label))
    labels = "".join(str(names.index(label)) for label in table.label[table.split == "test"])
    cases = [{"labels": labels, "predicted": predictions(model, table)} for model in models.values()]
    best = max(cases, key=lambda case: quality.balanced_accuracies(case, np.ones((1, len(labels))))[0])
    return best | {"seconds": seconds}  # the best site is picked on test, which favours it


def report(tables, cases):
    """`cases` are by recipe, data and seed. Each draw resamples the test units of every case, and the seeds."""
    random, rows = np.random.default_rng(0), {}
    for data, seed in sorted({key[1:] for key in cases}):
        table = tables(data, seed)
        unit = pd.factorize(table[table.split == "test"].unit)[0]
        count = unit.max() + 1
        weights = np.vstack([np.ones(count), random.multinomial(count, np.ones(count) / count, DRAWS)])[:, unit]
        rows |= {
            key: quality.balanced_accuracies(case, weights) for key, case in cases.items() if key[1:] == (data, seed)
        }
    scores = pd.DataFrame({key: {"score": each[0], "seconds": cases[key]["seconds"]} for key, each in rows.items()}).T
    print(scores.unstack().round(1).to_string(), scores.groupby(level=[0, 1]).mean().round(1).to_string(), sep="\n\n")
    for other in sorted({key[0] for key in rows} - {"federate"}):
        means = []
        for data in DATA:
            seeds = [
                seed for name, each, seed in rows if (name, each) == (other, data) and ("federate", data, seed) in rows
            ]
            if gains := [rows["federate", data, seed] - rows[other, data, seed] for seed in seeds]:
                picks = random.integers(len(gains), size=(len(gains), DRAWS + 1))
                picks[:, 0] = range(len(gains))
                means.append(np.take_along_axis(np.array(gains), picks, axis=0).mean(axis=0))
        if means:
            gain = np.mean(means, axis=0)
            print(
                "federate minus {}: {:+.1f} ({:+.1f} to {:+.1f})".format(
                    other, gain[0], *np.percentile(gain[1:], (2.5, 97.5))
                )
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds ham10000 and wbc_sites")
    parser.add_argument("work", type=Path, help="where the results are stored; take a new one after any change")
    parser.add_argument("--seeds", type=int, default=3, help="each draws other samples")
    parser.add_argument("--images", type=int, default=900, help="to train on, at all sites together")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--only", default="", help="run only the cases whose names match this regular expression")
    parser.add_argument(
        "--options", type=json.loads, default={}, help="the plan's rounds and train, as one JSON object"
    )
    parser.add_argument("--keep", type=Path, help="keep the sites' folders here")
    given = parser.parse_args()
    keep_freed_memory()
    given.work.mkdir(parents=True, exist_ok=True)
    tables = partial(cut, given.root, given.images)
    ours = " ".join(["federate", *(f"{key}={value}" for key, value in given.options.items())])
    recipes = {ours: partial(federated, **given.options), "pooled": on_one_machine, "best site alone": alone}
    recipes |= {
        "plain averaging": plain_averaging,
        "50 rounds of plain averaging": partial(plain_averaging, rounds=50, epochs=1),
    }
    for number, data, (name, recipe) in product(range(given.seeds), DATA, recipes.items()):
        file = given.work / f"{name}, {data}, seed {number + 100 * given.tuning}.json"
        wanted = not (given.tuning and data != "HAM10000") and not (number and name.startswith("50"))
        if wanted and re.search(given.only, file.name):
            with suppress(Timeout), FileLock(f"{file}.lock", timeout=0), tempfile.TemporaryDirectory() as scratch:
                if not file.exists():
                    seed, work = number + 100 * given.tuning, given.keep / file.stem if given.keep else Path(scratch)
                    work.mkdir(parents=True, exist_ok=True)
                    file.write_text(json.dumps(measure(recipe, tables(data, seed), seed, work)))
                    print(file.stem, flush=True)
    cases = {tuple(file.stem.split(", ")): json.loads(file.read_text()) for file in given.work.glob("*.json")}
    report(tables, {(name, data, int(seed.split()[1])): case for (name, data, seed), case in cases.items()})


if __name__ == "__main__":
    main()
