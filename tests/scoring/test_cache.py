import numpy as np
import pytest

from soup_hub.scoring.evaluator import load_cached, store_cached

LOGITS = np.arange(60, dtype=np.float32).reshape(20, 3)


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("SOUP_HUB_CACHE", str(tmp_path))
    store_cached(["a"], {"logits": LOGITS})
    (file,) = (tmp_path / "logits").iterdir()
    return file


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[:-40] + bytes(40), lambda old: old[:-1], lambda old: b"", lambda old: old[32:]],
    ids=["zeroed end", "truncated", "empty", "no checksum"],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(damage, entry):
    entry.write_bytes(damage(entry.read_bytes()))
    assert load_cached(["a"]) is None
    store_cached(["a"], {"logits": LOGITS})
    assert (load_cached(["a"])["logits"] == LOGITS).all()


def test_an_entry_under_another_key_is_a_miss(entry):
    store_cached(["b"], {"logits": -LOGITS})
    (other,) = set(entry.parent.iterdir()) - {entry}
    other.replace(entry)
    assert load_cached(["a"]) is None


def test_a_cache_that_cannot_be_written_is_a_miss(entry, monkeypatch):
    entry.unlink()
    entry.mkdir()
    store_cached(["a"], {"logits": LOGITS})
    assert load_cached(["a"]) is None
    (entry / "file").touch()
    monkeypatch.setenv("SOUP_HUB_CACHE", str(entry / "file"))
    store_cached(["a"], {"logits": LOGITS})
    assert load_cached(["a"]) is None
