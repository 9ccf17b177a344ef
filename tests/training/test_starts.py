"""What a run leaves from: a timm name, a random start or a snapshot."""

import shutil

import datasets
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.numpy import load_file
from safetensors.torch import save

import soup_hub
from soup_hub import SoupError
from tests.digits import write_digits
from tests.training.runs import NAMES, brief_train, digests, load, weights

HEAD = {"fc.weight", "fc.bias"}
UNTRAINED = {"warmup_epochs": 0, "cycles": 1}


def changed(first, second):
    return {key for key in first if not torch.equal(first[key], second[key])}


def hashes(run):
    return {name: set(values.tolist()) for name, values in load_file(run.folder / "samples.safetensors").items()}


def as_dataset(folder, names):
    files = sorted(folder.glob("*/*.png"))
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=list(names))})
    rows = {"image": [{"bytes": file.read_bytes()} for file in files], "label": [file.parent.name for file in files]}
    return datasets.Dataset.from_dict(rows, features)


def test_a_random_backbone_follows_the_seed_and_the_head_does_not(digits, tmp_path):
    first, other, again = (
        weights(brief_train(digits, tmp_path / str(run), seed=seed, **UNTRAINED), "start")
        for run, seed in enumerate([1, 2, 1])
    )
    assert not changed(first, again)
    assert "conv1.0.weight" in changed(first, other)
    assert not HEAD & changed(first, other)
    assert len(first["fc.weight"].unique(dim=0)) == 3


def test_a_pretrained_start_is_the_same_for_any_seed_and_label_order(digits, tmp_path, hub):
    published = timm.create_model("test_resnet").state_dict()
    hub.add_repo("timm/test_resnet.r160_in1k", {"model.safetensors": save(published)})
    options = {"model": "test_resnet.r160_in1k", **UNTRAINED}
    run = brief_train(digits, tmp_path / "a", seed=1, **options)
    other = brief_train(as_dataset(digits, NAMES[::-1]), tmp_path / "b", seed=2, **options)
    first, second = weights(run, "start"), weights(other, "start")
    assert changed(weights(run, "probe"), published) == HEAD
    assert {key for key in changed(first, published) if "running_" not in key} == HEAD
    assert changed(first, second) == HEAD
    assert all(torch.equal(first[key], second[key].flip(0)) for key in HEAD)
    assert run.record.base_model == "timm/test_resnet.r160_in1k"
    assert hashes(run) == hashes(other)


def test_a_dataset_object_trains_as_its_files_do(digits, finished, tmp_path):
    assert digests(brief_train(as_dataset(digits, NAMES).shuffle(seed=0), tmp_path)) == digests(finished)


def test_a_frozen_backbone_stays_bit_identical(digits, finished, tmp_path):
    run = brief_train(digits, tmp_path, model=finished, freeze_backbone=True, weight_decay=0.5)
    assert changed(weights(finished, "cycle-002"), weights(run, "cycle-002")) == HEAD


def test_a_snapshot_is_the_start_and_its_head_follows_the_label_order(digits, finished, tmp_path):
    run = brief_train(as_dataset(digits, NAMES[::-1]), tmp_path, model=f"{finished.folder}@start", warmup_epochs=None)
    theirs = weights(finished, "start")
    assert not changed(weights(run, "start"), theirs | {key: theirs[key].flip(0) for key in HEAD})
    assert [snapshot.epoch for snapshot in run.record.snapshots] == [0, 1, 2]
    assert run.record.snapshots[0].loss == pytest.approx(finished.record.snapshots[0].loss)
    assert run.record.base_digest == digests(finished)["start"]
    assert load(tmp_path / "cycle-002").pretrained_cfg["label_names"] == list(NAMES[::-1])


def test_a_snapshots_split_and_history_are_inherited(digits, tmp_path):
    parent = brief_train(digits, tmp_path / "parent", split_seed=7, **UNTRAINED)
    fewer = shutil.copytree(digits, tmp_path / "fewer")
    for file in sorted(fewer.glob("*/*.png"))[::8]:
        file.unlink()
    child = brief_train(fewer, tmp_path / "child", model=parent, **UNTRAINED)
    ours, theirs = hashes(child), hashes(parent)
    assert all(ours[split] <= theirs[split] for split in ("train", "validation", "test"))
    assert ours["train"] < ours["trained"] == theirs["train"]
    assert child.record.history_complete


def test_another_cut_cannot_validate_on_what_the_snapshot_has_seen(digits, finished, tmp_path):
    with pytest.raises(SoupError, match="validation split has leaked"):
        brief_train(digits, tmp_path, model=finished, split_seed=7)


def test_a_model_without_a_record_leaves_the_history_incomplete(digits, finished, tmp_path):
    bare = shutil.copytree(finished.folder / "cycle-002", tmp_path / "bare")
    assert not brief_train(digits, tmp_path / "run", model=bare, **UNTRAINED).record.history_complete


def test_other_labels_get_a_new_head_and_a_warm_up(finished, tmp_path):
    other = write_digits(tmp_path / "other", samples=40, names=("no", "yes"), skip=200)
    run = brief_train(
        other, tmp_path / "run", model=finished, warmup_epochs=None, cycles=1, freeze_backbone=True, probe=False
    )
    assert run.record.snapshots[0].epoch > 0
    assert changed(weights(run, "start"), weights(finished, "cycle-002")) == HEAD
    assert load(tmp_path / "run" / "cycle-001").num_classes == 2


def test_data_that_lacks_a_class_keeps_the_head_and_still_mixes(digits, finished, tmp_path, caplog):
    fewer = shutil.copytree(digits, tmp_path / "data", ignore=shutil.ignore_patterns("bee"))
    run = brief_train(fewer, tmp_path / "run", model=finished, warmup_epochs=None, cycles=4)
    assert 1 not in load_file(run.folder / "logits.safetensors")["cycle-004"].argmax(axis=1)  # the absent class
    assert load(run.folder / "start").pretrained_cfg["label_names"] == list(NAMES)
    assert not changed(weights(finished, "cycle-002"), weights(run, "start")) and "no samples of bee" in caplog.text
    assert len(soup_hub.brew([run, finished], digits, tmp_path / "soup", method="uniform").record.chosen) == 6


def test_a_fixed_size_model_trains_at_other_sizes_and_reloads_in_timm(digits, tmp_path):
    small = brief_train(digits, tmp_path / "small", model="test_vit", pretrained=False, **UNTRAINED)
    large = brief_train(digits, tmp_path / "large", model=small, image_size=48, **UNTRAINED)
    assert changed(weights(large, "start"), weights(small, "cycle-001")) == {"pos_embed"}
    for run, size in ((small, 32), (large, 48)):
        model = load(run.folder / "cycle-001")
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        batch = torch.stack([transform(Image.open(file).convert("RGB")) for file in digits.glob("*/*.png")])
        assert batch.shape[1:] == (3, size, size)
        ours = model(batch).detach().numpy()
        stored = load_file(run.folder / "logits.safetensors")["cycle-001"]
        assert np.abs(stored[:, None] - ours).max(axis=2).min(axis=1).max() < 1e-5
