import math

import numpy as np
import pytest

from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.classification import CLASSIFICATION


def accuracy(logits, labels):
    return Criterion(CLASSIFICATION, np.array(labels), "accuracy").score(logits)


def test_probabilities_accuracy_and_loss():
    logits = np.log([[1, 3], [4, 1]])
    np.testing.assert_allclose(CLASSIFICATION.probabilities(logits), [[0.25, 0.75], [0.8, 0.2]])
    assert accuracy(logits, [1, 1]) == 0.5
    assert CLASSIFICATION.losses(logits, [1, 1]) == pytest.approx([math.log(4 / 3), math.log(5)])
    assert CLASSIFICATION.loss(logits, [1, 1]) == pytest.approx(math.log(20 / 3) / 2)


def test_confident_float32_logits_neither_tie_nor_overflow():
    logits = np.array([[0, 20], [0, 21], [0, 5000]], dtype=np.float32)
    assert CLASSIFICATION.probabilities(logits)[0, 1] < CLASSIFICATION.probabilities(logits)[1, 1]
    assert CLASSIFICATION.losses(logits, [1, 1, 0])[2] == 5000


def test_nan_is_never_right():
    logits = [[np.nan, np.nan], [1, 0]]
    assert (accuracy(logits, [0, 0]), CLASSIFICATION.loss(logits, [0, 0])) == (0.5, math.inf)


def test_one_sure_member_sways_the_mean_but_not_the_vote():
    logits = np.log([[[0.6, 0.4]], [[0.6, 0.4]], [[0.03, 0.97]]])
    assert CLASSIFICATION.combine(logits)[0] == pytest.approx([0.41, 0.59])
    assert CLASSIFICATION.combine(logits, "vote")[0] == pytest.approx([2 / 3, 1 / 3], abs=1e-3)


def test_a_tied_vote_goes_to_the_likelier_of_the_tied_classes():
    # The third class has the highest mean probability, and no vote.
    shares = CLASSIFICATION.combine(np.log([[[0.5, 0.05, 0.45]], [[0.01, 0.55, 0.44]]]), "vote")
    assert shares.argmax() == 1
    assert shares.sum() == pytest.approx(1)


def test_doubt_about_a_label_is_shared_among_the_other_classes():
    found = CLASSIFICATION.losses(np.log([[0.5, 0.4, 0.1]]), [0], doubt=0.2)
    assert found == pytest.approx(-np.log([0.5, 0.4, 0.1]) @ [0.8, 0.1, 0.1])
