import shutil

import pytest

import soup_hub
from tests.digits import write_digits
from tests.publishing.hub_folders import draw_nothing
from tests.training.runs import NAMES, brief_train


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("data"), samples=120, names=NAMES, patients=40)


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """Read-only."""
    return brief_train(data, tmp_path_factory.mktemp("run"), cycles=1).folder


@pytest.fixture(scope="session")
def first_soup(data, run, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        draw_nothing(patch)
        return soup_hub.brew(run, data, tmp_path_factory.mktemp("first") / "soup").folder


@pytest.fixture
def old(first_soup, tmp_path):
    """A soup of `run`, for the test to change or replace."""
    return shutil.copytree(first_soup, tmp_path / "old")


@pytest.fixture
def no_figures(monkeypatch):
    draw_nothing(monkeypatch)


@pytest.fixture
def no_work(monkeypatch):
    """Call it to have any later training or scoring fail the test."""

    def forbid():
        for step in ("training.running.take_snapshots", "commands.brew.score"):
            monkeypatch.setattr(f"soup_hub.{step}", lambda *_, **__: pytest.fail("the work began"))

    return forbid
