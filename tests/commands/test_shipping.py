"""Every way to run a shipped model gives the probabilities and the decision of `predict`."""

import json
import shutil

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torchvision import transforms

import soup_hub
from soup_hub.models.building import build
from soup_hub.models.compatibility import mismatch
from soup_hub.models.weights import write_model, write_soup_model
from soup_hub.publishing.terms import config_under
from soup_hub.report.cards import run_card, usage_snippet
from soup_hub.store.config import parse_config
from soup_hub.store.results import Threshold
from tests.report.samples import blocks, model_config, run_record
from tests.store.plots import without_plots  # noqa: F401
from tests.stored.releases import FORMAT_2
from tests.support import files
from tests.training.runs import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:FutureWarning")

FITS = ("squash", "border", "center")
GREY = {"input_size": (1, 32, 64), "mean": (0.4,), "std": (0.2,)}
RARE = Threshold(positive="ill", value=1e-9, sensitivity=0.9, positives=20)  # so that all are ill


def picture(height, width):
    coarse = np.random.default_rng(height).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height))


def shipped(folder, architecture="test_vit", threshold=None, **preprocessing):
    """A model whose probabilities depend much on its input, and whose arg max is `well`."""
    config = model_config(("ill", "well"), architecture, crop_pct=1, **preprocessing)
    torch.manual_seed(0)
    network = build(config)
    network.get_classifier().weight.data.normal_(std=0.1)
    network.get_classifier().bias.data = torch.tensor([0, 2.0])
    write_soup_model(folder, config, network.state_dict(), threshold)
    return config


def execute(code, **replaced):
    for old, new in replaced.items():
        code = code.replace(old, str(new))
    printed = []
    exec(code, names := {"print": printed.append})
    return np.asarray(names["probabilities"]), printed[0]


@pytest.mark.parametrize(
    ("fit", "settings"), [*((fit, {"input_size": (3, 32, 64)}) for fit in FITS), ("border", GREY)], ids=str
)
def test_timm_the_snippet_and_a_pipeline_fit_an_image_as_we_do(fit, settings, tmp_path, monkeypatch):
    from transformers import pipeline

    config = shipped(tmp_path / "model", crop_mode=fit, **settings)
    monkeypatch.chdir(tmp_path / "model")
    pipe = pipeline("image-classification", ".", device="cpu")
    if settings is GREY:
        advice = run_card(run_record(), config).partition("Before you call one, run `")[2].partition("`")[0]
        exec(f"import torchvision; {advice}", {"pipe": pipe})
    for shape in ((41, 150), (90, 37)):
        picture(*shape).save("image.png")
        (ours,) = soup_hub.predict(".", "image.png").probabilities
        assert execute(usage_snippet(config))[0] == pytest.approx(ours, abs=1e-5)
        assert {each["label"]: each["score"] for each in pipe("image.png")}["ill"] == pytest.approx(ours[0], abs=1e-5)


@pytest.mark.parametrize("fit", FITS)
def test_wsinfer_gives_our_probabilities_or_none(fit, tmp_path):
    shipped(tmp_path / "model", threshold=RARE, crop_mode=fit)
    soup_hub.export(tmp_path / "model", "wsinfer", tmp_path, spacing=0.5, patch_size=50)
    config, program = (
        json.loads((tmp_path / "config.json").read_text()),
        torch.jit.load(tmp_path / "torchscript_model.pt"),
    )
    assert config["threshold"] == RARE.model_dump()
    prepare = transforms.Compose(
        [getattr(transforms, s["name"])(**s.get("arguments", {})) for s in config["transform"]]
    )
    for image in (picture(50, 50), picture(41, 150), picture(91, 37), picture(32, 37)):
        if fit == "center" or image.width == image.height:
            ours = soup_hub.predict(tmp_path / "model", [image]).probabilities
            assert program(prepare(image)[None]).softmax(1).detach().numpy() == pytest.approx(ours, abs=1e-5)
        else:
            with pytest.raises(RuntimeError, match="invalid for input"):
                program(prepare(image)[None])


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    settings = {"input_size": (3, 32, 64), "crop_mode": "border", "intensity_scale": {"integer": 4095, "floating": 2.5}}
    config = shipped(folder / "model", "test_resnet", RARE, **settings)
    soup_hub.export(folder / "model", "onnx", folder / "soup-onnx")
    return folder, config


