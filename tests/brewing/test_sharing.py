"""Brewing from the Hub and onto it."""

import json
import shutil

import datasets
import pytest
import torch
from huggingface_hub import ModelCard
from safetensors.torch import load_file

import soup_hub
from soup_hub import SoupError
from tests.publishing.hub_folders import draw_nothing
from tests.support import files

TIMM_CARD = {"README.md": b"---\nlibrary_name: timm\nlicense: mit\n---\n"}


@pytest.fixture(autouse=True)
def no_figures(request, brewed, monkeypatch):
    """The shared soup is made first, and has its figures."""
    if request.function is not test_brewing_again_replaces_everything:
        draw_nothing(monkeypatch)


def outcomes(soup):
    return {item.name: item.rejection for item in soup.candidates}


def add_model(hub, repo, folder, **options):
    hub.add_repo(repo, files.contents(folder) | TIMM_CARD, **options)


def test_nothing_pushed_is_private(hub, clinic, run_a, run_b, stray_run, tmp_path):
    checkpoint = tmp_path / "ward-seven.pth"
    torch.save(files.weights(run_b / "cycle-002"), checkpoint)
    secret = files.foreign(run_b / "cycle-001", tmp_path / "secret", label_names=[f"PATIENT-{n}" for n in range(6)])
    add_model(hub, "lab/ward-seven-pilot", secret, private=True)
    hub.add_repo("lab/ward-seven-draft", TIMM_CARD, private=True)
    soup_hub.push(run_a, "me/a")
    sources = [run_a, stray_run, run_a / "cycle-001", checkpoint]
    options = {"model": run_a / "start", "author": "lab", "push_to_hub": "me/soup"}
    soup = soup_hub.brew(sources, clinic, tmp_path / "soup", method="uniform", unseen=True, **options)
    assert "PATIENT-0" in outcomes(soup)["lab/ward-seven-pilot"]  # the terminal still gets the reason

    private = [str(tmp_path.parent), "st-elsewhere", "run-a", "ward-seven", "scan-", "PATIENT", hub.token("me")]
    patients = load_file(run_a / "groups.safetensors")["trained"].numpy()
    for repo in ("me/a", "me/soup"):
        for commit in hub.commits(repo):
            pushed = b"".join([commit.title.encode(), *(n.encode() + data for n, data in commit.files.items())])
            assert [text for text in private if text.encode() in pushed] == []
            assert not any(patient.tobytes() in pushed for patient in patients)


def test_a_pushed_runs_card_names_its_repo(hub, run_a):
    soup_hub.push(run_a, "me/a")
    card = hub.files("me/a")["README.md"].decode()
    assert "OWNER/REPO" not in card
    assert all(text in card for text in ("--model me/a@start ", "hf-hub:me/a@cycle-003", "soup-hub brew me/a "))


def test_public_repos_work_without_hashes(hub, brewed, clinic, run_a, run_b, tmp_path):
    for run, repo in ((run_a, "me/a"), (run_b, "me/b")):
        soup_hub.push(run, repo, public=True)
    options = {"method": "uniform", "batchnorm": "refresh", "ensemble": True, "push_to_hub": "me/soup", "public": True}
    record = soup_hub.brew(["me/a", "me/b"], clinic, tmp_path / "soup", **options).record
    assert not any("samples.safetensors" in hub.files(repo) for repo in ("me/a", "me/b", "me/soup"))
    assert (record.digest, record.evaluation) == (brewed.record.digest, brewed.record.evaluation)
    metadata = ModelCard(hub.files("me/soup")["README.md"].decode()).data
    assert (set(metadata.base_model), metadata["base_model_relation"]) == ({"me/a", "me/b"}, "merge")

    hub.login("you")
    hub.add_repo("me/a", {files.WEIGHTS: b"a later commit, which the recipe does not pin"})
    assert {check.passed for check in soup_hub.verify("me/soup", dataset=clinic).checks} == {True}
    evaluation = soup_hub.evaluate("me/soup", clinic, split="all")
    assert (evaluation.status, evaluation.data_digest) == ("clean", record.evaluation.data_digest)
    # With one training image less the cut cannot be repeated, so nothing is known.
    gone = files.rows_of(clinic, run_a, "train")[0]["file_name"]
    rows = [row for row in files.table(clinic) if row["file_name"] != gone]
    changed = soup_hub.evaluate("me/soup", files.write_data(tmp_path / "data", rows, clinic))
    assert (changed.status, changed.ensemble is None) == ("unverified", False)


