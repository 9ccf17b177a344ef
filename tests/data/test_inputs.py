import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from torchvision.transforms import Compose

from soup_hub.data.images.augmenting import jitter_stains
from soup_hub.data.inputs import EvalSet, TrainSet
from soup_hub.errors import SoupError
from soup_hub.store.config import Preprocessing
from soup_hub.store.runs import Augmentation
from tests.data.samples import cohort_of, encode, in_given_order, pixels

IMAGES = [pixels(0, (40, 57, 3)), pixels(1, (31, 20, 3)), pixels(2, (9, 9))]
COHORT = cohort_of([encode(image) for image in IMAGES])
PLAIN = Augmentation(operations=0)
EVERYTHING = Augmentation(operations=3, dihedral=True, stain_jitter=0.05, warp=1)


def raw(*size):
    """Settings under which a tensor holds the pixels' own values."""
    return Preprocessing(input_size=size, mean=(0,) * size[0], std=(1 / 255,) * size[0])


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(3, 16, 16), (1, 16, 16), (3, 12, 20)])
def test_evaluation_equals_timms_transform(size, crop_mode):
    config = {
        "input_size": size,
        "mean": (0.48, 0.45, 0.4)[: size[0]],
        "std": (0.22, 0.23, 0.25)[: size[0]],
        "crop_pct": 0.875,
        "crop_mode": crop_mode,
        "interpolation": "bicubic",
    }
    transform, mode = create_transform(**config), "RGB" if size[0] == 3 else "L"
    expected = torch.stack([transform(Image.fromarray(image).convert(mode)) for image in IMAGES])
    assert torch.equal(EvalSet(COHORT, Preprocessing(**config)).batch(in_given_order(COHORT)), expected)


def test_samples_are_decoded_when_asked_for_and_only_once():
    reads = []
    counted = replace(COHORT, reader=lambda position: reads.append(position) or COHORT.reader(position))
    samples = EvalSet(counted, raw(3, 8, 8))
    first = samples.batch([1, 1])
    assert len(reads) == 1
    assert torch.equal(samples.batch(range(3))[1], first[0])
    assert sorted(reads) == [0, 1, 2]


def test_one_bad_batch_names_every_bad_file():
    cohort = cohort_of([b"", encode(IMAGES[0]), b"text"])
    with pytest.raises(SoupError, match=r"s0: the file is empty\n  s2: "):
        EvalSet(cohort, raw(3, 8, 8)).batch(in_given_order(cohort)[:1])


@pytest.mark.parametrize("crops", [True, False])
@pytest.mark.parametrize("size", [(3, 16, 16), (1, 16, 16), (3, 12, 20)])
def test_a_training_sample_follows_from_its_seed_alone(size, crops):
    train = TrainSet(COHORT, raw(*size), EVERYTHING, crops=crops)
    keys = [(seed % 3, seed) for seed in range(60)]
    random.seed(1)
    state = random.getstate()
    first = torch.from_numpy(np.stack([train[key][0] for key in keys]))
    assert random.getstate() == state
    assert first.shape == (60, 1, *size[1:], size[0]) and first.dtype == torch.uint8
    assert len(first.unique(dim=0)) > 45

    random.seed(2)
    loader = torch.utils.data.DataLoader(train, batch_size=60, sampler=keys[::-1], num_workers=1)
    ((again, rows),) = loader
    assert torch.equal(again.flip(0), first)
    assert rows.flip(0).tolist() == [row for row, _ in keys]


def views(image, augmentation, size=(4, 4), mode="squash", count=80):
    preprocessing = raw(3, *size).model_copy(update={"crop_mode": mode})
    train = TrainSet(cohort_of([encode(image)]), preprocessing, augmentation, crops=mode == "center")
    return np.concatenate([train[0, seed][0] for seed in range(count)])


def outcomes(*arguments, **options):
    return {view.tobytes() for view in views(*arguments, **options)}


def test_crops_are_the_squares_of_the_short_side_unless_place_matters():
    image, still = pixels(0, (4, 6, 3)), Augmentation(operations=0, left_out=("shift",))
    assert outcomes(image, PLAIN, mode="center") == {image[:, left : left + 4].tobytes() for left in range(3)}
    assert outcomes(image, still, mode="center") == {image[:, 1:5].tobytes()}


@pytest.mark.parametrize("mode", ["squash", "border"])
def test_a_whole_view_is_what_scoring_sees(mode):
    transform = create_transform((3, 8, 12), crop_mode=mode, crop_pct=1, interpolation="bicubic", mean=(0, 0, 0))
    expected = Compose(transform.transforms[:2])(Image.fromarray(IMAGES[1]))
    assert outcomes(IMAGES[1], PLAIN, (8, 12), mode) == {expected.tobytes()}


@pytest.mark.parametrize("size", [(48, 48), (32, 96)])
def test_no_warp_loses_a_mark_in_a_corner(size):
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)]
    image = np.zeros((*size, 3), np.uint8)
    image[:3, :3], image[:3, -3:], image[-3:, :3], image[-3:, -3:] = colours
    warped = views(image, Augmentation(operations=0, warp=1), size, count=300).astype(int)
    assert len(np.unique(warped, axis=0)) > 200
    for colour in colours:
        assert (np.abs(warped - colour).max(axis=3).min(axis=(1, 2)) < 64).all()


@pytest.mark.parametrize("mode", ["squash", "center"])
def test_without_shifts_a_centred_cross_stays_centred_and_upright(mode):
    image = np.zeros((32, 32, 3), np.uint8)
    image[14:18, 8:24] = image[8:24, 14:18] = 255

    def asymmetry(*left_out):
        warped = views(image, Augmentation(operations=0, warp=1, left_out=left_out), (32, 32), mode).astype(int)
        return max(np.abs(warped - np.flip(warped, axis)).max() for axis in (1, 2))

    assert asymmetry("shift") <= 2 < 200 < asymmetry()
    assert len(outcomes(image, Augmentation(operations=0, warp=1, left_out=("zoom",)), (32, 32), mode)) == 1


def test_dihedral_gives_the_eight_symmetries_and_no_quarter_turns_unless_square():
    square, wide, flips = pixels(0, (4, 4, 3)), pixels(0, (4, 6, 3)), Augmentation(operations=0, dihedral=True)
    for image, turns in ((square, range(4)), (wide, (0, 2))):
        expected = {np.rot90(side, turn).tobytes() for side in (image, image[::-1]) for turn in turns}
        assert outcomes(image, flips, image.shape[:2]) == expected


def test_stain_jitter_scales_and_shifts_each_stain():
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    image = (60 + pixels(0) // 3).astype(np.uint8)
    gain, shift = np.random.default_rng(3).uniform(-0.1, 0.1, (2, 3))
    amounts = np.linalg.solve(stains.T, -np.log((image.reshape(-1, 3) + 1.0) / 256).T).T
    expected = 256 * np.exp(-(amounts * (1 + gain) + shift) @ stains) - 1
    jittered = jitter_stains(image, 0.1, np.random.default_rng(3))
    np.testing.assert_allclose(jittered.reshape(-1, 3), expected, atol=0.51)
    assert np.array_equal(jitter_stains(image, 0, np.random.default_rng(3)), image)
