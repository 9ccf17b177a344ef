"""`train --lora`: what a snapshot holds, and that peft reads it as we do."""

import json
import re
import shutil

import pytest
import timm
import torch
from safetensors.torch import load_file

import soup_hub
from soup_hub import SoupError
from soup_hub.training import lora
from tests.adapters.models import BATCH, VIT, assert_mean, by_peft, lora_train, plain, write_base
from tests.federation.sites import FIRST, SITES, TRAIN, Team, write_sites

ADAPTER = "adapter_model.safetensors"
EVA = {"img_size": 32, "patch_size": 8, "depth": 2, "embed_dim": 24, "num_heads": 2}


def digests(run):
    return [each["digest"] for each in json.loads((run / "run.json").read_text())["snapshots"]]


def test_every_snapshot_is_an_adapter_and_a_head_that_peft_reads(lora_run, base):
    names = sorted(each.parent.name for each in lora_run.glob("*/config.json"))
    assert names == ["cycle-001", "cycle-002", "cycle-003", "probe", "start"]
    for name in names:
        tensors = load_file(lora_run / name / ADAPTER)
        assert all(re.search(r"\.lora_[AB]\.weight$|\.head\.(weight|bias)$", key) for key in tensors)
        assert (lora_run / name / ADAPTER).stat().st_size < (base / "model.safetensors").stat().st_size / 40
        assert all(each.any() == (name != "probe") for key, each in tensors.items() if "lora_B" in key)
        assert_mean(soup_hub.load(lora_run / name), [by_peft(base, lora_run / name)])
    assert not list(lora_run.rglob("model.safetensors"))
    assert len(soup_hub.load(lora_run).blocks) == VIT["depth"]


def test_the_soup_is_a_plain_model_and_the_mean_of_the_products(lora_run, base, digits, tmp_path):
    soup = soup_hub.brew(lora_run, digits, tmp_path / "soup", method="uniform", calibrate=False, tau=1)
    shipped = timm.create_model(f"local-dir:{soup.folder}", pretrained=True)
    assert_mean(shipped, [by_peft(base, each) for each in lora_run.glob("cycle-*")])
    assert soup.record.evaluation.model.balanced_accuracy > 0.8
    assert soup_hub.verify(soup, lora_run, dataset=digits)


@pytest.mark.parametrize("method", ["uniform", "model-stock", "learned"])
def test_an_adapter_only_soup_is_the_same_model(method, lora_run, base, digits, tmp_path):
    whole = soup_hub.brew(lora_run, digits, tmp_path / "soup", method=method, tau=1)
    expected = soup_hub.load(whole)(BATCH)
    soup = soup_hub.brew(lora_run, digits, tmp_path / "soup", method=method, tau=1, adapter_only=True)
    assert all("lora_" in key or ".head." in key for key in load_file(soup.folder / ADAPTER))
    assert not (soup.folder / "model.safetensors").exists()
    torch.testing.assert_close(by_peft(base, soup.folder)(BATCH), expected, atol=1e-4, rtol=1e-4)
    assert soup.record.evaluation.model.confusion == whole.record.evaluation.model.confusion
    assert soup_hub.verify(soup, lora_run, dataset=digits)
    assert soup_hub.evaluate(soup, digits).model.accuracy == soup.record.evaluation.model.accuracy


def test_resuming_and_checkpointing_change_nothing(lora_run, base, digits, tmp_path):
    lora_train(digits, tmp_path / "run", base, cycles=1)
    assert digests(lora_train(digits, tmp_path / "run", base, grad_checkpointing=True).folder) == digests(lora_run)


def test_a_run_from_a_start_goes_on_with_its_adapter(lora_run, base, digits, tmp_path):
    other = lora_train(digits, tmp_path / "run", lora_run / "start", seed=1, warmup_epochs=0, cycles=1)
    expected = by_peft(base, other.folder / "cycle-001")(BATCH)
    torch.testing.assert_close(soup_hub.load(other)(BATCH), expected, atol=1e-4, rtol=1e-4)
    soup = soup_hub.brew([lora_run, other], digits, tmp_path / "soup", method="uniform", adapter_only=True, tau=1)
    assert len(soup.record.chosen) == 4
    with pytest.raises(SoupError, match="adapter of rank 2"):
        lora_train(digits, tmp_path / "other", lora_run / "start", lora=3)


def test_a_pushed_run_names_no_path_and_needs_its_own_base(lora_run, base, digits, hub, tmp_path):
    soup_hub.push(lora_run, "me/lora")
    for commit in hub.repo("me/lora").history:
        assert "model.safetensors" not in commit.files
        assert not any(str(base.parent).encode() in content for content in commit.files.values())
    with pytest.raises(SoupError, match="Give that with --model"):
        soup_hub.brew("me/lora", digits, tmp_path / "soup")
    with pytest.raises(SoupError, match="trained on other weights"):
        soup_hub.brew("me/lora", digits, tmp_path / "soup", model=write_base(tmp_path / "other", seed=1))
    soup = soup_hub.brew("me/lora", digits, tmp_path / "soup", model=base, adapter_only=True, push_to_hub="me/soup")
    assert soup_hub.verify("me/soup", dataset=digits, model=base)
    torch.testing.assert_close(soup_hub.load("me/soup", model=base)(BATCH), soup_hub.load(soup)(BATCH))


