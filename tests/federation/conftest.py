import shutil

import pytest

from tests.federation.sites import SITES, Team, write_sites


@pytest.fixture(scope="session")
def site_data(tmp_path_factory):
    return write_sites(tmp_path_factory.mktemp("wards"))


@pytest.fixture(scope="session")
def _stages(site_data, tmp_path_factory):
    """A federation in which two sites have sent round 1, and the same when it is finished."""
    team = Team(tmp_path_factory.mktemp("federation"), site_data).agree()
    for site in (*SITES, *SITES[:2]):
        team.go(site)
    team.go(SITES[0])
    early = shutil.copytree(team.root, tmp_path_factory.mktemp("early") / "team")
    team.finish()
    return Team(early, site_data), team


@pytest.fixture(scope="session")
def done(_stages):
    """Read-only."""
    return _stages[1]


@pytest.fixture
def midway(_stages, tmp_path):
    """vienna has not sent round 1 yet, and the others have."""
    return Team(shutil.copytree(_stages[0].root, tmp_path / "team"), _stages[0].data)


@pytest.fixture
def finished(done, tmp_path):
    return Team(shutil.copytree(done.root, tmp_path / "team"), done.data)


@pytest.fixture
def team(site_data, tmp_path):
    return Team(tmp_path, site_data).agree()
