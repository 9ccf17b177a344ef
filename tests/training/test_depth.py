"""A transformer keeps the blocks that its data needs, and trains the later ones."""

import numpy as np
import pytest
import timm
import torch

import soup_hub
from soup_hub import SoupError
from soup_hub.models.blocks import FeaturesAtCuts, cut_config, depth_of, fits, freeze, skip_unread_patches
from soup_hub.models.building import build, shapes
from soup_hub.store.config import ModelConfig, Preprocessing
from soup_hub.store.runs import Cut
from soup_hub.tasks.classification import CLASSIFICATION
from soup_hub.training import trials
from soup_hub.training.depth import choose_cut, cut_losses
from soup_hub.training.probe import Features, Labelled
from tests.digits import write_digits
from tests.support import files
from tests.training.runs import digests, load, tiny_transformer, weights

SHORT = {"image_size": 32, "cycles": 2, "cycle_epochs": 1, "warp": 0, "dihedral": False, "lr": 1e-3}
CUTS = [Cut(depth=8, mean_of_patches=True), Cut(depth=8), None]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_digits(tmp_path_factory.mktemp("data"), samples=300, names="ab")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_transformer(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def cut(encoder, data, tmp_path_factory):
    return soup_hub.train(encoder, data, tmp_path_factory.mktemp("cut"), **SHORT)


def config_of(architecture, **arguments):
    size = Preprocessing(input_size=(3, 32, 32), mean=(0,), std=(1,))
    return ModelConfig(architecture=architecture, num_classes=2, model_args=arguments, preprocessing=size)


@pytest.mark.parametrize(
    ("signals", "samples", "chosen"),
    [
        ((3, 1, 2), 400, 0),
        ((1, 3, 2), 400, 1),
        ((2, 1, 2), 400, 2),  # as good is not enough
        ((1, 1, 2), 400, 2),
        ((3, 3, 2), 1, 2),  # one patient shows nothing
    ],
)
def test_only_a_cut_that_is_clearly_better_wins(signals, samples, chosen):
    labels, noise = np.arange(800) % 2, np.random.default_rng(0).normal(size=(800, 1, 4))
    features = (noise + np.multiply.outer(labels, signals)[..., None] * [1, 0, 0, 0]).astype(np.float32)
    train, validation = (Labelled(features[rows], labels[rows]) for rows in (slice(400), slice(400, None)))
    assert choose_cut(CUTS, cut_losses(CLASSIFICATION, train, validation, np.arange(400) % samples, 2)) == chosen


def test_an_inner_class_token_does_not_win_by_chance():
    labels = np.arange(400) % 2
    for seed in range(8):
        features = (np.random.default_rng(seed).normal(size=(400, 2, 4)) + labels[:, None, None]).astype(np.float32)
        train, validation = (Labelled(features[rows], labels[rows]) for rows in (slice(200), slice(200, None)))
        assert choose_cut(CUTS[:2], cut_losses(CLASSIFICATION, train, validation, np.arange(200) % 4, 2)) == 0


@pytest.mark.parametrize(
    "architecture", ["vit_small_patch14_reg4_dinov2", "eva02_tiny_patch14_224", "vit_small_patch16_dinov3"]
)
def test_one_pass_gives_what_each_cut_model_computes(architecture):
    config, batch = config_of(architecture, img_size=32, patch_size=8, depth=3), torch.randn(2, 3, 32, 32)
    whole = build(config).eval()
    for parameter in whole.parameters():
        parameter.data.normal_(std=0.1)
    cuts = [each for mean in (False, True) if fits(config, each := Cut(depth=2, mean_of_patches=mean))]
    found = FeaturesAtCuts(whole, [*cuts, None])(batch)
    assert cuts and torch.equal(found[:, -1], Features(whole)(batch))
    for place, cut in enumerate(cuts):
        model = build(cut_config(config, cut)).eval()
        model.load_state_dict({key: whole.state_dict()[key] for key in shapes(cut_config(config, cut))})
        torch.testing.assert_close(found[:, place], Features(model)(batch))


@pytest.mark.parametrize("architecture", ["resnet18", "cait_xxs24_224", "convmixer_768_32"])
def test_other_models_are_not_cut(architecture):
    assert depth_of(config_of(architecture)) is None


@pytest.mark.parametrize(("pooling", "tokens"), [("token", 1), ("avg", 21)])
def test_patches_that_no_head_reads_are_skipped_with_the_same_gradients(pooling, tokens):
    config = config_of(
        "vit_small_patch14_reg4_dinov2", img_size=32, patch_size=8, depth=2, global_pool=pooling, init_values=1
    )
    plain, skipping, batch, seen = build(config), build(config), torch.randn(2, 3, 32, 32), []
    skip_unread_patches(skipping)
    skipping.blocks[-1].mlp.fc1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[1]))
    gradients = [torch.autograd.grad(each(batch).square().sum(), [*each.parameters()]) for each in (plain, skipping)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    assert seen == [tokens]


def test_register_tokens_are_frozen_with_the_stem():
    with torch.device("meta"):
        model = timm.create_model("vit_small_patch14_reg4_dinov2")
    freeze(model, 4)
    trained = [name for name, each in model.named_parameters() if each.requires_grad]
    assert {name.split(".")[1] for name in trained if "blocks" in name} == set(map(str, range(4, 12)))
    assert [name for name in trained if "blocks" not in name] == ["norm.weight", "norm.bias"]


def test_the_cut_model_loads_in_plain_timm_and_its_first_blocks_stay(encoder, data, cut, tmp_path):
    assert (cut.record.settings.cut.depth, cut.record.settings.freeze_blocks) == (4, 1)
    soup = soup_hub.brew(cut, data, tmp_path / "soup")
    assert len(load(soup.folder).blocks) == 4
    assert soup_hub.verify(soup, cut, dataset=data).ok
    base, last = files.weights(encoder), weights(cut, "cycle-002")
    moved = {key for key in last if key in base and not last[key].equal(base[key])}
    assert {key.split(".")[1] for key in moved if key.startswith("blocks.")} == {"1", "2", "3"}
    assert not {key for key in moved if not key.startswith(("blocks.", "norm."))}
    assert "the first 4 blocks" in (cut.folder / "README.md").read_text()
    figures = soup_hub.evaluate(f"{cut.folder}@probe", data, split="validation", keep_leaked=True).model
    assert figures.loss == pytest.approx(cut.record.snapshots[0].loss, abs=1e-4)


@pytest.mark.parametrize(
    "options", [{"seed": 3}, {"probe": False}, {"select_by": "accuracy"}, {"freeze_backbone": True}]
)
def test_runs_on_the_same_data_get_the_same_cut(encoder, data, cut, tmp_path, options):
    other = soup_hub.train(encoder, data, tmp_path, **SHORT | {"cycles": 1, "warmup_epochs": 0} | options)
    assert other.record.settings.cut == cut.record.settings.cut


def test_a_snapshot_and_a_stored_run_fix_the_cut(encoder, data, cut, tmp_path, monkeypatch):
    soup_hub.train(encoder, data, tmp_path / "again", **SHORT | {"cycles": 1})
    monkeypatch.setattr(trials, "choose_cut", None)
    assert digests(soup_hub.train(encoder, data, tmp_path / "again", **SHORT)) == digests(cut)
    child = soup_hub.train(f"{cut.folder}@start", data, tmp_path / "child", seed=1, **SHORT)
    assert not any(each.rejection for each in soup_hub.brew([cut, child], data, dry_run=True).candidates)
    with pytest.raises(SoupError, match="keeps its 4 blocks"):
        soup_hub.train(f"{cut.folder}@start", data, tmp_path / "refused", depth=3, **SHORT)
    with pytest.raises(SoupError, match="cut"):
        soup_hub.train(encoder, data, tmp_path / "again", depth="full", **SHORT)


@pytest.mark.parametrize(
    ("options", "blocks", "frozen"),
    [
        ({"depth": "full"}, 6, 2),
        ({"depth": "3", "freeze_blocks": 0}, 3, 0),
        ({"freeze_blocks": 4}, 6, 4),
        ({"recipe": "paper"}, 6, 0),
    ],
)
def test_flags_and_the_papers_recipe_win(encoder, data, tmp_path, options, blocks, frozen):
    run = soup_hub.train(encoder, data, tmp_path, **SHORT | {"cycles": 1, "warmup_epochs": 0} | options)
    assert (len(load(tmp_path / "cycle-001").blocks), run.record.settings.freeze_blocks) == (blocks, frozen)
    if blocks == 6:
        assert load(tmp_path / "cycle-001").global_pool == "token"


def test_frozen_blocks_of_a_convolutional_network_keep_their_statistics(finished, digits, tmp_path):
    run = soup_hub.train(finished, digits, tmp_path, freeze_blocks=2, **SHORT)
    first, last = weights(run, "start"), weights(run, "cycle-002")
    assert {key.split(".")[0] for key in first if not first[key].equal(last[key])} == {"layer3", "layer4", "fc"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 7}, "has 6 blocks"),
        ({"depth": 0}, "depth"),
        ({"depth": 3, "freeze_blocks": 4}, "can be 3 at most"),
        ({"freeze_backbone": True, "freeze_blocks": 1}, "Leave out --freeze-blocks"),
        ({"model": "resnet18", "pretrained": False, "depth": 4}, "is for plain transformers"),
    ],
)
def test_what_cannot_be_is_refused(encoder, data, tmp_path, options, message):
    with pytest.raises(SoupError, match=message):
        soup_hub.train(**{"model": encoder, "dataset": data, "output": tmp_path / "run"} | SHORT | options)
    assert not (tmp_path / "run").exists()
