import json
import re

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from soup_hub.data.cohort import hash_bytes
from soup_hub.training import trials
from tests.federation.sites import LABELS, SITES, Team
from tests.training.runs import tiny_transformer

STEPS = "survey|start|round-00[12]|round-002-(votes|sums|scores|test)"


def secrets_of(team):
    """Paths, file names, patient ids, and each sample's and patient's hash in every spelling."""
    found = {str(team.root), str(team.data), "wards", "scan-", "PATIENT-", "metadata.csv", "exchange"}
    found = {each.encode() for each in found}
    for site in SITES:
        for name in ("samples", "groups"):
            stored = load_file(team.root / site / f"{name}.safetensors")
            for value in np.concatenate([stored[split].numpy() for split in ("train", "validation", "test")]).tolist():
                found |= {value.to_bytes(8, order) for order in ("big", "little")} | {b"%d" % value, b"%016x" % value}
        found |= {
            each.encode()
            for each in json.loads((team.root / site / "joined.json").read_text())["data"]["digests"].values()
        }
    return found


def leaks(secrets, contents):
    return [secret for content in set(contents) for secret in secrets if secret in content]


def test_only_the_listed_files_leave_and_no_byte_names_a_sample(done):
    exchange, secrets = done.root / "exchange", secrets_of(done)
    files = [file for file in exchange.rglob("*") if file.is_file()]
    assert len(files) == 3 * (8 + 4)
    for file in files:
        assert re.fullmatch(rf"[^/]+/({STEPS})/(manifest\.json|tensors\.safetensors)", str(file.relative_to(exchange)))
    assert leaks(secrets, [(done.root / "graz" / "samples.safetensors").read_bytes()])  # the search can find one
    assert not leaks(secrets, [file.read_bytes() for file in [*files, *(done.root / "graz" / "soup").iterdir()]])


def check_viennas_sums(team, step, model):
    folder, table = team.data / "vienna", pd.read_csv(team.data / "vienna" / "metadata.csv")
    ids = np.array([hash_bytes((folder / name).read_bytes()) for name in table.file_name], dtype=np.uint64)
    train = table[np.isin(ids, load_file(team.root / "vienna" / "samples.safetensors")["train"].numpy())]
    assert train.label.value_counts()["cyst"] == 1

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        images = torch.stack([transform(Image.open(folder / name).convert("RGB")) for name in train.file_name])
        features = model.eval().forward_head(model.forward_features(images), pre_logits=True).double()
    summed = torch.tensor([[label == name != "cyst" for label in train.label] for name in LABELS]).double()

    sent = load_file(team.file("vienna", step, "tensors.safetensors"))
    assert sent.keys() == {"features.sums", "features.squares"}
    torch.testing.assert_close(sent["features.sums"][0], summed @ features, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(sent["features.squares"][0], summed.sum(0) @ features**2, rtol=1e-3, atol=1e-3)
    counts = json.loads(team.file("vienna", step).read_text())["content"]["counts"]
    assert counts == summed.sum(1).tolist()


def test_sums_leave_out_a_class_of_few_patients_and_hold_no_matrix(done):
    model = timm.create_model(f"local-dir:{done.root / 'vienna' / 'soup'}", pretrained=True)
    model.load_state_dict(
        load_file(next((done.root / "vienna" / "computed").glob("round-002-????????????????-*"))), strict=False
    )
    check_viennas_sums(done, "round-002-sums", model)


def test_the_starts_sums_hold_every_image_whether_or_not_the_site_has_waited(site_data, tmp_path, monkeypatch):
    """The last site to join goes on at once, with its survey's features. Those are of a part of its images."""
    monkeypatch.setattr(trials, "_DEPTH_SAMPLES", 20)
    monkeypatch.setattr(trials, "_PROBE_SAMPLES", 40)
    base, sent = tiny_transformer(tmp_path / "base", depth=2), []
    train = {"image_size": 32, "depth": "full", "warp": 0, "dihedral": False, "precision": "float32"}
    for sites in (("graz", "vienna"), ("vienna", "graz")):
        (root := tmp_path / sites[0]).mkdir()
        places = {site: f"exchange/{site}" for site in sites}
        team = Team(root, site_data).agree(model=str(base), train=train, rounds=1, sites=places)
        team.finish(sites)
        model = timm.create_model(f"local-dir:{root / 'vienna' / 'soup'}", pretrained=True)
        model.load_state_dict(load_file(base / "model.safetensors"), strict=False)
        check_viennas_sums(team, "start", model)
        sent.append(team.model("graz"))
    assert sent[0] == sent[1]


def test_patients_count_and_not_images(team, tmp_path, command):
    table = pd.read_csv(team.data / "graz" / "metadata.csv")
    table["file_name"] = [str(team.data / "graz" / name) for name in table.file_name]
    table.loc[table.label == "cyst", "patient"] = [f"FEW-{row % 4}" for row in range((table.label == "cyst").sum())]
    table.to_csv(tmp_path / "few.csv", index=False)
    before = set(tmp_path.rglob("*"))
    outcome = command(*team.arguments("graz", "--dataset", tmp_path / "few.csv", "--dry-run"))
    assert outcome.code == 0
    assert re.search(r"cyst +\d\d +[1-4] +no", outcome.out)
    assert re.search(r"naevus +\d\d +\d\d +yes", outcome.out)
    assert "neither differential privacy nor secure aggregation" in outcome.out
    assert set(tmp_path.rglob("*")) == before


def test_the_dry_run_lists_all_that_is_sent(done, command):
    listed = command(*done.arguments("graz", "--dry-run")).out
    for folder in (done.root / "exchange" / "graz").iterdir():
        (line,) = (line for line in listed.splitlines() if folder.name in line.partition(" (")[0].split())
        assert sorted(re.search(r"\((.*?)\)", line)[1].split(", ")) == sorted(file.name for file in folder.iterdir())
