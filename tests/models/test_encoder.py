import re

import pytest
import timm
import torch

import soup_hub.volumes  # noqa: F401
from soup_hub.errors import SoupError
from soup_hub.models import encoder
from soup_hub.models.encoder import under_timm_names
from soup_hub.store.config import ModelConfig, Preprocessing
from soup_hub.tasks.contrastive import ProjectedEncoder


def load_encoder(model, state):
    used = Preprocessing(input_size=model.pretrained_cfg["input_size"], mean=(0,), std=(1,))
    config = ModelConfig(architecture=model.pretrained_cfg["architecture"], num_classes=2, preprocessing=used)
    return encoder.load_encoder(model, under_timm_names(state, config), lambda state: state)


def tiny(**arguments):
    return timm.create_model("densenet_tiny_3d", **arguments)


def published():
    state = {key: tensor + 1 for key, tensor in tiny().state_dict().items() if not re.search("norm5|classifier", key)}
    for name, shape in {"hidden_representation": (512, 32), "head_projection": (128, 512)}.items():
        state |= {f"{name}.weight": torch.ones(shape), f"{name}.bias": torch.ones(shape[0])}
    return state


@pytest.mark.parametrize(
    "rename", [str, "module.{}".format, lambda key: re.sub(r"(denselayer\d\.[a-z]+)(\d)", r"\1.\2", key)]
)
def test_the_published_layout_loads_and_is_accounted_for(rename):
    model, encoder = tiny(), published()
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}

    transfer = load_encoder(model, {rename(key): tensor for key, tensor in encoder.items()})

    torch.testing.assert_close(dict(model.state_dict()), {key: encoder.get(key, before[key]) for key in before})
    loaded, dropped, new = transfer.splitlines()
    assert "60" in loaded and "features.conv0.weight, features.norm0.*, features.denseblock1.*" in loaded
    assert dropped.endswith(": hidden_representation.*, head_projection.*")
    assert new.endswith(": features.norm5.*, classifier.*")


def test_our_own_pretraining_loads_without_its_classifier():
    model, encoder = tiny(), ProjectedEncoder(tiny())
    transfer = load_encoder(model, encoder.state_dict())
    assert transfer.splitlines()[-1].endswith(": classifier.*")
    assert torch.equal(model.features.conv0.weight, encoder.backbone.features.conv0.weight)
    assert not torch.equal(model.classifier.weight, encoder.backbone.classifier.weight)


@pytest.mark.parametrize("arguments", [{"init_values": 0.1}, {"reg_tokens": 2, "no_embed_class": True}])
def test_an_encoder_with_layers_that_the_model_is_built_without_is_refused(arguments):
    model = timm.create_model("test_vit", init_values=0, no_embed_class=True)
    with pytest.raises(SoupError, match=r"(ls1\.gamma|reg_token).*--model-args"):
        load_encoder(model, timm.create_model("test_vit", **{"init_values": 0} | arguments).state_dict())


@pytest.mark.parametrize(
    "encoder",
    [
        lambda: {"layer.weight": torch.ones(2, 2)},
        lambda: {"features.norm0.num_batches_tracked": torch.tensor(3)},
        lambda: timm.models.DenseNet(growth_rate=8, block_config=(2, 2), num_classes=2).state_dict(),
    ],
    ids=["other names", "only a counter", "the 2D network"],
)
def test_an_encoder_with_no_matching_layer_is_refused(encoder):
    with pytest.raises(SoupError, match=r"match.*--model"):
        load_encoder(tiny(), encoder())
