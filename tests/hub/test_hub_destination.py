import re

import pytest
from huggingface_hub import constants, create_repo

from soup_hub.commands.push import push
from soup_hub.errors import SoupError
from soup_hub.hub.client import HubUnavailable
from soup_hub.hub.destination import Destination
from tests.publishing.hub_folders import write_run, write_soup


def refusal(destination, kind="run", run_id=None):
    with pytest.raises(SoupError) as caught:
        destination.check(kind, run_id)
    assert not isinstance(caught.value, HubUnavailable)  # the trainer would go on
    return str(caught.value)


def test_a_bare_name_gets_the_users_namespace_and_nothing_is_written(hub):
    assert Destination("a", public=True).check("run") == Destination("me/a", public=True)
    assert Destination("lab/a").check("soup") == Destination("lab/a")
    assert {request.method for request in hub.log} == {"GET"}


@pytest.mark.parametrize("name", ["", "me/a/b", "me/a b", "me/a--b", "me/"])
def test_an_invalid_name(hub, name):
    assert re.search("valid.*name", refusal(Destination(name)))


@pytest.mark.parametrize(
    ("token", "repo", "reason"),
    [
        (None, "me/new", "token.*hf auth login"),
        ("expired", "me/new", "token.*invalid"),
        ("expired", "me/old", "token.*invalid"),
        ("reader", "me/new", "read-only"),
        ("reader", "me/old", "read-only"),
        ("me", "you/new", "you/new.*me, lab"),
        ("me", "you/old", "access.*you/old"),
        ("guest", "lab/new", "lab/new.*only.*guest"),
        ("narrow", "lab/new", "scopes.*lab"),
    ],
)
def test_access(hub, token, repo, reason):
    hub.add_token("guest", orgs={"lab": "read"})
    hub.add_token("narrow", user="me", orgs={"lab": "write"}, role="fineGrained", scopes=["me"])
    hub.add_repo("me/old", {}, private=True)
    hub.add_repo("you/old", {})
    hub.login(token)
    assert re.search(reason, refusal(Destination(repo, public=True)))


def test_a_fine_grained_token_pushes_within_its_scope(hub, tmp_path):
    hub.add_token("narrow", user="me", role="fineGrained", scopes=["me"])
    hub.login("narrow")
    push(write_soup(tmp_path), "soup")
    assert len(hub.commits("me/soup")) == 1


@pytest.mark.parametrize(
    ("role", "permission", "creates", "writes_to_others"),
    [
        ("no_access", None, False, False),
        ("read", None, False, False),
        ("contributor", None, True, False),
        ("write", None, True, True),
        ("admin", None, True, True),
        ("write", "repo.content.read", False, False),
        ("write", "repo.contribute.write", True, False),
        ("write", "repo.write", True, True),
        ("no_access", "repo.write", False, False),
    ],
)
def test_the_check_agrees_with_the_hub_on_roles_and_scopes(hub, tmp_path, role, permission, creates, writes_to_others):
    create_repo("lab/theirs")
    token = {"role": "fineGrained", "scopes": ["lab"], "permission": permission} if permission else {}
    hub.add_token("guest", orgs={"lab": role}, **token)
    hub.login("guest")
    for repo, allowed in (("lab/new", creates), ("lab/theirs", writes_to_others)):
        if allowed:
            for value in (1, 2):
                push(write_soup(tmp_path, value), repo, public=True)
            assert len(hub.commits(repo)) == 2
        else:
            assert re.search(f"access.*{repo}", refusal(Destination(repo, public=True)))
    if not creates:
        with pytest.raises(OSError, match="403"):
            create_repo("lab/new")


def test_a_proxys_refusal_is_not_a_lack_of_access(hub):
    hub.add_repo("me/a", {}, private=True)
    hub.fail("auth-check", 403)
    assert Destination("me/a").check("run").repo == "me/a"


def test_a_public_repo_needs_public(hub):
    hub.add_repo("me/a", {})
    assert "--public" in refusal(Destination("me/a"))
    assert Destination("me/a", public=True).check("run").repo == "me/a"


def test_a_repo_takes_only_its_own_run_or_another_soup(hub, tmp_path):
    push(write_run(tmp_path / "run", cycles=0, run_id="first"), "me/run")
    push(write_soup(tmp_path / "soup"), "me/soup")
    hub.add_repo("me/thesis", {"thesis.pdf": b"%PDF"}, private=True)
    hub.add_repo("me/newer", {"soup.json": b'{"format_version": 99}'}, private=True)
    Destination("me/run").check("run", "first")
    Destination("me/soup").check("soup")
    assert "another run" in refusal(Destination("me/run"), "run", "second")
    assert "another run" in refusal(Destination("me/run"), "run")
    assert "a run" in refusal(Destination("me/run"), "soup")
    assert "a soup" in refusal(Destination("me/soup"), "run", "first")
    assert "thesis.pdf" in refusal(Destination("me/thesis"), "soup")
    assert "format_version 99" in refusal(Destination("me/newer"), "soup")


def test_offline_is_a_mistake_but_an_outage_is_not(hub, monkeypatch):
    with hub.outage(), pytest.raises(HubUnavailable):
        Destination("me/a").check("run")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal(Destination("me/a"))
