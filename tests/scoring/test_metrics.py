import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

from soup_hub.errors import SoupError
from soup_hub.metrics.class_rates import ClassRates
from soup_hub.metrics.curves import placements
from soup_hub.scoring.extras import extra_figures, load_metrics
from soup_hub.tasks.classification import CLASSIFICATION

SCRIPT = """
import datasets
import evaluate

class Total(evaluate.Metric):
    def _info(self):
        features = datasets.Features(predictions=datasets.{feature}, references=datasets.Value("int64"))
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references):
        return dict(total={total}, undefined=float("nan"), rows=predictions)
"""


def script(folder, feature, total="sum(predictions)"):
    path = folder / "total.py"
    path.write_text(SCRIPT.format(feature=feature, total=total))
    return str(path)


def binary(second):
    return np.column_stack([1 - np.array(second), second])


def test_every_figure_by_hand():
    found = CLASSIFICATION.measure(
        binary([0.1, 0.1, 0.7, 0.7, 0.9]), [0, 0, 0, 1, 1], ["benign", "malignant"], list("aaabb")
    )
    assert found.confusion == ((2, 1), (0, 2))
    assert (found.accuracy, found.group_accuracy) == pytest.approx((0.8, 5 / 6))
    assert (found.precision, found.recall, found.balanced_accuracy) == pytest.approx((5 / 6,) * 3)
    assert (found.f1, found.roc_auc) == pytest.approx((0.8, 5.5 / 6))
    assert found.loss == pytest.approx(-np.log(0.9**3 * 0.3 * 0.7) / 5)
    assert found.calibration_error == pytest.approx(3 / 5 * (1 - 0.9) + 2 / 5 * (0.7 - 0.5))
    benign = found.classes[0]
    assert (benign.label, benign.samples, benign.precision, benign.recall) == ("benign", 3, 1, pytest.approx(2 / 3))
    assert found.intervals == {}


def test_a_missing_class_neither_shifts_nor_deflates_the_rest():
    found = CLASSIFICATION.measure(np.eye(3)[[0, 0, 2, 1]], [0, 0, 2, 2], ["a", "b", "c"])
    assert (found.accuracy, found.precision, found.recall, found.roc_auc) == (0.75, 1, 0.75, 0.875)
    assert found.f1 == pytest.approx(5 / 6)
    missing = found.classes[1]
    assert (missing.samples, missing.precision, missing.recall, missing.f1, missing.roc_auc) == (0, *[None] * 4)
    assert found.classes[2].recall == 0.5
    assert found.confusion[2] == (0, 1, 1)


def test_a_class_that_is_never_predicted_lowers_the_mean_precision():
    found = CLASSIFICATION.measure(binary([0.1, 0.2]), [0, 1], ["a", "b"])
    assert (found.precision, found.classes[1].precision, found.classes[1].f1) == (0.25, None, 0)


def test_a_single_class_has_no_roc_auc():
    found = CLASSIFICATION.measure(binary([0.9] * 9 + [0.2] * 3), [1] * 12, ["a", "b"])
    assert (found.roc_auc, found.recall, found.group_accuracy) == (None, 0.75, None)
    assert set(found.intervals) == {"accuracy", "balanced_accuracy", "precision", "recall", "f1", "calibration_error"}


def test_confident_scores_do_not_become_ties():
    logits = np.array([[0, 20], [0, 21], [0, 22], [0, 23]], dtype=np.float32)
    assert CLASSIFICATION.measure(CLASSIFICATION.probabilities(logits), [0, 0, 1, 1], ["a", "b"]).roc_auc == 1


@pytest.mark.parametrize("held", [3, 4])
def test_figures_agree_with_scikit_learn(held):
    rng = np.random.default_rng(0)
    scores, truth = CLASSIFICATION.probabilities(rng.integers(3, size=(60, 4))), rng.integers(held, size=60)
    predicted = scores.argmax(axis=1)
    macro = sk.precision_recall_fscore_support(truth, predicted, labels=range(held), average="macro", zero_division=0)
    expected = dict(zip(["precision", "recall", "f1"], macro, strict=False))
    expected["accuracy"] = expected["group_accuracy"] = sk.accuracy_score(truth, predicted)  # equal groups
    expected["roc_auc"] = np.mean([sk.roc_auc_score(truth == index, scores[:, index]) for index in range(held)])
    found = CLASSIFICATION.measure(scores, truth, list("abcd"), np.arange(60) % 12)
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected)
    assert {name: CLASSIFICATION.figure(name, scores, truth) for name in expected} == pytest.approx(expected)
    np.testing.assert_array_equal(found.confusion, sk.confusion_matrix(truth, predicted, labels=range(4)))


def test_broken_outputs_have_no_roc_auc():
    assert np.isnan(CLASSIFICATION.figure("roc_auc", binary([np.nan, 0.5]), [0, 1]))


def test_placements_by_hand():
    found = placements(np.array([0.1, 0.7, 0.7, 0.9, 0.8]), np.array([False, False, True, True, False]))
    assert found == pytest.approx([1, 0.75, 0.5, 1, 0.5])


def test_a_samples_part_in_roc_auc_is_what_leaving_it_out_changes():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [50, 100, 150])
    scores = CLASSIFICATION.probabilities(rng.normal(size=(300, 3)) + np.diag([0, 1, 4])[labels])
    rates = ClassRates(scores, scores.argmax(1), labels, np.arange(300)).ordering
    without = [
        CLASSIFICATION.figure("roc_auc", np.delete(scores, row, 0), np.delete(labels, row)) for row in range(0, 300, 10)
    ]
    changes = CLASSIFICATION.figure("roc_auc", scores, labels) - np.array(without)
    assert (rates.weights[labels] * rates.residuals)[::10] == pytest.approx(changes, rel=0.03, abs=2e-5)


