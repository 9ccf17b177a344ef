import io
import struct
import zlib
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from soup_hub.data.images.decoding import decode_image, scale_for
from soup_hub.data.images.intensities import check_scale, fit_preprocessing
from soup_hub.data.inputs import check_readable
from soup_hub.errors import SoupError
from soup_hub.store.config import IntensityScale, Preprocessing
from tests.data.samples import cohort_of, encode, pixels, tiff

RGB = pixels(0)
GREY = RGB[..., 0]
GREY_RGB = np.dstack([GREY] * 3)
PLANES = RGB.transpose(2, 0, 1)
ALPHA = np.where(np.arange(16) < 8, 255, 0).astype(np.uint8) * np.ones((12, 1), np.uint8)
PALETTE = Image.fromarray(RGB).quantize(16)
UNFITTED = Preprocessing(input_size=(3, 8, 8), mean=(0, 0, 0), std=(1, 1, 1))


def deep(values, white):
    return np.ascontiguousarray(np.rint(values / 255 * white).astype(np.uint16))


def half_white(values):
    return np.where(ALPHA[..., None] == 255, values, 255)


def rotated_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(np.rot90(RGB), exif=exif)


def one_series_per_channel():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for plane in PLANES:
            writer.write(plane)
    return buffer.getvalue()


def scale_of(*contents):
    return fit_preprocessing(cohort_of(contents), UNFITTED).intensity_scale


CASES = {
    "grey16 PNG": (encode(deep(GREY, 65535)), GREY_RGB),
    "grey16 big-endian TIFF": (tiff(deep(GREY, 65535), byteorder=">"), GREY_RGB),
    "grey12": (tiff(deep(GREY, 4095)), GREY_RGB),
    "grey16, zero is white": (tiff(deep(255 - GREY, 65535), photometric="miniswhite"), GREY_RGB),
    "grey16 with orientation": (tiff(deep(np.rot90(GREY), 65535), extratags=[(274, "H", 1, 6)]), GREY_RGB),
    "rgb12 TIFF": (tiff(deep(RGB, 4095)), RGB),
    "rgb12 PNG": (imagecodecs.png_encode(deep(RGB, 4095)), RGB),
    "rgb16 PNG": (imagecodecs.png_encode(deep(RGB, 65535)), RGB),
    "rgba16 PNG": (imagecodecs.png_encode(deep(np.dstack([RGB, ALPHA]), 65535)), half_white(RGB)),
    "grey12 PNG with alpha": (imagecodecs.png_encode(deep(np.dstack([GREY, ALPHA]), 4095)), half_white(GREY_RGB)),
    "float": (tiff(GREY.astype(np.float32) / 255), GREY_RGB),
    "float to 255": (tiff(RGB.astype(np.float32), photometric="rgb"), RGB),
    "planar8": (tiff(PLANES, photometric="rgb", planarconfig="separate"), RGB),
    "planar16": (tiff(deep(PLANES, 65535), photometric="rgb", planarconfig="separate"), RGB),
    "channel pages": (tiff(PLANES, imagej=True, metadata={"axes": "CYX"}), RGB),
    "channel series": (one_series_per_channel(), RGB),
    "JPEG 2000 TIFF": (tiff(RGB, compression="jpeg2000", compressionargs={"reversible": True}), RGB),
    "LZW TIFF": (encode(RGB, "TIFF", compression="tiff_lzw"), RGB),
    "transparent": (encode(np.dstack([RGB, ALPHA])), half_white(RGB)),
    "transparent TIFF": (tiff(np.dstack([RGB, ALPHA])), half_white(RGB)),
    "palette": (encode(PALETTE), np.asarray(PALETTE.convert("RGB"))),
    "palette TIFF": (encode(PALETTE, "TIFF"), np.asarray(PALETTE.convert("RGB"))),
    "CMYK": (encode(Image.fromarray(RGB).convert("CMYK"), "TIFF"), RGB),
    "EXIF rotation": (rotated_by_exif(), RGB),
}


@pytest.mark.parametrize("case", CASES)
def test_every_encoding_gives_the_same_pixels(case):
    content, expected = CASES[case]
    np.testing.assert_array_equal(decode_image(content, scale_of(content)), expected)


@pytest.mark.parametrize("options", [{"format": "JPEG"}, {"format": "TIFF", "compression": "jpeg"}])
def test_lossy_encodings(options):
    image = decode_image(encode(Image.new("RGB", (16, 16), (200, 90, 150)), **options), IntensityScale())
    np.testing.assert_allclose(image.getpixel((8, 8)), (200, 90, 150), atol=3)


def test_one_scale_serves_the_whole_data_set():
    dark, bright = (tiff(np.full((4, 4), value, np.uint16)) for value in (803, 4000))
    scale = scale_of(dark, bright, encode(RGB), b"")
    assert scale == IntensityScale(integer=4095)
    assert decode_image(dark, scale).getpixel((0, 0)) == (50, 50, 50)
    assert scale_of(encode(RGB), tiff(RGB)) == IntensityScale()


