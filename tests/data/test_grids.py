"""Scans on a model's grid."""

import nibabel as nib
import numpy as np
import pytest

from soup_hub.data.images.grids import MAX_CHOSEN_VOXELS, Grid, choose_grid, on_grid, with_cubes
from soup_hub.data.images.nifti import Geometry, read_volume
from soup_hub.data.inputs import EvalSet
from soup_hub.errors import SoupError
from soup_hub.store.config import NEW_VOLUME_RULES, Preprocessing
from tests.data.samples import cohort_of
from tests.data.scans import ODD, SAME_HEAD, coded, head

GRID = Grid((20, 24, 20), (3, 3, 3))


def tensor(image, voxel_size=GRID.voxel_size, rules=NEW_VOLUME_RULES):
    settings = Preprocessing(input_size=(1, *GRID.shape), voxel_size=voxel_size, mean=(0,), std=(1,), **rules)
    return EvalSet(cohort_of([image.to_bytes()], volumes=True), settings).batch([0])[0, 0].numpy()


def geometry(shape, voxel):
    return Geometry(shape, np.diag(np.float32(voxel)).astype(float), None)


@pytest.mark.parametrize("case", SAME_HEAD)
def test_one_head_gives_one_tensor(case):
    expected = head().get_fdata()
    expected = (expected - expected.mean()) / expected.std()
    assert np.abs(tensor(SAME_HEAD[case]()) - expected).max() < 0.4  # a mirror, or a shift of a voxel, gives over 1
    assert min(np.abs(wrong - expected).max() for wrong in (expected[::-1], np.roll(expected, 1, 0))) > 1


def test_a_bigger_head_stays_bigger():
    small, big = (on_grid(*read_volume(head((24,) * 3, (r / 6,) * 3, radius=r).to_bytes()), GRID)[0] for r in (12, 18))
    assert [2 * 27 * (voxels[:10] > 50).sum() for voxels in (small, big)] == pytest.approx(
        [4 / 3 * np.pi * 1.3 * 0.9 * radius**3 for radius in (12, 18)], rel=0.12
    )


def test_a_scan_with_the_grids_voxels_keeps_its_values():
    voxels = np.random.default_rng(0).random((20, 24, 20), np.float32)
    assert on_grid(voxels, geometry(voxels.shape, (3.0001, 3, 3)), GRID)[0] is voxels
    padded = on_grid(voxels[:15], geometry((15, 24, 20), (3, 3, 3)), GRID)[0]
    np.testing.assert_array_equal(padded[3:18], voxels[:15])


def marked_column(axis, length, start=2):
    """A bar of 20 with a mark of 100 at one end and of -100 at the other, which is `length` voxels long."""
    voxels = np.zeros((48, 20, 20), np.float32)
    voxels[start : start + length, 6:14, 6:14] = 20
    voxels[start : start + 3, 6:14, 6:14], voxels[start + length - 3 : start + length, 6:14, 6:14] = 100, -100
    return np.moveaxis(voxels, 0, axis)


@pytest.mark.parametrize("axis", range(3))
def test_both_ends_of_long_anatomy_are_on_the_grid(axis):
    grid, voxels = Grid((20, 20, 20), (3, 3, 3)), marked_column(axis, 40)
    scan = geometry(voxels.shape, (3, 3, 3))
    placed, fits = on_grid(voxels, scan, grid)
    assert (placed.take(0, axis).max() > 70, placed.take(-1, axis).min() < -70, fits) == (True, True, False)
    assert placed.sum() == pytest.approx(voxels.sum() / 2, rel=0.05)  # halved along that axis alone
    cut, fits = on_grid(voxels, scan, grid, whole=False)
    assert (cut.min(), fits) == (0, False)


@pytest.mark.parametrize("start", [0, 13, 28])
def test_anatomy_that_can_fit_keeps_every_voxel(start):
    voxels = marked_column(2, 20, start)  # its centre of mass is near one end
    placed, fits = on_grid(voxels, geometry(voxels.shape, (3, 3, 3)), Grid((20, 20, 20), (3, 3, 3)))
    assert fits and np.array_equal(placed, voxels[..., start : start + 20])


def test_noise_in_a_wide_margin_is_no_anatomy():
    voxels, scan = read_volume(head((40, 40, 40)).to_bytes())
    voxels += np.random.default_rng(0).rayleigh(4, voxels.shape).astype(np.float32)
    voxels[1, 1, 1] = 300
    assert on_grid(voxels, scan, GRID)[1]


