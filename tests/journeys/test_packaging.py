"""Installed copies, run from outside the checkout with this environment's libraries."""

import json
import os
import re
import shutil
import subprocess

import pytest
import timm
import torch
from safetensors.torch import save

from soup_hub.commands.demo import MODEL
from tests.training.runs import ROOT, python

PIP = ("-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
ALONE = ("--no-deps", "--no-build-isolation", "--no-index")
MARK = "Rendered from the installed template."

# An editable install would quietly supply any package that the wheel lacks.
CHECK_ORIGINS = """
import atexit, sys

@atexit.register
def report():
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "soup_hub":
            print("origin:", module.__file__, file=sys.stderr)
"""


def succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def source(tmp_path):
    """A copy, so that building leaves nothing in the checkout."""
    copy = tmp_path / "source"
    for name in ("soup_hub", "cards"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def git_url(source):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment["GIT_CONFIG_GLOBAL"] = os.devnull
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        subprocess.run([*git, *arguments], cwd=source, env=environment, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


def test_an_installed_copy_runs_the_demo(source, tmp_path, hub):
    """pip builds a wheel from the clone, so this finds what either git or the wheel leaves out."""
    site, elsewhere = tmp_path / "site", tmp_path / "elsewhere"
    succeeded(python(*PIP, "install", *ALONE, "--no-compile", "--target", site, git_url(source)))
    modules = {file.relative_to(source) for file in (source / "soup_hub").rglob("*.*")}
    assert {"py.typed", "__init__.pyi"} <= {module.name for module in modules}
    assert not [module for module in modules if not (site / module).is_file()]
    shutil.rmtree(source)
    with (site / "soup_hub" / "cards" / "soup.md.jinja").open("a") as template:
        template.write(f"\n{MARK}\n")
    (site / "sitecustomize.py").write_text(CHECK_ORIGINS)
    torch.manual_seed(0)
    hub.add_repo(f"timm/{MODEL}", {"model.safetensors": save(timm.create_model(MODEL).state_dict())})

    elsewhere.mkdir()
    demo = succeeded(python(site / "bin" / "soup-hub", "demo", cwd=elsewhere, PYTHONPATH=str(site), HF_TOKEN=""))
    origins = re.findall(r"origin: (.*)", demo.stderr)
    assert origins
    assert all(origin.startswith(str(site)) for origin in origins)
    soup = elsewhere / "demo" / "soup"
    assert MARK in (soup / "README.md").read_text()
    accuracy = json.loads((soup / "soup.json").read_text())["evaluation"]["model"]["accuracy"]
    assert accuracy > 0.8
    assert f"it scores {accuracy:.1%}" in demo.stdout
    assert hub.strays == []


@pytest.mark.parametrize("command", [[], ["train"]], ids=["top", "train"])
def test_help_imports_nothing_heavy(command):
    result = succeeded(python("-X", "importtime", "-m", "soup_hub", *command, "--help"))
    imported = set(re.findall(r"\| +(\w+)[\w.]*$", result.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"torch", "timm", "accelerate", "datasets", "huggingface_hub", "numpy", "pandas", "sklearn"}
    assert "train" in result.stdout
