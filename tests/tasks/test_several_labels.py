"""A task that the package has never heard of goes through every command."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.preprocessing import MultiLabelBinarizer

import soup_hub
import soup_hub.tasks
from tests.cross_validation.cohorts import BRIEF, brief
from tests.digits import quick_train
from tests.tasks.several_labels import NONE, SEVERAL_LABELS

FINDINGS = ["effusion", "mass", "nodule"]


def write_films(folder):
    """60 patients with two images each. A finding brightens one channel, and the last image has no label."""
    random, rows = np.random.default_rng(0), []
    folder.mkdir()
    for number, has in enumerate(random.random((120, 3)) < [0.5, 0.4, 0.3]):
        pixels = random.uniform(40, 140, (4, 4, 3)).repeat(4, 0).repeat(4, 1) + 35 * has
        Image.fromarray(pixels.astype(np.uint8)).save(folder / (name := f"film-{number:03d}.png"))
        rows.append([name, "|".join(np.array(FINDINGS)[has]) or NONE, f"P{number // 2}"])
    rows[-1][1] = ""
    table = pd.DataFrame(rows, columns=["file_name", "label", "patient"])
    table.to_csv(folder / "metadata.csv", index=False)
    return table.set_index("file_name")


def indicators(cells):
    return MultiLabelBinarizer(classes=[*FINDINGS, NONE]).fit_transform(cells.str.split("|"))[:, :-1]


def agreeing_rows(metrics, predictions, table):
    """The rows of a predictions file, if scikit-learn gets these figures from them and the data's own table."""
    rows = pd.read_csv(predictions)
    assert rows.label.tolist() == table.label[rows.file].tolist()
    truth, called = indicators(rows.label), indicators(rows.predicted)
    assert metrics.roc_auc == pytest.approx(roc_auc_score(truth, rows[FINDINGS]))
    assert metrics.balanced_accuracy == pytest.approx(np.mean([*map(balanced_accuracy_score, truth.T, called.T)]))
    assert [row.samples for row in metrics.classes] == truth.sum(axis=0).tolist()
    return rows


def test_several_labels_go_through_every_command(tmp_path, monkeypatch):
    monkeypatch.setattr(soup_hub.tasks, "DEFAULT", SEVERAL_LABELS)
    table = write_films(data := tmp_path / "films")

    inspection = soup_hub.inspect(data)
    samples = inspection.to_pandas().fillna("")
    assert samples.label.tolist() == table.label.tolist()
    assert samples.groupby("group").split.nunique().max() == 1
    assert [row[0] for row in inspection.table[1]] == [*FINDINGS, "(no label)", "All"]

    run = quick_train(data, tmp_path / "run", **BRIEF | {"warmup_epochs": 4})
    soup = soup_hub.brew(run, data, output=(folder := tmp_path / "soup"))
    assert soup_hub.verify(folder, run, dataset=data).ok

    plots, predictions, mistakes = (tmp_path / name for name in ("plots", "test.csv", "mistakes.html"))
    evaluation = soup_hub.evaluate(folder, data, plots=plots, predictions=predictions, mistakes=mistakes)
    rows = agreeing_rows(evaluation.model, predictions, table)
    assert (evaluation.status, evaluation.model.classes) == ("clean", soup.record.evaluation.model.classes)
    assert evaluation.model.roc_auc > 0.7
    assert soup.record.ensemble_by_size[-1] > 0.6
    assert {file.name for file in plots.glob("*.png")} == {"roc.png", "precision-recall.png"}
    assert set(re.findall(r"film-\d+\.png", mistakes.read_text())) == set(rows.file[rows.label != rows.predicted])

    predicted = soup_hub.predict(folder, [data / file for file in rows.file])
    assert list(predicted.labels) == rows.predicted.tolist()
    assert predicted.probabilities == pytest.approx(rows[FINDINGS].to_numpy(), abs=1e-5)

    card = (folder / "README.md").read_text()
    assert "gives 50.0%" in card
    assert not re.search("confusion|softmax|divide by the sum", card + (tmp_path / "run/README.md").read_text())
    monkeypatch.chdir(folder)
    snippet, names = re.search("```python\n(.*?)```", card, re.DOTALL)[1], {}
    exec(snippet.replace('"image.png"', repr(str(data / rows.file[0]))), names)
    assert names["probabilities"].numpy() == pytest.approx(predicted.probabilities[0], abs=1e-5)

    folds = brief(data, tmp_path / "folds")
    assert len(agreeing_rows(folds.soup.record.evaluation.model, folds.predictions, table)) == 119
    assert soup_hub.verify(folds, tmp_path / "folds", dataset=data).ok
    assert all(len(each.to_pandas()) and each._repr_html_() for each in (run, soup, evaluation, predicted, folds))
