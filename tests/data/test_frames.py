import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import soup_hub
from soup_hub import SoupError
from soup_hub.data.copies.search import with_copies
from soup_hub.data.images.decoding import decode_image
from soup_hub.data.splits.cutting import assign_splits
from soup_hub.options.data import SplitSpec
from soup_hub.store.config import IntensityScale
from tests.data.samples import read_quietly
from tests.digits import write_digits
from tests.support import files


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Numbers for classes and patients, with one label missing. Its parent must not pass for a split."""
    folder = write_digits(tmp_path_factory.mktemp("frames") / "test" / "data", samples=60, names="01", patients=20)
    table = pd.read_csv(folder / "metadata.csv", dtype=str)
    table["patient"] = table.patient.str[-3:].astype(int)
    table.loc[5, "label"] = None
    table.to_csv(folder / "metadata.csv", index=False)
    return folder


@pytest.fixture
def frame(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return pd.read_csv("metadata.csv")


def reading(dataset, **roles):
    cohort = assign_splits(with_copies(read_quietly(dataset, **roles)), SplitSpec(), [])
    columns = cohort.names, cohort.ids, cohort.label_texts, cohort.groups, cohort.splits
    return cohort.label_names, cohort.group_column, [column.tolist() for column in columns]


VARIANTS = {
    "as read, with floats for labels": lambda frame: frame,
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "float32": lambda frame: frame.astype({"label": "float32", "patient": "float32"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "categorical": lambda frame: frame.astype({"label": pd.CategoricalDtype([7, 1, 0]), "patient": "category"}),
    "indexed": lambda frame: frame.set_index(["patient", "file_name"]),
    "index and column": lambda frame: frame.set_index("patient", drop=False),
    "nameless index of files": lambda frame: frame.set_index("file_name").rename_axis(None),
    "an index that repeats": lambda frame: frame.set_axis(np.arange(60) % 20),
    "a saved index": lambda frame: pd.read_csv(io.StringIO(frame.to_csv())),
    "absolute paths": lambda frame: frame.assign(file_name=[Path(name).absolute() for name in frame.file_name]),
    "opened images": lambda frame: frame.assign(image=frame.pop("file_name").map(Image.open)),
    "images and paths": lambda frame: frame.assign(image=frame.file_name.map(Image.open)),
    "bytes": lambda frame: frame.assign(
        image=[{"bytes": Path(name).read_bytes(), "path": name} for name in frame.pop("file_name")]
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_frame_is_read_and_split_as_its_file_is(variant, frame, folder):
    expected = reading(folder / "metadata.csv")
    assert expected[:2] == (("0", "1"), "patient")
    given = VARIANTS[variant](frame)
    before = given.copy()
    assert reading(given) == expected
    assert given.equals(before)


def test_arrays_and_changed_images_are_known_by_their_pixels(frame):
    arrays = [np.array(Image.open(name).convert("RGB")) for name in frame.file_name]
    forms = arrays, [torch.tensor(each).permute(2, 0, 1) for each in arrays], map(Image.fromarray, arrays)
    first, *others = (read_quietly(frame[["label", "patient"]].assign(image=list(each))) for each in forms)
    assert [other.digest for other in others] == [first.digest] * 2
    for row, name in enumerate(first.names):
        place = int(name.removeprefix("row "))
        assert np.array_equal(decode_image(first.read(row), IntensityScale()), arrays[place])
        assert first.groups[row] == str(frame.patient[place])


@pytest.mark.parametrize(
    "hide",
    [
        lambda frame: frame.assign(file_name=[f"sub-{p:02}/{n}.png" for n, p in enumerate(frame.pop("patient"))]),
        lambda frame: frame.set_axis([f"P{patient:03}" for patient in frame.pop("patient")]),
        lambda frame: frame.assign(about=[{"patient_id": patient} for patient in frame.pop("patient")]),
    ],
    ids=["in the paths of arrays", "in a nameless index", "nested"],
)
def test_patients_are_found_wherever_they_are(hide, frame):
    frame["image"] = [np.array(Image.open(name)) for name in frame.file_name]
    assert read_quietly(hide(frame).drop(columns="patient", errors="ignore")).group_count == 20


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame[:0], "has no rows"),
        (lambda frame: frame.assign(patient=frame.patient.where(frame.index > 0)), "gives no id for 1 samples"),
        (lambda frame: frame.assign(file_name="tiles/" + frame.file_name), "such as tiles/0/scan-0000.png, .* not in"),
        (lambda frame: frame.replace("0/scan-0000.png", "0/gone.png"), r"0/gone.png \(the DataFrame line 0\)"),
        (lambda frame: frame.assign(Label=1), "more than one column or index named 'label'"),
        (lambda frame: frame.assign(a=[np.eye(8)] * 60, b=[np.eye(8)] * 60), "Several columns hold images: a, b"),
        (lambda frame: frame.assign(image=[np.zeros((8, 8, 8))] * 60), r"0/scan-0000.png .*: its shape is"),
    ],
)
def test_a_fault_is_named(spoil, message, frame):
    with pytest.raises(SoupError, match=message):
        read_quietly(spoil(frame))


def test_a_model_knows_its_own_data_in_a_frame(brewed, clinic):
    frame = pd.read_csv(clinic / "metadata.csv")
    found = soup_hub.evaluate(brewed, frame.assign(file_name=f"{clinic}/" + frame.file_name))
    assert (found.status, found.data_digest) == ("clean", brewed.record.evaluation.data_digest)


def test_its_training_images_are_not_scored_as_arrays_either(brewed, clinic):
    rows = pd.DataFrame(
        [row for split in ("train", "test") for row in files.rows_of(clinic, brewed.folder, split)[:30]]
    )
    frame = rows[["label"]].assign(image=[np.array(Image.open(clinic / name)) for name in rows.file_name])
    assert soup_hub.evaluate(brewed, frame, split="all", group_column="none").samples == 30
