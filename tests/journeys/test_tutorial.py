"""The tutorial notebook, in a real kernel whose only Hub is the stand-in."""

import json

import nbformat
import numpy as np
import pandas as pd
import timm
import torch
from bs4 import BeautifulSoup
from nbclient import NotebookClient
from safetensors.torch import save

from soup_hub.commands.demo import MODEL
from tests.training.runs import ROOT

TUTORIAL = ROOT / "docs" / "tutorial.ipynb"


def shown(notebook, code):
    """The output of the cell that holds this code."""
    (cell,) = (cell for cell in notebook.cells if cell.cell_type == "code" and code in cell.source)
    return cell.outputs[-1].data


def last_columns(output, count):
    rows = BeautifulSoup(output["text/html"], "html.parser").tbody("tr")
    return np.array([[float(cell.text) for cell in row("td")[-count:]] for row in rows])


def test_it_is_stored_without_outputs():
    cells = nbformat.read(TUTORIAL, 4).cells
    assert not [cell for cell in cells if cell.get("outputs") or cell.get("execution_count")]


def test_it_runs_and_publishes_only_when_asked(hub, tmp_path, monkeypatch):
    torch.manual_seed(0)
    hub.add_repo(f"timm/{MODEL}", {"model.safetensors": save(timm.create_model(MODEL).state_dict())})
    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):  # or the user's own kernel and startup files would run
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    notebook = nbformat.read(TUTORIAL, 4)
    client = NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}})
    with client.setup_kernel():
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        assert {request.method for request in hub.requests()} <= {"GET", "HEAD"}
        ((index, cell),) = (each for each in enumerate(notebook.cells) if "repo = None" in each[1].source)
        cell.source = cell.source.replace("repo = None", 'repo = "me/digits-soup"')
        client.execute_cell(cell, index)
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    result = shown(notebook, "cross_validate(")
    assert result["text/plain"].startswith("<Cross-validated soup of test_resnet: clean>")
    assert "240 samples in 60 groups by patient" in result["text/html"]
    assert result["text/html"].count("data:image/png;base64,") == 4
    assert shown(notebook, "verify(")["text/plain"].startswith("<Verification, passed>")
    ours, plain = (last_columns(shown(notebook, code), 2) for code in ("predict(", "local-dir:"))
    np.testing.assert_allclose(ours, plain, atol=1e-3)
    # A result that cannot be shown leaves an error among the outputs, and raises nothing.
    assert not [each for cell in notebook.cells for each in cell.get("outputs", ()) if each.output_type == "error"]

    folder, published = tmp_path / "tutorial" / "folds", hub.files("me/digits-soup")
    assert published["model.safetensors"] == (folder / "soup" / "model.safetensors").read_bytes()
    held_out = pd.read_csv(folder / "predictions.csv")
    accuracy = json.loads(published["soup.json"])["evaluation"]["model"]["accuracy"]
    assert 0.7 < accuracy == (held_out["label"] == held_out["predicted"]).mean()
    assert (hub.repo("me/digits-soup").private, hub.strays) == (True, [])
