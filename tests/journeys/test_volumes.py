"""On generated scans: pretrain on age, fine-tune, brew, and test on a site that training never saw."""

import csv
import io
import json
import re

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

import soup_hub
from soup_hub.data.open_data import read_cohort
from tests.training.runs import exit_code, python, weights

SITES = {"north": (1.0, 0.0), "south": (80.0, 5.0), "east": (0.3, 0.1), "west": (500.0, 90.0)}  # gain, offset
SIDE = 12
RUN = {"model": "densenet_tiny_3d", "batch_size": 16, "lr": 5e-3, "cycle_epochs": 1}

READER = """
import json, sys
import nibabel, timm, torch
import soup_hub.volumes

model = timm.create_model("hf-hub:me/brains", pretrained=True).eval()
scans = torch.stack([torch.tensor(nibabel.load(file).get_fdata()) for file in sys.argv[1:]])[:, None]
scans = (scans - scans.mean((2, 3, 4), keepdim=True)) / scans.std((2, 3, 4), correction=0, keepdim=True)
print(json.dumps(model(scans.float()).softmax(1).tolist()))
"""


def write_scans(folder, count, *, healthy=False):
    """A ball that shrinks with age. A patient has a bright spot in it, and each site has its own scanner's units."""
    random = np.random.default_rng(count)
    grid = np.indices((SIDE,) * 3) - (SIDE - 1) / 2
    rows = []
    folder.mkdir()
    for number in range(count):
        site, ill, age = list(SITES)[number % 4], not healthy and number // 4 % 2, random.integers(20, 80)
        voxels = 1 / (1 + np.exp(3 * (np.linalg.norm(grid, axis=0) - (6 - age / 30))))
        voxels += ill * 2 * np.exp(-np.square(grid - 1).sum(axis=0) / 4) + random.normal(0, 0.1, voxels.shape)
        gain, offset = SITES[site]
        nib.save(nib.Nifti1Image(np.float32(gain * voxels + offset), np.eye(4)), folder / f"{number}.nii.gz")
        rows.append({"file_name": f"{number}.nii.gz", "age": age, "sex": "FM"[number // 8 % 2], "site": site})
        rows[-1] |= {} if healthy else {"diagnosis": "patient" if ill else "control"}
    pd.DataFrame(rows).to_csv(folder / "metadata.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("volumes") / "healthy", 64, healthy=True)


def pretrain(data, output, **options):
    settings = {"objective": "contrastive", "pretrained": False, "warmup_epochs": 4, "cycles": 2}
    return soup_hub.train(dataset=data, output=output, **RUN | settings | options)


@pytest.fixture(scope="module")
def encoder(healthy):
    return pretrain(healthy, healthy.parent / "encoder")


def test_pretraining_lowers_the_loss_and_resumes_exactly(healthy, encoder, tmp_path):
    first = pretrain(healthy, tmp_path / "short", warmup_epochs=1, cycles=1).record.snapshots[0]
    assert encoder.record.snapshots[-1].train_loss < first.train_loss
    pretrain(healthy, tmp_path / "resumed", cycles=1)
    assert pretrain(healthy, tmp_path / "resumed").record.snapshots == encoder.record.snapshots


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_sites": ["west"]}, "would hold nothing out"),
        ({"age_column": "sex"}, "'sex' is not a number for 64 samples"),
        ({"image_size": 8, "voxel_size": 2.0}, "Give one of them"),
        ({"voxel_size": 0.001}, "do not suit a field of view of 12 x 12 x 12 mm"),
        ({"model": "test_resnet"}, "holds volumes"),
        ({"model": "densenet121_3d"}, "cannot train on inputs of"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_what_cannot_work_is_refused_first(healthy, tmp_path, options, message):
    with pytest.raises(soup_hub.SoupError, match=message):
        pretrain(healthy, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_encoder_is_no_ingredient(encoder, tmp_path):
    with pytest.raises(soup_hub.SoupError, match="label"):
        soup_hub.brew(encoder, write_scans(tmp_path / "clinic", 32), tmp_path / "soup")


def test_fine_tune_brew_and_reload(encoder, tmp_path, hub, capsys, monkeypatch):
    data, run, soup = write_scans(tmp_path / "clinic", 192), tmp_path / "run", tmp_path / "soup"
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in RUN.items()]
    train = ["train", *flags, "--dataset", data, "--encoder", encoder.folder, "--test-sites=west"]
    train += ["--stratify=age", "--stratify=sex", "--stratify=site"]
    assert exit_code([*train, "--output", tmp_path / "probe", "--warmup-epochs=0", "--cycles=1"]) == 0
    pretrained, start = weights(encoder, "cycle-002"), weights(tmp_path / "probe", "probe")
    assert {key for key in start if not torch.equal(start[key], pretrained[key])} == {
        "classifier.weight",
        "classifier.bias",
    }
    assert f"Loaded {len(start) - 2} tensors" in capsys.readouterr().err

    assert exit_code([*train, "--output", run, "--warmup-epochs=4", "--cycles=3"]) == 0
    cohort, stored = read_cohort(data), load_file(run / "samples.safetensors")
    west = cohort.take(cohort.column("site") == "west")
    assert set(stored["test"]) == set(west.ids)
    validation = cohort.take(np.isin(cohort.ids, stored["validation"]))
    assert abs((validation.column("sex") == "F").sum() - len(validation) / 2) <= 1

    assert exit_code(["brew", run, "--dataset", data, "--output", soup, "--top=3", "--push-to-hub=me/brains"]) == 0
    card = json.loads((soup / "soup.json").read_text())["evaluation"]
    assert (card["split"], card["samples"], card["status"]) == ("test", 48, "unverified")
    assert card["model"]["accuracy"] > 0.85
    capsys.readouterr()
    assert exit_code(["evaluate", "me/brains", "--dataset", data, "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["accuracy"], figures["samples"]) == (card["model"]["accuracy"], 48)

    files = [data / name for name in west.names]
    assert exit_code(["predict", soup, *files]) == 0
    rows = {row["file"]: row for row in csv.DictReader(io.StringIO(capsys.readouterr().out))}
    predicted = np.array([[float(rows[str(file)][name]) for name in west.label_names] for file in files])
    assert (predicted.argmax(axis=1) == west.labels).mean() == figures["accuracy"]
    read = python("-c", READER, *files, cwd=tmp_path)
    assert read.returncode == 0, read.stderr
    assert np.array(json.loads(read.stdout)) == pytest.approx(predicted, abs=1e-4)

    monkeypatch.chdir(soup)
    snippet, names = re.search(r"(?s)```python\n(.*?)```", (soup / "README.md").read_text())[1], {}
    exec(snippet.replace("scan.nii.gz", str(files[0])), names)
    assert names["probabilities"].numpy() == pytest.approx(predicted[0], abs=1e-4)
