import hashlib
import os
import shutil
import unicodedata

import pytest

from soup_hub.data.listing import sample_files
from soup_hub.data.open_data import read_cohort
from soup_hub.data.unlabelled import open_unlabelled
from soup_hub.errors import SoupError
from soup_hub.options.data import ReadingOptions
from soup_hub.store.output_folder import ReportFolder
from tests.data.samples import by_name, labels_by_name, read_quietly, write

CLEAN = {"stroma/a.png": "stroma", "tumor/a.png": "tumor"}


def test_ids_and_order_follow_content_not_paths(tmp_path):
    first = read_quietly(write(tmp_path / "one", *CLEAN))
    shutil.copytree(tmp_path / "one", tmp_path / "root [2024]")
    (tmp_path / "root [2024]/tumor/a.png").rename(tmp_path / "root [2024]/tumor/Z.PNG")
    assert read_quietly(str(tmp_path / "root [2024]")).digest == first.digest
    expected = [int(hashlib.sha256(first.read(row)).hexdigest()[:16], 16) for row in range(2)]
    assert first.ids.tolist() == sorted(expected) == expected
    (tmp_path / "one/tumor").rename(tmp_path / "one/tumour")
    assert read_quietly(tmp_path / "one").digest != first.digest


@pytest.mark.parametrize(
    ("extra", "noted"),
    [
        ("overview.png", True),
        ("tiles.zip", True),
        ("labels.csv", True),
        ("tumor/a_mask.png", True),
        ("tumor/a_mask_1.png", True),
        *[(name, False) for name in (".DS_Store", "tumor/._a.jpg", "tumor/Thumbs.db", "__MACOSX/tumor/a.png")],
        (".ipynb_checkpoints/a.png", False),
    ],
)
def test_stray_files_are_not_samples(tmp_path, caplog, extra, noted):
    assert labels_by_name(read_cohort(write(tmp_path, *CLEAN, extra), ReadingOptions())) == CLEAN
    assert (extra in caplog.text) == noted


def test_a_mask_needs_its_image_to_count_as_one(tmp_path):
    cohort = read_quietly(write(tmp_path, "a/images/1.png", "a/masks/1.png", "b/with_mask.png"))
    assert labels_by_name(cohort) == {"a/images/1.png": "a", "b/with_mask.png": "b"}


def test_earlier_outputs_are_not_classes(tmp_path, brewed, run_a):
    write(tmp_path, *CLEAN, "soup/roc.png", "runs/a/curve.png")
    shutil.copy(brewed.folder / "soup.json", tmp_path / "soup")
    shutil.copy(run_a / "run.json", tmp_path / "runs/a")
    with ReportFolder(tmp_path / "basin", "basin").replacing() as draft:
        write(draft, "path.png")
    assert labels_by_name(read_quietly(tmp_path)) == CLEAN


def test_a_model_beside_a_named_table_is_not_remarked_on(tmp_path, caplog):
    write(tmp_path, "images/a.png", "images/b.png")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.safetensors").touch()
    (tmp_path / "metadata.csv").write_text("file_name,label\nimages/a.png,yes\nimages/b.png,no\n")
    caplog.set_level("INFO")
    assert len(read_cohort(tmp_path / "metadata.csv")) == 2 and "Skipping" not in caplog.text
    assert len(read_cohort(tmp_path)) == 2 and "it holds a model" in caplog.text


@pytest.mark.parametrize("name", ["report.json", "run.json"])
def test_a_users_own_json_hides_no_images(tmp_path, name):
    (write(tmp_path, *CLEAN) / "tumor" / name).write_text('{"finding": "invasive"}')
    assert labels_by_name(read_quietly(tmp_path)) == CLEAN


def test_linked_class_folders_are_followed_but_loops_are_not(tmp_path):
    write(tmp_path, "data/stroma/a.png", "elsewhere/a.png")
    (tmp_path / "data/tumor").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/stroma/loop").symlink_to(tmp_path / "data")
    assert labels_by_name(read_quietly(tmp_path / "data")) == CLEAN
    shutil.rmtree(tmp_path / "elsewhere")
    with pytest.raises(SoupError, match="tumor links to a folder that is not there"):
        read_quietly(tmp_path / "data")


