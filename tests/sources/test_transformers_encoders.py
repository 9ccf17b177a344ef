"""Encoders in transformers' format: the start of a run computes their features in plain timm."""

import json

import pytest
import torch
import transformers

import soup_hub
from soup_hub import SoupError
from tests.digits import quick_train
from tests.training.test_encoders import start

SMALL = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 56, "patch_size": 14}
KINDS = {
    "Phikon": ("ViT", {"intermediate_size": 100}),
    "another epsilon": ("ViT", {"intermediate_size": 96, "layer_norm_eps": 1e-5, "qkv_bias": False}),
    "quick GELU": ("ViT", {"intermediate_size": 96, "layer_norm_eps": 1e-6, "hidden_act": "quick_gelu"}),
    "RAD-DINO": ("Dinov2", {}),
    "Midnight": ("Dinov2", {"use_swiglu_ffn": True}),
    "registers": ("Dinov2WithRegisters", {"num_register_tokens": 2}),
}
PROCESSOR = {
    "image_mean": [0.7, 0.58, 0.7],
    "image_std": [0.21, 0.23, 0.18],
    "size": {"shortest_edge": 56},
    "resample": 2,
}


def publish(folder, kind):
    name, settings = KINDS[kind]
    torch.manual_seed(0)
    model = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**SMALL | settings))
    for key, parameter in model.named_parameters():
        parameter.data += (0.005 if "embeddings" in key else 0.1) * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return model.eval()


@pytest.mark.parametrize("size", [56, 42, 84])
@pytest.mark.parametrize("kind", KINDS)
def test_the_features_agree(kind, size, tmp_path):
    theirs, batch = publish(tmp_path / "encoder", kind), torch.randn(2, 3, size, size)
    ours = start(tmp_path, tmp_path / "encoder", size)
    expected = theirs(batch, **{"interpolate_pos_encoding": True} if KINDS[kind][0] == "ViT" else {}).last_hidden_state
    torch.testing.assert_close(ours.forward_features(batch), expected, atol=1e-4, rtol=0)
    assert [*ours.pretrained_cfg["mean"], *ours.pretrained_cfg["std"]] == PROCESSOR["image_mean"] + PROCESSOR[
        "image_std"
    ]


@pytest.mark.parametrize("kind", ["Phikon", "Midnight"])
def test_a_pickle_of_the_live_names_is_read_too(kind, tmp_path):
    theirs, batch = publish(tmp_path / "encoder", kind), torch.randn(2, 3, 56, 56)
    (tmp_path / "encoder/model.safetensors").unlink()
    torch.save(theirs.state_dict(), tmp_path / "encoder/pytorch_model.bin")
    found = start(tmp_path, tmp_path / "encoder").forward_features(batch)
    torch.testing.assert_close(found, theirs(batch).last_hidden_state, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"lora": 2}])
def test_it_trains_and_brews(options, clinic, tmp_path):
    publish(tmp_path / "encoder", "Phikon")
    run = quick_train(
        clinic, tmp_path / "run", tmp_path / "encoder", image_size=28, cycles=1, warmup_epochs=0, **options
    )
    assert soup_hub.brew(run, clinic, tmp_path / "soup").record.evaluation.model.balanced_accuracy > 0.6


def test_other_uses_and_other_kinds_are_refused(clinic, tmp_path):
    publish(tmp_path / "encoder", "Phikon")
    with pytest.raises(SoupError, match="Train a head on it first"):
        soup_hub.evaluate(tmp_path / "encoder", clinic)
    (tmp_path / "encoder/config.json").write_text(json.dumps({"model_type": "swin"}))
    with pytest.raises(SoupError, match="only these encoders are read: vit, dinov2"):
        quick_train(clinic, tmp_path / "run", tmp_path / "encoder")
