"""Several findings, a measurement and grades: the default train and brew against what a user would run instead.

Two fifths of each data set's patients are only ever tested on. `--tuning` leaves them out, and uses seeds of its own.
"""

import os
import random
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.metrics import cohen_kappa_score, mean_absolute_error, roc_auc_score
from timm.utils import ModelEmaV3
from torch.nn import functional

from benchmarks import alternatives, cases, quality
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


def cut(root, name, seed):
    """A table of file_name, label, unit and split."""
    (folder, label, unit), tuning = DATA[name], cases.is_tuning(seed)
    table = cases.shuffled(cases.listed(root / folder, label, unit), seed)
    aside = cases.lots(table, 5) < 2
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


def measure(recipe, root, name, seed):
    """The outputs on the test split, and the processor seconds from the files to the model."""
    table, began = cut(root, name, seed), sum(os.times()[:4])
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


def report(root, results, draws):
    """`results` are by data, recipe and seed. Each draw resamples the seeds, and the test patients of all alike."""
    scores = {}
    for (name, recipe, seed), case in results.items():
        table = cut(root, name, seed)
        tested = table.split == "test"
        truth, outputs = targets(table, name)[tested].to_numpy(), np.array(case["outputs"])
        units, drawing = list(table[tested].groupby("unit").indices.values()), np.random.default_rng(0)
        picks = [range(len(units)), *drawing.integers(len(units), size=(draws, len(units)))]
        rows = (np.concatenate([units[unit] for unit in pick]) for pick in picks)
        scores[name, recipe, seed] = np.array([score(name, recipe, truth[each], outputs[each]) for each in rows])
    found = pd.DataFrame({key: {"score": scores[key][0], "seconds": results[key]["seconds"]} for key in scores}).T
    print(found.unstack().round(3).to_string(), found.groupby(level=[0, 1]).mean().round(3).to_string(), sep="\n\n")
    for name, other in sorted({key[:2] for key in scores if draws and key[1] != "soup_hub"}):
        seeds = [key[2] for key in scores if key[:2] == (name, other) and (name, "soup_hub", key[2]) in scores]
        if gains := [scores[name, "soup_hub", seed] - scores[name, other, seed] for seed in seeds]:
            gain = cases.over_seeds(gains, np.random.default_rng(0))
            print(f"{name}, soup_hub minus {other}: {cases.with_interval(gain, digits=3)}")


def main():
    parser = cases.parser(__doc__, (each[0] for each in DATA.values()))
    parser.add_argument("--draws", type=int, default=DRAWS, help="for the intervals")
    given, measures = parser.parse_args(), {}
    for seed, name in product(cases.seeds(given), DATA):
        rates = RATES.get(name, ())[: None if given.tuning else 1]
        recipes = {cases.with_options("soup_hub", given): partial(ours, **given.options)}
        recipes |= {f"loop at {r:g}": partial(loop, rate=r) for r in rates} or {
            "classes": partial(ours, task="classes")
        }
        measures |= {(name, key, seed): partial(measure, make, given.root, name, seed) for key, make in recipes.items()}
    report(given.root, cases.results(given, measures), given.draws)


if __name__ == "__main__":
    main()
