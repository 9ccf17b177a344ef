"""Bad days. Each process that is to die arranges its own signal, so no test depends on timing."""

import hashlib
import resource
import shutil
import signal

import pytest
from safetensors.numpy import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

from soup_hub import SoupError
from soup_hub.models.building import load_with_timm
from soup_hub.training import run_folder
from tests.training.runs import Recorder, brief_command, brief_train, digests, exit_code, index, python

# A write past the size limit sends SIGXFSZ. Python ignores that, so the write fails half-way, as on a full disk.
SIZE_LIMIT = 100_000
KILL_IN_A_WRITE = f"""
import os, re, resource, signal, sys
from soup_hub.cli import main

def on_event(event, arguments):
    if event == "open" and re.search(r"cycle-002.*partial/model.safetensors", str(arguments[0])):
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_FSIZE, ({SIZE_LIMIT}, {SIZE_LIMIT}))

sys.addaudithook(on_event)
main()
"""


def files(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_whole(folder, names):
    """These snapshots, each loadable and as the index says, and no draft."""
    assert list(digests(folder)) == names
    assert {path.name for path in folder.iterdir() if path.is_dir()} == {".resume", *names}
    assert not list(folder.rglob("*.partial"))
    for name, digest in digests(folder).items():
        assert hashlib.sha256((folder / name / "model.safetensors").read_bytes()).hexdigest() == digest
        load_with_timm(folder / name)


def assert_same_run(folder, reference):
    assert_whole(folder, list(digests(reference)))
    assert index(folder)["snapshots"] == index(reference)["snapshots"]
    assert (folder / "logits.safetensors").read_bytes() == (reference / "logits.safetensors").read_bytes()


def test_a_kill_in_the_middle_of_a_write(digits, finished, tmp_path, rates):
    command = brief_command(digits, tmp_path)
    killed = python("-c", KILL_IN_A_WRITE, *command)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert [file.stat().st_size for file in tmp_path.glob(".*.partial/model.safetensors")] == [SIZE_LIMIT]
    assert not (tmp_path / "cycle-002").exists()
    assert exit_code(command) == 0
    assert len(rates) == 3
    assert_same_run(tmp_path, finished.folder)


def test_a_stop_in_the_second_legs_first_cycle(digits, tmp_path, rates):
    killed, reference = tmp_path / "killed", tmp_path / "reference"
    command = brief_command(digits, killed, "--seed", "0", "--seed", "1")

    def stop(*_):
        if len(rates) == 11:
            raise KeyboardInterrupt

    with register_optimizer_step_post_hook(stop):
        assert exit_code(command) == 130
    rates.clear()
    assert_whole(killed, ["start", "lr0.003-seed0-cycle-001", "lr0.003-seed0-cycle-002"])
    assert exit_code(command) == 0
    assert len(rates) == 6
    brief_train(digits, reference, seed=[0, 1])
    assert_same_run(killed, reference)


def test_a_full_disk(digits, finished, tmp_path, monkeypatch, capsys):
    command, write = brief_command(digits, tmp_path), run_folder.write_model

    def without_room(folder, *model):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        if ".cycle-002." in folder.name:
            resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE_LIMIT, before[1]))
        try:
            return write(folder, *model)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "write_model", without_room)
        assert exit_code(command) == 1
    assert "space" in capsys.readouterr().err
    assert_whole(tmp_path, ["start", "cycle-001"])
    assert exit_code(command) == 0
    assert_same_run(tmp_path, finished.folder)


def test_ctrl_c_while_a_snapshot_is_written(digits, finished, tmp_path, monkeypatch, capsys):
    digest = hashlib.file_digest

    def interrupted(file, name):
        if ".cycle-001." in str(file.name):
            signal.default_int_handler(signal.SIGINT, None)
        return digest(file, name)

    with monkeypatch.context() as patch:
        patch.setattr(hashlib, "file_digest", interrupted)
        assert exit_code(brief_command(digits, tmp_path)) == 130
    assert capsys.readouterr().err.count("Interrupted") == 1
    assert_whole(tmp_path, ["start"])
    brief_train(digits, tmp_path, workers=1)  # a loader process changes nothing
    assert_same_run(tmp_path, finished.folder)


