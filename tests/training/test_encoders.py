"""Headless models, as foundation models are published: the start of a run computes what they do in plain timm."""

import json
import re
import shutil

import pytest
import timm
import torch
from safetensors.torch import save, save_file
from timm.layers import SwiGLUPacked, resample_abs_pos_embed
from timm.models._hub import save_for_hf

import soup_hub
from soup_hub import SoupError
from soup_hub.models.weights import write_model
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import open_base
from tests.digits import quick_train
from tests.training.runs import NAMES, load

VIT, GIANT = "vit_tiny_patch16_224", "vit_giant_patch14_dinov2"
SMALL = {"embed_dim": 16, "depth": 1, "num_heads": 2}
STAINED = {"mean": [0.7, 0.58, 0.7], "std": [0.21, 0.23, 0.18], "interpolation": "bilinear"}
SWIGLU = {"mlp_layer": "timm.layers.SwiGLUPacked", "act_layer": "torch.nn.SiLU"}
GATED = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}


def publish(folder, built_with, *, stored=SMALL, root=(), file="model.safetensors", size=64, architecture=VIT):
    """Random weights for 64 px, beside a config that states only `stored`. Returns the state dict."""
    model = timm.create_model(architecture, num_classes=0, **{"img_size": 64} | SMALL | built_with)
    state = {key: torch.randn_like(tensor) / 3 for key, tensor in model.state_dict().items()}
    pretrained = {"input_size": [3, size, size], "fixed_input_size": True, "num_classes": 0, "classifier": "head"}
    pretrained["first_conv"] = "patch_embed.proj"
    config = {"architecture": architecture, "model_args": stored, "pretrained_cfg": pretrained | STAINED, **dict(root)}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (save_file if file.endswith("safetensors") else torch.save)(state, folder / file)
    return state


def start(tmp_path, model, size=None, **options):
    """A run's first weights, as plain timm loads them."""
    base = open_base(TrainOptions(model, None, "", **options))
    config = base.adapted(NAMES, size and (size, size))
    write_model(tmp_path / "start", config, base.initial_state(config, 0))
    return load(tmp_path / "start")


def assert_same_features(ours, folder, size, **arguments):
    theirs = timm.create_model(f"local-dir:{folder}", pretrained=True, img_size=size, **arguments).eval()
    batch = torch.randn(2, *ours.pretrained_cfg["input_size"])
    assert batch.shape[2:] == (size, size)
    expected = theirs(batch)
    features = ours.forward_head(ours.forward_features(batch), pre_logits=True)
    torch.testing.assert_close(features, expected[:, 0] if expected.ndim == 3 else expected)
    assert ours(batch).shape == (2, len(NAMES))


TOKENS = {"reg_tokens": 2, "no_embed_class": True, "init_values": 1e-5, "dynamic_img_size": True}
UNPOOLED = {"global_pool": "", "reg_tokens": 2, "mlp_ratio": 5.375, "img_size": 64}
PUBLISHED = {  # what it was built with, how it is published, what the user gives, and what plain timm needs
    "complete": ({}, {}, {}, {}),
    "pickled": (TOKENS, {"file": "pytorch_model.bin"}, TOKENS | {"num_classes": 0}, TOKENS),
    "arguments at the root": ({"init_values": 1.0}, {"root": {"init_values": 1.0}}, {}, {"init_values": 1.0}),
    "pooling at the root": ({"global_pool": "avg"}, {"root": {"global_pool": "avg"}}, {}, {"global_pool": "avg"}),
    "gated, unpooled": (UNPOOLED | GATED, {"stored": SMALL | UNPOOLED}, SWIGLU, GATED),
    "gated, all given": (TOKENS | GATED, {"stored": {}}, SMALL | TOKENS | SWIGLU, SMALL | TOKENS | GATED),
    "the base model's size": ({}, {"stored": SMALL | {"img_size": 64}, "size": 224}, {}, {}),
}


@pytest.mark.parametrize("size", [None, 32])
@pytest.mark.parametrize("kind", PUBLISHED)
def test_a_headless_model_gives_its_own_features_at_any_size(tmp_path, kind, size):
    built_with, publishing, given, needed = PUBLISHED[kind]
    publish(tmp_path / "encoder", built_with, **publishing)
    ours = start(tmp_path, tmp_path / "encoder", size, model_args=given)
    assert_same_features(ours, tmp_path / "encoder", size or 64, **needed)
    assert {key: ours.pretrained_cfg[key] for key in STAINED} == STAINED


