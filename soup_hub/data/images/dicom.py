"""DICOM through pydicom: an image's pixels, a series as a volume, and the few tags that are ever read."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from soup_hub.data.images.nifti import MAX_VOXELS, require_nibabel
from soup_hub.data.naming import fold
from soup_hub.errors import SoupError

PATIENT, STUDY, SERIES, INSTANCE = "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"
# Only these may be the label, since a class's name is published.
IMPERSONAL = ("Modality", "Manufacturer", "ManufacturerModelName", "BodyPartExamined", "ViewPosition", "PatientSex")
TAGS = (PATIENT, STUDY, SERIES, INSTANCE, *IMPERSONAL, "InstitutionName", "PatientAge")
HEADER_BYTES = 132

Tags = dict[str, str]


def is_dicom(content: bytes) -> bool:
    return content[HEADER_BYTES - 4 : HEADER_BYTES] == b"DICM"


def _libraries() -> Any:
    try:
        import pydicom
    except ImportError as error:
        raise SoupError('Reading DICOM needs pydicom and its decoders: pip install ".[dicom]"') from error
    return pydicom


def read_tags(file: Path | io.BytesIO) -> Tags | None:
    """None for an object without pixels, such as a report or a DICOMDIR. A damaged one is named when it is decoded."""
    reader = _libraries().dcmread
    try:
        header = reader(file, stop_before_pixels=True, specific_tags=[*TAGS, "Rows"])
        tags = {name: str(header.get(name) or "").strip() for name in TAGS}
        is_image = "Rows" in header or "Image Storage" in header.file_meta.MediaStorageSOPClassUID.name
    except Exception:  # pydicom fails on damage with errors of any type
        return dict.fromkeys(TAGS, "")
    if (age := tags["PatientAge"])[:-1].isdigit():  # as in 045Y and 006M
        tags["PatientAge"] = f"{int(age[:-1]) / {'M': 12, 'W': 52, 'D': 365}.get(age[-1], 1):.3g}"
    return tags if is_image else None


class Slice:
    """One image."""

    def __init__(self, content: bytes) -> None:
        self._file = file = _libraries().dcmread(io.BytesIO(content))
        if "Rows" not in file:
            raise SoupError("it is DICOM without an image")
        if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
            raise SoupError(f"it has {frames} frames; save the one to use as a file of its own, or use a 3D model")
        for groups in (
            *file.get("SharedFunctionalGroupsSequence", ()),
            *file.get("PerFrameFunctionalGroupsSequence", ()),
        ):
            for item in (*groups.get("PixelValueTransformationSequence", ()), *groups.get("FrameVOILUTSequence", ())):
                file.update(item)  # an enhanced file keeps its rescaling and its window there
        self.size = int(file.Columns), int(file.Rows)
        self.is_inverted = file.PhotometricInterpretation == "MONOCHROME1"
        self._is_grey = file.PhotometricInterpretation.startswith("MONOCHROME")
        # A screenshot of a scan has the scan's modality, and no Hounsfield units.
        self.is_ct = file.get("Modality") == "CT" and self._is_grey and file.BitsStored > 8

    @property
    def _has_window(self) -> bool:
        return bool(self._file.get("VOILUTSequence")) or bool(np.all(self._file.get("WindowWidth") or 0))

    @property
    def depth(self) -> Literal["ct", "integer", "floating"] | None:
        """What its values are, unless the file itself says how they become 8 bits."""
        if self.is_ct:
            return "ct"
        if not self._is_grey or self._has_window:
            return None
        if self._is_rescaled or "BitsStored" not in self._file:
            return "floating"
        return "integer" if self._file.BitsStored != 8 or self._file.PixelRepresentation else None

    @property
    def _is_rescaled(self) -> bool:
        file = self._file
        return "ModalityLUTSequence" in file or (file.get("RescaleSlope") or 1, file.get("RescaleIntercept") or 0) != (
            1,
            0,
        )

    def pixels(self) -> NDArray[Any]:
        """(H, W) or (H, W, 3): 8 bits as they are shown, or values of its `depth`. CT's are Hounsfield units."""
        from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

        file, stored = self._file, self._file.pixel_array  # pydicom turns YBR into RGB
        if file.PhotometricInterpretation == "PALETTE COLOR":
            colours = apply_color_lut(stored, file)[..., :3]
            is_deep = colours.max() > 255  # some 8-bit tables say that they have 16 bits
            return _bytes(colours / (65535 if is_deep else 255))
        if not self._is_grey:
            return _bytes(stored / (2**file.BitsStored - 1))
        bits, values = file.get("BitsStored", 0), apply_modality_lut(stored, file) if self._is_rescaled else stored
        ends = np.array([0, 2**bits - 1]) - file.get("PixelRepresentation", 0) * 2**bits // 2
        low, high = np.sort(apply_modality_lut(ends, file)) if self._is_rescaled else ends
        if self._has_window and not self.is_ct:
            shown, (black, white) = apply_voi_lut(values, file), (low, high)
            if file.get("VOILUTSequence"):
                black, white = 0, 2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1
            elif file.get("ModalityLUTSequence"):
                black, white = 0, 2 ** file.ModalityLUTSequence[0].LUTDescriptor[2] - 1
            shades = (shown - float(black)) / (float(white) - float(black))
            return _bytes(1 - shades if self.is_inverted else shades)
        if self.depth is None:
            return 255 - values if self.is_inverted else values
        return values.astype(np.promote_types(stored.dtype, np.uint16) if self.depth == "integer" else np.float32)


