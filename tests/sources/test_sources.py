import shutil

import pytest

import soup_hub
from soup_hub.hub import repos
from soup_hub.sources.loading import open_model, open_source
from tests.support import files


@pytest.mark.parametrize("suffix", ["@cycle-002", "/cycle-002", "/cycle-002/model.safetensors"])
def test_a_snapshot_keeps_its_runs_record_however_it_is_named(suffix, run_a):
    (snapshot,) = open_source(f"{run_a}{suffix}")
    assert snapshot.digest == files.digest(run_a / "cycle-002" / files.WEIGHTS)
    assert snapshot.origin.hashes and snapshot.origin.record.history_complete
    assert snapshot.stored_logits is not None
    assert (snapshot.name, snapshot.start.shown) == ("local/cycle-002", f"{run_a}/start")


def test_best_and_last_pick_from_a_folder_and_from_a_repo(hub, run_a, tmp_path):
    run = shutil.copytree(run_a, tmp_path / "run")
    with files.editing(run / "run.json") as record:
        for snapshot, score, loss in zip(record["snapshots"], (1, 0.9, 0.9, 0.8), (0, 0.2, 0.3, 0.1), strict=True):
            snapshot.update(score=score, accuracy=1 - score, loss=loss)
    soup_hub.push(run, "me/a")
    for revision, name in (("best", "cycle-001"), ("last", "cycle-003"), ("cycle-002", "cycle-002")):
        local, remote = open_model(f"{run}@{revision}"), open_model(f"me/a@{revision}")
        assert local.digest == remote.digest == files.digest(run / name / files.WEIGHTS)
        assert (remote.name, remote.commit) == (f"me/a@{name}", hub.tags("me/a")[name])


def test_a_moved_tag_is_noticed(hub, run_a):
    soup_hub.push(run_a, "me/a")
    hub.repo("me/a").tags["cycle-001"] = hub.tags("me/a")["cycle-002"]
    with pytest.raises(soup_hub.SoupError, match=r"me/a@cycle-001:.*weights.*index"):
        open_source("me/a")[0].read()


def test_weights_that_link_to_a_blob_keep_their_config(run_a, tmp_path):
    model = files.foreign(run_a / "start", tmp_path / "model")
    (model / files.WEIGHTS).symlink_to((model / files.WEIGHTS).rename(tmp_path / "blob"))
    assert open_model(model / files.WEIGHTS).config == open_model(model).config


def test_a_repo_does_without_huge_logits_but_a_huge_record_is_refused_unread(hub, run_a, monkeypatch):
    soup_hub.push(run_a, "me/a")
    hub.log.clear()
    monkeypatch.setitem(repos.SIZE_LIMITS, "logits.safetensors", 10)
    assert [snapshot.stored_logits for snapshot in open_source("me/a")] == [None] * 3
    hub.add_repo("me/a", {"run.json": b" " * 16_000_001})
    with pytest.raises(soup_hub.SoupError, match=r"run.json.*16 MB"):
        open_source("me/a")
    assert not hub.requests("logits")
    assert hub.served() < 1_000_000
