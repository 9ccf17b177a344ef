import json
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms

import soup_hub
from soup_hub import SoupError
from soup_hub.exports import wsinfer as for_wsinfer
from tests.support import files

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*:FutureWarning")

TILES = {"spacing": 0.5, "patch_size": 50}
LIBRARIES = str(Path(timm.__file__).parents[1]).encode()


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # importing it makes a folder there
    from wsinfer_zoo import client

    return client


@pytest.fixture(scope="module")
def patches():
    return [Image.fromarray(each) for each in np.random.default_rng(1).integers(0, 256, (5, 50, 50, 3), np.uint8)]


def as_wsinfer_does(folder, zoo, patches):
    config = zoo.ModelConfiguration.from_dict(json.loads((folder / "config.json").read_text()))  # checks the schema
    prepare = transforms.Compose([getattr(transforms, step.name)(**step.arguments or {}) for step in config.transform])
    with torch.no_grad():
        logits = torch.jit.load(folder / zoo.HF_TORCHSCRIPT_NAME)(torch.stack([prepare(each) for each in patches]))
    return config, logits.softmax(dim=1).numpy()


def test_onnxruntime_needs_nothing_but_the_file(command, brewed, patches, tmp_path):
    outcome = command("export", brewed.folder, "--format", "onnx", "--output", tmp_path / "onnx")
    assert (outcome.code, [file.name for file in (tmp_path / "onnx").iterdir()]) == (0, ["model.onnx"])
    session = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["label_names"]) == files.label_names(brewed.folder)
    assert "threshold" not in metadata
    assert session.get_inputs()[0].shape == ["batch", 3, 32, 32]
    stated = json.loads(metadata["preprocessing"])
    keys = ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
    transform = timm.data.create_transform(**{key: stated[key] for key in keys})
    (logits,) = session.run(["logits"], {"input": np.stack([transform(each) for each in patches])})
    expected = soup_hub.predict(brewed, patches).probabilities
    assert torch.tensor(logits).softmax(dim=1).numpy() == pytest.approx(expected, abs=1e-5)
    assert LIBRARIES not in (tmp_path / "onnx" / "model.onnx").read_bytes()
    onnx.checker.check_model(written := onnx.load(tmp_path / "onnx" / "model.onnx"), full_check=True)
    values = (*written.graph.input, *written.graph.output, *written.graph.value_info, *written.graph.initializer)
    assert (written.ir_version, any(value.metadata_props for value in values)) == (8, False)


def test_a_model_of_volumes_as_onnx(tmp_path):
    network = timm.create_model("densenet_tiny_3d", block_config=(1,)).eval()
    flags = {"labels": ["f", "m"], "image_size": 8, "model_args": {"block_config": [1]}}
    (file,) = soup_hub.export(network, "onnx", tmp_path, **flags).files
    volumes = torch.randn(5, 1, 8, 8, 8)
    (logits,) = onnxruntime.InferenceSession(file).run(None, {"input": volumes.numpy()})
    assert logits == pytest.approx(network(volumes).detach().numpy(), abs=1e-5)
    with pytest.raises(SoupError, match="takes volumes"):
        soup_hub.export(network, "wsinfer", tmp_path, **flags, **TILES)


def test_wsinfer_gets_our_probabilities(command, brewed, zoo, patches, tmp_path):
    folder = tmp_path / "wsinfer"
    flags = ["--format", "wsinfer", "--output", folder, "--spacing", 0.5, "--patch-size", 50]
    assert command("export", brewed.folder, *flags).code == 0
    config, probabilities = as_wsinfer_does(folder, zoo, patches)
    assert (config.class_names, config.get_slide_patch_size(0.25)) == (files.label_names(brewed.folder), 100)
    assert probabilities == pytest.approx(soup_hub.predict(brewed, patches).probabilities, abs=1e-5)
    with zipfile.ZipFile(folder / "torchscript_model.pt") as archive:
        assert not [name for name in archive.namelist() if LIBRARIES in archive.read(name)]