def through_windows(units: NDArray[Any], windows: Sequence[tuple[float, float]]) -> NDArray[np.uint8]:
    """(H, W, windows), by the standard's linear function."""
    from pydicom import Dataset
    from pydicom.pixels import apply_windowing

    window = Dataset()
    window.update({"PhotometricInterpretation": "MONOCHROME2", "BitsStored": 8, "PixelRepresentation": 0})
    window.WindowCenter, window.WindowWidth = (list(each) for each in zip(*windows, strict=True))
    return np.dstack([_bytes(apply_windowing(units, window, index) / 255) for index in range(len(windows))])


def _bytes(shades: NDArray[Any]) -> NDArray[np.uint8]:
    return np.rint(shades.clip(0, 1) * 255).astype(np.uint8)


def series_as_nifti(files: Sequence[Path]) -> bytes:
    """highdicom sorts the slices by their places, and refuses gaps, repeats and mixed directions."""
    reader, nibabel = _libraries().dcmread, require_nibabel()
    import highdicom

    first = reader(files[0], stop_before_pixels=True)
    frames = int(first.get("NumberOfFrames") or 1)
    if len(files) * frames * first.Rows * first.Columns > MAX_VOXELS:
        raise SoupError(f"its series is over the limit of {MAX_VOXELS:,} voxels; resample it, and save it as NIfTI")
    if (len(files) > 1) == (frames > 1):
        raise SoupError(f"its series has {len(files)} files of {frames} frames, so it is not one 3D volume")
    how: dict[str, Any] = {"dtype": np.float32, "apply_voi_transform": False}
    try:
        if frames > 1:
            volume = highdicom.imread(files[0]).get_volume(**how)
        else:
            volume = highdicom.get_volume_from_series([reader(file) for file in files], **how)
    except (ValueError, RuntimeError, AttributeError, TypeError) as error:
        raise SoupError(
            f"its series is not one evenly spaced stack of slices ({str(error).rstrip('.')}); "
            "take out any localiser or second echo, and restore any missing slice"
        ) from error
    affine = np.diag([-1, -1, 1, 1]) @ volume.affine  # DICOM's axes point left and back, and NIfTI's right and forward
    return bytes(nibabel.Nifti1Image(volume.array, affine).to_bytes())


def tag_columns(rows: Sequence[Tags | None]) -> dict[str, NDArray[np.str_]]:
    """By folded name. There are none unless a sample is DICOM."""
    names = TAGS if any(rows) else ()
    return {fold(name): np.array([row[name] if row else "" for row in rows], dtype=str) for name in names}
