"""A model is scored with the input that it was trained on, or not at all."""

import json
from argparse import Namespace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.models._hub import save_for_hf
from torchvision.transforms.functional import to_tensor

import soup_hub
from soup_hub import SoupError
from tests.sources import foreign
from tests.sources.foreign import HALF, NAMES
from tests.support import files

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 20, 3), dtype=np.uint8)).resize((100, 40))
ALL_FLAGS = "(?s)--image-size N --mean R,G,B --std R,G,B.*--image-size 160 --mean 0.5 --std 0.5.*--preprocessing base"
BARE = {"model": "test_resnet", "labels": NAMES}


def created(architecture="test_resnet", classes=3, **arguments):
    """Its outputs differ from image to image."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=classes, **arguments).eval()
    torch.nn.init.normal_(model.get_classifier().weight, std=0.5)
    return model


def whole(height, width, image=IMAGE):
    return (to_tensor(image.resize((width, height), Image.Resampling.BILINEAR))[None] - 0.5) / 0.5


def as_timm_does(model, **changes):
    return timm.data.create_transform(**timm.data.resolve_model_data_config(model) | changes)(IMAGE)[None]


def assert_predicts(source, logits, **flags):
    found = soup_hub.predict(source, IMAGE, **flags).probabilities
    assert found == pytest.approx(logits.softmax(1).detach().numpy(), abs=1e-5)


def published(model, folder, names=NAMES, **options):
    save_for_hf(model, folder, {"label_names": list(names)}, safe_serialization=True, **options)
    return folder


def as_a_trainer_saves_it(model, folder, names=NAMES):
    with files.editing(published(model, folder, names) / "config.json") as config:
        config |= {"model_type": "timm_wrapper", "model_args": None, "global_pool": "token"}
        config["pretrained_cfg"] = {"input_size": [3, 160, 160], **HALF}
    return folder


def test_without_a_crop_a_checkpoint_gets_the_whole_image():
    model = created()
    assert_predicts(model.state_dict(), model(whole(32, 32)), image_size=32, **HALF, **BARE)
    assert_predicts(model.state_dict(), model(whole(32, 64)), image_size="32x64", **HALF, **BARE)


@pytest.mark.parametrize(("fit", "mode"), [("pad", "border"), ("crop", "center")])
def test_a_fit_is_timms_crop_mode(fit, mode):
    model = created()
    inputs = as_timm_does(model, input_size=(3, 32, 32), crop_mode=mode, crop_pct=1.0)
    assert_predicts(model, model(inputs), labels=NAMES, image_size=32, fit=fit, **HALF)


@pytest.mark.parametrize("kind", ["state dict", "timm folder", "trainer", "base as --model", "trainer as --model"])
def test_a_base_models_preprocessing_is_no_evidence(kind, tmp_path):
    model = created()
    source, flags = model.state_dict(), BARE
    if kind == "timm folder":
        source, flags = published(model, tmp_path), {}
    elif kind == "trainer":
        source, flags = as_a_trainer_saves_it(model, tmp_path), {}
    elif kind == "base as --model":
        flags = BARE | {"model": published(created(classes=1000), tmp_path, ())}
    elif kind == "trainer as --model":
        flags = {"model": as_a_trainer_saves_it(model, tmp_path)}
    with pytest.raises(SoupError, match=ALL_FLAGS):
        soup_hub.predict(source, IMAGE, **flags)
    assert_predicts(source, model(as_timm_does(model)), preprocessing="base", **flags)
    assert_predicts(source, model(whole(48, 48)), image_size=48, **HALF, **flags)


def test_what_a_training_is_known_to_have_used_needs_no_flag(tmp_path):
    model = created()
    args = Namespace(model="test_resnet", crop_pct=None, mean=None, std=None)
    assert_predicts({"state_dict": model.state_dict(), "args": args}, model(as_timm_does(model)), labels=NAMES)
    size = {"input_size": (3, 32, 32)}
    assert_predicts(published(model, tmp_path, data_config=size), model(as_timm_does(model, **size)))


def test_a_discovered_repo_with_its_bases_preprocessing_is_skipped(hub, tmp_path):
    card = {"README.md": b"---\nlibrary_name: timm\ntags: [timm, image-classification]\n---\n"}
    hub.add_repo("lab/tuned", files.contents(published(created(), tmp_path)) | card)
    found = {"author": "lab", "architecture": "test_resnet", "dry_run": True}
    with pytest.raises(SoupError, match=r"lab/tuned.*--preprocessing base"):
        soup_hub.brew(**found)
    assert [item.name for item in soup_hub.brew(**found, preprocessing="base").candidates] == ["lab/tuned"]


@pytest.mark.parametrize("form", ["file", "folder", "pickled folder"])
def test_one_logit_is_the_second_label_against_the_first(form, tmp_path):
    sources, flags = [], {"image_size": 32, **HALF}
    models = [created(classes=1), created(classes=1)]
    models[1].fc.bias.data += 0.01
    for number, model in enumerate(models):
        sources.append(tmp_path / f"{number}.pt")
        if form == "file":
            torch.save(model.state_dict(), sources[-1])
            flags["model"] = "test_resnet"
        else:
            save_for_hf(model, sources[-1], safe_serialization=form == "folder")
    with pytest.raises(SoupError, match=r"single output.*--labels"):
        soup_hub.predict(sources[0], IMAGE, **flags)
    flags["labels"] = ["b", "a"]
    logit = models[0](whole(32, 32)).item()
    assert soup_hub.predict(sources[0], IMAGE, **flags).probabilities[0, 1] == pytest.approx(1 / (1 + np.exp(-logit)))

    for number, values in enumerate(foreign.pixels(foreign.shades, 12, 0)):
        (folder := tmp_path / "tiles" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(folder / f"{number}.png")
    options = {"split": "all", "method": "uniform", "batchnorm": "average"}
    soup = soup_hub.brew(sources, tmp_path / "tiles", tmp_path / "soup", **options, **flags)
    logits = timm.create_model(f"local-dir:{soup.folder}", pretrained=True).eval()(whole(32, 32))[0]
    assert json.loads((soup.folder / "config.json").read_text())["label_names"] == ["b", "a"]
    assert logits.tolist() == pytest.approx([0, (logit + 0.005) / soup.record.temperature], abs=1e-4)
    assert soup_hub.verify(soup, sources)


def test_one_channel_is_read_from_the_tensors(tmp_path):
    model = created(in_chans=1)
    logits = model(whole(32, 32, IMAGE.convert("L")))
    assert_predicts(model.state_dict(), logits, image_size=32, mean=0.5, std=0.5, **BARE)
    assert_predicts(as_a_trainer_saves_it(model, tmp_path), logits, image_size=32, mean=0.5, std=0.5)


def test_fc_norm_names_the_flag_for_its_pooling(tmp_path):
    model = created("test_vit", img_size=32, global_pool="avg")
    inputs = as_timm_does(model, input_size=(3, 32, 32), crop_mode="squash", crop_pct=1.0)
    bare, trainers = {"model": "test_vit", "labels": NAMES}, as_a_trainer_saves_it(model, tmp_path)
    for source, flags in ((model.state_dict(), bare), (trainers, {})):
        flags |= {"image_size": 32, **HALF}
        with pytest.raises(SoupError, match="--model-args global_pool=avg"):
            soup_hub.predict(source, IMAGE, **flags)
        assert_predicts(source, model(inputs), model_args={"global_pool": "avg"}, **flags)
