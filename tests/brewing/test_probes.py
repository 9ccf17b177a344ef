"""The metric that chooses, the linear probe, and what a card says of rare classes."""

import json
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score

import soup_hub
from soup_hub import SoupError
from soup_hub.report.auditing import card_mismatches
from tests.brewing.probes import ruin, with_probe
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files

QUICK = {"batchnorm": "average"}


@pytest.fixture(scope="module")
def ruined(run_a, run_b, tmp_path_factory):
    run = with_probe(run_a, run_b / "cycle-002", tmp_path_factory.mktemp("ruined") / "run")
    return ruin(run, ["cycle-001", "cycle-002", "cycle-003"])


@pytest.fixture(scope="module")
def won(ruined, clinic):
    return soup_hub.brew(ruined, clinic, ruined.parent / "soup", **QUICK)


def scored(model, data, rows, metric=balanced_accuracy_score, **options):
    truth = [files.label_names(model).index(row["label"]) for row in rows]
    return metric(truth, files.timm_probabilities(model, data, rows).argmax(1), **options)


def test_a_ruined_fine_tuning_loses_to_the_probe(won, ruined, clinic):
    record, card = won.record, (won.folder / "README.md").read_text()
    assert (record.probe_won, record.chosen, record.prevalence.assumed) == (True, (record.probe,), "equal")
    probe, shipped = files.weights(ruined / "probe"), files.weights(won.folder)
    assert all(shipped[key].equal(probe[key]) for key in probe if not key.startswith("fc."))
    validation, test = (files.rows_of(clinic, ruined, split) for split in ("validation", "test"))
    assert record.probe.score == pytest.approx(scored(ruined / "probe", clinic, validation))
    assert record.soup_score < 0.67
    assert record.evaluation.model.balanced_accuracy == pytest.approx(scored(ruined / "probe", clinic, test))
    assert record.evaluation.versus_probe.value == 0 < 0.25 < record.evaluation.versus_best_single.value
    assert card.index("The linear probe won") < card.index("Compared with") < card.index("equally common")
    assert {check.passed for check in soup_hub.verify(won, ruined, dataset=clinic).checks} == {True}
    for claim in (r"\*\*The linear probe won.*?\*\*", r"(?<=probe's balanced accuracy is )\d+", "equally"):
        assert list(card_mismatches(re.sub(claim, "1", card), record))


@pytest.mark.parametrize("name", ["@last", "/cycle-003"])
def test_a_named_snapshot_is_shipped_however_good_its_runs_probe(name, ruined, clinic, tmp_path):
    soup = soup_hub.brew(f"{ruined}{name}", clinic, tmp_path / "soup", **QUICK)
    assert soup.record.probe.score > soup.record.soup_score + 0.25
    assert [item.digest for item in soup.record.chosen] == [files.digest(ruined / "cycle-003" / files.WEIGHTS)]


def test_a_probe_that_won_is_rebuilt_from_the_hub(ruined, clinic, hub, tmp_path):
    soup_hub.push(ruined, "me/run")
    assert not soup_hub.brew("me/run@cycle-002", clinic, tmp_path / "named", **QUICK).record.probe_won
    soup = soup_hub.brew("me/run", clinic, tmp_path / "soup", push_to_hub="me/soup", **QUICK)
    assert (soup.record.probe_won, soup.record.probe.name) == (True, "me/run@probe")
    assert {check.passed for check in soup_hub.verify("me/soup", dataset=clinic).checks} == {True}


