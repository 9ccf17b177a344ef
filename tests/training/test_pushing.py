import hashlib
import shlex

import pytest

from soup_hub import SoupError
from tests.training.runs import Recorder, brief_command, brief_train, digests, exit_code


def assert_pushed_once(hub, repo, folder):
    pushed = {tag: hashlib.sha256(hub.files(repo, tag)["model.safetensors"]).hexdigest() for tag in hub.tags(repo)}
    assert pushed == digests(folder)
    assert [commit.title for commit in hub.commits(repo)] == [f"Add snapshot {name}" for name in digests(folder)]


@pytest.mark.parametrize(
    ("token", "repo", "message"),
    [
        (None, "me/run", "needs a Hub token"),
        ("reader", "me/run", "read-only"),
        ("me", "you/run", "No write access"),
        ("me", "me/open", "is public"),
        ("me", "me/taken", "already holds other files"),
    ],
)
def test_a_push_that_cannot_succeed_is_caught_before_training(digits, tmp_path, hub, token, repo, message):
    hub.add_repo("me/open", {})
    hub.add_repo("me/taken", {"thesis.txt": b"mine"}, private=True)
    hub.login(token)
    with pytest.raises(SoupError, match=message):
        brief_train(digits, tmp_path / "run", push_to_hub=repo)
    assert not (tmp_path / "run").exists()
    assert "me/run" not in hub


def test_offline_a_push_is_refused_and_local_work_runs(digits, finished, tmp_path):
    with pytest.raises(SoupError, match="HF_HUB_OFFLINE"):
        brief_train(digits, tmp_path, push_to_hub="me/run")
    assert digests(brief_train(digits, tmp_path)) == digests(finished)


def test_training_does_not_wait_for_the_hub(digits, finished, tmp_path, hub):
    hub.hang("POST .*/commit/")
    commits_by_the_last_step = []

    def release(values, step):
        if step == 9 and "rate" in values:
            commits_by_the_last_step.append(hub.commits("me/run") if "me/run" in hub else [])
            hub.heal()

    run = brief_train(digits, tmp_path / "run", push_to_hub="run", log_with=[Recorder(release)])
    assert commits_by_the_last_step == [[]]
    assert run.repo == "me/run"
    assert hub.repo("me/run").private
    assert_pushed_once(hub, "me/run", finished)
    with pytest.raises(SoupError, match="another run"):
        brief_train(digits, tmp_path / "other", push_to_hub="me/run")


@pytest.mark.parametrize(
    ("pattern", "skip", "remedy"), [("", 0, "push"), ("POST .*/commit/", 1, "rerun")], ids=["throughout", "midway"]
)
def test_an_outage_never_stops_training(digits, finished, tmp_path, hub, capsys, pattern, skip, remedy):
    command = brief_command(digits, tmp_path, push_to_hub="me/run")
    with hub.outage(pattern, skip=skip):
        assert exit_code(command) == 1
    assert digests(tmp_path) == digests(finished)
    assert len(hub.commits("me/run") if "me/run" in hub else []) == skip
    advice = shlex.split(capsys.readouterr().err.rpartition("Finish the push with: soup-hub ")[2])
    for _ in range(2):
        assert exit_code(advice if remedy == "push" else command) == 0
        assert_pushed_once(hub, "me/run", tmp_path)


def test_a_diverged_run_still_finishes_its_push_or_says_how(digits, tmp_path, hub, caplog):
    options = {"lr": [3e-3, 1e6], "cycles": 1, "push_to_hub": "me/run"}
    with hub.outage("POST .*/commit/"), pytest.raises(SoupError, match="diverged"):
        brief_train(digits, tmp_path, **options)
    assert "Finish the push with" in caplog.text
    with pytest.raises(SoupError, match="diverged"):
        brief_train(digits, tmp_path, **options)
    assert_pushed_once(hub, "me/run", tmp_path)
