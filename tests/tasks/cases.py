"""A small data set for each task, and its score by scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy.special import expit, softmax
from sklearn import metrics

FINDINGS, GRADES = ["effusion", "mass", "nodule"], ["none", "mild", "severe"]


@dataclass(frozen=True)
class Case:
    task: str
    names: list
    metric: str
    flags: dict  # that say the task, where the data does not
    final: Any  # from logits to what `predict` gives

    def draw(self, random):
        """How much each channel is brightened, and the label."""
        if self.task == "multi-label":
            has = random.random(3) < [0.5, 0.4, 0.3]
            return 45 * has, "|".join(np.array(FINDINGS)[has]) or "No Finding"
        if self.task == "regression":  # far from 0, and far from a spread of 1
            return np.full(3, level := random.uniform(0, 90)), f"{5000 + 3 * level:.1f}"
        place = random.integers(3)
        return (np.full(3, 40 * place) if self.task == "ordinal" else 45 * np.eye(3)[place]), self.names[place]

    def write(self, folder, samples=120, seed=0):
        """Two images a patient."""
        random, rows = np.random.default_rng(seed), []
        folder.mkdir(parents=True)
        for number in range(samples):
            signal, label = self.draw(random)
            pixels = random.uniform(30, 130, (4, 4, 3)).repeat(4, 0).repeat(4, 1) + signal
            Image.fromarray(pixels.astype(np.uint8)).save(folder / (name := f"film-{number:03d}.png"))
            rows.append([name, label, f"P{seed}-{number // 2}", "FM"[number // 2 % 2]])
        pd.DataFrame(rows, columns=["file_name", "label", "patient", "sex"]).to_csv(
            folder / "metadata.csv", index=False
        )
        return folder

    def score(self, labels, outputs):
        """Of the labels as text, and what `predict` gives."""
        labels = pd.Series(labels).astype(str)
        if self.task == "multi-label":
            return metrics.roc_auc_score(labels.str.get_dummies()[FINDINGS], outputs)
        if self.task == "regression":
            return metrics.mean_absolute_error(labels.astype(float), outputs)
        truth = labels.map(self.names.index)
        if self.task == "ordinal":
            return metrics.cohen_kappa_score(truth, (outputs.cumsum(axis=1) < 0.5).sum(axis=1), weights="quadratic")
        return metrics.balanced_accuracy_score(truth, outputs.argmax(axis=1))

    def is_good(self, score):
        return score < 45 if self.task == "regression" else score > 0.65  # guessing the median is off by 67


def _softmax(logits):
    return softmax(logits, axis=1)


CASES = {
    "classes": Case("classes", FINDINGS, "balanced_accuracy", {}, _softmax),
    "multi-label": Case("multi-label", FINDINGS, "roc_auc", {}, expit),
    "regression": Case("regression", ["label"], "mae", {}, np.asarray),
    "ordinal": Case("ordinal", GRADES, "kappa", {"grades": ",".join(GRADES)}, _softmax),
}
