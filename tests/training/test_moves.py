"""A flip or a warp is used only where it keeps the label. `finished` stands in for a pretrained model."""

import numpy as np
import pytest
from PIL import Image

import soup_hub
from soup_hub.data.images.augmenting import ImageAugmenter
from soup_hub.store.config import Preprocessing
from soup_hub.store.runs import Augmentation
from soup_hub.training import trials
from soup_hub.training.safe_augmentations import unsafe_moves
from tests.digits import write_digits
from tests.training.runs import SHORT, shaded, tiny_transformer, write_plan

SIDES = {"left": np.s_[:, :16], "right": np.s_[:, 16:]}
FLIPS = ("left-right", "up-down", "diagonal")


@pytest.mark.parametrize(
    ("dark", "options", "left_out"),
    [
        (SIDES | {"easy": np.s_[..., 0]}, {}, ("left-right", "diagonal", "shift")),
        (SIDES, {"dihedral": False, "warp": 0.5}, ("left-right", "shift")),
        ({"top": np.s_[:16], "bottom": np.s_[16:]}, {}, ("up-down", "diagonal", "shift")),
        ({"lying": np.s_[12:20], "standing": np.s_[:, 12:20]}, {}, ("diagonal",)),
        ({"spot": np.s_[8:24, 8:24], "none": np.s_[:0]}, {}, ()),
        ({"smaller": np.s_[8:24, 8:24], "larger": np.s_[7:25, 7:25]}, {"fit": "crop"}, ("shift", "zoom")),
    ],
)
def test_only_moves_that_keep_the_label_are_used(finished, tmp_path, dark, options, left_out):
    run = soup_hub.train(finished, shaded(tmp_path / "data", dark), tmp_path / "run", **SHORT, **options)
    assert run.record.settings.augmentation.left_out == left_out


def test_a_pair_that_the_trial_cannot_tell_apart_rules_out_flips(finished, tmp_path):
    """Noise is told apart by chance now and then, so one of the two flips may pass."""
    data = shaded(tmp_path / "data", {"alike": np.s_[:0], "the same": np.s_[:0], "easy": np.s_[..., 0]})
    *flips, turns, shifts = soup_hub.train(
        finished, data, tmp_path / "run", **SHORT
    ).record.settings.augmentation.left_out
    assert (turns, shifts) == ("diagonal", "shift")
    assert set() < set(flips) <= {"left-right", "up-down"}


@pytest.mark.parametrize(
    ("mark", "options", "close_ups"),
    [
        (np.s_[8:24, 8:24], {}, True),
        (np.s_[:3, :3], {"dihedral": True}, False),
        (np.s_[:0], {"dihedral": True}, False),
        (np.s_[8:24, 8:24], {"warp": 0}, False),
        (np.s_[8:24, 8:24], {"dihedral": False}, False),
        (np.s_[8:24, 8:24], {"task": "ordinal", "grades": ["none", "spot"]}, False),
    ],
    ids=["in the middle", "in a corner", "too faint for the trial", "no warp", "no mirrors", "grades"],
)
def test_close_ups_are_made_only_where_a_part_shows_the_class(finished, tmp_path, mark, options, close_ups):
    data = shaded(tmp_path / "data", {"spot": mark, "none": np.s_[:0]})
    for cycles in (1, 2):  # a resumed run keeps the choice
        run = soup_hub.train(finished, data, tmp_path / "run", **SHORT | options | {"cycles": cycles})
        assert run.record.settings.augmentation.close_ups == close_ups


def views(image, close_ups):
    augmentation, random = Augmentation(operations=0, warp=1, close_ups=close_ups), np.random.default_rng(0)
    size = Preprocessing(input_size=(len(image.mode), image.height, image.width), mean=(0,), std=(1,))
    augment = ImageAugmenter(size, augmentation, crops=False)
    return np.array([augment(image, random) for _ in range(400)])


@pytest.mark.parametrize("close_ups", [False, True])
def test_only_close_ups_enlarge(close_ups):
    spot = Image.fromarray(np.pad(np.full((16, 16), 255, np.uint8), 24))
    areas = views(spot, close_ups).mean(axis=(1, 2)) / np.mean(spot)
    assert np.mean(areas > 1.03) == pytest.approx(0.62 * close_ups, abs=0.06 * close_ups)
    assert np.mean(areas < 0.97) > (0.15 if close_ups else 0.3)
    assert areas.max() < 3


@pytest.mark.parametrize(("mode", "size"), [("L", (32, 32)), ("RGB", (96, 16)), ("RGB", (16, 96))])
def test_a_close_up_shows_no_border(mode, size):
    assert (views(Image.new(mode, size, "white"), close_ups=True) == 255).all()