def test_what_was_asked_for_is_shipped_beside_the_probe(command, ruined, clinic, tmp_path):
    soup = tmp_path / "soup"
    flags = ["--top", 2, "--select-by", "f1", "--batchnorm", "average"]
    shown = command("brew", ruined, "--dataset", clinic, "--output", soup, *flags).out
    record, card = json.loads((soup / "soup.json").read_text()), (soup / "README.md").read_text()
    assert [item["coefficient"] for item in (*record["candidates"], record["probe"])] == [0.5, 0.5, None, None]
    validation, test = (files.rows_of(clinic, ruined, split) for split in ("validation", "test"))
    first = record["candidates"][0]
    model = ruined / first["name"].rpartition("/")[2]
    assert first["score"] == pytest.approx(scored(model, clinic, validation, f1_score, average="macro"))
    assert first["accuracy"] == pytest.approx(files.timm_figures(model, clinic, validation)[0])
    ours, probes = (scored(each, clinic, test, f1_score, average="macro") for each in (soup, ruined / "probe"))
    difference = record["evaluation"]["versus_probe"]
    assert (difference["metric"], difference["value"]) == ("f1", pytest.approx(ours - probes))
    assert difference["value"] < -0.25

    commonest = np.unique([row["label"] for row in test], return_counts=True)[1].max() / len(test)
    for text in (shown, card[: card.index("## Use it")]):
        assert re.search(rf"Never found: .*\(0 of .* has an accuracy of {commonest:.1%} .*\s+Compared with", text)
    assert soup_hub.verify(soup, ruined)
    (soup / "README.md").write_text(re.sub(r"\*\*Never found.*?\*\*", "", card))
    assert not soup_hub.verify(soup, ruined)

    figures = json.loads(command("evaluate", soup, "--dataset", clinic, "--json").out)
    assert (figures["select_by"], figures["versus_probe"], len(figures["never_found"])) == ("f1", difference, 2)
    assert figures["baseline"]["accuracy"] == pytest.approx(commonest)
    other = soup_hub.evaluate(soup, clinic, select_by="roc-auc")
    assert other.versus_probe.value == pytest.approx(other.model.roc_auc - other.probe.roc_auc)
    assert (other.versus_probe.metric, other.versus_probe.verdict) == ("roc-auc", None)
    measured = soup_hub.evaluate(soup, clinic, select_by="roc-auc", ingredient=ruined).versus_probe
    assert measured.interval.low < other.versus_probe.value < measured.interval.high


def test_the_best_probe_of_the_screened_runs_counts(ruined, run_a, stray_run, clinic, tmp_path):
    stray = with_probe(stray_run, run_a / "cycle-002", tmp_path / "stray")
    own = with_probe(run_a, ruined / "cycle-001", tmp_path / "own", balanced=False)
    record = soup_hub.brew([own, stray], clinic, tmp_path / "soup", **QUICK).record
    assert (record.probe.name, record.probe_won) == ("local-1/probe", False)
    labels = [row["label"] for row in files.rows_of(clinic, run_a, "train")]
    shares = [labels.count(name) / len(labels) for name in files.label_names(run_a / "start")]
    assert (record.prevalence.assumed, record.prevalence.shares) == ("training", pytest.approx(shares))

    again = with_probe(run_a, run_a / "cycle-001", tmp_path / "again")
    record = soup_hub.brew([own / "cycle-002", again / "cycle-003"], clinic, tmp_path / "soup", top=2, **QUICK).record
    assert (record.probe.name, record.prevalence.assumed) == ("local-2/probe", "unknown")


def test_a_probe_that_its_run_does_not_list_is_left_out(ruined, run_a, clinic, tmp_path, caplog):
    run = shutil.copytree(ruined, tmp_path / "run")
    shutil.copy(run_a / "cycle-003" / files.WEIGHTS, run / "probe")
    assert soup_hub.brew(run / "cycle-001", clinic, tmp_path / "soup", **QUICK).record.probe is None
    assert "not the probe that its run made" in caplog.text


def test_a_run_whose_cycles_were_deleted_has_no_snapshots(ruined, clinic, tmp_path):
    run = shutil.copytree(ruined, tmp_path / "run", ignore=shutil.ignore_patterns("cycle-*"))
    with pytest.raises(SoupError, match="no snapshots yet"):
        soup_hub.brew(run, clinic, tmp_path / "soup")
