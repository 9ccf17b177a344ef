"""Where a run's grid comes from, and what becomes of it."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

import soup_hub
from soup_hub import SoupError
from soup_hub.data.images.grids import grid_of
from soup_hub.models.compatibility import mismatch
from soup_hub.sources.loading import open_model
from soup_hub.store.config import dump_config
from tests.data.scans import coded
from tests.training.runs import digests, exit_code

FINE, COARSE = ((12, 12, 12), (2, 2, 2)), ((8, 8, 8), (3, 3, 3))
OLD = {"volume_fit": None, "volume_normalization": "z-score"}


def write_scans(folder, grids, seed=0):
    """`grids` gives each split's (shape, voxel size) pairs, which its scans take in turn."""
    random = np.random.default_rng(seed)
    for split, count in (("train", 6), ("val", 4), ("test", 8)):
        for number in range(count):
            shape, voxel = grids[split][number % len(grids[split])]
            (place := folder / split / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
            image = nib.Nifti1Image(random.random(shape, np.float32), np.diag([*voxel, 1]))
            nib.save(image, place / f"{split[:2]}{number}.nii")
    return folder


def train(data, output, model="densenet_tiny_3d", **options):
    brief = {"pretrained": not isinstance(model, str), "warmup_epochs": 0, "cycles": 1, "cycle_epochs": 1}
    return soup_hub.train(model, data, output, **brief | options)


def grid(run):
    return grid_of(open_model(run).config.preprocessing)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    wide = [((14, 14, 14), (2.5, 2.5, 2.5))]
    return write_scans(tmp_path_factory.mktemp("mixed"), {"train": [FINE, FINE, COARSE], "val": wide, "test": wide})


@pytest.fixture(scope="module")
def coarse(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("coarse"), dict.fromkeys(("train", "val", "test"), (COARSE,)), seed=1)


@pytest.fixture(scope="module")
def run(mixed, tmp_path_factory):
    return train(mixed, tmp_path_factory.mktemp("run"))


def test_the_training_scans_alone_choose_the_grid_and_older_readers_refuse_it(mixed, run):
    found = soup_hub.inspect(mixed)
    assert grid(run) == found.grid == FINE
    assert "12 x 12 x 12 voxels of 2 mm (from the training scans); 14 of 18 scans" in found.reading[-1]
    stored = json.loads((run.folder / "cycle-001" / "config.json").read_text())["soup_hub"]
    assert (stored["format_version"], stored["voxel_size"]) == (3, [2, 2, 2])
    assert (stored["volume_fit"], stored["volume_normalization"]) == ("whole", "clipped z-score")


def test_a_snapshot_and_an_encoder_pass_their_grid_on(coarse, run, tmp_path):
    assert grid(train(coarse, tmp_path / "a", run)) == FINE
    assert grid(train(coarse, tmp_path / "b", encoder=run)) == FINE


def test_another_grid_neither_resumes_nor_mixes(mixed, run, tmp_path):
    other = train(mixed, tmp_path / "other", run, voxel_size=3.0)
    assert grid(other) == COARSE
    with pytest.raises(SoupError, match="voxel_size"):
        train(mixed, other.folder, run, image_size=6)
    config = open_model(run).config
    for voxel_size in ((2, 2, 2.5), None):
        changed = config.preprocessing.model_copy(update={"voxel_size": voxel_size})
        assert "voxel_size is" in str(mismatch(config.model_copy(update={"preprocessing": changed}), config))


def test_image_size_is_the_longest_side(coarse, tmp_path):
    assert grid(train(coarse, tmp_path, image_size=6)) == ((6, 6, 6), (4, 4, 4))


def test_a_stored_run_goes_on_with_its_own_grid_and_rules(coarse, tmp_path):
    run = train(coarse, tmp_path, voxel_size=3.0)
    config = open_model(run).config
    old = config.preprocessing.model_copy(update=OLD | {"input_size": (1, 8, 8, 10)})
    stored = dump_config(config.model_copy(update={"preprocessing": old}))
    assert json.loads(stored)["soup_hub"]["format_version"] == 2 and b"volume_fit" not in stored
    for name in digests(run):
        (run.folder / name / "config.json").write_bytes(stored)
    train(coarse, tmp_path, voxel_size=3.0, cycles=2)
    assert (tmp_path / "cycle-002" / "config.json").read_bytes() == stored


def test_a_run_without_a_grid_goes_on_without_one(coarse, mixed, tmp_path):
    run = train(coarse, tmp_path / "old")
    config = open_model(run).config
    config = config.model_copy(
        update={"preprocessing": config.preprocessing.model_copy(update=OLD | {"voxel_size": None})}
    )
    stored = dump_config(config)
    assert json.loads(stored)["soup_hub"]["format_version"] == 1 and b"voxel_size" not in stored
    for name in digests(run):
        (run.folder / name / "config.json").write_bytes(stored)
    assert grid(train(coarse, run.folder, cycles=2)) is None
    with pytest.raises(SoupError, match="stores no voxel size"):
        train(mixed, tmp_path / "new", run)


@pytest.mark.parametrize("message", ["states no orientation", "hardly overlap"])
def test_inspect_refuses_what_train_refuses(mixed, tmp_path, capsys, message):
    data = shutil.copytree(mixed, tmp_path / "data")
    image = nib.Nifti1Image(np.random.default_rng(9).random((9, 9, 9)), np.diag([0.002, 0.002, 0.002, 1]))
    nib.save(coded(image) if "orientation" in message else image, data / "test" / "a" / "odd.nii")
    with pytest.raises(SoupError, match=f"odd.nii: .*{message}") as refusal:
        train(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert exit_code(["inspect", data]) == 1
    assert str(refusal.value).splitlines()[0] in capsys.readouterr().err