def test_a_public_soup_that_test_data_chose_is_not_clean_on_it(hub, clinic, run_a, tmp_path):
    data = files.write_split_data(tmp_path / "data", files.split_rows(clinic, run_a), clinic)
    soup_hub.push(run_a, "me/a")
    soup = soup_hub.brew("me/a", data, tmp_path / "soup", split="all", push_to_hub="me/soup", public=True)
    assert soup.record.evaluation.used_for_selection
    assert soup_hub.verify("me/soup", dataset=data)
    for model in (soup, "me/soup"):
        with pytest.raises(SoupError, match=r"test.*leaked"):
            soup_hub.evaluate(model, data)


def test_a_public_soup_verifies_when_a_losing_run_had_seen_test_samples(hub, clinic, run_a, run_b, tmp_path):
    loser = shutil.copytree(run_b, tmp_path / "loser")
    with files.editing(loser / "samples.safetensors") as hashes:
        hashes["trained"] = torch.cat([hashes["trained"], hashes["test"][:1]])
    with files.editing(loser / "cycle-001" / files.WEIGHTS) as state:
        state["fc.weight"].zero_()
    options = {"top": 1, "tau": 1, "push_to_hub": "me/soup", "public": True}
    record = soup_hub.brew([run_a, loser / "cycle-001"], clinic, tmp_path / "soup", **options).record
    assert (record.chosen[0].name[:7], record.evaluation.left_out) == ("local-1", 6)
    assert soup_hub.verify("me/soup", [run_a, loser], dataset=clinic)


def test_brewing_again_replaces_everything(hub, brewed, clinic, run_a, tmp_path):
    folder = shutil.copytree(brewed.folder, tmp_path / "soup")
    (folder / "roc.png").rename(folder / "old.png")
    with files.editing(folder / "soup.json") as record:
        record["figures"] = [name.replace("roc", "old") for name in record["figures"]]
    soup_hub.push(folder, "me/soup")
    before = hub.files("me/soup")

    soup_hub.brew(run_a, clinic, folder, top=2, batchnorm="average", push_to_hub="me/soup")
    after = hub.files("me/soup")
    assert len(hub.commits("me/soup")) == 2
    changed = {"old.png", "roc.png", "batchnorm.safetensors"}
    hashes = {"groups.safetensors", "samples.safetensors"}
    assert after.keys() == files.contents(folder).keys() - hashes == before.keys() ^ changed
    assert all(after[name] != before[name] for name in (files.WEIGHTS, "README.md", "soup.json", "diversity.png"))
    assert soup_hub.verify("me/soup", run_a)


def test_a_dry_run_discovers_without_downloading_weights(command, hub, brewed, clinic, run_a, run_b, tmp_path):
    for folder, repo in ((run_a, "me/a"), (run_b, "me/b"), (brewed.folder, "me/soup")):
        soup_hub.push(folder, repo)
    add_model(hub, "me/other", files.other_architecture(run_a / "start", tmp_path / "other"))
    add_model(hub, "me/target", files.foreign(run_a / "start", tmp_path / "target"))
    hub.log.clear()

    flags = ["--author", "me", "--dataset", clinic, "--output", tmp_path / "soup", "--push-to-hub", "me/target"]
    outcome = command("brew", "me/a", *flags, "--dry-run")
    assert [line.split()[0] for line in outcome.out.splitlines() if "@cycle" in line] == [
        *(f"me/a@cycle-00{n}" for n in (1, 2, 3)),
        *(f"me/b@cycle-00{n}" for n in (1, 2)),
    ]
    assert "Rejected me/other: another architecture: test_efficientnet, not test_resnet" in outcome.out
    assert "me/soup" not in outcome.out
    assert "me/target" not in outcome.out
    assert {request.status for request in hub.requests("GET .*/model.safetensors")} == {206}
    assert not hub.requests("POST|PUT")
    assert not (tmp_path / "soup").exists()
    assert len(soup_hub.brew(author="me", architecture="test_resnet.r160_in1k", dry_run=True).candidates) == 7


