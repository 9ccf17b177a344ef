from itertools import product

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import soup_hub
from soup_hub.cli import main
from soup_hub.errors import SoupError
from soup_hub.sources.loading import open_source
from soup_hub.studies.members import independence, pick
from tests.brewing.compared import as_compared, spoilt
from tests.digits import quick_train
from tests.studies.checks import plain_probabilities, report, rows
from tests.support.files import foreign

LEG = ["lr0.003-seed0-cycle-001", "lr0.003-seed0-cycle-002"]
OTHERS = ["lr0.003-seed0-cycle-001", "lr0.003-seed1-cycle-001"]


def auc(labels, scores):
    return np.mean([roc_auc_score(labels == label, scores[:, label]) for label in np.unique(labels)])


@pytest.fixture(scope="module")
def other_architecture(study_digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other") / "run"
    options = {"pretrained": False, "warmup_epochs": 1, "cycles": 1, "seed": [0, 1], "image_size": 24}
    return quick_train(study_digits, folder, "test_efficientnet", **options).folder


def test_groups_share_a_report(independent_run, other_architecture, study_digits, tmp_path):
    leg = [independent_run / name for name in LEG]
    groups = {"=1+1|<b>": leg, "legs": independent_run, "mixed": [leg[1], f"{other_architecture}@last"]}
    options = {"sizes": [2], "subsets": 20_000, "batchnorm": "average"}
    result = soup_hub.ensemble((), study_digits, tmp_path / "out", group=groups, **options)
    snapshots, legs, mixed = result.groups

    soup_hub.evaluate(leg[0], study_digits, predictions=tmp_path / "p.csv")
    files = [study_digits / row["file"] for row in rows(tmp_path / "p.csv")]
    labels = np.array([int(file.parent.name) for file in files])
    members = [plain_probabilities([folder], files) for folder in (leg[1], other_architecture / OTHERS[1])]
    assert mixed.member_roc_auc == pytest.approx([auc(labels, member) for member in members])
    pairs = [auc(labels, one + other) for one, other in product(members, repeat=2)]
    assert mixed.curve.mean[1] == pytest.approx(np.mean(pairs), abs=0.05 * np.std(pairs) + 1e-9)
    assert mixed.curve.std[1] == pytest.approx(np.std(pairs), rel=0.05)

    assert snapshots.soup_roc_auc is not None
    assert "not independent" in snapshots.notes[0]
    assert (len(legs.members), legs.soup_roc_auc) == (2, None)
    assert legs.notes[0] == "The members were trained independently."
    assert "another basin" in legs.notes[1]
    assert mixed.soup_roc_auc is None
    assert "another architecture" in mixed.notes[1]
    text = report(tmp_path / "out")
    assert "<b>" not in text
    assert "The figures are clean" in text
    assert {row["group"] for row in rows(tmp_path / "out" / "curves.csv")} == {"'=1+1|<b>", "legs", "mixed"}


def test_the_curve_has_the_soups_choice_of_statistics(independent_run, study_digits, tmp_path):
    leg = [spoilt(independent_run / name, tmp_path / name) for name in LEG]
    soup = soup_hub.brew(leg, study_digits, tmp_path / "soup", method="uniform", tau=1, unseen=True, ensemble=True)
    soup_hub.evaluate(soup, study_digits, predictions=tmp_path / "p.csv")
    files = [study_digits / row["file"] for row in rows(tmp_path / "p.csv")]
    labels = np.array([int(file.parent.name) for file in files])
    refreshed = as_compared(soup, tmp_path / "copies")

    options = {"sizes": [2], "subsets": 50, "split_seed": 0}
    (group,) = soup_hub.ensemble(leg, study_digits, tmp_path / "out", tau=1, **options).groups
    expected = [auc(labels, plain_probabilities([refreshed[model]], files)) for model in leg]
    assert group.member_roc_auc == pytest.approx(expected)
    assert group.soup_roc_auc == pytest.approx(soup.record.evaluation.model.roc_auc)
    assert "refreshed for 2 of the 2 members" in report(tmp_path / "out")

    other = [leg[1], foreign(independent_run / LEG[0], tmp_path / "darker", mean=[0.9] * 3)]
    (group,) = soup_hub.ensemble(other, study_digits, tmp_path / "out", **options).groups
    assert group.soup_roc_auc is None  # so the models stay as they are
    assert group.member_roc_auc == pytest.approx([auc(labels, plain_probabilities([each], files)) for each in other])


def test_command_line(independent_run, other_architecture, study_digits, tmp_path, capsys):
    flags = ["--dataset", str(study_digits), "--output", str(tmp_path), "--sizes", "3,2", "--subsets", "50"]
    flags += ["--tau", "1", *(f"--group=leg={other_architecture / name}" for name in OTHERS)]
    with pytest.raises(SystemExit, match="0"):
        main(["ensemble", str(independent_run), "--members", "all", "--batchnorm", "average", *flags])
    assert "ensemble (4 models)" in capsys.readouterr().out
    curve = rows(tmp_path / "curves.csv", group="leg")
    assert [row["size"] for row in curve] == ["1", "2", "3"]
    soup = soup_hub.brew(
        other_architecture, study_digits, tmp_path / "soup", method="uniform", batchnorm="average", calibrate=False
    )
    assert float(curve[0]["soup_roc_auc"]) == pytest.approx(soup.record.evaluation.model.roc_auc)


def test_what_a_run_stands_for(independent_run, other_architecture):
    run = open_source(independent_run)
    assert pick([run], "last") == [run[1], run[3]]
    assert pick([run, run], "all") == list(run)
    assert pick([run[:2]], "auto") == list(run[:2])
    assert open_source(f"{independent_run}@best")[0].digest in {model.digest for model in pick([run], "auto")}
    assert "one warm-up" in independence(open_source(other_architecture))


def test_one_model_is_no_ensemble(independent_run, study_digits, tmp_path):
    with pytest.raises(SoupError, match="at least two different models"):
        soup_hub.ensemble([independent_run / LEG[0]] * 2, study_digits, tmp_path)
