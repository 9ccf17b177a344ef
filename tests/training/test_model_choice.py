"""Several models, or none."""

import logging

import pytest
import timm
from safetensors.torch import save
from timm.models._hub import save_for_hf

import soup_hub
from soup_hub import SoupError
from soup_hub.options.recipes import DEFAULT_MODEL
from soup_hub.sources import base_model
from soup_hub.training import model_choice, running
from tests.digits import write_digits
from tests.training.runs import digests, exit_code, index, tiny_transformer

SHORT = {"image_size": 32, "cycles": 1, "cycle_epochs": 1, "warp": 0, "dihedral": False, "lr": 1e-3}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("data"), samples=200, names="wxyz", skip=400)


@pytest.fixture(scope="module")
def models(finished, tmp_path_factory):
    """A transformer that sees nothing, then a network that has learned other digits."""
    folder = tmp_path_factory.mktemp("models")
    model = timm.create_model(f"local-dir:{finished.folder / 'cycle-002'}", pretrained=True, num_classes=0)
    save_for_hf(model, folder / "sighted", safe_serialization=True)
    return [tiny_transformer(folder / "blind", patch_size=32, embed_dim=2, num_heads=1), folder / "sighted"]


def test_the_better_model_is_trained_as_if_alone_and_the_cards_show_why(models, data, tmp_path, monkeypatch):
    run = soup_hub.train(models, data, tmp_path / "run", **SHORT)
    assert digests(run) == digests(soup_hub.train(models[1], data, tmp_path / "alone", **SHORT))
    blind, sighted = run.record.model_trials
    assert (blind.chosen, sighted.chosen, sighted.probe) == (False, True, run.record.snapshots[0].score)
    assert max(blind.probe, blind.trained) < sighted.trained
    soup = soup_hub.brew(run, data, tmp_path / "soup")
    for folder in (run.folder, soup.folder):
        card = (folder / "README.md").read_text()
        assert f"{blind.probe:.1%} | {blind.trained:.1%}" in card
        assert "blind" not in card

    monkeypatch.setattr(model_choice, "_trained", None)
    longer = soup_hub.train(models, data, tmp_path / "run", **SHORT | {"cycles": 2})
    assert (longer.record.model_trials, len(longer.record.snapshots)) == (run.record.model_trials, 4)


def test_the_flag_repeats(models, data, tmp_path, capsys):
    flags = ["--image-size", 32, "--freeze-backbone", "--dataset", data, "--output", tmp_path]
    assert exit_code(["train", "--model", models[0], "--model", models[1], *flags]) == 0
    assert [(each["trained"], each["chosen"]) for each in index(tmp_path)["model_trials"]] == [
        (None, False),
        (None, True),
    ]
    assert "Of 2 models, test_resnet did best" in capsys.readouterr().out


def test_models_that_would_be_scored_on_other_samples_are_refused(finished, models, digits, tmp_path):
    with pytest.raises(SoupError, match="cannot be compared"):
        soup_hub.train(
            [models[1], finished],
            write_digits(tmp_path / "more", samples=200, names=("ant", "bee", "cat")),
            tmp_path / "run",
            **SHORT,
        )
    with pytest.raises(SoupError, match="repeats a value"):
        soup_hub.train([finished, finished], digits, tmp_path / "run")


def test_without_a_model_the_default_is_taken_and_named(data, tmp_path, hub, caplog, monkeypatch):
    assert timm.get_pretrained_cfg(DEFAULT_MODEL).has_weights
    hub.add_repo(
        "timm/test_resnet.r160_in1k", {"model.safetensors": save(timm.create_model("test_resnet").state_dict())}
    )
    for module in (base_model, running):
        monkeypatch.setattr(module, "DEFAULT_MODEL", "test_resnet.r160_in1k")
    caplog.set_level(logging.INFO)
    assert soup_hub.train(dataset=data, output=tmp_path, **SHORT).record.base_model == "timm/test_resnet.r160_in1k"
    assert "No --model was given, so it is test_resnet.r160_in1k" in caplog.text
    with pytest.raises(SoupError, match="Missing option: dataset"):
        soup_hub.train()
