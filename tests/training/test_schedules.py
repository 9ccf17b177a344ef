"""The rates are read from the optimiser during real runs, whose epochs have three batches."""

import pytest
import torch

from soup_hub.training.schedules import cyclic_rate
from tests.training.runs import Recorder, brief_train, digests, weights


def test_equations_3_and_4():
    rates = [cyclic_rate(step, 4, high=1.0, low=0.2) for step in range(1, 10)]
    assert rates == pytest.approx([0.8, 0.6, 0.4, 0.2, 0.8, 0.6, 0.4, 0.2, 0.8])


@pytest.mark.parametrize(
    ("options", "thousandths", "last_steps"),
    [
        ({"warmup_epochs": 2}, [1, 2, 3, 3, 3, 3] + [2.01, 1.02, 0.03] * 2, [6, 9, 12]),
        ({"warmup_epochs": 0, "cycle_epochs": 2, "min_lr": 6e-4}, [2.6, 2.2, 1.8, 1.4, 1, 0.6] * 2, [6, 12]),
        ({"schedule": "constant"}, [1, 2, 3] + [3] * 6, [3, 6, 9]),
        ({"schedule": "step", "gamma": 0.2, "cycles": 3}, [1, 2, 3, 3, 3, 3] + [0.6] * 3 + [0.12] * 3, [3, 6, 9, 12]),
    ],
    ids=["cyclic", "long-cycles", "constant", "step"],
)
def test_rates_and_where_the_snapshots_fall(digits, tmp_path, rates, options, thousandths, last_steps):
    run = brief_train(digits, tmp_path, lr=3e-3, **options)
    assert [1000 * rate for rate in rates] == pytest.approx(thousandths)
    trained = [snapshot for snapshot in run.record.snapshots if snapshot.epoch]
    assert [snapshot.rate for snapshot in trained] == [rates[step - 1] for step in last_steps]
    assert [int(weights(run, snapshot.name)["bn1.num_batches_tracked"]) for snapshot in trained] == last_steps


def test_accumulated_batches_are_one_step_and_cycles_still_end_at_the_minimum(digits, tmp_path, rates, monkeypatch):
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "2")
    run = brief_train(digits, tmp_path, lr=3e-3, batch_size=20)  # five batches, so the last step has to be filled up
    assert [1000 * rate for rate in rates] == pytest.approx([1, 2, 3] + [2.01, 1.02, 0.03] * 2)
    assert weights(run, "cycle-002")["bn1.num_batches_tracked"] == 18
    assert run.record.settings.gradient_accumulation == 2


def test_accumulating_equals_one_large_batch(digits, tmp_path, monkeypatch):
    options = {"freeze_backbone": True, "model_args": {}, "cycles": 1}  # no batch statistics, and no dropout
    whole = brief_train(digits, tmp_path / "whole", batch_size=32, **options)
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "2")
    halves = brief_train(digits, tmp_path / "halves", batch_size=16, **options)
    torch.testing.assert_close(weights(halves, "cycle-001"), weights(whole, "cycle-001"))
    assert halves.record.snapshots[-1].train_loss == pytest.approx(whole.record.snapshots[-1].train_loss, rel=1e-5)


def test_legs_leave_from_one_start(digits, finished, tmp_path):
    made = digests(brief_train(digits, tmp_path / "legs", lr=[3e-3, 2e-3], seed=[0, 1], cycles=1))
    legs = [f"lr{lr}-seed{seed}-cycle-001" for lr in ("0.003", "0.002") for seed in (0, 1)]
    assert list(made) == ["start", *legs]
    assert len(set(made.values())) == 5
    assert [made["start"], made[legs[0]]] == list(digests(finished).values())[:2]
    # A leg inherits neither weights nor optimiser state from the legs before it.
    assert digests(brief_train(digits, tmp_path / "fewer", lr=[3e-3, 2e-3], cycles=1))[legs[2]] == made[legs[2]]


def test_independent_legs_equal_separate_runs(digits, finished, tmp_path):
    made = digests(brief_train(digits, tmp_path, seed=[1, 0], independent=True, cycles=1))
    assert list(made) == [f"lr0.003-seed{seed}-{name}" for seed in (1, 0) for name in ("start", "cycle-001")]
    assert list(made.values())[2:] == list(digests(finished).values())[:2]
    assert len(set(made.values())) == 4


def test_a_cycle_of_one_step_draws_a_warning(digits, tmp_path, caplog):
    brief_train(digits, tmp_path, batch_size=512, cycles=1)
    assert "single step" in caplog.text


def test_a_tracker_receives_the_values_and_goes_on_counting_after_a_resume(digits, tmp_path):
    first, second = Recorder(), Recorder()
    brief_train(digits, tmp_path, cycles=1, log_with=[first])
    snapshots = brief_train(digits, tmp_path, log_with=[second]).record.snapshots
    assert first.config["batch_size"] == "32"
    assert first.finished
    fields = {"rate": "rate", "train_loss": "train_loss", "validation_accuracy": "accuracy", "validation_loss": "loss"}
    for key, field in fields.items():
        start, one, two = (getattr(snapshot, field) for snapshot in snapshots)
        assert (first.series(key), second.series(key)) == ({3: start, 6: one}, {9: two})
