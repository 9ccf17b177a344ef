import pytest

from tests.digits import write_digits
from tests.training.runs import NAMES, brief_train


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("data"), samples=120, names=NAMES, patients=40)


@pytest.fixture(scope="session")
def run(data, tmp_path_factory):
    """Read-only."""
    return brief_train(data, tmp_path_factory.mktemp("run"), cycles=1).folder


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small brew's time."""
    for name in ("draw_evaluation", "_draw_selection"):
        monkeypatch.setattr(f"soup_hub.report.cards.{name}", lambda *_, **__: ())


@pytest.fixture
def no_work(monkeypatch):
    """Call it to have any later training or scoring fail the test."""

    def forbid():
        for step in ("commands.train.take_snapshots", "commands.brew.score"):
            monkeypatch.setattr(f"soup_hub.{step}", lambda *_, **__: pytest.fail("the work began"))

    return forbid
