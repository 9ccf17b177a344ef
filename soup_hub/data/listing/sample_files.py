"""Sample files on disk: finding, reading and hashing them. A cache spares an unchanged folder from being read again."""

import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.cohort import hash_bytes
from soup_hub.data.listing import Parts
from soup_hub.data.naming import fold
from soup_hub.errors import SoupError, first_few
from soup_hub.progress import bar
from soup_hub.store import disk

logger = logging.getLogger("soup_hub")

MAX_FILE_BYTES = 2**30
# File times are coarse, up to 2 s. A file this fresh could change again and keep its times, so it is not cached.
SETTLING_NS = 2 * 10**9

VOLUME_SUFFIXES = (".nii", ".nii.gz")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif")
_RARER_SUFFIXES = (".jp2", ".j2k", ".pgm", ".ppm", ".pbm", ".pnm", ".btf")
# Listed so that they are refused by name, not passed over.
SLIDE_SUFFIXES = (".svs", ".ndpi", ".scn", ".bif", ".qptiff", ".mrxs", ".vsi", ".czi", ".isyntax")
_SAMPLE_SUFFIXES = VOLUME_SUFFIXES + _IMAGE_SUFFIXES + _RARER_SUFFIXES + SLIDE_SUFFIXES
_OUTPUT_INDEXES = {"run.json", "soup.json", "report.json"}
_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
_MASK_STEM = re.compile(r"(.+)[_\-. ](?:mask|seg|segmentation)(?:[_\-]?\d+)?", re.IGNORECASE)
_MASK_FOLDER = re.compile("^(annotations|labels)(?=(tr|ts|val?)?$)")


def read_file(path: str | Path) -> bytes:
    file = Path(path)
    try:
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            raise SoupError(f"the file has {size / 2**30:.1f} GiB, over the limit of 1; cut a whole slide into tiles")
        return file.read_bytes()
    except OSError as error:
        raise SoupError(f"it cannot be opened ({error.strerror})") from error


def walk(root: Path, *, quiet: bool = False) -> list[Parts]:
    """Every file under `root`, sorted, through links, without hidden files and this library's own outputs."""
    try:
        return sorted(_walk(root, (), frozenset(), quiet))
    except OSError as error:
        raise SoupError(f"{error.filename} cannot be listed: {error.strerror}.") from error


def _walk(folder: Path, parts: Parts, ancestors: frozenset[Path], quiet: bool) -> Iterator[Parts]:
    real = folder.resolve()
    if real in ancestors:
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_NAMES]
    if parts and any(map(_marks_output, entries)):
        if not quiet:
            logger.info("Skipping %s: it holds a model or a report, not data.", folder)
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*parts, entry.name), ancestors | {real}, quiet)
        elif entry.is_symlink() and not entry.is_file() and not Path(entry.name).suffix:
            raise SoupError(f"{entry.path} links to a folder that is not there. Restore it or remove the link.")
        else:
            yield (*parts, entry.name)


def _marks_output(entry: os.DirEntry[str]) -> bool:
    """A patient's folder may have a report.json or run.json of its own, so ours are known by their first key."""
    if entry.name not in _OUTPUT_INDEXES or not entry.is_file():
        return entry.name == "model.safetensors"
    return b'"format_version"' in read_start(Path(entry), 32)


def read_start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def is_sample(name: str) -> bool:
    return name.lower().endswith(_SAMPLE_SUFFIXES)


def stem(name: str) -> str:
    return name[:-7] if name.lower().endswith(".nii.gz") else name.rpartition(".")[0]


def masks_among(samples: Sequence[Parts], *, by_name: bool = True) -> set[Parts]:
    """`a_mask.png` where `a.*` is beside it, and `masks/` where `images/` is beside it.

    `by_name` adds what `annotations/` or `labelsTr/` holds under the names of the files in `images/` or `imagesTr/`.
    """
    stems = {(*parts[:-1], stem(parts[-1])) for parts in samples}
    images = {(*each[:-2], fold(each[-2]), each[-1]) for each in stems if len(each) > 1}
    folders = {each[:-1] for each in images}

    def is_mask(parts: Parts) -> bool:
        name = stem(parts[-1])
        if len(parts) > 1 and fold(parts[-2]) == "masks" and (*parts[:-2], "images") in folders:
            return True
        for depth, folder in enumerate(map(fold, parts[:-1])):
            beside = (*parts[:depth], _MASK_FOLDER.sub("images", folder))
            if by_name and beside[-1] != folder and {(*beside, name), (*beside, f"{name}_0000")} & images:
                return True
        return bool((match := _MASK_STEM.fullmatch(name)) and (*parts[:-1], match[1]) in stems)

    return set(filter(is_mask, samples))


def skip_note(names: Sequence[str], why: str) -> str:
    return f"Skipping {len(names)} files {why}: {first_few(names)}."


def are_volumes(names: Sequence[str]) -> bool:
    if slides := [name for name in names if name.lower().endswith(SLIDE_SUFFIXES)]:
        raise SoupError(
            f"The data holds whole slides ({first_few(slides, 3)}), which are not supported. Cut them into tiles."
        )
    volumes = [name for name in names if name.lower().endswith(VOLUME_SUFFIXES)]
    if 0 < len(volumes) < len(names):
        images = [name for name in names if not name.lower().endswith(VOLUME_SUFFIXES)]
        raise SoupError(
            f"The data mixes NIfTI volumes ({first_few(volumes, 3)}) with images ({first_few(images, 3)}). "
            "A model takes one kind: move the others away."
        )
    return bool(volumes)


def hash_files(paths: Sequence[str], root: Path) -> NDArray[np.uint64]:
    """Each file's id. They are remembered under the name of `root`."""
    cache_key = f"{hash_bytes(os.fsencode(root.resolve())):016x}"
    known = dict(np.frombuffer(disk.read_cached("hashes", cache_key) or b"", dtype="<u8").reshape(-1, 2).tolist())
    settled: dict[int, int] = {}
    ids, faults = [], []
    for path in bar(paths, desc="Hashing", unit="file"):
        file = Path(path)
        try:
            now, stat = time.time_ns(), file.stat()
            key = hash_bytes(repr((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)).encode())
            ids.append(known[key] if key in known else _hash_file(file, stat.st_size))
        except OSError as error:
            faults.append(f"  {path}: {error.strerror}")
            continue
        if now - stat.st_ctime_ns >= SETTLING_NS:
            settled[key] = ids[-1]
    if faults:
        raise SoupError(f"{len(faults)} files cannot be opened. Restore or remove them:\n" + "\n".join(faults))
    if settled != known:
        disk.write_cached("hashes", cache_key, np.array(list(settled.items()), dtype="<u8").tobytes())
    return np.array(ids, dtype=np.uint64)


def _hash_file(file: Path, size: int) -> int:
    with file.open("rb") as handle:
        # An oversized file is refused when it is read; nobody should wait for a whole slide to be hashed first.
        return hash_bytes(handle.read(2**20 if size > MAX_FILE_BYTES else -1))
