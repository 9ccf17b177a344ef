import json
import shlex
import threading
import time

import numpy as np
import pytest
from safetensors.numpy import load, save

from soup_hub.commands.push import push
from soup_hub.errors import SoupError
from soup_hub.hub import client
from soup_hub.hub.client import HubUnavailable
from soup_hub.hub.destination import Destination
from soup_hub.publishing import payload
from soup_hub.publishing.pushing import BackgroundPusher
from tests.publishing.hub_folders import HASHES, weights, write_run, write_soup
from tests.report.samples import table
from tests.support.files import editing

NAMES = ["start", "cycle-001", "cycle-002"]
COMMIT, TAG = "POST .*/commit/", "POST .*/tag/"
MODEL_FILES = {"README.md", "config.json", "model.safetensors"}
each_kind = pytest.mark.parametrize("write", [write_run, write_soup])


def assert_whole_run(hub, repo="me/a"):
    """Each snapshot is there once, in order, under its own tag."""
    commits = hub.commits(repo)
    assert [commit.files["model.safetensors"] for commit in commits] == [weights(0), weights(1), weights(2)]
    assert hub.tags(repo) == {name: commit.id for name, commit in zip(NAMES, commits, strict=True)}


def ever_pushed(hub, repo="me/a"):
    return {name for commit in hub.commits(repo) for name in commit.files} - {".gitattributes"}


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_each_commit_holds_the_run_as_it_stood(hub, tmp_path):
    assert push(write_run(tmp_path), "a") == f"{hub.url}/me/a"
    assert_whole_run(hub)
    for position, name in enumerate(NAMES):
        files = hub.files("me/a", name)
        assert [snapshot["name"] for snapshot in json.loads(files["run.json"])["snapshots"]] == NAMES[: position + 1]
        logits = load(files["logits.safetensors"]) if position else {}
        assert {key: value[0, 0] for key, value in logits.items()} == {NAMES[n]: n for n in range(1, position + 1)}
    assert hub.files("me/a")["run.json"] == (tmp_path / "run.json").read_bytes()


@pytest.mark.parametrize(
    ("write", "expected"),
    [(write_run, {"run.json", "logits.safetensors"}), (write_soup, {"soup.json", "confusion.png", "roc.png"})],
)
def test_only_the_allowed_files_leave_and_the_repo_is_private(hub, tmp_path, write, expected):
    push(write(tmp_path), "me/a")
    assert ever_pushed(hub) == MODEL_FILES | expected
    assert b"patient-0042" not in hub.blobs.values()
    assert hub.repo("me/a").private


@pytest.mark.parametrize(("write", "command"), [(write_run, "brew"), (write_soup, "verify")])
def test_the_card_names_the_repo_and_the_users_text_is_left_alone(hub, tmp_path, write, command):
    mine = '```sh\nsoup-hub brew . --dataset ./tiles\n```\n\nOffline, use "local-dir:." or OWNER/REPO@start.\n'
    with (write(tmp_path) / "README.md").open("a") as card:
        card.write(mine)
    local = (tmp_path / "README.md").read_bytes()
    push(tmp_path, "a")
    before, found, after = hub.files("me/a")["README.md"].decode().partition(mine)
    assert found
    assert 'timm.create_model("hf-hub:me/a", pretrained=True)' in before
    assert f"soup-hub {command} me/a" in before
    assert not [text for text in ("local-dir", f"{command} .") if text in before + after]
    assert (tmp_path / "README.md").read_bytes() == local


def test_each_commit_holds_the_card_as_it_stood(hub, tmp_path):
    push(write_run(tmp_path), "me/a")
    for position, name in enumerate(NAMES):
        card = hub.files("me/a", name)["README.md"].decode()
        assert [row[0] for row in table(card, "Snapshot")] == NAMES[: position + 1]
        assert f"hf-hub:me/a@{name}" in card
        assert not [later for later in NAMES[position + 1 :] if later in card]


@each_kind
def test_a_card_that_is_not_utf_8_is_sent_as_utf_8(hub, tmp_path, write):
    with (write(tmp_path) / "README.md").open("ab") as card:
        card.write("Merci à l\u2019équipe.\n".encode("cp1252"))
    push(tmp_path, "me/a")
    assert "Merci à l\u2019équipe." in hub.files("me/a")["README.md"].decode()


@each_kind
def test_a_folder_without_a_card_gets_one(hub, tmp_path, write):
    (write(tmp_path) / "README.md").unlink()
    push(tmp_path, "me/a")
    assert "hf-hub:me/a" in hub.files("me/a")["README.md"].decode()


@each_kind
@pytest.mark.parametrize("public", [False, True])
def test_hashes_are_pushed_only_on_request(hub, tmp_path, write, public):
    push(write(tmp_path), "me/a", public=public)
    assert hub.repo("me/a").private != public
    assert HASHES not in hub.blobs.values()
    assert "samples.safetensors" not in ever_pushed(hub)
    push(tmp_path, "me/a", public=public, share_hashes=True)
    assert hub.files("me/a")["samples.safetensors"] == HASHES