def test_intervals_count_patients_when_there_are_groups():
    labels, patients = np.arange(600) % 2, np.arange(600) // 20
    scores = np.eye(2)[np.where(patients < 15, labels, 1 - labels)]  # each patient is all right or all wrong
    for groups, count in [(None, 600), (patients, 30)]:
        found = CLASSIFICATION.measure(scores, labels, ["a", "b"], groups).intervals["accuracy"]
        margin = 1.96 * np.sqrt(0.25 / count)
        assert (found.low, found.high) == pytest.approx((0.5 - margin, 0.5 + margin), abs=margin / 8)
    assert "group_accuracy" in CLASSIFICATION.measure(scores, labels, ["a", "b"], patients % 10).intervals
    assert CLASSIFICATION.measure(scores, labels, ["a", "b"], patients % 9).intervals == {}


def test_a_perfect_score_is_only_as_sure_as_its_units_and_its_rarest_class():
    labels = np.array([0] * 10 + [1] * 2)
    found = CLASSIFICATION.measure(np.eye(2)[labels], labels, ["a", "b"]).intervals
    of_twelve, of_two = (binomtest(count, count).proportion_ci().low for count in (12, 2))
    assert (found["accuracy"].low, found["accuracy"].high) == pytest.approx((of_twelve, 1))
    assert found["calibration_error"].high == pytest.approx(1 - of_twelve)
    # The class of ten adds a little doubt of its own; a class of thousands adds none.
    assert found["balanced_accuracy"].low < (1 + of_two) / 2
    labels = np.array([0] * 10_000 + [1] * 2)
    found = CLASSIFICATION.measure(np.eye(2)[labels], labels, ["a", "b"]).intervals
    assert found["balanced_accuracy"].low == pytest.approx((1 + of_two) / 2)
    assert found["roc_auc"].low == pytest.approx(of_two, abs=1e-6)


def test_a_rare_class_that_is_never_found_may_yet_be_found():
    labels = np.repeat([0, 1], [160, 8])
    found = CLASSIFICATION.measure(np.eye(2)[[0] * 168], labels, ["a", "b"]).intervals
    assert (found["balanced_accuracy"].low, found["balanced_accuracy"].high) == pytest.approx((0.489, 0.685), abs=1e-3)
    assert found["precision"].high == pytest.approx((binomtest(160, 168).proportion_ci().high + 1) / 2)


def test_calibration_error_by_chance_is_told_from_a_real_one():
    rng = np.random.default_rng(0)
    second = rng.random(2000)
    fair, overconfident = (
        CLASSIFICATION.measure(binary(second), rng.random(2000) < chance, ["a", "b"])
        for chance in (second, 0.25 + second / 2)
    )
    assert fair.intervals["calibration_error"].low == 0 < fair.calibration_error
    assert 0.08 < overconfident.intervals["calibration_error"].low < 0.125  # the true error
    assert 0.125 < overconfident.intervals["calibration_error"].high < 0.17


def test_every_interval_holds_its_figure_on_odd_splits():
    rng = np.random.default_rng(0)
    for _ in range(100):
        samples, classes = rng.integers(10, 40), rng.integers(2, 12)
        labels = rng.integers(rng.integers(1, classes + 1), size=samples)
        logits = rng.choice([0, 1, 800]) * rng.integers(2, size=(samples, classes))
        scores = CLASSIFICATION.probabilities(logits + rng.choice([-900, 0, 900]) * np.eye(classes)[labels])
        patients = np.append(np.arange(10), rng.integers(rng.choice([1, 10, 40]), size=samples - 10))
        with np.errstate(divide="raise", invalid="raise"):
            found = CLASSIFICATION.measure(scores, labels, list(map(str, range(classes))), patients)
        for name, span in found.intervals.items():
            assert 0 <= span.low <= getattr(found, name) <= span.high <= 1
            assert span.low < span.high


@pytest.mark.parametrize(
    ("scores", "labels", "error", "message"),
    [
        ([[np.nan, np.nan]], [0], SoupError, "NaN"),
        (np.zeros((0, 2)), [], SoupError, "no labelled samples"),
        ([[0.5, 0.5]], [-1], ValueError, "unlabelled"),
        ([[2.0, -1.0]], [0], ValueError, "not logits"),
        ([[0.5, 0.25, 0.25]], [0], ValueError, "shape"),
    ],
)
def test_bad_input_is_refused(scores, labels, error, message):
    with pytest.raises(error, match=message):
        CLASSIFICATION.measure(scores, labels, ["a", "b"])


@pytest.mark.parametrize(
    ("feature", "total", "expected"),
    [
        ('Value("int32")', "sum(predictions)", 1),
        ('Value("float64")', "sum(predictions)", 1.125),
        ('List(datasets.Value("float64"))', "sum(row[0] for row in predictions)", 0.875),
    ],
)
def test_an_extra_module_gets_the_input_that_it_declares(tmp_path, feature, total, expected):
    found = extra_figures(CLASSIFICATION, [script(tmp_path, feature, total)], binary([0.25, 0.875]), np.arange(2))
    assert found == {"total": expected}


def test_an_extra_module_for_two_classes_is_refused_for_three(tmp_path):
    with pytest.raises(SoupError, match=r"--metric .* 3 classes"):
        extra_figures(CLASSIFICATION, [script(tmp_path, 'Value("float64")')], np.eye(3), np.arange(3))


def test_a_module_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(SoupError, match=r"--metric .*absent\.py"):
        load_metrics([str(tmp_path / "absent.py")])
