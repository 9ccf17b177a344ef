"""The Hub's tags are annotated, so its refs do not give their commits."""

import pytest
from huggingface_hub import list_repo_refs

from soup_hub.commands.push import push
from soup_hub.errors import SoupError
from soup_hub.hub import repos
from soup_hub.hub.repos import list_tags, pin
from tests.publishing.hub_folders import write_run


@pytest.fixture
def commits(hub, tmp_path):
    push(write_run(tmp_path), "me/a")
    hub.log.clear()
    return dict(zip(("start", "cycle-001", "cycle-002"), (commit.id for commit in hub.commits("me/a")), strict=True))


def test_two_listings_give_every_snapshots_commit(hub, commits):
    assert list_tags("me/a") == commits
    assert [request.path for request in hub.log] == ["/api/models/me/a/refs", "/api/models/me/a/commits/main"]
    assert not {tag.target_commit for tag in list_repo_refs("me/a").tags} & set(commits.values())
    assert pin("me/a", "cycle-001").commit == commits["cycle-001"]


def test_a_tag_that_the_history_cannot_place_is_looked_up(hub, commits):
    hub.repo("me/a").tag("v1", commits["start"])
    hub.repo("me/a").commit("Add snapshot cycle-001", {"notes.txt": b"a second commit of that title"})
    assert list_tags("me/a") == commits | {"v1": commits["start"]}
    assert [request.path.rpartition("/")[2] for request in hub.requests("/revision/")] == ["cycle-001", "v1"]


def test_a_snapshot_is_read_from_its_own_commit_when_its_tag_is_made_again_elsewhere(hub, commits):
    hub.repo("me/a").tag("cycle-001", commits["cycle-002"])
    assert list_tags("me/a") == commits


def test_too_many_tags_to_look_up_are_refused_at_once(hub, commits):
    for number in range(repos.LOOKUP_LIMIT + 1):
        hub.repo("me/a").tag(f"v{number}", commits["start"])
    with pytest.raises(SoupError, match="300 tags"):
        list_tags("me/a")
    assert len(hub.log) == 2


def test_a_lost_tag_returns_to_the_newest_commit_of_its_title(hub, commits, tmp_path):
    again = hub.repo("me/a").commit("Add snapshot cycle-002", {})
    del hub.repo("me/a").tags["cycle-002"]
    push(tmp_path, "me/a")
    assert hub.tags("me/a")["cycle-002"] == again.id
