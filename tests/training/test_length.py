"""How long a run is: it stops when the soup no longer improves, or at its time limit."""

import logging
from datetime import timedelta

import numpy as np
import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

import soup_hub
from soup_hub import SoupError
from soup_hub.options.shared import seconds_of
from soup_hub.scoring.criterion import Criterion
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.training.schedules import has_stopped_improving
from tests.digits import write_digits
from tests.training.runs import brief_train, digests, exit_code, index

SHORT = {"image_size": 32, "cycle_epochs": 1, "warp": 0, "dihedral": False}


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Four steps an epoch."""
    return write_digits(tmp_path_factory.mktemp("other"), samples=160, names="wxyz", skip=400)


@pytest.fixture(scope="module")
def unlimited(finished, other, tmp_path_factory):
    return soup_hub.train(finished, other, tmp_path_factory.mktemp("unlimited"), cycles=4, **SHORT)


@pytest.mark.parametrize(
    ("samples", "leads", "stops"),
    [
        (200, [9], False),  # there is nothing to average yet
        (200, [9, 9], True),
        (10, [9, 9], False),  # so few samples do not show that nothing is left
        (200, [0.5, 1, 1.5, 2], False),
        (200, [1, 1], False),
        (200, [1, 1, 1], True),
        (200, [1, 0.5, 0.5], True),
    ],
)
def test_when_the_soup_has_stopped_improving(samples, leads, stops):
    labels, noise = np.arange(samples) % 2, np.random.default_rng(0).normal(size=(samples, 2))
    logits = [noise + lead * np.eye(2)[labels] for lead in leads]
    assert has_stopped_improving(logits, Criterion(CLASSIFICATION, labels, "balanced-accuracy")) == stops


@pytest.mark.parametrize(("patients", "stops"), [(9, False), (10, True)])
def test_a_few_patients_do_not_show_that_the_soup_has_stopped_improving(patients, stops):
    labels, logits = np.arange(200) % 2, np.random.default_rng(0).normal(size=(200, 2))
    criterion = Criterion(CLASSIFICATION, labels, "balanced-accuracy", np.arange(200) % patients)
    assert has_stopped_improving([logits] * 3, criterion) == stops


def test_a_run_that_learns_nothing_more_ends_early_and_can_be_extended(finished, other, tmp_path):
    options = SHORT | {"lr": 1e-9, "freeze_blocks": 4, "seed": [0, 1]}
    run = soup_hub.train(finished, other, tmp_path / "run", **options)
    assert [each.cycle for each in run.record.snapshots] == [0, 0, 1, 2, 3, 1, 2, 3]
    assert soup_hub.train(finished, other, tmp_path / "run", **options).record == run.record
    extended = soup_hub.train(finished, other, tmp_path / "run", cycles=4, **options)
    assert digests(extended) == digests(soup_hub.train(finished, other, tmp_path / "given", cycles=4, **options))
    assert len(extended.record.snapshots) == 10


@pytest.fixture
def slow_steps(clock):
    """Each takes a minute, and nothing else takes any time."""
    with register_optimizer_step_post_hook(lambda *_: clock.wait(60)):
        yield clock


def test_a_limit_changes_only_the_number_of_cycles(finished, other, unlimited, tmp_path, slow_steps, caplog):
    run = soup_hub.train(finished, other, tmp_path, cycles=4, time_limit="14m", **SHORT)
    assert digests(run) == dict(list(digests(unlimited).items())[:4])
    assert slow_steps.now == 12 * 60  # a cycle that would not fit is not begun
    assert "The time limit ends training after cycle-002" in caplog.text
    assert digests(soup_hub.train(finished, other, tmp_path, cycles=2, **SHORT)) == digests(run)
    assert index(tmp_path)["settings"]["cycles"] == 2
    assert digests(soup_hub.train(finished, other, tmp_path, cycles=4, time_limit="1h", **SHORT)) == digests(unlimited)


@pytest.mark.parametrize(("limit", "left"), [("1s", "probe"), ("5m", "start")])
def test_a_limit_always_leaves_a_usable_model(finished, other, tmp_path, slow_steps, limit, left):
    run = soup_hub.train(finished, other, tmp_path / "run", time_limit=limit, **SHORT)
    assert run.record.snapshots[-1].name == left
    soup = soup_hub.brew(run, other, tmp_path / "soup")
    assert soup.record.evaluation.model.accuracy > 0.6
    assert soup_hub.verify(soup, run, dataset=other).ok


def test_the_first_model_is_finished_past_the_limit(digits, tmp_path, slow_steps, caplog):
    caplog.set_level(logging.WARNING)
    run = brief_train(digits, tmp_path, time_limit="1s", warmup_epochs=0)
    assert list(digests(run)) == ["start", "cycle-001"]  # the start's head is random
    assert "The time limit was passed, to leave a usable model" in caplog.text


@pytest.mark.parametrize(
    ("given", "seconds"), [("10m", 600), ("1h30m", 5400), (" 1.5 Hours", 5400), ("90s", 90), (timedelta(days=1), 86400)]
)
def test_times(given, seconds):
    assert seconds_of(given) == seconds


@pytest.mark.parametrize("given", ["10", 600, "0s", "-1m", "1:30", "", "10ms"])
def test_a_time_needs_its_unit(digits, tmp_path, given):
    with pytest.raises(SoupError, match="with its unit"):
        brief_train(digits, tmp_path, time_limit=given)
    assert exit_code(["train", "--dataset", digits, "--output", tmp_path, "--time-limit", given]) == 1
