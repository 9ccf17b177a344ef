import json

import nibabel
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from huggingface_hub import ModelCard
from PIL import Image
from safetensors.torch import load_file
from timm.models._hub import save_for_hf

import soup_hub
from soup_hub.data.cohort import hash_bytes
from soup_hub.errors import SoupError
from soup_hub.federation.site_folder import SiteFolder
from tests.digits import write_digits
from tests.federation.sites import LABELS, SITES, TRAIN
from tests.training.runs import tiny_transformer


def record(team, site=SITES[0]):
    return json.loads((team.root / site / "soup" / "joint.json").read_text())


def test_every_site_ends_with_the_same_plain_model_and_the_card_has_its_counts(done):
    assert len({done.model(site) for site in SITES}) == 1
    model = timm.create_model(f"local-dir:{done.root / 'graz' / 'soup'}", pretrained=True).eval()
    assert model.pretrained_cfg["label_names"] == LABELS
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    samples, right = np.zeros((2, len(LABELS)), dtype=int)
    for site in record(done)["sites"]:
        folder, table = done.data / site["name"], pd.read_csv(done.data / site["name"] / "metadata.csv")
        ids = [hash_bytes((folder / name).read_bytes()) for name in table.file_name]
        test = table[
            np.isin(
                np.array(ids, dtype=np.uint64),
                load_file(done.root / site["name"] / "samples.safetensors")["test"].numpy(),
            )
        ]
        with torch.no_grad():
            called = model(
                torch.stack([transform(Image.open(folder / name).convert("RGB")) for name in test.file_name])
            )
        labels = np.array([LABELS.index(label) for label in test.label])
        own = np.bincount(labels, minlength=4), np.bincount(labels, called.argmax(1).numpy() == labels, 4).astype(int)
        assert (site["test"]["samples"], site["test"]["right"]) == tuple(each.tolist() for each in own)
        assert site["test"]["patients"] == test.patient.nunique()
        samples, right = samples + own[0], right + own[1]
    score = np.mean(right / samples)
    assert score > 0.7
    card = ModelCard.load(done.root / "graz" / "soup" / "README.md")
    assert {each.metric_type: each.metric_value for each in card.data.eval_results}[
        "balanced_accuracy"
    ] == pytest.approx(score)
    for words in (f"Balanced accuracy is {score:.1%}", "shared between sites cannot be checked", "a\\|b", *SITES):
        assert words in card.text


def test_in_a_rounds_soup_each_class_has_the_same_say(done):
    counts = [json.loads(done.file(site, "round-001").read_text())["content"]["samples"] for site in sorted(SITES)]
    assert counts[sorted(SITES).index("vienna")][LABELS.index("cyst")] == 1
    totals = [sum(column) for column in zip(*counts, strict=True)]
    shares = [sum(count * (1 / (4 * total)) for count, total in zip(own, totals, strict=True)) for own in counts]
    assert sum(shares) == pytest.approx(1)
    (file,) = (done.root / "vienna" / "computed").glob("round-001-*")
    sent = [load_file(done.file(site, "round-001", "tensors.safetensors")) for site in sorted(SITES)]
    for key, tensor in load_file(file).items():
        assert tensor.equal(sum(state[key].double() * share for state, share in zip(sent, shares, strict=True)).float())


def test_no_wait_says_for_whom_and_ends_well(midway, command):
    outcome = command(*midway.arguments("graz", "--no-wait"))
    assert (outcome.code, outcome.out.splitlines()[0]) == (0, "Round 1 of 2: waiting for vienna.")
    assert not (midway.root / "graz" / "soup").exists()
    with pytest.raises(SoupError, match="not finished"):
        soup_hub.predict(midway.root / "graz", midway.data / "graz")


def test_a_finished_site_changes_nothing_and_needs_no_data(finished, command):
    card = finished.root / "graz" / "soup" / "README.md"
    card.write_text(card.read_text() + "\nOur ethics vote.\n")
    files = [file for folder in ("exchange", "graz/soup") for file in (finished.root / folder).rglob("*.*")]
    before = [file.read_bytes() for file in files]
    outcome = command(*finished.arguments("graz", "--dataset", finished.root / "gone", "--verbose"))
    assert outcome.code == 0
    assert "Joint model of 3 sites after 2 rounds" in outcome.out
    assert [file.read_bytes() for file in files] == before


