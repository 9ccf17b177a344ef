"""Each way of tampering with a soup fails the check that is meant for it."""

import shutil

import pytest

import soup_hub
from soup_hub.report.cards import write_soup_card
from soup_hub.scoring import evaluator
from soup_hub.sources.loading import open_model
from soup_hub.store.files import parse_record
from soup_hub.store.soups import SoupRecord
from tests.brewing.rivals import STATISTICS
from tests.support import files


@pytest.fixture
def copy(brewed, tmp_path):
    return shutil.copytree(brewed.folder, tmp_path / "soup")


@pytest.fixture
def failed(command, copy, run_a, run_b):
    def verify(*flags):
        outcome = command("verify", copy, run_a, run_b, *flags)
        names = {line[9:].partition(",")[0] for line in outcome.out.splitlines() if ", FAILED:" in line}
        assert outcome.code == bool(names), outcome.err
        return names

    return verify


def cover_up(soup):
    with files.editing(soup / "soup.json") as record:
        record["digest"] = files.digest(soup / files.WEIGHTS)
        record["config_digest"] = files.digest(soup / "config.json")
        record["statistics_digest"] = files.digest(soup / STATISTICS)


def test_an_untouched_soup_passes_with_text_added_to_its_card(failed, copy, clinic):
    with (copy / "README.md").open("a") as card:
        card.write("\n## Thanks\n")
    assert failed() == failed("--dataset", clinic) == set()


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
    assert "BatchNorm statistics" in failed("--dataset", clinic)


def test_changed_statistics_of_an_ingredient(failed, copy, clinic):
    with files.editing(copy / STATISTICS) as statistics:
        statistics[next(key for key in statistics if key.endswith("/bn1.running_var"))] *= 1.1
    assert failed("--dataset", clinic) == {"Files"}
    cover_up(copy)
    assert "BatchNorm statistics" in failed("--dataset", clinic)
    (copy / STATISTICS).unlink()
    assert failed() == {"Files"}


def test_no_cache_of_passes_is_used(failed, clinic, monkeypatch):
    monkeypatch.delattr(evaluator, "load_cached")
    monkeypatch.delattr(evaluator, "store_cached")
    assert failed("--dataset", clinic) == set()


def test_a_changed_interval(failed, copy, clinic):
    with files.editing(copy / "soup.json") as record:
        record["evaluation"]["versus_best_single"]["interval"]["low"] += 0.05
    assert failed("--dataset", clinic) == {"Card", "Figures"}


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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("| Accuracy | ", "| Accuracy | 1"),
        ("| cyst | ", "| cyst | 1"),
        ("| Soup minus ensemble | ", "| Soup minus ensemble | 1"),
        ("| Best single | Ensemble |", "| Ensemble | Best single |"),
        ("Balanced accuracy is ", "Balanced accuracy is 1"),
        ("The figures are clean", "The figures are unverified"),
        ("Scored on the test split", "Scored on an external cohort"),
        (" value: ", " value: 1"),
        ("library_name: timm", "library_name: ["),
    ],
)
def test_a_changed_card(old, new, failed, copy):
    card = copy / "README.md"
    card.write_text(card.read_text().replace(old, new))
    assert failed() == {"Card"}


def test_a_reworded_card_passes(failed, copy):
    card = copy / "README.md"
    card.write_text(card.read_text().replace("Scored on", "Measured on").replace("| Accuracy |", "| Top-1 |"))
    assert failed() == set()


def test_changed_figures(failed, copy, clinic):
    with files.editing(copy / "soup.json") as record:
        record["evaluation"]["best_single"]["accuracy"] -= 0.05
    assert failed() == {"Card"}
    record = parse_record(SoupRecord, (copy / "soup.json").read_bytes())
    write_soup_card(copy, record, open_model(copy).config, [[1 / 6] * 6] * 6, range(6))
    assert failed() == set()
    assert failed("--dataset", clinic) == {"Figures"}


def test_a_changed_recipe(failed, copy):
    with files.editing(copy / "soup.json") as record:
        record["candidates"][0]["coefficient"] += 0.01
    assert failed() == {"Weights"}


def test_other_data(failed, brewed, clinic, run_a, run_b, tmp_path):
    gone = files.rows_of(clinic, run_a, "test")[0]["file_name"]
    rows = [row for row in files.table(clinic) if row["file_name"] != gone]
    assert failed("--dataset", files.write_data(tmp_path / "data", rows, clinic)) == {"Data"}
    told = repr(soup_hub.verify(brewed, [run_a, run_b], dataset=tmp_path / "data"))
    assert "matches its recipe" in told and "--dataset" in told


def test_a_missing_ingredient_is_named(command, brewed, run_a):
    outcome = command("verify", brewed.folder, run_a)
    assert outcome.code == 1
    assert "No SOURCE holds the weights of local-2/cycle-00" in outcome.err
