import pytest
import timm
import torch
from accelerate import Accelerator
from timm.models._hub import save_for_hf
from torch.optim.optimizer import register_optimizer_step_pre_hook

from soup_hub.training.centring import Anchoring, Centring
from tests.training.runs import brief_train, digests, index


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    torch.manual_seed(0)
    folder, arguments = tmp_path_factory.mktemp("base"), {"img_size": 32, "depth": 1}
    save_for_hf(timm.create_model("test_vit", **arguments), folder, model_args=arguments, safe_serialization=True)
    return folder


def test_a_shift_of_all_features_reaches_neither_the_loss_nor_the_plain_models_outputs():
    torch.manual_seed(0)
    model, batch = timm.create_model("test_vit", img_size=32, depth=1, num_classes=3), torch.randn(16, 3, 32, 32)
    plain, before = timm.create_model("test_vit", img_size=32, depth=1, num_classes=3), model(batch)
    centring = Centring(model, Accelerator())
    torch.testing.assert_close(model(batch), before)  # the first batch sets the level

    model.norm.bias.data += 3
    torch.testing.assert_close(model(batch), before)
    plain.load_state_dict(centring.plain(model.state_dict(), model, [batch], None))
    torch.testing.assert_close(plain(batch), before)


def test_a_sites_loss_sees_the_plain_model_whose_head_turns_about_the_first_batch():
    torch.manual_seed(0)
    model, plain = (timm.create_model("test_vit", img_size=32, depth=1, num_classes=3) for _ in range(2))
    first, other = torch.randn(16, 3, 32, 32), torch.randn(16, 3, 32, 32) + 2
    before, anchoring = model(first), Anchoring(model, Accelerator())
    torch.testing.assert_close(model(first), before)

    model.head.weight.data += torch.randn_like(model.head.weight)
    torch.testing.assert_close(model(first).mean(dim=0), before.mean(dim=0), atol=1e-4, rtol=0)
    model.norm.bias.data += 3
    plain.load_state_dict(anchoring.plain(model.state_dict(), model, [], None))
    torch.testing.assert_close(plain(other), model(other), atol=1e-4, rtol=0)
    assert (model(first) - before).mean(dim=0).abs().max() > 1


def test_a_centred_run_resumes_exactly(digits, base, finished, tmp_path):
    whole = brief_train(digits, tmp_path / "whole", model=base)
    brief_train(digits, tmp_path / "parts", model=base, cycles=1)
    assert digests(brief_train(digits, tmp_path / "parts", model=base).folder) == digests(whole.folder)
    assert index(whole.folder)["settings"]["centred"]
    assert "centred" not in index(finished.folder)["settings"]  # it has BatchNorm


def test_the_level_has_one_rate_in_legs_of_any_rate(digits, base, tmp_path):
    taken = []
    hook = register_optimizer_step_pre_hook(lambda optimizer, *_: taken.append(optimizer.param_groups[-1]["lr"]))
    try:
        brief_train(digits, tmp_path, model=base, lr=[1e-5, 1e-3], cycles=1, warmup_epochs=0, schedule="constant")
    finally:
        hook.remove()
    assert taken == pytest.approx([0.02] * 6)
