"""Whether the user chose Accelerate's precision. `accelerate launch` sets one even if they did not."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

_VARIABLE = "ACCELERATE_MIXED_PRECISION"
_LAUNCH = re.compile(r"accelerate(-launch(\.exe)?|\.commands\.launch|(_cli|\.exe)?\0launch)\0")


def precision_was_chosen() -> bool:
    """By the variable, or by the launcher's flag or config file. If the launcher cannot be looked at, it was."""
    if _VARIABLE not in os.environ:
        return False
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if launch := _LAUNCH.search(line := "\0".join(parent.cmdline())):
                return _VARIABLE in parent.environ() or _names_one(line[launch.end() :].split("\0"), parent.cwd())
    return True


def _names_one(arguments: list[str], folder: str) -> bool:
    from accelerate.commands.config import default_config_file, load_config_from_file  # slow, and only needed here
    from accelerate.commands.launch import launch_command_parser

    given = launch_command_parser().parse_args(arguments)
    file = Path(folder, given.config_file or default_config_file)
    return bool(given.mixed_precision or (file.is_file() and load_config_from_file(str(file)).mixed_precision))
