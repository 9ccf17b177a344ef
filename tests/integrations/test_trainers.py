"""Three real trainers, in one process and in two."""

import socket
from pathlib import Path

import pytest
import torch
from accelerate.state import AcceleratorState
from safetensors.torch import load_file

import soup_hub
from tests.integrations.loops import LOOPS
from tests.training.runs import ROOT, python


def check_run(run, parameters, ward, passes):
    assert sorted(each.name for each in run.glob("cycle-*")) == ["cycle-001", "cycle-002", "cycle-003"]
    stored = load_file(run / "cycle-003/model.safetensors")
    assert not stored["fc.weight"].equal(load_file(run / "start/model.safetensors")["fc.weight"])
    assert all(stored[key].equal(tensor) for key, tensor in parameters.items())
    passes.clear()
    soup = soup_hub.brew(run, ward, run.with_name(f"{run.name}-soup"), top=1, batchnorm="average")
    assert soup.record.evaluation.status == "clean" and soup.record.evaluation.split == "test"
    assert passes[:-1] == [8]  # a spot check of the stored logits; the last is the test


@pytest.mark.parametrize("name", LOOPS)
def test_in_one_process(name, ward, passes, tmp_path):
    try:
        model = LOOPS[name](tmp_path / "run", soup_hub.split(ward))
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    check_run(tmp_path / "run", dict(model.named_parameters()), ward, passes)


def test_in_two_processes(ward, passes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"
    result = python(*launch, Path(__file__).with_name("loops.py"), tmp_path, ward, PYTHONPATH=str(ROOT))
    assert result.returncode == 0, result.stderr[-3000:]
    for name in LOOPS:  # the second process has the same weights only if they trained together
        check_run(tmp_path / name, torch.load(tmp_path / f"{name}-1.pt"), ward, passes)
