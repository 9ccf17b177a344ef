import pytest

from soup_hub.errors import SoupError
from soup_hub.hub.client import HubUnavailable
from soup_hub.hub.repos import discover
from soup_hub.store.files import ARCHITECTURE_TAG, RUN_TAG, SOUP_TAG


def card(*tags, library="timm"):
    return {"README.md": f"---\nlibrary_name: {library}\ntags: [{', '.join(tags)}]\n---\n".encode()}


def run(architecture):
    return card(RUN_TAG, ARCHITECTURE_TAG.format(architecture))


def test_an_authors_runs_and_plain_timm_repos_are_found_from_listings_alone(hub):
    hub.add_repo("you/run", run("resnet18"))
    hub.add_repo("you/vit-run", run("vit_tiny_patch16_224"))
    hub.add_repo("you/hidden-run", run("resnet18"), private=True)
    hub.add_repo("you/soup", card(SOUP_TAG, ARCHITECTURE_TAG.format("resnet18")))
    hub.add_repo("you/plain", card())
    hub.add_repo("you/bert", card(library="transformers"))
    hub.add_repo("them/run", run("resnet18"))
    assert discover(authors=["you"], collections=[], architecture="resnet18") == ["you/run", "you/plain"]
    assert discover(authors=["you"], collections=[], architecture=None) == ["you/run", "you/vit-run", "you/plain"]
    assert hub.requests("you/") == []


def test_every_page_is_read_and_sorted_despite_a_fault_between_pages(hub):
    for number in (3, 0, 6, 1, 5, 2, 4):
        hub.add_repo(f"me/run-{number}", run("resnet18"), private=True)
    fault = hub.fail("GET /api/models$", 429, skip=1)
    assert discover(authors=["me"], collections=[], architecture="resnet18") == [f"me/run-{n}" for n in range(7)]
    assert fault.times == 0


def test_a_collection_gives_its_models_in_order_and_each_once(hub):
    hub.add_repo("you/a", run("resnet18"))
    hub.add_collection("lab/team-123", ["them/z", "you/a", "them/b"], datasets=["lab/tiles"])
    for name in ("lab/team-123", f"{hub.url}/collections/lab/team-123"):
        assert discover(authors=["you"], collections=[name], architecture=None) == ["you/a", "them/z", "them/b"]


def test_a_missing_collection_is_an_error_and_an_empty_author_a_warning(hub, caplog):
    with pytest.raises(SoupError, match=r"lab/none.*not exist"):
        discover(authors=[], collections=["lab/none"], architecture=None)
    assert discover(authors=["nobody"], collections=[], architecture=None) == []
    assert "nobody" in caplog.text


def test_an_outage_is_not_an_empty_listing(hub):
    with hub.outage(), pytest.raises(HubUnavailable, match=r"listing.*you"):
        discover(authors=["you"], collections=[], architecture=None)