def test_shared_hashes_stay_while_they_are_the_models_own(hub, tmp_path, caplog):
    push(write_run(tmp_path / "run", cycles=1), "me/run", share_hashes=True)
    push(write_run(tmp_path / "run", cycles=2), "me/run")
    assert hub.files("me/run")["samples.safetensors"] == HASHES
    assert caplog.text.count("its history will keep them") == 1

    push(write_soup(tmp_path / "soup"), "me/soup", share_hashes=True)
    others = save({name: np.arange(4, dtype=np.uint64) for name in ("trained", "selected")})
    (write_soup(tmp_path / "soup", 2) / "samples.safetensors").write_bytes(others)
    push(tmp_path / "soup", "me/soup")
    assert "samples.safetensors" not in hub.files("me/soup")
    assert "taken off me/soup" in caplog.text


@each_kind
def test_a_private_repo_gets_names_only_with_the_hashes(hub, tmp_path, write):
    with editing(next(write(tmp_path).glob("[rs]*.json"))) as record:
        record["data"]["split"] |= {"site_column": "hospital", "test_sites": ["Ullevaal"]}
        record["data"]["roles"] = {"group_pattern": r"Ullevaal-(\d+)"}
    for repo, shared in (("me/a", False), ("me/team", True)):
        push(tmp_path, repo, share_hashes=shared)
        assert any(b"Ullevaal" in file for commit in hub.commits(repo) for file in commit.files.values()) == shared


@each_kind
def test_a_second_push_sends_nothing(hub, tmp_path, write):
    push(write(tmp_path), "me/a")
    hub.log.clear()
    push(tmp_path, "me/a")
    assert hub.requests(f"{COMMIT}|{TAG}|PUT") == []


def test_a_private_repo_stays_private(hub, tmp_path):
    hub.add_repo("me/a", {}, private=True)
    push(write_soup(tmp_path), "me/a", public=True)
    assert hub.repo("me/a").private
    assert "samples.safetensors" not in ever_pushed(hub)


def test_a_repo_made_public_during_a_push_gets_no_more(hub, tmp_path):
    held = hub.hang(TAG)

    def open_the_repo():
        wait_until(lambda: held.times == 0)
        hub.repo("me/a").private = False
        hub.heal()

    threading.Thread(target=open_the_repo).start()
    with pytest.raises(SoupError, match="is public"):
        push(write_run(tmp_path), "me/a")
    assert len(hub.commits("me/a")) == 1


def test_a_soup_replaces_a_soup_in_one_commit(hub, tmp_path):
    push(write_soup(tmp_path / "old", 1), "me/a", public=True, share_hashes=True)
    hub.add_repo("me/a", {"LICENSE": b"added on the Hub"})
    push(write_soup(tmp_path / "new", 2, figures=("roc.png",)), "me/a", public=True)
    files = hub.files("me/a")
    assert len(hub.commits("me/a")) == 3
    assert set(files) == MODEL_FILES | {"soup.json", "roc.png", "LICENSE"}
    assert (files["model.safetensors"], files["roc.png"]) == (weights(2), b"roc.png of soup 2")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda folder: (folder / "model.safetensors").write_bytes(weights(9)), "does not match the recorded digest"),
        (lambda folder: (folder / "roc.png").unlink(), r"Cannot read .*roc\.png"),
        (lambda folder: (folder / "soup.json").unlink(), "holds no run.json or soup.json"),
        (lambda folder: write_soup(folder, figures=("groups.safetensors",)), "not a PNG beside the card"),
    ],
)
def test_a_spoilt_soup_is_refused_before_a_repo_is_made(hub, tmp_path, spoil, reason):
    spoil(write_soup(tmp_path))
    with pytest.raises(SoupError, match=reason):
        push(tmp_path, "me/a")
    assert "me/a" not in hub


def test_a_soups_weights_are_hashed_once_however_often_the_commit_is_tried(hub, tmp_path, monkeypatch):
    hashed, digest = [], payload.file_digest
    monkeypatch.setattr(payload, "file_digest", lambda path: hashed.append(path.name) or digest(path))
    hub.fail(COMMIT, 503)
    push(write_soup(tmp_path), "me/a")
    assert hashed == ["model.safetensors"]


def test_a_card_that_the_hub_refuses(hub, tmp_path):
    card = write_soup(tmp_path) / "README.md"
    card.write_text(card.read_text().replace("tags:", "authors: [a\ntags:"))
    with pytest.raises(SoupError, match="Invalid YAML"):
        push(tmp_path, "me/a")
    assert hub.commits("me/a") == []


