import errno
import os
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

from soup_hub.errors import SoupError
from soup_hub.models.weights import check_finite, read_safetensors, read_shapes, write_safetensors
from soup_hub.store.disk import file_digest


def test_digest_is_sha256(tmp_path):
    (tmp_path / "file").write_bytes(b"abc")
    assert file_digest(tmp_path / "file") == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"


def test_bytes_do_not_depend_on_order_layout_or_sharing(tmp_path):
    conv, tied = torch.randn(4, 3, 2, 2), torch.randn(3, 2)
    plain = {"conv": conv, "a": tied.clone(), "b": tied.clone(), "row": tied[1].clone(), "count": torch.tensor(7)}
    awkward = {"count": torch.tensor(7), "row": tied[1], "b": tied, "a": tied}
    awkward["conv"] = torch.nn.Parameter(conv.to(memory_format=torch.channels_last))
    write_safetensors(tmp_path / "plain", plain)
    write_safetensors(tmp_path / "awkward", awkward)

    assert file_digest(tmp_path / "plain") == file_digest(tmp_path / "awkward")
    torch.testing.assert_close(read_safetensors(tmp_path / "awkward"), plain, rtol=0, atol=0)
    assert read_shapes(tmp_path / "plain") == {"conv": (4, 3, 2, 2), "a": (3, 2), "b": (3, 2), "row": (2,), "count": ()}
    with safe_open(tmp_path / "plain", framework="pt") as file:
        assert file.metadata() == {"format": "pt"}


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
def test_permissions_follow_the_umask(tmp_path):
    previous = os.umask(0o027)
    try:
        write_safetensors(tmp_path / "weights", {"a": torch.ones(1)})
    finally:
        os.umask(previous)
    assert (tmp_path / "weights").stat().st_mode & 0o777 == 0o640


def test_a_full_disk_is_an_os_error(tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match="No space"):
        write_safetensors(tmp_path / "weights", {"a": torch.ones(1)})


@pytest.mark.parametrize("read", [read_safetensors, read_shapes])
@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\nsize 1\n"), "Git LFS pointer"),
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:20]), "truncated"),
        (Path.unlink, "cannot be opened"),
    ],
)
def test_damage_is_named_without_the_path(tmp_path, read, damage, reason):
    path = tmp_path / "patient-17.safetensors"
    write_safetensors(path, {"a": torch.ones(8)})
    damage(path)
    with pytest.raises(SoupError, match=reason) as caught:
        read(path)
    assert "patient-17" not in str(caught.value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("value", "word"), [(torch.nan, "NaN"), (-torch.inf, "infinite")])
def test_the_tensor_that_is_not_finite_is_named(dtype, value, word):
    overflowing = torch.full((4,), torch.finfo(dtype).max, dtype=dtype)
    state = {"count": torch.tensor(1), "large": overflowing, "fc.bias": torch.tensor([1, value], dtype=dtype)}
    with pytest.raises(SoupError, match=f"fc.bias holds {word}"):
        check_finite(state)


@pytest.mark.parametrize("read", [read_safetensors, read_shapes])
def test_a_path_that_is_not_utf8_is_named_as_the_cause(read, tmp_path):
    file = tmp_path / "caf\udce9.safetensors"
    write_safetensors(file, {"a": torch.ones(1)})
    with pytest.raises(SoupError, match=r"path.*UTF-8"):
        read(file)
