from pathlib import Path

import pytest

from soup_hub.disk import atomic, cache_folder, sweep, write_bytes


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def fill(target, name, text):
    with atomic(target) as draft:
        draft.mkdir()
        (draft / name).write_text(text)


def test_a_file_is_replaced_only_when_the_block_ends(tmp_path):
    file = tmp_path / "new" / "index"
    write_bytes(file, b"old")
    with atomic(file) as draft:
        draft.write_text("new")
        assert file.read_text() == "old"
    assert contents(file.parent) == {"index": "new"}


def test_a_folder_is_replaced_whole(tmp_path):
    fill(tmp_path / "soup", "figure", "old")
    fill(tmp_path / "soup", "weights", "new")
    assert contents(tmp_path) == {"soup": False, "soup/weights": "new"}


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_folder_and_no_draft(tmp_path, error):
    fill(tmp_path / "soup", "weights", "old")
    with pytest.raises(error), atomic(tmp_path / "soup") as draft:
        draft.mkdir()
        (draft / "weights").write_text("ne")
        raise error
    assert contents(tmp_path) == {"soup": False, "soup/weights": "old"}


def test_ctrl_c_between_the_two_renames_puts_the_old_folder_back(tmp_path, monkeypatch):
    fill(tmp_path / "soup", "weights", "old")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fill(tmp_path / "soup", "weights", "new")
    assert contents(tmp_path) == {"soup": False, "soup/weights": "old"}


def test_a_link_stays_a_link(tmp_path):
    fill(tmp_path / "big-disk", "weights", "old")
    (tmp_path / "soup").symlink_to(tmp_path / "big-disk")
    fill(tmp_path / "soup", "weights", "new")
    assert (tmp_path / "soup").is_symlink()
    assert contents(tmp_path / "big-disk") == {"weights": "new"}


def test_sweeping_removes_drafts_alone(tmp_path):
    for name in (".a.1.partial/weights", ".a.1.replaced/weights", ".resume/.b.2.partial", ".resume/b", "mine.partial"):
        write_bytes(tmp_path / name, b"x")
    sweep(tmp_path)
    assert set(contents(tmp_path)) == {".resume", ".resume/b", "mine.partial"}


def test_the_cache_follows_its_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("SOUP_HUB_CACHE", str(tmp_path / "cache"))
    assert cache_folder("logits") == tmp_path / "cache" / "logits"
    assert (tmp_path / "cache" / "logits").is_dir()
