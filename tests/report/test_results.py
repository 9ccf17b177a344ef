"""Results as a repr, as HTML and as DataFrames."""

import inspect
import io
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import soup_hub
from soup_hub import SoupError
from soup_hub.brewing.writing import Soup
from soup_hub.commands.cross_validate import CrossValidation
from soup_hub.commands.demo import Demo
from soup_hub.commands.predict import Predictions
from soup_hub.report import describing
from soup_hub.report.result import Result
from soup_hub.store.results import Threshold
from soup_hub.store.shown import RESULTS
from soup_hub.store.soups import Candidate
from soup_hub.training.running import Run
from tests.report import samples
from tests.report.pages import figures, page, tables, warnings
from tests.support import files
from tests.support.fixtures import NAMES


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr(describing, "_confusion", lambda evaluation: {})


def test_every_public_result_is_shown():
    names = set(soup_hub.__all__) - {"SoupError", "CyclicalLR", "Recorder", "load", "push", "split"}  # no results
    for kind in (inspect.signature(getattr(soup_hub, name)).return_annotation for name in names):
        assert kind in RESULTS or (kind.__repr__ is Result.__repr__ and not inspect.isabstract(kind))


def test_a_soup_has_its_cards_tables_and_figures(brewed):
    card = (brewed.folder / "README.md").read_text()
    shown = {rows[0][0]: rows[1:] for rows in tables(brewed)}
    for heading in ("Metric", "No.", "Decision"):
        assert shown[heading] == samples.table(card, heading)
    assert figures(brewed) == {file.name: file.read_bytes() for file in brewed.folder.glob("*.png")}
    assert len(figures(brewed)) == 6
    for result in (brewed, brewed.record, brewed.record.evaluation, Demo(brewed, 0.5)):
        assert len(repr(result)) < 1200
        assert repr(result).splitlines()[0].endswith(": clean>")
        assert "best single ingredient" in str(result)
        assert set(result.to_pandas()["status"]) == {"clean"}


def test_a_soups_frames_hold_its_records_numbers(brewed):
    evaluation, ranking = brewed.record.evaluation, brewed.to_pandas()
    assert list(ranking["name"]) == [item.name for item in brewed.candidates]
    assert (list(ranking["coefficient"]), set(ranking["split"])) == (pytest.approx([0.2] * 5), {"validation"})
    metrics = brewed.to_pandas("metrics").set_index(["model", "metric"])
    interval = evaluation.best_single.intervals["accuracy"]
    expected = [evaluation.best_single.accuracy, interval.low, interval.high, "test", "clean"]
    assert list(metrics.loc["best_single", "accuracy"])[:5] == expected
    counts = brewed.to_pandas("confusion")
    right = counts[counts["label"] == counts["predicted"]].set_index("label")["samples"]
    assert right.sum() / counts["samples"].sum() == pytest.approx(evaluation.model.accuracy)
    recall = right / counts.groupby("label")["samples"].sum()
    assert dict(brewed.to_pandas("classes").set_index("label")["recall"]) == pytest.approx(dict(recall))
    assert dict(brewed.to_pandas("clinical").set_index("finding")["sensitivity"]) == pytest.approx(dict(recall))
    assert brewed.to_pandas("differences")["value"][0] == evaluation.versus_best_single.value
    with pytest.raises(SoupError, match=r"no table 'ranks'\. Choose from ingredients, metrics, classes"):
        brewed.to_pandas("ranks")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"status": "leaked"}, "The figures are leaked."),
        ({"status": "unverified"}, "The figures are unverified."),
        ({"used_for_selection": True}, "optimistic"),
        ({"group_column": None, "groups": None}, "split by image"),
        ({"missing_classes": ("rare",)}, "untested: rare"),
    ],
)
def test_doubts_show_in_all_three_forms(change, words, no_drawing, tmp_path):
    assert warnings(samples.soup_record()) == ["", "", ""]
    record = samples.soup_record(evaluation=samples.evaluation(**change))
    for result in (record.evaluation, record, Soup(record.candidates, tmp_path, record)):
        assert [words in each for each in warnings(result)] == [True] * 3
        assert set(result.to_pandas("metrics")["status"]) == {change.get("status", "clean")}


