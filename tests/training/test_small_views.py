"""With close-ups, most steps see views of half the pixels."""

import numpy as np
import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import soup_hub
from soup_hub.models.building import build
from soup_hub.store.config import ModelConfig, Preprocessing
from soup_hub.training.small_views import of_any_size, small_size
from tests.training.runs import SHORT, digests, shaded, tiny_transformer

TINY = {"depth": 1, "embed_dim": 24, "num_heads": 2}


@pytest.mark.parametrize(
    ("name", "arguments", "size", "small"),
    [
        ("test_resnet", {}, (96, 96), (64, 64)),
        ("test_resnet", {}, (128, 384), (96, 288)),
        ("test_resnet", {}, (64, 192), None),
        ("inception_v3", {}, (96, 96), None),
        ("test_convnext", {}, (224, 224), (160, 160)),
        ("vit_small_patch14_dinov2", TINY, (98, 98), (70, 70)),
        ("vit_small_patch14_reg4_dinov2", TINY, (224, 224), (154, 154)),
        ("eva02_tiny_patch14_224", TINY, (112, 224), (84, 168)),
        ("vit_small_patch16_dinov3", TINY, (96, 96), (64, 64)),
        ("beit_base_patch16_224", TINY, (224, 224), None),
        ("swin_tiny_patch4_window7_224", {"depths": [1] * 4, "embed_dim": 12}, (224, 224), None),
    ],
)
def test_a_model_takes_small_views_if_it_can_and_stays_the_same_model(name, arguments, size, small):
    arguments = arguments | ({"img_size": list(size)} if arguments else {})
    preprocessing = Preprocessing(input_size=(3, *size), mean=(0.5,) * 3, std=(0.5,) * 3)
    config = ModelConfig(architecture=name, model_args=arguments, num_classes=2, preprocessing=preprocessing)
    plain, trained = timm.create_model(name, num_classes=2, **arguments).eval(), build(of_any_size(config))
    trained.load_state_dict(plain.state_dict())
    assert small_size(trained, config) == small
    images = torch.randn(2, 3, *size)
    torch.testing.assert_close(trained.eval().forward_features(images), plain.forward_features(images))


@pytest.mark.parametrize(
    ("name", "mark", "options", "early"),
    [
        ("test_vit", np.s_[4:28, 4:28], {"depth": "full"}, 64),
        ("eva02_tiny_patch14_224", np.s_[4:28, 4:28], {"depth": "full"}, 64),
        ("test_resnet", np.s_[4:28, 4:28], {}, 64),
        ("test_resnet", np.s_[4:28, 4:28], {"freeze_backbone": True, "warp": 1}, 96),
        ("test_vit", np.s_[:3, :3], {"depth": "full"}, 96),
    ],
    ids=["transformer", "rotary positions", "convolutional", "frozen", "a finding in a corner"],
)
def test_views_are_small_until_a_cycle_ends(tmp_path, name, mark, options, early):
    if name != "test_resnet":
        tiny_transformer(tmp_path / "base", name, depth=2, embed_dim=48, num_heads=2)
    else:
        torch.manual_seed(0)
        save_for_hf(timm.create_model(name), tmp_path / "base", safe_serialization=True)
    data, sides = shaded(tmp_path / "data", {"spot": mark, "none": np.s_[:0]}), []
    options = SHORT | {"image_size": 96, "cycle_epochs": 4, "dihedral": True} | options

    def train(folder, cycles):
        return soup_hub.train(tmp_path / "base", data, tmp_path / folder, **options | {"cycles": cycles})

    def record(module, inputs):
        if hasattr(module, "forward_head") and torch.is_grad_enabled():
            sides.append(inputs[0].shape[-1])

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        run = train("run", 1)
    assert sides == [early] * (len(sides) * 3 // 4) + [96] * (len(sides) // 4) != []
    assert "dynamic_img_size" not in (run.folder / "cycle-001/config.json").read_text()
    assert digests(train("run", 2).folder) == digests(train("at once", 2).folder)
