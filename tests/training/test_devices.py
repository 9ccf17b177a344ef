"""Mixed precision, and where it comes from."""

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState

import soup_hub
from soup_hub.scoring.passes import mixed
from soup_hub.training import settings
from soup_hub.volumes import WideConv3d
from tests.brewing.compared import as_compared
from tests.support import files
from tests.training.runs import brief_train, digests, weights


@pytest.fixture
def use_precision(monkeypatch):
    """Accelerate reads its environment once in a process."""

    def use(precision):
        monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", precision)
        AcceleratorState._reset_state(reset_partial_state=True)

    yield use
    AcceleratorState._reset_state(reset_partial_state=True)


def test_bfloat16_reaches_the_loop_and_snapshots_stay_float32(digits, finished, tmp_path, use_precision):
    use_precision("bf16")
    with pytest.raises(soup_hub.SoupError, match="mixed_precision: no in the run, bf16 now"):
        brief_train(digits, finished.folder)
    run = brief_train(digits, tmp_path, cycles=1)
    assert digests(run)["start"] != digests(finished)["start"]
    assert {tensor.dtype for tensor in weights(run, "cycle-001").values()} == {torch.float32, torch.int64}


def test_test_figures_are_float32_under_mixed_precision(clinic, run_a, tmp_path, use_precision):
    use_precision("bf16")
    soup = soup_hub.brew(run_a, clinic, tmp_path / "soup", method="uniform", batchnorm="refresh", ensemble=True)
    evaluation, rows = soup.record.evaluation, files.rows_of(clinic, soup.folder, "test")
    assert soup.record.settings.mixed_precision == "bf16"
    members = [files.timm_probabilities(model, clinic, rows) for model in as_compared(soup, tmp_path).values()]
    _, ensemble = files.accuracy_and_loss(np.mean(members, axis=0), rows, files.label_names(soup.folder))
    expected = files.timm_figures(soup.folder, clinic, rows)[1], ensemble
    assert (evaluation.model.loss, evaluation.ensemble.loss) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(
    ("hardware", "accelerate", "flag", "used"),
    [
        (True, None, None, "bf16"),
        (False, None, None, "no"),
        (True, "no", None, "no"),
        (True, None, "float32", "no"),
        (False, "no", "bfloat16", "bf16"),
    ],
)
def test_the_precision_comes_from_the_flag_then_accelerate_then_the_hardware(
    digits, finished, tmp_path, monkeypatch, hardware, accelerate, flag, used
):
    monkeypatch.setattr(settings, "has_bfloat16", lambda device: hardware)
    if not accelerate:
        monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    outputs = set()

    def watch(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            outputs.add((module.training, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(watch):
        run = brief_train(digits, tmp_path, precision=flag, warmup_epochs=0, cycles=1)
    assert run.record.settings.mixed_precision == used
    assert outputs == {(True, torch.bfloat16 if used == "bf16" else torch.float32), (False, torch.float32)}


@pytest.mark.parametrize("precision", ["no", "bf16"])
@pytest.mark.parametrize(
    ("kind", "kernel", "stride", "size"),
    [
        (torch.nn.Conv3d, 3, 1, (2, 2, 2)),
        (WideConv3d, 7, 2, (7, 9, 9)),
        (WideConv3d, 7, 2, (5, 14, 14)),
        (torch.nn.Conv2d, 3, 2, (3, 1)),
    ],
)
def test_gradients_are_right_on_maps_of_a_few_voxels(kind, kernel, stride, size, precision):
    layer, batch = kind(16, 32, kernel, stride, kernel // 2, bias=False), torch.randn(4, 16, *size)
    convolve = torch.conv3d if len(size) == 3 else torch.conv2d
    exact = convolve(batch.double(), layer.weight.double(), None, stride, kernel // 2)
    with mixed(batch.device, precision):
        outputs = exact, layer(batch).float()
    expected, found = (torch.autograd.grad(each.square().sum(), layer.weight)[0] for each in outputs)
    assert torch.dist(expected, found) < 0.05 * expected.norm()
