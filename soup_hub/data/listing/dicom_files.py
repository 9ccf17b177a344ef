"""Which of a folder's files are DICOM images, and which of those make up one series."""

import logging
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from soup_hub.data.images.dicom import (
    HEADER_BYTES,
    INSTANCE,
    PATIENT,
    SERIES,
    STUDY,
    Tags,
    is_dicom,
    read_tags,
    series_as_nifti,
)
from soup_hub.data.listing import Parts
from soup_hub.data.listing.sample_files import (
    DICOM_SUFFIXES,
    is_sample,
    masks_among,
    read_file,
    read_start,
    skip_note,
    stem,
)
from soup_hub.progress import bar

log = logging.getLogger("soup_hub")


@dataclass(frozen=True)
class DicomFiles:
    """By sample. A series goes by the name of its first file."""

    tags: Mapping[Parts, Tags] = field(default_factory=dict)
    slices: Mapping[Parts, Sequence[Parts]] = field(default_factory=dict)  # of each series, if those are the samples

    @classmethod
    def among(cls, root: Path, files: Sequence[Parts], *, series: bool) -> Self:
        """Without those that have been exported as images of the same names.
        Beside more images than there are of them, files without a suffix do not count.
        """
        images = {parts for parts in files if is_sample(parts[-1])}
        others = [parts for parts in files if parts not in images]
        named = [parts for parts in others if parts[-1].lower().endswith(DICOM_SUFFIXES)]
        images -= masks_among([*images, *named]) if named else set()
        bare = [parts for parts in others if holds_dicom(root.joinpath(*parts))] if len(others) > len(images) else []
        exported = {stem(parts[-1]) for parts in images}
        found = sorted({*named, *(bare if len(bare) > len(images) else ())})
        if twins := [parts for parts in found if stem(parts[-1]) in exported]:
            log.warning("%s", skip_note(["/".join(parts) for parts in twins], "of DICOM, for images of the same names"))
        found = [parts for parts in found if stem(parts[-1]) not in exported]
        return cls.of(root, found, series=series)

    @classmethod
    def of(cls, root: Path, files: Sequence[Parts], *, series: bool) -> Self:
        read = {parts: read_tags(root.joinpath(*parts)) for parts in bar(files, desc="Reading DICOM", unit="file")}
        tags = {parts: each for parts, each in read.items() if each is not None}
        if not series:
            return cls(tags)
        by_series = defaultdict(list)
        for parts, each in tags.items():  # anonymisation may give all series one UID, so folders stay apart too
            by_series[parts[:-1], each[SERIES]].append(parts)
        slices = {members[0]: members for members in by_series.values()}
        return cls({first: tags[first] for first in slices}, slices)

    def files_of(self, sample: Parts) -> Sequence[Parts]:
        return self.slices.get(sample, [sample])

    def aliases(self) -> dict[Parts, list[Parts]]:
        """What else a table may call each sample: by its UID, and a series by any of its files or by its folder."""
        return {
            sample: [(tags[SERIES],), sample[:-1], *self.slices[sample]] if self.slices else [(tags[INSTANCE],)]
            for sample, tags in self.tags.items()
        }

    def keys(self, sample: Parts) -> Tags:
        """By which a table of patients, studies or series can be joined."""
        return {f"DICOM {name}": self.tags[sample][name] for name in (SERIES, STUDY, PATIENT) if sample in self.tags}

    def read(self, root: Path, sample: Parts) -> bytes:
        if sample in self.slices:
            return series_as_nifti([root.joinpath(*parts) for parts in self.slices[sample]])
        return read_file(root.joinpath(*sample))


def holds_dicom(file: str | Path) -> bool:
    return os.path.isfile(file) and is_dicom(read_start(Path(file), HEADER_BYTES))  # noqa: PTH113 (it may be any text)