def test_class_names_are_composed_and_sorted_naturally(tmp_path):
    decomposed = unicodedata.normalize("NFD", "bénin [a b]")
    write(tmp_path, "train/10/a.png", "train/2/a.png", "train/bénin [a b]/a.png", f"test/{decomposed}/a.png")
    assert read_quietly(tmp_path).label_names == ("2", "10", "bénin [a b]")


@pytest.mark.parametrize(
    "folders",
    [
        {"Train": "train", "Val": "validation", "Test": "test"},
        {"train": "train", "Val": "validation", "Test": "test"},
        {"training_set": "train", "dev": "validation", "Holdout": "holdout"},
        {"train": "train", "eval": "test"},
        {"train": "train", "eval": "validation", "test": "test"},
    ],
)
@pytest.mark.parametrize("layout", ["{split}/{label}/a.png", "{label}/{split}/a.png"])
def test_split_folders(tmp_path, folders, layout):
    if "Holdout" in folders and layout.startswith("{label}"):
        folders = {"training_set": "train", "dev": "validation"}
    expected = {layout.format(split=name, label=label): folders[name] for name in folders for label in "ab"}
    cohort = read_quietly(write(tmp_path, *expected))
    assert by_name(cohort, cohort.splits) == expected
    assert cohort.label_names == ("a", "b")


def test_a_class_may_be_called_train(tmp_path):
    flat = read_quietly(write(tmp_path / "flat", "train/a.png", "test_tube/test_1.png"))
    assert flat.label_names == ("test_tube", "train") and set(flat.splits) == {""}
    nested = read_quietly(write(tmp_path / "nested", "train/train/a.png", "train/car/a.png", "test/train/a.png"))
    assert labels_by_name(nested.split("test")) == {"test/train/a.png": "train"}


def test_unlabelled_folders(tmp_path):
    cohort = read_quietly(write(tmp_path / "a", "train/x/a.png", "train/y/a.png", "test/a.png"))
    assert labels_by_name(cohort) == {"train/x/a.png": "x", "train/y/a.png": "y", "test/a.png": None}
    bare = read_quietly(write(tmp_path / "b", "1.png", "2.png"))
    assert bare.labels.tolist() == [-1, -1] and bare.label_names == ()


def test_class_case_is_merged_between_splits_and_refused_within_one(tmp_path):
    cohort = read_quietly(write(tmp_path, "train/stroma/a.png", "train/tumor/a.png", "test/Tumor/a.png"))
    assert cohort.label_names == ("stroma", "tumor")
    assert labels_by_name(cohort)["test/Tumor/a.png"] == "tumor"
    (tmp_path / "metadata.csv").write_text("file_name,label\ntrain/stroma/a.png,Aa\ntrain/tumor/a.png,AA\n")
    with pytest.raises(SoupError, match="'AA' and 'Aa' differ only in letter case"):
        read_quietly(tmp_path)


def test_breakhis_tree_is_grouped_by_person_not_slide(tmp_path):
    patients = {
        "benign/SOB/adenosis/SOB_B_A_14-22549AB/100X/SOB_B_A-14-22549AB-100-001.png": "14-22549",
        "benign/SOB/adenosis/SOB_B_A_14-22549CD/40X/SOB_B_A-14-22549CD-40-001.png": "14-22549",
        "malignant/SOB/ductal_carcinoma/SOB_M_DC_14-2/40X/SOB_M_DC-14-2-40-001.png": "14-2",
    }
    cohort = read_quietly(write(tmp_path, *patients))
    assert cohort.label_names == ("benign", "malignant")
    assert by_name(cohort, cohort.groups) == patients
    assert read_quietly(tmp_path, label_column="folder2").label_names == ("adenosis", "ductal_carcinoma")


