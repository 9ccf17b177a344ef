import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

from soup_hub import SoupError
from soup_hub.scoring.barriers import rise
from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.classification import CLASSIFICATION


def area(labels, scores):
    return np.mean([metrics.roc_auc_score(labels == index, scores[:, index]) for index in np.unique(labels)])


REFERENCES = {
    "accuracy": lambda labels, scores: metrics.accuracy_score(labels, scores.argmax(1)),
    "balanced-accuracy": lambda labels, scores: metrics.recall_score(
        labels, scores.argmax(1), labels=np.unique(labels), average="macro"
    ),
    "roc-auc": area,
    "f1": lambda labels, scores: metrics.f1_score(labels, scores.argmax(1), labels=np.unique(labels), average="macro"),
}


def drawn(*signals, counts=(200, 0, 60, 15), seed=0):
    """Labels of unequal classes, one of them missing, and the logits of related models."""
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    truth = np.eye(len(counts))[labels]
    shared = random.normal(size=truth.shape)
    return labels, *(signal * truth + shared + 0.5 * random.normal(size=truth.shape) for signal in signals)


def votes(predicted):
    return np.eye(2, dtype=np.float32)[np.asarray(predicted, dtype=int)]


@pytest.mark.parametrize("metric", REFERENCES)
def test_scores_losses_and_differences_are_scikit_learns(metric):
    labels, *logits = drawn(2.5, 2, 1, 1.5)
    scores, criterion = softmax(logits, axis=-1), Criterion(CLASSIFICATION, labels, metric)
    expected = [REFERENCES[metric](labels, each) for each in scores]
    weights = None if metric == "accuracy" else compute_sample_weight("balanced", labels)
    assert criterion.score(logits[0]) == pytest.approx(expected[0])
    assert criterion.loss(logits[0]) == pytest.approx(
        metrics.log_loss(labels, scores[0], sample_weight=weights, labels=range(4))
    )
    found = CLASSIFICATION.difference(scores[0], scores[2], labels, None, metric)
    assert (found.metric, found.verdict) == (metric, "gain")
    assert found.value == pytest.approx(expected[0] - expected[2])
    assert CLASSIFICATION.difference(scores[2], scores[0], labels, None, metric).interval.high == pytest.approx(
        -found.interval.low
    )
    over_seeds = CLASSIFICATION.difference(scores[:2], scores[2:], labels, None, metric)
    assert over_seeds.value == pytest.approx(np.mean(expected[:2]) - np.mean(expected[2:]))
    assert criterion.clearly_better(logits[0], logits[2])
    assert not criterion.clearly_better(logits[2], logits[0])


@pytest.mark.parametrize("metric", ["roc-auc", "f1"])
def test_an_interval_is_about_as_wide_as_the_difference_varies(metric):
    def difference(seed):
        labels, *logits = drawn(1.3, 1, counts=(1500, 500), seed=seed)
        return CLASSIFICATION.difference(*softmax(logits, axis=-1), labels, None, metric)

    found = [difference(seed) for seed in range(60)]
    width = np.mean([each.interval.high - each.interval.low for each in found])
    assert 0.85 < width / (2 * 1.96 * np.std([each.value for each in found], ddof=1)) < 1.4


@pytest.mark.parametrize("metric", REFERENCES)
def test_repeated_tiles_of_a_patient_add_no_certainty(metric):
    labels, *logits = drawn(2, 1, counts=(30, 20))
    scores = softmax(logits, axis=-1)
    once = CLASSIFICATION.difference(*scores, labels, None, metric).interval
    tiled = CLASSIFICATION.difference(
        *scores.repeat(8, axis=1), labels.repeat(8), np.arange(50).repeat(8), metric
    ).interval
    assert (tiled.low, tiled.high) == pytest.approx((once.low, once.high))


def test_accuracys_verdict_is_mcnemars():
    labels = np.zeros(40, int)
    for won, lost in (9, 1), (8, 2):
        ours, theirs = votes(np.arange(40) >= 40 - lost), votes(np.arange(40) < won)
        shown = CLASSIFICATION.difference(ours, theirs, labels, None, "accuracy").verdict == "gain"
        assert shown == (binomtest(won, won + lost).pvalue < 0.05) == (won == 9)


def test_a_clear_gain_in_a_rare_class_counts_unless_by_accuracy():
    labels = np.repeat([0, 1], [200, 10])
    finds, ignores = votes(np.arange(210) >= 180), votes(np.zeros(210))
    assert Criterion(CLASSIFICATION, labels, "balanced-accuracy").clearly_better(finds, ignores)
    assert (
        Criterion(CLASSIFICATION, labels, "accuracy").clearly_better(ignores, finds) is False
    )  # 10 net against 2 x 5.4
    one_sample = votes(np.arange(210) == 209)
    assert not any(
        Criterion(CLASSIFICATION, labels, metric).clearly_better(one_sample, ignores) for metric in REFERENCES
    )


@pytest.mark.parametrize("metric", REFERENCES)
def test_broken_outputs_lose(metric):
    labels, logits = drawn(1)
    criterion, broken = Criterion(CLASSIFICATION, labels, metric), np.full_like(logits, np.nan)
    assert criterion.score(broken) == 0
    assert criterion.clearly_better(logits, broken)


def test_roc_auc_cannot_choose_on_one_class():
    with pytest.raises(SoupError, match="needs two classes"):
        Criterion(CLASSIFICATION, np.zeros(3, int), "roc-auc").score(votes([0, 1, 0]))


@pytest.mark.parametrize(
    ("won", "lost", "tiles", "expected"),
    [
        (range(1), (), 1, False),  # one sample
        (range(6), range(6, 10), 1, False),  # 2 against the root of 10
        (range(8), range(8, 11), 1, True),  # 5 against the root of 11
        (range(8), (), 25, False),  # one patient
        (range(21, 29), (), 25, True),  # 4 and 4 against the root of 32
        (range(20), range(50, 55), 50, True),  # 15 points, although of two patients one leans each way
    ],
)
def test_a_probable_gain_is_over_one_standard_error_of_patients(won, lost, tiles, expected):
    rows = np.arange(100)
    first, second = votes(np.isin(rows, lost)), votes(np.isin(rows, won))
    criterion = Criterion(CLASSIFICATION, np.zeros(100, int), "accuracy", rows // tiles)
    assert criterion.better_for_patients(first, second, errors=1) == expected


def test_a_barrier_shows_whichever_class_the_midpoint_falls_to():
    labels = np.repeat([0, 1], [200, 10])
    plain, balanced = (Criterion(CLASSIFICATION, labels, metric) for metric in ("accuracy", "balanced-accuracy"))
    end = votes(np.isin(np.arange(210), range(190, 208)))  # 95% and 80% of the classes
    common, rare = votes(np.zeros(210)), votes(np.ones(210))
    assert rise(plain, common, end, end)[0] == pytest.approx(-2 / 210)
    barrier, tau = rise(balanced, common, end, end)
    assert (barrier, barrier > tau) == (pytest.approx(0.375), True)

    rows = np.r_[:200, 207:210]  # three rare samples cannot show a rise, but the common ones can
    barrier, tau = rise(Criterion(CLASSIFICATION, labels[rows], "balanced-accuracy"), rare[rows], end[rows], end[rows])
    assert (barrier, tau) == pytest.approx((0.5 - (0.05 + 2 / 3) / 2, 0.02))
