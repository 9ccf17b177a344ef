"""A flag is applied, repeats what is stored, or is refused; and what was used is printed."""

import re

import pytest
import torch
from timm.models._hub import save_for_hf

import soup_hub
from soup_hub import SoupError
from tests.sources import foreign
from tests.sources.foreign import IMAGENET, NAMES, fitted
from tests.support import files


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """Tiles, their labels, a bare checkpoint and a timm folder."""
    place, model = tmp_path_factory.mktemp("flags"), fitted(**IMAGENET)
    foreign.write_tiles(place / "tiles")
    foreign.write_labels(place)
    (place / "reversed.txt").write_text("c\nb\na")
    torch.save(model.state_dict(), place / "bare.pt")
    used = {"input_size": (3, 32, 32), "crop_pct": 1.0, **IMAGENET}
    save_for_hf(model, place / "folder", {"label_names": list(NAMES)}, safe_serialization=True, data_config=used)
    return place


@pytest.fixture
def predict(command, place, monkeypatch):
    monkeypatch.chdir(place)
    return lambda *arguments: command("predict", *arguments, "tiles/a/0.png")


BARE = ("bare.pt", "--model", "test_resnet", "--labels", "labels.txt", "--image-size", "32")
STD = ("--std", "0.229,0.224,0.225")


@pytest.mark.parametrize(
    "mean",
    [
        ["--mean", "0.485,0.456,0.406"],
        ["--mean", "0.485 0.456 0.406"],
        ["--mean=[0.485, 0.456, 0.406]"],
        ["--mean", "0.485", "--mean", "0.456", "--mean", ".406"],
    ],
)
def test_a_mean_as_people_type_it(predict, mean):
    outcome = predict(*BARE, *mean, *STD)
    assert outcome.out == predict("folder").out
    assert re.search("0.485,0.456,0.406.*0.229,0.224,0.225.*flags", outcome.err)


def test_one_number_stands_for_every_channel(place):
    def probabilities(**given):
        flags = {"model": "test_resnet", "labels": place / "labels.txt", "image_size": 32}
        return soup_hub.predict(place / "bare.pt", place / "tiles/a/0.png", **flags, **given).probabilities.tolist()

    assert probabilities(mean=0, std=1) == probabilities(mean=[0, 0, 0], std=(1.0,) * 3) != probabilities(**IMAGENET)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--mean", "123.675,116.28,103.53"], "255.*--mean 0.485,0.456,0.406"),
        (["--std", "0"], "--std.* 0"),
        (["--mean", "0.4,0.5"], "--mean.*2.*3 channels"),
        (["--mean", "imagenet"], "(?s)--mean.*number"),
        (["--mean", "nan"], "finite"),
    ],
)
def test_a_bad_normalisation_is_named(predict, flags, reason):
    outcome = predict(*BARE, *flags)
    assert outcome.code and re.search(reason, outcome.err)


def test_values_that_were_not_joined_get_a_hint(command, place):
    outcome = command("brew", place / "folder", "--dry-run", "--mean", "0.485", "0.456", "0.406")
    assert "commas" in outcome.err


@pytest.mark.parametrize(
    ("flag", "stored"),
    [
        (["--image-size", "64"], "32"),
        (["--image-size", "32x64"], "32"),
        (["--fit", "pad"], "crop"),
        (["--mean", "0.5"], "0.485,0.456,0.406"),
        (["--std", "0.5"], "0.229,0.224,0.225"),
        (["--labels", "reversed.txt"], "a, b, c"),
        (["--model", "resnet18"], "test_resnet"),
        (["--model-args", "act_layer=gelu"], "without act_layer"),
        (["--ema"], "one set"),
    ],
)
def test_a_flag_that_changes_nothing_is_refused(predict, flag, stored):
    outcome = predict("folder", *flag)
    assert outcome.code == 1
    assert re.search(f"{flag[0]}.*no effect.*folder.*{stored}", outcome.err)


def test_every_command_refuses_it(place, run_a, tmp_path):
    data, output, pair = place / "tiles", tmp_path / "output", (run_a / "cycle-001", run_a / "cycle-002")
    for run in (
        lambda: soup_hub.brew(run_a, data, output, ema=True),
        lambda: soup_hub.evaluate(run_a, data, model=place / "folder"),
        lambda: soup_hub.basin(*pair, data, output, image_size=64),
        lambda: soup_hub.ensemble(run_a, data, output, mean=0.1),
    ):
        with pytest.raises(SoupError, match=r"--(ema|model|image-size|mean) .*no effect"):
            run()


def test_flags_may_repeat_what_is_stored(predict):
    repeated = predict("folder", *BARE[1:], "--mean", "0.485,0.456,0.406", *STD, "--model-args", "num_classes=3")
    assert repeated == predict("folder") == predict("folder", "--model", "folder")


def test_a_flag_that_one_source_overrules_is_noted(predict):
    outcome = predict("folder", *BARE[:-1], "48", "--preprocessing", "base")
    assert outcome.code == 0
    overruled, stored, given = outcome.err.splitlines()
    assert re.search("--image-size.*folder.*32", overruled)
    assert re.search("folder.*32.*crop.*stores", stored)
    assert re.search("bare.pt.*48.*95%.*0.5.*flags.*base", given)


def test_a_setting_is_printed_once_with_its_template(predict):
    (line,) = predict("bare.pt", "./bare.pt", "--model", "folder").err.splitlines()
    assert "--model" in line and len(line) <= 100


def test_a_complete_config_of_ours_needs_no_note(predict, run_a):
    assert predict(run_a / "cycle-001").err == ""


def test_flags_fill_in_what_a_config_leaves_out(predict, place, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    for name, content in files.contents(place / "folder").items():
        (model / name).write_bytes(content)
    with files.editing(model / "config.json") as config:
        del config["pretrained_cfg"]["input_size"]
    assert re.findall(r"--[\w-]+ [NRX]", predict(model).err) == ["--image-size N"]
    assert predict(model, "--image-size", "32").out == predict("folder").out
