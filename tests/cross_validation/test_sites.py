"""Leaving out sites, test data that is in no fold, publishing, and what is refused before the work."""

import json
import shutil

import pandas as pd
import pytest
from huggingface_hub import snapshot_download

import soup_hub
from soup_hub import SoupError
from soup_hub.cross_validation.planning import make_plans
from soup_hub.options.brewing import CrossValidateOptions
from tests.cross_validation.cohorts import NAMES, brief, predictions, write_cohort
from tests.digits import MODEL
from tests.support import files


def test_by_site_with_a_test_site_and_a_public_repo(cohort, hub, tmp_path):
    result = brief(
        cohort,
        tmp_path / "folds",
        by_site=True,
        test_sites="clinic-c",
        positive=NAMES[1],
        sensitivity=0.8,
        push_to_hub="me/soup",
        public=True,
    )
    rows, table = {row["file_name"]: row for row in files.table(cohort)}, predictions(result)
    assert [rows[name]["site"] for name in table.file] == list(table.fold)
    assert [(fold.site, fold.samples) for fold in result.folds] == [("Clinic-A", 35), ("Clinic-B", 37)]
    assert (result.evaluation.samples, result.evaluation.groups, result.evaluation.status) == (72, 24, "clean")
    for fold, site in enumerate(("Clinic-A", "Clinic-B")):
        used = files.split_rows(cohort, result.folder / f"fold-{fold}")
        seen = [row for row in used if row["split"] in ("train", "validation")]
        assert {row["site"] for row in seen} == {"Clinic-A", "Clinic-B"} - {site}
        assert "PATIENT-000" not in {row["patient"] for row in seen}  # who was at both

    tested = [row for row in rows.values() if row["site"] == "Clinic-C"]
    measured = result.test.model.accuracy, result.test.model.loss
    assert measured == pytest.approx(files.timm_figures(result.soup.folder, cohort, tested), abs=1e-5)
    assert (result.test.samples, result.test.status, result.test.clinical.by_fold) == (36, "clean", False)
    assert soup_hub.evaluate(result, cohort).model.sparse_confusion == result.test.model.sparse_confusion

    picked = soup_hub.evaluate(result, cohort, sensitivity=0.9).clinical  # it has no validation split to pick on
    assert (picked.by_fold, picked.threshold.sensitivity) == (True, 0.9)

    published = files.contents(tmp_path.joinpath(snapshot_download("me/soup")))
    assert published.keys() - {".gitattributes"} == {"README.md", "config.json", "model.safetensors", "soup.json"}
    for private in (b"clinic-", b"patient-0", b"tile-", str(tmp_path).lower().encode()):
        assert not any(private in content.lower() for content in published.values())
    checks = soup_hub.verify("me/soup", result.folder, dataset=cohort).checks
    assert [(check.name, check.passed) for check in checks if not check.passed] == [("Compared models", None)]
    with pytest.raises(SoupError, match="has leaked"):
        soup_hub.evaluate("me/soup", cohort, split="train")


def test_a_file_that_two_sites_have_is_scored_once(cohort, tmp_path):
    data = files.write_data(tmp_path / "data", rows := files.table(cohort)[:48], cohort)
    shutil.copy(data / rows[3]["file_name"], data / "again.png")
    rows = [row | {"site": "north" if index < 24 else "south"} for index, row in enumerate(rows)]
    rows.append(rows[3] | {"file_name": "again.png", "site": "south"})
    pd.DataFrame(rows).to_csv(data / "metadata.csv", index=False)
    result = brief(data, tmp_path / "folds", by_site=True, cycles=1, warmup_epochs=0)
    assert sorted(predictions(result).file) == sorted(row["file_name"] for row in rows)
    assert (result.evaluation.groups, result.evaluation.left_out) == (16, 0)


