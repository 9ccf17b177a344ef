from functools import partial

import numpy as np
import pytest
import torch

from soup_hub.data.inputs import EvalSet
from soup_hub.data.open_data import read_cohort
from soup_hub.errors import SoupError
from soup_hub.models.building import build
from soup_hub.scoring.passes import Scorer, measure_cost
from soup_hub.store.config import ModelConfig, Preprocessing
from tests.digits import write_digits

CONFIG = ModelConfig(
    architecture="test_resnet",
    num_classes=3,
    label_names=("0", "1", "2"),
    preprocessing=Preprocessing(input_size=(3, 32, 32), mean=(0.5,) * 3, std=(0.5,) * 3),
)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = write_digits(tmp_path_factory.mktemp("digits"), samples=21, names="012")
    return EvalSet(read_cohort(folder), CONFIG.preprocessing)


@pytest.fixture
def model():
    return build(CONFIG).eval()


def plain_logits(model, inputs):
    with torch.no_grad():
        return model(inputs.batch(range(len(inputs)))).numpy()


class Cramped(torch.nn.Module):
    def __init__(self, model, room):
        super().__init__()
        self.model, self.room = model, room

    def forward(self, batch):
        if len(batch) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return self.model(batch)


def test_logits_are_those_of_the_plain_model(model, inputs):
    scorer = Scorer(CONFIG)
    scorer.batch_size = 4
    np.testing.assert_allclose(scorer.logits(model.state_dict(), inputs), plain_logits(model, inputs), atol=1e-5)


def test_mixed_precision_is_close_but_not_float32(model, inputs):
    logits = Scorer(CONFIG).logits(model.state_dict(), inputs, precision="bf16")
    expected = plain_logits(model, inputs)
    assert logits.dtype == np.float32
    assert 1e-5 < np.abs(logits - expected).max() < 0.05 * np.abs(expected).max()


def test_the_batch_shrinks_when_memory_runs_out(model, inputs):
    scorer = Scorer(CONFIG)
    expected = plain_logits(model, inputs)
    np.testing.assert_allclose(scorer.run(Cramped(model.to(scorer.device), 3), inputs), expected, atol=1e-3)
    with pytest.raises(SoupError, match="Even one sample"):
        scorer.run(Cramped(model, 0), inputs)


def test_the_gradient_is_that_of_the_mean_loss(model, inputs):
    rows = np.array([0, 3, 4, 9, 20])
    labels = torch.from_numpy(inputs.cohort.labels[rows])
    torch.nn.functional.cross_entropy(model(inputs.batch(rows)), labels).backward()
    gradient = Scorer(CONFIG).gradient(model.state_dict(), inputs, rows)
    for key, parameter in model.named_parameters():
        torch.testing.assert_close(gradient[key], parameter.grad, rtol=1e-3, atol=1e-4)


def test_every_pass_is_in_true_float32_and_the_users_settings_return(model, inputs, request):
    backends = torch.backends
    levels = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.conv, backends.mkldnn.matmul
    for level, precision in ((backends.cuda.matmul, "tf32"), (backends.mkldnn.matmul, "bf16")):
        request.addfinalizer(partial(setattr, level, "fp32_precision", level.fp32_precision))
        level.fp32_precision = precision
    before, seen = [level.fp32_precision for level in levels], set()
    assert before[0] == "tf32"

    def watch(module, arguments, output):
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            seen.update([output.dtype, *(level.fp32_precision for level in levels)])

    scorer, state = Scorer(CONFIG), model.state_dict()
    model.to(scorer.device)
    with torch.nn.modules.module.register_module_forward_hook(watch), torch.autocast(scorer.device.type):
        scorer.logits(state, inputs)  # with the check behind folding
        scorer.run(model, inputs)
        scorer.refreshed(state, inputs)
        scorer.gradient(state, inputs, np.arange(4))
        measure_cost(model, scorer, inputs, 1)
        with pytest.raises(SoupError):
            scorer.run(Cramped(model, 0), inputs)
    assert seen == {torch.float32, "ieee"}
    assert [level.fp32_precision for level in levels] == before
    with backends.flags(fp32_precision="tf32"):
        assert backends.mkldnn.conv.fp32_precision == "tf32"  # it still follows the general setting
