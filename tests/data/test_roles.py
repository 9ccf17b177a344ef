"""Layouts of well-known public data sets, as they are downloaded."""

import json
import re
import shlex
import shutil
from hashlib import md5

import datasets
import numpy as np
import pandas as pd
import pytest
import tifffile

from soup_hub import SoupError
from soup_hub.data.inputs import check_readable
from soup_hub.data.open_data import read_cohort
from soup_hub.data.roles.assigning import refuse_without_classes
from soup_hub.options.data import ReadingOptions
from tests.data.samples import by_name, encode, labels_by_name, pixels, write

ROWS = range(48)  # 12 patients with 4 images each; a patient's class is the parity of their number


def read(data, **flags):
    return read_cohort(data, ReadingOptions(**flags), wanted="train")


def lay_out(root, name):
    """Row n's file is `name(n, patient, class)`. Returns the names."""
    names = [name(n, n // 4, ("benign", "tumor")[n // 4 % 2]) for n in ROWS]
    write(root, *names)
    return names


def table(file, /, **columns):
    frame = pd.DataFrame({name.replace("__", " "): values for name, values in columns.items()})
    if file.suffix in (".xlsx", ".ods"):
        frame.to_excel(file, index=False, startrow=2, engine="odf" if file.suffix == ".ods" else None)
    else:
        frame.to_csv(file, index=False, sep="\t" if file.suffix == ".tsv" else ",")


LABELS = [("benign", "tumor")[n // 4 % 2] for n in ROWS]
PATIENTS = [n // 4 for n in ROWS]
SPLITS = ["train"] * 40 + ["test"] * 8


def assert_read(cohort, names, *, patients=True, splits=None, labels=LABELS):
    assert labels_by_name(cohort) == dict(zip(names, labels, strict=True))
    assert by_name(cohort, cohort.splits) == dict(zip(names, splits or [""] * len(names), strict=True))
    if patients:
        groups = by_name(cohort, cohort.groups)
        assert len(set(groups.values())) == len({(groups[name], n // 4) for n, name in enumerate(names)}) == 12
    else:
        assert cohort.groups is None


def offered(data, **flags):
    """The keywords of each reading that the refusal offers."""
    with pytest.raises(SoupError, match="Pass one of") as refusal:
        refuse_without_classes(read(data, **flags))
    readings = []
    for line in str(refusal.value).splitlines()[1:]:
        words, reading = shlex.split(line, comments=True), {}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            if flag == "--split-map":
                reading.setdefault("split_map", {}).update([value.split("=")])
            else:
                reading[flag[2:].replace("-", "_")] = value
        readings.append(reading)
    return readings


@pytest.mark.parametrize(
    "name",
    [
        lambda n, patient, label: f"{90001 + 7 * patient}/{label}/{n}.png",
        lambda n, patient, label: f"download/patient_{patient}/{label}/{n}.png",
        lambda n, patient, label: f"sub-{patient:02}/ses-{n % 2}/{label}/{n}.png",
        lambda n, patient, label: f"{label}/TCGA-Z9-{patient:04}-01Z-00-DX1_{n % 4}.png",
        lambda n, patient, label: f"{label}/{label}-{4100 + patient}-{n % 4}.png",
        lambda n, patient, label: f"{label}/{n}_Patient{patient}.png",
        lambda n, patient, label: f"{label}/K{patient}_x{n % 2}_y{n // 2 % 2}.png",
        lambda n, patient, label: f"{label}/blk-{n}-TCGA-A{patient % 3}-A1{patient:02}-01Z.png",
        lambda n, patient, label: f"{label}/img_{n}_ID{patient}.png",
        lambda n, patient, label: f"{md5(bytes([patient])).hexdigest()}/{label}/{n}.png",
        lambda n, patient, label: f"LIDC-IDRI-{patient + 1:04}/{label}/{n}.png",
        lambda n, patient, label: f"{40 + 60 * (n % 2)}X/{label}/A{patient}/{n}.png",
    ],
)
def test_classes_and_patients_are_found_in_paths(tmp_path, name):
    names = lay_out(tmp_path, name)
    assert_read(read(tmp_path), names)


@pytest.mark.parametrize(
    "name",
    [
        lambda n, patient, label: f"{label}/{n // 8 * 4 + n % 4}.png",
        lambda n, patient, label: f"{label}/{label}.{n}.jpg",
        lambda n, patient, label: f"{label}/{n // 8 * 4 + n % 4}_{label}.png",
        lambda n, patient, label: f"{label}/{patient % 2}_{n}.png",
        lambda n, patient, label: f"{label}/IMG_202001{patient + 10}_{120000 + n}.jpg",
        lambda n, patient, label: f"{label}/2020-01-{patient + 10} 12.00.{n:02}.jpg",
        lambda n, patient, label: f"{label}/{('IMG', 'DSC', 'image (')[n % 3]}_{n:04}.jpg",
        lambda n, patient, label: f"archive/data/{label}/images/{n}.png",
    ],
)
def test_numbered_photos_need_no_flag(tmp_path, name):
    names = lay_out(tmp_path, name)
    assert_read(read(tmp_path), names, patients=False)


def test_patients_numbered_like_years_are_asked_about_and_years_are_not(tmp_path):
    names = lay_out(tmp_path / "ids", lambda n, patient, label: f"{label}/{2001 + patient}/{n}.png")
    assert_read(read(tmp_path / "ids", **offered(tmp_path / "ids")[0]), names)
    names = lay_out(tmp_path / "years", lambda n, patient, label: f"{label}/{2001 + n % 4}/{n}.png")
    assert_read(read(tmp_path / "years"), names, patients=False)


def test_numbered_classes_are_not_ids(tmp_path):
    write(tmp_path, *(f"class_{label:04}/{n}.png" for label in range(12) for n in range(2)))
    assert len(read(tmp_path).label_names) == 12


@pytest.mark.parametrize(
    "classes",
    ["p16 p53", "pT1 pT2 pT3", "pattern3 pattern4", "subtype1 subtype2", " ".join(f"n0{n}440764" for n in range(8))],
)
def test_classes_may_look_like_codes(tmp_path, classes):
    write(tmp_path, *(f"{label}/{n}.png" for label in classes.split() for n in range(2)))
    assert read(tmp_path).label_names == tuple(classes.split())


def test_class_names_of_several_words_are_no_ids(tmp_path):
    write(tmp_path, *(f"{label}/{label}-{n}.png" for label in ("Covid", "Normal", "Viral Lung") for n in range(12)))
    assert read(tmp_path).groups is None


def test_patient_folders_alone_give_no_classes(tmp_path):
    lay_out(tmp_path, lambda n, patient, label: f"sub-{patient}/ses-{n % 2}/{n}.png")
    assert read(tmp_path).label_names == ()


@pytest.mark.parametrize(
    "name",
    [
        lambda n, patient, label: f"{label}/{label}_{'abc'[n % 3]}/{n}.png",
        lambda n, patient, label: f"{('north', 'south')[n % 2]}/{label}/{n}.png",
        lambda n, patient, label: f"{patient + 1}/{n % 2}/{n}.png",
    ],
    ids=["subclasses", "sites", "numbers"],
)
def test_two_levels_that_could_be_the_classes_are_offered(tmp_path, name):
    names = lay_out(tmp_path, name)
    assert offered(tmp_path) == [{"label_column": "folder0"}, {"label_column": "folder1"}]
    for level in (0, 1):
        cohort = read(tmp_path, label_column=f"folder{level}", group_column="none")
        assert labels_by_name(cohort) == {name: name.split("/")[level] for name in names}


@pytest.mark.parametrize("file", ["HAM_metadata.csv", "labels.xlsx", "metadata.ods", "metadata.tsv"])
def test_a_table_of_any_name_beats_download_folders(tmp_path, file):
    names = lay_out(tmp_path, lambda n, patient, label: f"images_part_{n % 2 + 1}/ISIC_{n:07}.jpg")
    ids, lesions = [f"ISIC_{n:07}" for n in ROWS], [f"HAM_{patient:07}" for patient in PATIENTS]
    table(tmp_path / file, lesion_id=lesions, Image__Index=ids, dx=LABELS, dx_type=["histo", "consensus"] * 24, age=50)
    assert_read(read(tmp_path), names)
    shutil.copytree(tmp_path / "images_part_1", tmp_path / "Images_Part_1")
    assert len(read(tmp_path)) == 48


def test_a_copy_nested_in_the_data_counts_once(tmp_path):
    names = lay_out(tmp_path / "xray", lambda n, patient, label: f"{SPLITS[n]}/{label}/{n}.png")
    shutil.copytree(tmp_path / "xray", tmp_path / "inner")
    (tmp_path / "inner").rename(tmp_path / "xray/xray")
    assert_read(read(tmp_path / "xray"), names, patients=False, splits=SPLITS)


def test_a_table_of_patients_is_joined(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"sub-{patient:02}/ses-{n % 4}/anat/T1w.png")
    write(tmp_path, "derivatives/brain.png")
    table(tmp_path / "participants.tsv", participant_id=[f"sub-{n:02}" for n in range(12)], diagnosis=LABELS[::4])
    assert_read(read(tmp_path), names)
    assert_read(read(tmp_path / "participants.tsv"), names)


@pytest.mark.parametrize(
    "folders",
    [
        lambda n, patient: f"sub-{patient:02}/ses-{('pre', 'post')[n % 2]}/{('anat', 'func')[n // 2 % 2]}",
        lambda n, patient: f"{patient + 1:03}",
        lambda n, patient: f"S_{400 + 7 * patient}/{('MPRAGE', 'MPRAGE_Repeat')[n % 2]}",
    ],
    ids=["BIDS", "numbers", "sequences"],
)
def test_what_a_table_says_of_each_patient_is_offered_as_the_label(tmp_path, folders):
    names = lay_out(tmp_path, lambda n, patient, label: f"{folders(n, patient)}/a{n}.png")
    table(tmp_path / "clinical.csv", ID=[name.split("/")[0] for name in names[::4]], Group=LABELS[::4])
    assert {"label_column": "group"} in offered(tmp_path)
    assert_read(read(tmp_path, label_column="group"), names)


def test_the_index_of_a_data_frame_is_no_header_and_no_file(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"img/{n}.png")
    pd.DataFrame({"id": ROWS, "label": LABELS}, index=[n * 7 % 48 for n in ROWS]).to_csv(tmp_path / "labels.csv")
    assert_read(read(tmp_path), names, patients=False)


@pytest.mark.parametrize("folders", [("imagesTr", "imagesTs"), ("img_tr", "img_te"), ("trn", "tst")], ids="+".join)
@pytest.mark.parametrize("file", ["labels.csv", "metadata.csv", None])
def test_short_names_of_split_folders_are_known(tmp_path, folders, file):
    names = lay_out(tmp_path, lambda n, _, label: f"{folders[n >= 40]}/{'' if file else label + '/'}a{n}.png")
    if file:
        table(tmp_path / file, image=[f"a{n}.png" for n in ROWS], label=LABELS)
    assert_read(read(tmp_path), names, patients=False, splits=SPLITS)


def test_segmentation_folders_are_no_classes(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"images{'Ts' if n >= 40 else 'Tr'}/a{n}_0000.png")
    cohort = read(write(tmp_path, *(f"labelsTr/a{n}.png" for n in range(40))))
    assert by_name(cohort, cohort.splits) == dict(zip(names, SPLITS, strict=True))
    assert cohort.label_names == ()


@pytest.mark.parametrize("folder", ["images/", "batch1/", ""])
@pytest.mark.parametrize("header", ["", "image\tlabel\tx\n"], ids=["no header", "header"])
def test_a_held_out_split_without_class_folders_is_labelled_by_its_table(tmp_path, folder, header):
    names = lay_out(
        tmp_path, lambda n, _, label: f"train/{label}/images/a{n}.png" if n < 40 else f"val/{folder}a{n}.png"
    )
    rows = "".join(f"a{n}.png\t{LABELS[n]}\t0\n" for n in range(40, 48))
    (tmp_path / "val/val_annotations.txt").write_text(header + rows)
    cohort = read(write(tmp_path, f"test/{folder}b.png"))
    expected = dict(zip(names, LABELS, strict=True)) | {f"test/{folder}b.png": None}
    assert labels_by_name(cohort) == labels_by_name(read(tmp_path, label_column=cohort.roles.label_column)) == expected
    assert (cohort.label_names, cohort.groups) == (("benign", "tumor"), None)
    assert (read(tmp_path, label_column="folder0").labels >= 0).sum() == 40


@pytest.mark.parametrize(
    "tables",
    [
        {"pap_test_results.csv": ROWS},
        {"train/blood_test.csv": ROWS[:40], "test/blood_test.csv": ROWS[40:]},
        {"train/labels.csv": ROWS[:40], "test/dev_scanner.csv": ROWS[40:]},
    ],
    ids="+".join,
)
def test_a_table_of_a_whole_split_folder_may_have_any_name(tmp_path, tables):
    names = lay_out(tmp_path, lambda n, patient, label: f"{SPLITS[n]}/a{n}.png")
    for file, rows in tables.items():
        table(tmp_path / file, image=[f"a{n}.png" for n in rows], label=[LABELS[n] for n in rows])
    assert_read(read(tmp_path), names, patients=False, splits=SPLITS)


@pytest.mark.parametrize("file", ["splits.json", "split.csv", "a/b/c/test.txt"])
def test_a_split_table_that_is_not_used_is_named(tmp_path, caplog, file):
    names = lay_out(tmp_path, lambda n, patient, label: f"{SPLITS[n]}/{label}/a{n}.png")
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    rows = "".join(f"a{n}.png,{n % 2}\n" for n in ROWS)
    (tmp_path / file).write_text("{}" if file.endswith(".json") else f"file,part\n{rows}")
    assert_read(read(tmp_path), names, patients=False, splits=SPLITS)
    assert f"not taken from {file}" in caplog.text


def test_annotations_are_no_class(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"images/pet{n}.png")
    write(tmp_path, *(f"annotations/trimaps/pet{n}.png" for n in ROWS))
    for split, rows in (("trainval", ROWS[:40]), ("test", ROWS[40:])):
        (tmp_path / f"annotations/{split}.txt").write_text("".join(f"pet{n} {LABELS[n]}\n" for n in rows))
    assert_read(read(tmp_path, **offered(tmp_path)[0]), names, patients=False, splits=SPLITS)


def test_one_hot_tables_for_each_split(tmp_path, caplog):
    names = lay_out(tmp_path, lambda n, patient, label: f"ISIC_{SPLITS[n].title()}_Input/i{n}.png")
    for split, rows in (("Training", range(40)), ("Test", range(40, 48))):
        flags = {name: [float(LABELS[n] == name) for n in rows] for name in ("tumor", "benign", "UNK")}
        table(tmp_path / f"ISIC_{split}_GroundTruth.csv", image=[f"i{n}" for n in rows], **flags)
    assert_read(read(tmp_path), names, patients=False, splits=SPLITS)
    assert "No sample has the class UNK" in caplog.text


def test_a_competitions_tables(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"{SPLITS[n]}/{n % 40}.png")
    table(tmp_path / "train.csv", image=range(40), label=LABELS[:40])
    table(tmp_path / "test.csv", image=range(8))
    table(tmp_path / "sample_submission.csv", image=range(8), label="benign")
    assert_read(read(tmp_path), names[:40], patients=False, splits=SPLITS[:40], labels=LABELS[:40])


def test_a_list_of_test_files_is_kept(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"{label}/{n}.png")
    (tmp_path / "test_list.txt").write_text("\n".join(f"{n}.png" for n in range(40, 48)))
    assert_read(read(tmp_path), names, patients=False, splits=SPLITS)


HELD_OUT = [f"P{patient:03}/a{n}.png" for n, patient in enumerate(PATIENTS) if SPLITS[n] == "test"]
ALL = [f"P{patient:03}/a{n}.png" for n, patient in enumerate(PATIENTS)]


@pytest.mark.parametrize("with_metadata", [False, True])
@pytest.mark.parametrize(
    "lists",
    [
        {"test.txt": "\n".join(HELD_OUT), "train.txt": "\n".join(ALL)},
        {"test_patients.txt": "P010\nP011"},
        {"splits.json": json.dumps({"train": ALL[:40], "test": HELD_OUT})},
        {"test/files.csv": "\n".join(["file", *HELD_OUT])},
    ],
    ids=lambda lists: next(iter(lists)),
)
def test_lists_of_held_out_files_and_patients_are_kept(tmp_path, lists, with_metadata):
    names = lay_out(tmp_path, lambda n, patient, label: f"{label}/{ALL[n]}")
    if with_metadata:
        table(tmp_path / "metadata.csv", file_name=names, label=LABELS)
    for name, text in lists.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert_read(read(tmp_path), names, splits=SPLITS)


@pytest.mark.parametrize(
    "lists",
    [
        {"train_test_split.txt": "".join(f"{n + 100} {int(n < 40)}\n" for n in ROWS)},
        {
            f"fold{fold}_{split}.txt": "\n".join(f"a{n}.png" for n in ROWS if (n % 2 == fold) == (split == "test"))
            for fold in (0, 1)
            for split in ("train", "test")
        },
    ],
    ids=["by numbers", "folds"],
)
def test_lists_that_give_no_one_split_are_not_passed_over(tmp_path, lists):
    names = lay_out(tmp_path, lambda n, patient, label: f"{label}/a{n}.png")
    for name, text in lists.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(SoupError, match="may give the data's own splits"):
        read(tmp_path)
    assert_read(read(tmp_path, split_column="none"), names, patients=False)


@pytest.mark.parametrize(
    "name",
    [
        lambda n, patient, label: f"{'test/' * (n >= 40)}{label}/{n}.png",
        lambda n, patient, label: f"{label}/{'test/' * (n >= 40)}{n}.png",
        lambda n, patient, label: f"{label}/{SPLITS[n]}_{n}.png",
    ],
)
def test_a_test_split_needs_no_train_folder(tmp_path, name):
    names = lay_out(tmp_path, name)
    assert_read(read(tmp_path), names, patients=False, splits=SPLITS)


def test_split_folders_outrank_older_names_of_tables_and_files(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"{SPLITS[n]}/{SPLITS[-n]}_{n}.png")
    table(tmp_path / "train.csv", image=names, label=LABELS)
    cohort = read(tmp_path)
    assert_read(cohort, names, patients=False, splits=SPLITS)
    assert_read(read(tmp_path, split_column=cohort.roles.split_column), names, patients=False, splits=SPLITS)


def test_predictions_beside_the_data_are_not_its_labels(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"{label}/{n}.png")
    wrong = ["benign", "tumor"] * 24
    table(tmp_path / "out.csv", file=names, label=wrong, benign=np.linspace(0, 1, 48), tumor=0.5)
    assert_read(read(tmp_path), names, patients=False)
    table(tmp_path / "out.csv", file=names, label=wrong)
    assert offered(tmp_path) == [{"label_column": "folder0"}, {"label_column": "label"}]


@pytest.fixture
def listed(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"img/{n}.png")

    def with_columns(**columns):
        table(tmp_path / "metadata.csv", file_name=names, **{"label": LABELS} | columns)
        return names

    return with_columns


@pytest.mark.parametrize("values", [("Training", "Test"), ("train", "PublicTest"), ("TRAIN_SET", "testing")])
def test_a_split_column_is_known_by_its_values(tmp_path, listed, values):
    names = listed(Usage=[values[split == "test"] for split in SPLITS])
    assert_read(read(tmp_path), names, patients=False, splits=SPLITS)
    assert_read(read(tmp_path, split_column="none"), names, patients=False)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("is_test", (False, True)),
        ("is_train", (1, 0)),
        ("split", "AB"),
        ("isTest", ("", "x")),
        ("holdout", (0, 1)),
        ("data_split", "AB"),
        ("cohort", ("development", "held-out")),
    ],
)
def test_splits_by_other_names_are_asked_about(tmp_path, listed, column, values):
    names = listed(**{column: [values[split == "test"] for split in SPLITS]})
    keep, ignore = offered(tmp_path)
    assert_read(read(tmp_path, **keep), names, patients=False, splits=SPLITS)
    assert_read(read(tmp_path, **ignore), names, patients=False)
    with pytest.raises(SoupError, match="--split-map names 'C'"):
        read(tmp_path, split_column=column, split_map=keep["split_map"] | {"C": "validation"})


def test_split_folders_by_other_names(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"{'NCT-100K' if n < 40 else 'CRC-VAL-7K'}/{label}/{n}.png")
    assert offered(tmp_path)[0]["split_map"] == {"NCT-100K": "train", "CRC-VAL-7K": "validation"}
    cohort = read(tmp_path, split_map={"NCT-100K": "train", "CRC-VAL-7K": "test"})
    assert_read(cohort, names, patients=False, splits=SPLITS)


def test_a_stray_does_not_hide_split_folders(tmp_path, caplog):
    names = lay_out(tmp_path, lambda n, patient, label: f"{label}/{SPLITS[n]}/{n}.png")
    assert_read(read(write(tmp_path, "benign/preview.png")), names, patients=False, splits=SPLITS)
    assert "benign/preview.png" in caplog.text


def test_two_split_columns_and_two_label_columns_are_offered(tmp_path, listed):
    listed(fold0=SPLITS, fold1=SPLITS[::-1])
    assert [reading["split_column"] for reading in offered(tmp_path)] == ["fold0", "fold1", "none"]
    listed(diagnosis=["nevus", "unknown", "melanoma"] * 16, target=[n // 4 % 2 for n in ROWS])
    assert offered(tmp_path) == [{"label_column": "label"}, {"label_column": "diagnosis"}]


@pytest.mark.parametrize(
    "column",
    [
        {"PTID": [f"900_S_{patient:04}" for patient in PATIENTS]},
        {"lesion": [f"HAM_{patient:04}" for patient in PATIENTS], "photo": [f"I{n // 2:03}" for n in ROWS]},
        {"donor_id": PATIENTS, "age": [40 + 5 * (n % 7) for n in ROWS]},
        {"patient": [(f"{n // 4:03}", f"{n // 4}", f"{n // 4}.0")[n % 3] for n in ROWS]},
    ],
    ids=lambda column: "+".join(column),
)
def test_patients_are_known_by_their_ids(tmp_path, listed, column):
    names = listed(**column)
    assert_read(read(tmp_path), names)


@pytest.mark.parametrize(
    ("column", "patient"),
    [
        ("donor", lambda n: f"D{n // 4}"),
        ("animal_id", lambda n: n % 4),
        ("who", lambda n: "abcdef"[n % 24 // 4] + "wxyz"[n % 4]),
        ("mouse", lambda n: n % 12),
    ],
    ids=["in runs", "few", "many names", "one age each"],
)
def test_patients_with_several_classes_are_asked_about(tmp_path, listed, column, patient):
    ids = [patient(n) for n in ROWS]
    ages = {"age": [30 + n % 12 // 2 for n in ROWS]} if column == "mouse" else {}
    listed(label=["benign", "tumor", "tumor", "benign", "tumor"] * 9 + ["benign"] * 3, **{column: ids}, **ages)
    assert offered(tmp_path) == [{"group_column": column}, {"group_column": "none"}]


@pytest.mark.parametrize(
    "columns",
    [
        {"site_id": [n % 8 for n in ROWS], "scanner": [f"DX{100 + n % 7}" for n in ROWS]},
        {"age": [30 + patient for patient in PATIENTS], "width": [300 + 10 * patient for patient in PATIENTS]},
        {"smoker": [0, 1] * 24, "male": [0, 0, 1] * 16, "diabetic": [1, 1, 0, 0] * 12},
    ],
    ids="+".join,
)
def test_traits_beside_class_folders_need_no_flag(tmp_path, columns):
    names = lay_out(tmp_path, lambda n, patient, label: f"{label}/{n}.png")
    table(tmp_path / "metadata.csv", file_name=names, **columns)
    assert_read(read(tmp_path), names, patients=False)


@pytest.mark.parametrize(
    "name",
    [
        lambda n, patient, label: f"{label}/IXI{patient:03}slice{n % 4}.png",
        lambda n, patient, label: f"{label}/tile{n}_{4000 + patient}.png",
        lambda n, patient, label: f"{label}/{n:X}_CRC-HE-{patient:02}_Row_{n}.png",
        lambda n, patient, label: f"{label}/{f'person{patient}_virus' if patient % 2 else f'IM-{patient:04}'}-{n}.png",
    ],
)
def test_ids_inside_file_names_are_offered(tmp_path, name):
    names = lay_out(tmp_path, name)
    by_pattern = [read(tmp_path, **flags) for flags in offered(tmp_path)[:-1]]
    assert_read(next(cohort for cohort in by_pattern if cohort.group_count == 12), names)


@pytest.mark.parametrize("column", ["patient", "Subject", "case"])
@pytest.mark.parametrize("values", [("yes", "no"), (True, False), (1, 0), ("Y", "n/a")])
def test_yes_and_no_are_no_patients(tmp_path, listed, column, values):
    answers = {column: [values[patient // 2 % 2] for patient in PATIENTS]}
    names = listed(**answers)
    assert_read(read(tmp_path), names, patients=False)
    names = listed(**answers, donor_id=[f"D{patient}" for patient in PATIENTS])
    assert_read(read(tmp_path), names)


@pytest.mark.parametrize("values", [("inpatient", "outpatient"), (1, 2)])
def test_kinds_of_patient_are_asked_about(tmp_path, listed, values):
    listed(patient=[values[patient // 2 % 2] for patient in PATIENTS], donor_id=PATIENTS)
    assert [reading["group_column"] for reading in offered(tmp_path)] == ["donor_id", "patient", "none"]


@pytest.mark.parametrize(
    ("column", "text"), [("caption", "Slide {}"), ("seen", "A section with {} glands"), ("subject", "a view of {}")]
)
def test_free_text_is_no_patient(tmp_path, listed, column, text):
    names = listed(**{column: [text.format("abcdefghijkl"[patient]) for patient in PATIENTS]})
    assert_read(read(tmp_path), names, patients=False)


@pytest.mark.parametrize("name", ["Ann Marie {}son", "St Mary patient {}1"])
def test_long_names_are_patients(tmp_path, listed, name):
    names = listed(patient=[name.format("ABCDEFGHIJKL"[patient]) for patient in PATIENTS])
    assert_read(read(tmp_path), names)


@pytest.mark.parametrize("label", ["diagnostic", "lesion_kind"])
def test_every_column_is_offered_and_the_likeliest_first(tmp_path, label):
    names = lay_out(tmp_path, lambda n, patient, label: f"part_{n % 2}/{n}.png")
    answers = {f"q{number}": [n % (number + 2) == 0 for n in ROWS] for number in range(16)}
    table(
        tmp_path / "metadata.csv", file_name=names, patient=PATIENTS, sex=list("FM") * 24, **answers, **{label: LABELS}
    )
    offers = [reading["label_column"] for reading in offered(tmp_path)]
    assert offers[0] == label
    assert {"sex", *answers} < set(offers)


@pytest.mark.parametrize("twin", ["tumor.", "\N{FULLWIDTH LATIN SMALL LETTER T}umor"])
def test_a_class_that_is_spelt_in_two_ways_is_asked_about(tmp_path, listed, twin):
    listed(label=[*LABELS[:-4], *[twin] * 4])
    [confirmed] = offered(tmp_path)
    assert set(read(tmp_path, **confirmed).label_names) == {"benign", "tumor", twin}


def test_a_whole_number_is_one_label_however_it_was_saved(tmp_path, listed):
    listed(label=["0", "1", "0.0", "1.0"] * 12)
    assert read(tmp_path).label_names == ("0", "1")


def test_other_columns_are_no_patients(tmp_path, listed):
    days = [f"2020-01-{10 + n % 7}" for n in ROWS]
    names = listed(age=[40 + n % 9 for n in ROWS], scanner_id=["a", "b", "c"] * 16, date=days, row=[1, 151, 301] * 16)
    assert_read(read(tmp_path), names, patients=False)


@pytest.mark.parametrize(
    "columns", [{"mouse": PATIENTS}, {"slide": [n // 2 for n in ROWS], "pat_id": PATIENTS}], ids=["mouse", "slide"]
)
def test_doubtful_patients_are_asked_about(tmp_path, listed, columns):
    names = listed(**columns)
    *_, widest, by_image = offered(tmp_path)
    assert_read(read(tmp_path, **widest), names)
    assert_read(read(tmp_path, **by_image), names, patients=False)


def test_another_table_does_not_replace_the_metadatas_columns(tmp_path, listed):
    names = listed(patient=PATIENTS)
    table(tmp_path / "clinical.csv", patient_id=range(2, 12), diagnosis=list("xy") * 5, age=range(50, 60))
    assert_read(cohort := read(tmp_path), names)
    assert by_name(cohort, cohort.column("age"))[names[-1]] == "59"


def test_few_ids_in_file_names_are_asked_about(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"{label}/K{patient // 3}_{patient}_{n}.png")
    wide, narrow, _ = offered(tmp_path)
    assert read(tmp_path, **wide).group_count == 4
    assert_read(read(tmp_path, **narrow), names)
    assert_read(read(tmp_path, group_pattern=r"_(\d+)_"), names)
    for pattern, message in ((r"K[01]_\d+", "finds no id in 24 names"), ("(", "not a regular expression")):
        with pytest.raises(SoupError, match=message):
            read(tmp_path, group_pattern=pattern)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["Mass", "Effusion", "Effusion|Mass"] * 16, "multi-label"),
        (["a|b", "b|c"] * 24, "multi-label"),
        (["['a']", "['a', 'b']"] * 24, "multi-label"),
        (np.linspace(20, 80, 48), "regression"),
    ],
)
def test_what_is_not_one_class_a_sample_is_another_task(tmp_path, listed, labels, task):
    listed(label=labels)
    assert read(tmp_path).roles.task == task


def test_findings_in_columns_are_several_labels(tmp_path):
    names = lay_out(tmp_path, lambda n, patient, label: f"img/{n}.png")
    table(tmp_path / "train.csv", path=names, mass=[0, 1] * 24, edema=[0, 0, 1] * 16, effusion=[1, 0, 0, 0] * 12)
    with pytest.raises(SoupError, match="--label-column mass --label-column edema --label-column effusion"):
        read(tmp_path)
    assert read(tmp_path, label_column="edema").label_names == ("0", "1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_never_garbled(tmp_path, encoding):
    write(tmp_path, "1.png", "2.png")
    (tmp_path / "metadata.csv").write_text("file_name,label\n1.png,HER2≥2+\n2.png,HER2≤1+\n", encoding=encoding)
    assert set(read(tmp_path).label_names) == {"HER2≥2+", "HER2≤1+"}


def test_exported_dicom_is_skipped_and_small_whole_slides_are_refused_by_name(tmp_path):
    root = write(tmp_path / "mixed", "a/1.png", "b/2.png", "b/2.dcm")
    assert len(read(root)) == 2
    root = write(tmp_path / "slides", "a/1.png", "b/2.png")
    tifffile.imwrite(root / "b/3.tif", pixels(0, (32, 32, 3)), tile=(16, 16), description="Aperio Image", metadata=None)
    with pytest.raises(SoupError, match=r"b/3\.tif: it is a whole slide"):
        check_readable(read(root))
    (root / "b/3.tif").rename(root / "b/3.svs")
    with pytest.raises(SoupError, match=r"whole slides \(b/3\.svs\)"):
        read(root)


def packed(**columns):
    images = [{"bytes": encode(pixels(seed)), "path": None} for seed in range(4)]
    return datasets.Dataset.from_dict({"jpg": images, **columns}).cast_column("jpg", datasets.Image())


@pytest.mark.parametrize(
    "make",
    [
        lambda: packed(cls=["a", "b"] * 2),
        lambda: packed(json=[{"label": name, "id": n} for n, name in enumerate("abab")]),
        lambda: packed(label=[["a"], ["b"]] * 2),
        lambda: packed(y=[[0], [1]] * 2).cast_column("y", datasets.List(datasets.ClassLabel(names=["a", "b"]))),
    ],
    ids=["cls", "nested", "list", "list of ClassLabel"],
)
def test_packed_labels(make, tmp_path):
    make().to_parquet(tmp_path / "data.parquet")
    for data in (make(), tmp_path):
        cohort = read(data)
        assert [cohort.label_names[label] for label in cohort.labels[np.argsort(cohort.positions)]] == list("abab")


def test_other_split_names_are_refused_before_a_sample_is_read():
    lost = datasets.Dataset.from_dict({"image": ["/nowhere.png"], "label": [0]}).cast_column("image", datasets.Image())
    flags = re.escape("--split-map CRC_VAL_7K=validation --split-map NCT_100K=train")
    with pytest.raises(SoupError, match=flags):
        read({"NCT_100K": lost, "CRC_VAL_7K": lost})
    with pytest.raises(SoupError, match="--split-map names 'NCT'"):
        read({"NCT_100K": lost, "CRC_VAL_7K": lost}, split_map={"NCT": "train"})
    data = {"NCT_100K": packed(cls=list("abab")), "other": packed(cls=list("abab")).select([0])}
    assert sorted(read(data, split_map={"NCT_100K": "train"}).splits) == ["other"] + ["train"] * 4


def test_a_hub_data_set_with_other_split_names_is_not_downloaded(hub, tmp_path):
    packed(cls=list("abab")).to_parquet(tmp_path / "part.parquet")
    names = ("NCT_CRC_HE_100K", "CRC_VAL_HE_7K")
    card = "".join(f"  - split: {name}\n    path: data/{name}-*\n" for name in names)
    files = {f"data/{name}-00000-of-00001.parquet": (tmp_path / "part.parquet").read_bytes() for name in names}
    files["README.md"] = f"---\nconfigs:\n- config_name: default\n  data_files:\n{card}---\n".encode()
    hub.add_dataset("lab/crc", files)
    with pytest.raises(SoupError, match="--split-map CRC_VAL_HE_7K=validation --split-map NCT_CRC_HE_100K=train"):
        read("lab/crc")
    assert not [request for request in hub.log if request.path.endswith(".parquet") and request.served]
    cohort = read("lab/crc", split_map=dict(zip(names, ("train", "test"), strict=True)))
    assert sorted(cohort.splits) == ["test"] * 4 + ["train"] * 4
