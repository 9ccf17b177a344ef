import pytest

import soup_hub.commands.evaluate  # noqa: F401  (or it would keep the stand-in below)
from soup_hub.report import cards
from tests.digits import quick_train, write_digits


@pytest.fixture(autouse=True)
def soups_without_figures(monkeypatch):
    """A soup is brewed here only for its numbers."""
    for name in ("draw_evaluation", "_draw_selection"):
        monkeypatch.setattr(cards, name, lambda *_, **__: ())


@pytest.fixture(scope="session")
def study_digits(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("digits"), samples=400, patients=130)


@pytest.fixture(scope="session")
def independent_run(study_digits, tmp_path_factory):
    """Two legs, each from its own random start."""
    folder = tmp_path_factory.mktemp("independent") / "run"
    return quick_train(study_digits, folder, seed=[0, 1], independent=True, batch_size=16, cycles=2).folder
