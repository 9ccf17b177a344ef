import functools
import gzip
import io
import sqlite3
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter, rotate, zoom
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from soup_hub.data.copies import neighbours, thumbnails
from soup_hub.data.copies import search as copies
from soup_hub.data.copies.search import find_copies, fingerprints, resembles
from tests.data.samples import cohort_of, encode, in_given_order, pixels, tiff
from tests.data.scans import tilt

DIGITS = (load_digits().images * 255 / 16).round().astype(np.uint8)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SOUP_HUB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "copies"


@functools.cache
def photo(seed, size=(128, 128)):
    """Tinted texture at several scales, as in tissue."""
    random = np.random.default_rng(seed)
    grey = sum(gaussian_filter(random.normal(size=size[::-1]), width) * width for width in (1, 2, 4, 8))
    tint = gaussian_filter(random.normal(size=(*size[::-1], 3)), (6, 6, 0)) * 100
    return Image.fromarray((grey[..., None] * 40 + tint + (160, 110, 140)).clip(0, 255).astype(np.uint8))


def units(contents, volumes=False):
    """For each of `contents`, the place of the first one in its unit."""
    cohort = cohort_of(contents, volumes=volumes)
    least = find_copies(cohort)[in_given_order(cohort)].tolist()
    return [least.index(sample) for sample in least]


def prints(contents, volumes=False):
    cohort = cohort_of(contents, volumes=volumes)
    return fingerprints(cohort)[in_given_order(cohort)]


def watched(cohort):
    """The cohort, and a list of the positions that have been read from it."""
    reads = []
    return replace(cohort, reader=lambda position: reads.append(position) or cohort.reader(position)), reads


def shift_hue(image):
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda value: (value + 25) % 256), *rest]).convert("RGB")


SAME_FRAME = {
    "JPEG": lambda image: encode(image, "JPEG", quality=40),
    "WebP": lambda image: encode(image, "WEBP"),
    "palette": lambda image: encode(image, "GIF"),
    "smaller": lambda image: encode(image.resize((48, 48))),
    "large JPEG": lambda image: encode(image.resize((701, 533)), "JPEG"),
    "darker": lambda image: encode(ImageEnhance.Brightness(image).enhance(0.6)),
    "grey": lambda image: encode(image.convert("L")),
    "12 bits": lambda image: tiff(np.asarray(image).astype(np.uint16) * 16),
    "16-bit grey": lambda image: encode(np.asarray(image.convert("L")).astype(np.uint16) * 257),
    "tiny floats": lambda image: tiff(np.asarray(image.convert("L"), dtype=np.float32) * 1e-7),
    "zero is white": lambda image: tiff(4095 - np.asarray(image.convert("L"), dtype="u2"), photometric="miniswhite"),
    **{way.name: lambda image, way=way: encode(image.transpose(way), "JPEG") for way in Image.Transpose},
}
OTHER_FRAME = {
    "turned": lambda image: encode(image.rotate(33, Image.Resampling.BILINEAR), "JPEG"),
    "shifted": lambda image: encode(image.rotate(0, translate=(9, -7)), "JPEG"),
    "cropped": lambda image: encode(image.crop((20, 6, 124, 110)), "JPEG"),
    "all at once": lambda image: encode(
        shift_hue(image)
        .transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        .rotate(200, Image.Resampling.BICUBIC)
        .crop((4, 8, 122, 126))
    ),
}


@pytest.mark.parametrize("name", [*SAME_FRAME, *OTHER_FRAME])
def test_an_altered_image_joins_its_original_and_no_other(name):
    originals = [photo(seed) for seed in range(3)]
    altered = map((SAME_FRAME | OTHER_FRAME)[name], originals)
    assert units([*map(encode, originals), *altered]) == [0, 1, 2, 0, 1, 2]


def test_many_copies_of_one_image_are_one_unit():
    turns = [photo(seed).rotate(angle, Image.Resampling.BILINEAR) for seed in (0, 1) for angle in range(0, 360, 15)]
    assert units([encode(image, "JPEG") for image in turns]) == [0] * 24 + [24] * 24