@pytest.mark.parametrize(
    ("harmful", "left_out", "passes"),
    [((), (), 2), (("shift", "zoom"), (), 2), (("close-up", "zoom"), ("close-up", "zoom"), 7)],
)
def test_the_whole_views_warp_is_tried_only_if_close_ups_fail(harmful, left_out, passes):
    """Its border misleads a frozen model, which is no reason to train without close-ups."""
    labels, noise, made = np.arange(96) % 2, np.random.default_rng(0).normal(size=(96, 8)), []

    def features(moves):
        made.append(moves)
        return noise + 3 * labels[:, None] * {*moves}.isdisjoint(harmful)

    moves = ["left-right", "up-down", "close-up", "shift", "zoom"]
    assert unsafe_moves(moves, features, labels, np.arange(96), np.full(96, 48)) == left_out
    assert len(made) == passes


@pytest.mark.parametrize(
    ("move", "patients", "lead", "left_out"),
    [("zoom", 8, 1.2, False), ("zoom", 48, 1.2, True), ("zoom", 8, 4, True), ("left-right", 8, 1.2, True)],
)
def test_a_faint_cue_in_few_patients_rules_out_only_a_flip(move, patients, lead, left_out):
    labels, noise = np.arange(400) % 2, np.random.default_rng(0).normal(size=(400, 1))
    features = {(): noise + lead * labels[:, None], (move,): noise}
    found = unsafe_moves([move], features.get, labels, np.arange(400) % (2 * patients), np.full(400, patients))
    assert found == (move,) * left_out


@pytest.mark.parametrize(
    ("patients", "lead", "at_a_site"),
    [(8, 0.9, False), (4, 1.3, False), (8, 4, True), (3, 4, True), (40, 0.9, True)],
)
def test_a_sites_few_patients_rule_out_a_flip_only_for_clear_harm(patients, lead, at_a_site):
    """Each small site would have a chance of ruling it out for all."""
    labels, noise = np.arange(2 * patients) % 2, np.linspace(-1, 1, patients).repeat(2)[:, None]
    features = {(): noise + 0.6 * lead * labels[:, None], ("left-right",): noise}
    trial = ["left-right"], features.get, labels, np.arange(2 * patients), np.full(2 * patients, patients)
    assert unsafe_moves(*trial) == ("left-right",)
    assert unsafe_moves(*trial, federated=True) == ("left-right",) * at_a_site


def test_only_a_site_judges_by_that_rule(tmp_path, monkeypatch):
    rules, data = [], shaded(tmp_path / "data", SIDES)
    monkeypatch.setattr(trials, "unsafe_moves", lambda *_, federated: rules.append(federated) or ())
    soup_hub.federate(write_plan(tmp_path, SIDES), "here", data, tmp_path / "joint")
    soup_hub.train(tmp_path / "base", data, tmp_path / "run", **SHORT)
    assert rules == [True, False]


def test_a_large_class_does_not_fill_the_trial_in_place_of_small_ones(tmp_path, monkeypatch):
    tried, data = [], write_digits(tmp_path / "data", names="abc")
    for file in (*sorted(data.glob("b/*"))[20:], *sorted(data.glob("c/*"))[20:]):
        file.unlink()
    monkeypatch.setattr(trials, "unsafe_moves", lambda *given, **_: tried.append(np.bincount(given[2])) or ())
    run = soup_hub.train(tiny_transformer(tmp_path / "base", depth=2), data, tmp_path / "run", **SHORT)
    assert tried[0][0] == 2 * 192 // 3
    assert tried[0].sum() < min(192, run.record.data.sizes["train"])


@pytest.mark.parametrize(
    ("cue", "options", "strength", "left_out"),
    [
        ("tint", {}, 0.15, ("stain",)),
        ("tint", {"stain_jitter": 0.15}, 0.15, ()),
        ("spot", {}, 0.15, ()),
        ("grey", {}, 0, ()),
    ],
)
def test_colours_are_changed_only_where_there_are_some_and_they_are_not_the_label(
    finished, tmp_path, cue, options, strength, left_out
):
    random = np.random.default_rng(0)
    for number in range(160):
        pixels = random.normal(150, 4, (32, 32, 1)) + np.multiply((20, -20, 10), cue != "grey")
        if number % 2:
            pixels[np.s_[:] if cue == "tint" else np.s_[8:24, 8:24]] += (6, -6, 0) if cue == "tint" else -100
        (folder := tmp_path / "data" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels)).save(folder / f"{number}.png")
    run = soup_hub.train(finished, tmp_path / "data", tmp_path / "run", dihedral=False, warp=0, **SHORT, **options)
    augmentation = run.record.settings.augmentation
    assert (augmentation.stain_jitter, augmentation.left_out) == (strength, left_out)