def test_the_datas_own_test_split_is_in_no_fold(cohort, tmp_path):
    names = ["train"] * 60 + ["validation"] * 24 + ["test"] * 24
    rows = [row | {"split": name} for row, name in zip(files.table(cohort), names, strict=True)]
    data = files.write_split_data(tmp_path / "data", rows, cohort)
    (plan,) = make_plans(CrossValidateOptions(MODEL, data, "", folds=3, pretrained=False, image_size=32))
    own = {row["file_name"] for row in rows[84:]}
    assert set(plan.test.cohort.names) == own
    held_out = [name for fold in plan.folds for name in fold.data.cohort.split("test").names]
    assert sorted(held_out) == sorted(row["file_name"] for row in rows[:84])
    assert not any(own & {*job.train.names, *job.validation.names} for job in plan.folds)
    assert not own & set(plan.whole.train.names)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0, 1] * 2, {"folds": 5}, "5 folds need as many groups"),
        ([0] * 10 + [1] * 2, {}, "Fold .: Training and validation cannot both hold every class"),
        ([1, 0, 0] * 4, {"by_site": True}, "leaves out Clinic-A: Training and validation cannot both hold"),
        ([0, 1] * 6, {"by_site": True, "folds": 3}, "Use one of them"),
        ([0, 1] * 6, {"by_site": True, "test_sites": ["Clinic-A", "Clinic-B"]}, "needs two sites"),
        ([0, 1] * 6, {"site_column": "site"}, "holds no site out"),
        ([0, 1] * 6, {"sensitivity": 0.9}, "needs --positive"),
        ([0, 1] * 6, {"subgroup": "ward"}, "ward"),
        ([0, 1] * 6, {"method": "stew"}, "no method"),
        ([0, 1] * 6, {"push_to_hub": "me/soup"}, "HF_HUB_OFFLINE"),
    ],
)
def test_a_stop_comes_before_the_work(labels, options, message, tmp_path):
    with pytest.raises(SoupError, match=message):
        brief(write_cohort(tmp_path / "data", labels, signal=0, images=2), tmp_path / "folds", **options)
    assert not (tmp_path / "folds").exists()


def test_a_start_that_has_seen_the_patients_is_refused(clinic, brewed, tmp_path):
    with pytest.raises(SoupError, match=r"Fold .: The \w+ split has leaked"):
        brief(clinic, tmp_path / "folds", brewed.folder, folds=10)


def test_flags_that_make_no_sense_and_foreign_folders_are_refused(cohort, command):
    line = ["cross-validate", "--model", MODEL, "--dataset", cohort, "--output", cohort]
    for flags in (["--fold", "1"], ["--objective", "contrastive"], ["--keep-leaked"], ["--split", "test"]):
        assert command(*line, *flags).code == 2
    assert "holds something else" in command(*line).err


def test_a_site_that_predicts_the_label_is_told_everywhere_and_never_named(command, hub, tmp_path):
    labels = [0, 1] * 18
    data = write_cohort(
        tmp_path / "data", labels, signal=0, site=lambda patient, _: f"Clinic-{labels[patient] == (patient > 3)}"
    )
    result = brief(data, tmp_path / "folds", cycles=1, warmup_epochs=0, final="average", keep_snapshots=True)
    assert result.evaluation.site.alone == pytest.approx(16 / 18)
    fold = result.folder / "fold-0"
    for name, folder in {"run": fold, "soup": fold / "soup", "final": result.folder}.items():
        soup_hub.push(folder, f"me/{name}", public=True)
        pushed = hub.files(f"me/{name}")
        assert pushed["README.md"].count(b"**The site predicts the label") == 1
        assert not any(b"clinic-" in content.lower() for content in pushed.values())
    assert "The site predicts the label" in repr(result)
    figures = json.loads(command("evaluate", fold / "soup", "--dataset", data, "--json").out)
    assert "the site" in [each["topic"] for each in figures["caveats"]]
    assert {check.passed for check in soup_hub.verify(result, dataset=data).checks} == {True}
