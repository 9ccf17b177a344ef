import math

import pytest

from soup_hub.scoring.barriers import DEFAULT_POINTS, barrier, basin_shape, tolerance

G = [-0.5, 0, 0.5, 1, 1.5]


def test_the_barrier_is_the_peak_over_the_mean_of_the_ends():
    assert barrier(DEFAULT_POINTS, [0.1, 0.2, 0.5, 0.4, 0.3, 0.2, 0.2]) == pytest.approx(0.35)


def test_points_past_the_ends_do_not_count_and_the_ends_do():
    assert barrier([1.5, 1, 0.5, 0, -0.5], [9, 0.3, 0.1, 0.1, math.nan]) == pytest.approx(0.1)


def test_nan_between_the_ends_is_an_infinite_barrier():
    assert barrier([0, 0.5, 1], [0.1, math.nan, 0.1]) == math.inf


def test_both_ends_are_needed_up_to_rounding():
    assert barrier([0.1 + 0.2 - 0.3, 0.5, 1], [1, 3, 1]) == 2
    with pytest.raises(ValueError, match="both ends"):
        barrier([0, 0.5, 0.9], [1, 3, 1])


def test_tolerance_is_two_paired_standard_errors():
    # Rises 1, 1/2, -1/2 and 0: variance 5/12.
    assert tolerance([1, 1, 0, 1], [0, 1, 1, 1], [0, 0, 0, 1]) == pytest.approx(2 * math.sqrt(5 / 12 / 4))


@pytest.mark.parametrize("errors", [[True, False] * 5, [True]])
def test_tolerance_has_a_floor(errors):
    assert tolerance(errors, errors, errors) == 0.02


def test_a_flat_valley_with_steep_sides_is_a_basin():
    found = basin_shape(G, [2.0, 1.1, 0.8, 1.1, 1.5], [[1.2, 1.6], [1.3, 1.3]])
    assert (found.mean_loss, found.variation, found.epsilon) == pytest.approx((1, 0.4 / 3, 0.4 / 3))
    assert (*found.rise_past_edges, *found.rise_under_noise) == pytest.approx((1, 0.5, 0.4, 0.3))
    assert (found.flat_inside, found.rises_past_edges, found.rises_under_noise) == (True, True, True)


@pytest.mark.parametrize(
    ("epsilon", "expected"), [(0.1, (False, True, True)), (0.2, (True, True, False)), (0.3, (True, False, False))]
)
def test_each_condition_is_held_against_a_given_epsilon(epsilon, expected):
    found = basin_shape(G, [2.0, 1.1, 0.8, 1.1, 1.5], [[1.2, 1.6], [1.3, 1.3]], epsilon)
    assert (found.flat_inside, found.rises_past_edges, found.rises_under_noise) == expected


def test_a_plain_is_no_basin():
    found = basin_shape(G, [1] * 5, [[1], [1]])
    assert (found.rises_past_edges, found.rises_under_noise) == (False, False)


def test_an_edge_that_was_not_sampled_gives_no_verdict():
    found = basin_shape(G[1:], [1, 1, 1, 3], [[2], [2]])
    assert (found.rise_past_edges, found.rises_past_edges) == ((None, 2), None)
