import pytest

from soup_hub.errors import SoupError
from soup_hub.models.building import build, shapes
from soup_hub.models.compatibility import mismatch
from soup_hub.store.config import ModelConfig, Preprocessing


def config_of(architecture, side=224, **arguments):
    preprocessing = Preprocessing(input_size=(3, side, side), mean=(0.5,), std=(0.5,))
    return ModelConfig(architecture=architecture, model_args=arguments, num_classes=3, preprocessing=preprocessing)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (config_of("test_resnet", layers=[90_000] * 4), "limit.*layers"),
        (config_of("test_vit", embed_dim=90_000), "parameters.*10,000,000,000"),
        (config_of("swin_tiny_patch4_window7_224", 4000, window_size=500), "buffer.*limit"),
        (config_of("test_vit", patch_size=0), "test_vit.*patch_size"),
    ],
    ids=["deep", "wide", "tables", "nonsense"],
)
def test_a_model_past_the_limits_is_never_built(config, reason):
    with pytest.raises(SoupError, match=reason):
        build(config)


def test_a_giant_model_on_large_images_is_within_them():
    assert shapes(config_of("vit_giant_patch14_224", 1024))["pos_embed"] == (1, 73 * 73 + 1, 1408)


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit", "test_convnext", "test_efficientnet"])
def test_the_shapes_are_those_of_the_real_model(architecture):
    config = config_of(architecture, 64)
    assert shapes(config) == {key: tuple(tensor.shape) for key, tensor in build(config).state_dict().items()}


@pytest.mark.parametrize(
    ("architecture", "pooling"), [("test_resnet", "avg"), ("test_vit", "token"), ("test_vit2", "avg")]
)
def test_an_argument_that_is_left_out_has_the_value_of_its_own_architecture(architecture, pooling):
    preprocessing = Preprocessing(input_size=(3, 160, 160), mean=(0.5,), std=(0.5,))
    config = ModelConfig(architecture=architecture, num_classes=2, preprocessing=preprocessing)
    same = [
        kind
        for kind in ("avg", "token", "max")
        if mismatch(config.model_copy(update={"model_args": {"global_pool": kind}}), config) is None
    ]
    assert same == [pooling]
