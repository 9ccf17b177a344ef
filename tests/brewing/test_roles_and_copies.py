"""A run's reading holds for every later command, and a copy of a training image is never scored as clean."""

import csv
import json
import shutil

import pytest
from PIL import Image

import soup_hub
from soup_hub import SoupError
from tests.data.samples import pixels
from tests.digits import quick_train
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files

SHORT = {"warmup_epochs": 0, "cycles": 2, "probe": False}
COLUMNS = ("file_name", "label", "tumor", "ward", "hospital")


def picture(number):
    """Smooth enough to survive JPEG, and unlike any other."""
    return Image.fromarray(pixels(number, (12, 12, 3))).resize((48, 48), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """150 images without patients. `label` and `tumor` are different tasks with the same class names."""
    root = tmp_path_factory.mktemp("two-tasks")
    (root / "source").mkdir()
    rows = []
    for n in range(150):
        picture(n).save(root / "source" / f"{n}.png")
        values = f"{n}.png", n % 2, int(n % 3 == 0), "xy"[n // 7 % 2], ("Mercy", "Saint-Luke", "Zuid")[n // 50]
        rows.append(dict(zip(COLUMNS, values, strict=True)))
    return files.write_data(root / "data", rows, root / "source", columns=COLUMNS)


@pytest.fixture(scope="module")
def run(data):
    return quick_train(data, data.parent / "run", label_column="tumor", **SHORT).folder


def test_later_commands_read_the_runs_column(data, run, tmp_path):
    rows = [row | {"label": row["tumor"]} for row in files.rows_of(data, run, "test")]
    soup = soup_hub.brew(run, data, tmp_path / "soup")
    for model, folder in ((soup, soup.folder), (f"{run}@last", run / "cycle-002")):
        found = soup_hub.evaluate(model, data).model
        assert (found.accuracy, found.loss) == pytest.approx(files.timm_figures(folder, data, rows), abs=1e-4)
    assert soup.record.data.roles.label_column == "tumor"
    assert soup_hub.verify(soup, run, dataset=data)
    assert (
        quick_train(data, tmp_path / "next", run / "start", **SHORT | {"cycles": 1}).record.data.roles.label_column
        == "tumor"
    )
    assert soup_hub.evaluate(soup, data, label_column="label").data_digest != soup.record.evaluation.data_digest


def test_data_that_lost_the_column_is_refused(data, run, tmp_path):
    without = files.write_data(tmp_path / "data", files.table(data), data, columns=("file_name", "label"))
    with pytest.raises(SoupError, match=r"--label-column tumor.*no such column"):
        soup_hub.evaluate(run, without)


def test_data_that_lost_its_patients_is_refused(clinic, run_a, tmp_path):
    without = files.write_data(tmp_path / "data", files.table(clinic), clinic, columns=("file_name", "label"))
    with pytest.raises(SoupError, match="--group-column patient"):
        soup_hub.evaluate(run_a, without)
    assert soup_hub.evaluate(run_a, without, group_column="none").status == "clean"


def test_runs_of_two_tasks_are_not_mixed(data, run, tmp_path):
    other = quick_train(data, tmp_path / "other", **SHORT | {"cycles": 1})
    with pytest.raises(SoupError, match=r"(?s)--label-column tumor.*--label-column label"):
        soup_hub.brew([run, other], data, tmp_path / "soup")


def as_format_1(run, folder):
    old = shutil.copytree(run, folder / "old")
    with files.editing(old / "run.json") as record:
        record["format_version"] = 1
        del record["data"]["roles"]
    return old


def test_format_1_names_no_column_so_its_digests_tell(data, run, tmp_path):
    old = as_format_1(run, tmp_path)
    assert soup_hub.evaluate(old, data).data_digest == soup_hub.evaluate(run, data).data_digest
    fewer = files.write_data(tmp_path / "data", files.table(data)[::2], data, columns=COLUMNS)
    with pytest.raises(SoupError, match=r"(?s)--label-column label.*--label-column tumor"):
        soup_hub.evaluate(old, fewer)


def test_a_run_that_did_not_search_for_patients_is_clean_only_once_they_are_settled(data, run, tmp_path):
    old = as_format_1(run, tmp_path)
    assert soup_hub.evaluate(old, data).status == "clean"
    rows = [row | {"lesion_id": f"L{number // 2}"} for number, row in enumerate(files.table(data))]
    with_ids = files.write_data(tmp_path / "data", rows, data, columns=(*COLUMNS, "lesion_id"))
    evaluation = soup_hub.evaluate(old, with_ids)
    assert (evaluation.status, "--group-column" in evaluation.status_reason) == ("unverified", True)
    assert soup_hub.evaluate(old, with_ids, group_column="none").status == "clean"
    with pytest.raises(SoupError, match="leaked"):  # both wards were trained on
        soup_hub.evaluate(old, data, group_column="ward")


def test_training_images_that_were_saved_again_are_not_scored(data, run, tmp_path):
    rows = files.split_rows(data, run)
    again = files.write_data(tmp_path / "data", rows, data, columns=COLUMNS)
    for row in rows[:68]:
        Image.open(data / row["file_name"]).save(again / row["file_name"], "JPEG", quality=90)
    evaluation = soup_hub.evaluate(run, again, predictions=tmp_path / "scored.csv")
    scored = {row["file"] for row in csv.DictReader((tmp_path / "scored.csv").read_text().splitlines())}
    assert scored == {row["file_name"] for row in rows if row["split"] == "test"}
    assert evaluation.status == "unverified"
    pulled = shutil.copytree(run, tmp_path / "pulled", ignore=shutil.ignore_patterns("groups.*"))
    assert soup_hub.evaluate(pulled, again).status == "unverified"


def test_copies_stay_in_one_split_and_inspect_lists_them(command, tmp_path):
    for n in range(60):
        (folder := tmp_path / "data" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        picture(n).save(folder / f"{n}.png")
        picture(n).save(folder / f"{n}.tif")
        picture(n).rotate(90).resize((40, 40)).save(folder / f"{1000 + n}.jpg", quality=90)
    picture(0).save(tmp_path / "data/b/5000.bmp")
    outcome = command("inspect", tmp_path / "data", "--output", tmp_path / "samples.csv")
    rows = list(csv.DictReader((tmp_path / "samples.csv").read_text().splitlines()))
    assert list(rows[0]) == ["file", "label", "group", "split", "copies"]
    by_original = {(int(row["file"][2:].split(".")[0]) % 1000, row["split"], row["copies"]) for row in rows}
    assert len(by_original) == len({row["copies"] for row in rows}) == 60
    assert {row["split"] for row in rows} == {"train", "validation", "test"}
    assert "Near-copies: 181 files in 60 sets" in outcome.out
    assert "Copies whose labels disagree: 4 files in 1 set: a/0.png" in outcome.out


def test_copies_across_the_datas_own_splits_are_left_out_and_counted(tmp_path):
    for n in range(80):
        (folder := tmp_path / "data" / ("train" if n < 60 else "test") / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        (picture(n - 60).transpose(Image.Transpose.FLIP_LEFT_RIGHT) if 60 <= n < 66 else picture(n)).save(
            folder / f"{n}.png"
        )
    found = soup_hub.inspect(tmp_path / "data")
    run = quick_train(tmp_path / "data", tmp_path / "run", **SHORT | {"cycles": 1})
    evaluation = soup_hub.evaluate(run, tmp_path / "data")
    trained = {int(name.split("/")[2][:-4]) for name in found.cohort.split("train").names}
    leaked = len(trained & set(range(6)))
    assert (evaluation.status, evaluation.samples, evaluation.left_out) == ("clean", 14, 6)
    assert found.left_out["test"] == leaked > 0
    shutil.rmtree(tmp_path / "data/train")
    assert soup_hub.evaluate(run, tmp_path / "data").status == "unverified"


def test_blank_tiles_do_not_chain_patients(tmp_path):
    for n in range(150):
        (folder := tmp_path / "ab"[n // 5 % 2] / f"patient{n // 5}").mkdir(parents=True, exist_ok=True)
        (picture(n) if n % 5 else Image.new("RGB", (48, 48), "white")).save(folder / f"{n}.png")
    found = soup_hub.inspect(tmp_path)
    assert [found.cohort.split(name).group_count for name in ("train", "validation", "test")] == [24, 3, 3]
    assert found.left_out == {"test": 3, "validation": 3}


def test_inspect_says_whether_the_site_predicts_the_label(command, data, tmp_path):
    assert not soup_hub.inspect(data).site.predicts_label
    rows = [row | {"label": int(row["hospital"] == "Mercy")} for row in files.table(data)]
    confounded = files.write_data(tmp_path / "data", rows, data, columns=COLUMNS)
    assert (
        "'hospital' predicts the label. Alone it gives a balanced accuracy of 100.0%"
        in command("inspect", confounded).out
    )


def test_inspect_refuses_what_train_refuses_and_keeps_the_users_file(command, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    assert "holds something other" in command("inspect", copy, "--output", copy / "metadata.csv").err
    (copy / "3.png").write_bytes(b"")
    outcome = command("inspect", copy)
    assert (outcome.code, "3.png: the file is empty" in outcome.err) == (1, True)


def test_a_public_push_names_no_site_and_no_stratum(hub, data, tmp_path):
    cut = {"test_sites": "Saint-Luke", "site_column": "hospital", "stratify": "ward"}
    run = quick_train(data, tmp_path / "run", push_to_hub="me/run", public=True, **cut, **SHORT)
    secret = files.foreign(run.folder / "start", tmp_path / "secret", label_names=["rare-a", "rare-b"])
    soup = soup_hub.brew(["me/run", secret], data, tmp_path / "soup", push_to_hub="me/soup", public=True)
    assert (soup.record.evaluation.status, soup.record.evaluation.samples) == ("clean", 50)
    for repo in ("me/run", "me/soup"):
        for commit in hub.commits(repo):
            text = b"".join(content for name, content in commit.files.items() if name.endswith((".json", ".md")))
            found = [
                word
                for word in ("Saint", '"hospital"', "`hospital`", '"ward"', " ward", "rare-")
                if word.encode() in text
            ]
            assert found == []
    assert soup_hub.verify("me/soup", dataset=data)
    assert json.loads((run.folder / "run.json").read_text())["data"]["split"]["test_sites"] == ["Saint-Luke"]


def test_a_public_push_names_no_site_that_is_a_split(hub, data, tmp_path):
    run = quick_train(data, tmp_path / "run", split_column="hospital", split_map={"Mercy": "train"}, **SHORT)
    soup_hub.brew(run, data, tmp_path / "soup", split="zuid", push_to_hub="me/soup", public=True)
    pushed = [file for commit in hub.commits("me/soup") for file in commit.files.items()]
    text = b"".join(content for name, content in pushed if name.endswith((".json", ".md")))
    assert [word for word in (b"mercy", b"zuid", b'"hospital"') if word in text.lower()] == []
    assert soup_hub.verify("me/soup", run, dataset=data)
    assert soup_hub.evaluate("me/soup", data, split="zuid").status == "unverified"
