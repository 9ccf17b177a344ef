import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

from soup_hub import SoupError
from soup_hub.data.cohort import Cohort
from soup_hub.metrics.curves import average_precision
from soup_hub.scoring.clinical import clinical_figures, pool_patients, subgroups_of
from soup_hub.scoring.temperature import fit_temperature, tempered, tempered_by_fold
from soup_hub.scoring.thresholds import cutoffs_by_fold, decide, fit_threshold, patient_folds
from soup_hub.store.results import Threshold
from soup_hub.tasks.classification import CLASSIFICATION as TASK

TWO = ("ill", "well")


def of_first(*values):
    return np.column_stack([values, 1 - np.array(values)])


def calibrated(counts, signal=1.5, seed=0):
    """Labels, and the logits that are right for equally common classes."""
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), len(counts)))
    return labels, signal * (signal * np.eye(len(counts))[labels] + noise)


def ends(interval):
    return interval.low, interval.high


def test_each_class_has_scikit_learns_figures_and_exact_intervals():
    labels, logits = calibrated((90, 40, 12))
    scores = softmax(logits, axis=1).round(1)  # with ties
    found = clinical_figures(TASK, scores, labels, "abc").images.arg_max
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, scores.argmax(1)))
    matrices = metrics.multilabel_confusion_matrix(labels, scores.argmax(1))
    for index, (finding, ((tn, fp), (fn, tp))) in enumerate(zip(found.findings, matrices, strict=True)):
        counts = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
        for name, (right, wrong) in counts.items():
            assert getattr(finding, name) == pytest.approx(right / (right + wrong))
            assert ends(finding.intervals[name]) == pytest.approx(binomtest(right, right + wrong).proportion_ci())
        expected = metrics.average_precision_score(labels == index, scores[:, index])
        assert finding.average_precision == pytest.approx(expected)
        assert finding.intervals["average_precision"].low < expected < finding.intervals["average_precision"].high


def test_both_of_two_classes_are_shown_unless_one_is_the_finding():
    scores, labels = of_first(0.9, 0.4, 0.3, 0.2, 0.1), np.array([0, 0, 1, 1, 1])
    ill, well = clinical_figures(TASK, scores, labels, TWO).images.arg_max.findings
    assert (ill.sensitivity, ill.specificity, ill.ppv, ill.npv, ill.intervals) == (0.5, 1, 1, 0.75, {})
    assert (well.sensitivity, well.ppv) == (1, 0.75)
    assert clinical_figures(TASK, scores, labels, TWO, positive="ill").images.arg_max.findings == (ill,)
    (absent,) = clinical_figures(TASK, scores, np.ones(5, int), TWO, positive="ill").images.arg_max.findings
    assert (absent.sensitivity, absent.specificity, absent.ppv, absent.average_precision) == (None, 0.8, None, None)


def test_intervals_count_patients():
    labels, logits = calibrated((25, 15))
    scores = softmax(logits, axis=1)
    once = clinical_figures(TASK, scores, labels, TWO).images.arg_max
    tiled = clinical_figures(TASK, scores.repeat(9, axis=0), labels.repeat(9), TWO, np.arange(40).repeat(9))
    for figures in (tiled.images.arg_max, tiled.patients.arg_max):
        for ours, theirs in zip((figures, *figures.findings), (once, *once.findings), strict=True):
            assert ours.intervals.keys() == theirs.intervals.keys() != set()
            assert all(ends(ours.intervals[key]) == pytest.approx(ends(each)) for key, each in theirs.intervals.items())


def test_a_negative_patient_with_many_high_tiles_widens_average_precision():
    scores, positive = np.r_[np.linspace(0.5, 0.9, 50), [0.8] * 30, [0.1] * 30], np.arange(110) < 50
    (_, apart), (value, together) = (
        average_precision(scores, positive, np.where(scores == 0.8, unit, np.arange(110))) for unit in (range(110), 50)
    )
    assert together.low < apart.low - 0.05 < value < apart.high + 0.05 < together.high


