"""A page of the most confident mistakes. It shows pictures, file names and patients, so it stays local."""

import base64
import io
import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from soup_hub.data.cohort import Cohort
from soup_hub.errors import SoupError
from soup_hub.report.markdown import render_html
from soup_hub.report.pictures import SIDE, heat_picture, picture
from soup_hub.report.wording import percent, plural
from soup_hub.scoring.heat_maps import Heat, HeatMaps, NoHeatMaps
from soup_hub.sources.ingredients import Ingredient
from soup_hub.store.config import Preprocessing
from soup_hub.store.disk import real_path, write_bytes
from soup_hub.tasks import task_of

SHOWN = 60
_MARK = b"<!doctype html>\n<!-- soup_hub: mistakes -->"
_OUTDATED = b'<p class="wrong"><b>These are the mistakes of an earlier soup.</b> --mistakes draws the page again.</p>\n'

log = logging.getLogger("soup_hub")


def is_page(file: Path) -> bool:
    if file.suffix.lower() != ".html" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(_MARK)) == _MARK


def outdated(page: Path) -> bytes:
    """The page, with a first line which says that its model has been replaced."""
    log.warning("%s shows an earlier soup's mistakes, and now says so. --mistakes draws it again.", page)
    content = page.read_bytes()
    return content if _OUTDATED in content else content.replace(b"<h1>", _OUTDATED + b"<h1>", 1)


def check_page(file: Path) -> None:
    """No push takes a file that ends in .html, wherever it lies."""
    if file.suffix.lower() != ".html" or real_path(file).is_dir():
        raise SoupError(f"--mistakes names a file that ends in .html, which {file} is not.")
    if file.is_file() and file.stat().st_size and not is_page(file):
        raise SoupError(f"{file} holds something other than a page of mistakes. Choose another --mistakes file.")


def write_mistakes(
    file: Path,
    cohort: Cohort,
    probabilities: NDArray,
    preprocessing: Preprocessing,
    caption: str,
    predicted: NDArray,
    models: Mapping[Ingredient, NDArray[np.bool_] | bool] = {},
) -> None:
    """`probabilities` are (N, C) on `cohort`. `preprocessing` must hold the intensity scale of any deep images.

    `models` say which of the samples each has scored, for their heat maps.
    """
    task = task_of(cohort)
    called, labels = (task.names(each, cohort.label_names) for each in (predicted, cohort.labels))
    if task.exclusive:
        given, own = (probabilities[np.arange(len(cohort)), each] for each in (predicted, cohort.labels))
        wrong = np.flatnonzero(predicted != cohort.labels)
        rows = wrong[np.lexsort([own[wrong], -given[wrong], -abs(predicted - cohort.labels)[wrong] * task.ordered])][
            :SHOWN
        ]
    else:  # by the loss
        differs = (predicted != cohort.labels) & ((cohort.labels >= 0) | (cohort.labels.ndim == 1))
        wrong = np.flatnonzero(differs.reshape(len(cohort), -1).any(axis=1))
        rows = wrong[np.argsort(-task.losses(task.logits(probabilities), cohort.labels)[wrong])][:SHOWN]
    heats = _heats(models, cohort, rows, task.explained(probabilities, predicted))
    mistakes = [
        {
            "picture": _encoded(picture(cohort.take([row]), preprocessing)),
            "heat": _encoded(heat_picture(cohort.take([row]), heats[row])) if row in heats else None,
            "file": cohort.names[row],
            "group": None if cohort.groups is None else cohort.groups[row],
            "label": labels[row],
            "predicted": called[row],
            "confidence": percent(given[row]) if task.exclusive else None,
            "own": percent(own[row]) if task.exclusive else None,
        }
        for row in rows
    ]
    page = render_html(
        "mistakes.html.jinja",
        mistakes=mistakes,
        total=plural(len(wrong), "mistake"),
        more=len(wrong) > SHOWN,
        cohort=cohort,
        caption=caption,
    )
    check_page(file)  # again, as scoring takes a while
    write_bytes(file, _MARK + b"\n" + page.encode())


def _heats(
    models: Mapping[Ingredient, NDArray[np.bool_] | bool], cohort: Cohort, rows: NDArray, weights: NDArray
) -> dict[int, list[Heat]]:
    heats = defaultdict(list)
    for model, scored in models.items():
        if len(own := rows[np.broadcast_to(scored, len(cohort))[rows]]):
            try:
                maps = HeatMaps(model, cohort, cohort.label_names).of(cohort.take(own), weights[own])
                for row, heat in zip(own, maps, strict=True):
                    heats[row].append(heat)
            except NoHeatMaps as error:
                log.warning("%s", error)
    return heats


def _encoded(image: Image.Image) -> str:
    stream = io.BytesIO()
    ImageOps.contain(image, (3 * SIDE, SIDE)).save(stream, "JPEG", quality=90, subsampling=0)
    return base64.b64encode(stream.getvalue()).decode()
