"""Input past the limits is one rejection or one message."""

import json

import pytest

import soup_hub
from soup_hub import SoupError
from soup_hub.models import building
from tests.digits import quick_train
from tests.support import files

NESTED = b"[" * 50_000 + b"]" * 50_000


def header(document):
    return len(document).to_bytes(8, "little") + document


def tensor(name, shape):
    return header(json.dumps({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}}).encode())


def test_a_discovered_repo_past_the_limits_is_only_rejected(hub, run_a):
    model = files.contents(run_a / "start") | {"README.md": b"---\nlibrary_name: timm\n---\n"}
    faults = {
        "config": ({"config.json": NESTED}, "config.json is malformed"),
        "run": ({"run.json": NESTED}, "run.json is malformed"),
        "soup": ({"soup.json": NESTED}, "soup"),
        "header": ({files.WEIGHTS: header(NESTED)}, "header"),
        "negative": ({files.WEIGHTS: tensor("fc.weight", [-1])}, "shape"),
        "endless": ({files.WEIGHTS: tensor("fc.weight", [10**30])}, "shape"),
        "name": ({files.WEIGHTS: tensor("a." * 100_000, [0])}, "limit"),
    }
    for name, (changed, _) in faults.items():
        hub.add_repo(f"lab/{name}", model | changed)
    outcomes = {item.name: item.rejection for item in soup_hub.brew(run_a, author="lab", dry_run=True).candidates}
    assert [name for name, (_, reason) in faults.items() if reason not in outcomes[f"lab/{name}"]] == []
    assert outcomes[f"{run_a}/cycle-001"] is None


def test_a_config_that_outgrows_its_weights_allocates_nothing(clinic, run_a, tmp_path, monkeypatch):
    wide = files.foreign(run_a / "start", tmp_path / "wide", model_args={"channels": [8000] * 4})
    monkeypatch.delattr(building, "_template")
    for run in (soup_hub.evaluate, lambda *given: quick_train(given[1], tmp_path / "run", given[0])):
        with pytest.raises(SoupError, match=r"tensors.*shape"):
            run(wide, clinic)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"image_size": 30_000}, "limit.*4096"),
        ({"model_args": {"layers": [200_000] * 4}}, "model_args.*100,000"),
        ({"model_args": {"channels": [90_000] * 4}}, "parameters.*limit"),
    ],
)
def test_train_refuses_before_it_reads_the_data(options, reason, tmp_path):
    with pytest.raises(SoupError, match=reason):
        quick_train(tmp_path / "no-data", tmp_path / "run", **options)
