"""DICOM as archives hold it: pixels, patients, tables and series."""

import io
import re
import shutil
from pathlib import Path

import datasets
import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.pixels import set_pixel_data

import soup_hub
from soup_hub import SoupError
from soup_hub.data.images.decoding import decode_image
from soup_hub.data.images.nifti import read_volume
from soup_hub.data.open_data import read_cohort
from soup_hub.options.data import InspectOptions
from soup_hub.store.config import IntensityScale
from tests.digits import quick_train
from tests.tasks.cases import CASES

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"  # those that it ships
SHADES = np.random.default_rng(0).integers(256, size=(40, 48), dtype=np.uint8)
CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}


def fixed_uid(*parts):
    """A split follows the files' bytes, so a random UID would give each run of a test other patients."""
    return uid.generate_uid(entropy_srcs=[repr(parts)])


def dicom(pixels, file=None, kind=None, bits=None, syntax=None, **tags):
    made = pydicom.Dataset()
    kind = kind or ("RGB" if pixels.ndim == 3 else "MONOCHROME2")
    set_pixel_data(made, np.ascontiguousarray(pixels), kind, bits or 8 * pixels.itemsize)
    made.SOPClassUID = uid.CTImageStorage if tags.get("Modality") == "CT" else uid.SecondaryCaptureImageStorage
    made.SOPInstanceUID = fixed_uid(pixels.tobytes(), tags, file and file.name)
    made.update(tags)
    if syntax:
        made.compress(syntax, generate_instance_uid=False)
    made.save_as(stream := io.BytesIO(), enforce_file_format=True)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(stream.getvalue())
    return stream.getvalue()


def shown(content, **scale):
    return np.asarray(decode_image(content, IntensityScale(**scale))).astype(int)


def deep(factor):
    return np.rint(SHADES * float(factor)).astype(np.uint16)


def rescaling():
    groups, item = pydicom.Dataset(), pydicom.Dataset()
    item.RescaleSlope, item.RescaleIntercept, groups.PixelValueTransformationSequence = 1, -1024, [item]
    return groups


GREYS = {
    "plain": lambda: dicom(SHADES),
    "run lengths": lambda: dicom(SHADES, syntax=uid.RLELossless),
    "JPEG 2000": lambda: dicom(SHADES, syntax=uid.JPEG2000Lossless),
    "inverted": lambda: dicom(255 - SHADES, kind="MONOCHROME1"),
    "12 bits": lambda: dicom(deep(4095 / 255), bits=12),
    "12 bits, inverted": lambda: dicom(4095 - deep(4095 / 255), kind="MONOCHROME1", bits=12),
    "window": lambda: dicom(deep(1) + 1000, WindowCenter=1128, WindowWidth=256),
    "window, inverted": lambda: dicom(1255 - deep(1), kind="MONOCHROME1", WindowCenter=1128, WindowWidth=256),
    "window, rescaled": lambda: dicom(
        deep(2), RescaleSlope=0.5, RescaleIntercept=-9, WindowCenter=119, WindowWidth=256
    ),
    "no window after all": lambda: dicom(
        SHADES, WindowCenter=0, WindowWidth=0, RescaleSlope=None, RescaleIntercept=None
    ),
    "12 bits in 16, inverted": lambda: dicom(4095 - deep(4095 / 255), kind="MONOCHROME1"),
    "enhanced CT": lambda: dicom(deep(1) + 1024, Modality="CT", SharedFunctionalGroupsSequence=[rescaling()]),
    "CT": lambda: dicom(deep(1) + 1024, WindowCenter=0, WindowWidth=9, **CT),
}


@pytest.mark.parametrize("kind", GREYS)
def test_every_way_to_store_an_image_shows_the_same(kind):
    assert (shown(GREYS[kind](), integer=4095, windows=((128, 256),)) == SHADES[..., None]).all()


def test_three_windows_make_three_channels():
    content = dicom(np.array([[24, 1064, 1424]], dtype=np.uint16), **CT)  # air, water with 40, and bone with 400
    found = shown(content, windows=((-600, 1500), (40, 400), (400, 1800)))[0]
    assert found == pytest.approx(np.array([[60, 0, 0], [236, 128, 77], [255, 255, 128]]), abs=1)


