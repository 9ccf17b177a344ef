import subprocess
import sys

import datasets
import nibabel
import numpy as np
import pytest

from soup_hub.data.inputs import check_readable
from soup_hub.errors import SoupError
from tests.data.samples import encode, pixels, read_quietly, write
from tests.digits import write_digits

IMAGES = [encode(pixels(seed)) for seed in range(4)]


def dataset(rows, labels, names=None, **columns):
    images = [{"bytes": IMAGES[row], "path": None} for row in rows]
    made = datasets.Dataset.from_dict({"image": images, "label": labels, **columns})
    made = made.cast_column("image", datasets.Image())
    return made.cast_column("label", datasets.ClassLabel(names=names)) if names else made


def facts(cohort):
    return {
        IMAGES.index(cohort.read(row)): (cohort.label_names[label] if label >= 0 else None, cohort.splits[row])
        for row, label in enumerate(cohort.labels)
    }


@pytest.mark.parametrize("form", ["object", "parquet", "saved"])
def test_each_split_is_read_through_its_own_class_names(tmp_path, form):
    source = datasets.DatasetDict(
        train=dataset([0, 1], [0, 1], ["tumor", "stroma"], Patient=[7, 8]),
        val=dataset([2, 3], [0, -1], ["stroma"], Patient=[9, 9]),
    )
    if form == "parquet":
        for name, split in source.items():
            split.to_parquet(tmp_path / "data" / f"{name}-00000-of-00001.parquet")
    elif form == "saved":
        source.save_to_disk(tmp_path)
    cohort = read_quietly(source if form == "object" else tmp_path)
    assert cohort.label_names == ("tumor", "stroma")
    expected = [("tumor", "train"), ("stroma", "train"), ("stroma", "validation"), (None, "validation")]
    assert facts(cohort) == dict(enumerate(expected))
    assert sorted(cohort.groups) == ["7", "8", "9", "9"]


def test_plain_labels_and_selected_rows():
    cohort = read_quietly(dataset(range(4), [10, 2, 2, 10]).select([3, 1]).with_format("torch"))
    assert cohort.label_names == ("2", "10")
    assert facts(cohort) == {3: ("10", ""), 1: ("2", "")}
    assert read_quietly(cohort) is cohort


def test_the_same_files_have_one_digest_in_every_container(tmp_path):
    folder = write(tmp_path / "folder", "a/1.png", "b/2.png")
    paths = datasets.Dataset.from_dict({"img": [str(folder / "a/1.png"), str(folder / "b/2.png")], "label": ["a", "b"]})
    paths = paths.cast_column("img", datasets.Image())
    paths.to_parquet(tmp_path / "one.parquet")
    assert read_quietly(folder).digest == read_quietly(paths).digest == read_quietly(tmp_path / "one.parquet").digest


def test_a_nifti_column(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.ones((3, 4, 5), np.float32), np.eye(4)), tmp_path / "a.nii.gz")
    source = datasets.Dataset.from_dict({"scan": [str(tmp_path / "a.nii.gz")]}).cast_column("scan", datasets.Nifti())
    cohort = read_quietly(source.with_format("torch"))
    assert {scan.shape for scan in check_readable(cohort).values()} == {(3, 4, 5)}
    assert cohort.labels.tolist() == [-1]


def test_parquet_configs_are_never_mixed(tmp_path):
    dataset([0], ["a"]).to_parquet(tmp_path / "40x/train.parquet")
    dataset([1], ["b"]).to_parquet(tmp_path / "100x/train.parquet")
    with pytest.raises(SoupError, match=r"100x, 40x.*--dataset-config"):
        read_quietly(tmp_path)
    assert facts(read_quietly(tmp_path, dataset_config="100x")) == {1: ("b", "train")}


def test_what_cannot_be_used_is_refused(tmp_path):
    with pytest.raises(SoupError, match="Several columns hold images: left, right"):
        read_quietly(datasets.Dataset.from_dict({"left": IMAGES, "right": IMAGES}))
    with pytest.raises(SoupError, match="without streaming"):
        read_quietly(dataset([0], [1]).to_iterable_dataset())
    with pytest.raises(SoupError, match="could not be loaded from the Hub"):
        read_quietly("nobody/nothing")
    (tmp_path / "train.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(SoupError, match=r"train\.parquet cannot be read as Parquet"):
        read_quietly(tmp_path)


def test_a_hub_data_set_comes_with_its_licences(hub, tmp_path):
    source = dataset(range(4), [0, 1, 0, 1], ["tumor", "stroma"])
    source.to_parquet(tmp_path / "train.parquet")
    card = b"---\nlicense: [mit, cc-by-nd-4.0]\n---\n"
    hub.add_dataset("lab/tiles", {"README.md": card, "train.parquet": (tmp_path / "train.parquet").read_bytes()})
    cohort = read_quietly("lab/tiles")
    assert (cohort.hub_id, cohort.license) == ("lab/tiles", "mit-and-cc-by-nd-4.0")
    assert (cohort.digest, cohort.label_names) == (read_quietly(source).digest, ("tumor", "stroma"))


def test_a_hub_repo_of_loose_images_is_read_as_the_same_folder(hub, tmp_path):
    for skip, split in enumerate(["train", "Val", "Test"]):  # `imagefolder` would lose the last two
        write_digits(tmp_path / split, samples=4, names="ab", skip=4 * skip)
    files = {file.relative_to(tmp_path).as_posix(): file.read_bytes() for file in tmp_path.rglob("*.png")}
    hub.add_dataset("lab/loose", files | {"README.md": b"---\nlicense: cc-by-4.0\n---\n"})
    cohort = read_quietly("lab/loose")
    assert [len(cohort.split(name)) for name in ("train", "validation", "test")] == [4, 4, 4]
    assert (cohort.digest, cohort.license) == (read_quietly(tmp_path).digest, "cc-by-4.0")


def test_a_folder_is_read_without_the_slow_import_of_datasets(tmp_path):
    script = (
        "import sys; from soup_hub.data.open_data import read_cohort\n"
        "print(len(read_cohort(sys.argv[1])), 'datasets' in sys.modules)"
    )
    folder = write(tmp_path, "a/1.png", "b/2.png")
    result = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert result.stdout.split() == ["2", "False"], result.stderr


def test_a_file_that_a_row_names_must_be_there(tmp_path):
    lost = datasets.Dataset.from_dict({"image": [str(tmp_path / "gone.png")]}).cast_column("image", datasets.Image())
    with pytest.raises(SoupError, match=r"row 0 \(gone.png\).*cannot be opened"):
        read_quietly(lost)
