import inspect
import io
import logging
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import soup_hub
from soup_hub import SoupError
from soup_hub.options.keywords import keywords_of
from soup_hub.options.studies import EnsembleOptions
from soup_hub.options.training import TrainOptions
from soup_hub.progress import bar

FUNCTIONS = [name for name in soup_hub.__all__ if inspect.isfunction(getattr(soup_hub, name))]
NEVER = [object(), [object()], print, torch.nn.Linear, {object()}, 1j]
SELDOM = [
    None,
    -1,
    10**30,
    0.5,
    float("nan"),
    True,
    b"\xff",
    "a\0b",
    [],
    [None],
    [["a"]],
    {},
    {1: object()},
    Path("file/x"),
]
SELDOM += [np.zeros((2, 2)), np.array(3), torch.zeros(2), pd.DataFrame({"a": [1]}), torch.nn.Identity()]


def required(function):
    """Values of the right kind, which name nothing that exists."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.default is each.empty]
    names += ["model", "dataset"] * (function in (soup_hub.train, soup_hub.cross_validate))
    names += ["dataset"] * (function is soup_hub.federate)
    return {name: "onnx" if name == "format" else "./absent" for name in names}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_value_of_any_keyword_gives_another_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("file").touch()  # so that no output can be made below it
    function = getattr(soup_hub, name)
    for keyword in inspect.signature(function).parameters.keys() - {"dataset"}:
        for value in NEVER:
            with pytest.raises(SoupError, match=f"Invalid option: {keyword}"):
                function(**required(function) | {keyword: value})
        for value in SELDOM:
            with pytest.raises(SoupError):
                function(**required(function) | {keyword: value})


@pytest.mark.parametrize("name", ["inspect", "train", "brew", "evaluate", "verify"])
def test_nor_does_any_data_set(name, run_a, brewed, tmp_path):
    arguments = {
        "inspect": {},
        "train": {"model": "test_resnet", "pretrained": False, "output": tmp_path / "run"},
        "brew": {"sources": f"{run_a}@last", "output": tmp_path / "soup"},
        "evaluate": {"models": brewed},
        "verify": {"soup": brewed, "sources": [run_a, run_a.with_name("run-b")]},
    }[name]
    for value in [*NEVER, *SELDOM[1:]] if name == "inspect" else [object(), pd.DataFrame({"a": [1]})]:
        with pytest.raises(SoupError, match=r"cannot be used as a data set|no folder or file|DataFrame names no|large"):
            getattr(soup_hub, name)(**arguments, dataset=value)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("seed", np.int64(3), (3,)),
        ("seed", range(2), (0, 1)),
        ("lr", np.array([0.5, 0.25]), (0.5, 0.25)),
        ("lr", torch.tensor(0.5), (0.5,)),
        ("test_sites", pd.Series(["a", "b"]).unique(), ("a", "b")),
        ("stratify", (name for name in "ab"), ("a", "b")),
        ("output", "caf\udce9", "caf\udce9"),  # a name that is not UTF-8
        ("site_column", np.str_("site"), "site"),
        ("image_size", (np.int64(8), 8), 8),
        ("dihedral", np.False_, False),
        ("model_args", {"img_size": (np.int64(8), 8)}, {"img_size": [8, 8]}),
    ],
)
def test_the_values_of_a_notebook_become_plain_ones(name, given, expected):
    (keyword,) = (each for each in keywords_of(TrainOptions) if each.name == name)
    assert repr(keyword.checked(given)) == repr(expected)


@pytest.mark.parametrize(
    ("keywords", "place", "cause"),
    [
        ({"sources": ["a", 5]}, "sources[1]", "text, a path, a torch module or a dict, not int"),
        ({"sources": ["a\0"]}, "sources[0]", "null bytes"),
        ({"group": {"ours": ["a", None]}}, "group['ours'][1]", "not NoneType"),
        ({"labels": {"a", "b"}}, "labels", "no order"),
        ({"labels": {"a": 0}}, "labels", "text, a path or a list, not dict"),
        ({"sizes": [2, 0]}, "sizes[1]", "greater than 0"),
        ({"split_seed": 2**63}, "split_seed", "too large"),
        ({"split": None}, "split", "text, not NoneType"),
        ({"split": b"test"}, "split", "bytes"),
        ({"members": "worst"}, "members", "'auto', 'best', 'last' or 'all'"),
        ({"tau": float("inf")}, "tau", "finite"),
    ],
)
def test_the_message_names_the_place_and_says_what_is_taken(keywords, place, cause):
    with pytest.raises(SoupError, match=f"{re.escape(place)}: .*{cause}"):
        soup_hub.ensemble(**keywords)


def test_objects_arrive_untouched_under_the_names_of_their_places():
    state, module = {"steps": torch.tensor(3)}, torch.nn.Sequential(torch.nn.Identity())
    keywords = {each.name: each for each in keywords_of(EnsembleOptions)}
    (alone,) = keywords["sources"].checked(module)
    (grouped,) = keywords["group"].checked({"ours": iter([state])})["ours"]
    assert (alone.name, grouped.name) == ("sources", "group['ours'][0]")
    assert alone.value is module
    assert grouped.value is state


class KernelStream(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize(("stream", "shown"), [(KernelStream, True), (io.StringIO, False)])
def test_a_notebook_sees_bars_and_notes_and_a_pipe_neither(stream, shown, monkeypatch):
    log = logging.getLogger("soup_hub")
    monkeypatch.setattr(log, "propagate", False)  # away from pytest's handlers
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(sys, "stderr", stream())
    list(bar([], desc="Nothing to do"))
    assert not sys.stderr.getvalue()
    monkeypatch.setattr("soup_hub.progress._DELAY", 0)
    level = log.level
    log.setLevel(logging.NOTSET)
    try:
        network = timm.create_model("test_resnet", num_classes=2)
        soup_hub.predict(network, np.zeros((8, 8), np.uint8), labels=["a", "b"], preprocessing="base")
        assert (log.level, log.handlers) == (logging.NOTSET, [])
    finally:
        log.setLevel(level)
    list(bar(range(3), desc="Of another process", shown=False))
    printed = sys.stderr.getvalue()
    assert ["Predicting" in printed, "Input" in printed, "another process" in printed] == [shown, shown, False]
