"""The figures of findings, measurements and grades, against scikit-learn and in simulations."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import expit, ndtr
from sklearn import metrics

import soup_hub
from soup_hub.metrics.totals import TALLIES, summed_totals
from soup_hub.options.training import TrainOptions
from soup_hub.store.joint import Totals
from soup_hub.tasks import TASKS
from soup_hub.training.running import prepare_runs
from soup_hub.training.safe_augmentations import unsafe_moves
from tests.adapters.models import write_base
from tests.digits import quick_train
from tests.tasks.cases import CASES

CLASSES, FINDINGS, MEASURE, GRADES = (TASKS[name] for name in ("classes", "multi-label", "regression", "ordinal"))


def draw(task, patients, random, images=2):
    """Outputs, labels and patients. A patient's images share most of their error."""
    unit = np.repeat(np.arange(patients), images)

    def noise(*shape):
        return 0.8 * random.normal(size=(patients, *shape))[unit] + 0.6 * random.normal(size=(len(unit), *shape))

    if task is FINDINGS:
        labels = (ndtr(0.6 * noise(3) + 0.8 * noise(1)) < [0.5, 0.3, 0.15]).astype(np.int64)
        return expit(labels + 0.6 * noise(3) + 0.8 * noise(1) - 1), labels, unit
    truth = noise()
    guess = truth + 0.6 * noise()
    if task is MEASURE:
        return 100 + 20 * guess[:, None], 100 + 20 * truth, unit
    answers, labels = (np.rint(each + 1.5).clip(0, 4).astype(np.int64) for each in (guess, truth))
    return np.eye(5)[answers], labels, unit


def measure(task, outputs, labels, unit=None):
    return task.measure(outputs, labels, "abcde"[: outputs.shape[1]], unit)


def test_findings_are_scored_only_where_they_are_known():
    scores, labels, _ = draw(FINDINGS, 60, np.random.default_rng(0))
    labels[::3, 1] = -1
    found, known = measure(FINDINGS, scores, labels), labels >= 0
    for name, score in (("roc_auc", metrics.roc_auc_score), ("average_precision", metrics.average_precision_score)):
        each = [score(labels[known[:, at], at], scores[known[:, at], at]) for at in range(3)]
        assert [getattr(row, name) for row in found.classes] == pytest.approx(each)
        assert getattr(found, name) == pytest.approx(np.mean(each))
    assert FINDINGS.correct(FINDINGS.logits(scores), labels).mean() == pytest.approx(found.roc_auc)
    outputs = torch.zeros(labels.shape, requires_grad=True)
    FINDINGS.objective(labels, 3, balanced=False, smoothing=0.1).loss(outputs, torch.arange(120)).backward()
    assert ((outputs.grad != 0).numpy() == known).all()


def test_measurements_and_grades_have_scikit_learns_figures():
    outputs, labels, _ = draw(MEASURE, 40, np.random.default_rng(0))
    found, scores = measure(MEASURE, outputs, labels), ("mean_absolute_error", "root_mean_squared_error", "r2_score")
    assert [found.mae, found.rmse, found.r2] == pytest.approx(
        [getattr(metrics, name)(labels, outputs) for name in scores]
    )
    assert found.median_mae == pytest.approx(metrics.mean_absolute_error(labels, np.full(80, np.median(labels))))
    outputs, labels, _ = draw(GRADES, 40, np.random.default_rng(0))
    found, answers = measure(GRADES, outputs, labels), outputs.argmax(axis=1)
    assert found.kappa == pytest.approx(
        metrics.cohen_kappa_score(labels, answers, weights="quadratic", labels=range(5))
    )
    assert found.within_one == pytest.approx(np.mean(abs(answers - labels) <= 1))


def test_the_order_decides_and_a_far_mistake_costs_more():
    assert GRADES.decide([[0.4, 0.25, 0.35], [0.55, 0.25, 0.2]]).tolist() == [1, 0]
    objective, row = GRADES.objective(np.arange(3), 3, balanced=False), torch.tensor([0])
    near, far = (objective.loss(torch.tensor([logits]), row) for logits in ([0.0, 3, 0], [0.0, 0, 3]))
    assert far > near


@pytest.mark.parametrize(
    ("task", "names"),
    [(FINDINGS, ["roc_auc", "average_precision"]), (MEASURE, ["mae", "rmse", "r2", "bias"]), (GRADES, ["kappa"])],
)
def test_intervals_over_patients_hold_the_true_figure(task, names):
    random = np.random.default_rng(0)
    true = measure(task, *draw(task, 20_000, random)[:2])
    found = [measure(task, *draw(task, 50, random, images=3)).intervals for _ in range(150)]
    for name in names:
        held = np.mean([each[name].low <= getattr(true, name) <= each[name].high for each in found])
        assert held >= 0.9, name
        assert np.mean([each[name].high - each[name].low for each in found]) < (8 if task is MEASURE else 0.4), name


@pytest.mark.parametrize("task", [FINDINGS, MEASURE, GRADES])
def test_a_better_model_is_a_gain(task):
    outputs, labels, unit = draw(task, 200, np.random.default_rng(0))
    worse, metric = np.roll(outputs, 2, axis=0), task.metrics[0]
    found, scores = task.difference(outputs, worse, labels, unit, metric), (outputs, worse)
    ours, theirs = (task.figure(metric.replace("-", "_"), each, labels) for each in scores)
    assert (found.verdict, found.value) == ("gain", pytest.approx(ours - theirs))
    assert task.difference(worse, outputs, labels, unit, metric).verdict == "loss"


def test_prediction_intervals_reach_their_coverage_on_new_patients():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        (reach,) = MEASURE.fit_limits(*draw(MEASURE, 40, random), None).values
        outputs, labels, _ = draw(MEASURE, 200, random)
        covered.append(np.mean(abs(outputs[:, 0] - labels) <= reach))
    assert 0.945 < np.mean(covered) < 0.98


