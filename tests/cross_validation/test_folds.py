"""One cross-validation from a pretrained start, checked from many sides."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score

import soup_hub
from soup_hub import SoupError
from soup_hub.cli.printing import show, show_pooled_json
from soup_hub.cross_validation import final_model
from soup_hub.cross_validation.out_of_fold import Pooled, suit_threshold
from soup_hub.data import inputs
from soup_hub.data.cohort import Cohort
from soup_hub.models.blocks import FeaturesAtCuts
from soup_hub.report import caveats
from soup_hub.scoring.passes import Scorer
from soup_hub.training.run_folder import RunFolder
from tests.cross_validation.cohorts import NAMES, brief, predictions, write_cohort
from tests.store.plots import leave_out_plots
from tests.support import files

CLINICAL = {"positive": NAMES[1], "sensitivity": 0.8, "subgroup": "site"}


@pytest.fixture(scope="module")
def done(cohort, run_a, tmp_path_factory):
    folder, decoded, extracted = tmp_path_factory.mktemp("done"), Counter(), []
    decode, run = inputs.decode_with_notes, Scorer.run

    def counted_run(scorer, model, *arguments, **options):
        outputs = run(scorer, model, *arguments, **options)
        extracted.extend([len(outputs)] * isinstance(model, FeaturesAtCuts))
        return outputs

    def again(output, data=cohort, **options):
        return brief(data, output, run_a, **CLINICAL | {"lr": None} | options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            inputs, "decode_with_notes", lambda content, *rest: decoded.update([content]) or decode(content, *rest)
        )
        leave_out_plots(patch)
        patch.setattr(Scorer, "run", counted_run)
        result = again(folder / "folds", final="retrain", mistakes=folder / "mistakes.html")
    return SimpleNamespace(result=result, folder=result.folder, decoded=decoded, extracted=extracted, again=again)


@pytest.fixture
def copy(done, tmp_path):
    return shutil.copytree(done.folder, tmp_path / "folds")


def test_each_patient_is_scored_once_by_a_soup_that_never_saw_them(done, cohort):
    table = predictions(done.result)
    assert list(table.columns[:5]) == ["file", "label", "predicted", "patient", "fold"]
    assert sorted(table.file) == sorted(row["file_name"] for row in files.table(cohort))
    assert set(table.groupby("patient").fold.nunique()) == {1}
    for fold, rows in table.groupby("fold"):
        soup = done.folder / f"fold-{fold}" / "soup"
        seen = {row["patient"] for row in files.split_rows(cohort, soup) if row["split"] != "test"}
        assert seen == set(table.patient) - set(rows.patient)
        plain = files.timm_probabilities(soup, cohort, [{"file_name": name} for name in rows.file])
        theirs, ours = (np.log(each[:, 0] / each[:, 1]) for each in (plain, rows[files.label_names(soup)].to_numpy()))
        assert ours == pytest.approx(theirs * (ours @ theirs) / (theirs @ theirs), abs=0.02)  # but for a temperature


def test_the_pooled_figures_are_those_of_the_predictions(done):
    table, evaluation = predictions(done.result), done.result.evaluation
    assert (evaluation.samples, evaluation.groups) == (108, 36)
    assert evaluation.clinical.images.arg_max.right == (table.label == table.predicted).sum()
    table["predicted"] = table[list(NAMES)].idxmax(axis=1)
    assert evaluation.model.balanced_accuracy == pytest.approx(balanced_accuracy_score(table.label, table.predicted))
    assert evaluation.model.roc_auc == pytest.approx(roc_auc_score(table.label == NAMES[1], table[NAMES[1]]), abs=1e-3)
    finding = evaluation.clinical.images.arg_max.findings[0]
    assert finding.sensitivity == pytest.approx(recall_score(table.label, table.predicted, pos_label=NAMES[1]))
    patients = table.groupby(["patient", "label"])[list(NAMES)].mean().idxmax(axis=1).reset_index()
    assert evaluation.clinical.patients.arg_max.right == (patients.label == patients[0]).sum()
    by_fold = [balanced_accuracy_score(rows.label, rows.predicted) for _, rows in table.groupby("fold")]
    assert [fold.score for fold in done.result.folds] == pytest.approx(by_fold)
    assert evaluation.versus_best_single.interval and evaluation.versus_probe.interval and evaluation.clinical.by_fold
    assert (done.folder.parent / "mistakes.html").is_file()


def test_images_are_decoded_and_features_extracted_once(done):
    assert set(done.decoded.values()) == {1}
    shared, *adapted = done.extracted  # each run probes again under its own BatchNorm statistics
    assert (shared, adapted) == (108, [66, 6] * 3 + [108])


def test_the_final_model_has_learned_from_every_patient(done, cohort):
    record = done.result.soup.record
    assert (record.cross_validation.final, record.cross_validation.untrained) == ("retrain", 0)
    assert {row["split"] for row in files.split_rows(cohort, done.folder / "all-patients")} == {"train"}
    rates = [json.loads((run / "run.json").read_text())["settings"]["lr"] for run in sorted(done.folder.glob("fold-*"))]
    assert json.loads((done.folder / "all-patients/run.json").read_text())["settings"]["lr"] == sorted(rates)[1]
    card = (done.folder / "soup/README.md").read_text()
    assert "estimate the procedure, and are not a test of these weights" in card
    assert f"threshold = {record.threshold.value!r}" in card
    stored = json.loads((done.folder / "soup/config.json").read_text())["soup_hub"]
    assert (stored["threshold"], stored["threshold_digest"]) == (record.threshold.model_dump(), record.digest)
    with pytest.raises(SoupError, match="has leaked: 108 of its 108"):
        soup_hub.evaluate(done.result, cohort)
    assert soup_hub.evaluate(done.result, cohort, keep_leaked=True).status == "leaked"


def test_a_public_repo_without_hashes_still_knows_its_own_data(copy, cohort, hub):
    soup_hub.push(copy, "me/soup", public=True, license="mit")
    with pytest.raises(SoupError, match="has leaked: 108 of its 108"):
        soup_hub.evaluate("me/soup", cohort)


def test_only_new_patients_are_scored_when_the_data_grows(done, tmp_path):
    evaluation = soup_hub.evaluate(done.result, write_cohort(tmp_path / "more", [0, 1] * 21, signal=45))
    assert (evaluation.samples, evaluation.left_out, evaluation.best_single) == (18, 108, None)


def test_verify_checks_the_weights_and_the_pooled_figures(done, copy, cohort):
    def failed():
        checks = soup_hub.verify(copy, dataset=cohort).checks
        assert [check.name for check in checks if check.passed is None] == ["Compared models"]
        return {check.name: check.detail for check in checks if check.passed is False}

    assert failed() == {}
    with files.editing(copy / "soup/soup.json") as record:
        record["cross_validation"]["folds"][1]["score"] -= 0.1
        record["evaluation"]["model"]["accuracy"] -= 0.1
        record["candidates"][0]["coefficient"] += 0.1
    faults = failed()
    assert {"Weights", "Card", "Figures"} <= faults.keys()
    assert "model.accuracy" in faults["Figures"] and "folds.1.score" in faults["Figures"]
    alone = shutil.move(copy / "soup", copy.parent / "alone")
    with pytest.raises(SoupError, match="Add the folder that holds its folds"):
        soup_hub.verify(alone)


def test_only_the_weights_that_verify_needs_are_left(done, copy, cohort, tmp_path, monkeypatch):
    left = {file.parent.relative_to(copy).as_posix() for file in copy.rglob("model.safetensors")}
    assert left == {
        "soup",
        *(f"fold-{n}/soup" for n in range(3)),
        *(each.name for each in done.result.soup.record.chosen),
    }
    assert not list(copy.rglob("*.pt"))
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "add", None)
        assert done.again(copy, final="retrain").evaluation == done.result.evaluation
    (copy / "fold-1/held-out.safetensors").write_bytes(b"damaged")
    with pytest.raises(SoupError, match="delete that fold's folder"):
        soup_hub.verify(copy, dataset=cohort)


def test_kept_snapshots_stay_and_verify_scores_them(done, cohort, tmp_path):
    kept = done.again(tmp_path, keep_snapshots=True, ensemble=True)
    assert (kept.folds, done.result.evaluation.ensemble) == (done.result.folds, None)
    assert done.again(tmp_path).evaluation.versus_ensemble
    shutil.rmtree(tmp_path / "fold-0/soup")
    done.again(tmp_path)
    assert len(list(tmp_path.glob("*/cycle-*/model.safetensors"))) == 8
    assert all(check.passed for check in soup_hub.verify(tmp_path, dataset=cohort).checks)


def test_what_is_printed(done, capsys):
    show_pooled_json(done.result)
    printed = json.loads(capsys.readouterr().out)
    assert printed["balanced_accuracy"] == done.result.evaluation.model.balanced_accuracy
    assert (len(printed["folds"]), len(printed["clinical"]["subgroups"]), printed["test"]) == (3, 3, None)
    show(done.result)
    assert "Between 3 folds" in capsys.readouterr().out


def test_resuming_is_exact_and_leaves_finished_folds_alone(done, copy, monkeypatch):
    for name in ("fold-1", "soup"):
        shutil.rmtree(copy / name)
    stamps = {file: file.stat().st_mtime_ns for file in copy.glob("fold-[02]/**/*")}
    add = RunFolder.add

    def killed(folder, record, new):
        if new.fields["name"] == "cycle-002":
            raise KeyboardInterrupt
        return add(folder, record, new)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "add", killed)
        done.again(copy, final="retrain")
    result = done.again(copy, final="retrain")
    assert (result.folds, result.soup.record.digest) == (done.result.folds, done.result.soup.record.digest)
    assert result.predictions.read_bytes() == done.result.predictions.read_bytes()
    assert stamps == {file: file.stat().st_mtime_ns for file in stamps}


def test_other_settings_or_data_are_refused(done, copy, cohort, tmp_path):
    rows = files.table(cohort)
    merged = files.write_data(tmp_path / "merged", [rows[0] | {"patient": rows[6]["patient"]}, *rows[1:]], cohort)
    for change, named in (
        ({"folds": 4}, r"folds: 3 .* 4 "),
        ({"cycles": 3}, r"cycles: 2 .* 3 "),
        ({"method": "greedy"}, r"method: ddwa .* greedy "),
        ({"data": merged, "subgroup": ()}, "data.patients"),
    ):
        with pytest.raises(SoupError, match=named):
            done.again(copy, **change)
    assert (copy / "folds.json").read_bytes() == (done.folder / "folds.json").read_bytes()


def test_the_average_is_that_of_the_folds_soups(done, copy):
    result = done.again(copy, final="average", calibrate=False)
    assert result.soup.record.cross_validation.final == "average"
    folds = [files.weights(copy / f"fold-{fold}/soup") for fold in range(3)]
    for key in ("conv1.0.weight", "fc.weight"):
        assert torch.allclose(files.weights(copy / "soup")[key], sum(each[key] for each in folds) / 3, atol=1e-6)


@pytest.mark.parametrize(("ruined", "shipped"), [(("average",), "retrain"), (("average", "retrain"), "fold")])
def test_a_collapsed_model_is_not_shipped(ruined, shipped, done, copy, monkeypatch):
    fused = final_model._fused

    def ruin(way, *arguments):
        model = fused(way, *arguments)
        if way in ruined:
            model.state["fc.weight"].zero_()
        return model

    monkeypatch.setattr(final_model, "_fused", ruin)
    made = done.again(copy, final="average").soup.record.cross_validation
    assert (made.final, made.collapsed, made.untrained > 0) == (shipped, ruined, shipped == "fold")
    assert "Not shipped, as it collapsed" in (copy / "soup/README.md").read_text()
    assert soup_hub.verify(copy / "soup")


@pytest.mark.parametrize(("scale", "lowered"), [(1, False), (0.1, True)])
def test_a_threshold_that_the_final_model_misses_on_its_own_samples_is_lowered(scale, lowered, done):
    record, labels = done.result.soup.record, np.repeat([0, 1], 20)
    rows, names = np.arange(40), np.full(40, "")
    cohort = Cohort(rows.astype(np.uint64), labels, NAMES, names, names, bytes, rows)
    rule = record.threshold.model_copy(update={"value": 0.5, "sensitivity": 0.9})
    own = scale * np.append(np.linspace(0, 0.4, 20), np.linspace(0.6, 0.98, 20))
    pooled = Pooled(cohort, None, None, None, record.evaluation, (), 1.0, rule)
    pooled, check = suit_threshold(pooled, lambda: np.column_stack([1 - own, own]))
    assert (check.value, check.sensitivity) == (0.5, 0 if lowered else 1)
    assert pooled.threshold.value == pytest.approx(0.061 if lowered else 0.5)  # under the second lowest of 20
    made = record.cross_validation.model_copy(update={"threshold_check": check})
    caveat = caveats.of_soup(record.model_copy(update={"threshold": pooled.threshold, "cross_validation": made}))[-1]
    assert ("lowered" in caveat.alert) == lowered
    assert "new patients" in caveat.text
