from pathlib import Path

import pytest

from soup_hub.errors import SoupError
from soup_hub.store.disk import atomic, cache_folder, exclusive, sweep, write_bytes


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


def test_sweeping_removes_the_targets_drafts_alone(tmp_path):
    others = {"a[1]", ".a[1].mine.partial", ".a[1].0123abcd.txt", ".b.0123abcd.partial"}
    for name in (".a[1].0123abcd.partial/weights", ".a[1].4567abcd.replaced/weights", *others):
        write_bytes(tmp_path / name, b"x")
    sweep(tmp_path / "a[1]")
    assert set(contents(tmp_path)) == others


def test_sweeping_puts_back_a_folder_that_a_kill_left_between_two_renames(tmp_path):
    write_bytes(tmp_path / ".soup.0123abcd.replaced" / "card", b"old")
    write_bytes(tmp_path / ".soup.0123abcd.partial" / "card", b"new")
    sweep(tmp_path / "soup")
    assert contents(tmp_path) == {"soup": False, "soup/card": "old"}


def test_merging_deletes_nothing(tmp_path):
    for name in ("notes", "weights", "same"):
        write_bytes(tmp_path / "cycle" / name, b"mine")
    write_bytes(tmp_path / "file", b"mine")
    for target in ("cycle", "file"):
        with atomic(tmp_path / target, merge=True) as draft:
            write_bytes(draft / "weights", b"ours")
            write_bytes(draft / "same", b"mine")
    assert {name.partition("-")[0]: text for name, text in contents(tmp_path).items() if text} == {
        **dict.fromkeys(["cycle/notes", "cycle/same", "cycle/weights.kept", "file/same", "file.kept"], "mine"),
        **dict.fromkeys(["cycle/weights", "file/weights"], "ours"),
    }


def test_a_folder_has_one_writer_under_any_name_and_no_lock_is_left(tmp_path):
    (tmp_path / "link").symlink_to("soup")
    with exclusive(tmp_path / "soup"):
        for _ in range(2):
            with pytest.raises(SoupError, match="Another process"), exclusive(tmp_path / "link"):
                pass
    assert set(contents(tmp_path)) == {"link"}


def test_the_cache_follows_its_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("SOUP_HUB_CACHE", str(tmp_path / "cache"))
    assert cache_folder("logits") == tmp_path / "cache" / "logits"
    assert (tmp_path / "cache" / "logits").is_dir()
