import pytest

from tests.digits import quick_train, write_digits


@pytest.fixture(scope="session")
def study_digits(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("digits"), samples=400, patients=130)


@pytest.fixture(scope="session")
def independent_run(study_digits, tmp_path_factory):
    """Two legs, each from its own random start."""
    folder = tmp_path_factory.mktemp("independent") / "run"
    return quick_train(study_digits, folder, seed=[0, 1], independent=True, batch_size=16, cycles=2).folder
