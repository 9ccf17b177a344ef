"""What is particular to the soup and the cross-validation that 0.2.0 wrote."""

import json
import shutil
from pathlib import Path

import pytest

import soup_hub
from tests.stored.releases import FOLDS, FORMAT_2
from tests.support import files


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    FORMAT_2.unpack(tmp_path)
    monkeypatch.chdir(tmp_path)


def pooled():
    return json.loads(Path("folds/soup/soup.json").read_text())["evaluation"]["model"]


def test_the_soup_decides_by_its_threshold():
    clinical = soup_hub.evaluate("soup", "data").clinical
    assert (clinical.threshold.positive, clinical.threshold.value) == ("eight", 0.13)
    assert (clinical.images.arg_max.right, clinical.images.at_threshold.right) == (32, 28)


def test_the_cards_differences_are_repeated_without_their_narrow_intervals():
    stated = json.loads(Path("soup/soup.json").read_text())["evaluation"]["versus_best_single"]
    repeated = soup_hub.evaluate("soup", "data").versus_best_single
    assert (repeated.value, repeated.interval, repeated.verdict) == (stated["value"], None, None)


def test_the_cross_validation_verifies():
    verification = soup_hub.verify("folds/soup", "folds", dataset="data")
    assert verification
    assert {check.name for check in verification.checks if check.passed} >= {"Weights", "Config", "Card", "Figures"}


def test_a_finished_cross_validation_is_not_trained_again():
    before = {file: files.digest(file) for file in Path("folds").glob("*-*/*/model.safetensors")}
    then = pooled()
    now = soup_hub.cross_validate("base", "data", "folds", **FOLDS).evaluation.model
    assert {file: files.digest(file) for file in before} == before
    assert (now.accuracy, now.loss) == pytest.approx((then["accuracy"], then["loss"]), abs=1e-4)


def test_an_unfinished_cross_validation_goes_on_with_its_own_preprocessing():
    then, config = pooled(), Path("folds/soup/config.json").read_text()
    for folder in ("soup", "all-patients", "fold-2"):
        shutil.rmtree(Path("folds", folder))
    result = soup_hub.cross_validate("base", "data", "folds", keep_snapshots=True, **FOLDS)
    for model in ("soup", "fold-2/cycle-002", "all-patients/cycle-002"):
        now = json.loads(Path("folds", model, "config.json").read_text())
        assert now["pretrained_cfg"] == json.loads(config)["pretrained_cfg"]
    assert result.evaluation.model.accuracy == pytest.approx(then["accuracy"], abs=0.05)


def test_the_cross_validated_model_pushes_and_verifies_from_the_hub(hub):
    soup_hub.push("folds", "me/soup")
    assert soup_hub.verify("me/soup", "folds")
