"""huggingface_hub's client belongs to the user. Our timeouts and retries reach our own calls, and no others."""

import math
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import huggingface_hub
import pytest
from huggingface_hub import close_session, constants, get_session, set_client_factory
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import are_progress_bars_disabled
from huggingface_hub.utils._http import default_client_factory

from soup_hub.commands.push import push
from soup_hub.errors import SoupError
from soup_hub.hub import client
from soup_hub.hub.client import HubUnavailable, call_hub
from soup_hub.hub.destination import Destination
from soup_hub.hub.repos import download, pin
from soup_hub.publishing.pushing import BackgroundPusher
from tests.publishing.hub_folders import write_run, write_soup
from tests.standin import wait_until


@pytest.fixture
def sent(hub):
    """The requests that went through a user's own factory, which is set after our import."""
    requests = []
    set_client_factory(lambda: httpx2.Client(event_hooks={"request": [requests.append]}, timeout=None))
    yield requests
    set_client_factory(default_client_factory)


def shared_state():
    session = get_session()
    return session, session.is_closed, {kind: list(hooks) for kind, hooks in session.event_hooks.items()}


def read_timeouts(requests):
    return [request.extensions["timeout"]["read"] for request in requests]


def test_a_factory_set_before_our_import_is_kept_and_carries_our_calls(hub):
    hub.add_repo("you/a", {})
    script = """
import httpx2, huggingface_hub as hf
sent = []
theirs = httpx2.Client(event_hooks={"request": [sent.append]})
hf.set_client_factory(lambda: theirs)
hf.get_session()
from soup_hub.hub.client import call_hub
assert not theirs.is_closed
call_hub("you/a", lambda: hf.model_info("you/a"))
assert sent[-1].url.path == "/api/models/you/a"
assert theirs.event_hooks == {"request": [sent.append], "response": []}
hf.close_session()
assert hf.get_session() is theirs and theirs.event_hooks == {"request": [sent.append], "response": []}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_users_factory_carries_every_request_of_a_push_with_our_timeout(hub, sent, tmp_path):
    push(write_soup(tmp_path), "me/a")
    assert len(hub.requests("PUT")) > 1  # several files go from the library's own threads
    assert read_timeouts(sent) == [client.TIMEOUT] * len(hub.log)
    close_session()
    assert get_session().event_hooks == {"request": [sent.append], "response": []}


def test_the_client_is_as_it_was_however_a_call_ends(hub, sent, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    before = shared_state()
    push(write_soup(tmp_path), "me/a")
    with pytest.raises(SoupError, match="misspelt"):
        pin("you/none")
    with hub.outage(), pytest.raises(HubUnavailable):
        pin("me/a")
    with pytest.raises(KeyboardInterrupt):
        call_hub("anything", interrupt)
    assert shared_state() == before


def test_a_refused_connection_does_not_close_the_shared_client(hub, sent, monkeypatch):
    before = shared_state()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        with pytest.raises(HubUnavailable, match="connection"):
            download("you/a", "0" * 40, "config.json")
    assert len(sent) == client.ATTEMPTS
    assert shared_state() == before


def test_another_threads_calls_during_ours_are_untouched(hub, sent, tmp_path):
    hub.add_repo("you/a", {})
    held = hub.hang("POST .*/commit/")
    pusher = BackgroundPusher(write_run(tmp_path, cycles=0), Destination("me/a"))
    pusher.notify()
    wait_until(lambda: held.times == 0)
    sent.clear()
    hub.fail("you/a", times=math.inf)
    with pytest.raises(HfHubHTTPError, match="503"):
        huggingface_hub.model_info("you/a")
    assert read_timeouts(sent) == [None]
    assert not are_progress_bars_disabled()
    hub.heal()
    pusher.finish()


def test_a_call_keeps_its_timeout_and_retries_when_an_overlapping_one_ends(hub, sent):
    commit = hub.add_repo("you/a", {})
    before = shared_state()

    def outlast_another():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(pin, "you/a").result()
        return huggingface_hub.list_repo_refs("you/a")

    hub.fail("/refs")
    assert call_hub("you/a", outlast_another).branches[0].target_commit == commit
    assert read_timeouts(sent) == [client.TIMEOUT] * 4
    assert shared_state() == before
