"""The two ways to cross-validate's final model, on an outer test set, beside the folds' soups and their ensemble.

The samples are those of `quality.py --tuning`. Each result is stored when it is done, so the script resumes, and
several copies of it can share the work.
"""

import argparse
import json
import shutil
from contextlib import suppress
from itertools import product
from pathlib import Path
from statistics import fmean

import pandas as pd
from filelock import FileLock, Timeout
from sklearn.metrics import balanced_accuracy_score

import soup_hub
from benchmarks.quality import cut
from soup_hub.cli.memory import keep_freed_memory
from soup_hub.data.open_data import read_cohort
from soup_hub.options.data import DataOptions
from soup_hub.scoring.ensembles import model_logits
from soup_hub.sources.loading import open_model
from soup_hub.tasks.classification import CLASSIFICATION

ROLES = {"label_column": "label", "group_column": "unit"}


def measure(table, folder, given, seed):
    """Balanced accuracy on the test split, which is in no fold. A way that collapsed has None."""
    folder.mkdir(exist_ok=True)
    table.to_csv(data := folder / "samples.csv", index=False)
    options = {"folds": given.folds, "image_size": given.image_size, "seed": seed, **ROLES, **given.options}
    scores = {}
    for way in ("retrain", "average"):  # the second finds the folds finished
        result = soup_hub.cross_validate(given.model, data, folder / "folds", final=way, **options)
        scores[way] = result.test.model.balanced_accuracy if result.soup.record.cross_validation.final == way else None
    soups = [open_model(result.folder / f"fold-{fold}" / "soup") for fold in range(given.folds)]
    test = read_cohort(data, DataOptions(**ROLES)).split("test").with_labels(soups[0].config.label_names)
    logits = model_logits(soups, test, cache=False)
    assert len(test) == result.test.samples + result.test.left_out
    return scores | {
        "mean fold": fmean(balanced_accuracy_score(test.labels, each.argmax(axis=1)) for each in logits),
        "ensemble": balanced_accuracy_score(test.labels, CLASSIFICATION.combine(logits).argmax(axis=1)),
        "pooled estimate": result.evaluation.model.balanced_accuracy,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="holds cheng_brain_tumour and ham10000")
    parser.add_argument("work", type=Path, help="where the results are stored")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=1, help="each draws other samples")
    parser.add_argument("--data", action="append", choices=["Cheng", "HAM10000", "Kather", "Melanoma"])
    parser.add_argument("--options", type=json.loads, default={}, help="keywords for cross_validate, as JSON")
    given = parser.parse_args()
    keep_freed_memory()
    given.work.mkdir(parents=True, exist_ok=True)
    setup = f"{given.model.replace('/', ' ')}, {given.image_size} px, {given.folds} folds"
    setup += "".join(f" {key}={value}" for key, value in given.options.items())
    results = {}
    for seed, name in product(range(100, 100 + given.seeds), given.data or ["Cheng", "HAM10000"]):
        file = given.work / f"{setup}, {name}, seed {seed}.json"
        with suppress(Timeout), FileLock(f"{file}.lock", timeout=0):
            if not file.exists():
                scores = measure(cut(given.root, name, seed, tuning=True), file.with_suffix(""), given, seed)
                file.write_text(json.dumps(scores))
                shutil.rmtree(file.with_suffix(""))  # every snapshot of every fold
                print(file.stem, scores, flush=True)
        if file.exists():
            results[name, seed] = json.loads(file.read_text())
    if results:
        table = 100 * pd.DataFrame(results, dtype=float).T
        table.loc[("mean", ""), :] = table.mean(skipna=False)
        print(f"\n{setup}: balanced accuracy\n{table.round(1).to_string()}")


if __name__ == "__main__":
    main()
