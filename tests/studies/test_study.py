import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

import soup_hub
from soup_hub.cli import main
from soup_hub.studies import workspace
from soup_hub.training.loop import Trainer
from tests.brewing.compared import as_compared
from tests.digits import write_digits
from tests.report import pages
from tests.studies.checks import images_by_hash, plain_probabilities, report, rows

TRAIN = """
architectures: [test_resnet]
train: {pretrained: no, image_size: 32, lr: 4e-3, batch_size: 8, warmup_epochs: 1, cycles: 3, randaugment_ops: 0,
        cycle_epochs: 1, dihedral: no, warp: 0}
"""
PLAN = f"""{TRAIN}
datasets:
  digits: digits
  "../=a|b": {{path: digits, samples: 45, train: {{folds: 3, cycles: 2, warmup_epochs: 0, lr: 2e-3}}}}
seeds: [0, 1]
soups: {{rate_factors: [0.5, 1], methods: [greedy], soup_sizes: 3, path_points: 3}}
"""
SMALL = TRAIN + "datasets: {digits: {path: digits, samples: 40}}\n"


def run(folder, text, **options):
    if not (folder / "digits").exists():
        write_digits(folder / "digits", samples=120, names=tuple("0123"), patients=40)
    (folder / "plan.yaml").write_text(text)
    return soup_hub.study(folder / "plan.yaml", folder / "out", **options)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    return run(tmp_path_factory.mktemp("study"), PLAN)


@pytest.fixture
def stages(monkeypatch):
    """The stages that get trained."""
    trained, original = [], Trainer.run

    def counted(self, stage, deadline):
        trained.append(stage.name)
        return original(self, stage, deadline)

    monkeypatch.setattr(Trainer, "run", counted)
    return trained


def test_every_strategy_equals_plain_timm(done):
    out, images = done.folder, images_by_hash(done.folder.parent / "digits")
    (cyclic,), (constant,) = (list(out.glob(f"runs/digits-*-{kind}-seed1-*")) for kind in ("cyclic", "constant"))
    files = [
        images[row["sample"]]
        for row in rows(out / "predictions.csv", dataset="digits", seed="1", strategy="LR-Ensemble")
    ]

    def best(folder, leg=""):
        listed = json.loads((folder / "run.json").read_text())["snapshots"]
        scored = [each for each in listed if each["cycle"] and each["name"].startswith(leg)]
        return folder / max(scored, key=lambda each: (each["accuracy"], -each["loss"]))["name"]

    def soup(*folders):
        return plain_probabilities(folders, files)

    picks = {rate: best(constant, f"lr{rate}-") for rate in (0.002, 0.004)}
    ranking = rows(out / "rankings.csv", dataset="digits", seed="1")
    chosen = [cyclic / row["name"] for row in ranking if row["coefficient"]]
    assert len(chosen) > 1
    assert chosen == [cyclic / row["name"] for row in ranking[: len(chosen)]]
    expected = {f"LR = {rate}": soup(pick) for rate, pick in picks.items()} | {
        "LR-Ensemble": np.mean([soup(pick) for pick in picks.values()], axis=0),
        "LR-Aver-Soup": soup(*picks.values()),
        "CLR-Aver-Soup (SWA)": soup(*cyclic.glob("cycle-*")),
        "CLR-DDWA-Ensemble": np.mean([soup(member) for member in chosen], axis=0),
        "CLR-DDWA-Soup": soup(*chosen),
        "CLR-Best-Single": soup(best(cyclic)),
    }
    comparison = done.soups[0]
    assert [row.strategy for row in comparison.rows] == [*expected, "Greedy soup"]
    for name, probabilities in expected.items():
        np.testing.assert_allclose(comparison.row(name).probabilities[1], probabilities, atol=1e-4, err_msg=name)
    labels = [int(file.parent.name) for file in files]
    for row in rows(out / "sizes.csv", dataset="digits", seed="1"):
        top = [cyclic / each["name"] for each in ranking[: int(row["size"])]]
        assert float(row["test"]) == pytest.approx(accuracy_score(labels, soup(*top).argmax(1)))


def test_the_table_and_ranks_follow_from_the_predictions(done):
    table, predictions = rows(done.folder / "table.csv"), rows(done.folder / "predictions.csv")
    assert len(table) == 18
    for row in table:
        scores = []
        for seed in "01":
            wanted = {"dataset": row["dataset"], "strategy": row["strategy"], "seed": seed}.items()
            truth, votes = zip(*((p["label"], p["predicted"]) for p in predictions if wanted <= p.items()), strict=True)
            macro = precision_recall_fscore_support(
                truth, votes, labels=sorted(set(truth)), average="macro", zero_division=0
            )
            scores.append([accuracy_score(truth, votes), *macro[:3]])
        for part, values in (("mean", np.mean(scores, axis=0)), ("std", np.std(scores, axis=0, ddof=1))):
            found = [float(row[f"{metric}_{part}"]) for metric in ("accuracy", "precision", "recall", "f1")]
            assert found == pytest.approx(values)
    means = np.array([float(row["accuracy_mean"]) for row in table]).round(9).reshape(2, 9)
    ranks = rows(done.folder / "friedman.csv")
    assert [float(row["mean_rank"]) for row in ranks] == pytest.approx(rankdata(-means, axis=1).mean(axis=0))
    assert ranks[0]["strategy"] == "LR no. 1"


