"""Made once for each process, and read-only: a test changes a copy."""

from typing import NamedTuple

import pytest

import soup_hub
from soup_hub.cli import main
from tests.digits import quick_train, write_digits
from tests.support.speed import rendered_figures

NAMES = ("a|b", "<script>", "=1+1", "cyst", "naevus", "polyp")


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """600 images of 100 patients, under labels that Markdown and spreadsheets would misread."""
    return write_digits(tmp_path_factory.mktemp("st-elsewhere") / "clinic", names=NAMES, patients=100)


@pytest.fixture(scope="session")
def other_clinic(tmp_path_factory):
    """Other images, of patients who happen to have the same ids."""
    return write_digits(tmp_path_factory.mktemp("other") / "clinic", samples=90, names=NAMES, patients=15, skip=600)


@pytest.fixture(scope="session")
def run_a(clinic):
    return quick_train(clinic, clinic.parent / "run-a", warmup_epochs=4).folder


@pytest.fixture(scope="session")
def run_b(clinic, run_a):
    """From the start of `run_a`."""
    return quick_train(clinic, clinic.parent / "run-b", run_a / "start", seed=1, warmup_epochs=0, cycles=2).folder


@pytest.fixture(scope="session")
def stray_run(clinic):
    """From other random weights, and so in another basin."""
    return quick_train(clinic, clinic.parent / "stray-run", seed=2, warmup_epochs=4, cycles=2).folder


@pytest.fixture(scope="session")
def brewed(clinic, run_a, run_b):
    """All five snapshots, with refreshed BatchNorm statistics."""
    with rendered_figures():
        return soup_hub.brew(
            [run_a, run_b], clinic, clinic.parent / "soup", method="uniform", batchnorm="refresh", ensemble=True
        )


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(capsys):
    """Run `soup-hub` in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """The size of every forward pass that scores, starting from an empty cache."""
    from soup_hub.scoring.passes import Scorer

    sizes, run = [], Scorer.run

    def counted(*arguments, **options):
        logits = run(*arguments, **options)
        sizes.append(len(logits))
        return logits

    monkeypatch.setenv("SOUP_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Scorer, "run", counted)
    return sizes


@pytest.fixture
def clock(monkeypatch):
    """The time that limits go by. It stands still unless a test makes it `wait`."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def wait(self, seconds):
            self.now += seconds

    clock = Clock()
    for module in ("training.deadline", "training.loop", "training.snapshots", "cross_validation.fold_runs"):
        monkeypatch.setattr(f"soup_hub.{module}.time", clock)
    return clock
