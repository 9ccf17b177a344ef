import hashlib
import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from safetensors.numpy import save

from soup_hub.errors import SoupError
from soup_hub.hub import client
from soup_hub.hub.client import HubUnavailable
from soup_hub.hub.repos import download, list_tags, pin, read_shapes
from tests.publishing.hub_folders import weights
from tests.standin.routes import Reply, as_json, refusal

FILES = {"README.md": b"---\nlicense: mit\n---\n", "config.json": b"{}", "model.safetensors": weights(1)}
READS = {
    "pin": lambda commit: pin("you/a").commit == commit,
    "tags": lambda commit: list_tags("you/a") == {},
    "download": lambda commit: download("you/a", commit, "config.json").read_bytes() == b"{}",
    "shapes": lambda commit: read_shapes("you/a", commit) == {"fc.weight": (2, 3)},
}
ODD_SHAPES = [b'{"a": {"dtype": "F32", "data_offsets": [0, 4], "shape": %b}}' % x for x in (b'["x"]', b"[1e999]", b"1")]
ODD_HEADERS = [len(text).to_bytes(8, "little") + text for text in (b"[]", b"[" * 50_000, *ODD_SHAPES)]
each_read = pytest.mark.parametrize("read", READS.values(), ids=READS)


def test_pin_gives_the_commit_the_digests_and_the_licence(hub):
    first = hub.add_repo("you/a", FILES)
    hub.repo("you/a").tags["v1"] = first
    second = hub.add_repo("you/a", {"model.safetensors": weights(2)})
    pinned = pin("you/a")
    assert (pinned.repo, pinned.commit, pinned.license) == ("you/a", second, "mit")
    assert pinned.files["model.safetensors"] == hashlib.sha256(weights(2)).hexdigest()
    assert pinned.files["config.json"] is None
    assert pin("you/a", "v1").commit == first
    assert list_tags("you/a") == {"v1": first}
    assert download("you/a", first, "model.safetensors").read_bytes() == weights(1)


@pytest.mark.parametrize(("declared", "expected"), [("", None), ("[mit]", "mit"), ("[mit, cc-by-nc-4.0]", "other")])
def test_a_list_of_licences(hub, declared, expected):
    hub.add_repo("you/a", {"README.md": f"---\nlicense: {declared}\n---\n".encode()})
    assert pin("you/a").license == expected


def test_an_outage_never_gives_the_cached_branch(hub):
    hub.add_repo("you/a", FILES)
    hf_hub_download("you/a", "config.json")
    with hub.outage(), pytest.raises(HubUnavailable, match=r"you/a \(HTTP 503\)"):
        pin("you/a")


def test_shapes_cost_only_the_header(hub):
    tensors = {"conv.weight": np.zeros((1000, 1000), np.float32), "bn.num_batches_tracked": np.array(3)}
    commit = hub.add_repo("you/a", {"model.safetensors": save(tensors)})
    assert read_shapes("you/a", commit) == {"conv.weight": (1000, 1000), "bn.num_batches_tracked": ()}
    assert 0 < hub.served("model.safetensors") < 200_000


@pytest.mark.parametrize("content", [b"version https://git-lfs.github.com/spec/v1\n", b"", *ODD_HEADERS], ids=len)
def test_a_malformed_header_is_a_reason(hub, content):
    commit = hub.add_repo("you/a", {"model.safetensors": content})
    with pytest.raises(SoupError, match=r"model\.safetensors of you/a") as caught:
        read_shapes("you/a", commit)
    assert not isinstance(caught.value, HubUnavailable)


@pytest.mark.parametrize("metadata", ["self: 1", "tags: 1"])
def test_a_card_that_the_library_cannot_read_is_no_outage(hub, metadata):
    hub.add_repo("you/a", {"README.md": f"---\n{metadata}\n---\n".encode()})
    with pytest.raises(SoupError, match=r"you/a.*malformed"):
        pin("you/a")


def test_threads_share_one_download(hub):
    commit = hub.add_repo("you/a", FILES)
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: download("you/a", commit, "model.safetensors"), range(4)))
    assert {path.read_bytes() for path in paths} == {weights(1)}
    assert hub.served("model.safetensors") == len(weights(1))


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda commit: pin("you/private"), "you/private.*private.*hf auth login"),
        (lambda commit: list_tags("you/deleted"), "you/deleted.*deleted"),
        (lambda commit: pin("you/a", "v9"), "you/a@v9.*not exist"),
        (lambda commit: download("you/a", commit, "run.json"), "run.json.*you/a.*not exist"),
        (lambda commit: download("you/gated", commit, "config.json"), "you/gated.*gated"),
        (lambda commit: read_shapes("you/gated", commit), "you/gated.*gated"),
    ],
)
def test_a_lasting_failure_is_one_line_and_is_not_retried(hub, attempt, reason):
    hub.add_repo("you/private", FILES, private=True)
    hub.add_repo("you/gated", FILES, gated=True)
    with pytest.raises(SoupError, match=reason) as caught:
        attempt(hub.add_repo("you/a", FILES))
    assert not isinstance(caught.value, HubUnavailable)
    assert "\n" not in str(caught.value)
    assert len(hub.requests("you/")) == 1


