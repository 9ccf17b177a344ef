"""What is particular to the run and the soup that 0.1.0 wrote."""

import json
from pathlib import Path

import pytest

import soup_hub
from tests.stored.releases import FORMAT_1
from tests.support import files


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    FORMAT_1.unpack(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_its_intervals_and_verdict_are_called_old_and_its_point_figures_are_checked():
    checks = soup_hub.verify("soup", "run", dataset="data").checks
    assert {check.name for check in checks if check.passed is None} == {"Intervals and verdict", "Status"}
    with files.editing(Path("soup/soup.json")) as record:
        record["evaluation"]["best_single"]["loss"] += 0.05
    assert "Figures" in {
        check.name for check in soup_hub.verify("soup", "run", dataset="data").checks if check.passed is False
    }


def test_a_soup_that_alone_was_refreshed_is_compared_with_nothing(caplog):
    assert soup_hub.evaluate("soup", "data").versus_best_single is None
    assert soup_hub.evaluate("soup", "data", ingredient="run").versus_best_single is None
    assert "Brew it again" in caplog.text


def test_one_without_a_refresh_is_compared_anew_and_not_by_its_card():
    with files.editing(Path("soup/soup.json")) as record:
        record["batchnorm"] = "average"
    assert soup_hub.evaluate("soup", "data").ensemble is None
    anew = soup_hub.evaluate("soup", "data", ingredient="run")
    assert anew.ensemble.loss == pytest.approx(record["evaluation"]["ensemble"]["loss"], abs=1e-4)
    assert anew.versus_ensemble.interval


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