def test_a_patient_is_diagnosed_by_the_mean_of_their_tiles():
    groups, labels = np.array([*"aaabbbccd"]), np.array([0, 0, 0, 1, 1, 1, 0, 1, 1])
    scores = of_first(0.45, 0.45, 0.9, 0.6, 0.6, 0.45, 0.9, 0.1, 0.2)
    patients, pooled = pool_patients(scores, groups)
    assert (patients.tolist(), pooled[:, 0]) == ([*"abcd"], pytest.approx([0.6, 0.55, 0.5, 0.2]))
    rule = Threshold(positive="ill", value=0.58, sensitivity=0.9, positives=9)
    found = clinical_figures(TASK, scores, labels, TWO, groups, threshold=rule)
    assert (found.mixed_patients, found.patients.arg_max.samples) == (1, 3)
    assert (found.patients.arg_max.right, found.patients.at_threshold.right, found.images.arg_max.right) == (2, 3, 5)
    assert clinical_figures(TASK, scores, np.arange(9) % 2, TWO, groups).patients is None


@pytest.mark.parametrize(("sensitivity", "value"), [(1, 0.15), (0.9, 0.15), (0.6, 0.35), (0.01, 0.8)])
def test_a_threshold_lies_halfway_below_the_positive_that_decides_it(sensitivity, value):
    scores, labels = of_first(0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.9), np.array([1, 0, 1, 0, 0, 1, 0])
    rule = fit_threshold(scores[:, 0], labels == 0, "ill", sensitivity)
    assert (rule.value, rule.positives) == (value, 4)
    assert metrics.recall_score(labels, decide(TASK, scores, TWO, rule), pos_label=0) >= sensitivity
    assert (decide(TASK, scores[:, ::-1], TWO[::-1], rule) == 1 - decide(TASK, scores, TWO, rule)).all()


def test_a_threshold_tells_apart_probabilities_that_are_all_but_one():
    scores = of_first(1 - 1e-7, 1 - 1e-9, 1 - 1e-11)
    assert decide(TASK, scores, TWO, fit_threshold(scores[:, 0], np.arange(3) > 0, "ill", 1)).tolist() == [1, 0, 0]


def patients(labels, groups):
    rows = np.arange(len(labels))
    return Cohort(rows, labels, TWO, rows, rows, None, rows, groups)


def test_no_fold_has_a_say_in_its_own_threshold():
    scores, labels = of_first(0.2, 0.1, 0.6, 0.3, 0.8, 0.5), np.array([0, 1, 0, 1, 0, 1])
    aim = fit_threshold(scores[:, 0], labels == 0, "ill", 1)
    cutoffs = cutoffs_by_fold(patients(labels, np.array([0, 0, 1, 1, 2, 2])), scores, aim)
    assert cutoffs.tolist() == [0.55, 0.55, 0.15, 0.15, 0.15, 0.15]
    found = clinical_figures(TASK, scores, labels, TWO, threshold=aim, cutoffs=cutoffs)
    assert (found.by_fold, found.images.at_threshold.findings[0].sensitivity) == (True, pytest.approx(2 / 3))
    with pytest.raises(SoupError, match=r"one fold.*--sensitivity"):
        cutoffs_by_fold(patients(labels, labels), scores, aim)


def test_folds_keep_patients_whole_and_spread_the_positive_ones():
    groups = np.tile(np.arange(12), 3)
    folds = patient_folds(np.isin(groups, [0, 5, 10]), groups)
    assert (folds.reshape(3, 12) == folds[:12]).all()
    assert folds[[0, 5, 10]].tolist() == [0, 1, 2]


def test_labels_shuffled_by_patient_score_at_chance():
    random, groups = np.random.default_rng(0), np.arange(400).repeat(4)
    labels = random.integers(2, size=400)[groups]
    scores = softmax(3 * (random.normal(size=(400, 2))[groups] + random.normal(size=(1600, 2))), axis=1)
    scores = tempered_by_fold(TASK, scores, labels, groups, groups % 5, balanced=True)
    rule = fit_threshold(scores[:, 0], labels == 0, "ill", 0.9)
    cutoffs = cutoffs_by_fold(patients(labels, groups), scores, rule)
    found = clinical_figures(TASK, scores, labels, TWO, groups, threshold=rule, cutoffs=cutoffs)
    for rules in (found.images, found.patients):
        for span in (each.intervals["balanced_accuracy"] for each in (rules.arg_max, rules.at_threshold)):
            assert span.low < 0.5 < span.high
    assert found.images.at_threshold.findings[0].sensitivity == pytest.approx(0.9, abs=0.02)
    assert metrics.log_loss(labels, scores) == pytest.approx(np.log(2), abs=0.05)


