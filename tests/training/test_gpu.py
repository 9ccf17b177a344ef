"""Every command on a GPU: a simulated one, and with `-m gpu` a real one."""

import gc
import multiprocessing
from contextlib import nullcontext

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from accelerate.state import AcceleratorState
from PIL import Image
from timm.data import create_transform, resolve_model_data_config

import soup_hub
from tests.adapters.models import lora_train, write_base
from tests.digits import quick_train, write_digits
from tests.support import files
from tests.support.cuda import simulated_cuda
from tests.tasks.cases import CASES
from tests.training.runs import NAMES, brief_train, load, write_plan

pytestmark = pytest.mark.filterwarnings("ignore:.*(CUDA is not available|no accelerator is found)")
SHORT = {"image_size": 32, "warmup_epochs": 1, "cycles": 2, "cycle_epochs": 1}


@pytest.fixture
def afresh():
    """Accelerate finds its device and precision once in a process."""
    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def devices(request, afresh):
    """Those that convolutions have run on, apart from the checks on a few samples."""
    seen = set()

    def watch(module, inputs, _):
        if isinstance(module, torch.nn.Conv2d) and not torch.compiler.is_exporting() and len(inputs[0]) > 3:
            seen.add(inputs[0].device.type)

    device = simulated_cuda() if request.param == "simulated" else nullcontext()
    with device, torch.nn.modules.module.register_module_forward_hook(watch):
        yield seen


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("ward"), samples=90, names="xy", patients=30, skip=200)


def test_the_simulation_refuses_what_cuda_refuses():
    with simulated_cuda():
        layer, there = torch.nn.Linear(2, 2).to("cuda"), torch.ones(2, device="cuda")
        for fault in (lambda: there + torch.ones(2), lambda: layer(torch.ones(2)), lambda: torch.ones(2)[there.long()]):
            with pytest.raises(RuntimeError, match="same device"):
                fault()
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
        assert (layer(there).device.type, (there * torch.tensor(2)).cpu().numpy().tolist()) == ("cuda", [2, 2])


def test_federate(ward, devices, tmp_path):
    joint = soup_hub.federate(write_plan(tmp_path, "xy"), "here", ward, tmp_path / "joint")
    assert devices == {"cuda"}
    assert soup_hub.verify(joint).ok


def test_train_brew_predict_and_export(finished, ward, devices, tmp_path):
    for cycles in (1, 2):  # with the probe and the trials, and then resumed
        run = soup_hub.train(finished, ward, tmp_path / "run", workers=2, **SHORT | {"cycles": cycles})
    soup = soup_hub.brew(run, ward, tmp_path / "soup", method="learned", batchnorm="refresh")
    assert soup_hub.verify(soup, run, dataset=ward).ok
    rows = files.rows_of(ward, soup.folder, "test")
    predicted = soup_hub.predict(soup, [ward / row["file_name"] for row in rows]).probabilities
    assert (devices, soup.record.cost.device) == ({"cuda"}, "cuda")
    on_cpu = files.timm_probabilities(soup.folder, ward, rows)
    np.testing.assert_allclose(predicted, on_cpu, atol=1e-4)
    assert soup.record.evaluation.model.loss == pytest.approx(files.timm_figures(soup.folder, ward, rows)[1], abs=1e-4)

    transform = create_transform(**resolve_model_data_config(load(soup.folder)))
    batch = torch.stack([transform(Image.open(ward / row["file_name"]).convert("RGB")) for row in rows])
    soup_hub.export(soup, "onnx", tmp_path / "onnx")
    soup_hub.export(soup, "wsinfer", tmp_path / "wsinfer", spacing=0.5, patch_size=32)
    session = onnxruntime.InferenceSession(next((tmp_path / "onnx").glob("*.onnx")))
    exported = torch.from_numpy(session.run(None, {session.get_inputs()[0].name: batch.numpy()})[0])
    traced = torch.jit.load(next((tmp_path / "wsinfer").glob("*.pt")))(batch).detach()
    for logits in (exported, traced):
        np.testing.assert_allclose(logits.softmax(dim=1), on_cpu, atol=1e-4)


