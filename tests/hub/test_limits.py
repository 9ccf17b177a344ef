"""The Hub's limit on commits, and ours on downloads."""

import time
from dataclasses import replace

import pytest

from soup_hub.commands.push import push
from soup_hub.errors import SoupError
from soup_hub.hub import client
from soup_hub.hub.client import HubUnavailable
from soup_hub.hub.destination import Destination
from soup_hub.hub.repos import pin
from soup_hub.publishing.pushing import BackgroundPusher
from tests.publishing.hub_folders import weights, write_run
from tests.standin import wait_until

COMMIT = "POST .*/commit/"


def statuses(hub):
    return [request.status for request in hub.requests(COMMIT)]


def pushed_weights(hub):
    return [hub.files("me/a", tag)["model.safetensors"] for tag in hub.tags("me/a")]


def test_the_hourly_limit_is_not_retried_and_a_later_push_goes_on(hub, tmp_path):
    hub.commits_left = 1
    with pytest.raises(HubUnavailable, match=r"commits this hour.* 3600 s.*\n.*soup-hub push"):
        push(write_run(tmp_path), "me/a")
    hub.commits_left = 128
    push(tmp_path, "me/a")
    assert statuses(hub) == [200, 429, 200, 200]
    assert pushed_weights(hub) == [weights(0), weights(1), weights(2)]


def test_the_background_pusher_is_silent_for_the_hour_but_does_not_hold_up_the_end(hub, tmp_path, caplog):
    hub.commits_left = 0
    pusher = BackgroundPusher(write_run(tmp_path, cycles=0), Destination("me/a"))
    pusher.notify()
    wait_until(lambda: "3600 s" in caplog.text)
    hub.log.clear()
    write_run(tmp_path)
    pusher.notify()
    time.sleep(0.3)
    assert hub.log == []
    with pytest.raises(HubUnavailable, match=r"3600 s.*\n.*soup-hub push"):
        pusher.finish()
    assert statuses(hub) == [429]


def test_the_background_pusher_catches_up_when_the_wait_is_over(hub, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(client, "PATIENCE", 0.5)
    hub.fail(COMMIT, 429, retry_after=1)
    pusher = BackgroundPusher(write_run(tmp_path, cycles=0), Destination("me/a"))
    pusher.notify()
    wait_until(lambda: "failed" in caplog.text)
    write_run(tmp_path)
    pusher.notify()
    wait_until(lambda: len(hub.tags("me/a")) == 3)
    pusher.finish()
    refused, accepted, *_ = hub.requests(COMMIT)
    assert accepted.time - refused.time >= 1
    assert pushed_weights(hub) == [weights(0), weights(1), weights(2)]


def test_the_listing_gives_every_files_size(hub):
    hub.add_repo("you/a", {"config.json": b" " * 16_000_001, "samples.safetensors": b"12345"})
    pinned = pin("you/a")
    assert (pinned.sizes["config.json"], pinned.sizes["samples.safetensors"]) == (16_000_001, 5)
    with pytest.raises(SoupError, match=r"config\.json.*you/a.*17 MB.*16 MB"):
        pinned.fetch("config.json")
    assert hub.requests("/resolve/") == []


@pytest.mark.parametrize(
    ("name", "honest"),
    [
        ("config.json", 21_841 * 200),  # a name and a description for each class of ImageNet-21k
        ("run.json", 10_000 * 400),
        ("README.md", 10_000 * 200),
        ("soup.json", 24 * 2_000**2),
        ("samples.safetensors", 14_000_000 * 2 * 8),
        ("groups.safetensors", 14_000_000 * 2 * 8),
        ("logits.safetensors", 30 * 10_000 * 100 * 4),
    ],
)
def test_a_huge_file_is_refused_unread_and_a_large_one_is_read(hub, name, honest):
    hub.add_repo("you/a", {name: b"content"})
    pinned = pin("you/a")
    huge, large = (replace(pinned, sizes={name: size}) for size in (10**9, honest))
    with pytest.raises(SoupError, match=f"{name}.*limit") as caught:
        huge.fetch(name)
    assert not isinstance(caught.value, HubUnavailable)
    assert hub.requests("/resolve/") == []
    assert huge.has(name) == (name != "logits.safetensors")  # a repo does without its logits, but not its record
    assert large.has(name)
    assert large.fetch(name).read_bytes() == b"content"
