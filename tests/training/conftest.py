import shutil

import pytest
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tests.digits import write_digits
from tests.training.runs import NAMES, brief_train


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """96 training images, which make three batches, and 12 each for validation and test."""
    return write_digits(tmp_path_factory.mktemp("digits"), samples=120, names=NAMES)


@pytest.fixture(scope="session")
def finished(digits, tmp_path_factory):
    """An uninterrupted run. Read-only: `copy` is for changing."""
    return brief_train(digits, tmp_path_factory.mktemp("finished"))


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "copy")


@pytest.fixture
def rates():
    """The head's rate at every step that an optimiser really takes."""
    taken = []

    def record(optimizer, *_):
        taken.append(max(group["lr"] for group in optimizer.param_groups))

    with register_optimizer_step_pre_hook(record):
        yield taken
