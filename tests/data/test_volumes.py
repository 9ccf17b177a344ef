import gzip
import sys
import tracemalloc

import nibabel
import numpy as np
import pytest
import torch

from soup_hub.data.images.augmenting import augment_volume
from soup_hub.data.images.nifti import read_volume
from soup_hub.data.inputs import EvalSet, TrainSet, check_readable
from soup_hub.errors import SoupError
from soup_hub.store.config import Preprocessing
from soup_hub.store.runs import Augmentation
from tests.data.samples import cohort_of, encode, labels_by_name, pixels, read_quietly

VOXELS = np.random.default_rng(0).integers(1, 100, (6, 7, 8)).astype(np.float32)
VOXELS[0] = 0
SETTINGS = Preprocessing(input_size=(1, 6, 7, 8), mean=(0,), std=(1,), volume_normalization="z-score")
GRIDDED = SETTINGS.model_copy(update={"voxel_size": (1, 1, 1)})
# The file's first axis runs up, its second to the left, its third forward.
TURNED = np.array([[0, -1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]], dtype=float)


def nifti(values, affine=None, kind=nibabel.Nifti1Image):
    return kind(values, np.eye(4) if affine is None else affine).to_bytes()


def with_slope():
    image = nibabel.Nifti1Image((-2 * VOXELS).astype(np.int16), np.eye(4))
    image.header.set_slope_inter(-0.5, 0)
    return image.to_bytes()


CASES = {
    "clean": nifti(VOXELS),
    "gz": gzip.compress(nifti(VOXELS)),
    "orientation": nifti(VOXELS[::-1].transpose(2, 0, 1), TURNED),
    "nan": nifti(np.where(VOXELS == 0, np.nan, VOXELS)),
    "4d": nifti(VOXELS[..., None]),
    "slope": with_slope(),
    "NIfTI-2": nifti(VOXELS, kind=nibabel.Nifti2Image),
}


@pytest.mark.parametrize("case", CASES)
def test_every_encoding_gives_the_same_z_scores(tmp_path, caplog, case):
    name = "AD/a.nii.gz" if case == "gz" else "AD/a.nii"
    (tmp_path / "AD").mkdir()
    (tmp_path / name).write_bytes(CASES[case])
    cohort = read_quietly(tmp_path)
    assert labels_by_name(cohort) == {name: "AD"}
    assert [scan.shape for scan in check_readable(cohort).values()] == [(6, 7, 8)]
    expected = (VOXELS - VOXELS.mean()) / VOXELS.std()
    np.testing.assert_allclose(EvalSet(cohort, SETTINGS).batch([0]), expected[None, None], atol=1e-5)
    assert torch.equal(EvalSet(cohort, GRIDDED).batch([0]), EvalSet(cohort, SETTINGS).batch([0]))
    assert ("NaN" in caplog.text) == (case == "nan")


def test_odd_volumes_are_all_named():
    series = np.stack([VOXELS] * 2, axis=-1)
    cohort = cohort_of(
        [nifti(VOXELS), nifti(-VOXELS), nifti(VOXELS[1:]), nifti(series), CASES["gz"][:-4]], volumes=True
    )
    with pytest.raises(SoupError, match=r"(?s)2 of 5.*s3: .*not one 3D volume.*s4"):
        check_readable(cohort)
    with pytest.raises(SoupError, match=r"(?s)3 of 5.*s2: its shape is \(5, 7, 8\).*s3: .*not one 3D volume.*s4"):
        TrainSet(cohort, SETTINGS, Augmentation(), crops=True)


def header(shape, dtype):
    fields = nibabel.Nifti1Header()
    fields.set_data_shape(shape)
    fields.set_data_dtype(dtype)
    fields.set_data_offset(352)
    return fields.binaryblock + bytes(4)


ZEROS = gzip.compress(bytes(2**20))  # gzip files can be joined
TINY = {
    "plain": (header((512,) * 3, np.float64) + bytes(1000), "truncated; copy"),
    "gzipped": (gzip.compress(header((512,) * 3, np.float64) + bytes(1000)), "truncated; copy"),
    "gzipped zeros": (gzip.compress(header((512,) * 3, np.uint8)) + ZEROS * 128, "nearly blank"),
    "too large": (header((513, 512, 512), np.uint8), "over the limit"),
}


@pytest.fixture
def peak():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("case", TINY)
def test_tiny_files_that_claim_huge_volumes_take_no_memory(case, peak):
    content, message = TINY[case]
    with pytest.raises(SoupError, match=f"(?s)20 of 20.*{message}"):
        check_readable(cohort_of([content + gzip.compress(bytes(n)) for n in range(20)], volumes=True))
    assert peak() < 20e6


def test_what_follows_the_voxels_takes_no_memory(peak):
    np.testing.assert_array_equal(read_volume(CASES["gz"] + ZEROS * 64)[0], VOXELS)
    assert peak() < 20e6


def test_a_small_sparse_volume_is_read():
    mask = np.zeros((64, 64, 64), np.float32)
    mask[1, 2, 3] = 1
    np.testing.assert_array_equal(read_volume(gzip.compress(nifti(mask)))[0], mask)


def test_images_and_volumes_are_not_confused():
    with pytest.raises(SoupError, match="the model takes 3D volumes"):
        EvalSet(cohort_of([encode(pixels(0))]), SETTINGS)
    with pytest.raises(SoupError, match="the model takes images"):
        EvalSet(cohort_of([CASES["clean"]], volumes=True), Preprocessing(input_size=(1, 8, 8), mean=(0,), std=(1,)))


def test_missing_nibabel_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(SoupError, match=r'^[^\n]*pip install "\.\[volumes\]"$'):
        check_readable(cohort_of([CASES["clean"]], volumes=True))


def test_training_views_differ_but_are_never_mirrored():
    ramp = np.indices((6, 7, 8)).sum(axis=0).astype(np.float32)
    train = TrainSet(cohort_of([nifti(ramp)], volumes=True), SETTINGS, Augmentation(dihedral=True), crops=True, views=2)
    views = torch.from_numpy(np.stack([train[0, seed][0] for seed in range(20)]))
    assert views.shape == (20, 2, 1, 6, 7, 8)
    assert not torch.equal(views[:, 0], views[:, 1])
    assert np.array_equal(train[0, 3][0], views[3])
    for axis in (3, 4, 5):
        assert (views.diff(dim=axis).mean(dim=(3, 4, 5)) > 0).all()


def test_a_whole_view_shifts_and_keeps_all_of_the_anatomy():
    voxels, random = np.zeros((40, 40, 40), np.float32), np.random.default_rng(0)
    voxels[1:30, 10:40, 5:35] = 3
    views = np.stack([augment_volume(voxels, Augmentation(), random, whole=True) > 1.5 for _ in range(60)])
    assert len(np.unique(views.reshape(60, -1), axis=0)) > 20
    assert views.sum(axis=(1, 2, 3)).min() == (voxels > 0).sum()