@pytest.mark.parametrize(
    ("layout", "people"),
    [
        ("{label}/{person}/{n}.png", ["17", "18", "19", "20", "21", "22"]),
        ("{label}/{n}0X/{person}/a.png", ["A17", "A18", "A19", "B20", "B21", "B22"]),
        ("{label}/{person}/slide{n}/a.png", ["A17", "A18", "A19", "B20", "B21", "B22"]),
        ("{label}/site{n}/{person}/a.png", [f"patient_{n}" for n in range(6)]),
    ],
)
def test_patient_folders_are_the_default_group(tmp_path, layout, people):
    expected = {
        layout.format(label="ab"[number % 2], person=person, n=n): person
        for number, person in enumerate(people)
        for n in (1, 4)
    }
    cohort = read_quietly(write(tmp_path, *expected))
    assert cohort.label_names == ("a", "b")
    assert by_name(cohort, cohort.groups) == expected
    assert read_quietly(tmp_path, group_column="none").groups is None


def test_magnifications_are_neither_classes_nor_patients(tmp_path):
    cohort = read_quietly(write(tmp_path, *(f"{label}/{level}/a.png" for label in "ab" for level in ("40X", "100X"))))
    assert (cohort.label_names, cohort.groups) == (("a", "b"), None)
    assert set(cohort.regrouped("Folder1").groups) == {"40X", "100X"}


def test_folders_of_names_may_be_subclasses_or_people(tmp_path):
    people = ["ann", "bo", "cy", "di", "ed", "flo"]
    write(tmp_path, *(f"{'ab'[number % 2]}/{name}/{n}.png" for number, name in enumerate(people) for n in range(4)))
    with pytest.raises(SoupError, match="--label-column folder1"):
        read_quietly(tmp_path)
    with pytest.raises(SoupError, match="--group-column folder1"):
        read_quietly(tmp_path, label_column="folder0")
    assert set(read_quietly(tmp_path, label_column="folder0", group_column="folder1").groups) == set(people)


def test_hashes_are_cached_until_a_file_changes(tmp_path, monkeypatch):
    hashed, real = [], sample_files._hash_file
    monkeypatch.setattr(sample_files, "_hash_file", lambda file, size: hashed.append(file) or real(file, size))
    monkeypatch.setattr(sample_files, "SETTLING_NS", 10**12)
    before = read_quietly(write(tmp_path, *CLEAN)).digest
    monkeypatch.setattr(sample_files, "SETTLING_NS", 0)
    assert [read_quietly(tmp_path).digest for _ in range(2)] == [before, before]
    assert len(hashed) == 4  # too fresh to cache, then cached, then not read

    file = tmp_path / "tumor/a.png"
    stat = file.stat()
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.write_bytes(b"x" * stat.st_size)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read_quietly(tmp_path).digest != before
    assert len(hashed) == 5


@pytest.mark.parametrize("typed", ["data/tumr", "dat", "./a/b", "a/b/c", "cohort/metadata.csv", "local-dir:a/b", ""])
def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(write(tmp_path, "data/tumor/a.png"))
    with pytest.raises(SoupError, match="There is no folder or file"):
        read_quietly(typed)


def test_folders_without_usable_samples(tmp_path):
    with pytest.raises(SoupError, match=r"holds no images.*scan\.zip"):
        read_quietly(write(tmp_path, "a/scan.zip"))
    with pytest.raises(SoupError, match=r"NIfTI.*a/b\.nii\.gz.*a/b\.png"):
        read_quietly(write(tmp_path, "a/b.nii.gz", "a/b.png"))


def test_files_for_prediction_keep_their_order_and_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, "z.png", "in/b.png", "in/a.png", "in/notes.txt", "no_suffix"))
    cohort = open_unlabelled(["./z.png", "in/", "no_suffix"])
    assert cohort.names.tolist() == ["./z.png", "in/a.png", "in/b.png", "no_suffix"]
    assert cohort.read(1) == (tmp_path / "in/a.png").read_bytes()
    assert set(cohort.labels) == {-1}