@pytest.mark.parametrize("file", ["", "model.safetensors"])
def test_an_encoder_brings_its_arguments_and_preprocessing_and_is_resampled(tmp_path, file, caplog):
    publish(tmp_path / "encoder", TOKENS, stored=SMALL | TOKENS)
    ours = start(tmp_path, VIT, 32, encoder=tmp_path / "encoder" / file)
    assert_same_features(ours, tmp_path / "encoder", 32)
    assert {key: ours.pretrained_cfg[key] for key in STAINED} == STAINED
    assert "Resampled 1 tensors: pos_embed" in caplog.text


def test_a_checkpoint_file_is_resampled_in_size_and_channels(tmp_path):
    state = publish(tmp_path / "encoder", {})
    torch.save({"model": state, "mean": [0.2, 0.4, 0.6], "std": [0.1] * 3}, tmp_path / "weights.pth")
    ours = start(tmp_path, VIT, 32, encoder=tmp_path / "weights.pth", model_args=SMALL | {"in_chans": 1})
    assert_same_features(ours, tmp_path / "encoder", 32, in_chans=1)
    assert ours.pretrained_cfg["mean"] == pytest.approx([0.4])


def in_dinov2s_names(state):
    """With chunked blocks, and a position for the class token."""
    first = torch.randn_like(state["cls_token"])
    state = state | {"cls_token": state["cls_token"] - first, "pos_embed": torch.cat([first, state["pos_embed"]], 1)}
    names = {"reg_token": "register_tokens", "mlp.fc1": "mlp.w12", "mlp.fc2": "mlp.w3", "blocks.": "blocks.0."}
    return {re.sub("|".join(names), lambda old: names[old[0]], key): tensor for key, tensor in state.items()}


@pytest.mark.parametrize("as_model", [False, True])
def test_dinov2s_own_names_give_the_same_features(tmp_path, as_model):
    built = SMALL | {"mlp_ratio": 4, "reg_tokens": 2, "no_embed_class": True}
    state = in_dinov2s_names(publish(tmp_path / "encoder", built, stored=built, architecture=GIANT))
    if as_model:
        shutil.copytree(tmp_path / "encoder", tmp_path / "theirs")
        save_file(state | {"mask_token": torch.zeros(1, 16)}, tmp_path / "theirs" / "model.safetensors")
        ours = start(tmp_path, tmp_path / "theirs", 28)
    else:
        torch.save({"teacher": {f"backbone.{key}": each for key, each in state.items()}}, tmp_path / "theirs.pth")
        ours = start(tmp_path, GIANT, 28, encoder=tmp_path / "theirs.pth", model_args=built)
    assert_same_features(ours, tmp_path / "encoder", 28)


def test_another_architectures_filter_is_used_too(tmp_path):
    state = {key: torch.randn_like(each) for key, each in timm.create_model("test_convnext").state_dict().items()}
    names = {r"stem\.": "downsample_layers.0.", r"stages\.(\d)\.downsample": r"downsample_layers.\1", r"blocks\.": ""}
    names |= {"conv_dw": "dwconv", r"mlp\.fc": "pwconv", r"head\.norm": "norm", r"head\.fc": "head"}
    theirs = state
    for old, new in names.items():
        theirs = {re.sub(old, new, key): tensor for key, tensor in theirs.items()}
    torch.save({"model": theirs}, tmp_path / "theirs.pth")
    ours = start(tmp_path, "test_convnext", encoder=tmp_path / "theirs.pth").state_dict()
    assert all(ours[key].equal(state[key]) for key in state if not key.startswith("head.fc"))


@pytest.mark.parametrize(
    ("built_with", "added", "named"),
    [
        ({"depth": 2}, {}, r"lacks 12 .*blocks\.1"),
        ({"init_values": 0.1}, {}, r"lacks 2 .*ls1\.gamma"),
        ({}, {"register_tokens": torch.ones(1, 2, 16)}, "(register_tokens|reg_token).*built without"),
        ({}, {"blocks.0.gamma_1": torch.ones(16)}, "gamma_1.*built without"),
    ],
)
def test_an_encoder_that_is_not_the_whole_backbone_is_refused(tmp_path, built_with, added, named):
    torch.save(publish(tmp_path / "encoder", {}) | added, tmp_path / "weights.pth")
    with pytest.raises(SoupError, match=f"{named}.*--model-args"):
        start(tmp_path, VIT, 32, encoder=tmp_path / "weights.pth", model_args=SMALL | built_with)


