import csv
import io
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import soup_hub
from soup_hub import SoupError
from soup_hub.commands import predict as prediction
from tests.support import files


def read(outcome):
    header, *rows = csv.reader(io.StringIO(outcome.out))
    return header, [row[0] for row in rows], np.array([row[2:] for row in rows], float), [row[1] for row in rows]


def test_files_come_in_the_order_given_and_folders_sorted(command, brewed, other_clinic):
    first = sorted((other_clinic / "5").iterdir())[-1]
    images = [first, *sorted((other_clinic / "3").iterdir()), first]
    expected = files.timm_probabilities(brewed.folder, other_clinic, [{"file_name": image} for image in images])
    header, names, probabilities, labels = read(command("predict", brewed.folder, first, other_clinic / "3", first))
    assert [name.removeprefix("'") for name in header] == ["file", "label", *files.label_names(brewed.folder)]
    assert names == [str(image) for image in images]
    assert probabilities == pytest.approx(expected, abs=1e-4)
    assert labels == [header[2 + best] for best in expected.argmax(1)]


def test_leading_models_are_an_ensemble(command, other_clinic, run_a, run_b):
    rows = files.table(other_clinic)[:3]
    members = [files.timm_probabilities(run / "cycle-002", other_clinic, rows) for run in (run_a, run_b)]
    images = [other_clinic / row["file_name"] for row in rows]
    _, _, probabilities, _ = read(command("predict", run_a / "cycle-002", f"{run_b}@last", *images))
    assert probabilities == pytest.approx(np.mean(members, axis=0), abs=1e-4)


def test_the_stored_intensity_scale_holds_for_a_dim_image(other_clinic, run_a, tmp_path):
    model = files.foreign(run_a / "cycle-003", tmp_path / "model")
    with files.editing(model / "config.json") as config:
        config["soup_hub"] = {"intensity_scale": {"integer": 4080}}
    dim = np.array(Image.open(other_clinic / files.table(other_clinic)[0]["file_name"])) // 5
    Image.fromarray(dim).save(tmp_path / "shallow.png")
    Image.fromarray(dim.astype(np.uint16) * 16).save(tmp_path / "deep.png")
    expected = files.timm_probabilities(model, tmp_path, [{"file_name": "shallow.png"}])
    for deep in (tmp_path / "deep.png", dim.astype(np.uint16) * 16):
        assert soup_hub.predict(model, deep).probabilities == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def one_broken(other_clinic, tmp_path):
    """43 files, of which the 18th is cut short."""
    for number, row in enumerate(files.table(other_clinic)[:43]):
        shutil.copy(other_clinic / row["file_name"], tmp_path / f"{number:02}.png")
    (tmp_path / "17.png").write_bytes((tmp_path / "17.png").read_bytes()[:60])
    return sorted(tmp_path.glob("*.png"))


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(prediction, "PART_IMAGES", 2)


def by_timm(model, images):
    return files.timm_probabilities(model, images[0].parent, [{"file_name": image} for image in images])


def test_a_broken_file_costs_only_its_own_row(command, brewed, one_broken, tmp_path):
    sound, outcome = one_broken[:17] + one_broken[18:], command("predict", brewed.folder, tmp_path)
    _, names, probabilities, _ = read(outcome)
    assert names == list(map(str, sound))
    assert probabilities == pytest.approx(by_timm(brewed.folder, sound), abs=1e-4)
    assert outcome.code == 1
    assert re.search(r"(?s)1 of 43 files.*17\.png: .*decoded", outcome.err)


def test_in_python_each_input_keeps_its_row(brewed, one_broken, small_parts, tmp_path, caplog):
    (tmp_path / "scan.nii").write_bytes(bytes(344) + b"n+1\0")
    given = [tmp_path / "gone.png", tmp_path / "scan.nii", *one_broken[16:19]]
    found = soup_hub.predict(brewed, given)
    assert found.files == tuple(map(str, given))
    assert list(found.failures) == [str(given[row]) for row in (0, 1, 3)]
    assert "No such file" in found.failures[str(given[0])]
    assert [label is None for label in found.labels] == [True, True, False, True, False]
    assert np.isnan(found.probabilities[[0, 1, 3]]).all()
    assert found.probabilities[[2, 4]] == pytest.approx(by_timm(brewed.folder, given[2::2]), abs=1e-4)
    assert "3 of 5 files" in caplog.text
    found.write(stream := io.StringIO())
    assert [line.partition(",")[0] for line in stream.getvalue().splitlines()] == ["file", *map(str, given[2::2])]
    with pytest.raises(SoupError, match=r"(?s)2 of 2 files.*gone\.png.*17\.png"):
        soup_hub.predict(brewed, given[::3])


