import math

import pytest
import timm
import torch
from torch.nn import functional

import soup_hub.volumes  # noqa: F401
from soup_hub.tasks.contrastive import ProjectedEncoder, age_aware_loss


@pytest.fixture
def views():
    return torch.randn(2, 6, 8, generator=torch.Generator().manual_seed(0)).unbind()


def test_hand_worked_value():
    # Each anchor sees its other view at cosine 1 with kernel 1, and the other scan twice at cosine 0 with kernel
    # exp(-1/2), as the ages are one sigma apart. The logits are (10, 0, 0).
    expected = math.log(math.exp(10) + 2) - 10 / (1 + 2 * math.exp(-0.5))
    loss = age_aware_loss(3 * torch.eye(2), torch.eye(2), torch.tensor([40, 45]))
    assert loss.item() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("sigma", [1e-2, 1e-30, 0])
def test_it_becomes_infonce_as_sigma_vanishes(views, sigma):
    both = torch.cat(views).requires_grad_()
    logits = functional.cosine_similarity(both[:, None], both[None], dim=2) / 0.5 - 1e9 * torch.eye(12)
    expected = functional.cross_entropy(logits, torch.arange(12).roll(6))

    loss = age_aware_loss(both[:6], both[6:], torch.arange(20.0, 26.0), sigma=sigma, temperature=0.5)

    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, both), torch.autograd.grad(expected, both))


def test_autocast_does_not_round_similarities_or_ages(views):
    first, second = (view.bfloat16() for view in views)
    ages = torch.linspace(70.1, 71.3, 6)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = age_aware_loss(first, second, ages, sigma=0.3)
    torch.testing.assert_close(loss, age_aware_loss(first.float(), second.float(), ages, sigma=0.3))


@pytest.mark.parametrize(
    ("name", "shape"), [("densenet_tiny_3d", (1, 16, 16, 16)), ("mobilenetv3_small_050", (3, 32, 32))]
)
def test_every_trainable_parameter_gets_a_gradient(name, shape):
    encoder = ProjectedEncoder(timm.create_model(name, num_classes=2))
    embeddings = encoder(torch.randn(4, *shape))
    age_aware_loss(*embeddings.chunk(2), torch.tensor([30, 60])).backward()

    assert embeddings.shape == (4, 128)
    assert encoder.head_projection.in_features == 512
    unused = {key for key, parameter in encoder.named_parameters() if parameter.grad is None}
    frozen = {key for key, parameter in encoder.named_parameters() if not parameter.requires_grad}
    assert unused == frozen == {"backbone.classifier.weight", "backbone.classifier.bias"}
