from itertools import product

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from soup_hub.errors import SoupError
from soup_hub.metrics.curves import roc_auc
from soup_hub.studies.subsets import batched_roc_auc, ensemble_curve, plateau


@pytest.mark.parametrize(
    "values",
    [
        np.linspace(0, 1, 1000),
        [0.0, -0.0, 0.5, 1.0],
        [1e-300, 2e-300, 1.0, np.nextafter(1, 0), np.nextafter(1, 2)],
        [0.5],
    ],
    ids=["spread", "ties", "neighbours", "constant"],
)
def test_roc_auc_agrees_with_scikit_learn(values):
    scores, positives = np.random.default_rng(0).choice(values, size=(4, 30)), np.arange(30) % 3 == 0
    expected = [roc_auc_score(positives, row) for row in scores]
    np.testing.assert_allclose(batched_roc_auc(scores, positives), expected)
    np.testing.assert_allclose([roc_auc(row, positives) for row in scores], expected)


@pytest.mark.parametrize(("classes", "held"), [(2, [0, 1]), (4, [0, 2, 3])])
def test_the_curve_agrees_with_scoring_every_subset(classes, held):
    labels = np.resize(held, 18)
    members = softmax(np.random.default_rng(0).normal(size=(3, 18, classes)) + np.eye(classes)[labels], axis=-1)
    curve = ensemble_curve(members, labels, sizes=[3, 2])
    assert curve.sizes == (1, 2, 3)
    for size, mean, std in zip(curve.sizes, curve.mean, curve.std, strict=True):
        areas = [
            np.mean([roc_auc_score(labels == index, members[list(subset), :, index].mean(axis=0)) for index in held])
            for subset in product(range(3), repeat=size)
        ]
        assert (mean, std) == pytest.approx((np.mean(areas), np.std(areas)), abs=1e-3)


def test_the_curve_follows_its_seed_and_not_its_other_sizes():
    members, labels = softmax(np.random.default_rng(0).normal(size=(300, 20, 2)), axis=-1), np.arange(20) % 2
    first = ensemble_curve(members, labels, [5], 200).mean[-1]
    assert ensemble_curve(members, labels, [2, 5], 200).mean[-1] == first
    assert ensemble_curve(members, labels, [5], 200, seed=1).mean[-1] != first


@pytest.mark.parametrize(
    ("means", "size"), [([0.8, 0.85, 0.892, 0.9], 5), ([0.8, 0.85, 0.888, 0.9], 10), ([0.9, 0.90005, 0.89, 0.88], 1)]
)
def test_the_plateau_has_nine_tenths_of_the_gain(means, size):
    assert plateau([1, 2, 5, 10], means) == size


@pytest.mark.parametrize(
    ("score", "labels", "error", "cause"),
    [(0.5, [1, 1], SoupError, "two classes"), (np.nan, [0, 1], SoupError, "NaN"), (-1, [0, 1], ValueError, "logits")],
)
def test_what_cannot_be_ordered_has_no_curve(score, labels, error, cause):
    with pytest.raises(error, match=cause):
        ensemble_curve(np.full((2, 2, 2), score), labels)
