"""The hardest rows of benchmarks/coverage.py, on fewer splits. The limits leave room for that."""

import pytest

from benchmarks import clinical_coverage
from benchmarks.coverage import SCENARIOS, simulate


@pytest.mark.parametrize(
    ("title", "widest"),
    [
        ("200 samples, a calibrated model", 0.11),
        ("8 of 168 samples rare, seldom found", 0.5),
        ("3 of 40 patients rare", 0.75),
        ("20 patients, 8 classes", 0.55),
        ("30 patients, a harder one with a third of the tiles", 0.8),
        ("50 unequal patients, the larger harder", 0.42),
        ("30 patients, a near-perfect model", 0.28),
        ("50 patients, 4% of whom fail in one model", 0.25),
    ],
)
def test_intervals_cover_the_truth_without_covering_everything(title, widest):
    results = simulate(SCENARIOS[title], splits=200)
    assert {name: covered for name, (covered, _) in results.items() if covered < 0.92} == {}
    assert {name: width for name, (_, width) in results.items() if width > widest} == {}


def test_the_predictive_values_allow_for_a_large_patient_who_got_no_call():
    results = clinical_coverage.simulate(SCENARIOS["60 patients, one with a third of the tiles, all alike"], splits=60)
    assert min(results[name][0] for name in ("ppv", "npv")) >= 0.93
