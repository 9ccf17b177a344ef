"""The patients of DICOM files, whose ids anonymisation may have made all alike or all different."""

import logging
from collections.abc import Callable

from soup_hub.data.columns import PEOPLE, Columns, choices, distinct, group_kind, refines, summary
from soup_hub.data.images.dicom import PATIENT, SERIES, STUDY
from soup_hub.data.naming import fold, is_placeholder

log = logging.getLogger("soup_hub")

Reading = tuple[str | None, str | None]  # a column, or else a pattern


def dicom_patients(tags: Columns, columns: Columns, otherwise: Callable[[], Reading]) -> Reading:
    """A table's patients win, then `PatientID`. `otherwise` finds those of any other data."""
    ids = tags[fold(PATIENT)]
    count, scans = len(distinct(ids)), [fold(name) for name in (STUDY, SERIES)]
    if any(group_kind(name) in PEOPLE for name in columns):
        return otherwise()
    shared = {name: tags[name] for name in scans if 1 < len(distinct(tags[name])) < len(ids)}
    if any(map(is_placeholder, ids.tolist())):
        fault = "is blank in some files"
    elif count < 2:
        fault = "is the same in every file"
    elif not all(refines(values, ids) for values in shared.values()):
        fault = "differs between the files of one study or series"
    elif count < len(ids):
        return fold(PATIENT), None
    else:
        fault = None
    if any(found := otherwise()):
        return found
    if fault is None:  # which the card then says, as it does of any split by image
        log.warning(
            "Every sample has another PatientID, as after anonymising file by file, so the split is by image. "
            "If those are the real patients, pass --group-column PatientID."
        )
        return found
    readings = {("--group-column", name): summary(values, "groups") for name, values in shared.items()}
    raise choices(
        f"PatientID {fault}, as after anonymisation, so it does not tell the patients apart. A table can name them.",
        readings | {("--group-column", "none"): "every image is of another patient"},
    )