@each_read
def test_passing_faults_are_retried(hub, read):
    commit = hub.add_repo("you/a", FILES)
    faults = [hub.fail("you/a", 429), hub.fail("you/a", 502), hub.drop("you/a")]
    assert read(commit)
    assert [fault.times for fault in faults] == [0, 0, 0]


@each_read
def test_retries_are_bounded(hub, read):
    commit = hub.add_repo("you/a", FILES)
    hub.fail("you/a", 500, times=math.inf)
    with pytest.raises(HubUnavailable, match="HTTP 500"):
        read(commit)
    assert len(hub.requests("you/a")) == client.ATTEMPTS


@each_read
def test_a_dead_connection_is_an_outage(hub, read):
    commit = hub.add_repo("you/a", FILES)
    hub.drop("you/a", times=math.inf)
    with pytest.raises(HubUnavailable, match="connection"):
        read(commit)


PAGE = {"Content-Type": "text/html"}
NOT_ABOUT_THE_REPO = {
    "sign-in page": Reply(200, b"<html>Welcome to the guest network</html>", PAGE),
    "proxy forbids": Reply(403, b"<html>Blocked</html>", PAGE),
    "proxy finds nothing": Reply(404, b"<html>Not found</html>", PAGE),
    "proxy wants a password": Reply(407),
    "link expired": Reply(403, b"<Error>Request has expired</Error>", {"Content-Type": "application/xml"}),
    "odd error body": as_json("down", 503),
    "allowance used up": refusal(403, "No downloads left", "EgressLimitReached"),
}


@each_read
@pytest.mark.parametrize("reply", NOT_ABOUT_THE_REPO.values(), ids=NOT_ABOUT_THE_REPO)
def test_only_the_hubs_answer_about_a_repo_counts_against_it(hub, read, reply):
    commit = hub.add_repo("you/a", FILES)
    hub.answer("you/a", reply, times=client.ATTEMPTS + 1)
    with pytest.raises(HubUnavailable):
        read(commit)
    assert read(commit)


@each_read
def test_an_invalid_token_says_nothing_about_a_repo(hub, read):
    commit = hub.add_repo("you/a", FILES, private=True)
    hub.login("expired")
    with pytest.raises(HubUnavailable, match=r"token.*invalid"):
        read(commit)
    assert len(hub.requests("you/a")) == 1
    hub.login(None)
    with pytest.raises(client.NotOnHub):
        read(commit)


def test_a_xet_outage_is_retried_and_says_nothing_about_a_repo(hub, monkeypatch, tmp_path):
    pytest.importorskip("hf_xet")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    for name, value in {"CACHE": tmp_path, "CLIENT_RETRY_MAX_ATTEMPTS": 1, "CLIENT_RETRY_BASE_DELAY": "1ms"}.items():
        monkeypatch.setenv(f"HF_XET_{name}", str(value))
    commit = hub.add_repo("you/a", FILES)
    hub.xet_failures = client.ATTEMPTS + 1
    with pytest.raises(HubUnavailable, match="503") as caught:
        download("you/a", commit, "model.safetensors")
    assert (type(caught.value.__cause__), hub.xet_failures) == (RuntimeError, 1)
    assert download("you/a", commit, "model.safetensors").read_bytes() == weights(1)
    assert hub.strays == []


@pytest.mark.parametrize(
    ("words", "seconds"),
    [("in about 1 hour", 3600), ("this action in 44 minutes", 2640), ("this action in 1 day", 86400)],
)
def test_a_wait_given_in_words_outranks_a_shorter_one_in_the_headers(hub, words, seconds):
    hub.answer("you/a", as_json({"error": f"Limit of 128 per hour. You can retry {words}."}, 429, {"Retry-After": "0"}))
    with pytest.raises(HubUnavailable, match=rf"128 per hour.* {seconds} s.* \d\d:\d\d"):
        pin("you/a")


@pytest.mark.parametrize("headers", [{"Retry-After": "1"}, {"RateLimit": '"api";r=0;t=1'}])
def test_the_servers_wait_is_honoured(hub, headers):
    commit = hub.add_repo("you/a", FILES)
    hub.fail("you/a", 429, headers=headers)
    download("you/a", commit, "config.json")
    refused, repeated, *_ = hub.requests("you/a")
    assert repeated.time - refused.time >= 1


def test_a_very_long_wait_is_reported_instead(hub):
    hub.fail("you/a", 429, retry_after=3600)
    with pytest.raises(HubUnavailable, match="3600 s"):
        pin("you/a")


def test_a_call_with_no_timeout_of_its_own_gets_one(hub, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.3)
    hub.add_repo("you/a", FILES)
    hub.hang("/refs")
    began = time.monotonic()
    assert list_tags("you/a") == {}
    assert time.monotonic() - began >= 0.3


def test_offline_only_cached_files_are_read(hub, monkeypatch):
    commit = hub.add_repo("you/a", FILES)
    cached = download("you/a", commit, "config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.log.clear()
    assert download("you/a", commit, "config.json") == cached
    for attempt in (lambda: pin("you/a"), lambda: download("you/a", commit, "README.md")):
        with pytest.raises(HubUnavailable, match="HF_HUB_OFFLINE"):
            attempt()
    assert hub.log == []
