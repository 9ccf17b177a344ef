"""The value that counts as white in images of more than 8 bits. No odd pixel or odd image has a say in it."""

import logging
import math
from collections.abc import Sequence
from typing import get_args

import numpy as np

from soup_hub.data.cohort import Cohort
from soup_hub.data.columns import choices
from soup_hub.data.images.decoding import (
    SCALE_TOLERANCE,
    Depth,
    Raster,
    decode_with_notes,
    depth_of,
    read_image,
    scale_for,
)
from soup_hub.data.images.scanning import decode_all, names_by_note, scan
from soup_hub.data.naming import TRAIN
from soup_hub.errors import SoupError, first_few
from soup_hub.options.shared import WINDOWS, Windows
from soup_hub.store.config import IntensityScale, Preprocessing

log = logging.getLogger("soup_hub")

# Images. Rows are in the order of their hashes, so the first are a fair draw.
_MEASURED, _SPOT_CHECKED = 1000, 64
_ODD, _MANY = 0.05, 10  # the share of the brightest images that may be clipped, if there are so many


def fit_preprocessing(cohort: Cohort, preprocessing: Preprocessing) -> Preprocessing:
    """Fill in the scales that the cohort's deep images need, from its train split if that has such images.

    Faulty files are left for the decoding pass.
    """
    if cohort.volumes:
        return _with_windows(preprocessing, cohort.roles.windows, most=1)
    depths: dict[int, str | None] = {}
    scan(cohort, range(len(cohort)), depth_of, depths.__setitem__, "Reading headers")
    has_ct, given = "ct" in depths.values(), cohort.roles.windows
    if has_ct and not (given or preprocessing.intensity_scale.windows):
        readings = {("--window", name): f"centre {centre}, width {width}" for name, (centre, width) in WINDOWS.items()}
        raise choices("CT has more shades than a model can see. Three windows make three channels.", readings)
    if given and not (has_ct or preprocessing.intensity_scale.windows):
        raise SoupError("--window is for CT in DICOM files, and the data holds none. Leave it out.")
    preprocessing = _with_windows(preprocessing, given, most=preprocessing.input_size[0])
    scale = preprocessing.intensity_scale
    for depth in get_args(Depth):
        rows = sorted(row for row, found in depths.items() if found == depth)
        if stored := getattr(scale, depth):
            _compare(_peaks(cohort, rows[:_SPOT_CHECKED]), stored)
        elif peaks := _peaks(cohort, ([row for row in rows if cohort.splits[row] == TRAIN] or rows)[:_MEASURED]):
            odd = math.ceil(_ODD * len(peaks)) if len(peaks) >= _MANY else 0
            scale = scale.model_copy(update={depth: scale_for(depth, peaks[-1 - odd])})
            log.info("%d images have more than 8 bits; %g counts as white.", len(rows), getattr(scale, depth))
    return preprocessing.model_copy(update={"intensity_scale": scale})


def fit_scale(cohort: Cohort) -> IntensityScale:
    """For a model that is yet to be described."""
    return fit_preprocessing(cohort, Preprocessing(input_size=(3, 1, 1), mean=(0,), std=(1,))).intensity_scale


def _with_windows(preprocessing: Preprocessing, given: Windows, most: int) -> Preprocessing:
    stored = preprocessing.intensity_scale.windows
    if given and stored not in ((), given):
        flags = " ".join(f"--window {centre:g},{width:g}" for centre, width in stored)
        raise SoupError(f"The model was trained with {flags}. Leave out --window.")
    if len(given) > most:
        raise SoupError("This model takes one channel, so it takes one --window.")
    scale = preprocessing.intensity_scale.model_copy(update={"windows": stored or given})
    return preprocessing.model_copy(update={"intensity_scale": scale})


def check_scale(cohort: Cohort, scale: IntensityScale) -> None:
    """NaN and out-of-range pixels show only when the scale is applied, which for test data would be after training."""
    if not (scale.integer or scale.floating):
        return
    rows = range(len(cohort))
    notes = decode_all(cohort, rows, lambda content: decode_with_notes(content, scale)[1], "Checking intensities")
    for note, names in names_by_note(cohort, enumerate(notes)).items():
        log.warning("%s: %s.", note, first_few(names, 20))


def _peaks(cohort: Cohort, rows: Sequence[int]) -> list[float]:
    """In rising order."""
    peaks: dict[int, float] = {}
    scan(cohort, rows, _peak, peaks.__setitem__, "Measuring intensities")
    return sorted(peaks.values())


def _peak(content: bytes) -> float:
    """A finding may be small, but a faulty pixel is alone, and a burned-in mark has the format's largest value."""
    if not isinstance(image := read_image(content), Raster):
        return 0
    values = np.nan_to_num(image.values, posinf=0, neginf=0)
    if values.dtype.kind in "iu":
        unsaturated = np.where(values == np.iinfo(values.dtype).max, 0, values)
        values = unsaturated if unsaturated.any() else values
    rows = np.minimum(values[1:], values[:-1])
    spots = np.minimum(rows[:, 1:], rows[:, :-1])  # of 2 x 2 pixels
    return max(float(spots.max(initial=0)), Raster(values).usual_range[1])


def _compare(peaks: Sequence[float], white: float) -> None:
    """Odd images are clipped, but images of another bit depth would all be blank."""
    if not peaks:
        return
    if (typical := peaks[(len(peaks) - 1) // 2]) > (1 + SCALE_TOLERANCE) * white:
        raise SoupError(
            f"Most of these images reach {typical:g} or more, but the model's intensity scale ends at {white:g}. "
            "Rescale them to the bit depth of its training data."
        )
    if peaks[-1] < white / 8:
        log.warning(
            "The model takes %g for white, but these images reach only about %g, so it sees them nearly black. "
            "If they have another bit depth than its training data, rescale them.",
            *(white, peaks[-1]),
        )
