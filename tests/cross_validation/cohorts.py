"""Small cohorts, and cross-validations of a few steps."""

import csv

import numpy as np
import pandas as pd
from PIL import Image

import soup_hub
from tests.digits import MODEL, QUICK

NAMES = ("benign", "=malignant")
BRIEF = QUICK | {"warmup_epochs": 1, "cycles": 2, "batch_size": 16}


def brief(dataset, output, model=MODEL, **options):
    folds = {} if options.get("by_site") else {"folds": 3}
    return soup_hub.cross_validate(model, dataset, output, **BRIEF | folds | {"pretrained": model != MODEL} | options)


def write_cohort(folder, labels, *, signal, images=3, site=lambda patient, image: f"Clinic-{'ABC'[patient % 3]}"):
    """A patient's images share a colour, by which a model can know them. `signal` is how much the class brightens."""
    random, rows = np.random.default_rng(0), []
    folder.mkdir(parents=True)
    for patient, label in enumerate(labels):
        colour = random.uniform(50, 150, (2, 2, 3)).repeat(8, 0).repeat(8, 1) + signal * label
        for image in range(images):
            pixels = (colour + random.normal(0, 14, colour.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / (name := f"tile-{len(rows):03d}.png"))
            rows.append([name, NAMES[label], f"PATIENT-{patient:03d}", site(patient, image)])
    with (folder / "metadata.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["file_name", "label", "patient", "site"], *rows])
    return folder


def predictions(result):
    """Without the quote that keeps a spreadsheet from running the label."""
    table = pd.read_csv(result.predictions).rename(columns=lambda name: name.lstrip("'"))
    return table.assign(label=table.label.str.lstrip("'"), predicted=table.predicted.str.lstrip("'"))
