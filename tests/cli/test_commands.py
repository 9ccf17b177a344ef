import inspect
import re
import shutil

import pytest
import typer

import soup_hub
from soup_hub.cli.commands import app
from soup_hub.cli.flags import model_arguments
from tests.digits import quick_flags, write_digits
from tests.support import files

COMMANDS = {entry.callback.__name__: entry.callback for entry in app.registered_commands}


@pytest.mark.parametrize("name", COMMANDS)
def test_flags_are_the_functions_keywords(name):
    flags = dict(inspect.signature(COMMANDS[name]).parameters)
    function = inspect.signature(getattr(soup_hub, name)).parameters
    for shown in ("as_json", "verbose"):  # they change only how the result is shown
        flags.pop(shown, None)
    assert set(flags) == set(function)
    for flag in flags.keys() & function.keys():  # a flag may be required where its keyword is not
        assert flags[flag].default in (None, inspect.Parameter.empty, function[flag].default), flag


def test_model_arguments_are_parsed_as_timm_parses_them():
    given = model_arguments(["a=1", "b=max", "c=(2, 3)", "d=false", "e=x=y"])
    assert given == {"a": 1, "b": "max", "c": [2, 3], "d": False, "e": "x=y"}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_keyword_and_its_flag_have_one_help(name):
    function, command = getattr(soup_hub, name), typer.main.get_command(app).commands[name.replace("_", "-")]
    assert name in dir(soup_hub)
    documented = dict(re.findall(r"^    (\w+): (.+)$", function.__doc__, re.MULTILINE))
    assert documented.keys() == inspect.signature(function).parameters.keys()
    for flag in command.params:
        if flag.name in documented:
            assert flag.help.startswith(documented[flag.name]) or documented[flag.name].startswith(flag.help)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("brew --dataset DATA", "Name at least one SOURCE"),
        ("brew RUN", "--dataset is needed"),
        ("brew RUN --dataset nowhere", "There is no folder or file 'nowhere'"),
        ("brew nowhere --dataset DATA", "There is no file or folder 'nowhere'"),
        ("brew DATA --dataset DATA", "this folder holds no run.json"),
        ("brew RUN@cycle-009 --dataset DATA", "this run has no snapshot 'cycle-009'"),
        ("brew RUN --dataset DATA --method stew", "There is no method 'stew'"),
        ("brew RUN --dataset DATA --top 0", "--top 0 is neither"),
        ("brew RUN --dataset DATA --top 101%", "--top 101% is neither"),
        ("brew RUN --dataset DATA --tau -1", "Invalid option: tau"),
        ("brew RUN --dataset DATA --split test", "Test data chooses nothing"),
        ("brew RUN --dataset DATA --split train", "The train split has leaked"),
        ("brew RUN --dataset DATA --split-seed -1", "split_seed: Input should be greater than or equal to 0"),
        ("brew RUN --dataset DATA --group-column ward", "ward"),
        ("brew RUN --dataset DATA --labels nowhere", "Cannot read the labels file"),
        ("brew RUN --dataset DATA --output .", "cannot be ."),
        ("brew RUN --dataset DATA --output RUN", "holds something else"),
        ("brew RUN --dataset DATA --push-to-hub me/soup", "HF_HUB_OFFLINE"),
        ("brew --author me --dataset DATA", "need a first SOURCE"),
        ("brew me/a --dataset DATA", "needs the Hub"),
        ("evaluate RUN@last --dataset DATA --split holdout", "no split 'holdout'. Choose from test, train, validation"),
        ("evaluate RUN@last --dataset DATA --predictions .", "is a folder"),
        ("evaluate RUN@last --dataset DATA --ingredient RUN", "--ingredient needs one MODEL that is a soup"),
        ("evaluate DATA/metadata.csv --dataset DATA", "metadata.csv"),
        ("predict RUN@last nowhere.png", "nowhere.png"),
        ("predict RUN@last DATA/metadata.csv", "metadata.csv"),
        ("train --model RUN@last --dataset DATA --output a --site-column patient", "holds no site out"),
        ("train --model resnet81 --dataset DATA --output a", "resnet18"),
        ("verify RUN", "has no soup.json"),
        ("push DATA me/a", "holds no run.json or soup.json"),
    ],
)
def test_a_mistake_is_one_message(line, message, command, clinic, run_a, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = command(*(word.replace("DATA", str(clinic)).replace("RUN", str(run_a)) for word in line.split()))
    assert (outcome.code, outcome.out, outcome.err.count("Error: ")) == (1, "", 1)
    assert message in outcome.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("flags", [["--ranking", "best"], ["--model-args", "depth"], ["--no-such-flag"]])
def test_a_malformed_flag_exits_with_2(flags, command):
    assert command("brew", "run", *flags).code == 2


@pytest.mark.parametrize(("name", "newest"), [("run.json", 3), ("soup.json", 3), ("config.json", 3)])
def test_a_newer_format_is_refused_by_name(name, newest, command, brewed, clinic, run_a, tmp_path):
    folder = shutil.copytree(run_a if name == "run.json" else brewed.folder, tmp_path / "model")
    with files.editing(folder / name) as document:
        document.get("soup_hub", document).update(format_version=newest + 1, novelty=True)
    outcome = command("evaluate", folder, "--dataset", clinic)
    assert outcome.code == 1
    assert f"{name} has format_version {newest + 1}; this soup_hub reads {newest}. Upgrade soup_hub." in outcome.err


def test_brew_is_short_and_names_each_rejection(command, clinic, run_a, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    (tmp_path / "a").symlink_to(run_a)
    lines = command("brew", "a", "a@cycle-001", "--dataset", clinic, "--top", 2).out.splitlines()
    assert len(lines) <= 25
    assert max(map(len, lines)) <= 80
    assert all(text in " ".join(lines) for text in ("95% interval", "2 of 3", "Rejected a/cycle-001: duplicate"))
    assert lines[-1] == "Next: soup-hub predict soup IMAGES"


def test_verbose_adds_the_tables(command, brewed, clinic, tmp_path):
    line = "evaluate", brewed.folder, "--dataset", clinic, "--predictions", tmp_path / "p.csv"
    short, long = command(*line).out, command(*line, "--verbose").out
    assert ("Calibration error" in short, "Calibration error" in long) == (False, True)
    assert str(tmp_path / "p.csv") in short


@pytest.mark.parametrize(
    "line",
    [
        "predict a b.png",
        "verify a",
        "basin a b --dataset c --output d",
        "ensemble a b --dataset c --output d",
        "study a.yaml --output b",
    ],
)
def test_processes_that_do_not_know_of_each_other_are_refused(line, command, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")  # with no process group, as under torchrun on a CPU
    assert "ACCELERATE_USE_CPU=1" in command(*line.split()).err


@pytest.mark.parametrize(("flags", "column"), [([], "lesion_id"), (["--group-column", "none"], None)])
def test_the_reading_is_printed_and_stored(flags, column, command, tmp_path):
    table = write_digits(tmp_path / "data", samples=60, names="ab", patients=20) / "metadata.csv"
    table.write_text(table.read_text().replace(",patient", ",lesion_id"))
    training = quick_flags(warmup_epochs=0, cycles=1)
    outcome = command("train", *training, "--dataset", table.parent, "--output", tmp_path / "run", *flags)
    assert outcome.code == 0
    assert ("Patients: from the column 'lesion_id' (20 groups" in outcome.err) == bool(column)
    assert f"Next: soup-hub brew {tmp_path / 'run'} --dataset {table.parent} " in outcome.out
    assert soup_hub.evaluate(tmp_path / "run", table.parent).group_column == column


@pytest.mark.parametrize("name", COMMANDS)
def test_no_flag_is_a_list_that_older_typers_refuse(name):
    annotations = map(repr, COMMANDS[name].__annotations__.values())
    assert [each for each in annotations if "list[typing." in each] == []
