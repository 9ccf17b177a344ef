"""Models that wrap a timm backbone: read as the very function that their owner has, or refused by name."""

import pytest
import timm
import torch
from safetensors.torch import save_model
from torch import nn

from soup_hub.errors import SoupError
from soup_hub.models.building import build
from soup_hub.sources.checkpoint_flags import GivenSettings
from soup_hub.sources.loading import open_model

IMAGES = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Own(nn.Module):
    def __init__(self, architecture, inner_classes, head=lambda width: nn.Linear(width, 3), **others):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = timm.create_model(architecture, num_classes=inner_classes, **size_of(architecture))
        self.head = head(self.encoder.num_features)
        for name, value in others.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.head(self.encoder.forward_head(self.encoder.forward_features(x), pre_logits=True))


def size_of(architecture):
    return {"img_size": 32} if architecture == "test_vit" else {}


def trained(model, forward=None):
    optimiser = torch.optim.AdamW(model.parameters(), 0.01)
    (forward or model)(IMAGES).square().sum().backward()
    optimiser.step()
    return model.eval()


@pytest.fixture
def opened(tmp_path):
    def reopen(content, architecture="test_resnet", **flags):
        torch.save(content, tmp_path / "model.pt")
        return open_model(tmp_path / "model.pt", GivenSettings(model=architecture, image_size=32, **flags))

    return reopen


def assert_same_function(ingredient, model):
    ours = build(ingredient.config).eval()
    ours.load_state_dict(ingredient.read())
    torch.testing.assert_close(ours(IMAGES), model(IMAGES))


@pytest.mark.parametrize(
    ("architecture", "inner_classes", "head"),
    [
        ("test_resnet", 3, lambda width: nn.Linear(width, 3)),
        ("test_resnet", 1000, lambda width: nn.Sequential(nn.Dropout(), nn.Linear(width, 3))),
        ("test_resnet", 0, lambda width: nn.Linear(width, 3, bias=False)),
        ("test_vit", 3, lambda width: nn.Linear(width, 3)),
        ("test_efficientnet", 3, lambda width: nn.Linear(width, 3)),
        ("test_convnext", 0, lambda width: nn.Linear(width, 3)),
    ],
)
def test_the_owners_linear_head_is_the_one_that_predicts(opened, architecture, inner_classes, head):
    model = trained(Own(architecture, inner_classes, head))
    ingredient = opened({"state_dict": model.state_dict()}, architecture)
    assert_same_function(ingredient, model)
    (note,) = ingredient.notes
    assert note.startswith("head.") and ("not used" in note) == bool(inner_classes)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_a_head_that_was_saved_apart(opened, architecture):
    model = trained(Own(architecture, 3))
    ingredient = opened({"model": model.encoder.state_dict(), "head": model.head.state_dict()}, architecture)
    assert_same_function(ingredient, model)


def test_a_head_in_the_place_of_timms(opened):
    model = timm.create_model("test_resnet")
    model.fc = nn.Sequential(nn.Dropout(), nn.Linear(model.num_features, 3))
    assert_same_function(opened(model.eval().state_dict()), model)


def test_the_average_of_a_wrapped_model_has_its_head_too(opened):
    raw, average = Own("test_resnet", 0), trained(Own("test_resnet", 0))
    assert_same_function(opened({"model": raw.state_dict(), "ema": average.state_dict()}, ema=True), average)


def test_tied_tensors_that_safetensors_kept_once(tmp_path):
    own = nn.Module()
    own.model = trained(timm.create_model("test_resnet", num_classes=3))
    own.head, own.first = own.model.fc, own.model.conv1
    save_model(own, tmp_path / "tied.safetensors")
    ingredient = open_model(tmp_path / "tied.safetensors", GivenSettings(model="test_resnet", image_size=32))
    assert_same_function(ingredient, own.model)
    assert ingredient.notes == ()


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Own("test_resnet", 0, lambda w: nn.Sequential(nn.Linear(w, w), nn.ReLU(), nn.Linear(w, 3))), "head.0"),
        (lambda: Own("test_resnet", 3, lambda w: nn.Sequential(nn.LayerNorm(w), nn.Linear(w, 3))), "head.0.weight"),
        (lambda: Own("test_resnet", 0, grade=nn.Linear(96, 3)), "head.weight.*grade.weight"),
        (lambda: Own("test_resnet", 0, temperature=nn.Parameter(torch.tensor(2.0))), "temperature"),
        (lambda: Own("test_resnet", 0, mean=nn.Buffer(torch.ones(3))), "mean"),
        (lambda: Own("test_resnet", 0, mean=nn.Buffer(torch.ones(96)), std=nn.Buffer(torch.ones(96))), "mean, std"),
        (lambda: Own("test_resnet", 0, score_norm=nn.LayerNorm(96)), "score_norm.weight"),
        (lambda: Own("test_resnet", 96), "heads.*encoder.fc.weight.*head.weight"),
        (lambda: Own("test_convnext", 3), "encoder.head.norm.weight"),
    ],
)
def test_what_would_change_the_outputs_is_named(opened, make, named):
    model = trained(make())
    with pytest.raises(SoupError, match=named):
        opened(model.state_dict(), model.encoder.pretrained_cfg["architecture"])


def test_two_heads_that_were_both_trained_are_named(opened):
    model = Own("test_resnet", 3)
    trained(model, lambda x: model(x) + model.encoder(x))
    with pytest.raises(SoupError, match=r"heads.*encoder\.fc\.weight.*head\.weight"):
        opened(model.state_dict())


def test_a_norm_that_training_went_around_is_named(opened):
    model = Own("test_convnext", 0)
    trained(model, lambda x: model.head(model.encoder.forward_features(x).mean((2, 3))))
    with pytest.raises(SoupError, match=r"encoder\.head\.norm\.weight"):
        opened(model.state_dict(), "test_convnext")


def test_a_fresh_norm_is_not_taken_for_one_of_the_backbones(opened):
    model = Own("test_vit", 3, lambda width: nn.LayerNorm(width))
    with pytest.raises(SoupError, match=r"extra.*head.weight, head.bias"):
        opened(model.state_dict(), "test_vit")
