"""All three commands on generated scans, with a faint block as the class's signal."""

import nibabel
import numpy as np
import pytest
import timm
import torch

import soup_hub
import soup_hub.volumes
from tests.studies.checks import report, rows
from tests.support.speed import rendered_figures

PLAN = """
datasets:
  scans: {path: scans, train: {stratify: [age], test_sites: [C]}}
architectures: [densenet_tiny_3d]
train: {pretrained: false, lr: 3e-3, batch_size: 8, warmup_epochs: 0, cycles: 2, cycle_epochs: 1}
soups: {soup_sizes: 2, path_points: 0}
ensembles:
  groups: {pretrained: {encoder: encoder.pth}, random: {pretrained: false}}
  models: 2
  subsets: 100
  path_points: 4
"""


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("volumes"), np.random.default_rng(0)
    (folder / "scans").mkdir()
    table = ["file_name,label,subject,age,site"]
    for index in range(48):
        voxels = rng.normal(size=(8, 10, 8)).astype(np.float32)
        voxels[2:6, 2:8, 2:6] += 0.5 * (index % 2)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / "scans" / f"{index}.nii.gz")
        table.append(f"{index}.nii.gz,{('control', 'patient')[index % 2]},S{index},{20 + index},{'ABC'[index % 3]}")
    (folder / "scans" / "metadata.csv").write_text("\n".join(table))
    torch.manual_seed(99)
    torch.save({"model": timm.create_model("densenet_tiny_3d", num_classes=0).state_dict()}, folder / "encoder.pth")
    (folder / "plan.yaml").write_text(PLAN)
    with rendered_figures():
        return soup_hub.study(folder / "plan.yaml", folder / "out")


def test_a_study_tests_on_the_held_out_site(done):
    (soups,), (ensembles,) = done.soups, done.ensembles
    assert (soups.test.scope.samples, soups.test.scope.status) == (16, "clean")
    assert ensembles.test.ids == soups.test.ids
    assert ensembles.test.scope.status == "unverified"  # nothing says what the encoder has seen
    assert [pair.name.replace("second ", "") for pair in ensembles.pairs] == [
        "pretrained to pretrained",
        "pretrained: best to last",
        "random to random",
        "random: best to last",
    ]
    for group, starts in (("pretrained", 1), ("random", 2)):
        assert len({file.read_bytes() for file in done.folder.glob(f"runs/*-{group}-*/start/*.safetensors")}) == starts
    assert len(rows(done.folder / "paths.csv")) == 16
    assert str(done.folder.parent) not in report(done.folder)


def test_basin_and_ensemble_agree_with_the_study(done, tmp_path):
    (comparison,), scans = done.ensembles, done.folder.parent / "scans"
    runs = sorted(done.folder.glob("runs/*-random-*"))
    (group,) = soup_hub.ensemble(runs, scans, tmp_path / "ensemble", subsets=100, batchnorm="average").groups
    assert group.curve == comparison.groups[1].curve
    b, a = (f"{run}@best" for run in runs)
    result = soup_hub.basin(a, b, scans, tmp_path / "basin", points=4, split="test", batchnorm="average", draws=1)
    assert result.path == comparison.pairs[2].path
