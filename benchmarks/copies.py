"""Copies that are found and missed, false matches, and the time to look for copies in 5,000 and 50,000 images."""

import argparse
import io
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from soup_hub.data.cohort import Cohort, hash_bytes
from soup_hub.data.copies.search import find_copies, fingerprints, resembles


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


IMPORTED = peak_megabytes()


def jpeg(image, quality=85):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    return content.getvalue()


def crop(image, share, random):
    left, top = random.uniform(0, 1 - share, 2)
    return image.resize(image.size, box=tuple(np.array([left, top, left + share, top + share]) * (image.size * 2)))


def stain(image, random):
    """Each channel's optical density, scaled by up to 30%."""
    return Image.fromarray(np.uint8(255 * (np.asarray(image) / 255) ** random.uniform(0.7, 1.3, 3)))


ALTERATIONS = {
    "JPEG quality 30": lambda image, random: Image.open(io.BytesIO(jpeg(image, 30))),
    "half the size": lambda image, random: image.resize((image.width // 2, image.height // 2)),
    "30% brighter": lambda image, random: ImageEnhance.Brightness(image).enhance(1.3),
    "stain jitter": stain,
    "flip or quarter turn": lambda image, random: image.transpose(Image.Transpose(random.integers(7))),
    "free turn": lambda image, random: image.rotate(random.uniform(0, 360), Image.Resampling.BILINEAR),
    "crop to 90% of the side": lambda image, random: crop(image, 0.9, random),
    "crop to 80%": lambda image, random: crop(image, 0.8, random),
    "crop to 70%": lambda image, random: crop(image, 0.7, random),
}


def cohort_of(files):
    """Content alone, in the order given."""
    ids = np.array([hash_bytes(file.read_bytes()) for file in files], dtype=np.uint64)
    rows, blank = np.arange(len(files)), np.full(len(files), "")
    volumes = ".nii" in files[0].suffixes
    return Cohort(
        ids, np.full_like(rows, -1), (), blank, blank, lambda row: files[row].read_bytes(), rows, volumes=volumes
    )


def read_table(data):
    table = pd.read_csv(data / "metadata.csv", dtype=str)
    cohort = cohort_of([data / name for name in table.file_name])
    return table.assign(unit=find_copies(cohort)), cohort


def groups(data, column):
    """Pairs within a unit that the table's column gives to different patients, lesions or slides."""
    table, _ = read_table(data)
    report_groups(table, column)


def report_groups(table, column):
    pairs = table.merge(table, on="unit").query("file_name_x < file_name_y")
    across = pairs[pairs[f"{column}_x"] != pairs[f"{column}_y"]]
    print(f"{len(table)} samples, {len(pairs)} pairs, {len(across)} across {column}s")
    print(f"largest unit: {table.unit.value_counts().max()}")
    for pair in across.head(20).itertuples():
        print(" ", pair.file_name_x, pair.file_name_y)


def answers(data):
    """Recall against the table's `original` and `is_copy` columns. The method was developed on the even originals."""
    table, cohort = read_table(data)
    is_copy, prints = (table.is_copy == "1").to_numpy(), fingerprints(cohort)
    copies = table[is_copy].assign(stored=resembles(prints[is_copy], prints[~is_copy]))
    copies["joined"] = copies.unit == copies.original.map(table[~is_copy].set_index("original").unit)
    for parity, part in copies.groupby(copies.original.str[-1].astype(int) % 2):
        found = f"{part.joined.sum()} of {len(part)} joined, {part.stored.sum()} known from fingerprints alone"
        print(f"{('even', 'odd')[parity]} originals: {found}")
    report_groups(table, "lesion")


def altered(data, scratch, each=50):
    """Recall by kind, with one altered copy of each of 450 images."""
    random = np.random.default_rng(0)
    kinds = np.repeat(list(ALTERATIONS), each)
    originals = random.permutation(sorted(data.glob("*/*.*")))[: len(kinds)].tolist()
    files = [scratch / f"{number}.jpg" for number in range(len(kinds))]
    for original, kind, file in zip(originals, kinds, files, strict=True):
        file.write_bytes(jpeg(ALTERATIONS[kind](Image.open(original).convert("RGB"), random)))
    cohort = cohort_of(originals + files)
    joined = np.equal(*np.split(find_copies(cohort), 2))
    stored = resembles(*np.split(fingerprints(cohort), 2)[::-1])
    for kind in ALTERATIONS:
        print(f"{kind}: {joined[kinds == kind].mean():.0%}; from fingerprints alone {stored[kinds == kind].mean():.0%}")


def write_mosaics(data, folder, count):
    """Distinct 150 px images, each of four random ones. Every twentieth is a freely turned copy of the one before."""
    random = np.random.default_rng(0)
    tiles = [Image.open(file).convert("RGB").resize((75, 75)) for file in sorted(data.glob("*/*.*"))]
    files, image = [folder / f"{number}.jpg" for number in range(count)], Image.new("RGB", (150, 150))
    for number, file in enumerate(files):
        if number % 20 == 19:
            image = ALTERATIONS["free turn"](image, random)
        else:
            for corner in ((0, 0), (0, 75), (75, 0), (75, 75)):
                image.paste(tiles[random.integers(len(tiles))].transpose(Image.Transpose(random.integers(7))), corner)
        file.write_bytes(jpeg(image))
    return files


def times(data, scratch, count):
    cohort = cohort_of(write_mosaics(data, scratch, count + 20))
    most = cohort.take(np.arange(count))
    for name, opened in (("first opening", most), ("second opening", most), ("with 20 more", cohort)):
        began = time.perf_counter(), time.process_time()
        units = find_copies(opened)
        wall, processor = time.perf_counter() - began[0], time.process_time() - began[1]
        print(f"{count} images, {name}: {wall:.1f} s ({processor:.1f} s of processor time)", flush=True)
    joined = units[18::20] == units[19::20]
    print(f"{joined.mean():.1%} of the copies joined; {len(units) - len(set(units)) - joined.sum()} other joins")
    print(f"peak memory: {peak_megabytes():.0f} MB, of which {IMPORTED:.0f} MB for the libraries")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["answers", "groups", "altered", "times"])
    parser.add_argument("data", type=Path, help="class folders; `answers` and `groups` read its metadata.csv")
    parser.add_argument("--column", default="patient", help="for `groups`")
    parser.add_argument("--counts", type=int, nargs="+", default=[5_000, 50_000], help="for `times`; multiples of 20")
    flags = parser.parse_args()
    for count in flags.counts if flags.part == "times" else [None]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SOUP_HUB_CACHE"] = scratch
            match flags.part:
                case "answers":
                    answers(flags.data)
                case "groups":
                    groups(flags.data, flags.column)
                case "altered":
                    altered(flags.data, Path(scratch))
                case "times":
                    times(flags.data, Path(scratch), count)


if __name__ == "__main__":
    main()
