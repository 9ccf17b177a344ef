"""What is refused before anything is written, and what deep images need."""

import json
import re
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import soup_hub
from soup_hub import SoupError
from tests.digits import write_digits
from tests.training.runs import brief_command, brief_train, digests, exit_code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "papr"}, "no recipe 'papr'.*paper"),
        ({"model": "resnet81"}, "neither a timm model nor a folder. Similar: .*resnet"),
        ({"model": "resnet18.b9"}, "no weights called resnet18.b9.*resnet18.a1_in1k"),
        ({"model": "densenet_tiny_3d"}, "no pretrained weights.*--no-pretrained"),
        ({"model": "densenet_tiny_3d", "pretrained": False}, "holds images"),
        ({"model": "test_vit", "pretrained": False, "image_size": 8}, "cannot train on inputs of"),
        ({"model_args": {"depht": 3}}, "cannot build test_resnet.*depht"),
        ({"model_args": {"in_chans": "grey"}}, "grey channels"),
        ({"batch_size": 1}, "--batch-size above 1"),
        ({"batch_size": 0}, "batch_size.*greater than 0"),
        ({"lr": -1.0}, "lr.*greater than 0"),
        ({"lr": float("nan")}, "lr.*finite"),
        ({"lr": [1e-3, 1e-3]}, "--lr repeats"),
        ({"seed": [1, 1]}, "--seed repeats"),
        ({"lr": 1e-3, "min_lr": 1e-2}, "--min-lr 0.01 is above --lr 0.001"),
        ({"cycles": 0}, "cycles.*greater than 0"),
        ({"schedule": "cosine"}, "schedule.*'cyclic'"),
        ({"split_seed": -1}, "seed.*greater than or equal to 0"),
        ({"workers": -1}, "--workers cannot be negative"),
        ({"log_with": "tensorbored"}, "no tracker tensorbored"),
        ({"objective": "contrastive", "freeze_backbone": True}, "Leave out --freeze-backbone"),
        ({"objective": "contrastive"}, "column 'age'"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_option_is_named_and_nothing_is_written(digits, tmp_path, options, message):
    with pytest.raises(SoupError, match=f"(?s){message}"):
        brief_train(digits, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_weights_that_cannot_be_fetched_do_not_block_the_folder(digits, finished, tmp_path):
    with pytest.raises(SoupError, match="HF_HUB_OFFLINE"):
        brief_train(digits, tmp_path, pretrained=True)
    assert digests(brief_train(digits, tmp_path)) == digests(finished)


def test_one_class_is_refused(tmp_path):
    with pytest.raises(SoupError, match="at least two classes"):
        brief_train(write_digits(tmp_path / "data", samples=20, names=("ant",)), tmp_path / "run")


def test_every_unreadable_image_is_named_first(digits, tmp_path, capsys):
    data = shutil.copytree(digits, tmp_path / "data")
    (data / "ant" / "empty.png").touch()
    (data / "cat" / "cut.png").write_bytes(next(data.glob("bee/*.png")).read_bytes()[:60])
    assert exit_code(brief_command(data, tmp_path / "run")) == 1
    assert re.search(r"(?s)Error: 2 of 122 .*ant/empty.png.*cat/cut.png", capsys.readouterr().err)
    assert not (tmp_path / "run").exists()


def deepen(digits, folder, convert):
    for number, file in enumerate(sorted(digits.glob("*/*.png"))):
        split = {0: "test", 1: "validation"}.get(number % 8, "train")
        target = folder / split / file.parent.name / f"{file.stem}.tif"
        target.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(target, convert(np.asarray(Image.open(file)) / 255))
    return folder


def test_nan_pixels_in_test_data_are_named_before_training(digits, tmp_path):
    data = deepen(digits, tmp_path / "data", np.float32)
    tifffile.imwrite(data / "test" / "ant" / "hole.tif", np.full((8, 8), np.nan, np.float32))
    with pytest.raises(SoupError, match=r"hole\.tif: it holds NaN"):
        brief_train(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_predict_and_the_card_use_the_scale_of_12_bit_training_data(digits, tmp_path, monkeypatch):
    data = deepen(digits, tmp_path / "data", lambda shades: np.uint16(np.rint(shades * 4095)))
    run = brief_train(data, tmp_path / "run", warmup_epochs=6, cycles=1)
    monkeypatch.chdir(run.folder / "cycle-001")
    config = json.loads((run.folder / "cycle-001" / "config.json").read_text())
    assert config["soup_hub"]["intensity_scale"] == {"integer": 4095, "floating": None}

    # On its own, this dim image would pass for a bright one of 10 bits.
    dim = np.asarray(Image.open(next(digits.glob("ant/*.png")))) // 5
    tifffile.imwrite("image.tif", np.uint16(np.rint(dim / 255 * 4095)))
    Image.fromarray(dim).save("dim.png")
    Image.fromarray(dim * 4).save("bright.png")
    deep, same, bright = (
        soup_hub.predict(run, file).probabilities[0] for file in ("image.tif", "dim.png", "bright.png")
    )
    assert deep == pytest.approx(same, abs=1e-6)
    assert deep != pytest.approx(bright, abs=1e-3)

    names = {}
    exec(re.search(r"(?s)```python\n(.*?)```", (run.folder / "README.md").read_text())[1], names)
    assert names["probabilities"].numpy() == pytest.approx(deep, abs=1e-5)
