import pytest

from tests.cross_validation.cohorts import write_cohort
from tests.store.plots import without_plots  # noqa: F401


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """36 patients at three sites. The first has one image from a second site."""

    def site(patient, image):
        return f"Clinic-{'ABC'[(patient + (patient == image == 0)) % 3]}"

    return write_cohort(tmp_path_factory.mktemp("folds") / "cohort", [0, 1] * 18, signal=45, site=site)
