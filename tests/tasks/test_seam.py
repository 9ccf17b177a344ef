"""Only a task knows what labels and outputs mean."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import soup_hub
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.tasks.findings import MULTI_LABEL

PACKAGE = Path(soup_hub.__file__).parent
OF_TASKS = re.compile("argmax|softmax|cross_?entropy", re.IGNORECASE)
OTHER_MAXIMA = ["integrations/plain_copy.py", "metrics/curves.py", "report/pictures.py"]  # not over a model's outputs
SAME_BITS = ["federation/head.py"]  # a library's softmax differs between machines, and the sites must agree
# Each task, with labels for three outputs.
TASKS = {
    "classes": (CLASSIFICATION, np.array([0, 1, 2, 0, 0, 1] * 2)),
    "several labels": (MULTI_LABEL, np.array([[1, 0, 0], [0, 1, 1], [0, 0, 0], [1, 1, 0]] * 3)),
}


def test_nothing_outside_the_tasks_calls_argmax_or_softmax():
    found = [
        file.relative_to(PACKAGE).as_posix()
        for file in PACKAGE.rglob("*.py")
        if file.parent != PACKAGE / "tasks"
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute | ast.Name | ast.alias) and OF_TASKS.search(ast.unparse(node))
    ]
    assert sorted(found) == SAME_BITS + OTHER_MAXIMA


@pytest.fixture(params=TASKS)
def case(request):
    task, labels = TASKS[request.param]
    return task, labels, np.random.default_rng(0).normal(size=(len(labels), 3))


def test_training_selection_and_reports_mean_the_same_loss(case):
    task, labels, logits = case
    loss, outputs = task.loss(logits, labels), torch.tensor(logits, dtype=torch.float32)
    trained = task.objective(labels, 3, balanced=False).loss(outputs, torch.arange(len(labels)))
    assert float(trained) == pytest.approx(loss)
    assert float(task.summed_loss(outputs, torch.tensor(labels))) == pytest.approx(loss * len(labels))
    assert task.measure(task.probabilities(logits), labels, "abc").loss == pytest.approx(loss)


def test_a_models_own_decisions_are_right_and_its_probabilities_come_back(case):
    task, _, logits = case
    scores = task.probabilities(logits)
    assert task.correct(logits, task.decide(scores)).all()
    assert task.probabilities(task.logits(scores)) == pytest.approx(scores)


def test_the_order_of_the_outputs_changes_nothing(case):
    task, labels, logits = case
    places = np.array([2, 0, 1])
    assert task.losses(logits[:, places.argsort()], task.renumbered(labels, places, 3)) == pytest.approx(
        task.losses(logits, labels)
    )


def test_a_probe_learns_features_that_are_the_labels(case):
    task, labels, _ = case
    features = np.column_stack([task.has(labels, output) for output in range(3)]) * 2.0 - 1
    (head,) = task.probes(features, labels, 3, [0.1], balanced=True)
    assert task.correct(features @ head[:, :-1].T + head[:, -1], labels).all()


def test_equal_models_have_no_diversity_and_no_difference(case):
    task, labels, logits = case
    assert not task.diversity([logits, logits], labels, task.balancing_weights(labels)).any()
    scores = task.probabilities(logits)
    assert task.difference(scores, scores, labels, None, "roc-auc").value == 0
