import pytest
import torch

from soup_hub.errors import SoupError
from soup_hub.models.averaging import START, Blend, fuse


def test_a_weighted_sum_with_an_override_and_the_start():
    states = {
        0: {"a": torch.tensor([4.0, 8.0]), "b": torch.tensor(4.0)},
        1: {"a": torch.tensor([0.0, -4.0]), "b": torch.tensor(8.0)},
        START: {"a": torch.tensor([9.0, 9.0]), "b": torch.tensor(2.0)},
    }
    blend = Blend({0: 0.75, 1: 0.25, START: 0.0}, {0: {"b": 0.25}, START: {"b": 0.5}})
    soup = fuse(blend, states.__getitem__)
    assert (soup["a"].tolist(), soup["b"].item()) == ([3, 5], 4)
    assert blend.members == (0, 1)


def test_integers_and_booleans_come_from_the_first_of_the_recipe():
    states = [{"count": torch.tensor(2**40 + n), "mask": torch.tensor(n == 1)} for n in range(2)]
    torch.testing.assert_close(fuse(Blend.uniform([1, 0]), states.__getitem__), states[1])


def test_the_sum_is_kept_in_float64():
    states = [{"a": torch.tensor(value)} for value in (3e8, 3.0, -3e8)]  # in float32, 1e8 + 1 is 1e8
    assert fuse(Blend.uniform(range(3)), states.__getitem__)["a"].item() == 1


def test_half_precisions_mix_into_float32():
    states = [{"a": torch.tensor(60000, dtype=torch.float16)}, {"a": torch.tensor(2**17, dtype=torch.bfloat16)}]
    torch.testing.assert_close(fuse(Blend.uniform([0, 1]), states.__getitem__)["a"], torch.tensor(95536.0))


def test_ingredients_are_left_as_they_were():
    states = [{"a": torch.tensor(value, dtype=torch.float64)} for value in (2.0, 4.0)]
    fuse(Blend.uniform([0, 1]), states.__getitem__)
    assert [state["a"].item() for state in states] == [2, 4]


@pytest.mark.parametrize("other", [{"b": torch.zeros(2)}, {"a": torch.zeros(1)}, {}])
def test_other_keys_or_shapes_are_refused(other):
    with pytest.raises(SoupError, match="same tensors"):
        fuse(Blend.uniform([0, 1]), [{"a": torch.zeros(2)}, other].__getitem__)