def test_a_base_on_the_hub_is_pinned_and_found(base, digits, hub, tmp_path):
    import huggingface_hub

    huggingface_hub.create_repo("me/encoder")
    commit = huggingface_hub.upload_folder(repo_id="me/encoder", folder_path=base).oid
    run = lora_train(digits, tmp_path / "run", "me/encoder", cycles=1)
    stored = json.loads((run.folder / "cycle-001/adapter_config.json").read_text())
    assert (stored["base_model_name_or_path"], stored["revision"]) == ("me/encoder", commit)
    soup_hub.brew(run, digits, tmp_path / "soup", adapter_only=True, push_to_hub="me/soup")
    card = hub.repo("me/soup").history[-1].files["README.md"].decode()
    assert "base_model_relation: adapter" in card and 'soup_hub.load("hf-hub:me/soup")' in card
    assert soup_hub.load("me/soup").pretrained_cfg["label_names"] == ["ant", "bee", "cat"]


def test_an_encoder_file_is_a_base_too(base, digits, tmp_path):
    file = shutil.copy(base / "model.safetensors", tmp_path / "encoder.safetensors")
    run = lora_train(digits, tmp_path / "run", "test_vit", encoder=file, model_args=VIT, cycles=1)
    expected = by_peft(base, run.folder / "cycle-001")(BATCH)
    torch.testing.assert_close(soup_hub.load(run)(BATCH), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("architecture", "arguments"), [("eva02_tiny_patch14_224", EVA), ("test_resnet", {})])
def test_every_layer_learns_in_other_models(architecture, arguments, digits, tmp_path):
    base = write_base(tmp_path / "base", architecture, arguments)
    run = lora_train(digits, tmp_path / "run", base, cycles=1)
    factors = {key: each for key, each in load_file(run.folder / "cycle-001" / ADAPTER).items() if "lora_B" in key}
    assert any("qkv" in key or "conv" in key for key in factors) and all(each.any() for each in factors.values())
    model, record = soup_hub.load(run), run.record.snapshots[-1]
    torch.testing.assert_close(model(BATCH), by_peft(base, run.folder / "cycle-001")(BATCH), atol=1e-4, rtol=1e-4)
    assert soup_hub.evaluate(run, digits, split="validation").model.loss == pytest.approx(record.loss, abs=1e-4)


def test_a_layer_that_would_not_learn_is_an_error(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(lora, "hasattr", lambda *_: False, raising=False)  # as in a model without that switch
    with pytest.raises(SoupError, match=r"LoRA would not train blocks\.0\.attn\.qkv"):
        lora_train(digits, tmp_path / "run", write_base(tmp_path / "base", "eva02_tiny_patch14_224", EVA))
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.parametrize(
    "options", [{"depth": 2}, {"freeze_backbone": True}, {"effort": "high"}, {"pretrained": False}]
)
def test_what_does_not_go_with_an_adapter(options, base, digits, tmp_path):
    with pytest.raises(SoupError, match="--lora"):
        lora_train(digits, tmp_path / "run", base, **options)


def test_cross_validation(base, digits, tmp_path):
    options = {"lora": 2, "folds": 3, "cycles": 1, "cycle_epochs": 1, "image_size": 32, "warp": 0, "dihedral": False}
    result = soup_hub.cross_validate(base, digits, tmp_path / "folds", **options)
    assert plain(result.soup.folder)(BATCH).shape == (4, 3)
    assert soup_hub.verify(result.soup, dataset=digits)


def test_sites_share_one_a_and_send_only_b_and_the_head(base, tmp_path):
    train = TRAIN | {"pretrained": True, "lora": 2, "image_size": 40, "warmup_epochs": 0}
    team = Team(tmp_path, write_sites(tmp_path / "wards")).agree(model=str(base), train=train)
    team.finish()
    assert len({team.model(site) for site in SITES}) == 1
    for file in (tmp_path / "exchange").rglob("tensors.safetensors"):
        allowed = r"lora_B|^head\.|^features\." + "|lora_A|^pos_embed" * (file.parts[-3:-1] == (FIRST, "start"))
        assert all(re.search(allowed, key) for key in load_file(file)), file
    first, layer = load_file(team.file(FIRST, "start", "tensors.safetensors")), "blocks.1.attn.qkv"
    moved = (
        load_file(tmp_path / FIRST / "soup/model.safetensors")[f"{layer}.weight"]
        - plain(base).blocks[1].attn.qkv.weight
    )
    a = first[f"{layer}.lora_A.weight"]
    assert moved.abs().max() > 1e-4
    torch.testing.assert_close(moved @ a.pinverse() @ a, moved, atol=1e-6, rtol=0)  # it lies in the span of A
    assert soup_hub.verify(tmp_path / FIRST / "soup")
