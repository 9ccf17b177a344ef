"""What every method must do."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from soup_hub.methods import METHODS
from soup_hub.methods.ranking import rank
from soup_hub.models.averaging import fuse
from tests.methods.pools import margin_pool, pool_of


@pytest.fixture(params=METHODS)
def propose(request):
    return METHODS[request.param].propose


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3).eval()


def nudged(model, seed):
    noise = torch.Generator().manual_seed(seed)
    return {
        key: tensor + 0.02 * torch.rand(tensor.shape, generator=noise) if tensor.is_floating_point() else tensor + 7
        for key, tensor in model.state_dict().items()
    }


def timm_pool(model, states):
    images = torch.randn(6, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    return pool_of(
        states,
        lambda state: torch.func.functional_call(model, dict(state), images),
        [0, 1, 2, 0, 1, 2],
        [key for key, _ in model.named_parameters()],
        start=model.state_dict(),
        legs="aab"[: len(states)],
    )


def random_margins(count):
    return np.random.default_rng(0).normal(0.5, 1, (count, 20))


@pytest.mark.parametrize("count", [1, 3])
def test_identical_ingredients_give_that_ingredient_back(propose, model, count):
    state = nudged(model, 1)
    pool = timm_pool(model, [state] * count)
    blends = propose(pool)
    assert blends
    for blend in blends:
        torch.testing.assert_close(fuse(blend, pool.read), state, rtol=0, atol=0)


def test_the_soup_is_a_convex_mix_that_loads_in_plain_timm(propose, model):
    pool = timm_pool(model, [nudged(model, seed) for seed in range(3)])
    for blend in propose(pool):
        soup = fuse(blend, pool.read)
        plain = timm.create_model("test_resnet", num_classes=3).eval()
        plain.load_state_dict(soup)
        assert plain(torch.ones(1, 3, 16, 16)).isfinite().all()
        counter = soup["bn1.num_batches_tracked"]
        assert (counter.dtype, counter.item()) == (torch.int64, 7)
        assert all(type(index) is int for index in [*blend.coefficients, *blend.per_tensor])
        for key in soup:
            shares = [blend.coefficient(index, key) for index in blend.coefficients]
            assert all(type(share) is float and share >= 0 for share in shares)
            assert sum(shares) == pytest.approx(1)


def test_top_limits_the_ingredients_that_are_read_and_used(propose):
    pool = margin_pool(random_margins(8), legs="aabbccdd", top=3)
    allowed = set(rank(pool.logits, pool.criterion).order[:3])
    assert allowed != {0, 1, 2}

    def read(index):
        assert index in allowed or index < 0
        return pool.read(index)

    (blend,) = propose(replace(pool, read=read))
    assert set(blend.members) <= allowed


def test_the_same_pool_gives_the_same_blends(propose):
    margins = np.random.default_rng(0).normal(0.5, 1, (6, 80))
    assert propose(margin_pool(margins, legs="aabbcc")) == propose(margin_pool(margins, legs="aabbcc"))


def test_few_ingredients_are_held_and_each_is_read_a_few_times(propose):
    pool = margin_pool(random_margins(24), legs="abc" * 8)
    handed_out = []

    def read(index):
        state = pool.read(index)
        handed_out.append(weakref.ref(state["fc.weight"]))
        assert sum(tensor() is not None for tensor in handed_out) <= 4
        return state

    propose(replace(pool, read=read))
    assert len(handed_out) <= 3 * 24 + 1