def test_folds_pool_every_sample_once(done):
    comparison = done.soups[1]
    assert len(comparison.test.ids) == len(set(comparison.test.ids)) == 45
    patients = [set(measured.test.groups) for experiment, measured in comparison.experiments if experiment.seed == 0]
    assert sum(map(len, patients)) == len(set.union(*patients)) == comparison.test.scope.groups
    assert comparison.test.scope.status == "clean"


def test_names_stay_text_and_inside_the_folder(done):
    assert r"## Soups: ../=a\|b, test_resnet" in report(done.folder)
    assert {entry.name for entry in done.folder.parent.iterdir()} == {"digits", "plan.yaml", "out"}
    assert all((run / "run.json").is_file() for run in (done.folder / "runs").iterdir())


def test_resuming_trains_only_what_is_missing(tmp_path, stages, monkeypatch, capsys):
    plan = SMALL + "soups: {rate_factors: [1], soup_sizes: 0, path_points: 0}"
    counted = Trainer.run

    def interrupted(self, *stage):
        if len(stages) == 6:
            raise KeyboardInterrupt
        return counted(self, *stage)

    assert run(tmp_path, plan, dry_run=True).work[1][0][-3:] == ["8", "6", "to do"]
    assert not (tmp_path / "out").exists()
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, plan)
    run(tmp_path, plan)
    assert stages == ["start", "cycle-001", "cycle-002", "cycle-003"] * 2
    table = (tmp_path / "out" / "table.csv").read_text()

    stages.clear()
    with monkeypatch.context() as patch:
        patch.delattr(workspace, "train_prepared")
        moved = shutil.move(tmp_path / "digits", tmp_path / "moved")
        with pytest.raises(SystemExit, match="0"):
            main(["study", str(tmp_path / "plan.yaml"), "--output", str(tmp_path / "out"), f"--data=digits={moved}"])
    assert "CLR-DDWA-Soup" in capsys.readouterr().out
    assert (tmp_path / "out" / "table.csv").read_text() == table

    longer = run(tmp_path, plan.replace("cycles: 3", "cycles: 4").replace("[1],", "[1], batchnorm: refresh,"))
    assert stages == ["cycle-004"] * 2
    (comparison,) = longer.soups
    assert comparison.row("CLR-Aver-Soup (SWA)").members == (4,)
    assert {row.refreshed for row in comparison.rows} == {(True,)}
    assert (
        comparison.row("LR-Aver-Soup").probabilities == comparison.row("LR = 0.004").probabilities
    ).all()  # a soup of one
    data = comparison.experiments[0][0].setups[""].options.dataset
    (cyclic,) = longer.folder.glob("runs/*-cyclic-*")
    soup = soup_hub.brew(cyclic, data, tmp_path / "soup", method="uniform", batchnorm="refresh", ensemble=True)
    images = images_by_hash(moved)
    files = [images[f"0x{sample:016x}"] for sample in comparison.test.ids]
    singles = {
        path.name: plain_probabilities([copy], files) for path, copy in as_compared(soup, tmp_path / "copies").items()
    }
    strategies = {strategy.name: strategy for strategy in comparison.experiments[0][1].strategies}
    assert strategies["CLR-Best-Single"].members == (soup.record.best_single.rpartition("/")[2],)
    for strategy in (strategies["CLR-Best-Single"], strategies["CLR-DDWA-Ensemble"]):
        expected = np.mean([singles[name] for name in strategy.members], axis=0)
        np.testing.assert_allclose(strategy.probabilities, expected, atol=1e-4)


def test_ensembles_choose_gamma_on_validation_and_pool_folds(tmp_path):
    plan = SMALL.replace("40}", "40, train: {folds: 3, cycles: 2, warmup_epochs: 0}}")
    plan += "ensembles: {groups: {random: }, models: 2, gammas: [0.01, 1], members: last, subsets: 50, path_points: 0}"
    result = run(tmp_path, plan)
    (comparison,) = result.ensembles
    assert not result.soups
    assert len(set(comparison.test.ids)) == comparison.test.scope.samples == 40
    for experiment, measured in comparison.experiments:
        first, second = (
            [
                json.loads(file.read_text())
                for file in result.folder.glob(f"runs/*-seed{seed}-fold{experiment.fold}-*/run.json")
            ]
            for seed in (0, 1)
        )
        losses = {record["settings"]["gamma"]: record["snapshots"][-1]["loss"] for record in first}
        assert len(set(losses.values())) == 2
        assert [record["settings"]["gamma"] for record in second] == [min(losses, key=losses.get)]
        assert measured.groups[0].gamma == min(losses, key=losses.get)
    assert "trained independently" in report(result.folder)


def test_a_study_in_a_notebook(done):
    for name in (None, "scores", "rankings", "paths", "friedman"):
        numbers = pd.read_csv(done.folder / f"{name or 'table'}.csv").replace("^'", "", regex=True)
        pd.testing.assert_frame_equal(done.to_pandas(name)[numbers.columns], numbers, check_dtype=False)
    assert list(done.to_pandas("work")["samples"]) == [120] * 2 + [45] * 6
    assert pages.figures(done)["ranks.png"] == (done.folder / "ranks.png").read_bytes()
    assert pages.tables(done)[0][1:] == done.summary[0][1][1]
    assert repr(done).startswith("<Study of 8 experiments: clean>")
    assert len(repr(done.soups[0])) < 4000
