"""Each method against values worked by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from soup_hub.methods import ddwa, greedy, hierarchical, learned, model_stock, uniform
from soup_hub.models.averaging import START, Blend, fuse
from tests.methods.pools import by_accuracy, margin_logits, margin_pool, pool_of


def test_uniform_is_the_mean_of_all():
    pool = margin_pool([[1, 2], [2, -5], [6, 0]])
    (blend,) = uniform.propose(pool)
    assert fuse(blend, pool.read)["fc.weight"].tolist() == [3, -1]


@pytest.mark.parametrize(("top", "members"), [(1, [2]), (2, [2, 1]), (9, [2, 1, 0])])
def test_ddwa_with_top_takes_that_many_from_the_ranking(top, members):
    pool = margin_pool([[1, -1, -1], [1, 1, -1], [1, 1, 1]], top=top)
    (blend,) = ddwa.propose(pool)
    assert list(blend.coefficients.items()) == [(index, 1 / len(members)) for index in members]


def test_ddwa_takes_the_largest_size_whose_loss_is_close_to_the_lowest():
    # The soups of the first 2, 3, 4 and 5 have the losses 0.349, 0.726, 0.399 and 3.05.
    # Against the first, the third loses 0.095 on one sample and 0.005 on the other: 0.050, with a standard error 0.048.
    means = np.array([[9, -0.01], [9, -0.01], [0.2, -0.3], [2.3, -0.02], [-3, -3]])
    assert size_of(means) == 2
    # With 0.095 lost on one sample and 0.049 won on the other, it is within the standard error: 0.023 against 0.053.
    means[3] = [2.3, 0.09]
    assert size_of(means) == 4


def size_of(means):
    margins = np.diff(means * np.arange(1, len(means) + 1)[:, None], axis=0, prepend=0)
    return ddwa.good_size(margin_logits(torch.tensor(margins)).numpy(), by_accuracy([1, 1]))


def test_ddwa_can_skip_an_ingredient_that_ranks_high_for_its_diversity_alone():
    # The second alone is right on the last sample, which puts it on the first front. It is far off on two others.
    pool = margin_pool([[2, 2, 2, 1, 1, -0.5], [-9, -9, 1, 1, 1, 1], [2, 2, -0.1, 6, 6, -0.1]])
    assert [blend.members for blend in ddwa.propose(replace(pool, top=2))] == [(0, 1)]
    assert ddwa.propose(pool)[0].members == (0, 2)


def test_ddwa_needs_only_the_stored_logits():
    pool = margin_pool(np.random.default_rng(0).normal(0.5, 1, (12, 30)))
    blends = ddwa.propose(replace(pool, read=None, run=None, gradient=None))
    assert 1 <= len(blends) <= 2
    assert len(blends[-1].members) >= 2


def test_greedy_keeps_what_does_not_lower_the_score():
    pool = margin_pool([[-1, -1, 3], [4, 4, -1], [3, -9, 9], [3, -2, 2]])
    # By accuracy and loss: 1, 3, 2, 0. Sums: (4, 4, -1); (7, 2, 1), three right; (10, -7, 10), refused;
    # (6, 1, 4) / 3, three right at a loss of 0.300 against 0.272, refused.
    assert greedy.propose(pool) == [Blend({1: 0.5, 3: 0.5})]


def test_greedy_keeps_an_ingredient_that_ties_in_accuracy_at_a_lower_loss():
    # (4, 1) has a loss of 0.166, and the mean with (0.9, 4), which is (2.45, 2.5), has 0.081.
    assert greedy.propose(margin_pool([[0.9, 4], [4, 1]]))[0].members == (1, 0)


def test_greedy_averages_over_the_kept_only():
    pool, tried = margin_pool([[4, 4, -1], [3, -2, 2], [3, -9, 9], [-1, -1, 3]]), []
    greedy.propose(replace(pool, run=lambda state: tried.append(state["fc.weight"].tolist()) or pool.run(state)))
    np.testing.assert_allclose(tried, [[3.5, 1, 0.5], [10 / 3, -7 / 3, 10 / 3], [2, 1 / 3, 4 / 3]], rtol=1e-6)


def test_hierarchical_weighs_the_kept_legs_equally():
    # Leg soups: a (3, -1), b (-2, 4), c (-9, -9). The mean of a and b is (0.5, 1.5); adding c gets both wrong.
    pool = margin_pool([[2, -1], [-2, 4], [4, -1], [-9, -9], [-9, -9]], legs="abacc")
    assert hierarchical.propose(pool) == [Blend({0: 0.25, 2: 0.25, 1: 0.5})]


def test_hierarchical_on_one_leg_is_its_uniform_soup():
    assert hierarchical.propose(margin_pool([[2, 1], [-9, -9]])) == [Blend({0: 0.5, 1: 0.5})]


def test_model_stock_per_tensor():
    def state(sixty, opposed, variance):
        values = {"sixty": sixty, "opposed": opposed, "frozen": [5], "bn.running_var": [variance]}
        return {key: torch.tensor(value, dtype=torch.float32) for key, value in values.items()}

    pool = pool_of(
        [state([4, 1, 1], [2], 2), state([4, 1 + 3 * math.sqrt(3), 1], [-2], 4)],
        lambda weights: margin_logits(weights["sixty"]),
        [1, 1, 1],
        ["sixty", "opposed", "frozen"],
        start=state([1, 1, 1], [1], 100),
    )
    (blend,) = model_stock.propose(pool)
    assert list(blend.coefficients) == [0, 1, START]
    # Directions (3, 0, 0) and (3, 3 sqrt 3, 0): c = 1/2, t = 2/3. Directions 1 and -3: c = -1, t = 0.
    torch.testing.assert_close(fuse(blend, pool.read), state([3, 1 + math.sqrt(3), 1], [1], 3))


def test_model_stock_averages_the_cosines_of_all_pairs():
    # Pairs: 1, 0 and 0, so c = 1/3 and t = 1 / (1 + 2/3).
    (blend,) = model_stock.propose(margin_pool([[1, 0], [5, 0], [0, 2]]))
    assert blend.coefficient(START, "fc.weight") == pytest.approx(0.4)
    assert blend.coefficient(2, "fc.weight") == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("key", "block"),
    [
        ("layer1.0.bn1.running_var", "layer1.0"),
        ("features.denseblock2.denselayer1.conv1.weight", "features.denseblock2"),
        ("fc.bias", "fc"),
        ("cls_token", "cls_token"),
    ],
)
def test_learned_blocks(key, block):
    assert learned.block_of(key) == block


def test_learned_slope_is_the_gradient_along_the_direction():
    states = [{"fc.weight": torch.tensor([4.0, 0.0])}, {"fc.weight": torch.tensor([0.0, 8.0])}]
    mixture = learned.Mixture.empty(states[0], 2)
    mixture.set_scores(0, states[0], torch.tensor([5.0], dtype=torch.float64))
    mixture.set_scores(1, states[1], torch.tensor([0.0], dtype=torch.float64))
    mixture.set_scores(0, states[0], torch.tensor([math.log(3)], dtype=torch.float64))
    soup = mixture.soup()
    assert soup["fc.weight"].tolist() == [3, 2]
    # 3/4 x <(2, -1), (4, 0) - (3, 2)>
    assert mixture.slopes(0, states[0], soup, {"fc.weight": torch.tensor([2.0, -1.0])}).item() == pytest.approx(3)


def test_learned_takes_each_block_from_the_ingredient_that_has_it_right():
    def state(a, b, variance):
        values = {"a.weight": a, "b.weight": b, "frozen.weight": 0.1, "a.running_var": variance}
        return {key: torch.full((40,), float(value)) for key, value in values.items()}

    parameters = ["a.weight", "b.weight", "frozen.weight"]
    pool = pool_of(
        [state(1, -1, 1), state(-1, 1, 3)],
        lambda weights: margin_logits(sum(weights[key] for key in parameters)),
        [1] * 40,
        parameters,
    )
    (blend,) = learned.propose(pool)
    assert blend.coefficient(0, "a.weight") > 0.8
    assert blend.coefficient(1, "b.weight") > 0.8
    assert blend.coefficient(0, "a.running_var") == blend.coefficient(0, "a.weight")
    assert blend.coefficient(0, "frozen.weight") == 0.5


def test_learned_stays_nearer_to_uniform_on_fewer_samples():
    few, many = (
        learned.propose(margin_pool([[0.5] * samples, [-0.5] * samples]))[0].coefficients[0] for samples in (2, 200)
    )
    # With two samples the optimum has scores +-s, where s = 2 x p(1-p) x sigmoid(1/2 - p) and p = sigmoid(2s) = 0.61.
    assert few == pytest.approx(0.61, abs=0.04)
    assert many > 0.9


@pytest.mark.parametrize("method", [greedy, learned])
@pytest.mark.parametrize(("select_by", "favourite"), [("accuracy", 0), ("balanced-accuracy", 1)])
def test_a_rare_class_counts_unless_accuracy_chooses(method, select_by, favourite):
    labels = np.repeat([0, 1], [95, 5])
    # The first never finds the rare class. The second always does, with ten false alarms.
    margins = torch.where(torch.arange(100) < 95, -2.0, -4.0), torch.where(torch.arange(100) < 85, -3.0, 3.0)
    states = [{"fc.weight": row} for row in margins]
    pool = pool_of(states, lambda state: margin_logits(state["fc.weight"]), labels, ["fc.weight"], select_by=select_by)
    (blend,) = method.propose(pool)
    assert blend.coefficients[favourite] > 0.5