COLOUR = np.asarray(picture(41, 150)) / 255
SHADES = COLOUR[..., 0]
WHITE_IS_ZERO, TURNED = {"photometric": "miniswhite"}, {"extratags": [(274, "H", 1, 6)]}
TIFFS = {
    "8-bit": (np.uint8(COLOUR * 255), {}),
    "8-bit, white is zero": (np.uint8(SHADES * 255), WHITE_IS_ZERO),
    "8-bit, turned": (np.uint8(SHADES * 255), TURNED),
    "1-bit, white is zero": (SHADES > 0.5, WHITE_IS_ZERO),
    "16-bit colour": (np.uint16(COLOUR * 4095), {}),
    "16-bit planes": (np.uint16(COLOUR * 4095).transpose(2, 0, 1), {"photometric": "rgb"}),
    "16-bit, white is zero": (np.uint16(SHADES * 4095), WHITE_IS_ZERO | {"byteorder": ">"}),
    "16-bit, turned": (np.uint16(SHADES * 4095), TURNED),
    "16-bit, past white": (np.uint16(SHADES * 2 * 4095).clip(0, 4400), {}),
    "float": (np.float32(COLOUR * 2.5), {"photometric": "rgb"}),
    "float, white is zero and past black": (np.float32(SHADES * 5).clip(0, 2.7), WHITE_IS_ZERO),
}


@pytest.mark.parametrize("case", TIFFS)
def test_the_snippet_and_the_onnx_example_read_a_tiff_and_decide_as_we_do(case, deep, tmp_path, monkeypatch):
    (folder, config), (pixels, options), file = deep, TIFFS[case], tmp_path / "a.tif"
    tifffile.imwrite(file, pixels, **options)
    ours = soup_hub.predict(folder / "model", file)
    assert (ours.labels[0], ours.probabilities.argmax()) == ("ill", 1)
    monkeypatch.chdir(folder / "model")
    example = blocks((ROOT / "docs" / "export.md").read_text(), "python")[0].replace("soup-onnx", "../soup-onnx")
    for code in (usage_snippet(config, threshold=RARE), example):
        probabilities, label = execute(code, **{"image.tif": file, "tile.png": file})
        assert (probabilities, label) == (pytest.approx(ours.probabilities[0], abs=1e-5), "ill")


def test_the_threshold_of_a_config_is_for_its_own_weights_alone(deep, tmp_path, caplog):
    model, images = shutil.copytree(deep[0] / "model", tmp_path / "model"), [picture(40, 40)]
    stored = (model / "config.json").read_bytes()
    assert json.loads(stored)["soup_hub"]["format_version"] == 3
    assert parse_config(config_under(stored, "mit")).threshold == RARE
    assert mismatch(parse_config(stored), deep[1]) is None
    write_model(tmp_path / "child", parse_config(stored), files.weights(model))
    assert b"threshold" not in (tmp_path / "child" / "config.json").read_bytes()

    assert soup_hub.predict([model, tmp_path / "child"], images).threshold is None
    caplog.clear()
    with files.editing(model / files.WEIGHTS) as state:
        state["fc.bias"] += 0.1
    assert soup_hub.predict(model, images).labels[0] == "well"
    assert "threshold is not used" in caplog.text


def test_a_threshold_that_is_only_in_the_record_is_exported(tmp_path):
    FORMAT_2.unpack(tmp_path)
    soup_hub.export(tmp_path / "soup", "wsinfer", tmp_path / "out", spacing=0.5, patch_size=32)
    assert json.loads((tmp_path / "out" / "config.json").read_text())["threshold"]["value"] == 0.13


def test_a_brewed_threshold_needs_no_record_and_is_not_passed_on(tmp_path):
    FORMAT_2.unpack(tmp_path)
    data, quick = tmp_path / "data", {"method": "uniform", "batchnorm": "average"}
    soup = soup_hub.brew(tmp_path / "run", data, tmp_path / "new", positive="eight", sensitivity=0.9, **quick)
    bare = shutil.copytree(
        soup.folder, tmp_path / "bare", ignore=lambda _, names: set(names) - {"config.json", files.WEIGHTS}
    )
    assert soup_hub.predict(bare, [picture(40, 40)]).threshold == soup.record.threshold
    assert soup_hub.evaluate(bare, data, split="all").clinical.threshold == soup.record.threshold
    again = soup_hub.brew([soup, tmp_path / "run" / "cycle-001"], data, tmp_path / "again", **quick)
    assert b"threshold" not in (again.folder / "config.json").read_bytes()
