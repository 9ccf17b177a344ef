"""A page of the most confident mistakes. It shows pictures, file names and patients, so it stays local."""

import base64
import io
import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from soup_hub.data.cohort import Cohort
from soup_hub.data.images.decoding import decode_image
from soup_hub.data.inputs import EvalSet
from soup_hub.errors import SoupError
from soup_hub.report.markdown import render_html
from soup_hub.report.wording import percent, plural
from soup_hub.store.config import Preprocessing
from soup_hub.store.disk import real_path, write_bytes
from soup_hub.tasks import task_of

SHOWN = 60
_SIDE = 256  # pixels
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
    file: Path, cohort: Cohort, probabilities: NDArray, preprocessing: Preprocessing, caption: str, predicted: NDArray
) -> None:
    """`probabilities` are (N, C) on `cohort`. `preprocessing` must hold the intensity scale of any deep images."""
    task = task_of(cohort)
    called, labels = (task.names(each, cohort.label_names) for each in (predicted, cohort.labels))
    if task.exclusive:
        given, own = (probabilities[np.arange(len(cohort)), each] for each in (predicted, cohort.labels))
        wrong = np.flatnonzero(predicted != cohort.labels)
        rows = wrong[
            np.lexsort([own[wrong], -given[wrong], -abs(predicted - cohort.labels)[wrong] * (task.name == "ordinal")])
        ][:SHOWN]
    else:  # by the loss
        differs = (predicted != cohort.labels) & ((cohort.labels >= 0) | (cohort.labels.ndim == 1))
        wrong = np.flatnonzero(differs.reshape(len(cohort), -1).any(axis=1))
        rows = wrong[np.argsort(-task.losses(task.logits(probabilities), cohort.labels)[wrong])][:SHOWN]
    mistakes = [
        {
            "picture": _encoded(_picture(cohort.take([row]), preprocessing)),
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


def _picture(sample: Cohort, preprocessing: Preprocessing) -> Image.Image:
    if not sample.volumes:
        return ImageOps.contain(decode_image(sample.read(0), preprocessing.intensity_scale), (_SIDE, _SIDE))
    voxels = EvalSet(sample, preprocessing).batch([0])[0, 0].numpy()
    low, high = np.quantile(voxels, [0.005, 0.995])
    low, high = (low, high) if high > low else (voxels.min(), voxels.max() + 1e-6)
    shades = ((voxels - low) / (high - low)).clip(0, 1) * 255
    picture = Image.new("L", (3 * _SIDE, _SIDE))
    for axis in range(3):
        middle = np.rot90(shades.take(shades.shape[axis] // 2, axis)).round().astype(np.uint8)
        picture.paste(ImageOps.pad(Image.fromarray(middle), (_SIDE, _SIDE)), (axis * _SIDE, 0))
    return picture


def _encoded(picture: Image.Image) -> str:
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=90, subsampling=0)
    return base64.b64encode(stream.getvalue()).decode()
