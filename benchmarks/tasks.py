"""Several findings, a measurement and grades: the default train and brew against what a user would run instead.

Two fifths of each data set's patients are only ever tested on. `--tuning` leaves them out, and uses seeds of its own.
Each result is stored when it is done, so the script resumes, and several copies of it can share the work.
"""

import argparse
import hashlib
import json
import os
import random
import re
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
from sklearn.metrics import cohen_kappa_score, mean_absolute_error, roc_auc_score
from timm.utils import ModelEmaV3
from torch.nn import functional

from benchmarks import alternatives, quality
from soup_hub.cli.memory import keep_freed_memory
from soup_hub.scoring.passes import true_float32

# The folder, the label's column, and that of the units which stay in one split.
DATA = {
    "Chest films": ("nih_cxr14", "findings", "patient_id"),
    "Bone age": ("rsna_boneage", "bone_age_months", "file_name"),
    "Knee grades": ("knee_kl", "grade", "patient_id"),
}
BACKBONE, DRAWS = "DINOv2-S", 500
MODEL, SIZE = quality.BACKBONES[BACKBONE]
RATES = {"Chest films": (1.5e-4, 5e-5, 4e-4), "Bone age": (1.5e-4, 5e-5, 4e-4)}  # the first suited the tuning samples
UPRIGHT = alternatives.AUGMENTATION | {"scale": (0.7, 1.0), "vflip": 0.0}


def cut(root, name, seed, tuning):
    """A table of file_name, label, unit and split."""
    folder, label, unit = DATA[name]
    listed = pd.read_csv(root / folder / "metadata.csv", dtype=str)
    files = [str((root / folder / file).resolve()) for file in listed.file_name]
    table = pd.DataFrame({"file_name": files, "label": listed[label], "unit": listed[unit], "split": ""})
    table = table.set_index("unit").loc[np.random.default_rng(seed).permutation(table.unit.unique())].reset_index()
    aside = np.array([int(hashlib.sha256(each.encode()).hexdigest(), 16) % 5 < 2 for each in table.unit])
    for split, size in (("train", quality.TRAIN), ("validation", quality.VALIDATION), ("test", len(table))):
        free = (table.split == "") & (aside == (split == "test" and not tuning))
        table.loc[table.unit.isin(table.unit[free][:size]), "split"] = split
    return table[table.split != ""]


def targets(table, name):
    """A column for each output."""
    if name == "Chest films":
        return table.label.str.get_dummies().drop(columns="No Finding").astype(float)
    return table[["label"]].astype(float)


def loop(table, name, seed, rate):
    """The loop of `quality`, without upside-down images. Its head starts at the findings' shares, or at the mean."""
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    rows, settings = table[table.split == "train"], quality.LOOPS[BACKBONE][1]
    truth = torch.tensor(targets(table, name)[table.split == "train"].to_numpy(), dtype=torch.float32)
    centre, spread = (truth.mean(), truth.std()) if name == "Bone age" else (0, 1)
    images = [Image.open(file).convert("RGB").resize((SIZE, SIZE)) for file in rows.file_name]
    task = alternatives.Task(MODEL, SIZE, alternatives.Samples(images, ((truth - centre) / spread).numpy()), None)
    model = task.pretrained(outputs=truth.shape[1])
    if name == "Chest films":
        model.head.bias.data.copy_(truth.mean(dim=0).logit(1e-3))
    loss = partial(functional.smooth_l1_loss, beta=0.1)
    loss = loss if name == "Bone age" else functional.binary_cross_entropy_with_logits
    average, epochs = ModelEmaV3(model, use_warmup=True), settings["epochs"]
    adamw = {"lr": rate, "weight_decay": 0.01, "layer_decay": settings["layer_decay"]}
    for step, _ in alternatives.steps(task, model, task.transform(**UPRIGHT), epochs, 1 / epochs, loss, **adamw):
        average.update(model, step)
    average.module.head.weight.data.mul_(spread)
    average.module.head.bias.data.mul_(spread).add_(centre)
    return average.module


def ours(table, name, seed, **options):
    task = {"task": "ordinal"} if name == "Knee grades" else {}
    return quality.default(table, BACKBONE, seed, task | options)


