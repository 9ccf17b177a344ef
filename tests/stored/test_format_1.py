"""What is particular to the run and the soup that 0.1.0 wrote."""

import json
from pathlib import Path

import pytest
import torch

import soup_hub
from tests.stored.releases import FORMAT_1
from tests.support import files


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    FORMAT_1.unpack(tmp_path)
    monkeypatch.chdir(tmp_path)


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
