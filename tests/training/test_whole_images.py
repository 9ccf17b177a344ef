"""The model sees all of an image, in training and in plain timm."""

import numpy as np
import pytest
from PIL import Image

import soup_hub
from tests.digits import quick_train
from tests.support import files
from tests.training.runs import digests, load


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    """Images of 3:1, whose class is the colour of a mark at one far end."""
    folder, random, rows = tmp_path_factory.mktemp("strips"), np.random.default_rng(0), []
    for number in range(160):
        pixels = random.integers(90, 166, (24, 72, 3), dtype=np.uint8)
        top, end = random.integers(12), np.s_[:8] if number % 4 < 2 else np.s_[-8:]
        pixels[top : top + 12, end] = (255, 0, 0) if number % 2 else (0, 0, 255)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        rows.append(f"{number}.png,{'red' if number % 2 else 'blue'}")
    (folder / "metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    return folder


@pytest.mark.parametrize(
    ("options", "size", "mode"),
    [({}, (32, 32), "squash"), ({"fit": "pad", "image_size": "32x64"}, (32, 64), "border")],
)
def test_marks_at_the_far_ends_are_found(strips, tmp_path, options, size, mode):
    run = quick_train(strips, tmp_path, warp=None, dihedral=None, warmup_epochs=8, cycles=1, **options)
    stored = load(tmp_path / "cycle-001").pretrained_cfg
    assert (stored["input_size"][1:], stored["crop_mode"], stored["crop_pct"]) == (size, mode, 1)
    rows = files.rows_of(strips, run.folder, "test")
    ours = soup_hub.evaluate(run, strips).model
    assert (ours.accuracy, ours.loss) == pytest.approx(
        files.timm_figures(tmp_path / "cycle-001", strips, rows), abs=1e-5
    )
    assert ours.accuracy == 1


def test_a_run_and_a_snapshot_keep_their_fit_unless_it_is_given(strips, tmp_path, caplog):
    brief = {"warmup_epochs": 0, "cycles": 1}
    run = quick_train(strips, tmp_path / "run", fit="crop", **brief)
    assert digests(quick_train(strips, tmp_path / "run", **brief)) == digests(run)
    with pytest.raises(soup_hub.SoupError, match="fit: crop in the run, squash now"):
        quick_train(strips, tmp_path / "run", fit="squash", **brief)
    for fit, mode in ((None, "center"), ("squash", "squash")):
        caplog.clear()
        quick_train(strips, tmp_path / mode, run, fit=fit, **brief)
        assert load(tmp_path / mode / "start").pretrained_cfg["crop_mode"] == mode
        assert ("--fit squash" in caplog.text) == (fit is None)


@pytest.mark.parametrize("size", ["96x", "0x96", "8x8x8", "wide", -3, 2.5, True])
def test_a_size_that_is_neither_a_number_nor_two_is_refused(strips, tmp_path, size):
    with pytest.raises(soup_hub.SoupError, match=r"image_size.*96x288"):
        quick_train(strips, tmp_path, image_size=size)