def test_a_side_that_shows_only_in_colour_is_found_beside_a_weak_other_cue(finished, tmp_path):
    random = np.random.default_rng(0)
    for number in range(160):
        pixels, (top, left) = (
            random.normal(128 + random.normal(6 * (number % 2), 6), 6, (32, 32, 3)),
            random.integers(4, 20, 2),
        )
        pixels[top : top + 8, left : left + 2] += (60, -30, -30)
        pixels[top : top + 8, left + 2 : left + 4] -= (60, -30, -30)
        (folder := tmp_path / "data" / ("left", "right")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels[:, :: -1 if number % 2 else 1])).save(folder / f"{number}.png")
    run = soup_hub.train(finished, tmp_path / "data", tmp_path / "run", **SHORT)
    assert "left-right" in run.record.settings.augmentation.left_out


def test_left_and_right_are_learned_from_random_weights_and_a_flag_wins(tmp_path):
    data, options = shaded(tmp_path / "data", SIDES), SHORT | {"pretrained": False, "warmup_epochs": 8}
    found, forced = (
        soup_hub.train("test_resnet", data, tmp_path / str(flag), dihedral=flag, **options).record
        for flag in (None, True)
    )
    assert found.snapshots[-1].train_loss < 0.3 < 0.6 < forced.snapshots[-1].train_loss
    assert not set(forced.settings.augmentation.left_out) & set(FLIPS)
    with pytest.raises(soup_hub.SoupError, match="left_out"):
        soup_hub.train("test_resnet", data, tmp_path / "None", dihedral=True, **options)


@pytest.mark.parametrize(
    ("lead", "sign", "least", "most"),
    [(0.8, -1, 19, 20), (0, 1, 19, 20), (1.5, 1, 0, 0)],
    ids=["swapped", "unseen", "kept"],
)
def test_one_pair_among_easy_classes_decides(lead, sign, least, most):
    """Classes 0 and 1 differ only in one feature, by `lead` deviations. The flip multiplies it by `sign`."""
    labels, dropped = np.arange(240) % 5, 0
    for seed in range(20):
        features = np.random.default_rng(seed).normal(size=(240, 8)) + 6 * np.eye(8)[labels.clip(min=1)]
        features[:, 0] += lead * (labels == 0) - lead * (labels == 1)
        views = {(): features, ("left-right",): features * [sign, *[1] * 7]}
        dropped += len(unsafe_moves(["left-right"], views.get, labels, np.arange(240), np.full(240, 48)))
    assert least <= dropped <= most


def test_knowing_the_patient_is_no_evidence():
    patients = np.arange(400) // 10
    random = np.random.default_rng(0)
    features = random.normal(size=(40, 64))[patients] + 0.1 * random.normal(size=(400, 64))
    views = {(): features, ("left-right",): features}
    assert unsafe_moves(["left-right"], views.get, patients % 2, np.arange(400), np.full(400, 200)) == ()
    assert unsafe_moves(["left-right"], views.get, patients % 2, patients, np.full(400, 30)) == ("left-right",)


@pytest.mark.parametrize(
    ("patients", "lead", "left_out"), [(6, 0, ()), (40, 0, ("left-right",)), (6, 4, ("left-right",)), (2, 4, ())]
)
def test_a_class_of_few_patients_raises_doubt_only_if_the_flip_hides_it(patients, lead, left_out):
    """Class 2 differs from class 1 by `lead` deviations in one feature, which the flip turns round. Six are drawn."""
    labels = np.repeat([0, 1, 2], [48, 48, 6])
    features = np.random.default_rng(1).normal(size=(len(labels), 8)) + 6 * np.eye(8)[labels.clip(max=1) + 1]
    features[:, 0] += lead * (labels == 2) - lead * (labels == 1)
    views = {(): features, ("left-right",): features * [-1, *[1] * 7]}
    assert (
        unsafe_moves(["left-right"], views.get, labels, np.arange(102), np.array([48, 48, patients])[labels])
        == left_out
    )


@pytest.mark.parametrize(
    ("left_out", "corners"),
    [
        (("left-right", "diagonal"), {(0, 1), (2, 3)}),
        (("up-down", "diagonal"), {(0, 1), (1, 0)}),
        (("diagonal",), {(0, 1), (1, 0), (2, 3), (3, 2)}),
    ],
)
def test_the_augmenter_leaves_those_flips_out(left_out, corners):
    augmentation = Augmentation(operations=0, dihedral=True, left_out=left_out)
    augment = ImageAugmenter(Preprocessing(input_size=(1, 2, 2), mean=(0,), std=(1,)), augmentation, crops=False)
    image, random = Image.fromarray(np.uint8([[0, 1], [2, 3]])), np.random.default_rng(0)
    assert {tuple(np.asarray(augment(image, random))[0]) for _ in range(100)} == corners
