import re
from argparse import Namespace
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import timm
import torch
from timm.utils import CheckpointSaver, ModelEmaV3

from soup_hub.errors import SoupError
from soup_hub.models.building import build, shapes
from soup_hub.models.weights import write_safetensors
from soup_hub.sources.checkpoint_flags import GivenSettings, label_names
from soup_hub.sources.checkpoints import Checkpoint, describe_checkpoint, read_checkpoint
from soup_hub.sources.matching import match_state
from soup_hub.store.config import ModelConfig, Preprocessing

RAW = {"conv.weight": torch.ones(2, 3), "fc.weight": torch.eye(2), "count": torch.tensor(5)}
OTHER = {key: tensor * 2 for key, tensor in RAW.items()}
SHAPES = {key: tuple(tensor.shape) for key, tensor in RAW.items()}
TRAIN_PY = dict.fromkeys(["img_size", "input_size", "in_chans", "mean", "std", "crop_pct", "gp", "bn_eps"]) | {
    "interpolation": "",
    "model_kwargs": {},
}
TEMPLATE = ModelConfig(
    architecture="test_resnet",
    num_classes=3,
    label_names=("x", "y", "z"),
    preprocessing=Preprocessing(input_size=(3, 40, 40), mean=(0.1,) * 3, std=(0.2,) * 3),
    license="mit",
)


