"""The stub and the API reference, which `make generated` writes."""

import inspect
import re

import pytest

import soup_hub
from scripts.generate import FILES, REFERENCE, ROOT
from tests.training.runs import python

CALLS = """from pathlib import Path

import soup_hub

soup_hub.train("resnet18", "scans", Path("run"), lr=(rate for rate in (1e-3, 1e-4)), image_size="96x288", fit="pad")
soup_hub.brew(["a", Path("b")], "scans", top="25%", select_by="roc-auc", push_to_hub="me/soup")
url: str = soup_hub.push("soup", "me/soup")
error: type = soup_hub.SoupError
soup_hub.brew("run", "scans", selected_by="accuracy")  # call-arg
soup_hub.brew("run", "scans", select_by="auc")  # arg-type
soup_hub.push("soup")  # call-arg
count: int = soup_hub.push("soup", "me/soup")  # assignment
soup_hub.brow  # attr-defined
"""


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_it_is_current(file):
    assert file.read_text(encoding="utf-8") == FILES[file](), "Run `make generated`."


def test_the_reference_has_every_keyword_of_every_function():
    sections = dict(re.findall(r"(?ms)^## (\S+)(.*?)(?=^## |\Z)", REFERENCE.read_text(encoding="utf-8")))
    for name in filter(str.islower, soup_hub.__all__):
        listed = re.findall(r"(?m)^\| (?:`[-A-Z].*?` \| )?`([a-z_]+)` \|", sections[name.replace("_", "-")])
        assert sorted(listed) == sorted(inspect.signature(getattr(soup_hub, name)).parameters)


def test_a_type_checker_passes_good_calls_and_finds_bad_ones(tmp_path):
    (tmp_path / "calls.py").write_text(CALLS)
    # Only stubs are followed, as the source would bring in torch. `make test` checks the stub against the source.
    flags = ["--follow-imports=skip", "--no-site-packages", "--config-file=", "--cache-dir", ROOT / ".mypy_cache/calls"]
    result = python("-m", "mypy", *flags, "--ignore-missing-imports", "calls.py", cwd=tmp_path, MYPYPATH=str(ROOT))
    found = re.findall(r"(?m)^(.*):(\d+): error: .*\[(.*)\]$", result.stdout)
    lines = enumerate(CALLS.splitlines(), 1)
    assert found == [("calls.py", str(number), line.split("# ")[1]) for number, line in lines if "#" in line], result
