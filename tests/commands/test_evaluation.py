import csv
import json
import shutil

import numpy as np
import pytest

import soup_hub
from soup_hub import SoupError
from tests.brewing.compared import as_compared
from tests.digits import quick_train, write_digits
from tests.support import files


def test_json_has_plain_timms_figures_beside_the_cards(command, brewed, clinic, run_a):
    rows = files.rows_of(clinic, run_a, "test")
    figures = json.loads(command("evaluate", brewed.folder, "--dataset", clinic, "--json").out)
    assert (figures["samples"], figures["status"]) == (len(rows), "clean")
    expected = files.timm_figures(brewed.folder, clinic, rows)
    assert (figures["accuracy"], figures["loss"]) == pytest.approx(expected, abs=1e-4)
    assert figures["ensemble"]["loss"] == brewed.record.evaluation.ensemble.loss


def test_predictions_have_one_row_a_sample(brewed, clinic, run_a, tmp_path):
    file, names = tmp_path / "predictions.csv", files.label_names(brewed.folder)
    rows = sorted(files.rows_of(clinic, run_a, "test"), key=lambda row: row["file_name"])
    soup_hub.evaluate(brewed, clinic, predictions=file)
    header, *written = ([cell.removeprefix("'") for cell in row] for row in csv.reader(file.read_text().splitlines()))
    expected = files.timm_probabilities(brewed.folder, clinic, rows)
    assert header == ["file", "label", "predicted", "patient", *names]
    assert [row[:4] for row in written] == [
        [row["file_name"], row["label"], names[best], row["patient"]]
        for row, best in zip(rows, expected.argmax(1), strict=True)
    ]
    assert np.array([row[4:] for row in written], float) == pytest.approx(expected, abs=1e-4)
    assert ",=1+1" not in file.read_text()


def test_predictions_replace_only_predictions(brewed, clinic, tmp_path):
    table = shutil.copy(clinic / "metadata.csv", tmp_path)
    with pytest.raises(SoupError, match="holds something other than predictions"):
        soup_hub.evaluate(brewed, clinic, predictions=table)


def test_an_unseen_cohort_is_scored_whole_and_side_by_side(command, brewed, other_clinic, run_a, run_b, tmp_path):
    alone = soup_hub.evaluate(brewed, other_clinic)
    assert (alone.split, alone.samples, alone.left_out, alone.status) == ("all", 90, 0, "unverified")
    assert alone.best_single is alone.ensemble is alone.versus_best_single is None

    rows, names = files.table(other_clinic), files.label_names(brewed.folder)
    members = [files.timm_probabilities(model, other_clinic, rows) for model in as_compared(brewed, tmp_path).values()]
    both = soup_hub.evaluate(brewed, other_clinic, ingredient=[run_a, run_b])
    expected = files.accuracy_and_loss(np.mean(members, axis=0), rows, names)
    assert (both.ensemble.accuracy, both.ensemble.loss) == pytest.approx(expected, abs=1e-4)
    assert both.versus_best_single.value == pytest.approx(both.model.accuracy - both.best_single.accuracy)
    shown = command("evaluate", brewed.folder, "--dataset", other_clinic, "--ingredient", run_a, "--ingredient", run_b)
    assert all(text in shown.out for text in ("best single ingredient", "on unverified figures"))


def test_the_cards_comparison_is_not_reused_for_other_predictions(brewed, clinic, tmp_path):
    soup = shutil.copytree(brewed.folder, tmp_path / "soup")
    with files.editing(soup / "config.json") as config:
        config["label_names"].reverse()
    evaluation = soup_hub.evaluate(soup, clinic)
    assert evaluation.model.accuracy < 0.2
    assert evaluation.versus_best_single is None


def test_a_missing_class_and_unlabelled_rows_shift_nothing(command, brewed, other_clinic, tmp_path):
    missing = files.label_names(brewed.folder)[0]
    rows = [row for row in files.table(other_clinic) if row["label"] != missing]
    data = files.write_data(tmp_path / "data", [row | {"label": "-1"} for row in rows[:5]] + rows[5:], other_clinic)
    evaluation = soup_hub.evaluate(brewed, data)
    assert (evaluation.samples, evaluation.unlabelled, evaluation.missing_classes) == (len(rows) - 5, 5, (missing,))
    expected = files.timm_figures(brewed.folder, data, rows[5:])
    assert (evaluation.model.accuracy, evaluation.model.loss) == pytest.approx(expected, abs=1e-4)
    assert f"so untested: {missing}." in command("evaluate", brewed.folder, "--dataset", data).out


def test_few_patients_give_no_interval(brewed, other_clinic, run_a, run_b, tmp_path):
    rows = [row for row in files.table(other_clinic) if row["patient"] < "PATIENT-009"]
    data = files.write_data(tmp_path / "data", rows, other_clinic)
    evaluation = soup_hub.evaluate(brewed, data, ingredient=[run_a, run_b])
    assert (evaluation.groups, evaluation.model.intervals, evaluation.versus_best_single.verdict) == (9, {}, None)


def test_ensembles_of_other_architectures_and_label_orders(other_clinic, run_a, stray_run, tmp_path):
    rows, names = files.table(other_clinic), files.label_names(run_a / "start")
    models = [
        run_a / "cycle-003",
        files.foreign(stray_run / "cycle-002", tmp_path / "reversed", reverse=True, mean=[0.3] * 3),
        files.other_architecture(run_a / "start", tmp_path / "other"),
    ]
    members = np.stack([files.timm_probabilities(model, other_clinic, rows) for model in models])
    members[1] = members[1, :, ::-1].copy()
    mean = soup_hub.evaluate(models, other_clinic).model
    assert (mean.accuracy, mean.loss) == pytest.approx(files.accuracy_and_loss(members.mean(0), rows, names), abs=1e-4)

    votes = np.eye(len(names))[members.argmax(2)].mean(0)
    images = [other_clinic / row["file_name"] for row in rows]
    assert soup_hub.predict(models, images, combine="vote").probabilities == pytest.approx(votes, abs=1e-3)
    expected, _ = files.accuracy_and_loss(votes + 1e-6 * members.mean(0), rows, names)
    assert soup_hub.evaluate(models, other_clinic, combine="vote").model.accuracy == expected


def test_labels_that_do_not_match_are_refused(other_clinic, run_a, tmp_path):
    odd = files.foreign(run_a / "start", tmp_path / "odd", label_names=list("uvwxyz"))
    with pytest.raises(SoupError, match="has the labels u, v, w"):
        soup_hub.evaluate([run_a, odd], other_clinic)
    with pytest.raises(SoupError, match="The data has classes that the model lacks"):
        soup_hub.evaluate(odd, other_clinic)


def test_one_shared_image_does_not_make_a_cohort_the_models_own(tmp_path):
    run = quick_train(write_digits(tmp_path / "own", samples=60, names="ab"), tmp_path / "run", cycles=1)
    other = write_digits(tmp_path / "other", samples=100, names="ab", skip=59)
    result = soup_hub.evaluate(run, other)
    assert (result.split, result.samples + result.left_out, result.status) == ("all", 100, "unverified")
