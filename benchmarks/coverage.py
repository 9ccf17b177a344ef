"""How often the 95% intervals hold the true figure, and how wide they are, on simulated test splits."""

import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from soup_hub.tasks.classification import CLASSIFICATION

SPLITS = 1000
NAMES = ("accuracy", "balanced_accuracy", "precision", "f1", "roc_auc", "calibration_error", "group_accuracy")


@dataclass(frozen=True)
class Scenario:
    patients: int
    tiles: int = 1  # a patient's, or their median
    classes: int = 2
    rare: int = 0  # patients of the last class
    signal: float = 2.0  # the true class's lead, in standard deviations of the noise
    bias: float = 0.0  # towards the last class
    clustering: float = 0.5  # the patient's share of the noise
    spread: float = 0.0  # of the logarithm of the patients' sizes
    giant: bool = False  # one patient has a third of the tiles
    by_size: float = 0.0  # the signal falls as this power of a patient's size
    mixed: bool = False  # a patient's tiles are of all classes
    failing: float = 0.0  # the share of patients on whom the first model, and only that, is always wrong
    calibrated: bool = False


SCENARIOS = {
    "200 samples, a calibrated model": Scenario(200, calibrated=True),
    "2,000 samples, 4 classes": Scenario(2000, classes=4),
    "8 of 168 samples rare, seldom found": Scenario(168, rare=8, bias=-3.3),
    "2 of 100 samples rare, found half the time": Scenario(100, rare=2, bias=-2),
    "5 of 100 samples rare, mostly found, 4 classes": Scenario(100, classes=4, rare=5, signal=3, bias=-1),
    "3 of 40 patients rare": Scenario(40, 20, rare=3, bias=-2, clustering=0.8),
    "10 patients": Scenario(10, 30),
    "10 patients, each with all of 8 classes": Scenario(10, 60, classes=8, mixed=True),
    "20 patients, 8 classes": Scenario(20, 10, classes=8, clustering=0.9),
    "30 patients, one with a third of the tiles": Scenario(30, 10, giant=True, clustering=0.8),
    "30 patients, a harder one with a third of the tiles": Scenario(30, 10, giant=True, clustering=0.8, by_size=0.5),
    "50 unequal patients, the larger harder": Scenario(50, 8, spread=1, by_size=0.4),
    "200 unequal patients, 4 classes": Scenario(200, 5, classes=4, spread=0.7),
    "30 patients, a near-perfect model": Scenario(30, 20, signal=3.3, clustering=0.9),
    "50 patients, 4% of whom fail in one model": Scenario(50, 20, signal=3, clustering=0.2, failing=0.04),
    "120 patients, 3% of whom fail in one model, 3 classes": Scenario(120, 8, 3, signal=2.5, failing=0.03),
    "60 patients, one with a third of the tiles, all alike": Scenario(60, 5, giant=True, clustering=0.9, by_size=0.15),
}


def draw(scenario, random):
    """Labels, patients, and the probabilities of a model, of a weaker one and of its equal. Their noise is related."""
    count, classes = scenario.patients, scenario.classes
    sizes = np.ceil(scenario.tiles * np.exp(scenario.spread * random.normal(size=count))).astype(int)
    if scenario.giant:
        sizes[0] = sizes[1:].sum() // 2
    patient = np.repeat(np.arange(count), sizes)
    common = classes - bool(scenario.rare)
    diagnoses = random.integers(common, size=count)
    diagnoses[:common] = np.arange(common)
    diagnoses[count - scenario.rare :] = classes - 1
    labels = random.integers(classes, size=len(patient)) if scenario.mixed else diagnoses[patient]

    def noise():
        shared, own = random.normal(size=(count, classes))[patient], random.normal(size=(len(patient), classes))
        return np.sqrt(scenario.clustering) * shared + np.sqrt(1 - scenario.clustering) * own

    def model(strength):
        lead = scenario.signal * strength * (sizes / scenario.tiles) ** -scenario.by_size
        logits = lead[patient, None] * np.eye(classes)[labels] + np.sqrt(0.8) * both + np.sqrt(0.2) * noise()
        logits[:, -1] += scenario.bias
        return softmax(scenario.signal * (1 if scenario.calibrated else 2) * logits, axis=1)

    both = noise()
    fails = np.where(random.random(count) < scenario.failing, -1, 1)
    return labels, patient, model(fails), model(0.8), model(np.where(random.random(count) < scenario.failing, -1, 1))


def simulate(scenario, splits=SPLITS, seed=0):
    """By figure, the share of intervals that hold the truth, and their mean width. The truth is that of all splits.

    `no difference` compares equal models, so its misses are the wrong verdicts.
    """
    random = np.random.default_rng(seed)
    drawn = [draw(scenario, random) for _ in range(splits)]
    found, group_accuracies = [], []
    for labels, patient, scores, weaker, equal in drawn:
        metrics = CLASSIFICATION.measure(scores, labels, list(map(str, range(scenario.classes))), patient)
        versus = partial(CLASSIFICATION.difference, scores, labels=labels, groups=patient)
        group_accuracies.append(metrics.group_accuracy)
        found.append(
            metrics.intervals
            | {
                "difference": versus(weaker, metric="accuracy").interval,
                "balanced difference": versus(weaker, metric="balanced-accuracy").interval,
                "no difference": versus(equal, metric="accuracy").interval,
            }
        )
    labels, _, scores, weaker, _ = map(np.concatenate, zip(*drawn, strict=True))
    truth = {name: CLASSIFICATION.figure(name, scores, labels) for name in NAMES}
    truth["group_accuracy"] = np.mean(group_accuracies)
    truth["calibration_error"] *= not scenario.calibrated
    truth["difference"] = truth["accuracy"] - CLASSIFICATION.figure("accuracy", weaker, labels)
    truth["balanced difference"] = truth["balanced_accuracy"] - CLASSIFICATION.figure(
        "balanced_accuracy", weaker, labels
    )
    truth["no difference"] = 0
    return {name: coverage([each[name] for each in found], value) for name, value in truth.items()}


def coverage(spans, truth):
    """The share of these intervals that hold the truth, and their mean width."""
    return np.mean([span.low <= truth <= span.high for span in spans]), np.mean(
        [span.high - span.low for span in spans]
    )


def print_table(simulate, splits):
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    print(f"Coverage in percent of {splits} splits (mean width in points)\n")
    for number, (title, scenario) in enumerate(SCENARIOS.items()):
        results = simulate(scenario, seed=seed)
        if not number:
            print(f"| Scenario | {' | '.join(results)} |\n|{'---|' * (len(results) + 1)}")
        cells = [f"{100 * covered:.1f} ({100 * width:.0f})" for covered, width in results.values()]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print_table(simulate, SPLITS)
