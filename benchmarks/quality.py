"""The default train and brew against what a user would run instead, on four data sets and two backbones.

Half of each data set's patients are only ever tested on. `--tuning` leaves them out, and uses seeds of its own.
Each result is stored when it is done, so the script resumes, and several copies of it can share the work.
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
from sklearn.metrics import accuracy_score, balanced_accuracy_score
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
    "Melanoma": ("ham10000", "lesion", 2100),  # one in 21, among naevi
}
BACKBONES = {"resnet18": ("resnet18.a1_in1k", 96), "DINOv2-S": ("vit_small_patch14_dinov2.lvd142m", 98)}
TRAIN, VALIDATION, FOLDS = 700, 200, 3
# The benchmark uses the first rate, which suited the tuning samples. `--tuning` tries each.
LOOPS = {
    "resnet18": ((3e-3, 1e-3, 8e-3), {"epochs": 24}),
    "DINOv2-S": ((5e-5, 2e-5, 1.5e-4), {"epochs": 16, "layer_decay": 0.8}),
}


def cut(root, name, seed, fold, tuning):
    """A table of file_name, label, unit and split."""
    folder, unit, tested = DATA[name]
    table = pd.read_csv(root / folder / "metadata.csv", dtype=str)
    files = [str((root / folder / file).resolve()) for file in table.file_name]
    table = pd.DataFrame({"file_name": files, "label": table.label, "unit": table[unit], "split": ""})
    if tested is None:  # too small to set any aside, so nothing is tuned on it
        for split, count, index in (("test", FOLDS, fold), ("validation", 5, 0)):
            rest = table[table.split == ""]
            folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(rest, rest.label, rest.unit)
            table.loc[rest.index[list(folds)[index][1]], "split"] = split
        return table.replace({"split": {"": "train"}})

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


def default(table, backbone, seed, options):
    """soup_hub's train and brew, from an empty cache."""
    model, size = BACKBONES[backbone]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["SOUP_HUB_CACHE"] = str(work / "cache")
        table.to_csv(data := work / "samples.csv", index=False)
        settings = {"image_size": size, "seed": seed, "workers": 0}  # workers' time would not be counted
        run = soup_hub.train(model, data, work / "run", group_column="unit", **settings, **options)
        assert run.record.data.sizes["train"] == (table.split == "train").sum()
        return timm.create_model(f"local-dir:{soup_hub.brew(run, data, work / 'soup').folder}", pretrained=True)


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
        ours: partial(default, options=given.options),
        "probe": partial(alternative, alternatives.probe),
        **{name: partial(alternative, alternatives.cosine_and_ema, rate=r, **settings) for name, r in loops.items()},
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
    return {"labels": test.labels.tolist(), "predicted": predicted.tolist(), "seconds": seconds}


def report(results):
    """Folds are pooled once all are done, and seeds are averaged."""
    keys = ["backbone", "recipe", "data", "seed"]
    cases = pd.DataFrame(results)
    cases = cases[cases.groupby(keys).seed.transform("size") == cases.folds]
    pooled = cases.groupby(keys).agg({"labels": "sum", "predicted": "sum", "seconds": "mean"})
    for name, metric in (("balanced accuracy", balanced_accuracy_score), ("accuracy", accuracy_score)):
        pooled[name] = [100 * metric(*pair) for pair in zip(pooled.labels, pooled.predicted, strict=True)]
    for name in ("balanced accuracy", "accuracy", "seconds"):
        table = pooled[name].groupby(keys[:3]).mean().unstack()
        table["mean of the four"] = table.reindex(columns=list(DATA)[:4]).mean(axis=1, skipna=False)
        print(f"\n{name}\n{table.round(1).to_string()}")
    print(f"\nseeds\n{pooled.groupby(keys[:3]).size().unstack(fill_value=0).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help=f"holds {', '.join(dict.fromkeys(each[0] for each in DATA.values()))}")
    parser.add_argument("work", type=Path, help="where the results are stored; take a new one after any change")
    parser.add_argument("--seeds", type=int, default=1, help="each draws other samples")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--only", default="", help="train only the cases whose names match this regular expression")
    parser.add_argument("--options", type=json.loads, default={}, help="keywords for soup_hub.train, as JSON")
    given = parser.parse_args()
    keep_freed_memory()  # as the command does; the alternatives gain as much
    given.work.mkdir(parents=True, exist_ok=True)
    results = []
    for number, backbone, data in product(range(given.seeds), BACKBONES, DATA):
        seed, folded = number + 100 * given.tuning, DATA[data][2] is None
        folds = range(1 if not folded else 0 if given.tuning else FOLDS)
        for fold, (name, recipe) in product(folds, recipes(backbone, given).items()):
            file = given.work / f"{backbone}, {name}, {data}, seed {seed}, fold {fold}.json"
            if re.search(given.only, file.name):
                with suppress(Timeout), FileLock(f"{file}.lock", timeout=0):
                    if not file.exists():
                        table = cut(given.root, data, seed, fold, given.tuning)
                        file.write_text(json.dumps(measure(recipe, table, backbone, seed)))
                        print(file.stem, flush=True)
            if file.exists():
                case = {"backbone": backbone, "recipe": name, "data": data, "seed": seed, "folds": len(folds)}
                results.append(case | json.loads(file.read_text()))
    report(results)


if __name__ == "__main__":
    main()