def test_so_do_the_other_alerts_of_a_card(no_drawing):
    lost = samples.metrics(0.9)
    lost = samples.change(lost, classes=[samples.change(lost.classes[0], recall=0), *lost.classes[1:]])
    record = samples.soup_record(
        evaluation=samples.evaluation(model=lost), probe=samples.candidate(1, coefficient=1), history_complete=False
    )
    for words in ("Never found: benign", "The linear probe won", "has no record"):
        assert [words in each for each in warnings(record)] == [True] * 3


def test_a_cross_validation_says_what_its_figures_are(no_drawing, tmp_path):
    record = samples.cross_validated_record()
    made, test = record.cross_validation, record.cross_validation.test
    soup = Soup(record.candidates, tmp_path, record)
    result = CrossValidation(tmp_path, record.evaluation, made.folds, test, soup, tmp_path / "predictions.csv")
    for shown in (result, soup, record):
        for words in ("not a test of these weights", "it collapsed", "The figures are unverified"):
            assert [words in each for each in warnings(shown)] == [True] * 3
    assert next(rows for rows in tables(result) if rows[0][0] == "Site")[1][:2] == ["<0.7>", "100"]
    assert result.to_pandas("folds")[["site", "score"]].values.tolist() == [["<0.7>", 0.7], ["<0.9>", 0.9]]
    first = [list(result.to_pandas(name).loc[0, ["value", "split", "status"]]) for name in (None, "test_metrics")]
    assert first == [[0.9, "out-of-fold", "clean"], [0.6, "test", "unverified"]]


def test_users_text_stays_text(no_drawing):
    evaluation = samples.evaluation(samples.HOSTILE, status="leaked", status_reason="<img src=x onerror=y>\x1b[2J")
    assert [row[1] for row in tables(evaluation)[2][1:]] == list(samples.HOSTILE)
    assert "<img src=x onerror=y>" in page(evaluation).text
    assert "\x1b" not in repr(evaluation)
    assert "mathjax_ignore" in page(evaluation).div["class"]
    assert list(evaluation.to_pandas("classes")["label"]) == list(samples.HOSTILE)


def test_many_classes_candidates_and_figures_stay_small(tmp_path):
    labels = [f"{number} {'long ' * 50}" for number in range(1000)]
    scores = samples.metrics(0.9, labels[:2]).model_copy(
        update={
            "classes": samples.metrics(0.9, labels[:1]).classes * 1000,
            "sparse_confusion": tuple({row: 1} for row in range(1000)),
        }
    )
    record = samples.soup_record(evaluation=samples.evaluation(model=scores, missing_classes=labels, status="leaked"))
    Image.effect_noise((650, 650), 100).save(picture := io.BytesIO(), "PNG")  # 0.4 MB
    rejected = [Candidate(name=label, rejection="no") for label in labels]
    soup = Soup(
        (*record.candidates, *rejected), tmp_path, record, figures={f"{n}.png": picture.getvalue() for n in range(9)}
    )
    assert len(repr(soup)) < 2000
    assert len(repr(scores)) < 500
    assert len(soup._repr_html_()) < 1_200_000
    for words in ("figures are leaked", "960 more rows", "7 more figures", "Balanced accuracy"):
        assert words in page(soup).text
    assert (len(soup.to_pandas("classes")), len(soup.to_pandas())) == (1000, 1004)


@pytest.mark.parametrize("shape", [(100_000, 2), (20, 1000)])
def test_so_do_many_predictions(shape):
    names, probabilities = tuple(map(str, range(shape[1]))), np.full(shape, 1 / shape[1])
    found = Predictions(tuple(f"{row}.png" for row in range(shape[0])), names, probabilities)
    assert len(repr(found)) < 200
    assert len(found._repr_html_()) < 5000
    assert found.to_pandas().shape == (shape[0], shape[1] + 2)


