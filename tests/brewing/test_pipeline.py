"""What a brew makes, and what it reports."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import soup_hub
from soup_hub import SoupError
from soup_hub.methods import METHODS
from tests.brewing.compared import as_compared
from tests.digits import quick_train
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files
from tests.support.fixtures import NAMES


def chosen(soup):
    return [Path(item.name) for item in soup.candidates if item.position is not None]


def test_the_figures_are_plain_timms_on_the_test_split(brewed, clinic, run_a, tmp_path):
    rows, evaluation = files.rows_of(clinic, run_a, "test"), brewed.record.evaluation
    names = files.label_names(brewed.folder)
    members = {model: files.timm_probabilities(model, clinic, rows) for model in as_compared(brewed, tmp_path).values()}
    validation = files.rows_of(clinic, run_a, "validation")
    scores = {model: files.timm_figures(model, clinic, validation) for model in members}
    best = max(scores, key=lambda model: (scores[model][0], -scores[model][1]))

    assert (evaluation.split, evaluation.status, evaluation.samples) == ("test", "clean", len(rows))
    assert evaluation.groups == len({row["patient"] for row in rows})
    for stated, probabilities in (
        (evaluation.model, files.timm_probabilities(brewed.folder, clinic, rows)),
        (evaluation.best_single, members[best]),
        (evaluation.ensemble, np.mean(list(members.values()), axis=0)),
    ):
        expected = files.accuracy_and_loss(probabilities, rows, names)
        assert (stated.accuracy, stated.loss) == pytest.approx(expected, abs=1e-4)
    for item in brewed.candidates:
        assert (item.accuracy, item.loss) == pytest.approx(
            files.timm_figures(Path(item.name), clinic, validation), abs=1e-4
        )


def test_refreshing_batchnorm_changes_only_its_statistics(brewed, clinic, run_a, run_b, tmp_path):
    soup = soup_hub.brew([run_a, run_b], clinic, tmp_path / "soup", method="uniform", batchnorm="average")
    averaged, refreshed = files.weights(soup.folder), files.weights(brewed.folder)
    members = [files.weights(model) for model in chosen(soup)]
    assert (len(members), soup.record.batchnorm, brewed.record.batchnorm) == (5, "average", "refresh")
    for key, tensor in averaged.items():
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, torch.stack([member[key] for member in members]).mean(0))
            assert tensor.equal(refreshed[key]) != ("running_" in key)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_brews_a_card_and_verifies(method, clinic, run_a, run_b, tmp_path):
    soup = soup_hub.brew([run_a, run_b], clinic, tmp_path / "soup", method=method, top=3)
    card = (soup.folder / "README.md").read_text()
    assert METHODS[method].title in card
    assert soup.record.evaluation.model.accuracy > 0.8
    assert {check.passed for check in soup_hub.verify(soup, [run_b, run_a], dataset=clinic).checks} == {True}


def test_the_card_shows_each_figure(brewed):
    card = (brewed.folder / "README.md").read_text()
    assert brewed.figures.keys() == set(brewed.record.figures) != set()
    assert all(f"]({name})" in card and content for name, content in brewed.figures.items())


@pytest.mark.parametrize(("top", "size", "ranking"), [(2, 2, "nds"), ("50%", 3, "rank-sum")])
def test_top_takes_the_head_of_the_ranking(top, size, ranking, clinic, run_a, run_b, tmp_path):
    runs = (run for run in (run_a, run_b))  # as a glob gives them
    candidates = soup_hub.brew(runs, clinic, tmp_path / "soup", top=top, ranking=ranking).candidates
    assert [item.coefficient for item in candidates] == [1 / size] * size + [None] * (5 - size)
    keys = [(item.front if ranking == "nds" else 0, item.score_rank + item.diversity_rank) for item in candidates]
    assert keys == sorted(keys)


def test_the_best_single_wins_and_the_output_says_so(command, clinic, run_a, tmp_path):
    # Twice the negated head: the mean of the two is as wrong as this one, and --tau lets it in.
    spoiler = files.foreign(run_a / "cycle-003", tmp_path / "spoiler")
    with files.editing(spoiler / files.WEIGHTS) as state:
        state |= {key: -2 * state[key] for key in ("fc.weight", "fc.bias")}
    soup = tmp_path / "soup"
    as_it_is = ["--batchnorm", "average", "--no-calibrate", "--unseen"]
    outcome = command(
        "brew", run_a / "cycle-003", spoiler, "--dataset", clinic, "--output", soup, "--tau", 1, *as_it_is
    )
    assert "This is a soup of one, the best single ingredient" in outcome.out
    assert "Rejected" not in outcome.out
    assert "won on validation and was shipped" in (soup / "README.md").read_text()
    assert files.digest(soup / files.WEIGHTS) == files.digest(run_a / "cycle-003" / files.WEIGHTS)


@pytest.mark.parametrize("size", [{"method": "uniform"}, {"top": 2}], ids=["uniform", "ddwa"])
def test_a_collapsed_soup_is_refused(size, clinic, run_a, tmp_path, monkeypatch):
    # Negating a convolution and its norm's scale leaves the function as it is, but the mean of the two is dead.
    mirrored = files.foreign(run_a / "cycle-003", tmp_path / "mirrored")
    with files.editing(mirrored / files.WEIGHTS) as state:
        state |= {key: -state[key] for key in ("conv1.6.weight", "bn1.running_mean", "bn1.weight")}
    run = shutil.copytree(run_a, tmp_path / "run")  # within one run there is no basin test
    shutil.copy(mirrored / files.WEIGHTS, run / "cycle-002")
    shutil.rmtree(run / "cycle-001")
    with pytest.raises(SoupError, match="The soup collapsed"):
        soup_hub.brew(run, clinic, tmp_path / "soup", **size)
    assert not (tmp_path / "soup").exists()
    if "top" in size:  # with the size left open it is replaced, even where few patients show no clear lead
        monkeypatch.setattr("soup_hub.scoring.criterion.Criterion.clearly_better", lambda *arguments: False)
        record = soup_hub.brew(run, clinic, tmp_path / "soup").record
        assert [item.name for item in record.chosen] == [record.best_single]


def test_test_labels_choose_nothing(clinic, run_a, run_b, tmp_path):
    rows = files.split_rows(clinic, run_a)
    following = dict(zip(NAMES, np.roll(NAMES, 1), strict=True))
    wrong = [row | {"label": following[row["label"]]} if row["split"] == "test" else row for row in rows]
    honest, misled = (
        soup_hub.brew([run_a, run_b], data, tmp_path / name).record
        for name, data in (("honest", clinic), ("misled", files.write_data(tmp_path / "data", wrong, clinic)))
    )
    assert (misled.digest, misled.candidates, misled.trials) == (honest.digest, honest.candidates, honest.trials)
    assert misled.evaluation.model.accuracy < 0.2 < 0.8 < honest.evaluation.model.accuracy


@pytest.fixture
def without_test(clinic, run_a, tmp_path):
    rows = [row for row in files.split_rows(clinic, run_a) if row["split"] != "test"]
    return files.write_split_data(tmp_path / "data", rows, clinic)


def test_without_a_test_split_the_compared_models_take_no_pass(without_test, run_a, tmp_path, passes):
    soup = soup_hub.brew(run_a, without_test, tmp_path / "soup", top=2, ensemble=True, batchnorm="average")
    assert passes.count(soup.record.validation_samples) == 2  # the blend and the saved file
    assert soup_hub.verify(soup, run_a, dataset=without_test)


def test_without_a_test_split_the_figures_are_called_optimistic(without_test, run_a, tmp_path):
    soup = soup_hub.brew(run_a, without_test, tmp_path / "soup")
    assert (soup.record.evaluation.split, soup.record.evaluation.used_for_selection) == ("validation", True)
    assert "These samples also chose the model" in (soup.folder / "README.md").read_text()
    assert soup_hub.verify(soup, run_a, dataset=without_test)


def test_runs_that_differ_only_in_their_seed_brew_well_together(clinic, run_a, tmp_path):
    # Under other names, so that each run gets a new head.
    renamed = [row | {"label": f"type {NAMES.index(row['label'])}"} for row in files.table(clinic)]
    data = files.write_data(tmp_path / "data", renamed, clinic)
    base, settings = run_a / "cycle-003", {"warmup_epochs": 1, "cycles": 1, "cycle_epochs": 2}
    runs = [quick_train(data, tmp_path / f"seed{seed}", base, seed=seed, **settings) for seed in (1, 2)]
    record = soup_hub.brew(runs, data, tmp_path / "soup", method="uniform").record
    assert len(record.chosen) == 2
    assert record.evaluation.status == "clean"
    assert record.evaluation.model.accuracy >= max(0.8, record.evaluation.best_single.accuracy - 0.05)


@pytest.mark.parametrize(
    ("intruder", "output"), [("notes.txt", "soup"), ("data/notes.txt", "soup"), ("notes.txt", "soup/notes.txt")]
)
def test_an_output_that_holds_something_else_is_refused(intruder, output, brewed, clinic, run_a, tmp_path):
    file = shutil.copytree(brewed.folder, tmp_path / "soup") / intruder
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")
    with pytest.raises(SoupError, match=r"holds something else|is a file"):
        soup_hub.brew(run_a, clinic, tmp_path / output)
    assert file.read_text() == "mine"


def test_a_soup_cannot_replace_its_own_ingredient(brewed, clinic, run_a, tmp_path):
    soup = shutil.copytree(brewed.folder, tmp_path / "soup")
    with pytest.raises(SoupError, match="holds one of the ingredients"):
        soup_hub.brew([run_a, soup], clinic, soup)


@pytest.mark.parametrize(("second", "given", "expected"), [("MIT", None, None), ("cc-by-nc-4.0", "gpl-3.0", "gpl-3.0")])
def test_local_data_gives_a_soup_no_licence_but_the_given_one(second, given, expected, clinic, run_a, tmp_path):
    sources = [
        files.foreign(run_a / name, tmp_path / name, license=license)
        for name, license in (("cycle-002", "mit"), ("cycle-003", second))
    ]
    soup = soup_hub.brew(
        sources, clinic, tmp_path / "soup", method="uniform", batchnorm="average", license=given, unseen=True
    )
    assert ModelCard.load(soup.folder / "README.md").data.license == soup.record.license == expected
    assert {"mit", second.lower()} <= set(soup.record.known_licenses)


def test_hostile_labels_stay_text(command, brewed, clinic):
    page = MarkdownIt("commonmark").enable("table").render(ModelCard.load(brewed.folder / "README.md").text)
    assert "<script>" not in page
    assert all(f"<td>{cell}</td>" in page for cell in ("a|b", "&lt;script&gt;", "=1+1"))

    header, *rows = csv.reader(io.StringIO(command("predict", brewed.folder, clinic / "2").out))
    assert {"a|b", "<script>", "'=1+1"} <= set(header)
    assert "'=1+1" in {row[1] for row in rows}
    assert not any(cell.startswith("=") for row in (header, *rows) for cell in row)
