"""Where labels say nothing about new patients, nothing in the procedure may find otherwise."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from soup_hub.cross_validation import out_of_fold
from soup_hub.cross_validation.out_of_fold import HeldOut, pool_folds
from soup_hub.data.leaks import Scorable
from soup_hub.data.open_data import read_cohort
from tests.cross_validation.cohorts import NAMES, brief, write_cohort


def test_labels_shuffled_by_patient_score_at_chance(run_a, tmp_path):
    data = write_cohort(tmp_path / "data", np.random.default_rng(1).permutation([0, 1] * 24), signal=0, images=6)
    options = {"positive": NAMES[1], "sensitivity": 0.8, "cycles": 2, "warmup_epochs": 0, "final": "average"}

    def figures(name, **more):
        evaluation = brief(data, tmp_path / name, run_a, **options, **more).evaluation
        return evaluation, evaluation.clinical.images.at_threshold

    honest, at_threshold = figures("by-patient")
    for each in (honest.model, honest.best_single, honest.probe, at_threshold):
        assert each.intervals["balanced_accuracy"].low < 0.5 and each.balanced_accuracy < 0.65
    assert honest.model.roc_auc < 0.65 and honest.clinical.patients.at_threshold.balanced_accuracy < 0.65
    assert honest.model.loss > np.log(2) - 0.03
    # The same bounds catch a leak: split by image, the models know the patients.
    leaking, at_threshold = figures("by-image", group_column="none")
    assert min(leaking.model.balanced_accuracy, leaking.model.roc_auc, at_threshold.balanced_accuracy) > 0.7
    assert leaking.model.loss < np.log(2) - 0.1


def test_a_folds_labels_have_no_say_in_its_temperature_or_threshold(cohort, monkeypatch):
    whole, random = read_cohort(cohort), np.random.default_rng(0)
    numbers = np.unique(whole.groups, return_inverse=True)[1] % 3
    finding = whole.label_names.index(NAMES[1])
    chance = 1 / (1 + np.exp(-4 * ((whole.labels == 1) * 2 - 1 + random.normal(0, 1.5, len(whole)))))  # overconfident
    scores, figures_on, given = np.column_stack([1 - chance, chance]), out_of_fold.figures_on, {}
    monkeypatch.setattr(out_of_fold, "figures_on", lambda *a, **k: given.update(k) or figures_on(*a, **k))
    soup = SimpleNamespace(prevalence=SimpleNamespace(assumed="equal"), digest="0" * 64, is_probe=True)

    def pooled(labels):
        data, by_fold = (
            replace(whole, labels=labels, splits=np.full(len(whole), "train")),
            [np.flatnonzero(numbers == fold) for fold in range(3)],
        )
        folds = [
            HeldOut(soup, Scorable("test", data.take(rows), 0, 0, "clean", ""), rows, {"soup": scores[rows]}, False)
            for rows in by_fold
        ]
        result = pool_folds(folds, data, SimpleNamespace(calibrate=True, select_by="accuracy"), NAMES[1], 0.8)
        return result, np.column_stack([result.probabilities, given["cutoffs"]])

    (result, before), (changed, after) = pooled(whole.labels), pooled(whole.labels ^ (numbers == 0))
    own = result.numbers == 0
    assert result.temperature > 1 and not np.allclose(before[own, :2], scores[numbers == 0], atol=0.01)
    assert (before[own] == after[own]).all()
    assert (before[~own] != after[~own]).all()
    assert result.temperature != changed.temperature and result.threshold != changed.threshold
    called, has = before[:, finding] >= before[:, 2], result.cohort.labels == finding
    reported = result.evaluation.clinical.images.at_threshold.findings[0]
    assert (reported.sensitivity, reported.specificity) == pytest.approx((called[has].mean(), 1 - called[~has].mean()))