def test_predictions_keep_their_rows_their_threshold_and_their_failures():
    rule = Threshold(positive="label", value=0.2, sensitivity=0.9, positives=30)
    probabilities = np.array([[0.3, 0.7], [np.nan, np.nan], [0.1, 0.9]])
    found = Predictions(("a", "b\udce9", "c"), ("label", "<i>"), probabilities, {"b\udce9": "it is damaged"}, rule)
    frame = found.to_pandas()
    assert frame[["file", "label", "p(label)", "failure"]].astype(object).fillna(-1).values.tolist() == [
        ["a", "label", 0.3, -1],
        ["b\\xe9", -1, -1, "it is damaged"],
        ["c", "<i>", 0.1, -1],
    ]
    assert warnings(found) == ["No prediction for 1 file: b\\xe9 (it is damaged)."] * 3
    assert "label where its probability is at least 0.2" in repr(found)
    assert tables(found)[0][1] == ["a", "label", "0.300", "0.700"]
    assert replace(found, by_patient=True).to_pandas().columns[0] == "patient"


def test_an_inspection_is_its_list_of_samples(other_clinic, tmp_path):
    data = shutil.copytree(other_clinic, tmp_path / "data")
    found = soup_hub.inspect(data, output=tmp_path / "samples.csv")
    listed = pd.read_csv(tmp_path / "samples.csv").replace("'=1+1", "=1+1")
    pd.testing.assert_frame_equal(found.to_pandas(), listed)
    assert {row[0] for row in tables(found)[0][1:]} == {*NAMES, "All"}
    assert ["split by image" in each for each in warnings(soup_hub.inspect(data, group_column="none"))] == [True] * 3


def test_a_run_and_a_dry_run(run_a, tmp_path):
    run = Run(tmp_path, samples.run_record(history_complete=False), "me/a")
    assert tables(run)[0][2] == ["cycle-001", "5", "0.400", "0.450", "87.5%"]
    assert list(run.to_pandas()["accuracy"]) == list(run.record.to_pandas()["accuracy"]) == [0.5, 0.875]
    assert "in the repo me/a" in repr(run)
    assert ["has no record" in each for each in warnings(run)] == [True] * 3
    dry = soup_hub.brew(run_a, dry_run=True)
    assert [row[0] for row in tables(dry)[0][1:]] == list(dry.to_pandas()["name"])
    assert repr(dry).startswith("<Dry run, 3 of 3 candidates")


def test_a_verification_names_what_failed_or_was_not_checked(brewed, run_a, run_b, tmp_path):
    soup = shutil.copytree(brewed.folder, tmp_path / "soup")
    with files.editing(soup / files.WEIGHTS) as state:
        state["fc.bias"] += 1
    found = soup_hub.verify(soup, [run_a, run_b])
    for words in ("Weights, FAILED", "Figures, not checked"):
        assert [words in each for each in warnings(found)] == [True] * 3
    passed = found.to_pandas().set_index("check")["passed"]
    assert (passed["Weights"], passed["Config"], passed["Figures"] is pd.NA) == (False, True, True)


def test_reports_keep_their_figures_when_their_folder_is_gone(run_a, other_clinic, tmp_path):
    ends, quick = [run_a / "cycle-002", run_a / "cycle-003"], {"batchnorm": "average", "split": "all"}
    basin = soup_hub.basin(*ends, other_clinic, tmp_path / "basin", points=3, draws=1, **quick)
    curves = soup_hub.ensemble(ends, other_clinic, tmp_path / "curves", sizes=[1, 2], subsets=10, **quick)
    for result, name in ((basin, "path"), (curves, "curves")):
        picture, numbers = (result.folder / f"{name}.png").read_bytes(), pd.read_csv(result.folder / f"{name}.csv")
        shutil.rmtree(result.folder)
        assert figures(result) == {f"{name}.png": picture}
        pd.testing.assert_frame_equal(result.to_pandas()[numbers.columns], numbers, check_dtype=False)
        assert f"The figures are {result.scope.status}." in repr(result)
    assert list(curves.to_pandas("members")["roc_auc"]) == list(curves.groups[0].member_roc_auc)