def test_odd_pixels_odd_images_and_test_images_have_no_say_in_the_scale():
    images = [deep(pixels(seed, (32, 32)), 1023) for seed in range(60)]
    for image in images[:30]:
        image[5, 5] = 65535  # a faulty sensor
    images[30] *= 64
    cohort = cohort_of([tiff(image) for image in images])
    assert fit_preprocessing(cohort, UNFITTED).intensity_scale == IntensityScale(integer=1023)

    cohort = cohort_of([tiff(image) for image in images[31:41] + [image * 64 for image in images[41:]]])
    cohort = replace(cohort, splits=np.where([int(name[1:]) < 10 for name in cohort.names], "train", "test"))
    assert fit_preprocessing(cohort, UNFITTED).intensity_scale == IntensityScale(integer=1023)


def test_a_small_bright_finding_counts_and_a_burned_in_mark_does_not():
    images = [deep(pixels(seed, (128, 128)), 200) for seed in range(12)]
    for image in images:
        image[60:62, 60:62], image[:10, :30] = 3800, 65535
    assert scale_of(*map(tiff, images)) == IntensityScale(integer=4095)


def test_odd_pixels_are_clipped_and_their_files_named(caplog):
    plain = deep(GREY, 1023).astype(np.int32)
    hot, cold, scale = plain.copy(), plain.copy(), IntensityScale(integer=1023)
    hot[0, 0], cold[0, 0] = 65535, -2000
    for odd, shade in ((hot, 255), (cold, 0)):
        expected = GREY.copy()
        expected[0, 0] = shade
        np.testing.assert_array_equal(np.asarray(decode_image(tiff(odd), scale))[..., 0], expected)
    check_scale(cohort_of([tiff(each) for each in (hot, plain, cold)]), scale)
    assert "clipped: s0, s2." in caplog.text


def test_images_of_a_greater_depth_than_the_models_are_refused():
    stored = UNFITTED.model_copy(update={"intensity_scale": IntensityScale(integer=4095)})
    usual, deeper = ([tiff(deep(pixels(seed), white)) for seed in range(3)] for white in (4095, 65535))
    assert fit_preprocessing(cohort_of(usual + deeper[:1]), stored) == stored
    with pytest.raises(SoupError, match="intensity scale ends at 4095"):
        fit_preprocessing(cohort_of(usual[:1] + deeper), stored)


def test_scales():
    assert [scale_for("integer", peak) for peak in (0, 255, 256, 2000, 4095, 4096, 20000)] == [
        *(255, 255, 1023, 4095, 4095, 16383, 65535)
    ]
    assert [scale_for("floating", peak) for peak in (0.2, 1.02, 2.5, 200)] == [1, 1, 3, 255]


def test_a_stored_scale_is_kept_and_a_mismatch_is_not_silent(caplog):
    stored = UNFITTED.model_copy(update={"intensity_scale": IntensityScale(integer=65535)})
    cohort = cohort_of([tiff(deep(GREY, 4095)), tiff(GREY / 255)])
    assert fit_preprocessing(cohort, stored).intensity_scale == IntensityScale(integer=65535, floating=1)
    assert "nearly black" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (tiff(np.full((4, 4), -1000, np.int16)), "go down to -1000"),
        (tiff(np.full((4, 4), np.nan, np.float32)), "NaN"),
        (tiff(pixels(0, (5, 8, 8)), photometric="minisblack"), "5 planes"),
        (tiff(PLANES, imagej=True, metadata={"axes": "ZYX"}), "axes ZYX"),
        (encode(RGB, "GIF", save_all=True, append_images=[Image.fromarray(pixels(1))]), "animation"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_be_misread_is_refused(content, message):
    with pytest.raises(SoupError, match=message):
        decode_image(content, IntensityScale(integer=4095, floating=1))


def test_all_unreadable_files_are_named_at_once():
    slide = io.BytesIO(tiff(GREY))
    with tifffile.TiffFile(slide) as opened:
        opened.pages[0].tags["ImageWidth"].overwrite(80_000)
        opened.pages[0].tags["ImageLength"].overwrite(60_000)
        opened.pages[0].tags["ImageDescription"].overwrite("")
    header = b"IHDR" + struct.pack(">II", 9000, 8000) + encode(RGB)[24:29]
    wide_png = encode(RGB)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encode(RGB)[33:]
    truncated = encode(pixels(0, (64, 64, 3)), "JPEG")[:-500]
    with pytest.raises(SoupError) as error:
        check_readable(
            cohort_of([encode(RGB), truncated, b"", slide.getvalue(), wide_png, tiff(deep(RGB, 4095))[:-99]])
        )
    heading, *lines = str(error.value).splitlines()
    assert heading.startswith("5 of 6")
    causes = ["truncated", "empty", "80000 x 60000, over the limit of 64,000,000", "into tiles", "cannot be decoded"]
    for row, (line, cause) in enumerate(zip(lines, causes, strict=True), 1):
        assert line.startswith(f"  s{row}: ") and cause in line