def test_pydicoms_own_samples():
    def sample(name):
        return shown((SAMPLES / name).read_bytes(), integer=4095, windows=((40, 400),))

    for name in ("MR_small_RLE", "MR_small_jp2klossless", "MR_small_jpeg_ls_lossless", "MR_small_bigendian"):
        assert (sample(f"{name}.dcm") == sample("MR_small.dcm")).all(), name
    for name in ("SC_rgb_jpeg_gdcm", "SC_ybr_full_422_uncompressed", "SC_rgb_rle_16bit"):
        assert abs(sample(f"{name}.dcm") - sample("SC_rgb_rle.dcm")).mean() < 4, name
    assert all(sample(name).std() > 20 for name in ("CT_small.dcm", "examples_palette.dcm"))
    with pytest.raises(SoupError, match="it has 30 frames"):
        sample("examples_ybr_color.dcm")


def run_snippet(soup, **files):
    code = re.search("```python\n(.*?)```", (soup.folder / "README.md").read_text(), re.DOTALL)[1]
    for name, file in {"local-dir:.": f"local-dir:{soup.folder}", **files}.items():
        code = code.replace(f'"{name}"', repr(str(file)))
    exec(code, names := {})
    return names["probabilities"].numpy()


def test_a_dicom_copy_of_a_data_set_gives_the_same_result(tmp_path):
    png, copy = CASES["classes"].write(tmp_path / "png"), tmp_path / "archive"
    table = pd.read_csv(png / "metadata.csv").assign(uid=[fixed_uid(number) for number in range(120)])
    for row in table.itertuples():
        tags = {"PatientID": f"MRN{row.patient}", "PatientName": "Secret^Name", "SOPInstanceUID": row.uid}
        tags |= {"Manufacturer": f"Maker{row.sex}", "InstitutionName": "Secret Clinic"}
        dicom(np.asarray(Image.open(png / row.file_name)), copy / f"IM{row.Index:04d}", **tags)
    table[["uid", "label"]].to_csv(copy / "labels.csv", index=False)
    shutil.copy(SAMPLES / "rtplan.dcm", copy)

    run = quick_train(copy, tmp_path / "run", cycles=1, warmup_epochs=1)
    soup = soup_hub.brew(run, copy, tmp_path / "soup", subgroup="Manufacturer")
    assert (soup.record.evaluation.status, soup.record.evaluation.group_column) == ("clean", "patientid")
    assert set(soup.to_pandas("subgroups").value) == {"MakerF", "MakerM"}
    assert (soup_hub.predict(soup, copy).probabilities == soup_hub.predict(soup, png).probabilities).all()
    for file in [*soup.folder.iterdir(), *run.folder.glob("[!.]*.*")]:
        assert not re.search(rb"MRN|Secret|Maker|1\.2\.826", file.read_bytes()), file
    for name in ("inverted", "window, inverted", "window, rescaled"):
        (file := tmp_path / "one.dcm").write_bytes(GREYS[name]())
        expected = soup_hub.predict(soup, file).probabilities[0]
        assert run_snippet(soup, **{"image.dcm": file}) == pytest.approx(expected, abs=1e-5)


