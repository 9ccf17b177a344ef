"""`federate` against each site alone, the pooled images, and plain federated averaging, on two data sets of four sites.

The test images of HAM10000 are those that `quality` sets aside. `--tuning` never touches them, and has no blood cells.
"""

import copy
import json
import multiprocessing
import os
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from timm.optim import create_optimizer_v2

import soup_hub
from benchmarks import alternatives, cases, quality
from soup_hub.commands.federate import federate  # noqa: F401  (so that no site's time includes the imports)
from soup_hub.federation import exchange
from soup_hub.federation.plan import ROUNDS
from soup_hub.scoring.passes import true_float32

DATA = {"HAM10000": ("ham10000", "lesion"), "Blood cells": ("wbc_sites", "file_name")}
MODEL, SIZE = quality.BACKBONES["DINOv2-S"]
TRAIN, VALIDATION, TEST_A_CLASS = 900, 120, 120


def cut(root, name, seed):
    """A table of file_name, label, unit, site and split. Each site keeps its share of the training images."""
    (folder, unit), tuning = DATA[name], cases.is_tuning(seed)
    table = cases.shuffled(cases.listed(root / folder, "label", unit), seed)
    aside = (cases.lots(table, 2) == 1) & (name == "HAM10000")
    for (split, size), (site, share) in product(
        (("train", TRAIN), ("validation", VALIDATION)), table.site.value_counts(normalize=True).items()
    ):
        free = (table.split == "") & ~aside & (table.site == site)
        table.loc[table.unit.isin(table.unit[free][: round(size * share)]), "split"] = split
    free = table[(table.split == "") & (aside == (name == "HAM10000" and not tuning))]
    table.loc[free.groupby("label").head(TEST_A_CLASS).index, "split"] = "test"
    return table[table.split != ""]


def load(folder):
    return timm.create_model(f"local-dir:{folder}", pretrained=True)


def take_turns(turn, *arguments):
    """A site computes while no other does, as on a machine of its own. They would evict each other's caches."""

    def sleep(seconds):
        turn.release()
        time.sleep(seconds)
        turn.acquire()

    with turn, mock.patch.object(exchange, "time", SimpleNamespace(sleep=sleep)):
        soup_hub.federate(*arguments, group_column="unit")


def each_site(table, work):
    """A process for each site. They get no test images, since every model is scored on all of those alike."""
    context, processes = multiprocessing.get_context("fork"), []
    turn = context.Lock()
    for site, rows in table.groupby("site"):
        rows.drop(columns="site").to_csv(data := work / f"{site}.csv", index=False)
        processes.append(context.Process(None, take_turns, site, (turn, work / "plan.yaml", site, data, work / site)))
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


def measure(recipe, root, data, seed):
    table = cut(root, data, seed)
    with tempfile.TemporaryDirectory() as work:
        os.environ["SOUP_HUB_CACHE"], began = f"{work}/cache", sum(os.times()[:4])
        models = recipe(table[table.split != "test"], seed, Path(work))
        seconds, names = round(sum(os.times()[:4]) - began, 1), sorted(set(table.label))
    labels = "".join(str(names.index(label)) for label in table.label[table.split == "test"])
    found = [{"labels": labels, "predicted": predictions(model, table)} for model in models.values()]
    best = max(found, key=lambda case: cases.balanced_accuracies(case)[0])
    return best | {"seconds": seconds}  # the best site is picked on test, which favours it


def report(root, results):
    """`results` are by recipe, data and seed."""
    scores, by_recipe = {}, {}
    for (recipe, data, seed), case in results.items():
        by_recipe.setdefault(recipe, {})[data, seed] = case
        scores[recipe, data, seed] = {"score": cases.balanced_accuracies(case)[0], "seconds": case["seconds"]}
    scores = pd.DataFrame(scores).T
    print(scores.unstack().round(1).to_string(), scores.groupby(level=[0, 1]).mean().round(1).to_string(), sep="\n\n")
    ours = by_recipe.pop("federate", {})
    for other, theirs in by_recipe.items():
        if gains := cases.paired_gains(ours, theirs, partial(cut, root)):
            print(f"federate minus {other}: {cases.with_interval(np.mean([*gains.values()], axis=0))}")


def main():
    given = cases.parser(__doc__, (each[0] for each in DATA.values()), "the plan's rounds and train").parse_args()
    recipes = {
        cases.with_options("federate", given): partial(federated, **given.options),
        "pooled": on_one_machine,
        "best site alone": alone,
        "plain averaging": plain_averaging,
        "50 rounds of plain averaging": partial(plain_averaging, rounds=50, epochs=1),
    }
    measures = {
        (name, data, seed): partial(measure, recipe, given.root, data, seed)
        for seed, data, (name, recipe) in product(cases.seeds(given), DATA, recipes.items())
        if not (given.tuning and data != "HAM10000") and not (seed and name.startswith("50"))
    }
    report(given.root, cases.results(given, measures))


if __name__ == "__main__":
    main()