def test_evaluate_scores_only_the_sites_own_test_split(done):
    (site,) = (each for each in record(done)["sites"] if each["name"] == "graz")
    found = soup_hub.evaluate(done.root / "graz", done.data / "graz")
    assert (found.split, found.status, found.samples) == ("test", "unverified", sum(site["test"]["samples"]))
    assert found.model.accuracy == pytest.approx(sum(site["test"]["right"]) / found.samples)


def test_a_site_can_compare_with_training_alone(finished):
    result = finished.go("vienna", alone=True)
    (site,) = (each for each in result.record.sites if each.name == "vienna")
    alone = soup_hub.evaluate(finished.root / "vienna" / "alone" / "soup", finished.data / "vienna")
    assert result.alone.alone == pytest.approx(alone.model.balanced_accuracy)
    assert result.alone.joint == pytest.approx(result.to_pandas().set_index("site").balanced_accuracy["vienna"])
    assert result.alone.samples == sum(site.test.samples)
    assert "Joining against training alone" in repr(result)


def test_rounds_are_added_while_one_site_leaves_and_another_joins(finished, tmp_path):
    before, sent = finished.model("graz"), finished.file("graz", "round-002").read_bytes()
    late = write_digits(tmp_path / "late", samples=40, names=LABELS[:1], skip=130)  # one class, and no patients
    sites = {site: f"exchange/{site}" for site in SITES} | {"oslo": {"at": "exchange/oslo", "from": 3}}
    finished.agree(rounds=3, sites=sites | {"vienna": {"at": "exchange/vienna", "until": 2}})
    for _ in range(6):
        results = [finished.go(site) for site in SITES] + [finished.go("oslo", dataset=late)]
    assert all(result.finished for result in results)
    assert len({finished.model(site) for site in (*SITES, "oslo")} - {before}) == 1
    assert finished.file("graz", "round-002").read_bytes() == sent
    assert not finished.file("vienna", "round-003").exists()
    assert not finished.file("oslo", "survey").exists()
    spans = {each.name: (each.first, each.last, bool(each.test)) for each in results[0].record.sites}
    assert (spans["oslo"], spans["vienna"], spans["graz"]) == ((3, 3, True), (1, 2, False), (1, 3, True))
    (kept,) = (finished.root / "graz").glob("soup.kept-*")
    assert (kept / "model.safetensors").read_bytes() == before[0]
    assert soup_hub.verify(kept).ok
    assert soup_hub.verify(finished.root / "oslo" / "soup").ok


def test_a_site_that_fails_to_send_can_be_dropped_from_that_round(midway):
    midway.go("vienna"), midway.file("vienna", "round-002").unlink(), midway.go("graz"), midway.go(SITES[1])
    assert midway.go("graz").waiting_for == ("vienna",)
    sites = {site: f"exchange/{site}" for site in SITES} | {"vienna": {"at": "exchange/vienna", "until": 1}}
    midway.agree(sites=sites).finish(SITES[:2])
    assert midway.model("graz") == midway.model(SITES[1])


def test_verify_rebuilds_it_from_the_exchange(finished, command):
    soup = finished.root / "graz" / "soup"
    assert [check.passed for check in soup_hub.verify(soup, finished.plan).checks] == [True] * 5
    index = record(finished)
    index["sites"][0]["test"]["right"] = [0] * 4
    (soup / "joint.json").write_text(json.dumps(index))
    assert {check.name for check in soup_hub.verify(soup, finished.plan).checks if not check.passed} == {
        "Figures",
        "Card",
    }

    finished.forge("vienna", "round-001", lambda state: {key: each * 1.0001 for key, each in state.items()})
    outcome = command("verify", soup, finished.plan)
    assert outcome.code == 1
    assert "another message of vienna" in outcome.out
    with pytest.raises(SoupError, match="Add the plan"):
        soup_hub.verify(soup.rename(finished.root / "moved"))


