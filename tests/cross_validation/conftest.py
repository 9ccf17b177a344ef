import pytest

import soup_hub.commands.evaluate  # noqa: F401, or it would keep the stand-in for the plots
from soup_hub.report import cards
from tests.cross_validation.cohorts import write_cohort


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """36 patients at three sites. The first has one image from a second site."""

    def site(patient, image):
        return f"Clinic-{'ABC'[(patient + (patient == image == 0)) % 3]}"

    return write_cohort(tmp_path_factory.mktemp("folds") / "cohort", [0, 1] * 18, signal=45, site=site)


@pytest.fixture(scope="module", autouse=True)
def without_plots():
    """They would take most of the time. The tests of cards draw them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cards, "draw_evaluation", lambda *arguments, **options: ())
        patch.setattr(cards, "_draw_selection", lambda *arguments: ())
        yield
