from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr
from sklearn.metrics import roc_auc_score

from soup_hub.data.cohort import Cohort
from soup_hub.data.leaks import Scorable
from soup_hub.metrics.curves import area_within
from soup_hub.report import caveats
from soup_hub.scoring.assessment import assess
from soup_hub.scoring.site_effects import site_effect

NORTH = np.arange(40) < 20
ILL = (np.arange(40) % 20 < 17) == NORTH  # 85% in the north, 15% in the south
NOISE = np.resize([0.0, 0.2, -0.2], 40)


def patients(labels=ILL, column="site", sites=NORTH):
    rows, names = np.arange(len(labels)), np.where(sites, "Nordby", "Sydby")
    ids = rows.astype(np.uint64)
    return Cohort(ids, labels.astype(np.int64), ("well", "ill"), names, names, bytes, rows, columns={column: names})


def binary(logits):
    return np.column_stack([expit(-logits), expit(logits)])


def assessed(logits, cohort=None, **options):
    part = Scorable("test", cohort or patients(), 0, 0, "clean", "Unseen")
    return assess(part, binary(logits), select_by="balanced-accuracy", **options)


def test_a_model_that_knows_only_the_site_gets_no_credit():
    found = assessed(4 * NORTH - 2 + NOISE)
    assert (found.model.balanced_accuracy, found.site.alone) == pytest.approx((0.85, 0.85))
    assert (found.site.balanced_accuracy, found.site.shown_beyond) == (pytest.approx(0.5), False)
    (caveat,) = caveats.of_evaluation(found)
    assert "nothing is shown beyond the site" in caveat.alert
    assert "ordby" not in found.model_dump_json() + str(caveat)


@pytest.mark.parametrize(("lean", "decides"), [(0, True), (6, False)])
def test_a_model_that_is_good_within_sites_is_credited(lean, decides):
    found = assessed(2 * ILL - 1 + lean * (NORTH - 0.5) + NOISE)
    assert (found.site.roc_auc, found.site.shown_beyond) == (1, True)
    assert ("not for its decisions" not in caveats.of_evaluation(found)[0].alert) == decides


def test_sites_of_one_class_each_can_show_nothing():
    found = assessed(2.0 * NORTH - 1, patients(NORTH))
    assert (found.site.alone, found.site.roc_auc) == (1, None)
    assert "nothing" in caveats.of_evaluation(found)[0].alert


def test_the_whole_data_shows_what_a_small_split_cannot():
    rows = np.r_[0:5, 19, 20:25, 39]
    logits, few = (2.0 * NORTH - 1)[rows], patients().take(rows)
    assert assessed(logits, few).site is None
    assert assessed(logits, few, whole=patients()).site.alone == pytest.approx(5 / 6)
    assert assessed(NOISE[:20], patients().take(NORTH), whole=patients()).site is None  # one site


@pytest.mark.parametrize(("column", "found"), [("Hospital ID", True), ("scanner", True), ("body_site", False)])
def test_the_column_is_found_by_its_name(column, found):
    assert (assessed(NOISE, patients(column=column)).site is not None) == found
    assert assessed(NOISE, patients(column=column), site_column=column).site


def test_the_strongest_column_counts_and_a_patient_counts_once():
    cohort = patients(sites=np.arange(40) % 2 == 0)
    assert not site_effect(cohort).predicts_label
    assert site_effect(replace(cohort, columns={**cohort.columns, **patients(column="lab").columns})).column == "lab"
    assert not site_effect(replace(patients(), groups=(2 * NORTH + ILL).astype(str))).predicts_label


def test_the_area_within_sites_is_a_weighted_mean_of_scikit_learns():
    random = np.random.default_rng(0)
    sites, labels, scores = random.integers(3, size=90), random.integers(3, size=90), random.dirichlet([1] * 3, 90)
    cells = [(labels[sites == site] == c, scores[sites == site, c]) for site in range(3) for c in range(3)]
    expected = np.average([roc_auc_score(*cell) for cell in cells], weights=[len(y) * y.var() for y, _ in cells])
    assert area_within(scores, labels, sites, np.arange(90))[0] == pytest.approx(expected)


@pytest.mark.parametrize("signal", [0, 1.5])
def test_its_interval_counts_patients(signal):
    random, unit, spans = np.random.default_rng(0), np.arange(40).repeat(4), []
    for _ in range(300):
        logits = (signal * ILL + 3 * NORTH + random.normal(size=40))[unit]
        spans.append(area_within(binary(logits), ILL[unit].astype(int), NORTH[unit].astype(int), unit)[1])
    assert np.mean([span.low <= ndtr(signal / np.sqrt(2)) <= span.high for span in spans]) >= 0.94
    assert np.mean([span.high - span.low for span in spans]) < 0.55