def test_a_unit_is_named_by_its_least_id_whatever_the_labels_and_order():
    contents = [encode(photo(0)), encode(photo(0), "JPEG"), encode(photo(0)), encode(photo(1))]
    cohort = cohort_of(contents, labels=["a", "b", "c", "a"])
    ids = cohort.ids[in_given_order(cohort)].tolist()
    found = find_copies(cohort)
    assert found.dtype == np.uint64
    assert found[in_given_order(cohort)].tolist() == [min(ids[:3])] * 3 + ids[3:]
    assert find_copies(cohort.take([3, 2, 1, 0])).tolist() == found[::-1].tolist()
    assert find_copies(cohort.take([])).tolist() == []


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 2, 3), (1, 9, 3), (8, 8, 3), (32, 32, 3)])
def test_the_same_pixels_are_copies_however_small(shape):
    arrays = [pixels(seed, shape) for seed in range(20)]
    planar = [tiff(values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate") for values in arrays]
    contents = [*map(encode, arrays), *(encode(values, "BMP") for values in arrays), *planar]
    assert units(contents) == list(range(20)) * 3


def test_blank_tiles_are_copies_only_with_the_same_pixels():
    shades = [np.full((300, 300), shade, dtype=np.uint8) for shade in (0, 240, 241, 255)]
    faint = [240 + pixels(seed, (300, 300)) % 2 for seed in range(4)]
    jpegs = [encode(values, "JPEG", quality=95) for values in shades + faint]
    decoded = [Image.open(io.BytesIO(content)) for content in jpegs]
    deep = [tiff(np.asarray(image, dtype=np.uint16)) for image in decoded]
    assert units([*jpegs, *(encode(image.convert("RGBA")) for image in decoded), *deep]) == list(range(8)) * 3


def halves(random, number):
    values = random.normal(150, 25, (32, 32))
    values[:, slice(16, 32) if number % 2 else slice(0, 16)] /= 3
    return values


def stripes(random, number):
    return 128 + 70 * np.sin(np.arange(32) * np.pi / (2, 4)[number % 2]) + random.normal(0, 6, (32, 32))


def blocks(random, number):
    return np.kron(pixels(number % 2, (8, 8)) // 2 + 64, np.ones((4, 4))) + random.normal(0, 10, (32, 32))


def disc(random, number):
    return 60 + 120 * (np.hypot(*np.indices((64, 64)) - 32) < 12 + number % 2 * 8) + random.normal(0, 8, (64, 64))


@pytest.mark.parametrize("draw", [halves, stripes, blocks, disc])
def test_noisy_images_that_share_a_pattern_stay_apart(draw):
    random = np.random.default_rng(0)
    assert units([encode(draw(random, n).clip(0, 255).astype(np.uint8)) for n in range(24)]) == list(range(24))


def captioned(image):
    image = image.resize((160, 160), Image.Resampling.BICUBIC)
    ImageDraw.Draw(image).text((4, 2), "PORTABLE AP 120 kV   L\nSupine", fill=255)
    ImageDraw.Draw(image).text((4, 135), "Gain 54 dB   Depth 12 cm   MI 0.9\n|..|..|..|..|..|..|..|..|", fill=255)
    return image


@pytest.mark.parametrize(
    "show",
    [lambda image: image, lambda image: image.resize((48, 48), Image.Resampling.NEAREST), captioned],
    ids=["as they are", "enlarged", "captioned"],
)
def test_digits_stay_apart(show):
    chosen = DIGITS[np.isin(load_digits().target, (1, 6, 9))][:200]
    assert units([encode(show(Image.fromarray(digit))) for digit in chosen]) == list(range(200))


def test_a_mirrored_digit_is_a_copy():
    assert units([*map(encode, DIGITS[:30]), encode(DIGITS[7, :, ::-1])]) == [*range(30), 7]


def test_a_file_that_cannot_be_decoded_is_its_own_unit():
    whole = encode(photo(0, (300, 300)), "JPEG")
    size = whole.index(b"\xff\xc0") + 5
    oversized = whole[:size] + (9000).to_bytes(2) * 2 + whole[size + 4 :]
    broken = [b"", b"text", whole[:-2000], whole[:-3000], oversized]
    assert units([*broken, whole, encode(photo(0, (300, 300)))]) == [0, 1, 2, 3, 4, 5, 5]
    assert not resembles(prints(broken), prints([b"other text", whole])).any()


@functools.cache
def brain(seed, side=24):
    """Everyone has the same head, with folds of their own."""
    head = side / 2.2 > np.linalg.norm((np.indices((side,) * 3).T - (side - 1) / 2) / [0.9, 1, 0.8], axis=-1).T
    shared, own = (gaussian_filter(np.random.default_rng(key).normal(size=head.shape), 1) for key in (99, seed))
    return (head * (100 + 150 * shared + 50 * own)).astype(np.float32)


def nifti(voxels, affine=None):
    return nib.Nifti1Image(voxels, np.eye(4) if affine is None else affine).to_bytes()


RESAVED = {
    "compressed": lambda voxels: gzip.compress(nifti(voxels)),
    "NIfTI-2": lambda voxels: nib.Nifti2Image(voxels, np.diag([2.0, 2, 2, 1])).to_bytes(),
    "bytes": lambda voxels: nifti(voxels.clip(0, 255).astype(np.uint8)),
    "other units": lambda voxels: nifti(voxels * 1e-3 - 5),
    "reoriented": lambda voxels: nifti(voxels[::-1], np.diag([-1.0, 1, 1, 1])),
    "orientation lost": lambda voxels: nifti(voxels.transpose(2, 0, 1)[:, ::-1]),
    "NaN outside": lambda voxels: nifti(np.where(voxels == 0, np.nan, voxels)),
    "finer grid": lambda voxels: nifti(zoom(voxels, (2, 2, 1.5), grid_mode=True, mode="reflect")),
    "wider margins": lambda voxels: nifti(np.pad(voxels, [(9, 2), (0, 7), (3, 3)])),
    "tilted": lambda voxels: nifti(rotate(np.pad(voxels, 3), 15, reshape=False), tilt(-15)),
}


@pytest.mark.parametrize("name", RESAVED)
def test_a_volume_that_was_saved_again_joins_its_original_and_no_other(name):
    brains = [brain(seed) for seed in range(8)]
    assert units([*map(nifti, brains), RESAVED[name](brains[3]), b"text"], volumes=True) == [*range(8), 3, 9]


@pytest.mark.parametrize("count", [4, 40])
def test_noisy_volumes_that_share_a_pattern_stay_apart(count):
    volumes = np.random.default_rng(0).integers(0, 8, (count, 16, 16, 16), dtype=np.uint8)
    volumes[::2, 2:6, 5:11, 5:11] += 40
    volumes[1::2, 10:14, 5:11, 5:11] += 40
    assert units([nifti(voxels) for voxels in volumes], volumes=True) == list(range(count))


def test_stored_fingerprints_know_copies_of_images_that_are_gone(tmp_path):
    blank = np.full((8, 8), 200, dtype=np.uint8)
    np.save(tmp_path / "prints.npy", prints([encode(photo(0)), encode(photo(1)), encode(blank), encode(DIGITS[1])]))
    stored = np.load(tmp_path / "prints.npy")
    assert stored.itemsize == 264
    altered = [alter(photo(1)) for alter in SAME_FRAME.values()] + [encode(blank, "TIFF"), encode(DIGITS[1], "BMP")]
    assert resembles(prints(altered), stored).all()
    others = prints([encode(photo(2)), encode(blank + 1), *map(encode, DIGITS[2:100])])
    assert not resembles(others, stored).any()
    assert not resembles(others, stored[:0]).any()
    scans = prints([nifti(brain(0)), nifti(brain(1)), nifti(brain(0) * 3)], volumes=True)
    assert resembles(scans[1:], scans[:1]).tolist() == [False, True]
    assert not resembles(scans, stored).any()


def test_a_fingerprint_is_the_weighted_cosine_transform():
    """Runs store fingerprints, so their meaning must not drift."""
    values = pixels(0, (64, 64))
    expected = (dctn(values.astype(float)) * np.hypot(*np.indices((64, 64))))[1:17, 1:17]
    assert np.array_equal(prints([encode(values)])["spectrum"][0], np.rint(127 * expected / np.abs(expected).max()))


def test_a_second_opening_does_no_work_and_new_files_are_the_only_ones_read(monkeypatch):
    contents = [encode(photo(0)), encode(photo(1)), encode(photo(0), "JPEG")]
    assert units(contents) == [0, 1, 0]
    grown, reads = watched(cohort_of([*contents, encode(photo(1), "JPEG")]))
    expected = find_copies(grown)
    assert reads == [3]
    assert len(set(expected.tolist())) == 2
    monkeypatch.delattr(copies, "read_thumbnails")
    assert np.array_equal(find_copies(grown), expected)


def test_a_file_that_failed_once_is_read_again():
    cohort = cohort_of([encode(photo(0)), encode(photo(0), "JPEG")])
    failing = replace(cohort, reader=lambda position: cohort.reader(position) if position else b"")
    assert len(set(find_copies(failing).tolist())) == 2
    assert len(set(find_copies(cohort).tolist())) == 1


def swap_records(file):
    if file.suffix != ".sqlite":
        return file.write_bytes(file.read_bytes()[:-8] + bytes(8))
    database = sqlite3.connect(file)
    with database:
        database.execute("UPDATE thumbnails SET (record, crc) = (SELECT record, crc FROM thumbnails LIMIT 1)")
    database.close()


@pytest.mark.parametrize(
    "damage",
    [swap_records, lambda file: file.write_bytes(b"junk" * 100), lambda file: file.write_bytes(file.read_bytes()[:40])],
    ids=["altered", "overwritten", "cut short"],
)
def test_a_damaged_cache_changes_nothing_and_is_rebuilt(cache, damage):
    contents = [encode(photo(0)), encode(photo(1)), encode(photo(0), "JPEG")]
    units(contents)
    for file in cache.iterdir():
        damage(file)
    assert units(contents) == [0, 1, 0]
    cohort, reads = watched(cohort_of(contents))
    thumbnails.read_thumbnails(cohort)
    assert reads == []


def test_a_cache_that_cannot_be_written_changes_nothing(cache):
    cache.parent.write_text("a file where the folder should be")
    assert units([encode(photo(0)), encode(photo(1)), encode(photo(0), "JPEG")]) == [0, 1, 0]


def test_neighbours_are_exact_among_few_and_find_twins_among_many(monkeypatch):
    random = np.random.default_rng(0)
    base = random.normal(size=(1000, 48))
    queries, base = neighbours.quantised(base + random.normal(0, 0.1, base.shape)), neighbours.quantised(base)
    expected = cdist(queries, base, "sqeuclidean").argsort(kind="stable")[:, :5]
    assert np.array_equal(neighbours.nearest(queries, base, 5), expected)
    assert neighbours.nearest(queries[:1], base[:1], 3).tolist() == [[0, -1, -1]]
    monkeypatch.setattr(neighbours, "_CELL", 16)
    assert neighbours.nearest(queries, base, 5)[:, 0].tolist() == list(range(1000))