def under(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def assert_same(state, expected):
    torch.testing.assert_close(state, dict(expected), rtol=0, atol=0)


def configure(checkpoint, **given):
    return describe_checkpoint(checkpoint, GivenSettings(**given)).config


@pytest.fixture
def saved(tmp_path):
    def round_trip(content, *, ema=False, **options):
        torch.save(content, tmp_path / "model.pth", **options)
        return read_checkpoint(tmp_path / "model.pth", ema=ema)

    return round_trip


@pytest.fixture(scope="module")
def resnet():
    return timm.create_model("test_resnet", num_classes=3).state_dict()


@pytest.mark.parametrize(
    "content",
    [
        RAW,
        {"model_state_dict": under("module._orig_mod.", RAW), "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        {"model": under("_orig_mod.module.", RAW), "loss": torch.tensor(torch.inf)},
        {"state_dict": under("net._orig_mod.backbone.module.", RAW) | {"criterion.weight": torch.ones(2)}},
        {"state_dict": RAW | {"loss_fn.weight": torch.ones(2), "val_acc.tp": torch.zeros(1)}},
        {"state_dict": under("model.", RAW) | under("alias.", RAW)},
        {"my_network": RAW, "epoch": 3},
        {"module": RAW, "rng_state": torch.zeros(9, dtype=torch.uint8), "losses": [torch.ones(1)] * 3},
        {"state_dict": under("model.", RAW) | {"class_weights": torch.ones(2), "trainF1.tp": torch.zeros(2)}},
        {
            "state_dict": under("model.", RAW)
            | {"perceptual_loss.vgg.weight": torch.ones(9, 9), "seen": torch.tensor(3)}
        },
        {"model": RAW, "opt": {"state": {"fc.weight": {"exp_avg": torch.ones(2, 2)}}, "param_groups": []}},
        {"state_dict": under("model.", RAW) | {"head.weight": RAW["fc.weight"].clone()}},
        under("module.", RAW) | {"n_averaged": torch.tensor(4)},
        {"state_dict": RAW, "best": np.float64(0.9), "curve": np.arange(3), "kind": np.str_("a"), "hit": np.True_},
        {"state_dict": RAW, "args": Namespace(data=Path("data"), output=PureWindowsPath("C:/runs"))},
    ],
)
def test_layouts_give_the_same_weights(saved, content):
    assert_same(match_state(saved(content).state, SHAPES), RAW)


def test_safetensors_and_the_old_pickle_format(tmp_path, saved):
    write_safetensors(tmp_path / "model.safetensors", under("module.", RAW))
    assert_same(read_checkpoint(tmp_path / "model.safetensors").state, RAW)
    assert_same(saved(RAW, _use_new_zipfile_serialization=False).state, RAW)


@pytest.mark.parametrize(
    "content",
    [
        {"state_dict": RAW, "state_dict_ema": under("module.", OTHER)},
        {"model_ema": OTHER, "model": RAW},
        {"state_dict": RAW, "swa_state_dict": under("module.", OTHER) | {"n_averaged": torch.tensor(2)}},
        {"net": RAW, "emaModel": {"shadow": OTHER, "decay": torch.tensor(0.99)}},
        {"state_dict": under("net.", RAW), "callbacks": {"SWA": {"average_model_state": under("net.", OTHER)}}},
        {"state_dict": under("model.", RAW) | under("model_ema.module.", OTHER)},
        {"state_dict": under("model.", RAW) | under("ema.online_model.", RAW) | under("ema.ema_model.", OTHER)},
        {"state_dict": under("model.", OTHER), "current_model_state": under("model.", RAW)},
    ],
)
def test_raw_weights_unless_ema_is_asked_for(saved, content):
    assert_same(match_state(saved(content).state, SHAPES), RAW)
    assert_same(match_state(saved(content, ema=True).state, SHAPES), OTHER)


@pytest.mark.parametrize(
    ("content", "ema", "reason"),
    [
        ({"state_dict": RAW, "state_dict_ema": None}, True, "no EMA.*--ema"),
        ({"state_dict_ema": RAW}, False, "averaged.*--ema"),
        ({"student": RAW, "teacher": OTHER}, False, "'student.' and 'teacher.'"),
        (RAW | under("module.", OTHER), False, "twice"),
        ({"swa_state_dict": RAW, "swa_n": 2}, False, "swa_state_dict.*--ema"),
        ({"model": RAW, "ema": OTHER, "swa": RAW}, True, "several.*ema, swa"),
        ({"model": RAW, "ema": {"shadow_params": list(OTHER.values())}}, True, "averaged.*named"),
        (under("net.", RAW) | under("net_ema.", OTHER) | {"temperature": torch.ones(1)}, True, r"\(temperature\)"),
        ({"model": RAW, "temperature": torch.tensor(1.5)}, False, r"extra.*temperature"),
        ({"model": RAW, "neck": {"weight": torch.ones(2, 5)}}, False, r"extra.*neck.weight"),
        (RAW | {"conv.ema.gate.weight": torch.ones(1, 1)}, False, r"extra.*conv.ema.gate.weight"),
        (torch.nn.Linear(1, 1), False, r"torch.nn.modules.linear.Linear.*model.state_dict\(\)"),
        ([torch.ones(1)], False, "list.*state.dict"),
        ({"epoch": 1}, False, "no tensors"),
        (RAW | {"fc.weight": torch.full((2, 2), torch.nan)}, False, "fc.weight.*NaN"),
        (under("model.", RAW | {"layer9.weight": torch.ones(1)}), False, r"extra.*layer9.weight"),
        ({"conv.weight": RAW["conv.weight"]}, False, r"missing.*fc.weight, count"),
        (RAW | {"fc.weight": torch.eye(3)}, False, r"fc.weight.*\[3, 3\].*\[2, 2\]"),
        (under("a.", {"count": RAW["count"]}) | {key: RAW[key] for key in list(RAW)[:2]}, False, "1 missing"),
    ],
)
def test_what_cannot_be_loaded_whole_is_refused(saved, content, ema, reason):
    with pytest.raises(SoupError, match=reason):
        match_state(saved(content, ema=ema).state, SHAPES)


@pytest.mark.parametrize(
    "content", [{"swa_state_dict": RAW}, {"ema": RAW}, under("module.", RAW) | {"n_averaged": torch.tensor(4)}]
)
def test_an_average_alone_is_read_under_ema(saved, content):
    assert_same(match_state(saved(content, ema=True).state, SHAPES), RAW)


def test_an_average_of_some_tensors_keeps_the_others_and_says_so(saved):
    checkpoint = saved({"model": RAW, "ema": {"conv.weight": OTHER["conv.weight"]}}, ema=True)
    assert_same(match_state(checkpoint.state, SHAPES), RAW | {"conv.weight": OTHER["conv.weight"]})
    assert "fc.weight" in checkpoint.notes[0]


@pytest.mark.parametrize(
    ("rest", "note"),
    [
        ({"swa_state_dict": OTHER}, "swa_state_dict.*--ema"),
        ({"best_model": OTHER}, "best_model"),
        ({"val_logits": torch.ones(4, 2)}, "val_logits"),
        ({"threshold": 0.3}, "threshold.*0.3"),
    ],
)
def test_what_is_not_used_is_named(saved, rest, note):
    checkpoint = saved({"model": RAW, "best_acc": torch.ones(1), **rest})
    assert_same(match_state(checkpoint.state, SHAPES), RAW)
    (written,) = checkpoint.notes
    assert re.search(note, written)


def test_a_file_that_holds_itself_is_refused(saved):
    content = {"state_dict": RAW}
    content["parent"] = content
    with pytest.raises(SoupError, match="nested"):
        saved(content)


def test_a_pickle_is_never_run(tmp_path, saved):
    class MakesFolder:
        def __reduce__(self):
            return Path.mkdir, (tmp_path / "ran",)

    with pytest.raises(SoupError, match="run code"):
        saved({"state_dict": RAW, "extra": MakesFolder()})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content[:-200], "truncated"),
        (lambda content: b"hello", "not.*checkpoint"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_damage_is_named_without_the_path(tmp_path, damage, reason):
    path = tmp_path / "patient-17.pt"
    torch.save(RAW, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SoupError, match=reason) as caught:
        read_checkpoint(path)
    assert "patient-17" not in str(caught.value)


def test_half_precision_becomes_float32_and_counters_stay():
    mixed = RAW | {"conv.weight": RAW["conv.weight"].half(), "fc.weight": RAW["fc.weight"].bfloat16()}
    assert_same(match_state(mixed, SHAPES), RAW)


def test_timm_checkpoint_rebuilds_the_same_function_whatever_the_flags(tmp_path):
    model = timm.create_model("test_vit", img_size=32, in_chans=1, depth=1, global_pool="avg", num_classes=3).eval()
    stored = {"model": "test_vit.r160_in1k", "input_size": [1, 32, 32], "mean": [0.3], "crop_pct": 0.8, "gp": "avg"}
    args = Namespace(**TRAIN_PY | stored | {"model_kwargs": {"depth": 1}})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    saver = CheckpointSaver(model, optimizer, args=args, model_ema=ModelEmaV3(model), checkpoint_dir=str(tmp_path))
    saver.save_checkpoint(0, metric=np.float32(0.5))

    checkpoint = read_checkpoint(tmp_path / "last.pth.tar")
    config = configure(checkpoint, model="resnet18", image_size=64, model_args={"depth": 2})

    assert (config.architecture, config.num_classes, config.label_names, config.license) == ("test_vit", 3, None, None)
    assert config.model_args == {"depth": 1, "global_pool": "avg", "img_size": 32, "in_chans": 1}
    assert config.preprocessing == Preprocessing(input_size=(1, 32, 32), mean=(0.3,), std=(0.5,), crop_pct=0.8)
    rebuilt = build(config).eval()
    rebuilt.load_state_dict(match_state(checkpoint.state, shapes(config)))
    images = torch.randn(2, 1, 32, 32)
    torch.testing.assert_close(rebuilt(images), model(images))


def test_the_pretrained_tag_gives_the_default_preprocessing(saved):
    checkpoint = saved({"arch": "resnet18", "state_dict": timm.create_model("resnet18", num_classes=2).state_dict()})
    default, tagged = (
        configure(checkpoint, base=True, **given) for given in ({}, {"model": "resnet18.tv_in1k", "image_size": 96})
    )
    assert (default.preprocessing.interpolation, default.preprocessing.input_size) == ("bicubic", (3, 224, 224))
    assert (tagged.preprocessing.interpolation, tagged.preprocessing.input_size) == ("bilinear", (3, 96, 96))
    assert (tagged.architecture, tagged.model_args) == ("resnet18", {})


def test_lightning_hyperparameters_are_read(saved, resnet):
    settings = {"model_name": "test_resnet", "image_size": np.int64(48), "class_to_idx": {"b": 2, "a": 1, "c": 0}}
    config = configure(saved({"state_dict": under("net.", resnet), "hyper_parameters": settings}), labels=tuple("pqr"))
    assert (config.label_names, config.preprocessing.input_size) == (("c", "a", "b"), (3, 48, 48))


@pytest.mark.parametrize(("crop", "resize"), [(224, 232), (224, 256), (32, 32), (100, 101), (176, 197), (28, 41)])
def test_a_stored_crop_and_resize_are_what_timm_then_does(saved, resnet, crop, resize):
    args = Namespace(model="test_resnet", val_crop_size=crop, val_resize_size=resize, train_crop_size=20)
    used = configure(saved({"model": resnet, "args": args})).preprocessing
    steps = timm.data.create_transform(used.input_size, crop_pct=used.crop_pct).transforms
    assert (steps[0].size, tuple(steps[1].size)) == (resize, (crop, crop))


@pytest.mark.parametrize("names", [("mean", "std"), ("normalize.mean", "normalize.std"), ("pixel_mean", "pixel_std")])
def test_a_models_own_normalisation_becomes_its_preprocessing(saved, resnet, names):
    own = {names[0]: torch.tensor([0.1, 0.2, 0.3]).view(1, 3, 1, 1), names[1]: torch.tensor([0.25])}
    used = configure(saved(under("net.", resnet) | own), model="test_resnet").preprocessing
    assert (used.mean, used.std) == ((0.1, 0.2, 0.3), (0.25,) * 3)


@pytest.mark.parametrize(
    ("settings", "reason", "flags"),
    [
        ({"img_size": 64, "crop_size": 48}, "64.*crop.*48.*--image-size", {"image_size": 40}),
        ({"mean": [51], "std": [102]}, "--mean 0.2 --std 0.4", {"mean": (0.1,), "std": (0.2,)}),
    ],
)
def test_settings_with_two_readings_need_a_flag(saved, resnet, settings, reason, flags):
    checkpoint = saved({"model": resnet, "config": {"arch": "test_resnet", "data": settings}})
    with pytest.raises(SoupError, match=reason):
        configure(checkpoint)
    used = configure(checkpoint, **flags).preprocessing
    assert {"image_size": used.input_size[1], "mean": used.mean[:1], "std": used.std[:1]}.items() >= flags.items()


def test_a_template_fills_only_what_is_lacking(saved, resnet):
    assert configure(Checkpoint(resnet), template=TEMPLATE) == TEMPLATE
    flagged = configure(Checkpoint(resnet), template=TEMPLATE, labels=("a", "b", "c"), image_size=24)
    assert (flagged.label_names, flagged.preprocessing.input_size) == (("a", "b", "c"), (3, 24, 24))

    # train.py without --mean normalised as the architecture does, whatever the template's model did.
    trained = saved({"state_dict": resnet, "args": Namespace(**TRAIN_PY, model="test_resnet")})
    config = configure(trained, template=TEMPLATE)
    assert (config.preprocessing.mean, config.label_names) == ((0.5, 0.5, 0.5), ("x", "y", "z"))
    unrelated = configure(trained, template=TEMPLATE.model_copy(update={"architecture": "resnet18"}))
    assert (unrelated.architecture, unrelated.label_names, unrelated.license) == ("test_resnet", None, None)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({}, "architecture.*--model"),
        ({"model": "resnet19"}, "--model.*architecture"),
        ({"model": "test_resnet.nonsense"}, "tag.*nonsense"),
        ({"model": "test_vit"}, "test_vit.*missing"),
        ({"model": "test_resnet", "labels": ("a", "b")}, "3 outputs.*--labels.*2"),
        ({"model": "test_resnet", "model_args": {"checkpoint_path": "x"}}, "model_args.*checkpoint_path"),
    ],
)
def test_a_wrong_description_is_refused(saved, resnet, given, reason):
    with pytest.raises(SoupError, match=reason):
        configure(saved({"arch": "resnet", "state_dict": resnet}), **given)  # CheckpointSaver's name without args


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_labels_as_notepad_saves_them(tmp_path, encoding):
    (tmp_path / "labels.txt").write_bytes("bénin\r\n\r\n tumeur maligne \r\n=1+1\r\n".encode(encoding))
    assert label_names(tmp_path / "labels.txt") == ("bénin", "tumeur maligne", "=1+1")


@pytest.mark.parametrize("names", [("0", "1"), ("é", "ü"), ("良性", "恶性"), ("+", "++", "+++"), ("β-cell", "<5 µm")])
def test_short_utf8_labels_are_not_mistaken_for_another_encoding(tmp_path, names):
    (tmp_path / "labels.txt").write_bytes("\n".join(names).encode())
    assert label_names(tmp_path / "labels.txt") == names


@pytest.mark.parametrize(("text", "reason"), [("b\u00e9nin\nbe\u0301nin", "repeats.*bénin"), ("\n \n", "empty")])
def test_bad_labels_are_refused(tmp_path, text, reason):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    with pytest.raises(SoupError, match=reason):
        label_names(tmp_path / "labels.txt")
