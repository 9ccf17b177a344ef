"""`accelerate launch` sets float32 whether or not the user chose it."""

from types import SimpleNamespace

import psutil
import pytest

from soup_hub.training import launcher
from tests.training.runs import python


def test_the_real_launcher_leaves_the_choice_open(tmp_path, monkeypatch):
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    script = tmp_path / "ask.py"  # without importing the package, which is slow
    script.write_text(f"import runpy; print(runpy.run_path({launcher.__file__!r})['precision_was_chosen']())")
    assert python("-m", "accelerate.commands.launch", script).stdout.split() == ["False"]


@pytest.mark.parametrize(
    ("command", "chosen"),
    [
        ("python /venv/bin/accelerate launch --multi_gpu -m soup_hub train --mixed_precision no", False),
        ("python /venv/bin/accelerate-launch train.py", False),
        ("python /venv/bin/accelerate launch --mixed_precision no -m soup_hub train", True),
        ("python -m accelerate.commands.accelerate_cli launch --mixed-precision=no train.py", True),
        ("python /venv/bin/accelerate launch --config_file chosen.yaml train.py", True),
        ("python /venv/bin/accelerate launch --config_file open.yaml train.py", False),
        ("bash", True),
    ],
)
def test_a_flag_a_config_file_or_the_variable_chooses(tmp_path, monkeypatch, command, chosen):
    config = "compute_environment: LOCAL_MACHINE\ndistributed_type: 'NO'\n"
    (tmp_path / "open.yaml").write_text(config)
    (tmp_path / "chosen.yaml").write_text(f"{config}mixed_precision: 'no'\n")
    parent = SimpleNamespace(cmdline=command.split, environ=dict, cwd=lambda: tmp_path)
    monkeypatch.setattr(psutil.Process, "parents", lambda process: [parent])
    assert launcher.precision_was_chosen() == chosen
