"""How often the intervals of the clinical figures and of each metric's paired difference hold the true figure."""

import numpy as np
from sklearn.metrics import average_precision_score, confusion_matrix

from benchmarks.coverage import coverage, draw, print_table
from soup_hub.metrics.class_metrics import metric_name
from soup_hub.scoring.clinical import clinical_figures
from soup_hub.tasks.classification import CLASSIFICATION

SPLITS = 400
PAIRED = [metric for metric in CLASSIFICATION.metrics if metric != "accuracy"]


def simulate(scenario, splits=SPLITS, seed=0):
    """By figure, the share of intervals that hold the truth, and their mean width. The finding is the last class.

    The `equal` figures compare equal models, so their misses are the wrong verdicts.
    """
    random, names = np.random.default_rng(seed), list(map(str, range(scenario.classes)))
    drawn, found = [draw(scenario, random) for _ in range(splits)], []
    for labels, patient, scores, weaker, equal in drawn:
        figures = clinical_figures(CLASSIFICATION, scores, labels, names, patient, positive=names[-1])
        (finding,) = figures.images.arg_max.findings
        found.append(
            finding.intervals
            | {metric: CLASSIFICATION.difference(scores, weaker, labels, patient, metric).interval for metric in PAIRED}
            | {
                f"equal {metric}": CLASSIFICATION.difference(scores, equal, labels, patient, metric).interval
                for metric in PAIRED
            }
        )
    labels, _, scores, weaker, _ = map(np.concatenate, zip(*drawn, strict=True))
    last = scenario.classes - 1
    (tn, fp), (fn, tp) = confusion_matrix(labels == last, scores.argmax(axis=1) == last)
    truth = {"sensitivity": tp / (tp + fn), "specificity": tn / (tn + fp), "ppv": tp / (tp + fp), "npv": tn / (tn + fn)}
    truth["average_precision"] = average_precision_score(labels == last, scores[:, last])
    for metric in PAIRED:
        truth[metric] = CLASSIFICATION.figure(metric_name(metric), scores, labels) - CLASSIFICATION.figure(
            metric_name(metric), weaker, labels
        )
    truth |= {f"equal {metric}": 0 for metric in PAIRED}
    return {name: coverage([each[name] for each in found if name in each], value) for name, value in truth.items()}


if __name__ == "__main__":
    print_table(simulate, SPLITS)
