import numpy as np
import pytest
from scipy.stats import binomtest

from soup_hub.metrics.intervals import Gain, Rates, interval, units


def difference(right_a, right_b, groups=None, *, labels=None):
    """In accuracy, or with `labels` in balanced accuracy."""
    gains = np.subtract(right_a, right_b, dtype=float)
    classes = units(len(gains), np.zeros(len(gains)) if labels is None else labels)
    weights = np.full(classes.max() + 1, 1 / (classes.max() + 1))
    return Gain("accuracy", Rates(gains, classes, units(len(gains), groups), weights, floor=-1.0)).difference


def paired(wins, losses, samples):
    index = np.arange(samples)
    return (index < wins) | (index >= wins + losses), index >= wins


def span(scores, classes=0, unit=None):
    scores, classes = np.broadcast_arrays(np.asarray(scores, dtype=float), classes)
    count = classes.max() + 1
    found = interval(Rates(scores, classes, np.arange(len(scores)) if unit is None else unit, np.ones(count) / count))
    return found.low, found.high


def exact(right, samples):
    return tuple(binomtest(right, samples).proportion_ci())


@pytest.mark.parametrize(("right", "samples"), [(0, 12), (12, 12), (1, 10), (7, 12), (940, 1000)])
def test_a_proportion_gets_the_exact_binomial_interval(right, samples):
    scores = np.arange(samples) < right
    assert span(scores) == pytest.approx(exact(right, samples))
    patients = np.arange(samples).repeat(5)  # tiles that only repeat their patient add nothing
    assert span(scores[patients], unit=patients) == pytest.approx(exact(right, samples))


def test_patients_who_score_alike_leave_only_the_missed_ones_in_doubt():
    missed = exact(0, 30)[1]
    found = span(np.arange(300) % 10 < 8, unit=np.arange(300) // 10)
    assert found == pytest.approx((0.8 - 0.8 * missed, 0.8 + 0.2 * missed))


def test_a_patient_with_a_third_of_the_tiles_counts_for_one():
    patients = np.append(np.arange(200), np.zeros(99, dtype=int))
    worth = 299**2 / (100**2 + 199)
    assert span(np.ones(299), unit=patients) == pytest.approx((0.025 ** (1 / worth), 1))


def test_a_rare_class_keeps_its_own_doubt():
    labels = np.repeat([0, 1], [160, 8])
    assert span(labels == 0, labels) == pytest.approx((exact(160, 160)[0] / 2, (1 + exact(0, 8)[1]) / 2))


def test_doubt_is_not_counted_again_for_each_class():
    classes = np.arange(80) % 8
    assert span(np.ones(80), classes) == pytest.approx(exact(80, 80))
    assert span(np.ones(80), classes, unit=np.arange(80) // 8) == pytest.approx(exact(10, 10))


def test_many_tiny_classes_give_the_normal_interval():
    right = np.resize([1, 1, 1, 0, 0, 1, 0, 0], 4000)  # as pairs fall by chance
    margin = 1.96 * np.sqrt(0.25 / 4000)
    assert span(right, np.arange(4000) // 2) == pytest.approx((0.5 - margin, 0.5 + margin), abs=margin / 20)


@pytest.mark.parametrize("samples", [40, 500])
@pytest.mark.parametrize(("wins", "losses"), [(4, 0), (5, 0), (6, 0), (7, 1), (9, 1), (12, 8), (20, 6)])
def test_the_verdict_agrees_with_mcnemars_exact_test(wins, losses, samples):
    significant = binomtest(wins, wins + losses).pvalue < 0.05
    a, b = paired(wins, losses, samples)
    assert difference(a, b).value == pytest.approx((wins - losses) / samples)
    assert difference(a, b).verdict == ("gain" if significant else "no demonstrated gain")
    assert difference(b, a).verdict == ("loss" if significant else "no demonstrated gain")


def test_a_large_sample_gives_the_normal_interval():
    found = difference(*paired(600, 400, 10_000)).interval
    margin = 1.96 * np.sqrt((0.1 - 0.02**2) / 10_000)
    assert (found.low, found.high) == pytest.approx((0.02 - margin, 0.02 + margin), abs=4e-4)


def test_wins_from_two_patients_are_no_gain_but_from_many_patients_they_are():
    a, b = paired(60, 0, 360)
    assert difference(a, b, np.arange(360) // 30).verdict == "no demonstrated gain"
    assert difference(a, b, np.arange(360) % 30).verdict == "gain"


def test_small_wins_from_every_patient_leave_room_for_a_missed_one_who_fails():
    found = difference(*paired(60, 0, 360), np.arange(360) % 12)
    assert found.interval.low == pytest.approx(1 / 6 - (1 + 1 / 6) * exact(0, 12)[1])


def test_full_agreement_is_not_certainty():
    found = difference(*paired(0, 0, 12))
    assert (found.interval.low, found.interval.high) == pytest.approx((-0.2646, 0.2646), abs=1e-4)


@pytest.mark.parametrize("labels", [None, np.arange(120) % 3])
def test_identical_predictions_differ_by_exactly_nothing(labels):
    right = np.arange(120) % 7 > 0
    found = difference(right, right, np.arange(120) // 10, labels=labels)
    assert (found.value, found.verdict) == (0, "no demonstrated gain")
    assert (found.interval.low, found.interval.high) == pytest.approx((-0.2646, 0.2646), abs=1e-4)


def test_a_balanced_difference_weighs_classes_alike():
    a, b = paired(20, 0, 200)
    common_wins, rare_wins = (difference(a, b, labels=labels) for labels in (np.arange(200) > 195, np.arange(200) < 25))
    assert (common_wins.value, common_wins.verdict) == (pytest.approx(20 / 196 / 2), "no demonstrated gain")
    assert (rare_wins.value, rare_wins.verdict) == (pytest.approx(20 / 25 / 2), "gain")


@pytest.mark.parametrize(("patients", "judged"), [(9, False), (10, True)])
def test_too_few_groups_give_no_interval_and_no_verdict(patients, judged):
    found = difference(*paired(90, 0, 90), [f"p{index % patients}" for index in range(90)])
    assert (found.value, found.interval is not None, found.verdict is not None) == (1, judged, judged)


@pytest.mark.parametrize("gain", [0, 0.04])
@pytest.mark.parametrize("tiles", [1, 8])
def test_mean_correctness_over_seeds_keeps_the_coverage(gain, tiles):
    """As a study passes it: three trainings of each model, on the same patients."""
    random, groups = np.random.default_rng(0), np.arange(40 * tiles) // tiles
    results = []
    for _ in range(400):
        ease, favour = random.uniform(0.5, 0.8, 40)[groups], random.uniform(-0.15, 0.15, 40)[groups]
        a, b = ((random.random((3, len(groups))) < rate).mean(axis=0) for rate in (ease + favour + gain, ease))
        results.append(difference(a, b, groups).interval)
    assert np.mean([span.low <= gain <= span.high for span in results]) >= 0.94
    assert np.mean([span.high - span.low for span in results]) < 0.35