def test_a_snapshot_that_the_index_never_listed_is_made_again(digits, finished, tmp_path):
    brief_train(digits, tmp_path, cycles=1)
    shutil.copytree(tmp_path / "start", tmp_path / "cycle-002")
    brief_train(digits, tmp_path)
    assert_same_run(tmp_path, finished.folder)


@pytest.mark.parametrize("options", [{"seed": [0, 1]}, {"schedule": "step"}], ids=["legs", "step"])
def test_more_cycles_equal_training_that_long_at_once(digits, tmp_path, options):
    first = brief_train(digits, tmp_path / "extended", cycles=1, **options)
    extended = brief_train(digits, tmp_path / "extended", **options)
    at_once = brief_train(digits, tmp_path / "at-once", **options)
    assert set(extended.record.snapshots) == set(at_once.record.snapshots)
    assert extended.record.id == first.record.id
    cycles = {snapshot.name for snapshot in extended.record.snapshots if snapshot.cycle}
    assert set(load_file(extended.folder / "logits.safetensors")) == cycles
    assert {file.stem for file in extended.folder.glob(".resume/*.pt")} == {n for n in cycles if n.endswith("002")}


def test_a_finished_run_is_left_as_it_is_wherever_the_data_has_moved(digits, copy, tmp_path, rates):
    before = files(copy)
    brief_train(shutil.copytree(digits, tmp_path / "moved"), copy)
    assert (rates, files(copy)) == ([], before)


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"lr": 1e-3, "cycles": 5}, r"lr: \[0.003\] in the run, \[0.001\] now\nRepeat"),
        ({"cycles": 1}, "cycles: 2 in the run, 1 now"),
        ({"randaugment_ops": 1}, "augmentation.operations: 2 in the run, 1 now"),
        ({"model_args": {"drop_rate": 0.1}}, "drop_rate: 0.2 in the run, 0.1 now"),
        ({"split_seed": 1}, "split.seed: 0 in the run, 1 now"),
    ],
    ids=["lr", "fewer-cycles", "augmentation", "model", "split"],
)
def test_other_settings_are_refused_with_the_difference(digits, copy, options, difference):
    before = files(copy)
    with pytest.raises(SoupError, match=difference):
        brief_train(digits, copy, **options)
    assert files(copy) == before


def test_a_relabelled_image_is_other_data(digits, copy, tmp_path):
    data = shutil.copytree(digits, tmp_path / "data")
    next(data.glob("ant/*.png")).rename(data / "bee" / "relabelled.png")
    with pytest.raises(SoupError, match=r"data\.digests\.\w+: \w+ in the run"):
        brief_train(data, copy, cycles=3)


def test_divergence_stops_the_run_and_keeps_earlier_snapshots(digits, tmp_path, capsys):
    assert exit_code(brief_command(digits, tmp_path, "--lr", "1e6", cycles=1)) == 1
    assert "diverged in lr1000000.0-seed0-cycle-001" in capsys.readouterr().err
    assert_whole(tmp_path, ["start", "lr0.003-seed0-cycle-001"])


@pytest.mark.parametrize("output", [".", "notes.txt"])
def test_a_foreign_output_is_refused(digits, tmp_path, output):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SoupError, match="--output"):
        brief_train(digits, tmp_path / output)
    assert files(tmp_path) == {"notes.txt": b"mine"}


def test_a_second_train_in_the_folder_is_refused_and_does_no_harm(digits, finished, tmp_path):
    refusals = []

    def intrude(values, step):
        if step == 6 and "rate" in values:
            with pytest.raises(SoupError, match="Another process is training") as refusal:
                brief_train(digits, tmp_path)
            refusals.append(refusal)

    brief_train(digits, tmp_path, log_with=[Recorder(intrude)])
    assert len(refusals) == 1
    assert_same_run(tmp_path, finished.folder)
