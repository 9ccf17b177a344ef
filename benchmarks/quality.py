"""The default train and brew against what a user would run instead, on five data sets and two backbones.

Half of each data set's patients are only ever tested on. `--tuning` leaves them out, and uses seeds of its own.
The loop's results are kept in `loop.json`, so it runs once. Delete that file to measure its time on another machine.
"""

import hashlib
import os
import random
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.model_selection import StratifiedGroupKFold

import soup_hub
from benchmarks import alternatives, cases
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
STORED = Path(__file__).with_name("loop.json")
HELD_OUT = ("jiangxi_tecom", "bccd", "cellavision_blog")  # the fourth site has nearly all of the basophils
TUNED_ON = HELD_OUT[0]
# The benchmark uses the first rate, which suited the tuning samples. `--tuning` tries each.
LOOPS = {
    "resnet18": ((3e-3, 1e-3, 8e-3), {"epochs": 24}),
    "DINOv2-S": ((5e-5, 2e-5, 1.5e-4), {"epochs": 16, "layer_decay": 0.8}),
}


def cut(root, name, seed):
    """A table of file_name, label, unit and split. Three seeds test each fold of BreakHis, and each site."""
    (folder, unit, tested), tuning = DATA[name], cases.is_tuning(seed)
    table = (listed := cases.listed(root / folder, "label", unit)).drop(columns="site", errors="ignore")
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

    table = cases.shuffled(table, seed)
    aside = cases.lots(table, 2) == 1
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
    return {
        cases.with_options("soup_hub", given): partial(default, options=given.options, runs=given.runs),
        "greedy soup": partial(default, options={}, method="greedy", runs=given.runs),
        "probe": partial(alternative, alternatives.probe),
        **{name: partial(alternative, alternatives.cosine_and_ema, rate=r, **settings) for name, r in loops.items()},
        "half the loop": partial(
            alternative, alternatives.cosine_and_ema, rate=rates[0], **settings | {"epochs": settings["epochs"] // 2}
        ),
        "AutoGluon": partial(alternative, alternatives.autogluon),
    }


def measure(recipe, root, data, backbone, seed):
    """The test split's labels and predictions, and the processor seconds from the files to the model."""
    table, began = cut(root, data, seed), sum(os.times()[:4])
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


def report(root, results):
    """`results` are by backbone, recipe, data and seed."""
    rows, by_recipe = [], {}
    for (backbone, recipe, data, seed), case in results.items():
        by_recipe.setdefault((backbone, recipe), {})[data, seed] = case
        rows.append([backbone, recipe, data, cases.balanced_accuracies(case)[0], case["seconds"], 1])
    summaries = {"balanced accuracy": "mean", "seconds": "min", "seeds": "sum"}
    rows = pd.DataFrame(rows, columns=["backbone", "recipe", "data", *summaries])
    for name, how in summaries.items():
        table = rows.pivot_table(name, ["backbone", "recipe"], "data", how)
        table["mean"] = table.drop(columns="Melanoma", errors="ignore").mean(axis=1, skipna=False)
        print(f"\n{name}\n{table.round(1).to_string()}")
    shown = {}
    for (backbone, ours), (other, theirs) in product(by_recipe, repeat=2):
        if backbone == other and ours.startswith("soup_hub") and not theirs.startswith("soup_hub"):
            gains = cases.paired_gains(by_recipe[backbone, ours], by_recipe[backbone, theirs], partial(cut, root))
            if counted := [gain for data, gain in gains.items() if data != "Melanoma"]:
                gains["mean"] = np.mean(counted, axis=0)
            shown[backbone, ours, theirs] = {data: cases.with_interval(gain) for data, gain in gains.items()}
    print(f"\npaired differences\n{pd.DataFrame(shown).T.to_string()}")


def main():
    parser = cases.parser(__doc__, (each[0] for each in DATA.values()))
    parser.add_argument("--runs", type=Path, help="keep soup_hub's runs here, so that greedy's are not trained again")
    given = parser.parse_args()
    measures = {
        (backbone, name, data, seed): partial(measure, recipe, given.root, data, backbone, seed)
        for seed, backbone, data in product(cases.seeds(given), BACKBONES, DATA)
        if data != "Blood cells" or (HELD_OUT[seed % len(HELD_OUT)] == TUNED_ON) == given.tuning
        for name, recipe in recipes(backbone, given).items()
    }
    report(given.root, cases.results(given, measures, STORED))


if __name__ == "__main__":
    main()
