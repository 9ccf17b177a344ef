"""Terminals, file names, links and homes that are not the usual ones."""

import csv
import io
import os
import sys

import pytest
from huggingface_hub.utils import are_progress_bars_disabled

from soup_hub.cli.commands import app
from tests.digits import write_digits
from tests.training.runs import brief_command, brief_train, exit_code, python

LABELS = ("良性", "恶性")
LATIN_1 = os.fsdecode(b"caf\xe9")
ALL_COMMANDS = """
import sys
from soup_hub.cli import main

for line in sys.argv[1:]:
    try:
        main(line.split("|"))
    except SystemExit as stop:
        assert stop.code == 0, line
    if line.startswith("train"):  # it writes a card at each snapshot, which has no figure
        assert "matplotlib" not in sys.modules
"""
METRIC = """
import datasets
import evaluate

class Count(evaluate.Metric):
    def _info(self):
        features = datasets.Features({"predictions": datasets.Value("int32"), "references": datasets.Value("int32")})
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references):
        return {"count": len(references)}
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_digits(tmp_path_factory.mktemp("data"), samples=80, names=LABELS)
    for file in list(folder.rglob("*.png")):
        file.rename(file.with_name(f"{LATIN_1}-{file.name}"))
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return brief_train(data, tmp_path_factory.mktemp("run")).folder


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    for name in ("draw_evaluation", "_draw_selection"):
        monkeypatch.setattr(f"soup_hub.report.cards.{name}", lambda *_, **__: ())


@pytest.fixture
def on_cp1252(monkeypatch):
    """The bytes that a command which succeeds puts on stdout."""

    def output(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
            assert exit_code(arguments) == 0
        return stream.buffer.getvalue()

    return output


def test_letters_that_the_terminal_lacks_are_escaped_but_never_in_csv(on_cp1252, data, run):
    assert rb"\u826f\u6027" in on_cp1252("evaluate", run, "--dataset", data, "--verbose")
    header, *rows = csv.reader(io.StringIO(on_cp1252("predict", run, data).decode("utf-8")))
    assert set(header[2:]) == set(LABELS) >= {row[1] for row in rows}
    assert [row[0].count(r"caf\xe9-scan") for row in rows] == [1] * 80


def test_help_on_such_a_terminal(on_cp1252):
    for name in (entry.callback.__name__ for entry in app.registered_commands):
        command = name.replace("_", "-")
        assert f"soup-hub {command}" in on_cp1252(command, "--help").decode("cp1252")


def test_names_that_are_not_utf_8(on_cp1252, command, data, run, tmp_path):
    place, link = tmp_path / LATIN_1, tmp_path / f"{LATIN_1}-run"
    link.symlink_to(run)
    on_cp1252("evaluate", run, "--dataset", data, "--split", "all", "--keep-leaked", "--predictions", place / "a.csv")
    assert (place / "a.csv").read_text(encoding="utf-8").count(r"caf\xe9-scan") == 80
    assert rb"caf\xe9" in on_cp1252("ensemble", link, "--dataset", data, "--output", place / "report")
    assert r"caf\xe9" in (place / "report" / "members.csv").read_text(encoding="utf-8")
    assert rb"caf\xe9" in on_cp1252("brew", link, "--dataset", data, "--output", tmp_path / "soup", "--verbose")
    for line in (brief_command(data, place / "run"), ["brew", run, "--dataset", data, "--output", place / "soup"]):
        assert "its path is not valid UTF-8" in command(*line).err


def test_a_class_folder_whose_name_is_not_utf_8(command, tmp_path):
    data = write_digits(tmp_path / "data", samples=40, names=(LATIN_1, "tea"))
    assert "is not UTF-8" in command(*brief_command(data, tmp_path / "run")).err


@pytest.mark.parametrize("output", ["loop", "loop/inside", "file/inside"])
@pytest.mark.parametrize(
    "line",
    [
        "train --model test_resnet --dataset x --output",
        "brew x --dataset x --output",
        "evaluate x --dataset x --predictions",
        "basin x x --dataset x --output",
        "ensemble x --dataset x --output",
        "study file --output",
        "demo --output",
    ],
)
def test_a_place_that_cannot_be_written_is_named_first(line, output, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "file").write_text("datasets: {d: x}\narchitectures: [test_resnet]")
    outcome = command(*line.split(), output)
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert f"Cannot write to {output}" in outcome.err


def test_a_link_to_a_folder_that_is_still_to_be_made(data, tmp_path):
    (tmp_path / "run").symlink_to("big-disk")
    brief_train(data, tmp_path / "run", cycles=1)
    assert (tmp_path / "big-disk" / "run.json").is_file()


def test_no_command_needs_a_home(data, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "count.py").write_text(METRIC)
    for name in ("HF_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR"):
        monkeypatch.delenv(name, raising=False)
    lines = [
        "|".join(brief_command(data, "run")),
        f"brew|run|--dataset|{data}",
        f"evaluate|soup|--dataset|{data}|--metric|{tmp_path / 'count.py'}",
        f"predict|soup|{data}",
    ]
    result = python("-c", ALL_COMMANDS, *lines, cwd=tmp_path, HOME=str(tmp_path / "file" / "home"))
    assert result.returncode == 0, result.stderr
    assert "file/home" not in result.stderr


@pytest.mark.parametrize("line", ["brew RUN --dataset DATA", "evaluate RUN --dataset DATA", "predict RUN DATA"])
def test_a_cache_that_cannot_be_written_is_named(line, command, data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("SOUP_HUB_CACHE", "file/cache")
    outcome = command(*(word.replace("DATA", str(data)).replace("RUN", str(run)) for word in line.split()))
    assert outcome.code == 1
    assert "cache folder file/cache (Not a directory). Set SOUP_HUB_CACHE" in outcome.err


def test_only_the_command_line_hides_the_bars_of_uploads(data, tmp_path, hub, monkeypatch):
    hidden = []
    monkeypatch.setattr("soup_hub.training.loop.Trainer.log", lambda *_: hidden.append(are_progress_bars_disabled()))
    assert exit_code(brief_command(data, tmp_path / "a", push_to_hub="me/a", cycles=1)) == 0
    assert (set(hidden), are_progress_bars_disabled()) == ({True}, False)
    hidden.clear()
    brief_train(data, tmp_path / "b", push_to_hub="me/b", cycles=1)
    assert set(hidden) == {False}