@pytest.mark.parametrize("factor", [0.4, 3])
def test_a_temperature_undoes_a_scale_and_has_the_lowest_loss(factor):
    labels, logits = calibrated((700, 700, 700))
    scores = softmax(factor * logits, axis=1)
    found = fit_temperature(TASK, scores, labels, None, balanced=False)
    assert found == pytest.approx(factor, rel=0.1)
    assert tempered(TASK, scores, found) == pytest.approx(softmax(factor * logits / found, axis=1))
    lower, ours, higher = (metrics.log_loss(labels, tempered(TASK, scores, found * step)) for step in (0.95, 1, 1.05))
    assert ours < min(lower, higher)


def test_a_temperature_needs_evidence():
    labels, logits = calibrated((300, 300))
    assert fit_temperature(TASK, softmax(logits, axis=1), labels, None, balanced=False) == 1
    sharp = softmax(2 * logits, axis=1)
    assert fit_temperature(TASK, sharp, labels, None, balanced=False) > 1.5
    assert fit_temperature(TASK, sharp, labels, np.arange(600) // 150, balanced=False) == 1  # four patients
    faultless = fit_temperature(TASK, np.eye(2)[labels] * 0.8 + 0.1, labels, None, balanced=False)
    assert tempered(TASK, of_first(0.9), faultless)[0, 0] == pytest.approx(601 / 602, abs=1e-4)


@pytest.mark.parametrize(("factor", "lean", "helps"), [(3, 0, True), (1, 2, False), (0.8, 2.5, False)])
def test_balanced_probabilities_get_a_temperature_only_as_far_as_both_losses_fall(factor, lean, helps):
    labels, logits = calibrated((3000, 150))
    scores = softmax(factor * (logits + np.array([lean, 0])), axis=1)  # leaning towards the common class
    found = fit_temperature(TASK, scores, labels, None, balanced=True)
    assert (found != 1) == helps
    for weights in (None, compute_sample_weight("balanced", labels)):
        before, after = (
            metrics.log_loss(labels, tempered(TASK, scores, each), sample_weight=weights) for each in (1, found)
        )
        assert after <= before - 0.1 * helps
    if factor < 1:  # the plain loss alone would sharpen it, at the rare class's cost
        assert fit_temperature(TASK, scores, labels, None, balanced=False) < 1


def test_subgroups_have_their_own_figures_and_are_in_no_dump():
    labels, logits = calibrated((60, 40))
    scores, sites = softmax(logits, axis=1), np.array(["Leeds", "leeds ", "Graz", "N/A"] * 25)
    found = clinical_figures(
        TASK, scores, labels, TWO, np.arange(100) // 8, positive="well", columns={"hospital": sites}
    )
    assert [(each.value, each.arg_max.samples) for each in found.subgroups] == [
        ("Graz", 25),
        ("Leeds", 50),
        ("(not known)", 25),
    ]
    graz, rows = found.subgroups[0], sites == "Graz"
    assert graz.groups == 13
    assert graz.arg_max.roc_auc == pytest.approx(metrics.roc_auc_score(labels[rows], scores[rows, 1]))
    assert graz.arg_max.findings[0].sensitivity == metrics.recall_score(labels[rows], scores[rows].argmax(1))
    assert not any(word in found.model_dump_json() for word in ("Graz", "hospital"))


def test_measurements_are_cut_at_their_quartiles_and_codes_are_not():
    values = np.array([*map(str, range(1, 13)), "90+", ""])
    found = subgroups_of("age", values)
    assert list(found) == ["1 to 3", "4 to 6", "7 to 9", "10 to 12", "90+", "(not known)"]
    assert values[found["10 to 12"]].tolist() == ["10", "11", "12"]
    assert list(subgroups_of("Site", values))[:3] == ["1", "2", "3"]
    with pytest.raises(SoupError, match=r"--subgroup note .*101"):
        subgroups_of("note", np.array([f"n{number}" for number in range(101)]))