def test_the_crop_of_a_transformer_is_part_of_the_program(zoo, patches, tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", num_classes=3, img_size=32)
    flags = {"labels": ["a", "b", "c"], "image_size": 32, "mean": 0.4, "std": 0.2}
    with pytest.raises(SoupError, match="--mean R,G,B --std R,G,B"):
        soup_hub.export(network, "wsinfer", tmp_path, **flags | {"mean": None, "std": None}, **TILES)
    flags["preprocessing"] = "base"
    soup_hub.export(network, "wsinfer", tmp_path, **flags, **TILES)
    config, probabilities = as_wsinfer_does(tmp_path, zoo, patches)
    assert config.transform[0].arguments["size"] == 33  # timm crops this model's input to 95%
    assert probabilities == pytest.approx(soup_hub.predict(network, patches, **flags).probabilities, abs=1e-5)


class Constants(torch.nn.Module):
    """Each way in which a device gets into a trace."""

    def __init__(self):
        super().__init__()
        self.inner, self.table = torch.nn.Linear(8, 2), torch.arange(8.0)  # no buffer, so the trace holds a constant

    def forward(self, x):
        made = torch.arange(8, device=x.device) + torch.ones(8).to(x) + self.table.to(x.dtype)
        return self.inner(x.mean(dim=(1, 2)) + made)


MAKE_TENSORS = {
    "vit_small_patch16_dinov3": {"depth": 1, "embed_dim": 48},
    "xcit_nano_12_p16_224": {"depth": 1, "embed_dim": 32, "cls_attn_layers": 1},
    "edgenext_xx_small": {"depths": [1, 1, 1, 1], "dims": [8, 16, 16, 16]},
}


@pytest.fixture(scope="module", params=MAKE_TENSORS)
def traced(request, tmp_path_factory):
    folder, arguments = tmp_path_factory.mktemp("traced"), MAKE_TENSORS[request.param]
    flags = {"model": request.param, "model_args": arguments, "labels": ["a", "b"], "mean": 0.5, "std": 0.5}
    network = timm.create_model(request.param, num_classes=2, **arguments)
    soup_hub.export(network, "wsinfer", folder, image_size=32, **flags, **TILES)
    return folder / "torchscript_model.pt"


def on_meta(program):
    """As `.to()` would: it moves tensors that are attributes, and no constants."""
    for name, tensor in (*program.named_parameters(), *program.named_buffers()):
        program._c.setattr(name, tensor.to("meta"))
    return program


def test_a_trace_names_no_device(traced):
    with zipfile.ZipFile(traced) as archive:
        assert not [name for name in archive.namelist() if name.endswith(".py") and b"cpu" in archive.read(name)]
    assert on_meta(torch.jit.load(traced))(torch.zeros(3, 3, 40, 40, device="meta")).shape == (3, 2)


def test_the_constants_of_a_trace_follow_its_input():
    network, inputs = Constants(), torch.rand(3, 3, 8, 8)
    program = torch.jit.trace(for_wsinfer._Program(network, 8, crops=False), inputs, check_trace=False)
    for_wsinfer._follow_the_input(program.graph)
    assert torch.equal(program(inputs), network(inputs))
    assert on_meta(program)(inputs.to("meta")).is_meta


@pytest.mark.gpu
@torch.no_grad()
def test_a_trace_runs_on_cuda(traced):
    side = json.loads(traced.with_name("config.json").read_text())["transform"][0]["arguments"]["size"]
    inputs = torch.rand(3, 3, side, side)
    expected = torch.jit.load(traced)(inputs)
    for program in (torch.jit.load(traced).to("cuda"), torch.jit.load(traced, map_location="cuda")):
        torch.testing.assert_close(program(inputs.cuda()).cpu(), expected, atol=5e-3, rtol=5e-3)  # TF32


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("pretrained_cfg", {"input_size": [3, 32, 48]}, "takes 32 x 48 pixels.*--image-size 39"),
        ("pretrained_cfg", {"crop_pct": 1.15}, "pads its images"),
        ("soup_hub", {"intensity_scale": {"integer": 4095}}, "deeper images"),
    ],
)
def test_what_wsinfer_cannot_express_is_refused(section, change, message, brewed, tmp_path):
    model = shutil.copytree(brewed.folder, tmp_path / "model")
    with files.editing(model / "config.json") as config:
        config[section] |= change
    with pytest.raises(SoupError, match=message):
        soup_hub.export(model, "wsinfer", tmp_path / "out", **TILES)
    assert not (tmp_path / "out").exists()


def test_so_is_a_grey_model(tmp_path):
    flags = {"labels": ["a", "b"], "image_size": 32, "mean": 0, "std": 1, "model_args": {"in_chans": 1}}
    with pytest.raises(SoupError, match="takes grey images"):
        soup_hub.export(timm.create_model("test_resnet", num_classes=2, in_chans=1), "wsinfer", tmp_path, **flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format wsinfer --spacing 0.5", "needs --spacing and --patch-size"),
        ("--format onnx --spacing 0.5", "are for --format wsinfer"),
        ("--format wsinfer --spacing 0.5 --patch-size 50", "already holds config.json"),
    ],
)
def test_a_mistake_changes_nothing(flags, message, command, brewed, tmp_path):
    (tmp_path / "config.json").write_text("mine")
    outcome = command("export", brewed.folder, "--output", tmp_path, *flags.split())
    assert (outcome.code, files.contents(tmp_path)) == (1, {"config.json": b"mine"})
    assert message in outcome.err


def test_the_missing_extra_is_named(brewed, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(SoupError, match=r"\[export\]"):
        soup_hub.export(brewed, "onnx", tmp_path)


def test_an_export_that_differs_from_timm_is_not_written(brewed, tmp_path, monkeypatch):
    monkeypatch.setattr(for_wsinfer, "str_to_pil_interp", lambda name: Image.Resampling.BICUBIC)
    with pytest.raises(SoupError, match="differ from timm's"):
        soup_hub.export(brewed, "wsinfer", tmp_path / "out", **TILES)
    assert list(tmp_path.iterdir()) == []
