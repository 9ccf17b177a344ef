"""Folders as other tools leave them."""

import json
from argparse import Namespace

import pytest
import torch
from safetensors.torch import save_file
from timm.models._hub import save_for_hf

import soup_hub
from soup_hub import SoupError
from soup_hub.sources.checkpoint_flags import Provenance
from soup_hub.sources.loading import open_model, open_source
from tests.sources import foreign
from tests.sources.foreign import IMAGENET, NAMES, fitted
from tests.support import files


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    return foreign.write_splits(tmp_path_factory.mktemp("tiles"))


def add_training_state(folder):
    torch.save(torch.optim.Adam([torch.ones(1)]).state_dict(), folder / "optimizer.pt")
    torch.save({"last_epoch": 3}, folder / "scheduler.pt")
    torch.save(torch.nn.Identity(), folder / "training_args.bin")


def write_trainer_folder(folder, step):
    """As transformers saves its timm wrapper: the preprocessing is the base model's."""
    folder.mkdir(parents=True, exist_ok=True)
    state = foreign.nudged(fitted(**IMAGENET), step)
    save_file({f"timm_model.{key}": tensor.contiguous() for key, tensor in state.items()}, folder / files.WEIGHTS)
    config = {"architecture": "test_resnet", "model_type": "timm_wrapper", "model_args": None}
    config |= {"id2label": dict(enumerate(NAMES)), "pretrained_cfg": {"input_size": [3, 160, 160], **foreign.HALF}}
    (folder / "config.json").write_text(json.dumps(config))
    add_training_state(folder)
    return folder


def assert_verifies_without_flags(soup, source, tiles):
    assert soup.record.evaluation.model.accuracy > 0.8
    assert soup_hub.verify(soup, source, dataset=tiles)
    again = soup_hub.evaluate(soup, tiles, ingredient=source, split_seed=0)
    assert again.best_single.loss == pytest.approx(soup.record.evaluation.best_single.loss, abs=1e-5)


@pytest.mark.parametrize("args", [None, Namespace(model="test_resnet", crop_pct=None, mean=None, std=None)])
def test_a_folder_of_checkpoints_brews_and_verifies(args, tiles, tmp_path):
    folder, model = tmp_path / "ward-seven", fitted(**IMAGENET)
    folder.mkdir()
    for step in (10, 2, 1):
        own = {key.replace("fc.", "top."): tensor for key, tensor in foreign.nudged(model, step).items()}
        raw = {key: tensor * 0 for key, tensor in own.items()}
        torch.save({"model": raw, "swa": own, "args": args}, folder / f"epoch={step}.ckpt")
    add_training_state(folder)
    torch.save({"loss": [0.3, 0.2]}, folder / "history.pt")
    (folder / "config.json").write_text('{"lr": 0.1}')
    flags = {
        "model": "test_resnet",
        "labels": foreign.write_labels(tmp_path),
        "image_size": 32,
        "ema": True,
        **IMAGENET,
    }

    soup = soup_hub.brew(folder, tiles, folder / "soup", method="uniform", **flags)
    assert len(soup.record.chosen) == 3
    assert "epoch=" not in soup.record.model_dump_json()
    assert_verifies_without_flags(soup, folder, tiles)
    listed = soup_hub.brew(folder, dry_run=True, **flags).candidates
    assert [item.name for item in listed] == [f"{folder}/epoch={step}.ckpt" for step in (1, 2, 10)]
    with pytest.raises(SoupError, match=r"3 checkpoints.*epoch=1\.ckpt"):
        soup_hub.evaluate(folder, tiles, **flags)


def test_a_bad_file_in_a_folder_is_named(tmp_path):
    (tmp_path / "last.pt").write_bytes(b"")
    with pytest.raises(SoupError, match=r"last\.pt:.*empty"):
        open_source(tmp_path)


def test_a_trainers_output(tiles, tmp_path, caplog):
    top = tmp_path / "output"
    steps = [write_trainer_folder(top / f"checkpoint-{step}", step // 5) for step in (5, 10)]
    with pytest.raises(SoupError, match="2 checkpoints"):
        open_model(top)
    write_trainer_folder(top, 3)
    assert [model.shown for model in open_source(top)] == [*map(str, steps), str(top)]

    with pytest.raises(SoupError, match="--image-size N --mean R,G,B --std R,G,B"):
        soup_hub.evaluate(top, tiles)
    assert "final model" in caplog.text
    soup = soup_hub.brew(top, tiles, tmp_path / "soup", method="uniform", image_size=32, **IMAGENET)
    assert len(soup.record.chosen) == 3
    assert_verifies_without_flags(soup, top, tiles)


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ({"size": {"height": 32, "width": 48}, "resample": 2}, ((3, 32, 48), 1.0, "squash", "bilinear")),
        ({"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}, ((3, 32, 32), 0.8, "center")),
        ({"size": {"shortest_edge": 32}, "crop_pct": 0.875}, ((3, 32, 32), 0.875, "center")),
        ({"data_config": {"input_size": [3, 32, 32], "crop_pct": 0.9, **IMAGENET}}, ((3, 32, 32), 0.9)),
    ],
)
def test_a_saved_image_processor_is_the_preprocessing(processor, expected, tmp_path):
    statistics = {"image_mean": IMAGENET["mean"], "image_std": IMAGENET["std"], "rescale_factor": 1 / 255}
    (write_trainer_folder(tmp_path, 0) / "preprocessor_config.json").write_text(json.dumps(processor | statistics))
    model = open_model(tmp_path)
    used = model.config.preprocessing
    assert (used.input_size, used.crop_pct, used.crop_mode, used.interpolation)[: len(expected)] == expected
    assert (used.mean, used.std) == (IMAGENET["mean"], IMAGENET["std"])
    assert set(model.provenances.values()) == {Provenance.STORED}


def test_pickled_weights_are_read_from_a_folder_but_not_from_the_hub(hub, tiles, tmp_path):
    used = {"input_size": (3, 32, 32), **IMAGENET}
    save_for_hf(fitted(**IMAGENET), tmp_path, {"label_names": list(NAMES)}, safe_serialization=False, data_config=used)
    assert open_model(tmp_path / "pytorch_model.bin").config == open_model(tmp_path).config
    assert soup_hub.evaluate(tmp_path, tiles).model.accuracy > 0.95
    hub.add_repo("lab/pickled", files.contents(tmp_path))
    with pytest.raises(SoupError, match=r"pickles.*hf download"):
        open_model("lab/pickled")
    assert not hub.requests("pytorch_model.bin")


def test_a_config_describes_only_its_folders_own_weights(tmp_path):
    save_for_hf(fitted(**IMAGENET), tmp_path, {"label_names": list(NAMES)}, safe_serialization=False)
    (tmp_path / "pytorch_model.bin").rename(tmp_path / "epoch-1.bin")
    with pytest.raises(SoupError, match=r"epoch-1\.bin.*architecture.*--model"):
        open_source(tmp_path)
