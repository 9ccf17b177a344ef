"""The size of a run's images."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from soup_hub.data.open_data import open_data, read_cohort
from soup_hub.options.data import ReadingOptions
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import open_base
from soup_hub.training.input_size import adapt_to_data, default_size
from soup_hub.training.settings import resolve_settings
from tests.data.samples import cohort_of, encode, pixels
from tests.digits import quick_train
from tests.training.runs import NAMES, digests, load

DINO = "vit_small_patch14_dinov2"


def base_of(model, **options):
    return open_base(TrainOptions(model, None, "", **{"pretrained": not isinstance(model, str)} | options))


@pytest.fixture(scope="module")
def cohort(digits):
    return open_data(read_cohort(digits, ReadingOptions(), [], "train"), TrainOptions("", None, ""), [], "train").cohort


def size_of(base, cohort, label_names=NAMES, stored=None, **options):
    settings = resolve_settings(TrainOptions("", None, "", **options), base, cohort).settings
    return adapt_to_data(base, cohort, label_names, None, settings, stored).preprocessing.input_size[1:]


@pytest.mark.parametrize(
    ("model", "sides", "wide"),
    [
        ("resnet18", [128, 128, 160, 224], (128, 384)),
        ("vit_tiny_patch16_224", [224] * 4, (128, 384)),
        ("vit_tiny_patch16_384", [224, 224, 224, 384], (224, 656)),
        (DINO, [112, 112, 154, 518], (294, 910)),
        ("swin_tiny_patch4_window7_224", [224] * 4, (224, 224)),
    ],
)
def test_the_default_for_images_of_32_112_150_and_2000_px(model, sides, wide):
    config = base_of(model).config
    assert [default_size(config, typical) for typical in (32, 112, 150, 2000)] == [(side, side) for side in sides]
    assert (default_size(config, 2000, 3), default_size(config, 2000, 1 / 3)) == (wide, wide[::-1])


@pytest.mark.parametrize(
    ("shapes", "options", "size"),
    [
        ([(20, 60)] * 7 + [(900, 10)], {}, (64, 256)),
        ([(20, 60), (60, 20)], {}, (128, 128)),
        ([(20, 23)], {}, (128, 128)),
        ([(20, 60)], {"fit": "crop"}, (128, 128)),
        ([(20, 60)], {"image_size": 48}, (48, 48)),
        ([(20, 20)], {"image_size": (32, 96)}, (32, 96)),
    ],
)
def test_the_shape_follows_most_training_images(shapes, options, size):
    cohort = cohort_of([encode(pixels(seed, shape)) for seed, shape in enumerate(shapes * 4)])
    assert size_of(base_of("resnet18"), replace(cohort, splits=np.full(len(cohort), "train")), **options) == size


def test_the_default_is_logged_and_given_sizes_win(cohort, caplog):
    with caplog.at_level(logging.INFO, "soup_hub"):
        assert size_of(base_of(DINO), cohort) == (112, 112)
    assert "112 px, for training images of about 8 px; the model's own is 518 px" in caplog.text
    assert size_of(base_of(DINO), cohort, image_size=224) == (224, 224)
    assert size_of(base_of(DINO, model_args={"img_size": [28, 56]}), cohort) == (28, 56)


def test_a_size_becomes_whole_patches_unless_a_run_has_it_already(cohort, caplog):
    base = base_of(DINO)
    assert size_of(base, cohort, image_size=96) == (98, 98)
    assert "98 px, not 96 px" in caplog.text
    assert size_of(base, cohort, image_size=96, stored=base.adapted(NAMES, (96, 96))) == (96, 96)
    assert size_of(base_of("resnet18"), cohort, image_size=97) == (97, 97)


def test_a_stored_run_and_a_kept_head_keep_their_size(digits, cohort, tmp_path, monkeypatch):
    options = {"image_size": None, "warmup_epochs": 0, "cycles": 1, "freeze_backbone": True}
    with monkeypatch.context() as patch:  # as 0.1.0 chose it
        patch.setattr("soup_hub.training.input_size.default_size", lambda *_: (160, 160))
        run = quick_train(digits, tmp_path, **options)
    before = digests(run)
    assert load(tmp_path / "cycle-001").pretrained_cfg["input_size"] == (3, 160, 160)
    assert digests(quick_train(digits, tmp_path, **options)) == before
    assert size_of(base_of(run), cohort) == (160, 160)
    assert size_of(base_of(run), cohort, ("no", "yes")) == (128, 128)
