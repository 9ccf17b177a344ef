"""Thresholds, temperatures, subgroups and the page of mistakes, from a brew to the Hub."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import log_loss, recall_score

import soup_hub
from soup_hub import SoupError
from soup_hub.report import class_figures
from soup_hub.report.auditing import card_mismatches
from tests.report.pages import warnings
from tests.report.samples import blocks
from tests.support import files
from tests.support.fixtures import NAMES
from tests.training.runs import ROOT

ILL, WELL = "<ill>", "well"
QUICK = {"batchnorm": "average", "method": "uniform"}


@pytest.fixture(scope="module")
def ward(clinic, run_a, tmp_path_factory):
    """Data of two classes, one label a patient and many labels wrong; and two overconfident models of it."""
    folder, rows = tmp_path_factory.mktemp("ward"), []
    for number, row in enumerate(sorted(files.table(clinic), key=lambda row: row["label"] in NAMES[:3])[150:450]):
        patient = number // 2
        ill = (row["label"] in NAMES[:3]) != (patient % 7 == 0)
        split, site = ("validation", "test")[patient % 2], ("Sankt-Olav", "Ullevaal")[patient % 3 == 0]
        rows.append(row | {"label": ILL if ill else WELL, "patient": f"P{patient}", "split": split, "clinic": site})
    data = files.write_data(folder / "data", rows, clinic, columns=("file_name", "label", "patient", "split", "clinic"))
    ill = [name in NAMES[:3] for name in files.label_names(run_a / "start")]
    models = []
    for name in ("cycle-002", "cycle-003"):
        models.append(files.foreign(run_a / name, folder / name, num_classes=2, label_names=[ILL, WELL]))
        with files.editing(models[-1] / files.WEIGHTS) as state:
            for key in ("fc.weight", "fc.bias"):
                state[key] = 4 * state[key].new_tensor([ill, [not each for each in ill]]) @ state[key]
    return data, models


@pytest.fixture(scope="module")
def soup(ward):
    data, models = ward
    folder = data.parent / "soup"
    options = {"positive": "<ILL>", "sensitivity": 0.9, "subgroup": "Clinic", "mistakes": folder / "mistakes.html"}
    return soup_hub.brew(models, data, folder, **QUICK, **options)


def scored(model, data, split):
    rows = [row for row in files.table(data) if row["split"] == split]
    return np.array([row["label"] == ILL for row in rows]), files.timm_probabilities(model, data, rows)[:, 0], rows


def test_plain_timm_gives_the_calibrated_probabilities_and_the_thresholds_figures(soup, ward):
    (data, models), record = ward, soup.record
    evaluation, members = record.evaluation, [files.weights(model)["fc.weight"] for model in models]
    assert record.temperature > 2
    assert (files.weights(soup.folder)["fc.weight"] * record.temperature).allclose(sum(members) / 2, atol=1e-5)
    ill, ours, rows = scored(soup.folder, data, "test")
    assert evaluation.model.loss == pytest.approx(log_loss(ill, ours), abs=1e-4)
    best = models[int(record.best_single[-1]) - 1]
    assert evaluation.best_single.loss < log_loss(ill, scored(best, data, "test")[1]) / 2

    ill_there, there, _ = scored(soup.folder, data, "validation")
    assert 0.9 <= recall_score(ill_there, there >= record.threshold.value) < 0.93
    (found,) = evaluation.clinical.images.at_threshold.findings
    called = ours >= record.threshold.value
    assert (found.sensitivity, found.specificity) == (recall_score(ill, called), recall_score(~ill, ~called))
    assert evaluation.clinical.patients.arg_max.right == sum((ours.reshape(-1, 2).mean(1) > 0.5) == ill[::2])
    there = np.array([row["clinic"] == "Ullevaal" for row in rows])
    assert evaluation.clinical.subgroups[1].at_threshold.right == sum((called == ill)[there])
    assert {check.passed for check in soup_hub.verify(soup, models, dataset=data).checks} == {True}


@pytest.mark.parametrize(
    "claim",
    [
        r"(?<=sensitivity is )\d+",
        r"(?<=pooled images, )\d+",
        r"(?<=is at least 0\.)\d+",
        r"(?<=A temperature of )\d+",
        r"(?<=Patients, threshold \| )\d+",
        r"(?<=\| Threshold \| &lt;ill&gt; \| )\d+",
    ],
)
def test_a_changed_clinical_figure_is_found(claim, soup):
    card, count = re.subn(claim, "1", (soup.folder / "README.md").read_text(), count=1)
    assert count and list(card_mismatches(card, soup.record))


@pytest.mark.parametrize("split", ["test", "validation"])
def test_plots_and_mistakes_show_the_thresholds_decisions(split, soup, ward, tmp_path, monkeypatch):
    drawn, outputs = [], {"predictions": tmp_path / "rows.csv", "mistakes": tmp_path / "page.html"}
    monkeypatch.setattr(class_figures, "confusion_figure", lambda file, counts, *rest: drawn.append(counts))
    for name in ("roc_figure", "precision_recall_figure", "reliability_figure"):
        monkeypatch.setattr(class_figures, name, lambda *arguments: None)
    images = soup_hub.evaluate(soup, ward[0], split=split, plots=tmp_path / "plots", **outputs).clinical.images
    table = pd.read_csv(outputs["predictions"])
    assert (table.label == table.predicted).sum() == images.arg_max.right != images.at_threshold.right
    assert np.trace(drawn[0]) == images.at_threshold.right
    assert f"{len(table) - images.at_threshold.right} mistakes" in outputs["mistakes"].read_text()


def test_a_changed_temperature_or_threshold_fails_verify(soup, ward, tmp_path):
    copy = shutil.copytree(soup.folder, tmp_path / "soup")
    with files.editing(copy / "soup.json") as record:
        record["temperature"], record["threshold"]["value"] = 1, 0.99
    failed = {check.name for check in soup_hub.verify(copy, ward[1], dataset=ward[0]).checks if check.passed is False}
    assert failed == {"Weights", "Card", "Figures"}


def test_neither_subgroups_nor_mistakes_are_pushed(soup, hub):
    assert "scan-" in (soup.folder / "mistakes.html").read_text()
    soup_hub.push(soup, "me/soup")
    pushed = hub.files("me/soup")
    assert {"precision-recall.png", "reliability.png"} <= pushed.keys()
    assert not re.search(
        rb"Ullevaal|Sankt|\bclinic\b|scan-\d|mistakes", b" ".join([*pushed.values(), str([*pushed]).encode()])
    )


def test_evaluate_uses_the_stored_threshold_or_picks_one_on_other_samples(command, soup, ward, tmp_path):
    data, before, stated = ward[0], files.contents(soup.folder), soup.record.evaluation.clinical
    flags = ["--dataset", data, "--subgroup", "clinic"]
    figures = json.loads(command("evaluate", soup.folder, *flags, "--json").out)["clinical"]
    assert (figures["threshold"], figures["by_fold"]) == (stated.threshold.model_dump(), False)
    assert [each["at_threshold"]["right"] for each in figures["subgroups"]] == [
        each.at_threshold.right for each in stated.subgroups
    ]
    outputs = ["--plots", tmp_path / "out", "--mistakes", tmp_path / "out" / "page.html"]
    shown = command("evaluate", soup.folder, *flags, "--sensitivity", 0.9, *outputs, "--verbose").out
    assert all(text in shown for text in (f"at least {stated.threshold.value}.", "Ullevaal", "depend on prevalence"))
    assert {"roc.png", "reliability.png", "page.html"} <= files.contents(tmp_path / "out").keys()
    assert soup_hub.evaluate(soup, data, split="validation").clinical.by_fold
    assert soup_hub.evaluate(soup, data, positive=WELL).clinical.threshold is None
    only_test = [row for row in files.table(data) if row["split"] == "test"]
    external = soup_hub.evaluate(soup, files.write_split_data(tmp_path / "data", only_test, data), sensitivity=0.5)
    assert (external.clinical.by_fold, external.clinical.threshold.sensitivity) == (True, 0.5)
    assert files.contents(soup.folder) == before


def test_without_a_test_split_nothing_is_reported_where_it_was_fitted(soup, ward, tmp_path):
    (data, models), output = ward, shutil.copytree(soup.folder, tmp_path / "soup")
    record = soup_hub.brew(models, data, output, split="all", positive=ILL, sensitivity=0.9, **QUICK).record
    assert (record.temperature, set(record.rival_temperatures.values())) == (1, {1})
    assert record.evaluation.clinical.by_fold
    assert "picked on the other folds" in (output / "README.md").read_text()
    assert "earlier soup" in (output / "mistakes.html").read_text()
    assert soup_hub.verify(output, models, dataset=data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.9}, "--positive"),
        ({"sensitivity": 95, "positive": ILL}, "sensitivity"),
        ({"positive": "sick"}, "--positive sick"),
        ({"subgroup": "sex"}, "column.*sex"),
        ({"mistakes": "roc.png"}, r"--mistakes.*\.html"),
    ],
)
def test_bad_options_are_refused_before_the_work(options, message, ward, tmp_path, passes):
    with pytest.raises(SoupError, match=message):
        soup_hub.brew(ward[1], ward[0], tmp_path / "soup", **options)
    assert not passes


def test_a_finding_can_be_one_class_of_many(brewed, clinic):
    found = soup_hub.evaluate(brewed, clinic, positive="cyst")
    (finding,) = found.clinical.images.arg_max.findings
    truth = [row["label"] for row in files.rows_of(clinic, brewed.folder, "test")]
    assert (finding.label, finding.samples, finding.sensitivity) == ("cyst", truth.count("cyst"), 1)


def test_predict_and_the_snippet_decide_by_the_threshold_and_patients_are_pooled(soup, ward, tmp_path, monkeypatch):
    (_, ours, rows), rule = scored(soup.folder, ward[0], "test"), soup.record.threshold.value
    tiles = [tmp_path / f"{row['patient']}_{number}.png" for number, row in enumerate(rows)]
    for row, tile in zip(rows, tiles, strict=True):
        shutil.copy(ward[0] / row["file_name"], tile)
    expected = np.where(ours >= rule, ILL, WELL)
    assert list(soup_hub.predict(soup, tiles).labels) == expected.tolist()

    tiles[0].write_bytes(b"broken")
    found = soup_hub.predict(soup, tiles, group_pattern=r"^P\d+")
    pooled = np.where(ours.reshape(-1, 2).mean(1) >= rule, ILL, WELL)
    diagnoses = dict(zip((row["patient"] for row in rows[::2]), [None, *pooled[1:]], strict=True))
    assert (found.header[0], dict(zip(found.files, found.labels, strict=True))) == ("patient", diagnoses)

    card, printed = (soup.folder / "README.md").read_text(), []
    row = np.flatnonzero((ours >= rule) != (ours >= 0.5))[-1]
    monkeypatch.chdir(soup.folder)
    exec(blocks(card, "python")[0].replace("image.png", str(tiles[row])), {"print": printed.append})
    assert printed == [expected[row]]
    assert list(card_mismatches(card.replace("threshold = 0.", "threshold = 0.9"), soup.record))


def test_an_export_holds_the_threshold_or_says_that_it_cannot(soup, ward, command, tmp_path, monkeypatch, capsys):
    written = soup_hub.export(soup, "onnx", tmp_path / "soup-onnx")
    metadata = onnxruntime.InferenceSession(written.files[0]).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["threshold"]) == json.loads((soup.folder / "soup.json").read_text())["threshold"]
    assert (warnings(written), "holds the soup's threshold" in repr(written)) == (["", "", ""], True)

    data = ward[0]
    _, chances, rows = scored(soup.folder, data, "test")
    row = rows[np.flatnonzero((chances >= soup.record.threshold.value) & (chances < 0.5))[0]]  # the arg max says well
    shutil.copy(data / row["file_name"], tmp_path / "tile.png")
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    exec(blocks((ROOT / "docs" / "export.md").read_text(), "python")[0], {})
    assert capsys.readouterr().out == f"{ILL}\n"

    advice = f"call a patch {ILL} where that probability is at least {soup.record.threshold.value!r}"
    written = soup_hub.export(soup, "wsinfer", tmp_path, spacing=0.5, patch_size=32)
    assert [advice in each for each in warnings(written)] == [True] * 3
    flags = ["--format", "wsinfer", "--output", tmp_path / "again", "--spacing", 0.5, "--patch-size", 32]
    assert advice in command("export", soup.folder, *flags).err


def test_the_clinical_figures_as_frames(soup):
    clinical, frame = soup.record.evaluation.clinical, soup.to_pandas("clinical").set_index(["unit", "decision"])
    (found,), row = clinical.patients.at_threshold.findings, frame.loc["patients", "threshold"]
    assert (row["ppv"], row["specificity_low"]) == (found.ppv, found.intervals["specificity"].low)
    frame = soup.to_pandas("subgroups").set_index(["value", "decision"])
    assert frame.loc["Ullevaal", "threshold"]["right"] == clinical.subgroups[1].at_threshold.right
