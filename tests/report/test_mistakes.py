import base64
import html
import io
import re
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image

from soup_hub import SoupError
from soup_hub.data.open_data import read_cohort
from soup_hub.report.mistakes import write_mistakes
from soup_hub.store.config import IntensityScale, Preprocessing

DEEP = Preprocessing(input_size=(3, 8, 8), mean=(0,), std=(1,), intensity_scale=IntensityScale(integer=4000))


def cohort_of(folder, suffix, save):
    for number in range(4):
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        save(folder / "ab"[number % 2] / f"{number}{suffix}", number)
    cohort = read_cohort(folder)
    return cohort.take(np.argsort([name[2] for name in cohort.names]))


def pictures(page):
    found = re.findall(r'base64,([^"]+)', page.read_text())
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


def test_deep_images_are_shown_from_the_most_confident_down_under_names_that_stay_text(tmp_path):
    cohort = cohort_of(
        tmp_path / "data", ".tif", lambda file, n: tifffile.imwrite(file, np.full((9, 9), 1000 * n, "u2"))
    )
    names = np.array(["right", '"><script>x</script>', "caf\udce9 &amp;", "{{ 7 * 7 }}"])
    scores, page = np.array([[0.9, 0.1], [0.6, 0.4], [0.01, 0.99], [0.8, 0.2]]), tmp_path / "page.html"
    write_mistakes(page, replace(cohort, names=names), scores, DEEP, "test split", scores.argmax(axis=1))
    shown = list(map(html.unescape, re.findall("<small>(.*?)</small>", page.read_text())))
    assert shown == ["caf\\xe9 &amp;", "{{ 7 * 7 }}", '"><script>x</script>']
    assert "<script" not in page.read_text()
    assert [each.mean() for each in pictures(page)] == pytest.approx([128, 191, 64], abs=1)

    write_mistakes(page, cohort, np.eye(2)[cohort.labels], DEEP, "test split", np.eye(2)[cohort.labels].argmax(axis=1))
    assert "0 mistakes" in page.read_text()
    page.write_text("<p>mine</p>")
    with pytest.raises(SoupError, match="holds something other"):
        write_mistakes(page, cohort, scores, DEEP, "test split", scores.argmax(axis=1))


def test_a_volume_is_shown_by_three_slices_with_its_top_up(tmp_path):
    def save(file, number):
        nibabel.save(nibabel.Nifti1Image(np.tile(np.arange(8, dtype="f4") + number, (8, 8, 1)), np.eye(4)), file)

    cohort, page = cohort_of(tmp_path / "data", ".nii", save), tmp_path / "page.html"
    volumes = Preprocessing(input_size=(1, 8, 8, 8), mean=(0,), std=(1,), volume_normalization="z-score")
    write_mistakes(page, cohort, np.eye(2)[[1, 1, 0, 1]], volumes, "test split", np.eye(2)[[1, 1, 0, 1]].argmax(axis=1))
    (picture,) = pictures(page)
    sagittal, coronal, axial = np.split(picture, 3, axis=1)
    assert min(sagittal[0].mean(), coronal[0].mean()) > 240 > 15 > sagittal[-1].mean()
    assert axial.mean() == pytest.approx(255 * 4 / 7, abs=2)
