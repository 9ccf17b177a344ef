"""The default train and brew against what a user would run instead, on five data sets and two backbones.

Half of each data set's patients are only ever tested on. `--tuning` leaves them out, and uses seeds of its own.
Each result is stored when it is done, so the script resumes, and several copies of it can share the work.
The loop's results are kept in `loop.json`, so it runs once. Delete that file to measure its time on another machine.
"""

import argparse
import hashlib
import json
import os
import random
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
from sklearn.model_selection import StratifiedGroupKFold

import soup_hub
from benchmarks import alternatives
from soup_hub.cli.memory import keep_freed_memory
from soup_hub.scoring.passes import true_float32

# The folder, the column of units that stay in one split, and the most images to test on.
DATA = {
    "Kather": ("kather2016", "file_name", 1500),
    "BreakHis": ("breakhis", "patient", None),
    "Cheng": ("cheng_brain_tumour", "patient", 1500),
    "HAM10000": ("ham10000", "lesion", 2500),
    "Blood cells": ("wbc_sites", "file_name", None),
    "Melanoma": ("ham10000", "lesion", 2100),  # one in 21, among naevi
}
BACKBONES = {"resnet18": ("resnet18.a1_in1k", 96), "DINOv2-S": ("vit_small_patch14_dinov2.lvd142m", 98)}
TRAIN, VALIDATION, FOLDS = 700, 200, 3
DRAWS, STORED = 2000, Path(__file__).with_name("loop.json")
HELD_OUT = ("jiangxi_tecom", "bccd", "cellavision_blog")  # the fourth site has nearly all of the basophils
TUNED_ON = HELD_OUT[0]
# The benchmark uses the first rate, which suited the tuning samples. `--tuning` tries each.
LOOPS = {
    "resnet18": ((3e-3, 1e-3, 8e-3), {"epochs": 24}),
    "DINOv2-S": ((5e-5, 2e-5, 1.5e-4), {"epochs": 16, "layer_decay": 0.8}),
}


