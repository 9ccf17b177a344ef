"""The best single and the ensemble get the soup's choice of BatchNorm statistics."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import soup_hub
from soup_hub import SoupError
from soup_hub.report.cards import soup_card
from soup_hub.scoring.passes import Scorer
from tests.brewing.compared import STATISTICS, as_compared, spoilt
from tests.report.samples import model_config, prose, soup_record
from tests.store.plots import without_plots  # noqa: F401
from tests.support import files


@pytest.fixture(scope="module")
def refreshed(brewed, tmp_path_factory):
    """Every snapshot of both runs, refreshed."""
    return as_compared(brewed, tmp_path_factory.mktemp("refreshed"))


def figures(metrics):
    return pytest.approx((metrics.accuracy, metrics.loss), abs=1e-4)


def best(models, data, rows):
    scores = {model: files.timm_figures(model, data, rows) for model in models}
    return max(scores, key=lambda model: (scores[model][0], -scores[model][1]))


def ensemble_figures(models, data, rows):
    mean = np.mean([files.timm_probabilities(model, data, rows) for model in models], axis=0)
    return files.accuracy_and_loss(mean, rows, files.label_names(models[0]))


def test_the_kept_statistics_are_those_of_the_train_split(refreshed, clinic, run_a):
    rows = files.rows_of(clinic, run_a, "train")
    for original, copy in refreshed.items():
        network = timm.create_model(f"local-dir:{original}", pretrained=True)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        batch = torch.stack([transform(Image.open(clinic / row["file_name"]).convert("RGB")) for row in rows])
        expected = network.conv1[0](batch).mean((0, 2, 3)).detach()
        torch.testing.assert_close(files.weights(copy)["conv1.1.running_mean"], expected, atol=1e-5, rtol=1e-4)
        assert not torch.allclose(files.weights(original)["conv1.1.running_mean"], expected, atol=1e-5, rtol=1e-4)


def test_auto_chooses_for_each_even_where_the_soup_stays_averaged(refreshed, clinic, run_a, tmp_path):
    # The two faults cancel in the mean, whose statistics are then those that suit validation best.
    validation, test = (files.rows_of(clinic, run_a, split) for split in ("validation", "test"))
    snapshot, key = run_a / "cycle-003", "bn1.running_mean"
    tuned = timm.create_model(f"local-dir:{refreshed[snapshot]}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(tuned))
    batch = torch.stack([transform(Image.open(clinic / row["file_name"]).convert("RGB")) for row in validation])
    labels = torch.tensor([files.label_names(snapshot).index(row["label"]) for row in validation])
    torch.nn.functional.cross_entropy(tuned(batch), labels).backward()
    step = tuned.bn1.bias.grad * tuned.bn1.weight.sign().detach()
    sources = [files.foreign(refreshed[snapshot], tmp_path / name) for name in ("good", "up", "down")]
    for source, fault in zip(sources, (0, 2, -2), strict=True):
        with files.editing(source / files.WEIGHTS) as state:
            state[key] += (fault + 0.02 * step / step.abs().max()) * state["bn1.running_var"].sqrt()

    soup = soup_hub.brew(sources, clinic, tmp_path / "soup", method="uniform", tau=1, unseen=True, ensemble=True)
    assert soup.record.batchnorm == "average"
    choices = {Path(item.name).name: item.refreshed for item in soup.candidates}
    assert choices == {"good": False, "up": True, "down": True}
    models = [sources[0], refreshed[snapshot], refreshed[snapshot]]
    assert ensemble_figures(models, clinic, test) == figures(soup.record.evaluation.ensemble)
    single = best(models, clinic, validation)
    assert files.timm_figures(single, clinic, test) == figures(soup.record.evaluation.best_single)
    assert "Refreshed BatchNorm statistics: 2 of 3." in (soup.folder / "README.md").read_text()
    assert {check.passed for check in soup_hub.verify(soup, sources, dataset=clinic).checks} == {True}


@pytest.mark.parametrize("options", [{}, {"method": "uniform"}], ids=["open size", "fixed size"])
def test_checkpoints_with_useless_statistics_show_no_gain(options, refreshed, clinic, run_a, tmp_path):
    validation, test = (files.rows_of(clinic, run_a, split) for split in ("validation", "test"))
    snapshots = sorted(run_a.glob("cycle-*"))
    sources = [spoilt(snapshot, tmp_path / snapshot.name) for snapshot in snapshots]
    soup = soup_hub.brew(sources, clinic, tmp_path / "soup", unseen=True, ensemble=True, **options)
    evaluation = soup.record.evaluation
    assert max(item.accuracy for item in soup.candidates) < 0.4 < 0.8 < evaluation.model.accuracy
    single = best([refreshed[snapshot] for snapshot in snapshots], clinic, validation)
    assert files.timm_figures(single, clinic, test) == figures(evaluation.best_single)
    members = [refreshed[run_a / Path(item.name).name] for item in soup.candidates if item.position is not None]
    assert ensemble_figures(members, clinic, test) == figures(evaluation.ensemble)
    assert evaluation.versus_best_single.verdict == evaluation.versus_ensemble.verdict == "no demonstrated gain"


@pytest.mark.parametrize("options", [{"top": 1}, {"method": "uniform"}], ids=["from the leader", "from a member"])
def test_a_refresh_can_make_another_ingredient_the_best(options, refreshed, clinic, run_a, tmp_path):
    weak = files.foreign(run_a / "cycle-002", tmp_path / "weak")
    with files.editing(weak / files.WEIGHTS) as state:
        state["fc.bias"][0] -= 100  # it never names one of the classes
        if "top" in options:
            state["bn1.running_mean"] += state["bn1.running_var"].sqrt() / 2
    strong = spoilt(run_a / "cycle-003", tmp_path / "strong")
    soup = soup_hub.brew([weak, strong], clinic, tmp_path / "soup", tau=1, unseen=True, **options)
    stored = {Path(item.name): (item.accuracy, -item.loss) for item in soup.candidates}
    assert stored[weak] > stored[strong]
    assert soup.record.best_single == "local-2"
    expected = files.timm_figures(refreshed[run_a / "cycle-003"], clinic, files.rows_of(clinic, run_a, "test"))
    assert expected == figures(soup.record.evaluation.best_single)


@pytest.mark.parametrize("batchnorm", ["auto", "average", "refresh"])
def test_a_soup_of_one_gains_exactly_nothing(batchnorm, clinic, other_clinic, run_a, tmp_path):
    sources = [spoilt(run_a / name, tmp_path / name) for name in ("cycle-001", "cycle-003")]
    soup = soup_hub.brew(
        sources, clinic, tmp_path / "soup", top=1, tau=1, batchnorm=batchnorm, unseen=True, ensemble=True
    )
    assert [item.name for item in soup.record.chosen] == [soup.record.best_single]
    assert (soup.record.batchnorm == "refresh") == (soup.folder / STATISTICS).exists() == (batchnorm != "average")
    for evaluation in (soup.record.evaluation, soup_hub.evaluate(soup, other_clinic, ingredient=sources)):
        assert evaluation.model == evaluation.best_single == evaluation.ensemble
        for difference in (evaluation.versus_best_single, evaluation.versus_ensemble):
            assert (difference.value, difference.verdict) == (0, "no demonstrated gain")
            assert (difference.interval.low, difference.interval.high) == (0, 0)
    assert soup_hub.verify(soup, sources, dataset=clinic)


def test_usually_only_the_soup_and_each_runs_best_are_refreshed(clinic, run_a, run_b, tmp_path, passes, monkeypatch):
    refreshes, refresh = [], Scorer.refreshed
    monkeypatch.setattr(Scorer, "refreshed", lambda *arguments: refreshes.append(1) or refresh(*arguments))
    record = soup_hub.brew([run_a, run_b], clinic, tmp_path / "soup", top=2).record
    runs = ([item for item in record.candidates if item.name.startswith(run)] for run in ("local-1", "local-2"))
    leaders = [max(run, key=lambda item: (item.accuracy, -item.loss)) for run in runs]  # the basin test's ends
    assert len(refreshes) == 1 + len(leaders)


def test_on_other_data_the_compared_models_keep_their_statistics(
    hub, brewed, refreshed, other_clinic, run_a, run_b, monkeypatch
):
    soup_hub.push(brewed.folder, "me/soup")
    monkeypatch.delattr(Scorer, "refreshed")
    evaluation, rows = soup_hub.evaluate("me/soup", other_clinic, ingredient=[run_a, run_b]), files.table(other_clinic)
    assert ensemble_figures(list(refreshed.values()), other_clinic, rows) == figures(evaluation.ensemble)
    (digest,) = (item.digest for item in brewed.record.candidates if item.name == brewed.record.best_single)
    (single,) = (copy for copy in refreshed.values() if copy.name == digest)
    assert files.timm_figures(single, other_clinic, rows) == figures(evaluation.best_single)


def test_without_their_statistics_there_is_no_comparison(brewed, other_clinic, run_a, run_b, tmp_path):
    soup = shutil.copytree(brewed.folder, tmp_path / "soup")
    (soup / STATISTICS).unlink()
    with pytest.raises(SoupError, match=f"{STATISTICS}.*missing"):
        soup_hub.evaluate(soup, other_clinic, ingredient=[run_a, run_b])


def test_the_ensemble_is_scored_only_when_asked_for(command, clinic, run_a, tmp_path):
    plain, asked = (soup_hub.brew(run_a, clinic, tmp_path / str(on), top=3, ensemble=on) for on in (False, True))
    ours, theirs = plain.record.evaluation, asked.record.evaluation
    assert ours == theirs.model_copy(update={"ensemble": None, "versus_ensemble": None}) != theirs
    printed = json.loads(command("evaluate", plain.folder, "--dataset", clinic, "--json").out)
    assert printed["ensemble"] is printed["versus_ensemble"] is None
    assert "Ensemble runs" not in (plain.folder / "README.md").read_text()
    assert soup_hub.verify(plain, run_a, dataset=clinic).ok


def test_json_keeps_every_key_of_0_1_0(command, brewed, clinic):
    def paths(value, path=()):
        below = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
        return {path}.union(*(paths(item, (*path, key)) for key, item in below))

    then = json.loads((Path(__file__).parents[1] / "stored" / "format-1-evaluate.json").read_text())
    assert ("versus_best_single", "value") in paths(then)
    assert paths(then) <= paths(json.loads(command("evaluate", brewed.folder, "--dataset", clinic, "--json").out))


def test_the_card_says_what_its_intervals_count():
    record = soup_record()
    by_image = record.model_copy(update={"evaluation": record.evaluation.model_copy(update={"group_column": None})})
    for each, counted in ((record, "count patients (groups by patient), not images"), (by_image, "as independent")):
        assert f"{counted}, and do not cover other hospitals or training seeds" in prose(
            soup_card(each, model_config())
        )
