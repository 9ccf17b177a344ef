import json
import shutil

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from sklearn.metrics import log_loss

import soup_hub
from soup_hub.cli import main
from soup_hub.errors import SoupError
from soup_hub.studies.interpolation import Interpolation, find_bump, grid
from tests.studies.checks import plain_probabilities, report, rows

A, NEAR, FAR = "lr0.003-seed0-cycle-002", "lr0.003-seed0-cycle-001", "lr0.003-seed1-cycle-002"


@pytest.fixture(scope="module")
def near(independent_run, study_digits, tmp_path_factory):
    ends = independent_run / A, independent_run / NEAR
    return soup_hub.basin(*ends, study_digits, tmp_path_factory.mktemp("near"), beyond=0.5, batchnorm="average")


def test_neighbouring_snapshots_share_a_basin(near):
    assert near.shared_basin
    assert near.path.g == (-0.5, -0.25, 0, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4, 1, 1.25, 1.5)
    assert "One basin" in report(near.folder)
    assert [(float(row["g"]), row["status"]) for row in rows(near.folder / "path.csv")] == [
        (g, "clean") for g in near.path.g
    ]


def test_points_equal_evaluate_and_plain_timm(near, independent_run, study_digits, tmp_path):
    path = near.path
    for g, name in ((1, A), (0, NEAR)):
        found = soup_hub.evaluate(independent_run / name, study_digits, split="validation", predictions=tmp_path / "p")
        at = path.g.index(g)
        assert (path.accuracy[at], path.loss[at], path.roc_auc[at]) == pytest.approx(
            (found.model.accuracy, found.model.loss, found.model.roc_auc), abs=1e-5
        )
    samples = rows(tmp_path / "p")
    middle = plain_probabilities(
        [independent_run / A, independent_run / NEAR], [study_digits / r["file"] for r in samples]
    )
    expected = log_loss([int(row["label"]) for row in samples], middle, labels=range(10))
    assert path.loss[path.g.index(0.5)] == pytest.approx(expected, abs=1e-4)
    errors = 1 - np.array(path.accuracy[2:-2])
    assert path.barrier == pytest.approx(errors.max() - (errors[0] + errors[-1]) / 2)


def test_noise_is_as_long_as_the_line(near, independent_run):
    a, b = (load_file(independent_run / name / "model.safetensors") for name in (A, NEAR))
    gap = np.concatenate([(a[key] - b[key]).numpy().ravel() for key in a if key.endswith(("weight", "bias"))])
    assert near.noise_deviation == pytest.approx(np.sqrt(np.mean(gap**2)), rel=1e-4)


def test_random_starts_differ_as_they_do_for_brew(independent_run, study_digits, tmp_path, capsys):
    ends = [str(independent_run / name) for name in (A, FAR)]
    main_args = ["basin", *ends, "--dataset", str(study_digits), "--output", str(tmp_path / "out"), "--points", "4"]
    with pytest.raises(SystemExit, match="0"):
        main([*main_args, "--draws", "1"])
    printed = capsys.readouterr().out
    assert "Different basins" in printed
    assert len(rows(tmp_path / "out" / "path.csv")) == 4
    rejection = soup_hub.brew(ends, study_digits, tmp_path / "soup").candidates[-1].rejection
    barrier = printed.partition("the error rate is +")[2][:5]
    assert f"rises by {barrier}" in rejection


def test_labels_in_another_order_give_the_same_path(near, independent_run, study_digits, tmp_path):
    turned = shutil.copytree(independent_run / NEAR, tmp_path / "turned")
    config, state = json.loads((turned / "config.json").read_text()), load_file(turned / "model.safetensors")
    config["label_names"].reverse()
    (turned / "config.json").write_text(json.dumps(config))
    save_file(state | {key: state[key].flip(0) for key in ("fc.weight", "fc.bias")}, turned / "model.safetensors")
    result = soup_hub.basin(independent_run / A, turned, study_digits, tmp_path / "out", batchnorm="average", draws=1)
    assert result.path.loss == pytest.approx(near.path.loss[2:-2])
    assert result.scope.status == "unverified"
    assert result.rises.rise_past_edges == (None, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "same weights"), ({"points": 2}, "points"), ({"beyond": -1}, "beyond"), ({"split": "train"}, "leaked")],
)
def test_refusals(independent_run, study_digits, tmp_path, options, message):
    with pytest.raises(SoupError, match=message):
        soup_hub.basin(independent_run / A, independent_run / A, study_digits, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_grid():
    assert grid(3, 0.75) == (-0.75, -0.375, 0, 0.5, 1, 1.375, 1.75)
    assert grid(30) == pytest.approx(np.linspace(0, 1, 30))


@pytest.mark.parametrize(
    ("wrong", "bump"),
    [([60, 50, 35, 20, 10], None), ([10, 10, 10, 40, 10], 0.75), ([10, 10, 10, 13, 10], None)],
    ids=["unequal ends", "a barrier beside the middle", "within noise"],
)
def test_only_a_point_clearly_worse_than_both_ends_is_a_bump(wrong, bump):
    errors = np.arange(100) < np.array(wrong)[:, None]
    assert find_bump((0, 0.25, 0.5, 0.75, 1), errors, 0.02, widen=True) == bump


@pytest.mark.parametrize(
    ("accuracy", "changes", "outcome", "verdict"),
    [
        ((0.6, 0.75, 0.9), {}, "one basin", "half of the gap"),
        ((0.6, 0.6, 0.9), {}, "unequal ends", "No verdict"),
        ((0.6, 0.3, 0.9), {}, "different basins", "reaches tau"),
        ((0.9, 0.9, 0.9), {"bump": 0.25}, "different basins", "would miss"),
        ((0.5, 0.5, 0.5), {"ends_at_chance": True}, "ends at chance", "No verdict"),
    ],
)
def test_verdicts(accuracy, changes, outcome, verdict):
    mean, blank = (accuracy[0] + accuracy[2]) / 2, (None,) * 3
    path = Interpolation(
        g=(0, 0.5, 1),
        accuracy=accuracy,
        loss=blank,
        roc_auc=blank,
        batchnorm="none",
        barrier=mean - min(accuracy),
        loss_barrier=None,
        roc_auc_barrier=None,
        gap=abs(accuracy[0] - accuracy[2]),
        midpoint_barrier=mean - accuracy[1],
        tau=0.02,
        **{"bump": None, "ends_at_chance": False} | changes,
    )
    assert path.outcome == outcome
    assert verdict in path.verdict