def cut(root, name, seed, tuning):
    """A table of file_name, label, unit and split. Three seeds test each fold of BreakHis, and each site."""
    folder, unit, tested = DATA[name]
    listed = pd.read_csv(root / folder / "metadata.csv", dtype=str)
    files = [str((root / folder / file).resolve()) for file in listed.file_name]
    table = pd.DataFrame({"file_name": files, "label": listed.label, "unit": listed[unit], "split": ""})
    if name == "BreakHis":  # too small to set any aside
        for split, count, index, state in (("test", FOLDS, seed % FOLDS, seed // FOLDS), ("validation", 5, 0, seed)):
            rest = table[table.split == ""]
            folds = StratifiedGroupKFold(count, shuffle=True, random_state=state).split(rest, rest.label, rest.unit)
            table.loc[rest.index[list(folds)[index][1]], "split"] = split
        return table.replace({"split": {"": "train"}})
    if name == "Blood cells":
        away = listed.site == HELD_OUT[seed % len(HELD_OUT)]
        home = table[~away].sample(TRAIN + VALIDATION, random_state=seed)
        test = table[away & (table.label != "basophil")]  # a site has three at most
        return pd.concat(
            [home.assign(split=["train"] * TRAIN + ["validation"] * VALIDATION), test.assign(split="test")]
        )

    units = table.unit.unique()
    table = table.set_index("unit").loc[np.random.default_rng(seed).permutation(units)].reset_index()
    aside = np.array([int(hashlib.sha256(each.encode()).hexdigest(), 16) % 2 == 1 for each in table.unit])
    shares = {"nv": 20 / 21, "mel": 1 / 21} if name == "Melanoma" else {None: 1.0}
    for (split, size), (label, share) in product(
        (("train", TRAIN), ("validation", VALIDATION), ("test", tested)), shares.items()
    ):
        free = (
            (table.split == "") & (aside == (split == "test" and not tuning)) & (label is None or table.label == label)
        )
        table.loc[table.unit.isin(table.unit[free][: round(size * share)]), "split"] = split
    return table[table.split != ""]


def samples(table, split, size):
    rows, names = table[table.split == split], sorted(set(table.label))
    images = [Image.open(file).convert("RGB") for file in rows.file_name]
    scaled = [image.resize([round(side * size / min(image.size)) for side in image.size]) for image in images]
    return alternatives.Samples(scaled, np.array([names.index(label) for label in rows.label]))


def default(table, backbone, seed, options, method="ddwa", runs=None):
    """soup_hub's train and brew, from an empty cache. A run that is kept in `runs` serves every method."""
    model, size = BACKBONES[backbone]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["SOUP_HUB_CACHE"] = str(work / "cache")
        table.to_csv(data := work / "samples.csv", index=False)
        folder = (runs or work) / hashlib.sha256(repr((data.read_text(), model, options)).encode()).hexdigest()[:12]
        settings = {"image_size": size, "seed": seed, "workers": 0}  # workers' time would not be counted
        run = soup_hub.train(model, data, folder, group_column="unit", **settings | options)
        assert run.record.data.sizes["train"] == (table.split == "train").sum()
        soup = soup_hub.brew(run, data, work / "soup", method=method)
        return timm.create_model(f"local-dir:{soup.folder}", pretrained=True)


def alternative(recipe, table, backbone, seed, **settings):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    model, size = BACKBONES[backbone]
    parts = (samples(table, split, size) for split in ("train", "validation"))
    return recipe(alternatives.Task(model, size, *parts), **settings)


def recipes(backbone, given):
    """By name, what makes a model from a table, a backbone and a seed."""
    rates, settings = LOOPS[backbone]
    loops = {f"cosine and EMA at {rate:g}": rate for rate in rates} if given.tuning else {"cosine and EMA": rates[0]}
    ours = " ".join(["soup_hub", *(f"{key}={value}" for key, value in given.options.items())])
    return {
        ours: partial(default, options=given.options, runs=given.runs),
        "greedy soup": partial(default, options={}, method="greedy", runs=given.runs),
        "probe": partial(alternative, alternatives.probe),
        **{name: partial(alternative, alternatives.cosine_and_ema, rate=r, **settings) for name, r in loops.items()},
        "half the loop": partial(
            alternative, alternatives.cosine_and_ema, rate=rates[0], **settings | {"epochs": settings["epochs"] // 2}
        ),
        "AutoGluon": partial(alternative, alternatives.autogluon),
    }


def measure(recipe, table, backbone, seed):
    """The test split's labels and predictions, and the processor seconds from the files to the model."""
    began = sum(os.times()[:4])
    model = recipe(table[table.split != "test"], backbone, seed).to(alternatives.DEVICE).eval()
    seconds, size = sum(os.times()[:4]) - began, BACKBONES[backbone][1]
    test = samples(table, "test", size)
    if model.pretrained_cfg["crop_mode"] == "center":
        inputs = alternatives.Task(*BACKBONES[backbone], None, None).tensors(test)
    else:
        whole = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        inputs = torch.stack(
            [whole(Image.open(file).convert("RGB")) for file in table[table.split == "test"].file_name]
        )
    with true_float32():
        predicted = alternatives.outputs(model, inputs, bfloat16=False).argmax(axis=1)
    labels, predicted = ("".join(map(str, each)) for each in (test.labels, predicted))  # a digit for each image
    return {"labels": labels, "predicted": predicted, "seconds": round(seconds, 1)}


def balanced_accuracies(case, weights):
    """(draws,) in %, from (draws, N) weights of the test samples. A class that a draw lacks is left out."""
    labels, predicted = (np.array(list(case[name]), dtype=int) for name in ("labels", "predicted"))
    members = labels[:, None] == np.unique(labels)
    with np.errstate(invalid="ignore"):
        return 100 * np.nanmean((weights * (labels == predicted)) @ members / (weights @ members), axis=1)


def paired_gain(root, ours, theirs):
    """The mean over the data sets and seeds that both have, and its 95% interval. Each draw resamples the test
    patients of every case, and the seeds of every data set."""
    random, by_data = np.random.default_rng(0), {}
    for data, seed in sorted(ours.keys() & theirs.keys()):
        table = cut(root, data, seed, tuning=seed >= 100)
        unit = pd.factorize(table[table.split == "test"].unit)[0]
        count = unit.max() + 1
        weights = np.vstack([np.ones(count), random.multinomial(count, np.ones(count) / count, DRAWS)])[:, unit]
        first, second = (balanced_accuracies(each[data, seed], weights) for each in (ours, theirs))
        by_data.setdefault(data, []).append(first - second)
    means = {}
    for data, gains in by_data.items():
        picks = random.integers(len(gains), size=(len(gains), DRAWS + 1))
        picks[:, 0] = range(len(gains))
        means[data] = np.take_along_axis(np.array(gains), picks, axis=0).mean(axis=0)
    means["mean"] = np.mean([gains for data, gains in means.items() if data != "Melanoma"], axis=0)
    return {
        data: "{:+.1f} ({:+.1f} to {:+.1f})".format(gains[0], *np.percentile(gains[1:], (2.5, 97.5)))
        for data, gains in means.items()
    }


def report(root, cases):
    """`cases` are by backbone and recipe, then by data and seed."""
    rows = pd.DataFrame(
        {"backbone": backbone, "recipe": recipe, "data": data, "seconds": case["seconds"], "seeds": 1}
        | {"balanced accuracy": balanced_accuracies(case, np.ones((1, len(case["labels"]))))[0]}
        for (backbone, recipe), found in cases.items()
        for (data, _), case in found.items()
    )
    for name, how in (("balanced accuracy", "mean"), ("seconds", "min"), ("seeds", "sum")):
        table = rows.pivot_table(name, ["backbone", "recipe"], "data", how)
        table["mean"] = table.drop(columns="Melanoma", errors="ignore").mean(axis=1, skipna=False)
        print(f"\n{name}\n{table.round(1).to_string()}")
    gains = {
        (backbone, ours, theirs): paired_gain(root, cases[backbone, ours], cases[backbone, theirs])
        for (backbone, ours), (other, theirs) in product(cases, repeat=2)
        if backbone == other and ours.startswith("soup_hub") and not theirs.startswith("soup_hub")
    }
    print(f"\npaired differences\n{pd.DataFrame(gains).T.to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help=f"holds {', '.join(dict.fromkeys(each[0] for each in DATA.values()))}")
    parser.add_argument("work", type=Path, help="where the results are stored; take a new one after any change")
    parser.add_argument("--seeds", type=int, default=3, help="each draws other samples")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--only", default="", help="train only the cases whose names match this regular expression")
    parser.add_argument("--options", type=json.loads, default={}, help="keywords for soup_hub.train, as JSON")
    parser.add_argument("--runs", type=Path, help="keep soup_hub's runs here, so that greedy's are not trained again")
    given = parser.parse_args()
    keep_freed_memory()  # as the command does; the alternatives gain as much
    given.work.mkdir(parents=True, exist_ok=True)
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    for number, backbone, data in product(range(given.seeds), BACKBONES, DATA):
        seed = number + 100 * given.tuning
        if data == "Blood cells" and (HELD_OUT[seed % len(HELD_OUT)] == TUNED_ON) != given.tuning:
            continue
        for name, recipe in recipes(backbone, given).items():
            file = given.work / f"{backbone}, {name}, {data}, seed {seed}.json"
            if re.search(given.only, file.name) and file.stem not in stored:
                with suppress(Timeout), FileLock(f"{file}.lock", timeout=0):
                    if not file.exists():
                        table = cut(given.root, data, seed, given.tuning)
                        file.write_text(json.dumps(measure(recipe, table, backbone, seed)))
                        print(file.stem, flush=True)
    cases = {}
    for name, case in (
        stored | {file.stem: json.loads(file.read_text()) for file in given.work.glob("*.json")}
    ).items():
        backbone, recipe, data, seed = name.split(", ")
        if (int(seed.split()[1]) >= 100) == given.tuning:
            cases.setdefault((backbone, recipe), {})[data, int(seed.split()[1])] = case
    report(given.root, dict(sorted(cases.items())))


if __name__ == "__main__":
    main()
