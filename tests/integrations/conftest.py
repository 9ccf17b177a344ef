import pytest

from tests.digits import write_digits


@pytest.fixture(scope="session")
def ward(tmp_path_factory):
    return write_digits(
        tmp_path_factory.mktemp("loops") / "ward", samples=360, names=["ant", "bee", "cat"], patients=120
    )


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Split and class folders."""
    root = tmp_path_factory.mktemp("loops") / "folders"
    for name, skip, samples in (("train", 0, 60), ("val", 60, 24), ("test", 84, 24)):
        write_digits(root / name, samples=samples, names=["ant", "bee", "cat"], skip=skip)
    return root
