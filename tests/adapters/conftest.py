import pytest

from tests.adapters.models import NAMES, lora_train, write_base
from tests.digits import write_digits


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("adapters") / "digits", samples=240, names=NAMES, patients=80)


@pytest.fixture(scope="session")
def base(digits):
    return write_base(digits.parent / "encoder")


@pytest.fixture(scope="session")
def lora_run(digits, base):
    return lora_train(digits, digits.parent / "run", base).folder
