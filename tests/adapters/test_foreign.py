"""Other people's adapters, against peft's own merging."""

import copy
import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import soup_hub
from soup_hub import SoupError
from tests.adapters.models import BATCH, INPUT, VIT, assert_mean, by_peft, foreign

KINDS = {
    "plain": {},
    "other rank and layers": {"r": 3, "target_modules": ["proj", "fc2"]},  # with the patch embedding
    "rsLoRA": {"use_rslora": True, "r": 4},
    "patterns": {"alpha_pattern": {"blocks.1.attn.qkv": 20}, "rank_pattern": {"fc1": 5}},
    "DoRA": {"use_dora": True},
    "biases": {"bias": "all"},
    "a bias of B": {"lora_bias": True},
}
BREW = INPUT | {"method": "uniform", "tau": 1, "calibrate": False, "unseen": True}


def saved(base, folder, kinds):
    for seed, kind in enumerate(kinds):
        foreign(base, seed, **KINDS[kind]).save_pretrained(folder / kind)
    return [folder / kind for kind in kinds]


@pytest.mark.parametrize("kind", KINDS)
def test_it_computes_what_it_does_in_peft(kind, base, tmp_path):
    (folder,) = saved(base, tmp_path, [kind])
    expected = foreign(base, 0, **KINDS[kind])(BATCH)
    torch.testing.assert_close(soup_hub.load(folder, model=base, **INPUT)(BATCH), expected, atol=1e-4, rtol=1e-4)


def test_products_are_averaged(base, digits, tmp_path):
    folders = saved(base, tmp_path, KINDS)
    soup = soup_hub.brew(folders, digits, tmp_path / "soup", model=base, **BREW)
    assert_mean(soup_hub.load(soup), [by_peft(base, each) for each in folders])
    assert soup_hub.verify(soup, folders, model=base)


def test_one_exact_adapter_of_several_ranks_and_layers(base, digits, tmp_path):
    folders = saved(base, tmp_path, [*KINDS][:4])
    soup = soup_hub.brew(folders, digits, tmp_path / "soup", model=base, adapter_only=True, **BREW)
    assert_mean(by_peft(base, soup.folder), [by_peft(base, each) for each in folders])


@pytest.mark.parametrize(("kind", "cause"), [("DoRA", "is a DoRA adapter"), ("biases", "also trains")])
def test_no_adapter_is_made_where_it_would_not_be_exact(kind, cause, base, digits, tmp_path):
    with pytest.raises(SoupError, match=cause):
        soup_hub.brew(
            saved(base, tmp_path, ["plain", kind]), digits, tmp_path / "soup", model=base, adapter_only=True, **BREW
        )
    assert not (tmp_path / "soup").exists()


def test_an_unmerged_state_dict_needs_its_scale(base, digits, tmp_path):
    models, files = [foreign(base, seed) for seed in (0, 1)], [tmp_path / "a.pth", tmp_path / "b.pth"]
    for model, file in zip(models, files, strict=True):
        torch.save(model.state_dict(), file)
    options = BREW | {"model": "test_vit", "model_args": VIT}
    with pytest.raises(SoupError, match="--lora-alpha"):
        soup_hub.brew(files, digits, tmp_path / "soup", **options)
    merged = [copy.deepcopy(model).merge_and_unload() for model in models]
    soup = soup_hub.brew(files, digits, tmp_path / "soup", lora_alpha=6, **options)
    assert_mean(soup_hub.load(soup), merged)
    assert soup_hub.verify(soup, files)
    models[0].peft_config["default"].save_pretrained(tmp_path)
    assert_mean(soup_hub.load(soup_hub.brew(files, digits, tmp_path / "beside", **options)), merged)
    assert_mean(soup_hub.load(soup_hub.brew(models, digits, tmp_path / "live", **options)), merged)
    assert hasattr(models[0].base_model.model.blocks[0].attn.qkv, "lora_A")  # the user's own is not merged


def test_what_is_lacking_is_named(base, tmp_path):
    foreign(base, 0, modules_to_save=None).save_pretrained(tmp_path / "headless")
    with pytest.raises(SoupError, match=r"modules_to_save=\['head'\]"):
        soup_hub.load(tmp_path / "headless", model=base, **INPUT)
    (folder,) = saved(base, tmp_path, ["plain"])
    with pytest.raises(SoupError, match="base model is not named"):
        soup_hub.load(folder, **INPUT)
    with pytest.raises(SoupError, match="does not store the preprocessing"):
        soup_hub.load(folder, model=base, labels=INPUT["labels"])
    with pytest.raises(SoupError, match="does not fit blocks"):
        soup_hub.load(folder, model="test_vit3", **INPUT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peft_type": "LOHA"}, "peft_type LOHA"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"megatron_config": {"a": 1}}, "megatron_config"),
        ({"alpha_pattern": {"(.|.)*x": 2}}, "malformed"),
        ({"alpha_pattern": {"qkv": 2, "[": 2}}, "malformed"),
    ],
)
def test_a_config_that_is_not_understood_is_refused(change, message, base, tmp_path):
    (folder,) = saved(base, tmp_path, ["plain"])
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(SoupError, match=message):
        soup_hub.load(folder, model=base, **INPUT)


def test_an_adapter_on_transformers_wrapper_keeps_its_patterns(base, tmp_path):
    (folder,) = saved(base, tmp_path, ["patterns"])
    expected, weights, config = (
        by_peft(base, folder),
        folder / "adapter_model.safetensors",
        folder / "adapter_config.json",
    )
    save_file(
        {key.replace(".model.", ".model.timm_model."): each.clone() for key, each in load_file(weights).items()},
        weights,
    )
    changes = {
        "alpha_pattern": {"timm_model.blocks.1.attn.qkv": 20},
        "base_model_name_or_path": "timm/test_vit.r160_in1k",
    }
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert_mean(soup_hub.load(folder, model=base, **INPUT), [expected])