def test_rows_are_out_before_the_next_part_is_scored(command, brewed, one_broken, small_parts, capsys, monkeypatch):
    printed, score = [], prediction.Members.logits

    def watched(*arguments):
        printed.append(capsys.readouterr().out.count("\n"))
        return score(*arguments)

    monkeypatch.setattr(prediction.Members, "logits", watched)
    assert command("predict", brewed.folder, *one_broken[:5]).out.count("\n") == 1
    assert printed == [0, 3, 2]


def test_an_ensemble_and_a_fitted_scale_are_the_same_in_every_part(run_a, one_broken, small_parts, tmp_path):
    """On their own, the first two would pass for images of 10 bits."""
    shades = [np.array(Image.open(file)) // divisor for file, divisor in zip(one_broken, (5, 5, 1), strict=False)]
    for number, shade in enumerate(shades):
        Image.fromarray(shade).save(tmp_path / f"shallow-{number}.png")
        Image.fromarray(np.rint(shade / 255 * 4095).astype(np.uint16)).save(tmp_path / f"deep-{number}.png")
    models = [run_a / "cycle-001", run_a / "cycle-003"]
    expected = np.mean([by_timm(model, sorted(tmp_path.glob("shallow*"))) for model in models], axis=0)
    assert soup_hub.predict(models, sorted(tmp_path.glob("deep*"))).probabilities == pytest.approx(expected, abs=1e-4)


def test_images_and_arrays_score_as_their_files_do(brewed, tmp_path):
    colour = np.random.default_rng(0).integers(0, 256, (2, 12, 10, 3), dtype=np.uint8)
    Image.fromarray(colour[0]).save(tmp_path / "colour.png")
    Image.fromarray(colour[1]).save(tmp_path / "other.png")
    Image.fromarray(colour[0, ..., 0]).save(tmp_path / "grey.png")
    first, other, grey = by_timm(brewed.folder, [tmp_path / f"{name}.png" for name in ("colour", "other", "grey")])
    assert min(np.abs(first - other).max(), np.abs(first - grey).max()) > 1e-3
    tensor = torch.tensor(colour).permute(0, 3, 1, 2)
    repainted, sideways = Image.open(tmp_path / "other.png"), Image.fromarray(np.rot90(colour[0]))
    repainted.paste(Image.fromarray(colour[0]))
    sideways.getexif()[0x112] = 6
    sideways.save(tmp_path / "sideways.png", exif=sideways.getexif())
    alike = [
        *(Image.open(tmp_path / "colour.png"), Image.fromarray(colour[0]).convert("RGBA"), repainted),
        Image.open(tmp_path / "sideways.png").convert("RGB"),
        *(colour[0], colour[0] / 255, np.dstack([colour[0] / 255, np.ones((12, 10))]), tensor[0]),
        *((tensor[0] / 255).half(), (tensor[0] / 255).requires_grad_(), tmp_path / "colour.png"),
    ]
    found = soup_hub.predict(brewed, [*alike, colour[0, ..., 0], tensor[0, :1]])
    assert found.probabilities == pytest.approx(np.array([first] * len(alike) + [grey] * 2), abs=1e-4)
    for whole in (colour, tensor):
        found = soup_hub.predict(brewed, whole)
        assert found.files == ("files[0]", "files[1]")
        assert found.probabilities == pytest.approx(np.array([first, other]), abs=1e-4)
    assert soup_hub.predict(brewed, colour[0]).probabilities[0] == pytest.approx(first, abs=1e-4)


def test_an_image_that_does_not_load_is_a_failure(brewed, one_broken):
    with Image.open(one_broken[0]) as closed:
        pass
    found = soup_hub.predict(brewed, [Image.open(one_broken[17]), closed, Image.open(one_broken[0])])
    assert list(found.failures) == ["files[0]", "files[1]"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((3, 8, 8), np.uint8), r"one colour image or 3 grey ones; pass \[array\]"),
        (np.zeros((9, 8, 8), np.uint8), r"stack of grey images pass list\(array\)"),
        ([np.zeros((3, 8, 3), np.uint8)], r"files\[0\]: .* which axis holds the colours"),
        (np.zeros((8, 8, 4), np.uint8), "transparency or a stain"),
        (np.zeros((2, 2, 8, 8, 3), np.uint8), r"its shape is \(2, 2, 8, 8, 3\)"),
        (np.zeros((0, 8, 8, 3), np.uint8), "holds no pixels"),
        (np.full((8, 8), 200.0), "float64 from 200 to 200"),
        (np.full((8, 8), -0.01), "without subtracting a mean"),
        (np.full((8, 8), np.nan), "from nan"),
        (np.full((8, 8), 200), "int64 from 200"),
        (Image.fromarray(np.full((8, 8), 900, np.uint16)), "uint16 from 900"),
        (torch.empty(8, 8, device="meta"), "cannot be read"),
    ],
)
def test_a_doubtful_array_is_refused(given, message, brewed):
    with pytest.raises(SoupError, match=message):
        soup_hub.predict(brewed, given)
