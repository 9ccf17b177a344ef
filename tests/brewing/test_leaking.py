"""Leaks, from the training record to the figures."""

import shutil

import pytest

import soup_hub
from soup_hub import SoupError
from tests.digits import quick_train
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files


@pytest.fixture
def pulled(run_a, tmp_path):
    """A run as the Hub has it: without patient ids."""
    return shutil.copytree(run_a, tmp_path / "pulled", ignore=shutil.ignore_patterns("groups.*", ".*"))


@pytest.mark.parametrize("changed", [False, True], ids=["same images", "images added and deleted"])
def test_a_leaked_test_split_is_refused(changed, clinic, other_clinic, run_a, tmp_path):
    swapped = {"train": "test", "test": "train", "validation": "validation"}
    rows = [row | {"split": swapped[row["split"]]} for row in files.split_rows(clinic, run_a)]
    if changed:
        rows = rows[::2] + [row | {"split": "train", "patient": "NEW"} for row in files.table(other_clinic)[:20]]
    data = files.write_split_data(tmp_path / "data", rows, clinic, other_clinic)
    with pytest.raises(SoupError, match=f"test.*leaked.*{run_a}"):
        soup_hub.brew(run_a, data, tmp_path / "soup")
    with pytest.raises(SoupError, match=r"test.*leaked"):
        soup_hub.evaluate(run_a, data)


def test_kept_leaks_are_marked(clinic, run_a, tmp_path):
    rows = files.split_rows(clinic, run_a)
    moved = next(row["patient"] for row in rows if row["split"] == "train")
    rows = [row | {"split": "test"} if row["patient"] == moved else row for row in rows]
    data = files.write_split_data(tmp_path / "data", rows, clinic)
    careful = soup_hub.evaluate(run_a, data)
    assert (careful.status, careful.left_out) == ("clean", 6)
    soup = soup_hub.brew(run_a, data, tmp_path / "soup", top=1, keep_leaked=True)
    assert (soup.record.evaluation.status, soup.record.evaluation.samples) == ("leaked", careful.samples + 6)
    assert "Accuracy (leaked)" in (soup.folder / "README.md").read_text()
    assert soup_hub.verify(soup, run_a, dataset=data)


def test_the_split_survives_added_and_deleted_images(clinic, other_clinic, run_a, tmp_path):
    rows = files.split_rows(clinic, run_a)[7:]
    patients = {row["split"]: row["patient"] for row in rows}
    new = files.table(other_clinic)
    added = [new[0] | {"patient": patients["train"]}, new[1] | {"patient": patients["test"], "split": "test"}]
    data = files.write_data(tmp_path / "data", rows + added, clinic, other_clinic)
    test = [row for row in rows + added if row.get("split") == "test"]
    soup = soup_hub.brew(run_a, data, tmp_path / "soup", top=1)
    evaluation = soup.record.evaluation
    # The new test image could be a deleted training image, saved again.
    assert (evaluation.status, evaluation.samples, evaluation.left_out) == ("unverified", len(test), 0)
    assert soup_hub.evaluate(run_a, files.write_data(tmp_path / "fewer", rows, clinic)).status == "clean"
    whole = files.write_data(tmp_path / "more", files.table(clinic) + added, clinic, other_clinic)
    assert soup_hub.evaluate(run_a, whole).status == "clean"
    assert evaluation.model.loss == pytest.approx(files.timm_figures(soup.folder, data, test)[1], abs=1e-4)


def test_a_patient_whose_training_images_are_gone_is_never_clean(clinic, other_clinic, run_a, pulled, tmp_path):
    rows = files.rows_of(clinic, run_a, "test")
    only_test = files.write_split_data(tmp_path / "test", rows, clinic)
    assert soup_hub.evaluate(pulled, only_test).status == "clean"

    patient = files.rows_of(clinic, run_a, "train")[0]["patient"]
    rows.append(files.table(other_clinic)[0] | {"patient": patient, "split": "test"})
    data = files.write_split_data(tmp_path / "data", rows, clinic, other_clinic)
    with_ids, without = soup_hub.evaluate(run_a, data), soup_hub.evaluate(pulled, data)
    assert (with_ids.status, with_ids.left_out) == ("clean", 1)
    assert without.status == "unverified"


def test_a_run_on_another_split_takes_its_samples_out_of_scoring(clinic, run_a, tmp_path):
    other = quick_train(clinic, tmp_path / "other", split_seed=5, warmup_epochs=0, cycles=1, probe=False).folder
    seen = {row["file_name"] for row in files.rows_of(clinic, other, "train")}
    unseen = [
        row for row in files.split_rows(clinic, run_a) if row["split"] != "train" and row["file_name"] not in seen
    ]
    evaluation = soup_hub.evaluate([run_a, other], clinic, split="all")
    assert (evaluation.samples, evaluation.left_out) == (len(unseen), 600 - len(unseen))


def test_an_unrelated_cohort_with_the_same_patient_ids_can_be_brewed_on(other_clinic, run_a, tmp_path):
    evaluation = soup_hub.brew(run_a, other_clinic, tmp_path / "soup", top=1).record.evaluation
    assert (evaluation.status, evaluation.left_out) == ("unverified", 0)


def test_repeating_the_split_seed_keeps_the_runs_fold(clinic, tmp_path):
    """A run's card passes --split-seed, and knows no flag for folds."""
    run = quick_train(
        clinic, tmp_path / "run", split_seed=3, folds=4, fold=1, warmup_epochs=0, cycles=1, probe=False
    ).folder
    evaluation = soup_hub.evaluate(run, clinic, split_seed=3)
    assert (evaluation.samples, evaluation.left_out) == (len(files.rows_of(clinic, run, "test")), 0)


def test_weights_saved_over_a_recorded_model_are_unverified(brewed, clinic, pulled, stray_run, tmp_path):
    soup = shutil.copytree(brewed.folder, tmp_path / "soup")
    for model, folder in ((soup, soup), (pulled, pulled / "cycle-003")):
        assert soup_hub.evaluate(model, clinic).status == "clean"
        shutil.copy(stray_run / "cycle-001" / files.WEIGHTS, folder)
        evaluation = soup_hub.evaluate(model, clinic)
        assert (evaluation.status, evaluation.best_single) == ("unverified", None)


def test_samples_that_chose_a_model_are_left_out_or_called_optimistic(brewed, clinic, run_a):
    test = len(files.rows_of(clinic, run_a, "test"))
    for model in (brewed, f"{run_a}@best"):
        assert soup_hub.evaluate(model, clinic, split="validation").used_for_selection
        assert soup_hub.evaluate(model, clinic, split="all").samples == test
    assert not soup_hub.evaluate(f"{run_a}@last", clinic, split="validation").used_for_selection
