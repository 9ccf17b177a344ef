"""The snippet is taken from a card and run in a model's folder."""

import gzip
from pathlib import Path

import imagecodecs
import nibabel as nib
import numpy as np
import pytest
import tifffile
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from soup_hub.data.inputs import EvalSet
from soup_hub.report.cards import run_card
from soup_hub.store.config import NEW_VOLUME_RULES, Preprocessing, dump_config
from tests.data.samples import cohort_of
from tests.data.scans import ODD, SAME_HEAD, head
from tests.report.samples import LABELS, blocks, change, model_config, run_record

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
EXPECTED = torch.tensor((PIXELS / 255 - (0.4, 0.5, 0.6)) / (0.2, 0.3, 0.25)).permute(2, 0, 1)[None].float()
TWELVE_BIT = np.round(PIXELS / 255 * 4095).astype(np.uint16)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def execute(file=None, record=None, architecture="test_resnet", **preprocessing):
        config = model_config(architecture=architecture, crop_pct=1, **preprocessing)
        model = timm.create_model(architecture, num_classes=3)
        model.get_classifier().bias.data = torch.tensor([0.0, 50, 0])
        save_file(model.state_dict(), "model.safetensors")
        (tmp_path / "config.json").write_bytes(dump_config(config))
        [code] = blocks(run_card(record or run_record(), config), "python")
        assert ("soup_hub" in code) == architecture.endswith("3d")
        names = {}
        exec(code.replace("image.tif", file) if file else code, names)
        assert not names["model"].training
        return names

    return execute


def sideways():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    return exif


def test_it_rotates_normalises_and_prints_the_label(run, capsys):
    Image.fromarray(np.rot90(PIXELS)).save("image.png", exif=sideways())
    torch.testing.assert_close(run()["batch"], EXPECTED)
    assert capsys.readouterr().out == f"{LABELS[1]}\n"


def test_transparency_is_white(run):
    Image.new("RGBA", (32, 32)).save("image.png")
    torch.testing.assert_close(run()["batch"][0, :, 0, 0], torch.tensor([0.6 / 0.2, 0.5 / 0.3, 0.4 / 0.25]))


@pytest.mark.parametrize(
    ("file", "write"),
    [
        ("a.tif", lambda file: tifffile.imwrite(file, TWELVE_BIT)),
        ("a.TIFF", lambda file: tifffile.imwrite(file, TWELVE_BIT.transpose(2, 0, 1), photometric="minisblack")),
        ("a.tif", lambda file: tifffile.imwrite(file, (PIXELS / 255 * 2.5).astype(np.float32), photometric="rgb")),
        ("a.png", lambda file: imagecodecs.imwrite(file, TWELVE_BIT)),
        ("a.png", lambda file: Image.fromarray(np.rot90(PIXELS)).save(file, exif=sideways())),
    ],
    ids=["12-bit", "channel pages", "float", "12-bit PNG", "8-bit"],
)
def test_the_fitted_scale_is_applied(run, file, write):
    write(file)
    torch.testing.assert_close(run(file, intensity_scale={"integer": 4095, "floating": 2.5})["batch"], EXPECTED)


def test_a_depth_that_training_never_saw_is_not_guessed(run):
    tifffile.imwrite("image.tif", np.ones((32, 32), np.float32))
    with pytest.raises(AssertionError, match="no floating-point images"):
        run(intensity_scale={"integer": 4095})


def test_nor_is_any_depth_by_a_model_of_8_bits(run):
    imagecodecs.imwrite("image.png", TWELVE_BIT[..., 0].copy())
    with pytest.raises(AssertionError, match="deeper than 8 bits"):
        run()


def test_an_encoder_prints_features_and_no_label(run, capsys):
    Image.fromarray(PIXELS).save("image.png")
    names = run(record=run_record(settings=change(run_record().settings, objective="contrastive")))
    assert names["features"].shape == (names["model"].num_features,)
    assert LABELS[1] not in capsys.readouterr().out


def test_a_volume_is_reoriented_cleaned_and_z_scored(run, capsys):
    voxels = np.random.default_rng(0).uniform(1, 9, (32, 34, 36))
    voxels[0, 0, 0] = 0
    stored = np.where(voxels, voxels, np.nan)[::-1, :, :, None]
    nib.save(nib.Nifti1Image(stored, np.diag([-1, 1, 1, 1.0])), "scan.nii.gz")
    names = run(
        architecture="densenet_tiny_3d", input_size=(1, 32, 34, 36), mean=(0,), std=(1,), volume_normalization="z-score"
    )
    torch.testing.assert_close(names["batch"][0, 0], torch.tensor((voxels - voxels.mean()) / voxels.std()).float())
    assert capsys.readouterr().out == f"{LABELS[1]}\n"


SCANS = {**SAME_HEAD, **ODD, "on the grid": head, "blank": lambda: head(shape=(30, 30, 30), radius=0)}


@pytest.mark.parametrize(
    ("case", "rules"), [*((case, NEW_VOLUME_RULES) for case in SCANS), *((case, {}) for case in ODD)], ids=str
)
def test_a_scan_is_resampled_as_the_product_does_it(run, case, rules):
    content = SCANS[case]().to_bytes()
    Path("scan.nii.gz").write_bytes(gzip.compress(content))
    grid = {"input_size": (1, 20, 24, 20), "voxel_size": (3, 3, 3), "mean": (0,), "std": (1,)} | rules
    batch = run(architecture="densenet_tiny_3d", **grid)["batch"]
    torch.testing.assert_close(batch, EvalSet(cohort_of([content], volumes=True), Preprocessing(**grid)).batch([0]))