def test_a_pretrained_transformer_gets_one_input_depth_and_rate(team, tmp_path):
    """The sites' images differ in size and in bits, and so would their own choices."""
    tiny_transformer(tmp_path / "base")
    train = {key: TRAIN[key] for key in ("batch_size", "cycle_epochs")}
    team.agree(model="base", train=train, rounds=1, sites={site: f"exchange/{site}" for site in SITES[::2]})
    data = team.data
    team.data = tmp_path / "deep"
    for site, white in zip(SITES[::2], (1000, 4000), strict=True):
        for file in (data / site).rglob("*.*"):
            (target := team.data / file.relative_to(data)).parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".png":
                Image.fromarray((np.asarray(Image.open(file)) / 255 * white).astype(np.uint16)).save(target)
            else:
                target.write_bytes(file.read_bytes())
    first, _ = team.finish(SITES[::2])
    assert team.model("graz") == team.model("vienna")
    config = json.loads(team.model("graz")[1])
    assert (config["soup_hub"]["intensity_scale"]["integer"], config["model_args"]["depth"]) == (4095, 4)
    start, sent = (load_file(team.file("graz", step, "tensors.safetensors")) for step in ("start", "round-001"))
    assert {"head.weight", "norm.weight"} <= sent.keys() < start.keys()
    assert not any(key.startswith(("patch_embed", "pos_embed", "blocks.0.")) for key in sent)  # they are frozen
    assert load_file(team.file("vienna", "start", "tensors.safetensors")).keys() == {
        "features.sums",
        "features.squares",
    }
    assert first.record.round_scores[0] > 1 / len(LABELS)
    assert SiteFolder(team.root / "graz").extras(1)["level"] is None  # no site has a bias of its own


@pytest.mark.parametrize(
    ("model", "train"),
    [
        ("test_resnet", {"freeze_backbone": True}),
        ("test_resnet", {"recipe": "paper", "cycles": 2, "freeze_blocks": 1}),
        ("test_resnet", {}),
        ("deit_tiny_distilled_patch16_224", {}),
    ],
)
def test_other_kinds_of_model_and_training(team, model, train):
    arguments = {"img_size": 32, "depth": 1} if "deit" in model else {}
    save_for_hf(
        timm.create_model(model, **arguments), team.root / "base", model_args=arguments, safe_serialization=True
    )
    sites = {site: f"exchange/{site}" for site in SITES[::2]}
    team.agree(model="base", train={"image_size": 32, "cycle_epochs": 1} | train, rounds=1, sites=sites).finish(
        SITES[::2]
    )
    assert team.model("graz") == team.model("vienna")
    sent = load_file(team.file("graz", "round-001", "tensors.safetensors"))
    assert (sent.keys() == {"fc.weight", "fc.bias"}) == ("freeze_backbone" in train)
    assert "bn1.running_mean" not in sent
    assert any("running" in key for key in sent) == ("recipe" in train)  # the default recipe keeps the statistics


def test_scans_of_other_voxel_sizes_get_one_grid(team, tmp_path):
    team.data, random = tmp_path / "scans", np.random.default_rng(0)
    for site, side, count in (("graz", 12, 20), ("vienna", 16, 12)):
        for number in range(count):
            (folder := team.data / site / LABELS[number % 2]).mkdir(parents=True, exist_ok=True)
            voxels = random.normal(size=(side,) * 3).astype(np.float32)
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([48 / side] * 3 + [1])), folder / f"{number}.nii")
    train = {"pretrained": False, "warmup_epochs": 0, "cycle_epochs": 1}
    sites = {site: f"exchange/{site}" for site in SITES[::2]}
    team.agree(model="densenet_tiny_3d", train=train, rounds=1, sites=sites).finish(SITES[::2])
    assert team.model("graz") == team.model("vienna")
    assert json.loads(team.model("vienna")[1])["soup_hub"]["voxel_size"] == [4, 4, 4]
