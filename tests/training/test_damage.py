"""A run whose files were damaged, deleted or added to between two commands."""

import os
import shutil

import pytest
from safetensors.numpy import load_file

from soup_hub import SoupError
from tests.support.files import digest, editing
from tests.training.runs import brief_train, digests
from tests.training.test_interruptions import assert_same_run, assert_whole, files

WEIGHTS, RESUME = "cycle-002/model.safetensors", ".resume/cycle-002.pt"
STEPS = 3  # in each of a run's stages


def truncate(file):
    os.truncate(file, file.stat().st_size // 2)


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 200] = b"\1" * 200
    file.write_bytes(content)


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture(scope="module")
def longer(digits, tmp_path_factory):
    return brief_train(digits, tmp_path_factory.mktemp("longer"), cycles=3).folder


def test_with_nothing_to_do_no_file_is_written(digits, copy):
    with (copy / "README.md").open("a") as card:
        card.write("\nMy notes.\n")
    with editing(copy / "run.json") as record:
        record["versions"]["timm"] = "0.9"

    def stamps():
        return {file: file.stat().st_ctime_ns for file in copy.rglob("*") if file.is_file()}

    before = stamps()
    brief_train(digits, copy)
    assert stamps() == before


def test_extending_keeps_the_users_files_and_text(digits, copy, longer):
    mine = ["cycle-003/notes.txt", "cycle-002/notes.txt", ".resume/mine.pt", ".thesis.partial", "a/.b.0123abcd.partial"]
    for name in (*mine, "cycle-003/model.safetensors"):
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).write_text("mine")
    with (copy / "README.md").open("a") as card:
        card.write("\nMy notes.\n")
    brief_train(digits, copy, cycles=3)
    kept = {name.partition(".kept-")[0] for name, content in files(copy).items() if content == b"mine"}
    assert kept == {*mine, "cycle-003/model.safetensors"}
    assert files(copy / "cycle-003").items() >= files(longer / "cycle-003").items()
    assert (copy / "README.md").read_text().count("My notes.") == 1


@pytest.mark.parametrize(
    ("spoil", "name", "stages"),
    [
        (delete, "cycle-001", 2),
        (truncate, WEIGHTS, 3),
        (truncate, "cycle-002/config.json", 0),
        (truncate, "samples.safetensors", 0),
    ],
)
def test_a_finished_run_is_made_whole_again(digits, finished, copy, rates, spoil, name, stages):
    spoil(copy / name)
    brief_train(digits, copy)
    assert len(rates) == stages * STEPS
    ours = {name: content for name, content in files(copy).items() if ".kept-" not in name}
    assert ours.keys() == files(finished.folder).keys()
    assert [name for name, content in files(finished.folder).items() if ours[name] != content] in ([], [RESUME])


@pytest.mark.parametrize(("spoil", "name"), [(flip, WEIGHTS), (flip, RESUME), (delete, ".resume")])
def test_a_run_is_extended_only_from_what_it_wrote(digits, copy, longer, spoil, name):
    spoil(copy / name)
    brief_train(digits, copy, cycles=3)
    assert_same_run(copy, longer)


def test_legs_are_rebuilt_from_their_shared_start(digits, tmp_path):
    brief_train(digits, tmp_path / "run", seed=[0, 1], cycles=1)
    delete(tmp_path / "run" / ".resume")
    brief_train(digits, tmp_path / "run", seed=[0, 1])
    assert digests(tmp_path / "run") == digests(brief_train(digits, tmp_path / "at-once", seed=[0, 1]))


def test_a_snapshot_that_was_deleted_for_room_does_not_hold_up_more_cycles(digits, copy, longer, rates):
    delete(copy / "cycle-001")
    brief_train(digits, copy, cycles=3)
    assert (len(rates), digests(copy), (copy / "cycle-001").exists()) == (STEPS, digests(longer), False)


@pytest.mark.parametrize(
    ("spoil", "name", "cycles", "cause"),
    [(delete, WEIGHTS, 2, "missing"), (flip, WEIGHTS, 3, "damaged or changed"), (delete, RESUME, 3, "missing")],
)
def test_what_comes_out_differently_is_refused_and_nothing_changes(digits, copy, spoil, name, cycles, cause):
    with editing(copy / "start" / "model.safetensors") as state:  # as if another machine had trained it
        state["fc.bias"] += 1e-3
    with editing(copy / "run.json") as record:
        record["snapshots"][0]["digest"] = digest(copy / "start" / "model.safetensors")
    spoil(copy / name)
    before = files(copy)
    with pytest.raises(SoupError, match=f"{name} is {cause}.*cannot be rebuilt.*--model SNAPSHOT"):
        brief_train(digits, copy, cycles=cycles)
    assert files(copy) == before


def test_damaged_logits_stop_neither_training_nor_a_push(digits, copy, hub):
    truncate(copy / "logits.safetensors")
    brief_train(digits, copy, push_to_hub="me/run")
    assert list(hub.tags("me/run")) == ["start", "cycle-001", "cycle-002"]
    brief_train(digits, copy, cycles=3)
    assert_whole(copy, ["start", "cycle-001", "cycle-002", "cycle-003"])
    assert set(load_file(copy / "logits.safetensors")) == {"cycle-003"}
