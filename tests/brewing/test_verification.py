"""Each way of tampering with a soup fails the check that is meant for it."""

import re
import shutil

import pytest

import soup_hub
from soup_hub.report.cards import write_soup_card
from soup_hub.scoring import evaluator
from soup_hub.sources.loading import open_model
from soup_hub.store.files import parse_record
from soup_hub.store.soups import SoupRecord
from tests.brewing.compared import STATISTICS
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files


@pytest.fixture
def copy(brewed, tmp_path):
    return shutil.copytree(brewed.folder, tmp_path / "soup")


@pytest.fixture
def failed(copy, run_a, run_b):
    def verify(dataset=None):
        return {
            check.name
            for check in soup_hub.verify(copy, [run_a, run_b], dataset=dataset).checks
            if check.passed is False
        }

    return verify


def cover_up(soup):
    with files.editing(soup / "soup.json") as record:
        record["digest"] = files.digest(soup / files.WEIGHTS)
        record["config_digest"] = files.digest(soup / "config.json")
        record["statistics_digest"] = files.digest(soup / STATISTICS)


def test_an_untouched_soup_passes_without_any_cache_and_with_text_added_to_its_card(failed, copy, clinic, monkeypatch):
    monkeypatch.delattr(evaluator, "load_cached")
    monkeypatch.delattr(evaluator, "store_cached")
    with (copy / "README.md").open("a") as card:
        card.write("\n## Thanks\n")
    assert failed(clinic) == set()


def test_what_needs_data_is_not_reported_as_checked(brewed, run_a, run_b):
    checks = soup_hub.verify(brewed, [run_a, run_b]).checks
    assert {check.name for check in checks if check.passed is None} == {"BatchNorm statistics", "Figures"}


def test_changed_weights(failed, copy):
    with files.editing(copy / files.WEIGHTS) as state:
        state["fc.bias"][0] += 1e-6
    assert failed() == {"Files", "Weights"}
    cover_up(copy)
    assert failed() == {"Weights"}


def test_changed_batchnorm_statistics(failed, copy, clinic):
    with files.editing(copy / files.WEIGHTS) as state:
        state["bn1.running_var"] *= 1.1
    cover_up(copy)
    assert "BatchNorm statistics" in failed(clinic)


def test_changed_statistics_of_an_ingredient(failed, copy, clinic):
    with files.editing(copy / STATISTICS) as statistics:
        statistics[next(key for key in statistics if key.endswith("/bn1.running_var"))] *= 1.1
    assert failed(clinic) == {"Files"}
    cover_up(copy)
    assert "BatchNorm statistics" in failed(clinic)
    (copy / STATISTICS).unlink()
    assert failed() == {"Files"}


def test_a_changed_interval(failed, copy, clinic):
    with files.editing(copy / "soup.json") as record:
        record["evaluation"]["versus_best_single"]["interval"]["low"] += 0.05
    assert failed(clinic) == {"Card", "Figures"}


@pytest.mark.parametrize(
    ("change", "check"),
    [
        (lambda config: config["label_names"].reverse(), "Weights"),
        (lambda config: config["pretrained_cfg"].update(mean=[0, 0, 0]), "Config"),
    ],
    ids=["labels", "mean"],
)
def test_a_changed_config(change, check, failed, copy):
    with files.editing(copy / "config.json") as config:
        change(config)
    assert "Files" in failed()
    cover_up(copy)
    assert check in failed()


@pytest.mark.parametrize(("old", "new"), [(r"\d+\.\d%", "12.3%"), (" value: ", " value: 1"), ("name: timm", "name: [")])
def test_a_changed_card(old, new, failed, copy):
    card = copy / "README.md"
    card.write_text(re.sub(old, new, card.read_text()))
    assert failed() == {"Card"}


def test_changed_figures(failed, copy, clinic):
    with files.editing(copy / "soup.json") as record:
        record["evaluation"]["best_single"]["accuracy"] -= 0.05
    assert failed() == {"Card"}
    record = parse_record(SoupRecord, (copy / "soup.json").read_bytes())
    write_soup_card(copy, record, open_model(copy).config, [[1 / 6] * 6] * 6, range(6))
    assert failed() == set()
    assert failed(clinic) == {"Figures"}


def test_a_changed_recipe(failed, copy, command, run_a, run_b):
    assert command("verify", copy, run_a, run_b).code == 0
    with files.editing(copy / "soup.json") as record:
        record["candidates"][0]["coefficient"] += 0.01
    assert failed() == {"Weights"}
    assert command("verify", copy, run_a, run_b).code == 1


def test_other_data(brewed, clinic, run_a, run_b, tmp_path):
    gone = files.rows_of(clinic, run_a, "test")[0]["file_name"]
    rows = [row for row in files.table(clinic) if row["file_name"] != gone]
    verification = soup_hub.verify(brewed, [run_a, run_b], dataset=files.write_data(tmp_path / "data", rows, clinic))
    assert {check.name for check in verification.checks if not check.passed} == {"Data"}
    assert "--dataset" in repr(verification)


def test_a_missing_ingredient_is_named(command, brewed, run_a):
    outcome = command("verify", brewed.folder, run_a)
    assert outcome.code == 1
    assert "SOURCE" in outcome.err and "local-2/cycle-00" in outcome.err
