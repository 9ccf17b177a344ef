import pytest
import timm
import torch
from torch import nn

import soup_hub.volumes  # noqa: F401
from soup_hub.models.weights import write_safetensors
from soup_hub.store.config import ModelConfig, Preprocessing, dump_config, parse_config
from soup_hub.store.files import CONFIG, WEIGHTS


def test_full_model_has_the_papers_size_and_timms_keys():
    with torch.device("meta"):
        model, flat = timm.create_model("densenet121_3d"), timm.create_model("densenet121")
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_244_674
    assert list(model.state_dict()) == list(flat.state_dict())
    assert len(model.state_dict()) == 727
    assert sum(isinstance(module, nn.BatchNorm3d) for module in model.modules()) == 121
    assert model.pretrained_cfg["input_size"] == (1, 121, 145, 121)


def test_it_computes_what_timms_densenet_does_on_a_stack_of_equal_slices():
    torch.manual_seed(0)
    flat = timm.models.DenseNet(growth_rate=4, block_config=(2, 2), in_chans=1, num_classes=2).eval()
    model = timm.create_model("densenet121_3d", growth_rate=4, block_config=(2, 2)).eval()
    state = flat.state_dict()
    for key, tensor in state.items():
        if tensor.ndim == 4:  # each 2D kernel becomes the middle slice of a 3D one
            state[key] = nn.functional.pad(tensor[..., None], (tensor.shape[-1] // 2,) * 2)
    model.load_state_dict(state)
    images = torch.randn(2, 1, 24, 20)
    torch.testing.assert_close(model(images[..., None].expand(-1, -1, -1, -1, 8)), flat(images))


@pytest.mark.parametrize(
    ("name", "channels"), [("densenet_tiny_3d", 1), ("densenet_tiny_3d", 2), ("densenet121_3d", 1)]
)
def test_a_folder_loads_in_timm(tmp_path, name, channels):
    model = timm.create_model(name, num_classes=3, in_chans=channels).eval()
    size = (channels, 32, 36, 32)
    preprocessing = Preprocessing(input_size=size, mean=(0,) * channels, std=(1,) * channels)
    config = ModelConfig(architecture=name, num_classes=3, label_names=("a", "b", "c"), preprocessing=preprocessing)
    (tmp_path / CONFIG).write_bytes(dump_config(config))
    write_safetensors(tmp_path / WEIGHTS, model.state_dict())

    loaded = timm.create_model(f"local-dir:{tmp_path}", pretrained=True).eval()

    volume = torch.randn(1, *size)
    assert torch.equal(loaded(volume), model(volume))
    assert loaded.pretrained_cfg["label_names"] == ["a", "b", "c"]
    assert parse_config((tmp_path / CONFIG).read_bytes()) == config


def test_the_head_can_be_replaced_or_skipped():
    model, volumes = timm.create_model("densenet_tiny_3d").eval(), torch.randn(2, 1, 16, 19, 16)
    pooled = model.forward_head(model.forward_features(volumes), pre_logits=True)
    assert pooled.shape == (2, model.num_features) == (2, model.head_hidden_size)
    model.reset_classifier(5)
    assert model(volumes).shape == (2, 5)
    assert torch.equal(model(volumes), model.get_classifier()(pooled))
    model.reset_classifier(0)
    assert torch.equal(model(volumes), pooled)


def test_the_tiny_model_learns_a_planted_blob():
    torch.manual_seed(0)
    volumes, labels = torch.randn(96, 1, 16, 16, 16), torch.arange(96) % 2
    volumes[labels == 1, :, 5:11, 5:11, 5:11] += 2
    model = timm.create_model("densenet_tiny_3d")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for batch in torch.arange(64).repeat(5).split(8):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(volumes[batch]), labels[batch]).backward()
        optimizer.step()
    assert (model.eval()(volumes[64:]).argmax(1) == labels[64:]).float().mean() >= 0.9
