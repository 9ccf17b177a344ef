"""Every task goes through every command."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import soup_hub
from soup_hub import SoupError
from tests.cross_validation.cohorts import BRIEF, brief
from tests.digits import quick_train
from tests.federation.sites import TRAIN, Team
from tests.support.files import editing, foreign, weights
from tests.tasks.cases import CASES

LEARNING = BRIEF | {"warmup_epochs": 3}


@pytest.fixture(scope="module", params=CASES)
def made(request, tmp_path_factory):
    case, root = CASES[request.param], tmp_path_factory.mktemp("task")
    data = case.write(root / "data", samples=400)
    run = quick_train(data, root / "run", **LEARNING, **case.flags)
    soup = soup_hub.brew(run, data, root / "soup", subgroup="sex", ensemble=True)
    table = pd.read_csv(data / "metadata.csv", dtype=str, keep_default_na=False).set_index("file_name")
    files = sorted(data.glob("*.png"))[:6]
    return SimpleNamespace(case=case, data=data, run=run, soup=soup, table=table, files=files)


def through_timm(folder, files):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(inputs := torch.stack([transform(Image.open(file)) for file in files])).numpy(), inputs


def score_in(predictions, made):
    rows = pd.read_csv(predictions, keep_default_na=False)
    return made.case.score(made.table.label[rows.file], rows.iloc[:, -len(made.case.names) :].to_numpy())


def test_inspect_shows_the_split_that_training_uses(made):
    samples = soup_hub.inspect(made.data, **made.case.flags).to_pandas()
    assert samples.groupby("group").split.nunique().max() == 1
    assert samples.split.value_counts().to_dict() == made.run.record.data.sizes


def test_the_figures_are_scikit_learns_and_verify_agrees(made, tmp_path, command):
    outputs = "--plots", tmp_path / "plots", "--predictions", tmp_path / "a.csv", "--mistakes", tmp_path / "a.html"
    found = json.loads(command("evaluate", made.soup.folder, "--dataset", made.data, "--json", *outputs).out)
    score = found[made.case.metric]
    assert (found["status"], score) == ("clean", pytest.approx(score_in(tmp_path / "a.csv", made), rel=1e-4))
    assert made.case.is_good(score)
    assert found["versus_best_single"]["interval"]
    drawn = {file.name for file in (tmp_path / "plots").glob("*.png")}
    assert ("bland-altman.png" if made.case.task == "regression" else "roc.png") in drawn
    assert ("confusion.png" in drawn) == (made.case.task in ("classes", "ordinal"))
    assert soup_hub.verify(made.soup, made.run, dataset=made.data).ok


def test_plain_timm_transformers_onnx_and_the_card_give_the_predictions(made, tmp_path, monkeypatch, capsys):
    import onnxruntime
    from transformers import pipeline

    predicted, (logits, inputs) = soup_hub.predict(made.soup, made.files), through_timm(made.soup.folder, made.files)
    expected = pytest.approx(predicted.probabilities, rel=1e-5, abs=1e-4)
    assert made.case.final(logits) == expected
    ranked = pipeline("image-classification", str(made.soup.folder), device="cpu")([*map(str, made.files)])
    assert np.array([[{e["label"]: e["score"] for e in row}[n] for n in made.case.names] for row in ranked]) == expected
    (file,) = soup_hub.export(made.soup, "onnx", tmp_path).files
    assert made.case.final(onnxruntime.InferenceSession(file).run(None, {"input": inputs.numpy()})[0]) == expected

    monkeypatch.chdir(made.soup.folder)
    snippet = re.search("```python\n(.*?)```", (made.soup.folder / "README.md").read_text(), re.DOTALL)[1]
    capsys.readouterr()
    exec(snippet.replace('"image.png"', repr(str(made.files[0]))), {})
    printed, label = capsys.readouterr().out.splitlines()[-1], predicted.labels[0]
    if made.case.task == "regression":
        ends = predicted.to_pandas().loc[0, ["p(label)", "low", "high"]].tolist()
        assert [*map(float, re.findall(r"[\d.]+", printed))] == pytest.approx(ends)
    else:
        assert printed == (str([*filter("No Finding".__ne__, label.split("|"))]) if "[" in printed else label)


def test_every_result_can_be_shown(made):
    for result in (made.run, made.soup, made.soup.record.evaluation, soup_hub.predict(made.soup, made.files)):
        assert len(result.to_pandas())
        assert not re.search(r"\b(None|nan)\b", re.sub(r"<img[^>]*>", "", result._repr_html_()))
    assert set(made.soup.to_pandas("subgroups").value) == {"F", "M"}


def test_a_run_that_is_extended_equals_one_that_was_not_stopped(made, tmp_path):
    quick_train(made.data, tmp_path, **LEARNING | {"cycles": 1}, **made.case.flags)
    extended = quick_train(made.data, tmp_path, **LEARNING)  # it adopts the task
    assert [each.digest for each in extended.record.snapshots] == [each.digest for each in made.run.record.snapshots]


def test_foreign_checkpoints_are_brewed_with_their_task(made, tmp_path):
    files = [tmp_path / f"{number}.pth" for number in (1, 2)]
    for file in files:
        torch.save(weights(made.run.folder / f"cycle-00{file.stem}"), file)
    config = json.loads((made.soup.folder / "config.json").read_text())["pretrained_cfg"]
    flags = {"model": "test_resnet", "image_size": 32, "mean": config["mean"], "std": config["std"], "unseen": True}
    flags |= {"labels": made.case.names, "task": made.case.task, "method": "uniform"}
    soup = soup_hub.brew(files, made.data, tmp_path / "soup", **flags)
    assert made.case.is_good(getattr(soup.record.evaluation.model, made.case.metric))
    assert soup_hub.verify(soup, files).ok


def test_a_model_is_never_used_for_another_task(made, tmp_path):
    other = "classes" if made.case.task != "classes" else "ordinal"
    with pytest.raises(SoupError, match=f"is for the task {made.case.task}"):
        soup_hub.evaluate(made.soup, made.data, task=other)
    if made.case.task in ("multi-label", "regression"):
        with pytest.raises(SoupError, match="applies a softmax"):
            soup_hub.export(made.soup, "wsinfer", tmp_path, spacing=1, patch_size=32)
        with pytest.raises(SoupError, match="--select-by accuracy is not for the task"):
            soup_hub.brew(made.run, made.data, tmp_path / "soup", select_by="accuracy")


def test_cross_validation_pools_every_sample(made, tmp_path):
    data = made.case.write(tmp_path / "data", samples=120)  # the first of the same images
    folds = brief(data, tmp_path / "folds", **made.case.flags)
    assert folds.evaluation.samples == 120
    assert getattr(folds.evaluation.model, made.case.metric) == pytest.approx(
        score_in(folds.predictions, made), rel=1e-3
    )
    assert bool(folds.soup.record.limits) == (made.case.task in ("multi-label", "regression"))
    assert soup_hub.verify(folds, tmp_path / "folds", dataset=data).ok


@pytest.mark.parametrize("probes", [False, True])
def test_sites_end_with_one_model_and_its_summed_figures(made, tmp_path, probes):
    case, sites = made.case, ("graz", "vienna")
    for seed, site in enumerate(sites, 1):
        case.write(tmp_path / "data" / site, samples=200, seed=seed)
    train = TRAIN | {"task": case.task} | ({"pretrained": True, "warmup_epochs": 0} if probes else {})
    model = {"model": "test_resnet"}
    if probes:  # under other labels, its head is of no use
        model = {"model": str(foreign(made.soup.folder, tmp_path / "base"))}
        with editing(tmp_path / "base/config.json") as config:
            config["label_names"] = [f"other {name}" for name in case.names]
    places = {site: f"exchange/{site}" for site in sites}
    team = Team(tmp_path, tmp_path / "data").agree(labels=case.names, sites=places, train=train, **model)
    assert "round-002-test" in str(team.go("graz", dry_run=True).describe().summary)
    joint, _ = team.finish(sites)
    assert team.model("graz") == team.model("vienna")
    assert soup_hub.verify(joint, team.plan).ok

    tested = pd.concat([soup_hub.inspect(team.data / s, **case.flags).to_pandas().assign(site=s) for s in sites])
    tested = tested[tested.split == "test"]
    outputs = case.final(
        through_timm(joint.folder, [team.data / row.site / row.file for row in tested.itertuples()])[0]
    )
    score = joint.to_pandas("overall")[case.metric][0]
    assert score == pytest.approx(case.score(tested.label, outputs), rel=0.02 if case.task == "multi-label" else 1e-4)
    assert case.is_good(score)
    assert (soup_hub.predict(joint, made.files).threshold is None) == (case.task in ("classes", "ordinal"))
    assert not any(b"film-" in file.read_bytes() for file in (tmp_path / "exchange").rglob("*.*"))


def test_sites_with_other_ranges_of_a_measurement_get_a_model_for_all(tmp_path):
    case, sites = CASES["regression"], ("low", "middle", "high", "few")
    table = pd.read_csv(case.write(tmp_path / "films", samples=400) / "metadata.csv").sort_values("label")
    table = table.assign(file_name=[str(tmp_path / "films" / name) for name in table.file_name], patient=table.index)
    table["split"] = np.resize(["train", "train", "train", "validation"], 400)
    for site, rows in zip(sites, (slice(130), slice(130, 260), slice(260, 394), slice(394, None)), strict=True):
        (tmp_path / site).mkdir()
        table[rows].to_csv(tmp_path / site / "metadata.csv", index=False)
    (tmp_path / "work").mkdir()
    places, train = {site: f"exchange/{site}" for site in sites}, TRAIN | {"task": "regression"}
    team = Team(tmp_path / "work", tmp_path).agree(labels=case.names, sites=places, train=train)
    joint, *_ = team.finish(sites)

    fitted = table[:394].query("split == 'train'")
    outputs = through_timm(joint.folder, fitted.file_name)[0][:, 0]
    assert np.polyfit(outputs, fitted.label, 1)[0] == pytest.approx(1, abs=0.01)
    assert case.is_good(case.score(fitted.label, outputs))
    few = json.loads(team.file("few", "round-002-sums").read_text())["content"]
    assert (few["samples"], few["truth"], few["outputs"][0]) == (0, 0, [0, 0, 0])
    assert "products with the measurement" in str(team.go("low", dry_run=True).describe().summary)