def measure(recipe, table, name, seed):
    """The outputs on the test split, and the processor seconds from the files to the model."""
    began = sum(os.times()[:4])
    model = recipe(table[table.split != "test"], name, seed).to(alternatives.DEVICE).eval()
    seconds, transform = sum(os.times()[:4]) - began, alternatives.Task(MODEL, SIZE, None, None).transform()
    if "label_names" in model.pretrained_cfg:
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = table.file_name[table.split == "test"]
    with true_float32():
        inputs = torch.stack([transform(Image.open(file).convert("RGB")) for file in files])
        outputs = alternatives.outputs(model, inputs, bfloat16=False)
    if name == "Chest films":
        names = targets(table[table.split != "test"], name).columns
        outputs = pd.DataFrame(outputs, columns=model.pretrained_cfg.get("label_names", names))
        outputs = outputs.reindex(columns=targets(table, name).columns, fill_value=0).to_numpy()
    return {"outputs": outputs.astype(float).round(4).tolist(), "seconds": round(seconds, 1)}


def score(name, recipe, truth, outputs):
    if name == "Bone age":
        return mean_absolute_error(truth, outputs)
    if name == "Chest films":
        held = truth.any(axis=0)
        return 100 * roc_auc_score(truth[:, held], outputs[:, held])
    median = (torch.tensor(outputs).softmax(dim=1).cumsum(dim=1) < 0.5).sum(dim=1).numpy()
    grades = outputs.argmax(axis=1) if recipe == "classes" else median
    return cohen_kappa_score(truth[:, 0], grades, weights="quadratic", labels=range(outputs.shape[1]))


def report(root, cases, draws):
    """`cases` are by data, recipe and seed. Each draw resamples the seeds, and the test patients of all alike."""
    scores = {}
    for (name, recipe, seed), case in sorted(cases.items()):
        table = cut(root, name, seed, seed >= 100)
        tested = table.split == "test"
        truth, outputs = targets(table, name)[tested].to_numpy(), np.array(case["outputs"])
        units, drawing = list(table[tested].groupby("unit").indices.values()), np.random.default_rng(0)
        picks = [range(len(units)), *drawing.integers(len(units), size=(draws, len(units)))]
        rows = (np.concatenate([units[unit] for unit in pick]) for pick in picks)
        scores[name, recipe, seed] = np.array([score(name, recipe, truth[each], outputs[each]) for each in rows])
    found = pd.DataFrame({key: {"score": each[0], "seconds": cases[key]["seconds"]} for key, each in scores.items()}).T
    print(found.unstack().round(3).to_string(), found.groupby(level=[0, 1]).mean().round(3).to_string(), sep="\n\n")
    for name, other in sorted({key[:2] for key in scores if draws and key[1] != "soup_hub"}):
        seeds = [key[2] for key in scores if key[:2] == (name, other) and (name, "soup_hub", key[2]) in scores]
        if gains := [scores[name, "soup_hub", seed] - scores[name, other, seed] for seed in seeds]:
            picks = np.random.default_rng(0).integers(len(gains), size=(len(gains), draws + 1))
            picks[:, 0] = range(len(gains))
            gain = np.take_along_axis(np.array(gains), picks, axis=0).mean(axis=0)
            low, high = np.percentile(gain[1:], (2.5, 97.5))
            print(f"{name}, soup_hub minus {other}: {gain[0]:+.3f} ({low:+.3f} to {high:+.3f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help=f"holds {', '.join(each[0] for each in DATA.values())}")
    parser.add_argument("work", type=Path, help="where the results are stored; take a new one after any change")
    parser.add_argument("--seeds", type=int, default=3, help="each draws other samples")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--only", default="", help="run only the cases whose names match this regular expression")
    parser.add_argument("--options", type=json.loads, default={}, help="keywords for soup_hub.train, as JSON")
    parser.add_argument("--draws", type=int, default=DRAWS, help="for the intervals")
    given = parser.parse_args()
    keep_freed_memory()
    given.work.mkdir(parents=True, exist_ok=True)
    own = " ".join(["soup_hub", *(f"{key}={value}".replace(" ", "") for key, value in given.options.items())])
    for number, name in product(range(given.seeds), DATA):
        seed, rates = number + 100 * given.tuning, RATES.get(name, ())[: None if given.tuning else 1]
        recipes = {own: partial(ours, **given.options)} | {f"loop at {r:g}": partial(loop, rate=r) for r in rates}
        for recipe, make in (recipes | ({} if rates else {"classes": partial(ours, task="classes")})).items():
            file = given.work / f"{name}, {recipe}, seed {seed}.json"
            if re.search(given.only, file.name):
                with suppress(Timeout), FileLock(f"{file}.lock", timeout=0):
                    if not file.exists():
                        table = cut(given.root, name, seed, given.tuning)
                        file.write_text(json.dumps(measure(make, table, name, seed)))
                        print(file.stem, flush=True)
    cases = {tuple(file.stem.split(", ")): json.loads(file.read_text()) for file in given.work.glob("*.json")}
    report(given.root, {(*key[:2], int(key[2].split()[1])): case for key, case in cases.items()}, given.draws)


if __name__ == "__main__":
    main()
