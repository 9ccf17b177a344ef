import numpy as np
import pytest
from scipy.stats import binomtest

from soup_hub.scoring.intervals import RESAMPLES, difference, interval, resample, unseen_share


def paired(wins, losses, samples):
    index = np.arange(samples)
    return (index < wins) | (index >= wins + losses), index >= wins


def test_each_resample_draws_as_many_units_as_there_are():
    counts = np.concatenate(list(resample(700)), axis=1)
    assert counts.shape == (700, RESAMPLES)
    assert (counts.sum(axis=0) == 700).all()
    assert (counts == 0).mean() == pytest.approx(1 / np.e, abs=0.002)


def test_the_interval_is_the_middle_95_percent_of_the_defined_draws():
    found = interval(0.5, [*np.linspace(0, 1, 201), np.nan], unseen=0.01)
    assert (found.low, found.high) == pytest.approx((0.025, 0.975))


@pytest.mark.parametrize("right", [0, 12])
def test_draws_without_spread_give_the_exact_binomial_interval(right):
    found = interval(right / 12, [right / 12] * 9, unseen_share(12))
    assert (found.low, found.high) == pytest.approx(tuple(binomtest(right, 12).proportion_ci()))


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


def test_wins_from_two_patients_are_no_gain_but_from_every_patient_they_are():
    a, b = paired(60, 0, 360)
    assert difference(a, b, np.arange(360) // 30).verdict == "no demonstrated gain"
    assert difference(a, b, np.arange(360) % 12).verdict == "gain"


def test_full_agreement_is_not_certainty():
    found = difference(*paired(0, 0, 12))
    assert (found.interval.low, found.interval.high) == pytest.approx((-0.2646, 0.2646), abs=1e-4)


@pytest.mark.parametrize(("patients", "judged"), [(9, False), (10, True)])
def test_too_few_groups_give_no_interval_and_no_verdict(patients, judged):
    found = difference(*paired(90, 0, 90), [f"p{index % patients}" for index in range(90)])
    assert (found.value, found.interval is not None, found.verdict is not None) == (1, judged, judged)


def test_unpaired_results_are_refused():
    with pytest.raises(ValueError, match="shape"):
        difference([True] * 12, [True])
