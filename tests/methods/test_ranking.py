import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soup_hub.methods.ranking import best_single, pareto_fronts, rank
from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.classification import CLASSIFICATION
from tests.methods.pools import by_accuracy

# The DDWA paper's Tables 4 and 5, by snapshot. SCAN: accuracy and diversity. BreakHis: their ranks,
# as its values are rounded.
SCAN = {
    84: (0.908, 0.232),
    51: (0.864, 0.201),
    60: (0.880, 0.157),
    57: (0.862, 0.178),
    27: (0.857, 0.159),
    87: (0.872, 0.129),
    75: (0.878, 0.115),
    30: (0.855, 0.157),
}
BREAKHIS = {39: (1, 1), 42: (2, 2), 18: (4, 3), 15: (3, 4), 27: (6, 5), 57: (5, 7), 54: (9, 8), 24: (8, 9)}


def diversity(logits, criterion):
    return criterion.diversity(logits)


def voting(votes, classes=2):
    return np.eye(classes)[np.array(votes, dtype=int)]


@pytest.mark.parametrize(
    ("table", "sign", "expected"),
    [
        (SCAN, 1, [{84}, {51, 60}, {57, 87, 75}, {27}, {30}]),
        (BREAKHIS, -1, [{39}, {42}, {18, 15}, {27, 57}, {54, 24}]),
    ],
)
def test_fronts_of_the_papers_tables(table, sign, expected):
    fronts = pareto_fronts(*(sign * np.array(list(table.values()))).T)
    assert dict(zip(table, fronts, strict=True)) == {
        name: number for number, front in enumerate(expected, 1) for name in front
    }


@settings(deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=25))
def test_fronts_agree_with_peeling_by_brute_force(points):
    expected, left, number = {}, set(points), 0
    while left:
        number += 1
        front = {p for p in left if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in left)}
        expected |= dict.fromkeys(front, number)
        left -= front
    assert pareto_fronts(*np.array(points).T).tolist() == [expected[point] for point in points]


def test_diversity_of_two_classes_is_equation_10():
    # Mean votes 1, 2/3, 1/3. Right votes are off by 0, 1/3, 1/3; by 0, 1/3; and by 0, 1/3.
    votes = [[1, 1, 0], [1, 1, 1], [1, 0, 0]]
    assert diversity(voting(votes), by_accuracy([1, 1, 0])) == pytest.approx([2 / 27, 1 / 27, 1 / 27])


@pytest.mark.parametrize("numbering", [(0, 1, 2), (2, 0, 1)])
def test_diversity_of_three_classes_ignores_numbering_and_confidence(numbering):
    # Sample 1: |(2/3, -1/3, -1/3)|^2 / 2 = 1/3. Sample 2: |(0, 1/3, -1/3)|^2 / 2 = 1/9.
    number = np.array(numbering)
    logits = voting(number[[[0, 1], [1, 1], [2, 2]]], 3) * np.array([0.1, 5, 30])[:, None, None]
    assert diversity(logits, by_accuracy(number[[0, 1]])) == pytest.approx([2 / 9, 1 / 18, 0])


def test_nds_puts_fronts_before_rank_sums():
    # Right on these of six samples. Being right with k of five adds (5 - k)^2 / 150 to diversity.
    rights = [(0, 1, 2, 3), (0, 1, 2), (5,), (0, 1, 2, 3), (0, 1, 2)]
    logits = voting([[sample in right for sample in range(6)] for right in rights])
    logits[3] *= 2  # the same votes as the first, at a higher loss
    logits[3, 4:] *= 9
    found = rank(logits, by_accuracy([1] * 6), "nds")
    assert found.score * 6 == pytest.approx([4, 3, 1, 4, 3])
    assert found.diversity * 150 == pytest.approx([12, 3, 16, 12, 3])
    assert found.score_rank.tolist() == [1, 3, 5, 1, 3]
    assert found.diversity_rank.tolist() == [2, 4, 1, 2, 4]
    assert found.front.tolist() == [1, 2, 1, 1, 2]
    assert found.order.tolist() == [0, 3, 2, 1, 4]


def test_rank_sum_ignores_fronts():
    # Diversities, in 128ths: 1 + 1 + 4 + 4, 1 + 1 + 4, 1 + 1 + 4 and 9 + 9. Rank sums 1 + 2, 2 + 3, 2 + 3 and 4 + 1.
    rights = [(0, 1, 2, 3), (0, 1, 2), (0, 1, 3), (6, 7)]
    logits = voting([[sample in right for sample in range(8)] for right in rights])
    logits[1, 4] *= 2  # a higher loss than its equal
    assert rank(logits, by_accuracy([1] * 8), "nds").order.tolist() == [0, 3, 2, 1]
    assert rank(logits, by_accuracy([1] * 8), "rank-sum").order.tolist() == [0, 2, 1, 3]


def test_the_best_single_is_the_most_accurate_then_the_lowest_in_loss():
    margins = np.array([[9, -0.01], [0.1, 0.1], [0.2, 0.2], [0.2, 0.2]])
    assert best_single(np.stack([0 * margins, margins], axis=-1), by_accuracy([1, 1])) == 2


def test_a_rare_class_weighs_as_much_in_score_and_diversity():
    logits, labels = voting([[0, 0, 0, 0, 0], [0, 0, 1, 1, 1]]), np.array([0, 0, 0, 0, 1])
    assert best_single(logits, by_accuracy(labels)) == 0
    found = rank(logits, Criterion(CLASSIFICATION, labels, "balanced-accuracy"))
    assert (found.order.tolist(), found.score.tolist()) == ([1, 0], [0.5, 0.75])
    assert found.diversity == pytest.approx([2 / 8 / 4, 1 / 2 / 4])  # a lone right vote is worth a quarter