def test_faulty_repos_are_skipped_if_discovered_and_errors_if_named(hub, brewed, clinic, run_a, run_b, tmp_path):
    good, diverged = (files.foreign(run_b / name, tmp_path / name) for name in ("cycle-002", "cycle-001"))
    with files.editing(diverged / files.WEIGHTS) as state:
        state["fc.bias"][0] = torch.nan
    add_model(hub, "you/good", good)
    add_model(hub, "you/diverged", diverged)
    add_model(hub, "you/private", good, private=True)
    add_model(hub, "you/gated", good, gated=True)
    hub.add_repo("you/malformed", files.contents(good) | {"config.json": b"{"})
    hub.add_repo("you/pickle", {"config.json": (good / "config.json").read_bytes(), "pytorch_model.bin": b"."})
    hub.add_repo("you/future", files.contents(good) | {"run.json": json.dumps({"format_version": 99}).encode()})
    soup_hub.push(brewed.folder, "me/soup")
    faults = {
        "you/diverged": "holds NaN",
        "you/private": "private, deleted or misspelt",
        "you/deleted": "private, deleted or misspelt",
        "you/gated": "gated",
        "you/malformed": "config.json is malformed",
        "you/pickle": "pickles are not read",
        "you/future": "run.json has format_version 99",
    }
    hub.add_collection("you/team-1", ["you/good", "me/soup", *faults])

    soup = soup_hub.brew(run_a, clinic, tmp_path / "soup", collection="you/team-1", method="uniform", unseen=True)
    found = outcomes(soup)
    assert (found["you/good"], found["me/soup"]) == (None, "it is a soup")
    assert (len(soup.record.chosen), soup.record.evaluation.status, soup.record.license) == (4, "unverified", None)
    assert soup.record.known_licenses == ("mit",)
    assert soup_hub.verify(soup, run_a, dataset=clinic)
    for repo, reason in faults.items():
        assert reason in found[repo]
        with pytest.raises(SoupError, match=f"{repo}: .*{reason}"):
            soup_hub.brew([run_a, repo], clinic, tmp_path / "named", unseen=True)


def test_an_outage_or_a_local_fault_rejects_no_repo(hub, run_a, run_b, tmp_path, monkeypatch):
    add_model(hub, "you/good", files.foreign(run_b / "cycle-002", tmp_path / "good"))
    with hub.outage("you/good"), pytest.raises(SoupError, match="The Hub is unavailable"):
        soup_hub.brew(run_a, author="you", dry_run=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "good" / "config.json"))
    with pytest.raises(SoupError, match="failed on this machine"):
        soup_hub.brew(run_a, author="you", dry_run=True)


def test_a_hub_data_set_gives_its_name_and_licence(hub, brewed, clinic, run_a, tmp_path):
    rows = files.table(clinic)
    images = [{"bytes": (clinic / row["file_name"]).read_bytes(), "path": None} for row in rows]
    columns = {"image": images, **{key: [row[key] for row in rows] for key in ("label", "patient")}}
    datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()).to_parquet(tmp_path / "train.parquet")
    card = b"---\nlicense: cc-by-4.0\n---\n"
    hub.add_dataset("lab/tiles", {"README.md": card, "train.parquet": (tmp_path / "train.parquet").read_bytes()})

    soup = soup_hub.brew(run_a, "lab/tiles", tmp_path / "soup")
    metadata, evaluation = ModelCard.load(soup.folder / "README.md").data, soup.record.evaluation
    assert (metadata.datasets, metadata.license) == (["lab/tiles"], "cc-by-4.0")
    assert (evaluation.status, evaluation.data_digest) == ("clean", brewed.record.evaluation.data_digest)