def test_ddwa_has_the_papers_figures_where_a_task_is_two_classes():
    random = np.random.default_rng(0)
    votes, labels, weights = random.integers(2, size=(5, 40)), np.arange(40) % 2, np.ones(40)
    logits = 9 * np.eye(2)[votes]
    paper = ((votes == labels) * (votes - votes.mean(axis=0)) ** 2).mean(axis=1)
    assert CLASSES.diversity(logits, labels, weights) == pytest.approx(paper)
    assert GRADES.diversity(logits, labels, weights) == pytest.approx(paper)
    assert FINDINGS.diversity(votes[..., None] - 0.5, labels[:, None], weights) == pytest.approx(paper)
    assert MEASURE.diversity(votes[..., None] * 1.0, labels * 1.0, weights) == pytest.approx(paper)
    assert (GRADES.correct(logits, labels) == (votes == labels)).all()


@pytest.mark.parametrize("task", [FINDINGS, MEASURE, GRADES])
def test_summed_totals_give_the_figures_of_the_pooled_samples(task):
    outputs, labels, _ = draw(task, 300, np.random.default_rng(0))
    tally, counts = TALLIES[task.name](outputs.shape[1]), {"patients": 300, "samples": 300, "squares": 300}
    cells = [tally.cells(outputs[at::2], task.decide(outputs[at::2]), labels[at::2]).tolist() for at in (0, 1)]
    totals = summed_totals([Totals(**counts, by_patient=False, cells=each) for each in cells])
    pooled, limits = measure(task, outputs, labels), tally.limits(totals)
    assert tally.fits(totals)
    assert not tally.fits(totals.model_copy(update={"cells": (*totals.cells[:-1], -1.0)}))
    for name, (value, _) in tally.figures(totals, limits).items():
        exact = (
            np.mean(abs(outputs[:, 0] - labels) <= limits.values[0]) if name == "coverage" else getattr(pooled, name)
        )
        assert value == pytest.approx(exact, rel=0.04 if task is FINDINGS or name == "median_mae" else 1e-9), name


def test_several_classes_count_as_one_finding(tmp_path, monkeypatch, capsys):
    data = CASES["classes"].write(tmp_path / "data", samples=300)
    run = quick_train(data, tmp_path / "run", cycles=1, warmup_epochs=1)
    soup = soup_hub.brew(run, data, tmp_path / "soup", positive=["nodule", "Effusion"], sensitivity=0.9)
    samples = soup_hub.inspect(data).to_pandas().query("split == 'test'")
    predicted, rule = soup_hub.predict(soup, [data / file for file in samples.file]), soup.record.threshold
    called, has = predicted.probabilities[:, [0, 2]].sum(axis=1) >= rule.value, samples.label != "mass"
    assert (np.not_equal(predicted.labels, "mass") == called).all()
    (found,) = soup_hub.evaluate(soup, data).clinical.images.at_threshold.findings
    assert (found.label, found.sensitivity) == ("effusion|nodule", pytest.approx(called[has].mean()))
    assert found.specificity == pytest.approx(1 - called[~has].mean())
    assert soup_hub.verify(soup, run, dataset=data).ok
    monkeypatch.chdir(soup.folder)
    snippet = re.search("```python\n(.*?)```", (soup.folder / "README.md").read_text(), re.DOTALL)[1]
    for file, label in zip(samples.file[:4], predicted.labels, strict=False):
        exec(snippet.replace('"image.png"', repr(str(data / file))), {})
        assert capsys.readouterr().out.splitlines()[-1] == label


@pytest.mark.parametrize("is_shade", [False, True])
def test_grey_findings_get_changes_of_shade_unless_the_finding_is_one(is_shade, tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(160):
        pixels, has = random.uniform(90, 130, (32, 32)), [number % 2, number // 2 % 2]
        stripes = np.resize([40, 40, -40, -40], 32)
        pixels += has[0] * stripes + has[1] * (25 if is_shade else stripes[:, None])
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{number}.png")
        rows.append([f"{number}.png", "|".join(np.array(["a", "b"])[np.equal(has, 1)]) or "No Finding"])
    pd.DataFrame(rows, columns=["file_name", "label"]).to_csv(tmp_path / "metadata.csv", index=False)
    found = quick_train(
        tmp_path, tmp_path / "run", stain_jitter=None, cycles=1, warmup_epochs=0
    ).record.settings.augmentation
    assert found.tones and not found.stain_jitter and ("stain" in found.left_out) == is_shade


@pytest.mark.parametrize(("task", "cycles"), [("classes", 4), ("regression", 7)])
def test_a_transformer_may_train_longer_on_a_measurement(task, cycles, tmp_path):
    data, base = CASES[task].write(tmp_path / "data"), write_base(tmp_path / "base")
    (job,) = prepare_runs(TrainOptions(base, data, tmp_path / "run"))
    assert (job.settings.cycles, job.settings.cycles_may_end) == (cycles, True)


@pytest.mark.parametrize(
    ("task", "gap", "left_out"),
    [
        ("multi-label", 0.9, ("left-right",)),
        ("multi-label", 4, ("left-right", "zoom")),
        ("ordinal", 0.9, ("left-right", "zoom")),
    ],
)
def test_harm_to_faint_findings_leaves_out_only_flips(task, gap, left_out):
    labels, noise = np.arange(400) % 2, np.random.default_rng(0).normal(size=(400, 1))

    def features(moves):
        return noise + gap * labels[:, None] * (not moves)

    assert (
        unsafe_moves(["left-right", "zoom"], features, labels, np.arange(400), np.full(400, 200), TASKS[task])
        == left_out
    )