def test_a_grid_holds_its_tilted_training_scans_at_their_true_size():
    voxels, scan = read_volume(head(degrees=25, radius=100).to_bytes())
    voxels[np.ix_([0, -1], [0, -1], [0, -1])] = 0
    assert on_grid(voxels, scan, choose_grid([scan] * 3))[1]


@pytest.mark.parametrize("value", [32767, -32768, 1e30])
def test_one_saturated_voxel_leaves_the_rest_of_its_scan_alone(value, caplog):
    usual, image = tensor(head()), head()
    assert not caplog.text
    image.dataobj[3, 4, 5] = value
    assert np.sort(np.abs(tensor(image) - usual), axis=None)[-2] < 0.05
    assert "clipped: s0" in caplog.text


@pytest.mark.parametrize(
    ("case", "new", "old"), [("long neck", "squeezed", "cut off"), ("spike", "clipped", "contrast")]
)
def test_an_odd_scan_is_named_by_new_and_stored_models(case, new, old, caplog):
    for rules, word in ((NEW_VOLUME_RULES, new), ({"volume_normalization": "z-score"}, old)):
        caplog.clear()
        tensor(ODD[case](), rules=rules)
        assert word in caplog.text and "s0" in caplog.text


def test_fine_stripes_do_not_come_back_as_coarse_ones():
    stripes = np.sin(np.indices((60, 72, 60))[0] * 2 * np.pi / 3.5, dtype=np.float32)
    assert np.abs(on_grid(stripes, geometry(stripes.shape, (1, 1, 1)), GRID)[0][1:-1]).max() < 0.15


REFUSED = {
    "states no orientation": lambda: coded(head()),
    "disagree on which side is left": lambda: coded(head(), np.diag([-3, 3, 3, 1]), np.diag([3, 3, 3, 1])),
    "no size or no direction": lambda: coded(head(), sform=np.diag([3, 0, 3, 1])),
    "60 x 72 x 9 mm, and the model's 60 x 72 x 60 mm": lambda: head((20, 24, 3)),
    "60000 x 72000 x 60000 mm.*units": lambda: head(voxel=(3000,) * 3),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_scan_that_cannot_be_placed_is_refused(message):
    with pytest.raises(SoupError, match=message):
        tensor(REFUSED[message]())


def test_much_padding_is_pointed_out(caplog):
    tensor(head((20, 24, 12)))
    assert not caplog.text
    tensor(head((20, 24, 8)))
    assert "is padding: s0" in caplog.text


def test_a_model_without_a_grid_takes_scans_as_it_always_did(caplog):
    np.testing.assert_array_equal(tensor(nib.Nifti1Image(head().dataobj, np.eye(4)), None), tensor(head()))
    assert not caplog.text
    np.testing.assert_allclose(tensor(coded(head()), None), tensor(head())[::-1], atol=1e-6)
    assert "states no orientation" in caplog.text


def test_the_grid_has_the_usual_voxels_and_holds_all_but_outliers():
    usual = [geometry((56, 64, 56), (3.2,) * 3)] * 20
    assert choose_grid(usual) == ((56, 64, 56), (3.2, 3.2, 3.2))
    larger, whole_body = geometry((200, 200, 100), (1, 1, 2)), geometry((100, 100, 100), (2, 2, 6))
    in_metres = [geometry((56, 64, 56), (3200,) * 3)] * 5
    assert choose_grid([*usual, larger, larger, whole_body, *in_metres]) == ((62, 64, 62), (3.2, 3.2, 3.2))
    for count in (2, 5, 20):
        for odd in (larger, whole_body, in_metres[0], geometry((20, 20, 20), (2, 2, 2))):
            assert choose_grid([*usual[:count], odd]) == choose_grid(usual)
    assert with_cubes(choose_grid(usual), 6.4) == ((28, 32, 28), (6.4, 6.4, 6.4))


def test_a_grid_that_would_not_fit_in_memory_is_made_coarser():
    grid = choose_grid([geometry((512, 512, 120), (0.7, 0.7, 2.5))])
    assert 0.85 * MAX_CHOSEN_VOXELS < np.prod(grid.shape) <= MAX_CHOSEN_VOXELS
    assert grid.voxel_size[2] == 2.5
    assert grid.extent == pytest.approx([358.4, 358.4, 300], abs=1)
