"""Every release's run and soup verify, score the same, brew, extend and push."""

import json
import re
import shutil
from pathlib import Path

import pytest

import soup_hub
from tests.stored.releases import FORMAT_1, FORMAT_2
from tests.support import files

POINT_FIGURES = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc", "loss", "calibration_error")


@pytest.fixture(autouse=True, params=[FORMAT_1, FORMAT_2], ids=["0.1.0", "0.2.0"])
def release(request, tmp_path, monkeypatch):
    request.param.unpack(tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param


@pytest.mark.parametrize("relicensed", [False, True])
def test_the_soup_verifies(relicensed, hub):
    if relicensed:  # which writes its record in today's format
        soup_hub.push("soup", "me/soup", license="cc0-1.0")
    verification = soup_hub.verify("soup", "run", dataset="data")
    passed = {check.name for check in verification.checks if check.passed}
    assert passed >= {"Files", "Weights", "Config", "Card", "Data", "BatchNorm statistics", "Figures"}
    assert verification


def test_a_changed_figure_on_its_card_is_found():
    card = Path("soup/README.md")
    card.write_text(re.sub(r"\| Accuracy \| [\d.]+%", "| Accuracy | 97.2%", card.read_text()))
    assert [check.name for check in soup_hub.verify("soup", "run").checks if check.passed is False] == ["Card"]


def test_the_soup_scores_the_same(release, command):
    then = release.evaluation
    now = json.loads(command("evaluate", "soup", "--dataset", "data", "--json").out)
    assert now.keys() >= then.keys()
    for key in ("samples", "data_digest", "status", "group_column", "groups", "left_out", "confusion"):
        assert now[key] == then[key]
    assert [now[key] for key in POINT_FIGURES] == pytest.approx([then[key] for key in POINT_FIGURES], abs=1e-4)


def test_the_run_scores_what_it_recorded():
    first, *_, last = json.loads(Path("run/run.json").read_text())["snapshots"]
    for snapshot in (first, last):
        evaluation = soup_hub.evaluate(f"run@{snapshot['name']}", "data", split="validation")
        assert (evaluation.samples, evaluation.status) == (36, "clean")
        measured = evaluation.model.accuracy, evaluation.model.loss
        assert measured == pytest.approx((snapshot["accuracy"], snapshot["loss"]), abs=1e-4)


def test_the_run_brews_the_same_soup(release, caplog):
    soup = soup_hub.brew("run", "data", "again", method="uniform", batchnorm="average")
    assert "Scoring its run again" not in caplog.text
    assert soup.record.digest == release.averaged
    then = json.loads(Path("soup/soup.json").read_text())["evaluation"]
    assert (soup.record.evaluation.data_digest, soup.record.evaluation.status) == (then["data_digest"], "clean")


def test_the_run_extends(release):
    before = {file: files.digest(file) for file in Path("run").glob("*/model.safetensors")}
    run = soup_hub.train("test_resnet", "data", "run", **release.training | {"cycles": 4})
    assert {file: files.digest(file) for file in before} == before
    added = run.record.snapshots[-1]
    assert added.name == "cycle-004"
    # Another processor's kernels round differently.
    assert (added.epoch, added.train_loss, added.loss) == pytest.approx(release.extended, abs=0.01)


@pytest.mark.parametrize("name", ["run", "soup"])
def test_they_push_and_open_from_the_hub(name, hub):
    soup_hub.push(name, f"me/{name}")
    local, pushed = (soup_hub.evaluate(model, "data") for model in (name, f"hf-hub:me/{name}"))
    assert (pushed.model.confusion, pushed.status) == (local.model.confusion, "clean")


def test_a_public_run_takes_a_new_licence_after_its_last_snapshot_is_deleted(hub):
    soup_hub.push("run", "me/run", public=True)
    shutil.rmtree("run/cycle-003")
    soup_hub.push("run", "me/run", public=True, license="cc0-1.0")
    assert json.loads(hub.files("me/run")["run.json"])["license"] == "cc0-1.0"
