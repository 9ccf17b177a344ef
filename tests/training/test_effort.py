"""`--effort high`: three short legs, then cycles that go on from their soup."""

import shutil

import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import soup_hub
from soup_hub.training.loop import Trainer
from soup_hub.training.run_folder import RunFolder
from tests.training.runs import brief_train, digests, load, weights

HIGH = {"image_size": 32, "effort": "high", "cycles": 2, "cycle_epochs": 1, "warp": 0, "dihedral": False, "lr": 1e-3}
SHORT = [f"short{leg}-cycle-00{cycle}" for leg in (1, 2, 3) for cycle in (1, 2, 3)]


@pytest.fixture(scope="module")
def high(finished, digits, tmp_path_factory):
    return soup_hub.train(finished, digits, tmp_path_factory.mktemp("high"), **HIGH)


def test_the_cycles_leave_from_the_soup_of_the_short_legs(finished, digits, high, tmp_path, monkeypatch):
    assert list(digests(high)) == ["start", *SHORT, "cycle-001", "cycle-002"]
    assert len(set(digests(high).values())) == 12
    assert [file.stem for file in (high.folder / ".resume").iterdir()] == ["cycle-002"]
    restored, restore = [], Trainer.restore
    monkeypatch.setattr(Trainer, "restore", lambda *given: restored.append(given[1]) or restore(*given))
    soup_hub.train(finished, digits, tmp_path, **HIGH | {"cycles": 1})
    mean = sum(weights(high, name)["conv1.0.weight"] for name in SHORT if not name.endswith("001")) / 6
    torch.testing.assert_close(restored[-1]["conv1.0.weight"], mean, rtol=0, atol=1e-7)


def test_it_resumes_extends_and_mends_exactly(finished, digits, high, tmp_path, monkeypatch):
    add = RunFolder.add

    def killed(folder, record, new):
        if new.fields["name"] == "short3-cycle-002":
            raise KeyboardInterrupt
        return add(folder, record, new)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "add", killed)
        soup_hub.train(finished, digits, tmp_path, **HIGH | {"cycles": 1})
    shutil.rmtree(tmp_path / "short1-cycle-003")  # which the soup needs
    soup_hub.train(finished, digits, tmp_path, **HIGH | {"cycles": 1})
    assert digests(soup_hub.train(finished, digits, tmp_path, cycles=2)) == digests(high)
    with pytest.raises(soup_hub.SoupError, match="effort: high in the run"):
        soup_hub.train(finished, digits, tmp_path, effort="normal")


def test_the_input_is_larger_unless_its_size_is_given(digits, tmp_path):
    encoder = tmp_path / "encoder"
    save_for_hf(timm.create_model("test_resnet", num_classes=0), encoder, safe_serialization=True)
    for effort, side in (("normal", 128), ("high", 160)):
        soup_hub.train(encoder, digits, tmp_path / effort, effort=effort, freeze_backbone=True, time_limit="0.01s")
        assert load(tmp_path / effort / "probe").pretrained_cfg["input_size"][1] == side


def test_random_weights_are_refused(digits, tmp_path):
    with pytest.raises(soup_hub.SoupError, match="fine-tunes pretrained weights"):
        brief_train(digits, tmp_path, effort="high")