def test_cross_validate(finished, ward, devices, tmp_path):
    options = SHORT | {"cycles": 1, "lr": 1e-3, "warp": 0, "dihedral": False}  # the test above has the trials
    result = soup_hub.cross_validate(finished, ward, tmp_path, folds=3, workers=0, **options)
    assert (devices, result.evaluation.samples) == ({"cuda"}, 90)
    assert result.evaluation.model.accuracy > 0.8


@pytest.mark.parametrize("task", ["multi-label", "regression", "ordinal"])
def test_the_other_tasks(task, devices, tmp_path):
    data = CASES[task].write(tmp_path / "data")
    run = soup_hub.train(write_base(tmp_path / "base"), data, tmp_path / "run", **SHORT, **CASES[task].flags)
    assert soup_hub.verify(soup_hub.brew(run, data, tmp_path / "soup"), run, dataset=data).ok
    assert devices == {"cuda"}


def test_adapters_and_heat_maps(ward, devices, tmp_path):
    run = lora_train(ward, tmp_path / "run", write_base(tmp_path / "base"), cycles=2, grad_checkpointing=True)
    soup = soup_hub.brew(run, ward, tmp_path / "soup", adapter_only=True)
    soup_hub.predict(soup, sorted(ward.rglob("*.png"))[:4], explain=tmp_path / "maps")
    assert (devices, len(list((tmp_path / "maps").glob("*.png")))) == ({"cuda"}, 4)


def test_recorder(ward, devices, tmp_path, monkeypatch):
    monkeypatch.setattr("soup_hub.sources.torch_modules._check_whole", len)  # simulated tensors are a subclass
    model, data = timm.create_model("test_resnet", num_classes=2).to("cuda"), soup_hub.split(ward)
    transform = create_transform(32)
    recorder = soup_hub.Recorder(tmp_path, model, train=data.train, validation=data.validation, transform=transform)
    recorded = soup_hub.load(recorder.snapshot()).state_dict()
    assert "cuda" in devices
    torch.testing.assert_close(recorded, {key: tensor.cpu() for key, tensor in model.state_dict().items()})


def test_images_are_sent_as_bytes(digits, afresh, tmp_path):
    with simulated_cuda() as uploads:
        brief_train(digits, tmp_path, workers=0, warmup_epochs=0, cycles=1)
    assert uploads[torch.uint8, 4] == 3 + 2  # the steps, and a validation pass for each snapshot


def test_workers_use_no_shared_memory_and_stop_with_the_run(digits, tmp_path, monkeypatch):
    def full(*_, **__):
        raise RuntimeError("unable to allocate shared memory")

    for name in ("_share_fd_cpu_", "_new_shared", "_new_using_fd_cpu"):
        monkeypatch.setattr(torch.UntypedStorage, name, full)
    monkeypatch.setattr(gc, "collect", lambda: 0)  # each worker that it has to stop takes 5 s
    gc.disable()
    try:
        brief_train(digits, tmp_path, workers=2, cycles=1)
        assert not multiprocessing.active_children()
    finally:
        gc.enable()


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
def test_each_precision_learns_and_verifies(tmp_path, afresh, monkeypatch, precision):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", precision)
    data = write_digits(tmp_path / "data", samples=500, names=NAMES)
    for cycles in (1, 3):
        run = quick_train(data, tmp_path / "run", cycles=cycles, warmup_epochs=6, workers=2)
    soup = soup_hub.brew(run, data, tmp_path / "soup", method="uniform", batchnorm="refresh")
    assert soup.record.settings.mixed_precision == run.record.settings.mixed_precision == precision
    assert (soup.record.cost.device, soup.record.evaluation.model.accuracy > 0.8) == ("cuda", True)
    assert soup_hub.verify(soup, [run], dataset=data).ok
