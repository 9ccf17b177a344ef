from dataclasses import replace

import numpy as np

from soup_hub.methods.ranking import best_blend
from tests.methods.pools import by_accuracy


def with_losses(*values):
    """Logits whose loss on class 0 is each value."""
    p = np.exp(-np.array(values))
    return np.log(np.column_stack([p, 1 - p])).astype(np.float32)


def test_the_largest_blend_within_a_standard_error_wins():
    criterion = by_accuracy([0, 0])
    lowest = with_losses(0.5, 0.5)
    close = with_losses(0.8, 0.4)  # 0.1 more on average, with a standard error of 0.16
    worse = with_losses(0.65, 0.55)  # 0.1 more, with a standard error of 0.08
    broken = np.full((2, 2), np.nan, np.float32)
    assert best_blend([lowest, close, worse, broken], [2, 4, 6, 8], criterion) == 1
    assert best_blend([close, lowest], [4, 4], criterion) == 1


def test_one_patients_many_images_do_not_make_a_soup_smaller():
    small, large = with_losses(*[0.5] * 40), with_losses(*[0.9] * 20, *[0.45] * 20)
    by_image = by_accuracy([0] * 40)
    by_patient = replace(by_image, groups=np.repeat(list("aaaaabcdef"), 4))
    assert best_blend([small, large], [2, 4], by_image) == 0
    assert best_blend([small, large], [2, 4], by_patient) == 1


def test_a_clear_gain_is_over_two_standard_errors():
    def votes(right):
        return np.eye(2, dtype=np.float32)[[0 if each else 1 for each in right]]

    clearly_better = by_accuracy([0] * 10).clearly_better
    soup = votes([0, 0, 0, 1, 1, 1, 1, 1, 1, 1])
    assert not clearly_better(votes([1, 1, 0, 1, 1, 1, 1, 1, 1, 1]), soup)  # 0.2 against 2 x 0.126
    assert clearly_better(votes([1, 1, 1, 1, 1, 1, 1, 1, 1, 1]), soup)  # 0.3 against 2 x 0.145