def write_slices(root, count=40, **tags):
    """`tags` are functions of a file's number."""
    for number in range(count):
        pixels = np.random.default_rng(number).integers(900, 1300, (16, 16), dtype=np.uint16)
        own = {name: str(value(number)) for name, value in tags.items()}
        dicom(
            pixels,
            root / ("bleed", "clear")[number // 2 % 2] / f"{'abcdefghij'[number % 10]}{'wxyz'[number // 10]}.dcm",
            **CT,
            **own,
        )
    return root


def test_ct_needs_a_window_which_the_model_keeps(tmp_path):
    data = write_slices(tmp_path / "ct", PatientID=lambda n: n // 2)
    with pytest.raises(SoupError, match="--window lung"):
        quick_train(data, tmp_path / "run")
    run = quick_train(data, tmp_path / "run", cycles=1, warmup_epochs=1, window=["brain", "80,200", "Soft tissue"])
    soup, file = soup_hub.brew(run, data, tmp_path / "soup"), data / "bleed/aw.dcm"
    assert run.record.settings.augmentation.stain_jitter == 0
    assert run_snippet(soup, **{"image.dcm": file}) == pytest.approx(
        soup_hub.predict(soup, file).probabilities[0], abs=1e-4
    )
    with pytest.raises(SoupError, match="trained with --window 40,80 --window 80,200 --window 40,400"):
        soup_hub.predict(soup, file, window="lung")


def test_anonymised_ids_are_noticed(tmp_path, caplog):
    study = {"StudyInstanceUID": lambda n: f"1.2.{n // 2}"}
    with pytest.raises(SoupError, match=r"(?s)same in every file.*--group-column studyinstanceuid"):
        read_cohort(write_slices(tmp_path / "constant", PatientID=lambda n: "ANON", **study))
    with pytest.raises(SoupError, match="differs between the files of one study"):
        read_cohort(write_slices(tmp_path / "fresh", PatientID=str, **study))
    assert read_cohort(write_slices(tmp_path / "unique", PatientID=str)).groups is None
    assert "Every sample has another PatientID" in caplog.text


def test_a_table_has_the_last_word_on_patients_and_can_go_by_them(tmp_path):
    data = write_slices(tmp_path, PatientID=lambda n: f"id{n // 2}")
    pd.DataFrame({"id": [f"id{n}" for n in range(20)], "stage": ["I", "II"] * 10}).to_csv(
        data / "stages.csv", index=False
    )
    cohort = read_cohort(data, InspectOptions(data, label_column="stage"))
    assert (cohort.group_count, (cohort.has("I") == (cohort.columns["folder0"] == "bleed")).all()) == (20, True)
    with pytest.raises(SoupError, match=r"(?i)no column"):
        read_cohort(data, InspectOptions(data, label_column="PatientID"))
    files = sorted(map(str, data.rglob("*.dcm")))
    assert (
        read_cohort(pd.DataFrame({"path": files, "label": ["a", "b"] * 20, "patient": np.arange(40) // 4})).group_count
        == 10
    )


def test_masks_are_no_exports_and_a_data_set_of_bytes_has_its_patients(tmp_path):
    files = {f"a{n}": dicom(SHADES + n, tmp_path / f"images/a{n}.dcm", PatientID=f"id{n // 2}") for n in range(8)}
    (tmp_path / "masks").mkdir()
    for name in files:
        Image.new("L", (8, 8)).save(tmp_path / f"masks/{name}.png")
    pd.DataFrame({"id": [*files], "label": ["x", "y"] * 4}).to_csv(tmp_path / "labels.csv", index=False)
    embedded = datasets.Dataset.from_dict({"image": [*files.values()], "label": ["x", "y"] * 4})
    assert [read_cohort(each).group_count for each in (tmp_path, embedded)] == [4, 4]


def write_series(folder, voxels, patient="1", without=None):
    """`voxels` are by slice, row and column. Returns the same scan as NIfTI."""
    shared = {name: fixed_uid(name, patient, folder.name) for name in ("SeriesInstanceUID", "FrameOfReferenceUID")}
    shared |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [2, 1.5], "PatientID": patient}
    for place in set(range(len(voxels))) - {without}:
        file = folder / f"{7 * place % len(voxels)}"  # not in their order
        dicom(voxels[place], file, ImagePositionPatient=[-9, 4, 3 * place], **shared, **CT)
    return nibabel.Nifti1Image(voxels.T - np.float32(1024), np.diag([-1.5, -2, 3, 1]))


def scan(seed):
    return np.random.default_rng(seed).integers(900, 1300, (16, 24, 32), dtype=np.uint16)


def test_a_series_equals_its_nifti_or_is_refused(tmp_path):
    expected, geometry = read_volume(write_series(tmp_path / "a/whole", scan(0)).to_bytes())
    write_series(tmp_path / "b/gap", scan(1), "2", without=5)
    cohort = read_cohort(tmp_path, InspectOptions(tmp_path, series=True, label_column="folder0"))
    whole, gap = np.argsort(cohort.names)
    voxels, found = read_volume(cohort.read(whole))
    assert (len(cohort), (voxels == expected).all(), found.doubt) == (2, True, None)
    assert found.axes == pytest.approx(geometry.axes)
    with pytest.raises(SoupError, match="not one evenly spaced stack"):
        cohort.read(gap)


def test_a_3d_model_trains_on_series_that_a_table_names_by_folder(tmp_path):
    data, names = tmp_path / "scans", [f"scan{number}" for number in range(12)]
    niftis = [write_series(data / name, scan(number), f"P{number // 2}") for number, name in enumerate(names)]
    pd.DataFrame({"path": names, "label": ["a", "b"] * 6}).to_csv(data / "metadata.csv", index=False)
    options = {
        "pretrained": False,
        "cycles": 1,
        "cycle_epochs": 1,
        "warmup_epochs": 0,
        "dihedral": False,
        "image_size": 32,
    }
    run = soup_hub.train("densenet121_3d", data, tmp_path / "run", window="soft-tissue", **options)
    soup = soup_hub.brew(run, data, tmp_path / "soup", batchnorm="average")
    niftis[0].to_filename(tmp_path / "same.nii")
    series, nifti = soup_hub.predict(soup, [data / "scan0", tmp_path / "same.nii"]).probabilities
    assert series == pytest.approx(nifti, abs=1e-6)
    assert run_snippet(soup, series=data / "scan0") == pytest.approx(series, abs=1e-4)