def test_a_run_whose_snapshots_differ_from_the_hubs_is_refused(hub, tmp_path):
    push(write_run(tmp_path / "one", cycles=1), "me/a")
    with pytest.raises(SoupError, match="holds a different start"):
        push(write_run(tmp_path / "two", offset=10), "me/a")
    assert len(hub.commits("me/a")) == 2


def test_an_older_copy_of_a_run_changes_nothing(hub, tmp_path):
    push(write_run(tmp_path / "new"), "me/a")
    push(write_run(tmp_path / "old", cycles=1), "me/a")
    assert_whole_run(hub)


@pytest.mark.parametrize("where", ["whoami", "repos/create", "validate-yaml", "preupload", "batch", "PUT", COMMIT, TAG])
def test_every_step_is_retried(hub, tmp_path, where):
    faults = [hub.fail(where, 429), hub.fail(where, 503), hub.drop(where)]
    push(write_run(tmp_path), "me/a")
    assert_whole_run(hub)
    assert [fault.times for fault in faults] == [0, 0, 0]


def test_a_commit_waits_as_long_as_the_server_asks(hub, tmp_path):
    hub.fail(COMMIT, 429, retry_after=1)
    push(write_soup(tmp_path), "me/a")
    refused, accepted = hub.requests(COMMIT)
    assert accepted.time - refused.time >= 1


@pytest.mark.parametrize(("where", "times"), [("repos/create", 1), (COMMIT, 3), (TAG, 3)])
def test_lost_replies_cause_no_second_commit(hub, tmp_path, where, times):
    fault = hub.lose_reply(where, times=times)
    push(write_run(tmp_path), "me/a")
    assert_whole_run(hub)
    assert (fault.times, len(hub.requests(COMMIT))) == (0, 3)


def test_a_soup_whose_reply_is_lost_is_committed_once(hub, tmp_path):
    hub.lose_reply(COMMIT)
    push(write_soup(tmp_path), "me/a")
    assert [request.status for request in hub.requests(COMMIT)] == [None]
    assert len(hub.commits("me/a")) == 1


def test_a_commit_that_timed_out_cannot_land_later(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT", 0.5)
    hub.hang(COMMIT, skip=1)
    push(write_run(tmp_path), "me/a")
    hub.heal()
    wait_until(lambda: hub.requests(COMMIT)[1].status)
    assert hub.requests(COMMIT)[1].status == 412
    assert_whole_run(hub)


@pytest.mark.parametrize("where", [COMMIT, TAG])
def test_an_outage_names_the_command_that_finishes_the_push(hub, tmp_path, where):
    folder = write_run(tmp_path / "my run's")
    with hub.outage(where, skip=1), pytest.raises(HubUnavailable) as caught:
        push(folder, "a", public=True, share_hashes=True)
    command = shlex.split(str(caught.value).partition("Finish the push with: ")[2])
    assert command == ["soup-hub", "push", str(folder), "me/a", "--public", "--share-hashes"]
    assert list(hub.tags("me/a")) == ["start"]
    push(folder, "me/a", public=True, share_hashes=True)
    assert_whole_run(hub)
    uploads = [request.path for request in hub.requests("PUT")]
    assert len(uploads) == len(set(uploads))


def test_a_deleted_tag_returns_to_its_own_commit(hub, tmp_path):
    push(write_run(tmp_path), "me/a")
    del hub.repo("me/a").tags["cycle-001"]
    push(tmp_path, "me/a")
    assert_whole_run(hub)


def test_training_does_not_wait_for_a_slow_hub(hub, tmp_path):
    held = hub.hang(COMMIT)
    pusher = BackgroundPusher(write_run(tmp_path, cycles=0), Destination("me/a"))
    pusher.notify()
    wait_until(lambda: held.times == 0)
    for cycles in (1, 2):
        write_run(tmp_path, cycles)
        pusher.notify()
    assert hub.commits("me/a") == []
    hub.heal()
    wait_until(lambda: len(hub.tags("me/a")) == 3)
    assert pusher.finish() == f"{hub.url}/me/a"
    assert_whole_run(hub)


def test_a_background_failure_is_a_warning_and_the_next_snapshot_catches_up(hub, tmp_path, caplog):
    pusher = BackgroundPusher(write_run(tmp_path, cycles=1), Destination("a"))
    with hub.outage():
        pusher.notify()
        wait_until(lambda: "The push failed" in caplog.text)
    write_run(tmp_path, cycles=2)
    pusher.notify()
    wait_until(lambda: "me/a" in hub and len(hub.tags("me/a")) == 3)
    pusher.finish()
    assert_whole_run(hub)


def test_finish_sends_the_rest_or_raises(hub, tmp_path):
    with hub.outage(), pytest.raises(HubUnavailable, match="soup-hub push"):
        BackgroundPusher(write_run(tmp_path), Destination("me/a")).finish()
    BackgroundPusher(tmp_path, Destination("me/a")).finish()
    assert_whole_run(hub)
