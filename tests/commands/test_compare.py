import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import soup_hub
from soup_hub import SoupError
from tests.cross_validation.cohorts import brief, write_cohort
from tests.digits import quick_train
from tests.tasks.cases import CASES


def test_the_figures_are_evaluates_and_the_difference_is_paired(brewed, clinic, command, tmp_path):
    weak = quick_train(
        clinic, tmp_path / "vit", "test_vit", pretrained=False, cycles=1, warmup_epochs=0, lr=1e-5
    ).folder
    result = command(
        "compare", brewed.folder, weak, "--dataset", clinic, "--json", "--predictions", tmp_path / "rows.csv"
    )
    found, alone = json.loads(result.out), json.loads(command("evaluate", weak, "--dataset", clinic, "--json").out)
    assert found["models"][1] == alone | {"name": str(weak)}
    (difference,) = found["differences"]
    assert (difference["first"], difference["second"], difference["better"]) == (
        str(brewed.folder),
        str(weak),
        str(brewed.folder),
    )
    assert difference["value"] == pytest.approx(found["models"][0]["balanced_accuracy"] - alone["balanced_accuracy"])
    assert 0 < difference["interval"]["low"] < difference["value"] < difference["interval"]["high"]
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert balanced_accuracy_score(rows.label, rows.iloc[:, 3]) == pytest.approx(alone["balanced_accuracy"])
    assert [each["file"] for each in found["disagreements"]] == [*rows.file[rows.iloc[:, 2] != rows.iloc[:, 3]]]
    text = command("compare", weak, brewed.folder, "--dataset", clinic, "--predictions", tmp_path / "rows.csv").out
    assert f"{brewed.folder} is better" in text and f"disagree on {len(found['disagreements'])} of" in text


def test_models_of_other_splits_meet_only_where_neither_has_been(run_a, clinic, tmp_path):
    other = quick_train(clinic, tmp_path / "other", cycles=1, warmup_epochs=0, folds=3, split_seed=5).folder
    tested = [set(soup_hub.split(clinic, **cut).test.files) for cut in ({}, {"folds": 3, "split_seed": 5})]
    for models, own in (([run_a, other], tested[0]), ([other, run_a], tested[1])):
        result = soup_hub.compare(models, clinic)
        assert {each.file for each in result.answers} == tested[0] & tested[1]
        assert result.left_out == len(own) - len(result.answers) > 0
        assert f"Left out: {result.left_out} samples" in repr(result)


def test_cross_validations_are_scored_out_of_fold(tmp_path):
    data = write_cohort(tmp_path / "data", [0, 1] * 30, signal=25)
    first, second = brief(data, tmp_path / "a", cycles=1), brief(data, tmp_path / "b", cycles=1, split_seed=1)
    result = soup_hub.compare([tmp_path / "a", second], data)
    for found, own in zip(result.models, (first.evaluation, second.evaluation), strict=True):
        assert (found.model.confusion, found.model.loss) == (own.model.confusion, pytest.approx(own.model.loss))
    assert (result.models[0].status, result.left_out, len(result.out_of_fold)) == ("clean", 0, 2)

    run = quick_train(data, tmp_path / "run", cycles=1)
    mixed, table = soup_hub.compare([first, run], data), pd.read_csv(first.predictions).set_index("file")
    assert {each.file for each in mixed.answers} == set(soup_hub.split(data).test.files)
    assert all(each.predicted[0] == table.predicted[each.file].lstrip("'") for each in mixed.answers)

    fresh = CASES["classes"].write(tmp_path / "new", 40)
    table = pd.read_csv(fresh / "metadata.csv")
    table.assign(label=np.where(table.label == "mass", "benign", "=malignant")).to_csv(
        fresh / "metadata.csv", index=False
    )
    on_new = soup_hub.compare([first, second], fresh)
    assert not on_new.out_of_fold and on_new.models[0].model == soup_hub.evaluate(first, fresh).model


@pytest.mark.parametrize("task", ["multi-label", "regression", "ordinal"])
def test_other_tasks(task, tmp_path):
    case, data = CASES[task], CASES[task].write(tmp_path / "data", 200)
    runs = [
        quick_train(data, tmp_path / str(lr), lr=lr, cycles=1, warmup_epochs=8 if lr > 1e-3 else 0, **case.flags)
        for lr in (3e-3, 1e-6)
    ]
    result = soup_hub.compare(runs, data)
    first, second = (getattr(each.model, case.metric) for each in result.models)
    (difference,) = result.differences
    assert difference.value == pytest.approx(first - second) and difference.metric == case.metric
    assert difference.interval.low <= difference.value <= difference.interval.high
    is_clear = difference.interval.low * difference.interval.high > 0
    assert difference.better == (str(runs[0].folder) if is_clear else None)
    assert len(result.to_pandas("answers")) == result.models[0].samples and "Comparison of 2 models" in repr(result)


def test_it_needs_two_models(run_a, clinic):
    for models in ([run_a], [run_a, run_a]):
        with pytest.raises(SoupError, match="two or more"):
            soup_hub.compare(models, clinic)


def test_samples_that_chose_a_model_are_said_to_favour_it(brewed, stray_run, clinic):
    result = soup_hub.compare([stray_run, brewed], clinic, split="validation")
    assert [each.used_for_selection for each in result.models] == [False, True]
    assert f"These samples chose {brewed.folder}" in repr(result)
