"""The default recipe adapts to the model and the data. `finished` stands in for a pretrained model."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from timm.models._hub import save_for_hf
from torch.optim.optimizer import register_optimizer_step_pre_hook

import soup_hub
from soup_hub.data.open_data import read_cohort
from soup_hub.options.training import TrainOptions
from soup_hub.sources.base_model import open_base
from soup_hub.store.runs import Augmentation
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.training import trials
from soup_hub.training.optimiser import parameter_groups, sensitivity
from soup_hub.training.probe import Labelled, fit_probe
from soup_hub.training.settings import resolve_settings
from tests.digits import write_digits
from tests.support import files
from tests.training.runs import brief_train, digests, load, weights

SHORT = {"image_size": 32, "cycles": 2, "cycle_epochs": 1}
UNMOVED = SHORT | {"warp": 0, "dihedral": False}  # with no trial of the augmentations, which is slow


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("other"), samples=160, names="wxyz", skip=400)


@pytest.fixture(scope="module")
def adapted(finished, other, tmp_path_factory):
    return soup_hub.train(finished, other, tmp_path_factory.mktemp("adapted"), **SHORT)


def test_the_probe_is_a_class_weighted_logistic_regression():
    random = np.random.default_rng(0)
    labels = random.choice([0, 1, 3], 400, p=[0.8, 0.15, 0.05])  # class 2 has no samples
    features = (random.normal(size=(400, 6)) + np.eye(6)[labels] * 2).astype(np.float32) * 50 + 7
    probe = fit_probe(
        CLASSIFICATION, Labelled(features[:300], labels[:300]), Labelled(features[300:], labels[300:]), 4, balanced=True
    )
    variance = features[:300].var(axis=0)
    scaled = (features - features[:300].mean(axis=0)) / np.sqrt(variance + 0.1 * variance.mean())
    reference = LogisticRegression(C=1 / probe.penalty, class_weight="balanced").fit(scaled[:300], labels[:300])
    ours = torch.tensor(probe.logits(features)).softmax(dim=1).numpy()
    np.testing.assert_allclose(ours[:, [0, 1, 3]], reference.predict_proba(scaled), atol=0.005)


def test_the_run_keeps_its_probe_and_no_trial_follows_the_seed(finished, other, adapted, tmp_path):
    assert list(digests(adapted)) == ["probe", "start", "cycle-001", "cycle-002"]
    assert set(load_file(adapted.folder / "logits.safetensors")) == {"probe", "cycle-001", "cycle-002"}
    base, probe = weights(finished, "cycle-002"), weights(adapted, "probe")
    assert all(probe[key].equal(base[key]) for key in base if not key.startswith("fc."))
    assert adapted.record.snapshots[0].score > 0.7

    again = soup_hub.train(finished, other, tmp_path, seed=5, warmup_epochs=0, **SHORT)
    assert digests(again)["probe"] == digests(adapted)["probe"]
    ours, theirs = again.record.settings, adapted.record.settings
    assert (ours.lr, ours.augmentation) == (theirs.lr, theirs.augmentation)


def test_a_run_resumes_with_its_stored_choices(finished, other, adapted, tmp_path, monkeypatch):
    soup_hub.train(finished, other, tmp_path, **SHORT | {"cycles": 1})
    monkeypatch.setattr(trials, "choose_rate", None)
    monkeypatch.setattr(trials, "unsafe_moves", None)
    assert digests(soup_hub.train(finished, other, tmp_path, cycles=2)) == digests(adapted)
    shutil.rmtree(tmp_path / "probe")
    soup_hub.train(finished, other, tmp_path)
    assert weights(tmp_path, "probe")["fc.weight"].equal(weights(adapted, "probe")["fc.weight"])
    with pytest.raises(soup_hub.SoupError, match=r"lr: .* in the run, \[0.5\] now"):
        soup_hub.train(finished, other, tmp_path, lr=0.5)


def test_a_ruined_run_brews_into_its_probe(finished, other, tmp_path):
    run = soup_hub.train(finished, other, tmp_path / "run", lr=5.0, warmup_epochs=0, **UNMOVED)
    soup = soup_hub.brew(run, other, tmp_path / "soup")
    assert soup.record.digest == digests(run)["probe"]
    assert soup_hub.verify(soup, run, dataset=other).ok


def test_the_paper_recipe_adapts_nothing(finished, other, tmp_path, monkeypatch):
    monkeypatch.delenv("ACCELERATE_MIXED_PRECISION")
    run = soup_hub.train(finished, other, tmp_path, recipe="paper", **SHORT | {"cycles": 1})
    settings = run.record.settings
    assert list(digests(run)) == ["start", "cycle-001"]
    assert (settings.lr, settings.layer_decay, settings.clip_gradients) == ((2e-4,), 1, 0)
    assert (settings.mixed_precision, settings.balanced, settings.select_by) == ("no", False, "accuracy")
    assert (settings.fit, settings.augmentation) == ("crop", Augmentation(operations=2, magnitude=9))
    assert load(tmp_path / "cycle-001").pretrained_cfg["crop_mode"] == "center"


def test_larger_weights_before_batchnorm_are_less_sensitive(adapted):
    """They give the same features, but a step of one length turns them less."""
    found = []
    for factor in (1, 10):
        torch.manual_seed(0)
        model = timm.create_model("test_resnet", zero_init_last=False)
        for parameter in model.parameters():
            parameter.requires_grad_(parameter.ndim == 4).data.mul_(factor if parameter.ndim == 4 else 1)
        found.append(sensitivity(model, torch.randn(8, 3, 32, 32), adapted.record.settings))
    assert found[0] / found[1] == pytest.approx(10, rel=0.1)


def test_rates_fall_by_layer_and_gradients_are_clipped(digits, tmp_path):
    seen = []

    def record(optimizer, *_):
        gradients = [parameter.grad for group in optimizer.param_groups for parameter in group["params"]]
        seen.append(
            (sorted({group["lr"] for group in optimizer.param_groups}), torch.nn.utils.get_total_norm(gradients))
        )

    with register_optimizer_step_pre_hook(record):
        brief_train(digits, tmp_path, layer_decay=0.5, clip_gradients=0.01, cycles=1)
    for rates, norm in seen:
        assert len(rates) > 2
        assert np.divide(rates[:-1], rates[1:]) == pytest.approx(0.5)
        assert norm == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(("model", "least"), [("densenet121", 0.25), ("resnet152", 0.25), ("resnet18", 0.9**9)])
def test_the_default_decay_leaves_a_deep_models_stem_a_fair_rate(other, model, least):
    options = TrainOptions(model, other, "")
    base, cohort = open_base(options), read_cohort(other)
    with torch.device("meta"):
        groups = parameter_groups(timm.create_model(model), resolve_settings(options, base, cohort).settings)
    assert min(group["lr_scale"] for group in groups) == pytest.approx(least, abs=0.01)
    assert resolve_settings(replace(options, layer_decay=0.7), base, cohort).settings.layer_decay == 0.7


def test_the_loss_is_adjusted_by_how_common_each_class_is():
    labels, rows = np.array([0, 0, 0, 1]), torch.tensor([3])
    balanced, plain = (CLASSIFICATION.objective(labels, 2, balanced=each) for each in (True, False))
    assert balanced.loss(torch.zeros(1, 2), rows) == pytest.approx(np.log(4))
    assert plain.loss(torch.zeros(1, 2), rows) == pytest.approx(np.log(2))


def test_a_frozen_backbone_sees_each_sample_once(finished, other, tmp_path):
    seen = []

    def count(module, inputs, _):
        if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3 and not inputs[0].is_meta:
            seen.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_hook(count):
        run = soup_hub.train(finished, other, tmp_path, freeze_backbone=True, **SHORT | {"cycles": 3})
    sizes = run.record.data.sizes
    assert 0 <= sum(seen) - sizes["train"] - sizes["validation"] < 12
    first, last = weights(run, "probe"), weights(run, "cycle-003")
    assert {key for key in first if not first[key].equal(last[key])} == {"fc.weight", "fc.bias"}
    figures = soup_hub.evaluate(run, other, split="validation", keep_leaked=True).model
    assert figures.loss == pytest.approx(run.record.snapshots[-1].loss, abs=1e-5)


def test_the_card_shares_the_start_and_not_the_probe(adapted):
    assert "--model ./start " in (adapted.folder / "README.md").read_text()


def test_a_smaller_batch_goes_on_from_the_probe_after_running_out_of_memory(finished, other, tmp_path):
    def exhaust(*_):
        raise torch.OutOfMemoryError

    with register_optimizer_step_pre_hook(exhaust), pytest.raises(soup_hub.SoupError, match="or lower --batch-size"):
        soup_hub.train(finished, other, tmp_path, **UNMOVED)
    assert list(digests(tmp_path)) == ["probe"]
    assert soup_hub.train(finished, other, tmp_path, batch_size=16, **UNMOVED).record.settings.batch_size == 16


def test_a_head_of_several_layers_gets_no_probe_and_a_full_schedule(other):
    options = TrainOptions("repvit_m0_9.dist_300e_in1k", other, "", freeze_backbone=True)
    base, cohort = open_base(options), read_cohort(other)
    settings = resolve_settings(options, base, cohort).settings
    assert (settings.probe, settings.cached_features, settings.warmup_epochs) == (False, False, 8)
    with pytest.raises(soup_hub.SoupError, match="--probe needs"):
        resolve_settings(replace(options, probe=True), base, cohort)


def test_a_headless_folder_gets_a_probe(other, tmp_path):
    save_for_hf(timm.create_model("test_resnet", num_classes=0), tmp_path, safe_serialization=True)
    options = TrainOptions(tmp_path, other, "", freeze_backbone=True)
    settings = resolve_settings(options, open_base(options), read_cohort(other)).settings
    assert (settings.probe, settings.cached_features) == (True, True)


def test_the_start_has_a_head_for_the_statistics_that_training_uses(finished, other, tmp_path):
    """Nothing is learned at this rate, so the warm-up only brings in the data's BatchNorm statistics."""
    dark = tmp_path / "dark"
    for file in other.glob("*/*.png"):
        (dark / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).point(lambda value: 200 - value // 3).save(dark / file.parent.name / file.name)
    run = soup_hub.train(finished, dark, tmp_path / "run", lr=1e-9, warmup_epochs=8, **UNMOVED)
    probe, start = run.record.snapshots[:2]
    assert start.score > max(0.7, probe.score - 0.15)


def test_the_start_has_the_statistics_of_its_own_weights(finished, other, tmp_path):
    """The warm-up ends at its highest rate, where running statistics are those of earlier weights."""
    run = soup_hub.train(finished, other, tmp_path, lr=0.03, warmup_epochs=1, **UNMOVED)
    start = load(run.folder / "start").eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(start))
    images = torch.stack([transform(Image.open(file).convert("RGB")) for file in other.glob("*/*.png")])
    with torch.no_grad():
        seen = start.conv1(images)
    assert ((start.bn1.running_mean - seen.mean((0, 2, 3))) / seen.std((0, 2, 3))).abs().max() < 0.05


def test_a_stored_warm_up_ends_once_the_loss_has_levelled_off(finished, other, tmp_path):
    options = {"lr": 1e-9, "warmup_epochs": 4, **UNMOVED}  # nothing is learned
    given = soup_hub.train(finished, other, tmp_path, **options)
    assert [snapshot.epoch for snapshot in given.record.snapshots] == [0, 4, 5, 6]
    with files.editing(tmp_path / "run.json") as run:
        run["settings"]["warmup_may_end"], run["snapshots"][1:] = True, []
    ended = soup_hub.train(finished, other, tmp_path, **options)
    assert [snapshot.epoch for snapshot in ended.record.snapshots] == [0, 2, 3, 4]


def test_label_smoothing_draws_outputs_towards_zero_whatever_the_shares():
    outputs = torch.zeros(1, 2, requires_grad=True)
    CLASSIFICATION.objective(np.array([0, 0, 0, 1]), 2, balanced=True, smoothing=0.1).loss(
        outputs, torch.tensor([3])
    ).backward()
    assert outputs.grad[0].tolist() == pytest.approx([0.9 * 0.75, -0.9 * 0.75])
