"""The two ways to cross-validate's final model, on an outer test set, beside the folds' soups and their ensemble.

The samples are those of `quality.py --tuning`.
"""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

import pandas as pd
from sklearn.metrics import balanced_accuracy_score

import soup_hub
from benchmarks import cases
from benchmarks.quality import DATA, cut
from soup_hub.data.open_data import read_cohort
from soup_hub.options.data import DataOptions
from soup_hub.scoring.ensembles import model_logits
from soup_hub.sources.loading import open_model
from soup_hub.tasks.classification import CLASSIFICATION

SETS = ("Cheng", "HAM10000")
ROLES = {"label_column": "label", "group_column": "unit"}


def measure(given, name, seed):
    """Balanced accuracy on the test split, which is in no fold. A way that collapsed has None."""
    with tempfile.TemporaryDirectory() as work:
        cut(given.root, name, seed).to_csv(data := Path(work, "samples.csv"), index=False)
        options = {"folds": given.folds, "image_size": given.image_size, "seed": seed, **ROLES, **given.options}
        scores = {}
        for way in ("retrain", "average"):  # the second finds the folds finished
            result = soup_hub.cross_validate(given.model, data, Path(work, "folds"), final=way, **options)
            scores[way] = (
                result.test.model.balanced_accuracy if result.soup.record.cross_validation.final == way else None
            )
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
    parser = cases.parser(__doc__, (DATA[name][0] for name in SETS), "keywords for cross_validate")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--folds", type=int, default=3)
    parser.set_defaults(seeds=1, tuning=True)
    given = parser.parse_args()
    setup = cases.with_options(
        f"{given.model.replace('/', ' ')} at {given.image_size} px in {given.folds} folds", given
    )
    measures = {
        (setup, name, seed): partial(measure, given, name, seed) for seed, name in product(cases.seeds(given), SETS)
    }
    print((100 * pd.DataFrame(cases.results(given, measures), dtype=float).T).round(1).to_string())


if __name__ == "__main__":
    main()