def test_arguments_that_add_layers_to_timms_weights_are_refused(tmp_path, hub):
    hub.add_repo("timm/test_vit.r160_in1k", {"model.safetensors": save(timm.create_model("test_vit").state_dict())})
    with pytest.raises(SoupError, match=r"--model-args.*blocks\.6"):
        start(tmp_path, "test_vit.r160_in1k", model_args={"depth": 7})


def test_a_grid_of_as_many_patches_in_another_shape_is_resampled(tmp_path):
    state = publish(tmp_path / "encoder", {})
    base = open_base(TrainOptions(tmp_path / "encoder", None, ""))
    expected = resample_abs_pos_embed(state["pos_embed"], new_size=[2, 8], old_size=[4, 4])
    torch.testing.assert_close(base.initial_state(base.adapted(NAMES, (32, 128)), 0)["pos_embed"], expected)


def test_an_encoder_of_another_width_is_refused(tmp_path):
    torch.save(publish(tmp_path / "encoder", {}), tmp_path / "weights.pth")
    with pytest.raises(SoupError, match=r"fc1.weight is \[64, 16\], not \[32, 16\]"):
        start(tmp_path, VIT, 32, encoder=tmp_path / "weights.pth", model_args=SMALL | {"mlp_ratio": 2})


def test_pooling_at_the_root_is_named_where_timm_ignores_it(tmp_path, caplog):
    publish(tmp_path / "encoder", {}, root={"global_pool": "avg"})
    assert_same_features(start(tmp_path, tmp_path / "encoder"), tmp_path / "encoder", 64)
    assert "--model-args global_pool=avg" in caplog.text


@pytest.mark.parametrize(
    ("built_with", "given", "message"),
    [
        (TOKENS, {}, r"ls1\.gamma.*--model-args init_values"),
        (GATED, {}, "of another shape.*mlp_layer=SwiGLUPacked"),
        (GATED, {"mlp_layer": "SwiGLUPacked"}, "act_layer=SiLU"),
        ({}, {"mlp_layer": "GatedMlp"}, "Only SwiGLUPacked"),
        ({}, {"depth": 2}, "differ in blocks.1"),
    ],
)
def test_missing_or_wrong_arguments_are_named(tmp_path, built_with, given, message):
    publish(tmp_path / "encoder", built_with)
    with pytest.raises(SoupError, match=message):
        start(tmp_path, tmp_path / "encoder", model_args=given)


def test_a_repo_is_read_from_safetensors_only(tmp_path, hub):
    state = publish(tmp_path / "encoder", {})
    config = {"config.json": (tmp_path / "encoder" / "config.json").read_bytes()}
    hub.add_repo("lab/safe", config | {"model.safetensors": save(state)})
    hub.add_repo("lab/pickled", config | {"pytorch_model.bin": b"never read"})
    assert_same_features(start(tmp_path, "hf-hub:lab/safe", 32), tmp_path / "encoder", 32)
    with pytest.raises(SoupError, match="hf download lab/pickled --local-dir"):
        start(tmp_path, "lab/pickled")


def test_train_takes_a_headless_model_and_other_commands_say_what_it_is(digits, tmp_path):
    encoder = timm.create_model("test_resnet", num_classes=0).eval()
    save_for_hf(encoder, tmp_path / "encoder", safe_serialization=True)
    run = quick_train(digits, tmp_path / "run", tmp_path / "encoder", freeze_backbone=True, warmup_epochs=0, cycles=1)
    ours, batch = load(run.folder / "cycle-001"), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(ours.forward_head(ours.forward_features(batch), pre_logits=True), encoder(batch))

    file = shutil.copy(tmp_path / "encoder" / "model.safetensors", tmp_path / "bare.safetensors")
    for source, options in ((tmp_path / "encoder", {}), (file, {"model": "test_resnet"})):
        with pytest.raises(SoupError, match=r"encoder without a classifier head.*soup-hub train"):
            soup_hub.predict(source, next(digits.glob("ant/*.png")), **options)
