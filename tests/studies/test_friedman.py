import numpy as np
import pytest
from scipy.stats import friedmanchisquare

from soup_hub.studies.friedman import friedman

# The DDWA paper's ranks: SCAN, then BreakHis; in each ResNet, VGG19-BN and DenseNet; in each the eight strategies.
RANKS = np.array(
    [
        [23, 24, 21.5, 21.5, 19, 18, 20, 17],
        [9.5, 3.5, 16, 5, 6, 8, 12, 1],
        [13, 9.5, 15, 7, 3.5, 14, 11, 2],
        [17, 16, 21.5, 13, 18, 14.5, 9, 3.5],
        [10.5, 7, 10.5, 3.5, 3.5, 8, 3.5, 1],
        [23, 24, 20, 21.5, 19, 14.5, 12, 6],
    ]
)


def test_the_papers_24_methods_in_2_blocks():
    found = friedman(-RANKS.reshape(2, 24))
    assert found.statistic == pytest.approx(31.68, abs=0.005)
    assert found.p_chi_square == pytest.approx(0.107, abs=0.0005)


def test_the_papers_8_strategies_in_6_blocks():
    found = friedman(-RANKS)
    assert found.tie_corrected == pytest.approx(25.06, abs=0.005)
    assert found.p_tie_corrected == pytest.approx(0.00074, abs=0.000005)
    assert (found.tie_corrected, found.p_tie_corrected) == pytest.approx(tuple(friedmanchisquare(*RANKS.T)))
    assert found.mean_ranks[-1] == 1  # the DDWA soup is first in every block
    assert found.critical_difference == pytest.approx(3.031 * np.sqrt(8 * 9 / 36), abs=0.001)


def test_the_permutation_p_of_two_agreeing_blocks_is_one_in_six():
    found = friedman([[0.9, 0.8, 0.7], [0.6, 0.5, 0.4]])
    assert (found.mean_ranks, found.statistic) == ((1, 2, 3), 4)
    assert found.p_permutation == pytest.approx(1 / 6)


def test_one_block_of_two_methods_shows_nothing():
    assert friedman([[0.9, 0.8]]).p_permutation == 1


def test_equal_scores_show_no_difference():
    found = friedman(np.ones((3, 4)))
    assert (found.tie_corrected, found.p_tie_corrected, found.p_permutation) == (0, 1, 1)


@pytest.mark.parametrize("scores", [[[0.5], [0.6]], [[0.5, np.nan]]])
def test_one_method_or_a_missing_score_is_refused(scores):
    with pytest.raises(ValueError, match="two methods"):
        friedman(scores)
