"""Two real CPU processes. They are launched once, for several commands; the last one brings them down."""

import json
import socket
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

import soup_hub
from soup_hub.data.open_data import read_cohort
from tests.digits import write_digits
from tests.standin.server import Hub
from tests.training.runs import NAMES, brief_command, brief_train, digests, index, python, write_plan

VALIDATION = 301  # odd, and more than one batch of scoring


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    data, outputs = folder / "data", folder / "outputs"
    for split, skip, samples in (("train", 0, 160), ("test", 160, 30), ("validation", 190, VALIDATION)):
        write_digits(data / split, samples=samples, names=NAMES, skip=skip)
    options = {"batch_size": 8, "warmup_epochs": 3}  # five steps of two batches in each of two processes
    plan = write_plan(folder, NAMES, batch_size=16, lr=1e-3, dihedral=False, warp=0)
    commands = {
        "train": brief_command(data, outputs / "run", cycles=3, push_to_hub="me/run", **options),
        "brew": ["brew", f"{outputs}/run", f"--dataset={data}", f"--output={outputs}/soup", "--push-to-hub=me/soup"],
        "begin": brief_command(data, outputs / "resumed", cycles=1, **options),
        "resume": brief_command(data, outputs / "resumed", cycles=3, **options),
        "federate": ["federate", str(plan), "--site=here", f"--dataset={data}", f"--output={outputs}/joint"],
        "error-in-main": brief_command(data, outputs / "run", lr=1e-4, **options),
        "error-in-second": brief_command(data, outputs / "broken", **options),
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Hub() as hub:
        result = python(
            *("-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"),
            *(Path(__file__).with_name("two_processes.py"), folder, json.dumps(commands)),
            **hub.variables(folder / "hf"),
            SOUP_HUB_CACHE=str(folder / "cache"),
            ACCELERATE_USE_CPU="1",
            ACCELERATE_GRADIENT_ACCUMULATION_STEPS="2",
            GLOO_SOCKET_IFNAME=next(name for _, name in socket.if_nameindex() if name.startswith("lo")),
        )
    printed = {file.stem: file.read_text() for file in folder.glob("*.txt")}
    assert "error-in-second-1" in printed, (result.stderr, printed)
    main, second = (json.loads((folder / f"report-{rank}.json").read_text()) for rank in (0, 1))
    assert main["processes"] == second["processes"] == 2
    for name in ("train", "brew", "begin", "resume", "federate"):
        assert main[name]["code"] == second[name]["code"] == 0, printed
    return SimpleNamespace(data=data, outputs=outputs, main=main, second=second, printed=printed, hub=hub, exit=result)


def test_both_take_the_same_steps_and_snapshots_fall_at_the_minimum(launch):
    thousandths = [0.6, 1.2, 1.8, 2.4] + [3] * 11 + [2.406, 1.812, 1.218, 0.624, 0.03] * 3
    assert [1000 * rate for rate in launch.main["train"]["rates"]] == pytest.approx(thousandths)
    for key in ("rates", "weights"):
        assert launch.second["train"][key] == launch.main["train"][key]
    run = index(launch.outputs / "run")
    assert [snapshot["rate"] for snapshot in run["snapshots"][1:]] == pytest.approx([3e-5] * 3)
    assert run["settings"]["processes"] == 2


def test_a_site_of_a_federation_can_have_both(launch):
    assert launch.main["federate"]["weights"] == launch.second["federate"]["weights"] != []
    assert launch.second["federate"]["writes"] == 0
    assert soup_hub.verify(launch.outputs / "joint").ok


def test_an_uneven_validation_split_is_scored_once_with_the_saved_weights(launch):
    run = launch.outputs / "run"
    shares = [[size for size in report["train"]["scored"] if size > 1] for report in (launch.main, launch.second)]
    assert [sum(sizes) for sizes in zip(*shares, strict=True)] == [VALIDATION] * 4
    cohort = read_cohort(launch.data).split("validation")
    alone = soup_hub.predict(run, [launch.data / name for name in cohort.names]).probabilities
    stored = np.exp(load_file(run / "logits.safetensors")["cycle-003"])
    assert stored / stored.sum(axis=1, keepdims=True) == pytest.approx(alone, abs=1e-4)
    assert index(run)["snapshots"][-1]["accuracy"] == (alone.argmax(axis=1) == cohort.labels).sum() / VALIDATION


def test_resuming_is_exact(launch):
    assert len(launch.main["resume"]["rates"]) == 10
    assert digests(launch.outputs / "resumed") == digests(launch.outputs / "run")


def test_brew_shares_out_the_scoring_and_picks_the_same_soup(launch, tmp_path):
    assert VALIDATION - 256 in set(launch.second["brew"]["scored"]) - set(launch.main["brew"]["scored"])
    soup_hub.brew(launch.outputs / "run", launch.data, tmp_path)
    alone, shared = (json.loads((folder / "soup.json").read_text()) for folder in (tmp_path, launch.outputs / "soup"))
    assert any(trial["size"] > 1 for trial in shared["trials"])
    for key in ("digest", "candidates", "trials", "evaluation"):
        assert shared[key] == alone[key]


@pytest.mark.parametrize("command", ["train", "brew"])
def test_only_the_main_process_writes_prints_and_pushes(launch, command):
    for key in ("writes", "connections"):
        assert launch.main[command][key] > 0 == launch.second[command][key]
    assert launch.printed[f"{command}-0"]
    assert launch.printed[f"{command}-1"] == ""
    assert [len(launch.hub.commits(repo)) for repo in ("me/run", "me/soup")] == [4, 1]


def test_an_error_in_one_process_stops_both(launch):
    assert launch.main["error-in-main"]["code"] == launch.second["error-in-main"]["code"] == 1
    assert "other settings" in launch.printed["error-in-main-0"]
    assert "lost its disk" in launch.printed["error-in-second-1"]
    assert launch.exit.returncode != 0
    assert digests(launch.outputs / "broken") == {}


def test_processes_that_do_not_know_of_each_other_are_refused(digits, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")  # with no process group, as under torchrun on a CPU
    with pytest.raises(soup_hub.SoupError, match="ACCELERATE_USE_CPU=1"):
        brief_train(digits, tmp_path)
