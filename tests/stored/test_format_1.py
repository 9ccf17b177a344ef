"""A run and a soup that 0.1.0 wrote must open, whole, in every later release. Never write these files again.

`format-1.zip` holds `data/` (360 of scikit-learn's digits, given to made-up patients), `run/` and `soup/`, from the
options in `TRAINING` and `brew --method uniform --batchnorm refresh`. `format-1-evaluate.json` is what 0.1.0's
`evaluate --json` printed for that soup.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import soup_hub
from tests.support import files

HERE = Path(__file__).parent
TRAINING = {
    "pretrained": False,
    "model_args": {"channels": [4, 4, 4, 8], "stem_width": 4},
    "image_size": 32,
    "lr": 0.01,
    "warmup_epochs": 3,
    "cycles": 3,
    "cycle_epochs": 1,
    "dihedral": False,
    "randaugment_ops": 0,
}
POINT_FIGURES = ("accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc", "loss", "calibration_error")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / "format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path)


def test_the_soup_verifies():
    passed = {check.name for check in soup_hub.verify("soup", "run", dataset="data").checks if check.passed}
    assert passed >= {"Files", "Weights", "Config", "Card", "Data", "BatchNorm statistics", "Figures"}
    assert soup_hub.verify("soup", "run", dataset="data")


def test_a_changed_figure_on_its_card_is_found():
    card = Path("soup/README.md")
    card.write_text(card.read_text().replace("| Accuracy | 91.7%", "| Accuracy | 97.2%"))
    assert [check.name for check in soup_hub.verify("soup", "run").checks if check.passed is False] == ["Card"]


def test_the_soup_scores_the_same(command):
    then = json.loads((HERE / "format-1-evaluate.json").read_text())
    now = json.loads(command("evaluate", "soup", "--dataset", "data", "--json").out)
    assert now.keys() >= then.keys()
    for key in ("samples", "data_digest", "status", "group_column", "groups", "left_out", "confusion"):
        assert now[key] == then[key]
    assert [now[key] for key in POINT_FIGURES] == pytest.approx([then[key] for key in POINT_FIGURES], abs=1e-4)


def test_its_intervals_and_verdict_are_called_old_and_its_point_figures_are_checked():
    (unchecked,) = (check for check in soup_hub.verify("soup", "run", dataset="data").checks if check.passed is None)
    assert (unchecked.name, "the old way" in unchecked.detail) == ("Intervals and verdict", True)
    with files.editing(Path("soup/soup.json")) as record:
        record["evaluation"]["best_single"]["loss"] += 0.05
    assert "Figures" in {
        check.name for check in soup_hub.verify("soup", "run", dataset="data").checks if check.passed is False
    }


def test_its_unfair_comparison_is_made_anew_or_not_at_all(tmp_path, caplog):
    assert soup_hub.evaluate("soup", "data").versus_best_single is None
    again = soup_hub.brew(
        "run", "data", "again", method="uniform", batchnorm="refresh", select_by="accuracy"
    ).record.evaluation
    anew = soup_hub.evaluate("soup", "data", ingredient="run")
    assert anew.versus_best_single == again.versus_best_single
    assert (anew.best_single.loss, anew.ensemble.loss) == pytest.approx((again.best_single.loss, again.ensemble.loss))

    data = Path("data")
    only_test = files.write_split_data(tmp_path / "test", files.rows_of(data, Path("run"), "test"), data)
    assert soup_hub.evaluate("soup", only_test, ingredient="run").versus_best_single is None
    assert "Brew it again for a fair comparison" in caplog.text


def test_a_comparison_without_a_refresh_keeps_its_point_figures_alone():
    with files.editing(Path("soup/soup.json")) as record:
        record["batchnorm"] = "average"
    evaluation = soup_hub.evaluate("soup", "data")
    assert evaluation.versus_ensemble.model_dump() == {
        "metric": "accuracy",
        "value": record["evaluation"]["versus_ensemble"]["value"],
        "interval": None,
        "verdict": None,
    }
    assert (evaluation.ensemble.loss, evaluation.ensemble.intervals) == (record["evaluation"]["ensemble"]["loss"], {})


def test_its_pushed_card_claims_nothing_new(hub):
    soup_hub.push("soup", "me/soup")
    card = hub.files("me/soup")["README.md"].decode()
    assert all(text in card for text in ("intervals and verdict the old way", "Only the soup had a refresh"))
    assert not any(text in card for text in ("count patients", "by one rule", "Refreshed BatchNorm statistics:"))
    assert soup_hub.verify("me/soup", "run")


def test_the_run_scores_what_it_recorded():
    for snapshot in json.loads(Path("run/run.json").read_text())["snapshots"]:
        evaluation = soup_hub.evaluate(f"run@{snapshot['name']}", "data", split="validation")
        assert (evaluation.samples, evaluation.status) == (36, "clean")
        measured = evaluation.model.accuracy, evaluation.model.loss
        assert measured == pytest.approx((snapshot["accuracy"], snapshot["loss"]), abs=1e-4)


def test_the_run_brews_the_same_soup(caplog):
    soup = soup_hub.brew("run", "data", "again", method="uniform", batchnorm="average")
    assert "Scoring its run again" not in caplog.text
    assert soup.record.digest == "e2d01211caf2e702f99b50a82f13b48ca0dc9ef081eacead5d8abb62761492db"
    then = json.loads(Path("soup/soup.json").read_text())["evaluation"]
    assert (soup.record.evaluation.data_digest, soup.record.evaluation.status) == (then["data_digest"], "clean")


def test_the_run_extends():
    before = {file: files.digest(file) for file in Path("run").glob("*/model.safetensors")}
    run = soup_hub.train("test_resnet", "data", "run", **TRAINING | {"cycles": 4})
    assert {file: files.digest(file) for file in before} == before
    added = run.record.snapshots[-1]
    assert (added.name, added.epoch) == ("cycle-004", 7)
    # What 0.1.0 reached from here. Another processor's kernels round differently.
    assert (added.train_loss, added.loss) == pytest.approx((0.3027, 0.2667), abs=0.01)


@pytest.mark.parametrize("name", ["run", "soup"])
def test_they_push_and_open_from_the_hub(name, hub):
    soup_hub.push(name, f"me/{name}")
    local, pushed = (soup_hub.evaluate(model, "data") for model in (name, f"hf-hub:me/{name}"))
    assert (pushed.model.confusion, pushed.status) == (local.model.confusion, "clean")


@pytest.mark.parametrize("name", ["run", "soup"])
def test_patient_ids_that_became_classes_are_not_published(name, hub):
    for file in Path(name).rglob("config.json"):
        config = json.loads(file.read_text())
        config["label_names"] = [f"patient_{n}" for n in range(config["num_classes"])]
        file.write_text(json.dumps(config))
    with pytest.raises(soup_hub.SoupError, match="look like patient ids"):
        soup_hub.push(name, "me/model", public=True)
    assert not hub.repos
    soup_hub.push(name, "me/model", public=True, share_hashes=True)
    assert "config.json" in hub.commits("me/model")[-1].files


def test_a_public_run_takes_a_new_licence_after_its_last_snapshot_is_deleted(hub):
    soup_hub.push("run", "me/run", public=True)
    shutil.rmtree("run/cycle-003")
    soup_hub.push("run", "me/run", public=True, license="mit")
    assert json.loads(hub.files("me/run")["run.json"])["license"] == "mit"


def test_checkpoints_that_are_now_read_otherwise_are_named_as_the_cause():
    state, file = files.weights(Path("run/cycle-003")), "cropped.pth"
    torch.save({"state_dict": state, "hyper_parameters": {"crop_size": 32, "resize_size": 36}}, file)
    with files.editing(Path("soup/soup.json")) as record:
        record["history_complete"] = False
        next(item for item in record["candidates"] if item["name"].endswith("003"))["digest"] = files.digest(Path(file))
    checks = {check.name: check for check in soup_hub.verify("soup", ["run", file]).checks}
    assert (checks["Weights"].passed, checks["Config"].passed) == (True, False)
    assert "0.1.0 made this soup" in checks["Checkpoints"].detail

    torch.save(state | {"head.weight": state["fc.weight"] + 1}, file)
    with pytest.raises(soup_hub.SoupError, match=r"(?s)two heads.*0\.1\.0 made this soup"):
        soup_hub.verify("soup", ["run", file])
